"""Dynamic Resource Allocation: which devices a node can reach, and which of them a pod's claims get."""

from kubestow.engine.dra.allocated import PoolUse, device_use
from kubestow.engine.dra.pools import complete_pools

__all__ = ["PoolUse", "complete_pools", "device_use"]
