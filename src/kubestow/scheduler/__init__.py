"""The two roles that bind pods: `standalone`, and `extender` beside kube-scheduler. Both stand on `core`."""
