"""Per-pod CPU policies on the node: `pools` decides each container's CPUs, and `enforcer` has the runtime set them.

`runtime` updates containers that exist, and `nri` answers for those that are about to.
"""
