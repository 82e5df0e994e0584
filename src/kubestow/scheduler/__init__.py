"""The two roles that bind pods: `standalone`, and `extender` beside kube-scheduler.

Both read in one direction: `live_cluster` follows the API server, the engine's cycle decides, and `binder` writes.
"""
