"""The node that each of many equal pods would get, without a scheduling cycle for each.

A node's score has a part that follows from its own totals, and parts that are relative to the other feasible nodes.
Nodes that agree in all that those others read, such as their zone and their number of siblings, form a group. A group's
best node tops its heap, so each pod compares a few groups and not all nodes.
"""

from collections.abc import Sequence
from functools import cache
from heapq import heappop, heappush
from itertools import pairwise
from operator import add

import numpy as np

from kubestow.engine.arrays import Integers, Mask
from kubestow.engine.framework.filter_result import FilterResult
from kubestow.engine.framework.prepared import PreparedScore
from kubestow.engine.framework.runtime import Framework
from kubestow.engine.framework.types import ReplicaCheck
from kubestow.engine.plugins.topology_spread import LeastCrowded, Spread, WithinSkew
from kubestow.engine.scheduling.copy_counts import BY_NODE_ALONE, is_small
from kubestow.engine.scheduling.replica_spread import Column, Key, ReplicaSpread, is_regular
from kubestow.engine.snapshot import PodInfo, Snapshot
from kubestow.engine.snapshot.usage import Usage

_MOST_GROUPS = 200
"""With more, a cycle's array operations are as quick."""


def rows_in_turn(pod: PodInfo, count: int, framework: Framework, snapshot: Snapshot) -> list[int]:
    """The row of each replica, for as many as fit. Empty if only placing them can tell."""
    filtered = framework.filter(pod, snapshot)
    others = [each for each in filtered.filters if not isinstance(each.filter, WithinSkew)]
    checks = [check for each in others if (check := each.filter.replica_check())]
    if len(checks) < len(others) or not is_small(pod) or not filtered.feasible.any():
        return []
    required = [own for each in filtered.filters if isinstance(each.filter, WithinSkew) for own in each.filter.spreads]
    if any(len(each.domains) > _MOST_GROUPS for each in required):
        return []
    nodes = FilterResult(pod, snapshot, others).feasible if required else filtered.feasible
    for each in required:
        nodes &= ~each.unlabelled
    scorers = [each for each in framework.scorers(pod, snapshot) if each.constant is None]
    if not (relative := _RelativeScores.of(scorers, required, nodes)):
        return []
    ranks = _Ranks(pod, [each for each in scorers if each.plugin in BY_NODE_ALONE], nodes, snapshot)
    return _take_turns(count, ranks, relative, checks)


class _RelativeScores:
    """By group: the spread constraints, and the scores that are normalized over the feasible nodes."""

    def __init__(
        self, spread: ReplicaSpread, spread_weight: int, scorers: Sequence[tuple[PreparedScore, Column]]
    ) -> None:
        self.spread, self._spread_weight = spread, spread_weight
        self.columns = [*spread.columns, *(column for _, column in scorers)]
        self._scorers = [each for each, _ in scorers]
        self._normalized = cache(self._normalize)

    @classmethod
    def of(cls, scorers: list[PreparedScore], required: list[Spread], nodes: Mask) -> "_RelativeScores | None":
        preferred, weight, others = list[Spread](), 0, []
        for each in scorers:
            if isinstance(each.scorer, LeastCrowded):
                preferred, weight = each.scorer.spreads, each.weight
            elif each.plugin not in BY_NODE_ALONE:
                if (step := each.scorer.replica_step(nodes)) is None:
                    return None
                raw = each.raw()
                if step or (raw is not None and np.ptp(raw[nodes])):
                    others.append((each, ((np.zeros(len(nodes)) if raw is None else raw).astype(np.int64), step)))
        if not all(is_regular(each, nodes) for each in required + preferred):
            return None
        return cls(ReplicaSpread(required, preferred), weight, others)

    def scores(self, keys: list[Key], nodes: int) -> list[int]:
        total = self._normalized(tuple(keys)) if self._scorers else [0] * len(keys)
        if weight := self._spread_weight:
            return [sum_ + weight * each for sum_, each in zip(total, self.spread.scores(keys, nodes), strict=True)]
        return total

    def _normalize(self, keys: tuple[Key, ...]) -> list[int]:
        raws, feasible = np.array(keys).T[len(self.spread.columns) :], np.ones(len(keys), bool)
        parts = [e.weight * e.scorer.normalize(raw, feasible) for e, raw in zip(self._scorers, raws, strict=True)]
        total: list[int] = np.sum(parts, axis=0).astype(np.int64).tolist()
        return total


