"""Estimates which pods a replay would leave, for many sets of new nodes at once. Only a replay decides.

Equal pods that follow each other in the queue are placed in one step. A node's score depends only on what it holds, so
the score of each further copy is known beforehand, and the scheduler's choices are the best of those. That is exact for
totals, node selection, one pod a node, and a skew of 1, under the two plugins that score by resources. It leaves out
the nodes that exist and all other scores, and takes NUMA nodes and devices as so many copies a node.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from kubestow.api.pod import Pod
from kubestow.api.resources import CPU, MEMORY, PODS, amounts
from kubestow.engine.arrays import ALL_ROWS, Floats, Integers, Mask
from kubestow.engine.plugins.balanced_allocation import BalancedAllocation
from kubestow.engine.plugins.resource_fit import NodeResourcesFit
from kubestow.engine.plugins.scored_resources import ScoredResource, ScoredSupply
from kubestow.engine.plugins.topology_spread import PodTopologySpread
from kubestow.engine.scaling.up.equivalence_groups import EquivalenceGroup, EquivalenceGroups, as_given
from kubestow.engine.scaling.up.offerings import Offering, needs_of
from kubestow.engine.scaling.up.topology import required_spread
from kubestow.engine.scheduling.handle import Handle
from kubestow.engine.scheduling.placer import queue_order
from kubestow.engine.snapshot import PodInfo

_MOST_STEPS = 300
_MOST_SINGLE_STEPS = 6
_SPREAD_SCORE = 20
"""About what PodTopologySpread takes off a node's score, before its weight, for each sibling there."""


def steps_of(pods: Iterable[PodInfo], handle: Handle) -> list[list[PodInfo]]:
    """Runs of equal pods in queue order. While those are too many, pods that are ever less alike go together."""
    by_key = {each.key: each for each in pods}
    infos = [by_key[pod.key] for pod in queue_order(each.pod for each in by_key.values())]
    runs = [list(run) for _, run in groupby(infos, lambda each: handle.equivalence_key(each.pod))]
    for ratio in (1.0, 1.1, 1.5, 4.0):
        if len(runs) <= _MOST_STEPS:
            break
        merged = defaultdict[Hashable, list[PodInfo]](list)
        for run in runs:
            merged[_likeness(run[0], ratio, handle)] += run
        runs = list(merged.values())
    return runs


def _likeness(pod: PodInfo, ratio: float, handle: Handle) -> Hashable:
    if ratio == 1:
        return handle.equivalence_key(pod.pod)
    sizes = frozenset((name, round(np.log(amount) / np.log(ratio))) for name, amount in needs_of(pod).items())
    return sizes, handle.equivalence_key(Pod(spec=pod.spec.replace(containers=(), init_containers=())))


@dataclass
class _Step:
    group: EquivalenceGroup
    scorers: list[tuple[NodeResourcesFit | BalancedAllocation, int, list[tuple[int, int]]]]
    """Each plugin, its weight, and the column and weight of each resource that it scores."""
    sibling_score: int
    domains: Mask | None
    """By domain and offering, if the pods must be spread."""
    skew: int


