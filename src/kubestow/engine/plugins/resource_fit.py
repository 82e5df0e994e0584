"""NodeResourcesFit: whether the node's totals hold the pod, and how full that leaves it.

Upstream: pkg/scheduler/framework/plugins/noderesources/fit.go.
"""

from collections.abc import Container, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from kubestow.api.errors import InputError
from kubestow.api.meta import Struct
from kubestow.api.pod_traits import is_daemon, is_mirror
from kubestow.api.resources import CPU, MEMORY, PODS, STORAGE, Amounts, format_amount, is_extended
from kubestow.engine.arrays import ALL_ROWS, Floats, Integers, Mask, Rows
from kubestow.engine.dra.extended_resources import served_resources
from kubestow.engine.framework.interface import (
    BuiltIn,
    Filter,
    Formula,
    Invalidates,
    PluginSettings,
    Scorer,
    Scores,
    Status,
)
from kubestow.engine.framework.types import ReplicaCheck
from kubestow.engine.plugins.arguments import Arguments
from kubestow.engine.plugins.scored_resources import (
    CPU_AND_MEMORY,
    ResourceWeight,
    ScoredResource,
    following,
    formula_of,
    scored_resources,
)
from kubestow.engine.plugins.shape import ShapePoint, tabulate
from kubestow.engine.snapshot import PodInfo, Snapshot
from kubestow.engine.snapshot.usage import Usage


class _Curve(Struct, frozen=True, forbid_unknown_fields=True):
    shape: tuple[ShapePoint, ...] = ()


class _Strategy(Struct, frozen=True, forbid_unknown_fields=True):
    type: Literal["LeastAllocated", "MostAllocated", "RequestedToCapacityRatio"]
    resources: tuple[ResourceWeight, ...] = ()
    requested_to_capacity_ratio: _Curve = _Curve()


class NodeResourcesFitArgs(Arguments, frozen=True):
    ignored_resources: tuple[str, ...] = ()
    ignored_resource_groups: tuple[str, ...] = ()
    scoring_strategy: _Strategy = _Strategy("LeastAllocated")


class NodeResourcesFit(BuiltIn):
    name = "NodeResourcesFit"
    reads = ("resources.requests", "resources.scored_requests")

    def __init__(self, settings: PluginSettings) -> None:
        super().__init__(settings)
        self._arguments = NodeResourcesFitArgs.of(settings)
        self._strategy = self._arguments.scoring_strategy
        self.spreads = self._strategy.type == "LeastAllocated"
        self.resources = self._strategy.resources or CPU_AND_MEMORY
        if any("/" in group for group in self._arguments.ignored_resource_groups):
            raise InputError("ignoredResourceGroups takes the part of a name before its /")
        if self._strategy.type == "RequestedToCapacityRatio":
            self._curve = tabulate(self._strategy.requested_to_capacity_ratio.shape, "requestedToCapacityRatio.shape")

    def pre_filter(self, pod: PodInfo, snapshot: Snapshot) -> Filter:
        requests = pod.resources.requests
        needs = {PODS: 1}
        for name in (CPU, MEMORY, STORAGE, *sorted(requests)):
            if requests.get(name) and name not in needs and not self._ignores(name):
                needs[name] = requests[name]
        return _Fits(needs, snapshot.tracker(Usage), served_resources(snapshot, self.settings.gates))

    def pre_score(self, pod: PodInfo, snapshot: Snapshot) -> Scorer:
        resources = scored_resources(self.resources, pod, snapshot, self.settings.gates, with_defaults=True)
        return following(resources, self.scorer(resources, snapshot.size))

    def scorer(self, resources: list[ScoredResource], size: int) -> Scorer:
        if self._strategy.type == "RequestedToCapacityRatio":
            return _AlongCurve(resources, self._curve, size)
        return _Allocated(resources, self._strategy.type == "MostAllocated", size)

    def _ignores(self, name: str) -> bool:
        ignored, groups = self._arguments.ignored_resources, self._arguments.ignored_resource_groups
        return (name in ignored or name.partition("/")[0] in groups) and is_extended(name)


@dataclass
class _UnlessAbsent:
    """What is free of a resource, and no limit on the nodes that do not have it."""

    free: Integers
    allocatable: Integers

    def __getitem__(self, rows: Rows) -> Integers:
        return np.where(self.allocatable[rows] > 0, self.free[rows], np.iinfo(np.int64).max)


