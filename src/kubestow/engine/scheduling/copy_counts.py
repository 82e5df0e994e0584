"""Where the copies of a pod end up, without placing them one by one.

The scores decide on which nodes. A topology spread constraint decides how many copies each domain gets.
"""

from functools import reduce

import numpy as np

from kubestow.engine.arrays import ALL_ROWS, Integers
from kubestow.engine.framework.filter_result import FilterResult
from kubestow.engine.framework.prepared import PreparedScore
from kubestow.engine.framework.runtime import Framework
from kubestow.engine.plugins.balanced_allocation import BalancedAllocation
from kubestow.engine.plugins.image_locality import ImageLocality
from kubestow.engine.plugins.inter_pod_affinity import InterPodAffinity
from kubestow.engine.plugins.resource_fit import NodeResourcesFit
from kubestow.engine.plugins.topology_spread import WithinSkew
from kubestow.engine.snapshot import PodInfo, Snapshot
from kubestow.engine.snapshot.pod_index import has_terms
from kubestow.engine.snapshot.usage import HUGE, Usage

BY_NODE_ALONE = (NodeResourcesFit.name, BalancedAllocation.name, ImageLocality.name)


def plain_copies(pod: PodInfo, framework: Framework, snapshot: Snapshot) -> Integers | None:
    """How many each node takes. None if only placing them can tell."""
    return _room(framework.filter(pod, snapshot))


def _room(filtered: FilterResult) -> Integers | None:
    rooms = [room for each in filtered.filters if (room := each.filter.max_pods()) is not None]
    if len(rooms) < len(filtered.filters):
        return None
    least = reduce(np.minimum, rooms, np.full(filtered.snapshot.size, np.inf))
    return np.where(filtered.feasible, least, 0).astype(np.int64)


def spread_copies(pod: PodInfo, framework: Framework, snapshot: Snapshot) -> Integers | None:
    """The further copies on each node, which the constraint counts from now on. None if only placing them can tell."""
    filters = framework.filter(pod, snapshot).filters
    spreading = next((each.filter for each in filters if isinstance(each.filter, WithinSkew)), None)
    others = [each for each in filters if each.filter is not spreading]
    if not spreading or snapshot.copies_topology_labels:
        return None
    if (room := _room(FilterResult(pod, snapshot, others))) is None:
        return None
    if (found := spreading.allowances(room)) is None:
        return None
    domains, allowed = found
    copies = np.minimum(room, allowed[domains])
    contested = (np.bincount(domains, copies, len(allowed)) > allowed)[domains] & (copies > 0)
    if len(rows := contested.nonzero()[0]):
        if (scorers := _scorers(pod, framework, snapshot)) is None:
            return None
        turns = _turns(pod, rows, copies[rows], scorers, snapshot.tracker(Usage))
        turns = turns[np.argsort(domains[turns], kind="stable")]
        rank = np.arange(len(turns)) - np.searchsorted(domains[turns], domains[turns])
        copies[rows] = np.bincount(turns[rank < allowed[domains[turns]]], minlength=snapshot.size)[rows]
    for row in copies.nonzero()[0].tolist():
        spreading.count_copies(pod, row, copies.item(row))
    return copies


def _scorers(pod: PodInfo, framework: Framework, snapshot: Snapshot) -> list[PreparedScore] | None:
    """None unless a node's score follows from its own totals."""
    scorers = [
        each
        for each in framework.scorers(pod, snapshot)
        if each.constant is None
        and not (each.plugin == InterPodAffinity.name and not has_terms(pod) and each.scorer.raw(ALL_ROWS) is None)
    ]
    return scorers if is_small(pod) and all(each.plugin in BY_NODE_ALONE for each in scorers) else None


def is_small(pod: PodInfo) -> bool:
    """Whether `Usage.suppose_copies` can take it."""
    return max((*pod.resources.requests.values(), *pod.resources.scored_usage.values()), default=0) < HUGE


def _turns(pod: PodInfo, rows: Integers, room: Integers, scorers: list[PreparedScore], usage: Usage) -> Integers:
    """The row of each copy in turn, if each went to the best of these nodes until all were full.

    A node whose score rises with a copy gets the next one too, so a turn comes by the lowest score up to it.
    """
    turns, levels = [], []
    left, lowest, supposed = rows, np.full(len(rows), np.inf), np.zeros(usage.snapshot.size, np.int64)
    while len(left):
        total = np.zeros(len(left))
        for each in scorers:
            total += each.weight * np.asarray(each.scorer.raw(left))
        lowest = np.minimum(lowest, total)
        turns.append(left)
        levels.append(lowest)
        usage.suppose_copies(left, pod, 1)
        supposed[left] += 1
        further = room > len(turns)
        left, room, lowest = left[further], room[further], lowest[further]
    usage.suppose_copies(rows, pod, -supposed[rows])
    in_rounds = np.concatenate(turns)
    return in_rounds[np.lexsort((in_rounds, -np.concatenate(levels)))]