class Estimator:
    def __init__(self, runs: Sequence[list[PodInfo]], offerings: Iterable[Offering], handle: Handle) -> None:
        self.found = found = as_given(runs, offerings, handle)
        sizes = [amounts(each.template.empty.node.allocatable) for each in found.offerings]
        allocatable = np.array([[each.get(name, 0) for name in found.resources] for each in sizes], float)
        self._allocatable = np.maximum(allocatable, found.free).clip(1)
        self.effort = 0
        """How many nodes it has scored."""
        self._steps = [self._step(group, handle) for group in found.groups]

    @property
    def spreads(self) -> bool:
        """Whether the scheduler prefers emptier nodes."""
        return all(each.spreads for each, _, _ in self._steps[0].scorers if isinstance(each, NodeResourcesFit))

    def estimate(self, counts: Integers) -> tuple[Integers, Integers]:
        """From counts by set and offering: those of the nodes that get a pod, and the pods left, by set and step."""
        nodes = _Nodes(counts, self.found, self._allocatable)
        left = np.array([len(step.group.pods) - nodes.place(step) for step in self._steps]).T
        self.effort += nodes.effort
        return nodes.used(), left

    def groups_by_domain(self) -> Iterator[tuple[float, Floats, Floats]]:
        """In queue order: how many pods, their needs, and how many of them one node of each offering takes."""
        for step in self._steps:
            group, domains = step.group, [True] if step.domains is None else list(step.domains)
            for each in domains if group.per_node.any() else ():
                yield len(group.pods) / len(domains), group.needs, group.per_node * each

    def _step(self, group: EquivalenceGroup, handle: Handle) -> _Step:
        pod, found = group.pods[0], self.found
        framework = handle.framework(pod)
        scored = {name: at for at, name in enumerate(found.resources) if group.needs[at] or name in (CPU, MEMORY)}
        scorers = [
            (plugin, framework.weights[plugin.name], columns)
            for plugin in framework.points["score"]
            if isinstance(plugin, NodeResourcesFit | BalancedAllocation)
            and (columns := [(scored[each.name], each.weight) for each in plugin.resources if each.name in scored])
        ]
        sibling_score = sum(
            _SPREAD_SCORE * framework.weights[plugin.name]
            for plugin in framework.points["score"]
            if isinstance(plugin, PodTopologySpread) and plugin.pre_score(pod, handle.snapshot)
        )
        if not (spread := required_spread(pod.pod)):
            return _Step(group, scorers, sibling_score, None, 0)
        values = np.array([each.template.empty.node.labels.get(spread[0].topology_key, "") for each in found.offerings])
        offered = sorted(set(values[group.per_node > 0].tolist()) - {""})
        domains = np.array([values == each for each in offered]) if offered else None
        return _Step(group, scorers, sibling_score, domains, spread[0].max_skew)


class _Nodes:
    """Arrays by set and node."""

    def __init__(self, counts: Integers, found: EquivalenceGroups, allocatable: Floats) -> None:
        width = max(1, int(counts.sum(axis=1).max()))
        self._offering = np.zeros((len(counts), width), np.int64)
        for row, own in zip(self._offering, counts, strict=True):
            row[: own.sum()] = np.repeat(np.arange(len(own)), own)
        exists = np.arange(width) < counts.sum(axis=1)[:, None]
        self.effort = 0
        self._pods = found.resources.index(PODS)
        self._free = found.free.T[:, self._offering] * exists
        self._allocatable = allocatable.T[:, self._offering]
        self._empty, self._offerings = self._free.copy(), counts.shape[1]
        self._sets = np.arange(len(counts))[:, None]
        self._first_of_offering = (counts.cumsum(axis=1) - counts)[self._sets, self._offering].clip(max=width - 1)
        self._contended = defaultdict[Hashable, Floats](lambda: np.zeros(exists.shape))

    def place(self, step: _Step) -> Integers:
        """Returns how many of the pods each set takes."""
        group, count = step.group, len(step.group.pods)
        room = per_node = group.per_node[self._offering]
        if group.contention:
            room = np.floor(per_node * (1 + 1e-9 - self._contended[group.contention]))
        for column in np.flatnonzero(group.needs):
            room = np.minimum(room, np.floor(self._free[column] / group.needs[column]))
        taken = np.zeros(room.shape, np.int64)
        if (rows := self._candidates(room, count)).size:
            at, self.effort = (self._sets, rows), self.effort + rows.size
            some = _Candidates(step, self._free[:, *at], self._allocatable[:, *at], room[at])
            taken[at] = some.taken() if step.domains is None else some.spread(step.domains[:, self._offering[at]])
        for column in np.flatnonzero(group.needs):
            self._free[column] -= taken * group.needs[column]
        if group.contention:
            self._contended[group.contention] += taken / per_node.clip(1)
        return np.asarray(taken.sum(axis=1))

    def used(self) -> Integers:
        rows = zip(self._offering, self._free[self._pods] < self._empty[self._pods], strict=True)
        return np.array([np.bincount(offerings[used], minlength=self._offerings) for offerings, used in rows])

    def _candidates(self, room: Floats, count: int) -> Integers:
        """By set, in order: the nodes with room, less the empty ones that `count` others of their offering precede."""
        empty = self._free[self._pods] == self._empty[self._pods]
        before = empty.cumsum(axis=1) - empty
        wanted = (room > 0) & ~(empty & (before - before[self._sets, self._first_of_offering] >= count))
        return np.argsort(~wanted, axis=1, kind="stable")[:, : wanted.sum(axis=1).max()]


