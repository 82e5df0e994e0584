"""How full a pod would leave each resource, for the plugins that score by it.

Upstream: pkg/scheduler/framework/plugins/noderesources/resource_allocation.go.
"""

import copy
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta

from kubestow.api.meta import Struct
from kubestow.api.resources import CPU, MEMORY, STORAGE
from kubestow.engine.arrays import Floats, Integers, Mask, Rows
from kubestow.engine.framework.interface import MAX_SCORE
from kubestow.engine.snapshot import NodeInfo, PodInfo, Snapshot, Tracker
from kubestow.engine.snapshot.usage import Usage


class ResourceWeight(Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    weight: Annotated[int, Meta(ge=0, le=100)] = 1


CPU_AND_MEMORY = (ResourceWeight(CPU), ResourceWeight(MEMORY))

# NumPy takes longer to convert a Python number than to apply it to a few rows.
_ZERO, _HUNDRED = np.array(0.0), np.array(float(MAX_SCORE))


class _Supply(NamedTuple):
    """One resource, with allocatable amounts as floats.

    Float division is several times faster than integer division, and rounds down to the same whole percentage for
    amounts below 64 TiB.
    """

    free: Integers
    allocatable: Floats
    divisor: Floats
    """Infinite where a node has none, so that its shares come out as 0."""
    everywhere: bool


class _Supplies(Tracker):
    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__(snapshot)
        self._known: dict[tuple[str, bool], _Supply] = {}

    def on_node(self, row: int, node: NodeInfo, sign: int) -> None:
        self._known.clear()

    def of(self, name: str, with_defaults: bool) -> _Supply:
        if (supply := self._known.get((name, with_defaults))) is None:
            usage = self.snapshot.tracker(Usage)
            free = (usage.free_for_scoring if with_defaults and name in (CPU, MEMORY) else usage.free)[name]
            total = usage.allocatable[name].astype(float)
            supply = _Supply(free, total, np.where(total > 0, total, np.inf), bool(total[self.snapshot.alive].all()))
            self._known[name, with_defaults] = supply
        return supply


class ScoredResource:
    """The methods work in place on a fresh array, as allocating is half the cost of a sweep over all nodes."""

    __slots__ = ("_allocatable", "_amount", "_divisor", "_free", "everywhere", "weight")

    def __init__(self, weight: int, amount: int, supply: _Supply) -> None:
        self.weight = weight or 1
        self._amount = np.array(float(amount))
        self._free, self._allocatable, self._divisor, self.everywhere = supply

    def without_pod(self) -> "ScoredResource":
        before = copy.copy(self)
        before._amount = _ZERO
        return before

    def present(self, rows: Rows) -> Mask:
        return self._allocatable[rows] > 0

    def share_used(self, rows: Rows) -> Floats:
        used = self._used(rows)
        used /= self._divisor[rows]
        return used

    def percent_used(self, rows: Rows) -> Floats:
        return self._percent(self._used(rows), rows)

    def percent_left(self, rows: Rows) -> Floats:
        return self._percent(self._left(rows), rows)

    def _percent(self, amounts: Floats, rows: Rows) -> Floats:
        amounts *= _HUNDRED
        amounts /= self._divisor[rows]
        return np.floor(amounts, amounts)

    def _used(self, rows: Rows) -> Floats:
        left = self._left(rows)
        np.subtract(self._allocatable[rows], left, left)
        return left

    def _left(self, rows: Rows) -> Floats:
        left: Floats = self._free[rows].astype(float)
        left -= self._amount
        np.maximum(left, _ZERO, out=left)
        return left


def scored_resources(
    resources: tuple[ResourceWeight, ...], pod: PodInfo, snapshot: Snapshot, *, with_defaults: bool
) -> list[ScoredResource]:
    """Devices and huge pages count only for pods that ask for them."""
    requests = pod.resources.scored_requests if with_defaults else pod.resources.requests
    supplies = snapshot.tracker(_Supplies)
    return [
        ScoredResource(each.weight, requests.get(each.name, 0), supplies.of(each.name, with_defaults))
        for each in resources
        if each.name in (CPU, MEMORY, STORAGE) or requests.get(each.name)
    ]
