"""Scale-up: which nodes to add for unschedulable pods."""