class _Fits(Filter):
    invalidates = Invalidates.NODE
    lists_all_reasons = True

    def __init__(self, needs: Amounts, usage: Usage, served: Container[str]) -> None:
        """`served` are left to DynamicResources on the nodes that have none of them."""
        self._needs = needs
        self._usage = usage
        self._free: dict[str, Integers | _UnlessAbsent] = {
            name: _UnlessAbsent(usage.free[name], usage.allocatable[name]) if name in served else usage.free[name]
            for name in needs
        }
        self._tests = [
            ("Too many pods" if name == PODS else f"Insufficient {name}", self._free[name], amount)
            for name, amount in needs.items()
        ]

    def statuses(self, rows: Rows) -> list[Status]:
        return [Status(reason, free[rows] < amount) for reason, free, amount in self._tests]

    def formula(self) -> Formula | None:
        free = [each for each in self._free.values() if isinstance(each, np.ndarray)]
        return Formula((_Fits, *self._needs.values()), free) if len(free) == len(self._needs) else None

    def max_pods(self) -> Integers:
        room: Integers = np.min([free[ALL_ROWS] // amount for _, free, amount in self._tests], axis=0)
        return room

    def replica_check(self) -> ReplicaCheck | None:
        """Few nodes are asked about, so `max_pods` for all would be slower."""
        tests = [(free.data, amount) for _, free, amount in self._tests if isinstance(free, np.ndarray)]
        if len(tests) < len(self._tests):
            return None
        return lambda row, replicas: all(free[row] // amount > replicas for free, amount in tests)

    def lacking(self) -> dict[str, Integers]:
        return {name: amount - np.minimum(self._free[name][ALL_ROWS], amount) for name, amount in self._needs.items()}

    def unresolvable(self, rows: Integers) -> Mask:
        too_small = np.zeros(len(rows), bool)
        for name in self._needs.keys() - {PODS}:
            needed = self._needs[name]
            too_small |= (self._usage.allocatable[name][rows] < needed) & (self._free[name][rows] < needed)
        return too_small

    def detail(self, row: int) -> str:
        def detail(name: str, *amounts: int) -> str:
            needed, free, total = (format_amount(name, amount) for amount in amounts)
            return (
                f"runs its limit of {total} pods" if name == PODS else f"needs {needed} {name}; {free} of {total} free"
            )

        return "; ".join(detail(*each) for each in self._shortfalls(row))

    def remedy(self, row: int) -> str:
        def remedy(name: str, needed: int, free: int, total: int) -> str:
            excess = needed - self._usage.free[name].item(row)  # a node may be overfull already
            if name == PODS:
                return "move one pod away" if excess == 1 else f"move {excess} pods away"
            ask = f"ask for at most {format_amount(name, _rounded_down(name, free))} {name}" if free else ""
            reachable = total - self._immovable(row, name)
            clear = f"free {format_amount(name, _rounded_up(name, excess))} {name}" if needed <= reachable else ""
            if not ask and not clear and reachable > 0:
                most = format_amount(name, _rounded_down(name, reachable))
                return f"ask for at most {most} {name} and move the pods that hold it"
            return f"{ask} (or {clear})" if ask and clear else ask or clear or f"do without {name}"

        return " and ".join(remedy(*each) for each in self._shortfalls(row))

    def unsuitable(self, rows: Integers) -> Mask:
        lacking = np.zeros(len(rows), bool)
        for name in self._needs:
            lacking |= self._usage.allocatable[name][rows] == 0
        return lacking

    def _immovable(self, row: int, name: str) -> int:
        """What DaemonSet and static pods hold cannot be freed."""
        pods = self._usage.snapshot.at(row).pods
        return sum(each.resources.requests.get(name, 0) for each in pods if is_daemon(each.pod) or is_mirror(each.pod))

    def nearest(self, rows: Integers) -> int:
        lacking = sum(np.maximum(1 - free[rows] / amount, 0) for _, free, amount in self._tests)
        return int(rows[np.argmin(lacking)])

    def _shortfalls(self, row: int) -> Iterator[tuple[str, int, int, int]]:
        for name, needed in self._needs.items():
            if (free := self._free[name][np.array([row])].item()) < needed:
                yield name, needed, max(free, 0), self._usage.allocatable[name].item(row)


def _rounded_down(name: str, amount: int) -> int:
    """Advice must hold as printed, so bytes go to a unit in which they print exactly."""
    unit = _unit(name, amount)
    return amount // unit * unit


def _rounded_up(name: str, amount: int) -> int:
    unit = _unit(name, amount)
    return -(-amount // unit) * unit


def _unit(name: str, amount: int) -> int:
    if name == CPU or is_extended(name) or amount < 1 << 10:
        return 1
    return 1 << ((amount.bit_length() - 1) // 10 * 10 - 2)


class _Allocated(Scorer):
    """The weighted mean, rounded down at each step, of the percentage of each resource that is left or used."""

    invalidates = Invalidates.NODE

    def __init__(self, resources: list[ScoredResource], most: bool, size: int) -> None:
        self._resources = resources
        self._most = most
        self._size = size
        self._common_weight = float(sum([each.weight for each in resources if each.everywhere]))
        self._patchy = [each for each in resources if not each.everywhere]

    def raw(self, rows: Rows) -> Scores:
        if not self._resources:
            return np.zeros(self._size)[rows]
        total: Floats | None = None
        for resource in self._resources:
            percent = resource.percent_used(rows) if self._most else resource.percent_left(rows)
            if resource.weight != 1:
                percent *= resource.weight
            total = percent if total is None else np.add(total, percent, out=total)
        assert total is not None
        total /= self._weights(rows)
        return np.floor(total, out=total)

    def formula(self) -> Formula | None:
        return formula_of(self._resources, _Allocated, self._most)

    def _weights(self, rows: Rows) -> Floats | float:
        """A resource that a node lacks is left out of its mean."""
        if not self._patchy:
            return self._common_weight
        return np.maximum(sum(each.weight * each.present(rows) for each in self._patchy) + self._common_weight, 1)


class _AlongCurve(Scorer):
    invalidates = Invalidates.NODE

    def __init__(self, resources: list[ScoredResource], curve: Integers, size: int) -> None:
        self._resources = resources
        self._curve = curve
        self._size = size

    def raw(self, rows: Rows) -> Scores:
        total = weights = np.zeros(self._size)[rows]
        for resource in self._resources:
            score = self._curve[resource.percent_used(rows).astype(np.int64)] * resource.present(rows)
            total = total + score * resource.weight
            weights = weights + (score > 0) * resource.weight
        return np.floor(total / np.maximum(weights, 1) + 0.5)
