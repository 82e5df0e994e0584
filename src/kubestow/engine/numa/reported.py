"""The state that a report shows, checked against the pods that it covers and completed from them."""

from collections.abc import Iterator
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

from kubestow.api.pod import Pod
from kubestow.api.resources import CPU, MEMORY
from kubestow.engine.numa.admission import charge, held_range
from kubestow.engine.numa.bounds import Bounds, Counts, exactly, minus, nothing, somewhere, summed
from kubestow.engine.numa.doubts import AboutResources, AboutWholeCores
from kubestow.engine.numa.masks import numa_nodes_of, total
from kubestow.engine.numa.memory_groups import MemoryCounts, container_memory, groups_can_break, infer_groupings
from kubestow.engine.numa.nrt import ParsedTopology
from kubestow.engine.numa.pod_request import PodRequest, is_memory
from kubestow.engine.numa.state import UNGROUPED, Doubt, NumaState, ResourceAccount, Share, ShareSum, TopologyPolicy

Holders = list[tuple[Pod, PodRequest]]
RequestedAmounts = dict[str, tuple[int, int]]

_WHOLE_CORES = "the topology exporter does not publish whether the kubelet gives out only whole cores (full-pcpus-only)"
_GROUPS = "the topology exporter does not publish which NUMA nodes the pods' pinned memory spans"


class PodsMatch(Enum):
    """How well the pods are known that a report covers."""

    NO_PODS = auto()
    """The input has none of the node's pods, and nothing to say that there are none."""
    ASSUMED = auto()
    MATCHED = auto()
    """By the fingerprint."""
    STALE = auto()
    """The fingerprint is that of other pods."""


def requested_amounts(holders: Holders) -> RequestedAmounts:
    found: RequestedAmounts = {}
    for _, pod_request in holders:
        for name, (least, most) in held_range(pod_request).items():
            before = found.get(name, (0, 0))
            found[name] = before[0] + least, before[1] + most
    return found


def believed_state(report: ParsedTopology) -> NumaState:
    """The state in which pods with unknown NUMA nodes hold all that the report has in use."""
    return _state(report, {}, {}, PodsMatch.NO_PODS)


def empty_state(report: ParsedTopology) -> NumaState:
    unused = dict.fromkeys(report.used, nothing(report.layout.size + 1).low)
    return believed_state(report._replace(used=unused, groups=(UNGROUPED,) * report.layout.size))


def reported_state(
    report: ParsedTopology,
    holders: Holders,
    match: PodsMatch,
    warnings: list[str],
    maybe_covered: Holders | None = None,
) -> NumaState:
    """As `believed_state`, with what the report leaves out of the holders' resources, or cannot be right about."""
    requested = requested_amounts(holders)
    report = report._replace(doubts=(*report.doubts, *_whole_core_doubts(report, holders)))
    reports = _with_memory_groups(report, holders + (maybe_covered or []), match)
    if match is not PodsMatch.STALE:
        warnings += _disproved(reports[0], holders)
    replayed = _replayed(report, holders) if _misses_something(reports[0], requested) else {}
    state, *others = [_state(each, requested, replayed, match) for each in reports]
    return state.replace(alternatives=tuple(others)) if others else state


def _disproved(report: ParsedTopology, holders: Holders) -> Iterator[str]:
    for name, (least, _) in requested_amounts([each for each in holders if each[0].status.phase == "Running"]).items():
        if not report.allocatable[name][-1] and least > sum(report.used[name]) + sum(report.unhealthy.get(name, ())):
            yield f"the running pods hold more {name} than the NodeResourceTopology has in use, so it is not believed"


def _misses_something(report: ParsedTopology, requested: RequestedAmounts) -> bool:
    return any(
        (least if report.layout.complete or is_memory(name) else most) > sum(report.used[name])
        and not report.allocatable[name][-1]
        for name, (least, most) in requested.items()
    )


