"""Hardware-aware placement for Kubernetes."""
