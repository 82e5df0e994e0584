"""Per-pod CPU policies on the node: `pools` decides each container's CPUs, and `enforcer` has the runtime set them."""
