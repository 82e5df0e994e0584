"""What the autoscaler knows and stores of each node group."""