class _Candidates:
    """The nodes for one step, by set. A rank is a score with the node's row in its low digits, or -1 for no room."""

    def __init__(self, step: _Step, free: Floats, allocatable: Floats, room: Floats) -> None:
        self._step, self._free, self._allocatable, self._room = step, free, allocatable, room
        self._sets, self._width = np.arange(len(room))[:, None], room.shape[1]
        self._first = self._ranks(free, allocatable, np.arange(self._width), 0, room)

    def taken(self) -> Integers:
        return self._taken(self._best(self._first, len(self._step.group.pods)))

    def spread(self, domains: Mask) -> Integers:
        """Every domain takes as many as the fullest one can, and the rest go one by one within the skew."""
        step, first, room, count = self._step, self._first, self._room, len(self._step.group.pods)
        rounds = np.minimum((room * domains).sum(axis=2).min(axis=0), count // len(domains))[:, None]
        taken = np.zeros(room.shape, np.int64)
        if most := int(rounds.max()):
            best = [self._best(np.where(each, first, -1), most) for each in domains]
            taken = self._taken(np.hstack([np.where(np.arange(e.shape[1]) < rounds, e, -1) for e in best]))
        for _ in range(_MOST_SINGLE_STEPS):
            held = (taken * domains).sum(axis=2)
            usable = (held - held.min(axis=0) < step.skew) & (held.sum(axis=0) < count)
            if not (open_ := (domains & usable[..., None]).any(axis=0) & (taken < room)).any():
                break
            free = self._free - taken * step.group.needs[:, None, None]
            ranks = self._ranks(free, self._allocatable, np.arange(self._width), taken, room * open_)
            taken += self._taken(ranks.max(axis=1, keepdims=True))
        return taken

    def _best(self, first: Floats, count: int) -> Floats:
        """The ranks of the scheduler's choices, in its order. A copy ranks no higher than the one before it.

        At most `count // depth` nodes can take more than `depth` copies, so ever fewer are followed ever further.
        """
        step, room = self._step, self._room
        best = last = _highest(first, count)
        depth, most = 1, min(count, int(room.max()))
        while depth < most:
            last = _highest(last, count // depth)
            if best.shape[1] == count and (last[:, 0] < best[:, -1]).all():
                break
            rows, copies = self._rows(last), np.arange(depth, min(4 * depth, most))
            free = self._free[:, self._sets, rows, None] - step.group.needs[:, None, None, None] * copies
            allocatable = self._allocatable[:, self._sets, rows, None]
            ranks = self._ranks(free, allocatable, rows[..., None], copies, room[self._sets, rows, None])
            ranks = np.minimum(np.minimum.accumulate(ranks, axis=2), last[..., None])
            best = _highest(np.hstack([best, ranks.reshape(len(best), -1)]), count)
            last, depth = ranks[..., -1], 4 * depth
        return best

    def _ranks(self, free: Floats, allocatable: Floats, rows: Integers, copies: Integers | int, room: Floats) -> Floats:
        """Of one more pod, on nodes that have taken so many `copies`."""
        step = self._step
        total = np.zeros(free.shape[1:]) + step.sibling_score * (len(step.group.pods) - copies)
        for plugin, weight, columns in step.scorers:
            resources = [
                ScoredResource(
                    own, step.group.needs[at], ScoredSupply(free[at], allocatable[at], allocatable[at], True)
                )
                for at, own in columns
            ]
            scorer = plugin.scorer(resources, 1) if isinstance(plugin, NodeResourcesFit) else plugin.scorer(resources)
            total += weight * np.asarray(scorer.raw(ALL_ROWS))
        return np.where(copies < room, total * self._width + (self._width - 1 - rows), -1)

    def _rows(self, ranks: Floats) -> Integers:
        rows: Integers = self._width - 1 - ranks.astype(np.int64) % self._width
        return rows

    def _taken(self, ranks: Floats) -> Integers:
        cells = (self._sets * self._width + self._rows(ranks))[ranks >= 0]
        return np.bincount(cells, minlength=self._room.size).reshape(self._room.shape)


def _highest(ranks: Floats, count: int) -> Floats:
    return np.sort(ranks, axis=1)[:, : -count - 1 : -1]
