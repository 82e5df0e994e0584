"""For one kind of GPU and one mix of pods: how many GPUs a node or a NUMA node is expected to strand."""

from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from kubestow.api.resources import PODS
from kubestow.engine.arrays import Floats, Integers
from kubestow.engine.numa import NumaState
from kubestow.engine.numa.state import TopologyPolicy, unit
from kubestow.engine.packing.fragmentation import STEPS, by_shortage, by_size
from kubestow.engine.packing.workload_mix import is_counted_gpu
from kubestow.engine.snapshot import PodInfo

_MOST_GPUS = 64
"""A node with more, such as of small shares, is judged as a scale model of itself."""
_REMEMBERED_MACHINES = 1 << 16

Needs = tuple[tuple[str, int], ...]


class Shape(NamedTuple):
    """What a pod asks for. `gpus` is a whole number, or a share of one."""

    gpus: float
    needs: Needs
    pinned: Needs = ()
    """Those needs that a kubelet may want to meet on the GPUs' NUMA node."""
    together: bool = True
    """Whether its GPUs must be neighbours on a node that minds that."""

    @classmethod
    def of(cls, pod: PodInfo, gpus: float, *, together: bool = True) -> "Shape":
        pod_request = pod.resources.pod_request
        pinned = {name: amount * unit(name) for name, amount in pod_request.peak().items()} if pod_request else {}
        return cls(gpus, _besides_gpus({**pod.resources.requests, PODS: 1}), _besides_gpus(pinned), together)

    @property
    def size(self) -> int:
        return max(int(self.gpus), 1)


def _besides_gpus(amounts: Mapping[str, int]) -> Needs:
    return tuple(sorted((name, amount) for name, amount in amounts.items() if amount and not is_counted_gpu(name)))


class FreeGpus(NamedTuple):
    """A node's free GPUs."""

    stranded: float
    """Expected from the way in which they are divided among NUMA nodes and shares."""
    usable: float
    """The whole ones, and what will be used of those that are partly taken."""
    whole: int
    groups: tuple[int, ...] = ()
    """The whole ones by neighbourhood; empty where that does not matter."""
    widest: int | None = None
    """If set, pods with more GPUs than this may span neighbourhoods."""


class FragmentationTable:
    """`tops` has the most that any node has of each resource, and `most` of the GPUs."""

    def __init__(self, shapes: Sequence[tuple[Shape, int]], tops: Needs, most: int) -> None:
        self.resources = [name for name, _ in tops]
        self._shapes = [shape for shape, _ in shapes]
        self._tops = tops
        self._most = min(most, _MOST_GPUS)
        self._sizes = np.array([shape.size for shape in self._shapes])
        self._weights = np.array([shape.gpus * count for shape, count in shapes], float)
        self._by_size = by_size(self._sizes, self._weights, self._most)
        self._shortages, self._steps = self._tabulate([shape.needs for shape in self._shapes])
        self._offsets = np.arange(len(tops))[:, None] * self._shortages[0].size
        self.zoned = lru_cache(_REMEMBERED_MACHINES)(self._zoned)

    def stranded(self, usable: Floats, whole: Integers, free: Integers) -> Floats:
        """By nodes' totals. `free` has a row for each of `resources`."""
        scale = self._most / np.maximum(usable, self._most)
        gpus = usable * scale
        below = gpus.astype(np.int64)
        steps = np.minimum(np.maximum(free * scale / self._steps, 0), STEPS).astype(np.int64)
        cells = steps + self._offsets + below * (STEPS + 1)
        lower, upper = self._shortages.take(cells).sum(axis=0), self._shortages.take(cells + STEPS + 1).sum(axis=0)
        stranded: Floats = (lower + (upper - lower) * (gpus - below)) / scale + self._by_size.take(whole, mode="clip")
        return stranded

    def stranded_among(self, gpus: int) -> float:
        """Of so many whole GPUs, by the pods' sizes alone."""
        return float(self._by_size[min(gpus, self._most)])

    def _zoned(self, machine: NumaState, gpu: str) -> FreeGpus | None:
        """None unless the kubelet rejects pods that it cannot align."""
        layout = machine.layout
        if (
            layout.policy not in (TopologyPolicy.SINGLE_NUMA_NODE, TopologyPolicy.RESTRICTED)
            or gpu not in layout.managed
        ):
            return None
        *zones, in_no_zone = layout.capacity_of[gpu]
        if in_no_zone:
            return None
        groups = tuple([max(free, 0) for free in machine.account_of[gpu].predicted[: layout.size]])
        stranded = sum(map(self.stranded_among, groups))
        for name, table, step in self._zone_shortages:
            if name in layout.managed and not layout.capacity_of[name][-1]:
                for gpus, free in zip(groups, machine.account_of[name].predicted, strict=False):
                    stranded += table.item(min(gpus, self._most), min(max(free, 0) * unit(name) // step, STEPS))
        widest = max(zones) if layout.policy == TopologyPolicy.RESTRICTED else None
        return FreeGpus(stranded, sum(groups), sum(groups), groups, widest)

    @cached_property
    def _zone_shortages(self) -> list[tuple[str, Floats, int]]:
        tables, steps = self._tabulate([shape.pinned for shape in self._shapes])
        return list(zip(self.resources, tables, steps.ravel().tolist(), strict=True))

    def _tabulate(self, needs: list[Needs]) -> tuple[Floats, Integers]:
        """A share counts as a whole GPU that is filled with its like."""
        shares = np.array([min(shape.gpus, 1) for shape in self._shapes])
        amounts = [dict(each) for each in needs]
        found = []
        for name, top in self._tops:
            each_gpu = np.minimum(np.array([each.get(name, 0) for each in amounts]) / shares, 2.0 * top + 1)
            found.append(
                by_shortage(self._sizes, each_gpu.round().astype(np.int64), self._weights, self._most + 1, top)
            )
        return np.array([table for table, _ in found]), np.array([[step] for _, step in found])


forecast_for = lru_cache(maxsize=16)(FragmentationTable)
