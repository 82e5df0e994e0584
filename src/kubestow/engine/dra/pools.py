"""ResourceSlices gathered into pools. Mirrors internal/stable/pools_stable.go."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from kubestow.api.dra import ResourceSlice

PoolId = tuple[str, str]
"""Driver and pool name."""
DeviceId = tuple[str, str, str]
"""Driver, pool name and device name."""


class Pool(NamedTuple):
    """Only the slices of the newest generation count."""

    driver: str
    name: str
    slices: list[ResourceSlice]

    @property
    def complete(self) -> bool:
        return len(self.slices) == self.slices[0].spec.pool.resource_slice_count

    @property
    def duplicate(self) -> str | None:
        """A device name that is listed twice, which makes the pool invalid."""
        seen = set()
        for each in self.slices:
            for device in each.spec.devices:
                if device.name in seen:
                    return device.name
                seen.add(device.name)
        return None


def pool_id(resource_slice: ResourceSlice) -> PoolId:
    return resource_slice.spec.driver, resource_slice.spec.pool.name


def gather(slices: Iterable[ResourceSlice]) -> list[Pool]:
    """Pools and their slices are sorted by name. In kube-scheduler their order is random."""
    pools: dict[PoolId, Pool] = {}
    for each in sorted(slices, key=lambda each: (pool_id(each), -each.spec.pool.generation, each.name)):
        if (pool := pools.get(pool_id(each))) is None:
            pools[pool_id(each)] = Pool(*pool_id(each), [each])
        elif each.spec.pool.generation == pool.slices[0].spec.pool.generation:
            pool.slices.append(each)
    return list(pools.values())


def complete_pools(slices: Iterable[ResourceSlice]) -> Counter[str]:
    """For each driver, how many pools have all the slices of their newest generation."""
    return Counter(pool.driver for pool in gather(slices) if pool.complete)
