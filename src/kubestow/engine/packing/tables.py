"""For one GPU type and one workload mix: how many GPUs a node or a NUMA node is expected to strand."""

from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from kubestow.api.gpus import is_gpu
from kubestow.api.resources import PODS
from kubestow.engine.arrays import Floats, Integers
from kubestow.engine.numa import NumaState
from kubestow.engine.numa.state import TopologyPolicy, unit
from kubestow.engine.packing.fragmentation import STEPS, by_shortage, by_size
from kubestow.engine.snapshot import PodInfo

_MOST_GPUS = 64
"""A node with more, such as of small shares, is scaled down to this many."""
_CACHED_NUMA_STATES = 1 << 16

Needs = tuple[tuple[str, int], ...]


class Shape(NamedTuple):
    """What a pod asks for. `gpus` is a whole number, or a share of one."""

    gpus: float
    needs: Needs
    pinned: Needs = ()
    """Those needs that a kubelet may want to meet on the GPUs' NUMA node."""
    together: bool = True
    """Whether its GPUs must be in one group (a NUMA node, or a `matchAttribute` value) where a node has groups."""

    @classmethod
    def of(cls, pod: PodInfo, gpus: float, *, together: bool = True) -> "Shape":
        pod_request = pod.resources.pod_request
        pinned = {name: amount * unit(name) for name, amount in pod_request.peak().items()} if pod_request else {}
        return cls(gpus, _besides_gpus({**pod.resources.requests, PODS: 1}), _besides_gpus(pinned), together)

    @property
    def size(self) -> int:
        return max(int(self.gpus), 1)


def _besides_gpus(amounts: Mapping[str, int]) -> Needs:
    return tuple(sorted((name, amount) for name, amount in amounts.items() if amount and not is_gpu(name)))


class FreeGpus(NamedTuple):
    """A node's free GPUs."""

    stranded: float
    """Expected from the way in which they are divided among NUMA nodes and shares."""
    usable: float
    """The whole ones, and what will be used of those that are partly taken."""
    whole: int
    groups: tuple[int, ...] = ()
    """The whole ones in each group; empty where that does not matter."""
    widest: int | None = None
    """If set, pods with more GPUs than this may span groups."""


class FragmentationTable:
    """`maxima` is the largest allocatable amount of each resource on any node, and `most` that of the GPUs."""

    def __init__(self, shapes: Sequence[tuple[Shape, int]], maxima: Needs, most: int) -> None:
        self.resources = [name for name, _ in maxima]
        self._shapes = [shape for shape, _ in shapes]
        self._maxima = maxima
        self._most = min(most, _MOST_GPUS)
        self._sizes = np.array([shape.size for shape in self._shapes])
        self._weights = np.array([shape.gpus * count for shape, count in shapes], float)
        self._by_size = by_size(self._sizes, self._weights, self._most)
        self._shortages, self._steps = self._tabulate([shape.needs for shape in self._shapes])
        self._offsets = np.arange(len(maxima))[:, None] * self._shortages[0].size
        self.zoned = lru_cache(_CACHED_NUMA_STATES)(self._zoned)

    def stranded(self, usable: Floats, whole: Integers, free: Integers) -> Floats:
        """The GPUs that each node strands, from its totals. `free` has a row for each of `resources`."""
        scale = self._most / np.maximum(usable, self._most)
        gpus = usable * scale
        below = gpus.astype(np.int64)
        steps = np.minimum(np.maximum(free * scale / self._steps, 0), STEPS).astype(np.int64)
        cells = steps + self._offsets + below * (STEPS + 1)
        lower, upper = self._shortages.take(cells).sum(axis=0), self._shortages.take(cells + STEPS + 1).sum(axis=0)
        stranded: Floats = (lower + (upper - lower) * (gpus - below)) / scale + self._by_size.take(whole, mode="clip")
        return stranded

    def stranded_among(self, gpus: int) -> float:
        """How many of these whole GPUs are stranded, given only the pods' GPU counts."""
        return float(self._by_size[min(gpus, self._most)])

    def _zoned(self, numa_state: NumaState, gpu: str) -> FreeGpus | None:
        """None unless the Topology Manager rejects pods that it cannot align."""
        layout = numa_state.layout
        if (
            layout.policy not in (TopologyPolicy.SINGLE_NUMA_NODE, TopologyPolicy.RESTRICTED)
            or gpu not in layout.managed
        ):
            return None
        *zones, in_no_zone = layout.capacity_of[gpu]
        if in_no_zone:
            return None
        groups = tuple([max(free, 0) for free in numa_state.account_of[gpu].predicted[: layout.size]])
        stranded = sum(map(self.stranded_among, groups))
        for name, table, step in self._zone_shortages:
            if name in layout.managed and not layout.capacity_of[name][-1]:
                for gpus, free in zip(groups, numa_state.account_of[name].predicted, strict=False):
                    stranded += table.item(min(gpus, self._most), min(max(free, 0) * unit(name) // step, STEPS))
        widest = max(zones) if layout.policy == TopologyPolicy.RESTRICTED else None
        return FreeGpus(stranded, sum(groups), sum(groups), groups, widest)

    @cached_property
    def _zone_shortages(self) -> list[tuple[str, Floats, int]]:
        tables, steps = self._tabulate([shape.pinned for shape in self._shapes])
        return list(zip(self.resources, tables, steps.ravel().tolist(), strict=True))

    def _tabulate(self, needs: list[Needs]) -> tuple[Floats, Integers]:
        """A share counts as a whole GPU that is filled with equal shares."""
        shares = np.array([min(shape.gpus, 1) for shape in self._shapes])
        amounts = [dict(each) for each in needs]
        found = []
        for name, maximum in self._maxima:
            each_gpu = np.minimum(np.array([each.get(name, 0) for each in amounts]) / shares, 2.0 * maximum + 1)
            found.append(
                by_shortage(self._sizes, each_gpu.round().astype(np.int64), self._weights, self._most + 1, maximum)
            )
        return np.array([table for table, _ in found]), np.array([[step] for _, step in found])


fragmentation_table = lru_cache(maxsize=16)(FragmentationTable)