def _replayed(report: ParsedTopology, holders: Holders) -> dict[str, Counts]:
    """What the pods would hold if they had come to an empty node, oldest first."""
    state = empty_state(report)
    for _, pod_request in holders:
        state, _ = charge(state, pod_request)
    return {name: minus(account.allocatable, account.predicted) for name, account in state.accounts}


def _whole_core_doubts(report: ParsedTopology, holders: Holders) -> Iterator[Doubt]:
    """Under full-pcpus-only, every number of pinned CPUs is a multiple of the threads of a core."""
    layout = report.layout
    if layout.complete or layout.full_pcpus_only or CPU not in layout.managed:
        return
    counts = [*layout.capacity_of[CPU], sum(report.used[CPU])]
    for pod, pod_request in holders:
        if pod.status.phase == "Running" and not pod_request.approximate:
            counts += [dict(container.amounts).get(CPU, 0) for container in pod_request.containers]
    for threads in report.possible_threads:
        if not any(count % threads for count in counts):
            yield AboutWholeCores(_WHOLE_CORES, threads)


def _with_memory_groups(report: ParsedTopology, holders: Holders, match: PodsMatch) -> list[ParsedTopology]:
    """The report once for each way in which its NUMA nodes may be grouped, the likeliest first."""
    layout = report.layout
    if MEMORY not in layout.managed or report.lists_groups or layout.size == 1:
        return [report]
    names = sorted(filter(is_memory, layout.managed))
    doubted = report._replace(doubts=(*report.doubts, AboutResources(_GROUPS, frozenset(names))))
    containers = container_memory(layout, report.allocatable, [pod_request for _, pod_request in holders])
    largest = max(report.allocatable[MEMORY])
    if layout.complete and all(dict(each.amounts).get(MEMORY, 0) <= largest and each.width < 2 for each in containers):
        return [report]
    # The kubelet frees an init container's memory when the next container starts, and no exporter sees it till then.
    if any(pod.status.phase != "Running" and _has_init_memory(pod_request) for pod, pod_request in holders):
        report = doubted
    in_use = sum(report.used[MEMORY])
    requested = sum(dict(each.amounts).get(MEMORY, 0) for each in containers)
    if all(each.width == 1 for each in containers):
        return [report if layout.policy == TopologyPolicy.SINGLE_NUMA_NODE or in_use <= requested else doubted]
    counts = tuple([MemoryCounts(name, report.allocatable[name], report.used[name]) for name in names])
    possible, exhaustive = infer_groupings(counts, tuple(containers), report.charges_each)
    is_full = any(0 < used == size for used, size in zip(report.used[MEMORY], report.allocatable[MEMORY], strict=True))
    surely_narrow = report.charges_each and in_use == requested and not is_full
    if not (possible and exhaustive) or match is PodsMatch.STALE or (groups_can_break(layout) and not surely_narrow):
        report, possible = doubted, possible[:1]
    return [report._replace(groups=groups, used=report.used | dict(used)) for groups, used in possible] or [report]


def _has_init_memory(pod_request: PodRequest) -> bool:
    return any(each.is_init and is_memory(name) for each in pod_request.containers for name, _ in each.amounts)


class _Leeway(NamedTuple):
    """How far the truth may lie from a report's counts, beyond what the pods' requests show."""

    match: PodsMatch
    complete: bool
    hides_init: bool
    unhealthy: tuple[int, int]


