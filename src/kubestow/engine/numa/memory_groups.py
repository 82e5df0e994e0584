"""Infers the Memory Manager's groups from a report that lacks them, and from the memory that its pods request.

A block that spans NUMA nodes has one size and no split. Node Feature Discovery takes it from each NUMA node in turn
(pkg/resourcemonitor/noderesourcesaggregator.go), and the Resource Topology Exporter takes all of it from each
(pkg/resourcemonitor/resourcemonitor.go). A grouping is possible if it gives the report's counts by one of these rules.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import combinations
from typing import NamedTuple

from kubestow.api.resources import CPU, MEMORY
from kubestow.engine.numa.bounds import Counts, filled, plus
from kubestow.engine.numa.masks import masks_with, narrowest, numa_nodes_of, total
from kubestow.engine.numa.pod_request import PodRequest, is_memory
from kubestow.engine.numa.state import UNGROUPED, NumaLayout, TopologyPolicy
from kubestow.engine.numa.topology_manager import pod_amounts

_MOST_GROUPINGS = 16
_MOST_STEPS = 4000
_MOST_SUMS = 4096
_ANY_WIDTH = 0

MemoryRange = tuple[int, int]
ChargingRule = Callable[[Counts, Counts, int], MemoryRange | None]
"""From allocatable and used: the least and most that the blocks of a group add up to. None if it cannot be a group."""


class ContainerMemory(NamedTuple):
    """The blocks of one running container, and the number of NUMA nodes that they span, if the policy fixes that."""

    amounts: tuple[tuple[str, int], ...]
    width: int


class MemoryCounts(NamedTuple):
    name: str
    allocatable: Counts
    used: Counts


class Grouping(NamedTuple):
    groups: tuple[int, ...]
    used: tuple[tuple[str, Counts], ...]


class InferredGroupings(NamedTuple):
    possible: tuple[Grouping, ...]
    """The likeliest first. Empty if the pods cannot have left these counts."""
    exhaustive: bool


def container_memory(
    layout: NumaLayout, allocatable: dict[str, Counts], pod_requests: Sequence[PodRequest]
) -> list[ContainerMemory]:
    def fewest(amounts: Sequence[tuple[str, int]]) -> int:
        mask_set = -1
        for name, amount in amounts:
            mask_set &= masks_with(allocatable[name][:-1], amount) if is_memory(name) else -1
        return narrowest(mask_set, layout.size)

    strict = layout.policy in (TopologyPolicy.RESTRICTED, TopologyPolicy.SINGLE_NUMA_NODE) or layout.size == 1
    found = []
    for pod_request in pod_requests:
        of_pod = fewest(pod_amounts(pod_request)) if layout.pod_scope and strict else 1
        for container in pod_request.containers:
            if not container.is_init and (amounts := tuple([each for each in container.amounts if is_memory(each[0])])):
                width = max(fewest(amounts), of_pod)
                found.append(ContainerMemory(amounts, width if strict else _ANY_WIDTH))
    return sorted(found)


def groups_can_break(layout: NumaLayout) -> bool:
    """Whether the kubelet may have put a block on one NUMA node of a group, perhaps for a pod that it then rejected."""
    if layout.policy != TopologyPolicy.BEST_EFFORT:
        return layout.pod_scope and layout.policy != TopologyPolicy.NONE
    narrow = [name for name in layout.managed if name == CPU or (layout.narrow_device_hints and not is_memory(name))]
    return layout.pod_scope or layout.size > 2 or any(0 in layout.capacity_of[name][:-1] for name in narrow)


@lru_cache(maxsize=1 << 10)
def infer_groupings(
    counts: tuple[MemoryCounts, ...], containers: tuple[ContainerMemory, ...], charges_each: bool
) -> InferredGroupings:
    """`charges_each` if the exporter is known to take a whole block from each of its NUMA nodes."""
    search, found = _GroupingSearch(counts, containers), dict[Grouping, None]()
    for rule in (_from_each,) if charges_each else (_in_turn, _from_each):
        for partition in search.partitions(rule, (1 << search.size) - 1):
            if grouping := search.grouping(partition):
                found[grouping] = None
    likeliest = sorted(found, key=lambda each: sum(max(1, group.bit_count()) for group in each.groups))
    if search.exhaustive and len(found) <= _MOST_GROUPINGS:
        return InferredGroupings(tuple(likeliest), True)
    return InferredGroupings(tuple(likeliest[:1]), False)


def _in_turn(allocatable: Counts, used: Counts, mask: int) -> MemoryRange | None:
    amount, members = total(used, mask), numa_nodes_of(mask)
    taken = filled(allocatable, members, amount)
    return (amount, amount) if all(taken[each] == used[each] for each in members) else None


def _from_each(allocatable: Counts, used: Counts, mask: int) -> MemoryRange | None:
    members = numa_nodes_of(mask)
    amount = max(used[each] for each in members)
    if any(used[each] != min(allocatable[each], amount) for each in members):
        return None
    # No exporter shows less than nothing available.
    return amount, total(allocatable, mask) if total(used, mask) == total(allocatable, mask) else amount


class _GroupingSearch:
    def __init__(self, counts: tuple[MemoryCounts, ...], containers: tuple[ContainerMemory, ...]) -> None:
        self.size = len(counts[0].used) - 1
        self.exhaustive = True
        self._counts, self._containers, self._steps = counts, containers, 0
        widths = {container.width for container in containers}
        self._lenient = _ANY_WIDTH in widths
        self._widths = range(1, self.size + 1) if self._lenient else sorted(widths | {1})
        self._sums = {width: self._subset_sums(width) for width in widths}

    def _subset_sums(self, width: int) -> set[int] | None:
        sums = {0}
        for container in self._containers:
            if container.width == width:
                size = dict(container.amounts).get(MEMORY, 0)
                sums |= {each + size for each in sums}
                if len(sums) > _MOST_SUMS:
                    return None
        return sums

    def _width_class(self, mask: int) -> int:
        return _ANY_WIDTH if self._lenient else mask.bit_count()

    def partitions(self, rule: ChargingRule, left: int) -> Iterator[dict[int, dict[str, MemoryRange]]]:
        """Each way to cut these NUMA nodes into groups, with what each group then has in use."""
        if not left:
            yield {}
            return
        first, *others = numa_nodes_of(left)
        for members in (each for width in self._widths for each in combinations(others, width - 1)):
            self._steps += 1
            if self._steps > _MOST_STEPS:
                self.exhaustive = False
                return
            mask = sum(1 << each for each in (first, *members))
            if (ranges := self._in_use(rule, mask)) is not None:
                for rest in self.partitions(rule, left & ~mask):
                    yield {mask: ranges, **rest} if ranges else rest

    def _in_use(self, rule: ChargingRule, mask: int) -> dict[str, MemoryRange] | None:
        ranges = {}
        for name, allocatable, used in self._counts:
            if (found := rule(allocatable, used, mask)) is None:
                return None
            ranges[name] = found
        least, most = ranges[MEMORY]
        if not any(each for _, each in ranges.values()):
            return {} if mask.bit_count() == 1 else None
        sums = self._sums.get(self._width_class(mask), {0})
        return ranges if sums is None or any(least <= each <= most for each in sums) else None

    def grouping(self, partition: dict[int, dict[str, MemoryRange]]) -> Grouping | None:
        """None unless the groups hold just what the containers request."""
        unplaced = Counter[tuple[int, str]]()
        for amounts, width in self._containers:
            unplaced.update({(width, name): amount for name, amount in amounts})
            homes = [ranges for mask, ranges in partition.items() if self._width_class(mask) == width]
            if not any(all(amount <= ranges[name][1] for name, amount in amounts) for ranges in homes):
                return None
        for mask, ranges in partition.items():
            unplaced.subtract({(self._width_class(mask), name): least for name, (least, _) in ranges.items()})
        groups, used = [UNGROUPED] * self.size, {each.name: (0,) * (self.size + 1) for each in self._counts}
        open_ended = Counter[tuple[int, str]]()
        for mask, ranges in partition.items():
            for numa_node in numa_nodes_of(mask):
                groups[numa_node] = mask
            for name, allocatable, _ in self._counts:
                (least, most), key = ranges[name], (self._width_class(mask), name)
                open_ended[key] += least < most
                more = min(most - least, max(0, unplaced[key]))
                unplaced[key] -= more
                used[name] = plus(used[name], filled(allocatable, numa_nodes_of(mask), least + more))
        if any(unplaced.values()):
            return None
        self.exhaustive &= max(open_ended.values(), default=0) <= 1
        return Grouping(tuple(groups), tuple(used.items()))
