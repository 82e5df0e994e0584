"""ResourceSlices gathered into pools. Mirrors internal/incubating/pools_incubating.go."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from kubestow.api.dra import ResourceSlice
from kubestow.api.scheduler_config import repeated

PoolId = tuple[str, str]
"""Driver and pool name."""
DeviceId = tuple[str, str, str]
"""Driver, pool name and device name."""


class Pool(NamedTuple):
    """As one node sees it. Only the slices of the newest generation count."""

    driver: str
    name: str
    slices: list[ResourceSlice]
    elsewhere: tuple[ResourceSlice, ...] = ()
    """Its slices for other nodes."""

    @property
    def complete(self) -> bool:
        count = self.slices[0].spec.pool.resource_slice_count
        return count in (len(self.slices), len(self.slices) + len(self.elsewhere))

    @property
    def duplicate(self) -> str | None:
        """A device name that is listed twice, which makes the pool invalid."""
        return repeated(device.name for each in self.slices for device in each.spec.devices)

    @property
    def counter_fault(self) -> str | None:
        """What makes its counters invalid, if anything does."""
        specs = [each.spec for each in (*self.slices, *self.elsewhere)]
        if twice := repeated(each.name for spec in specs for each in spec.shared_counters):
            return f"duplicate counter set name {twice}"
        sets = {each.name: each.counters for spec in specs for each in spec.shared_counters}
        for needed in (each for spec in specs for device in spec.devices for each in device.consumes_counters):
            if needed.counter_set not in sets:
                return f"counter set {needed.counter_set} not found"
            if missing := needed.counters.keys() - sets[needed.counter_set].keys():
                return f"counter {min(missing)} not found in counter set {needed.counter_set}"
        return None

    @property
    def has_binding_conditions(self) -> bool:
        return any(device.binding_conditions for each in self.slices for device in each.spec.devices)

    def with_others(self, slices: Iterable[ResourceSlice]) -> "Pool | None":
        """Given all slices of the pool. None if a newer generation has nothing for this node."""
        generation, own = self.slices[0].spec.pool.generation, set(map(id, self.slices))
        others = [each for each in slices if id(each) not in own and each.spec.pool.generation >= generation]
        if not others or self.complete:
            return self
        if any(each.spec.pool.generation > generation for each in others):
            return None
        return self._replace(elsewhere=tuple(others))


def pool_id(resource_slice: ResourceSlice) -> PoolId:
    return resource_slice.spec.driver, resource_slice.spec.pool.name


def gather(slices: Iterable[ResourceSlice]) -> list[Pool]:
    """Pools and their slices are sorted by name. Before Kubernetes 1.36, kube-scheduler's order is random."""
    pools: dict[PoolId, Pool] = {}
    for each in sorted(slices, key=lambda each: (pool_id(each), -each.spec.pool.generation, each.name)):
        if (pool := pools.get(pool_id(each))) is None:
            pools[pool_id(each)] = Pool(*pool_id(each), [each])
        elif each.spec.pool.generation == pool.slices[0].spec.pool.generation:
            pool.slices.append(each)
    return list(pools.values())


def complete_pools(slices: Iterable[ResourceSlice]) -> Counter[str]:
    """For each driver, how many pools have devices, and all the slices of their newest generation."""
    return Counter(
        pool.driver for pool in gather(slices) if pool.complete and any(each.spec.devices for each in pool.slices)
    )
