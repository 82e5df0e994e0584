"""How full a pod would leave each resource, for the plugins that score by it.

Upstream: pkg/scheduler/framework/plugins/noderesources/resource_allocation.go.
"""

import copy
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta

from kubestow.api.meta import Struct
from kubestow.api.resources import CPU, MEMORY, STORAGE
from kubestow.engine.arrays import Floats, Integers, Mask, Rows
from kubestow.engine.dra.extended_resources import ExtendedResources, served_resources
from kubestow.engine.framework.interface import MAX_SCORE, Formula, Invalidates, Scorer
from kubestow.engine.snapshot import NodeInfo, PodInfo, Snapshot, Tracker
from kubestow.engine.snapshot.usage import Usage


class ResourceWeight(Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    weight: Annotated[int, Meta(ge=0, le=100)] = 1


CPU_AND_MEMORY = (ResourceWeight(CPU), ResourceWeight(MEMORY))

# NumPy takes longer to convert a Python number than to apply it to a few rows.
_ZERO, _HUNDRED = np.array(0.0), np.array(float(MAX_SCORE))


@dataclass
class _WithDevices:
    """What is free of an extended resource that DRA serves on some nodes."""

    by_dra: Mask
    devices: Integers
    others: Integers

    def __getitem__(self, rows: Rows) -> Integers:
        return np.where(self.by_dra[rows], self.devices[rows], self.others[rows])


class ScoredSupply(NamedTuple):
    """One resource, with allocatable amounts as floats.

    Float division is several times faster than integer division, and rounds down to the same whole percentage for
    amounts below 64 TiB.
    """

    free: Floats | _WithDevices
    allocatable: Floats
    divisor: Floats
    """Infinite where a node has none, so that its shares come out as 0."""
    everywhere: bool


class _Supplies(Tracker):
    kinds = ExtendedResources.kinds

    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__(snapshot)
        self._known: dict[tuple[str, bool, bool], ScoredSupply] = {}

    def on_node(self, row: int, node: NodeInfo, sign: int) -> None:
        self._known.clear()

    def of(self, name: str, with_defaults: bool, by_dra: bool) -> ScoredSupply:
        if (supply := self._known.get((name, with_defaults, by_dra))) is None:
            usage = self.snapshot.tracker(Usage)
            column = (usage.free_for_scoring if with_defaults and name in (CPU, MEMORY) else usage.free)[name]
            free: Floats | _WithDevices = usage.as_floats(column)
            total = usage.allocatable[name].astype(float)
            if by_dra:
                devices = self.snapshot.tracker(ExtendedResources).supply(name)
                free, total = _WithDevices(total == 0, devices.free, usage.free[name]), total + devices.total
            supply = ScoredSupply(
                free, total, np.where(total > 0, total, np.inf), bool(total[self.snapshot.alive].all())
            )
            self._known[name, with_defaults, by_dra] = supply
        return supply


class ScoredResource:
    """The methods work in place on a fresh array, as allocating is half the cost of a sweep over all nodes."""

    __slots__ = ("_allocatable", "_amount", "_divisor", "_free", "everywhere", "weight")

    def __init__(self, weight: int, amount: int, supply: ScoredSupply) -> None:
        self.weight = weight or 1
        self._amount = np.array(float(amount))
        self._free, self._allocatable, self._divisor, self.everywhere = supply

    def without_pod(self) -> "ScoredResource":
        before = copy.copy(self)
        before._amount = _ZERO
        return before

    @property
    def by_dra(self) -> bool:
        return isinstance(self._free, _WithDevices)

    def terms(self) -> Formula:
        assert isinstance(self._free, np.ndarray)
        return Formula((self.weight, self._amount.item(), self.everywhere), (self._free, self._allocatable))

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
        left: Floats = self._free[rows] - self._amount
        np.maximum(left, _zeros(left.shape), out=left)
        return left


@lru_cache(maxsize=16)
def _zeros(shape: tuple[int, ...]) -> Floats:
    """NumPy takes the maximum of two arrays three times as fast as that of an array and a number."""
    return np.zeros(shape)


def formula_of(resources: list[ScoredResource], *constants: Hashable) -> Formula | None:
    """For a score that follows from these resources."""
    if any(each.by_dra for each in resources):
        return None
    terms = [each.terms() for each in resources]
    return Formula((*constants, *(each for each, _ in terms)), [each for _, inputs in terms for each in inputs])


def following(resources: list[ScoredResource], scorer: Scorer) -> Scorer:
    """The scorer. A device may serve many nodes, so where DRA serves a resource, no node's score is kept."""
    if any(each.by_dra for each in resources):
        scorer.invalidates = Invalidates.CLUSTER
    return scorer


def scored_resources(
    resources: tuple[ResourceWeight, ...],
    pod: PodInfo,
    snapshot: Snapshot,
    gates: Mapping[str, bool],
    *,
    with_defaults: bool,
) -> list[ScoredResource]:
    """Devices and huge pages count only for pods that ask for them."""
    requests = pod.resources.scored_requests if with_defaults else pod.resources.requests
    supplies, served = snapshot.tracker(_Supplies), served_resources(snapshot, gates) if gates["dra_scores"] else {}
    return [
        ScoredResource(
            each.weight, requests.get(each.name, 0), supplies.of(each.name, with_defaults, each.name in served)
        )
        for each in resources
        if each.name in (CPU, MEMORY, STORAGE) or requests.get(each.name)
    ]