def _state(
    report: ParsedTopology, requested: RequestedAmounts, replayed: dict[str, Counts], match: PodsMatch
) -> NumaState:
    layout, accounts, groups = report.layout, [], [frozenset((group,)) for group in report.groups]
    for name, used in report.used.items():
        memory, allocatable = is_memory(name), report.allocatable[name]
        leeway = _Leeway(match, layout.complete, not (layout.complete or memory), report.unhealthy.get(name, (0, 0)))
        if name not in layout.managed:
            leeway = leeway._replace(match=PodsMatch.NO_PODS)
        spans = report.spans if memory else ()
        account = _account(allocatable, used, spans, requested.get(name, (0, 0)), replayed.get(name, used), leeway)
        accounts.append((name, account))
        if name == MEMORY and name in layout.managed and not report.lists_groups:
            groups = _possible_groups(report.groups, account.reported.bounds)
    likely = report.groups
    if MEMORY in layout.managed and not report.lists_groups:
        guess = dict(accounts)[MEMORY].reported.guess
        likely = tuple([max(each) if guess[at] else min(each) for at, each in enumerate(groups)])
    spans = tuple([span or max(each) for span, each in zip(report.spans, groups, strict=True)])
    return NumaState(
        layout, tuple(accounts), tuple(groups), likely, spans, ShareSum(nothing(layout.size + 1).low), report.doubts
    )


def _possible_groups(groups: tuple[int, ...], used: Bounds) -> list[frozenset[int]]:
    """A NUMA node that may or may not have pinned memory may or may not be a group."""
    return [
        frozenset((UNGROUPED, 1 << at) if group.bit_count() < 2 and 0 == used.low[at] < used.high[at] else (group,))
        for at, group in enumerate(groups)
    ]


@lru_cache(maxsize=1 << 12)
def _account(
    allocatable: Counts, used: Counts, groups: Counts, requested: tuple[int, int], replayed: Counts, leeway: _Leeway
) -> ResourceAccount:
    (least, most), (match, complete, hides_init, (listed_unhealthy, unlisted_unhealthy)) = requested, leeway
    slots, bounds, stale = len(used), in_groups(used, groups), match is PodsMatch.STALE
    hidden = most - least if hides_init and any(allocatable[:-1]) else 0
    if allocatable[-1]:
        # No report counts devices without NUMA affinity, so they are the rest of what the pods request.
        fewest, without_affinity = (min(allocatable[-1], max(0, each - sum(used))) for each in (least, most - hidden))
        fewest = fewest if any(allocatable[:-1]) else without_affinity
        used, bounds = (*used[:-1], without_affinity), Bounds((*used[:-1], fewest), (*used[:-1], without_affinity))
    in_use, guess = sum(used), used
    surplus = in_use > (most if complete or allocatable[-1] else least)
    doubts_surplus = surplus and (stale or (not complete and match is not PodsMatch.NO_PODS))
    # Pods may have left. An exporter may also charge a device in use that it no longer lists as healthy.
    if fewer := max(in_use - least if doubts_surplus else 0, min(unlisted_unhealthy, in_use)):
        bounds = bounds.less(somewhere(slots, bounds.everywhere, 0, fewer))
    missed = 0 if stale else max(0, least - in_use)
    if more := missed + hidden + listed_unhealthy:
        bounds = bounds.plus(somewhere(slots, bounds.everywhere, 0, more)).capped(allocatable)
    if missed or hidden or (doubts_surplus and match is PodsMatch.MATCHED):
        likely = max(least, min(sum(replayed), most)) if hidden else least
        likely = likely if match is PodsMatch.MATCHED else max(likely, in_use)
        guess = (bounds.given(-1, likely, likely) or bounds).nearest(replayed if missed or hidden else used)
    consistent = not stale and least <= in_use
    known_range = (least, max(most, in_use + more)) if consistent else None
    return ResourceAccount(allocatable, Share(bounds, guess), known_range, ShareSum(nothing(slots).low))


def in_groups(used: Counts, groups: Counts) -> Bounds:
    """The kubelet does not tell how a block is split over its group, so a report's split is only a guess."""
    wide = {
        group
        for group in groups
        if group.bit_count() > 1 and all(groups[numa_node] == group for numa_node in numa_nodes_of(group))
    }
    if not wide:
        return exactly(used)
    alone = exactly(
        [0 if any(group >> numa_node & 1 for group in wide) else each for numa_node, each in enumerate(used)]
    )
    return summed([alone, *[somewhere(len(used), group, total(used, group), total(used, group)) for group in wide]])
