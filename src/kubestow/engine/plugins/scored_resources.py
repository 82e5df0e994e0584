"""How full a pod would leave each resource, for the plugins that score by it."""

from typing import Annotated

import numpy as np
from msgspec import Meta

from kubestow.api.meta import Struct
from kubestow.api.resources import CPU, MEMORY, STORAGE
from kubestow.engine.arrays import Floats, Mask, Rows
from kubestow.engine.framework.interface import MAX_SCORE
from kubestow.engine.snapshot import NodeInfo, PodInfo, Snapshot, Tracker
from kubestow.engine.snapshot.usage import Usage


class ResourceWeight(Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    weight: Annotated[int, Meta(ge=0, le=100)] = 1


CPU_AND_MEMORY = (ResourceWeight(CPU), ResourceWeight(MEMORY))


class _Divisors(Tracker):
    """Allocatable amounts as floats, and infinite where a node has none, so that its shares come out as 0.

    Float division is several times faster than integer division, and rounds down to the same whole percentage for
    amounts below 64 TiB.
    """

    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__(snapshot)
        self._known: dict[str, tuple[Floats, bool]] = {}

    def on_node(self, row: int, node: NodeInfo, sign: int) -> None:
        self._known.clear()

    def of(self, name: str) -> tuple[Floats, bool]:
        """The divisors, and whether every node has some of the resource."""
        if name not in self._known:
            allocatable = self.snapshot.tracker(Usage).allocatable[name]
            everywhere = bool(allocatable[self.snapshot.alive].all())
            self._known[name] = np.where(allocatable > 0, allocatable, np.inf), everywhere
        return self._known[name]


class ScoredResource:
    __slots__ = ("_allocatable", "_amount", "_divisor", "_free", "everywhere", "weight")

    def __init__(self, resource: ResourceWeight, amount: int, snapshot: Snapshot, with_defaults: bool) -> None:
        usage, name = snapshot.tracker(Usage), resource.name
        self.weight = resource.weight or 1
        self._amount = amount
        self._allocatable = usage.allocatable[name]
        self._free = (usage.free_for_scoring if with_defaults and name in (CPU, MEMORY) else usage.free)[name]
        self._divisor, self.everywhere = snapshot.tracker(_Divisors).of(name)

    def present(self, rows: Rows) -> Mask:
        return self._allocatable[rows] > 0

    def share_used(self, rows: Rows) -> Floats:
        return (self._allocatable[rows] - self._left(rows)) / self._divisor[rows]

    def percent_used(self, rows: Rows) -> Floats:
        return np.floor((self._allocatable[rows] - self._left(rows)) * MAX_SCORE / self._divisor[rows])

    def percent_left(self, rows: Rows) -> Floats:
        return np.floor(self._left(rows) * MAX_SCORE / self._divisor[rows])

    def _left(self, rows: Rows) -> Floats:
        return np.maximum(self._free[rows] - self._amount, 0, dtype=float)


def scored_resources(
    resources: tuple[ResourceWeight, ...], pod: PodInfo, snapshot: Snapshot, *, with_defaults: bool
) -> list[ScoredResource]:
    """Devices and huge pages count only for pods that ask for them."""
    requests = pod.footprint.scored_requests if with_defaults else pod.footprint.requests
    return [
        ScoredResource(each, requests.get(each.name, 0), snapshot, with_defaults)
        for each in resources
        if each.name in (CPU, MEMORY, STORAGE) or requests.get(each.name)
    ]
