"""Scale-down: which nodes can be drained, and where their pods go."""
