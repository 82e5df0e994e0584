"""Dynamic Resource Allocation: which devices a node can reach, and which of them a pod's claims get.

Mirrors the structured allocator, k8s.io/dynamic-resource-allocation/structured. The paths that these modules name are
relative to that package.
"""

from kubestow.engine.dra.allocated import PoolUse, device_use
from kubestow.engine.dra.pools import complete_pools

__all__ = ["PoolUse", "complete_pools", "device_use"]