class _Ranks:
    """A rank is a node's row, less its own score in the digits above that. The lowest is the best."""

    def __init__(self, pod: PodInfo, scorers: list[PreparedScore], nodes: Mask, snapshot: Snapshot) -> None:
        self._pod, self._scorers, self._usage = pod, scorers, snapshot.tracker(Usage)
        self.unit = 1 << snapshot.size.bit_length()
        self._rows = nodes.nonzero()[0]
        self._scores = np.zeros(snapshot.size)
        for each in scorers:
            self._scores += np.asarray(each.weighted(nodes))
        self._later: list[dict[int, int]] = []

    def by_group(self, columns: list[Column], most: int) -> dict[Key, tuple[int, list[int]]]:
        """Each group's size, and its `most` best ranks in order. Empty if there are too many groups."""
        rows, unit = self._rows, self.unit
        scores = self._scores.take(rows).astype(np.int64)
        top = int(scores.max())
        ranks, span = rows + (top - scores) * unit, (top + 1) * unit
        codes, limit = np.zeros(len(rows), np.int64), span
        for column, _ in columns:
            values = column.take(rows)
            low, high = int(values.min()), int(values.max())
            codes += (values - low) * limit
            if (limit := limit * (high - low + 1)) >> 52:
                return {}
        codes += ranks
        codes.sort()
        starts = (np.diff(codes // span).nonzero()[0] + 1).tolist()
        if len(starts) >= _MOST_GROUPS:
            return {}
        groups = {}
        for start, end in pairwise([0, *starts, len(rows)]):
            best = (codes[start : min(end, start + most)] % span - top * unit).tolist()
            groups[tuple([column.item(best[0] % unit) for column, _ in columns])] = end - start, best
        self._rows = np.array([rank % unit for _, best in groups.values() for rank in best])
        return groups

    def after(self, row: int, replicas: int) -> int:
        """Of a node that `by_group` has given, once so many are on it."""
        if replicas > len(self._later):
            rows, scores = self._rows, np.zeros(len(self._rows))
            self._usage.suppose_copies(rows, self._pod, replicas)
            for each in self._scorers:
                scores += each.weight * np.asarray(each.scorer.raw(rows))
            self._usage.suppose_copies(rows, self._pod, -replicas)
            ranks: Integers = rows - scores.astype(np.int64) * self.unit
            self._later.append(dict(zip(rows.tolist(), ranks.tolist(), strict=True)))
        return self._later[replicas - 1][row]


def _take_turns(count: int, ranks: _Ranks, relative: _RelativeScores, checks: list[ReplicaCheck]) -> list[int]:
    groups, spread, unit = ranks.by_group(relative.columns, count), relative.spread, ranks.unit
    sizes, heaps = {key: size for key, (size, _) in groups.items()}, {key: best for key, (_, best) in groups.items()}
    steps = [step for _, step in relative.columns]
    turns, replicas = list[int](), dict[int, int]()
    while len(turns) < count and (keys := spread.within_skew(list(sizes))):
        key = keys[0]
        if len(keys) > 1:
            scores = relative.scores(keys, sum(map(sizes.__getitem__, keys)))
            _, key = min([(heaps[each][0] - score * unit, each) for each, score in zip(keys, scores, strict=True)])
        turns.append(row := heappop(heaps[key]) % unit)
        spread.add(key)
        if left := sizes.pop(key) - 1:
            sizes[key] = left
        replicas[row] = there = replicas.get(row, 0) + 1
        if all(check(row, there) for check in checks):
            key = tuple(map(add, key, steps))
            sizes[key] = sizes.get(key, 0) + 1
            heappush(heaps.setdefault(key, []), ranks.after(row, there))
    return turns
