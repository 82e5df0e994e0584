"""What the workload controllers would create: missing pods, with their labels, owners and volume claims."""
