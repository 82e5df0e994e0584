"""A gang while it is being placed: a tree of groups, whose counts follow the snapshot's forks."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from kubestow.api.gang import Gang, Slice, Subgroup, TopologyRequest
from kubestow.api.gangs.ranks import INDEX_LABELS, pod_rank
from kubestow.api.node import HOSTNAME
from kubestow.engine.arrays import Integers, Mask
from kubestow.engine.scheduling.gangs.levels import Level, Levels
from kubestow.engine.scheduling.gangs.shapes import MemberShape
from kubestow.engine.snapshot import PodInfo, Snapshot
from kubestow.engine.snapshot.usage import Usage


@dataclass(eq=False)
class Batch:
    """A group's pending pods of one shape. The first `placed` of them are on a node."""

    shape: MemberShape
    pods: list[PodInfo]
    groups: tuple["Group", ...]
    """From the gang down to the one that has these pods."""
    placed: int = 0

    @property
    def left(self) -> int:
        return len(self.pods) - self.placed


@dataclass(eq=False)
class Group:
    """The gang, a subgroup or a slice. The counts cover the groups inside it too."""

    title: str
    min_count: int
    min_subgroups: int = 0
    required: Level | None = None
    preferred: list[Level] = field(default_factory=list)
    """The narrowest first, and all narrower than `required`."""
    levels: list[Level] = field(default_factory=list)
    """Those along which its pods are kept close, the widest first."""
    slices: list[tuple[Level, int]] = field(default_factory=list)
    """The required levels and sizes of its slices, if all are whole, alike and pending."""
    follows: "Group | None" = None
    """A slice that is just like this one, so that a search need only start them in order."""
    batches: list[Batch] = field(default_factory=list)
    subgroups: list["Group"] = field(default_factory=list)
    rows: list[int] = field(default_factory=list)
    """Of each member that is on a node."""
    running: int = 0
    pending: Counter[MemberShape] = field(default_factory=Counter)

    def walk(self) -> Iterator["Group"]:
        yield self
        for each in self.subgroups:
            yield from each.walk()

    @property
    def is_started(self) -> bool:
        """Whether it has its minimum."""
        return len(self.rows) >= self.min_count and (
            not self.min_subgroups or sum(each.is_started for each in self.subgroups) >= self.min_subgroups
        )

    def lacking(self) -> int:
        """The fewest pods that could bring it to its minimum."""
        inner = sorted(each.lacking() for each in self.subgroups)[: self.min_subgroups] if self.min_subgroups else ()
        return max(self.min_count - len(self.rows), sum(inner), 0)

    @property
    def can_be_whole(self) -> bool:
        """Whether enough pods exist for every group in it that has any."""
        inner = [each for each in self.subgroups if each.pending.total() or each.is_started]
        enough = len(self.rows) + self.pending.total() >= self.min_count and len(inner) >= self.min_subgroups
        return enough and all(each.can_be_whole for each in inner)

    @property
    def domain(self) -> int:
        """The code of the required domain that its members have settled on; 0 while any will do."""
        codes = self.required.codes if self.required else None
        return 0 if codes is None else next(filter(None, map(codes.item, self.rows)), 0)

    def within(self, nodes: Mask) -> Mask:
        """Those of the nodes that its required level leaves."""
        if not self.required:
            return nodes
        allowed: Mask = self.required.codes == domain if (domain := self.domain) else self.required.codes > 0
        return nodes & allowed

    def main_shape(self, nodes: Mask) -> MemberShape:
        """The shape that needs the largest share of its room."""
        shapes = +self.pending
        return (
            next(iter(shapes)) if len(shapes) == 1 else min(shapes, key=lambda each: each.room_in(nodes) / shapes[each])
        )

    def room(self, shape: MemberShape, nodes: Mask, level: Level | None) -> Integers:
        """By domain; without a level, one number. Only whole slices count."""
        room = shape.room() * nodes
        for inner, size in reversed(self.slices if not self.rows else ()):
            # Each domain's room is credited to one of its nodes, if it lies in one domain of the level asked about.
            rows = room.nonzero()[0]
            spokesman = np.zeros(len(inner.attribute.values), np.int64)
            spokesman[inner.codes[rows]] = rows
            if level and (level.codes[spokesman[inner.codes[rows]]] != level.codes[rows]).any():
                break
            if any(
                (each.codes[spokesman[inner.codes[rows]]] != each.codes[rows]).any()
                for each, wider in self.slices
                if wider > size
            ):
                break
            room = np.bincount(spokesman, inner.sums(room) // size * size, len(room)).astype(np.int64)
        return level.sums(room) if level else room.sum(keepdims=True)

    def may_hold(self, count: int, nodes: Mask, level: Level | None, snapshot: Snapshot) -> Mask:
        """By domain: whether counting leaves it open that so many more of its pods fit. Only a no is sure."""
        shapes = +self.pending
        most = np.zeros(len(level.attribute.values) if level else 1, np.int64)
        for shape, pending in shapes.items():
            most += np.minimum(self.room(shape, nodes, level), pending)
        holds = most >= count
        if len(shapes) > 1 and count == shapes.total() and holds.any():
            for name in {name for shape in shapes for name in shape.requests}:
                askers = [shape for shape in shapes if shape.requests.get(name)]
                free = snapshot.tracker(Usage).free[name]
                # A scheduler can be told to ignore a resource, and then a node has room without it.
                if len(askers) > 1 and all(
                    (free >= each.room() * each.requests[name])[each.room() > 0].all() for each in askers
                ):
                    usable = free * (nodes & np.any([each.room() for each in askers], axis=0))
                    needed = sum(each.requests[name] * shapes[each] for each in askers)
                    sums = np.bincount(level.codes, usable, len(most)) if level else usable.sum(dtype=float)
                    holds &= sums >= needed * (1 - 1e-12)
        return holds


class GroupBuilder:
    """Members of the gang that are neither on a node nor among `pods` are left out."""

    def __init__(
        self, gang: Gang, pods: Sequence[PodInfo], shapes: Mapping[str, MemberShape], snapshot: Snapshot
    ) -> None:
        self._pending = {pod.key: pod for pod in pods}
        self._shapes = shapes
        self._snapshot = snapshot
        self.levels = snapshot.tracker(Levels).of(gang) if gang.levels else []
        self.root = self._group(gang, ())

    def _group(self, declared: Subgroup, above: tuple[Group, ...]) -> Group:
        group = self._with_levels(Group(declared.title, declared.min_count), declared.topology, above)
        chain, placed = (*above, group), self._snapshot.pod_rows
        pods = [
            self._pending.get(key) or self._snapshot.at(placed[key]).by_key[key]
            for key in declared.members
            if key in self._pending
            or (key in placed and not self._snapshot.at(placed[key]).by_key[key].pod.terminating)
        ]
        group.subgroups = [self._group(each, chain) for each in declared.subgroups]
        group.min_subgroups = len(group.subgroups) if declared.min_subgroups is None else declared.min_subgroups
        self._fill(chain, pods, declared.topology.slices)
        return group

    def _with_levels(self, group: Group, request: TopologyRequest | Slice, above: tuple[Group, ...]) -> Group:
        keys = [level.key for level in self.levels]
        widest = keys.index(request.required) if request.required else -1
        group.required = self.levels[widest] if request.required else None
        if request.preferred and request.preferred != request.required:
            narrowest = keys.index(request.preferred)
            group.preferred = self.levels[min(widest + 1, narrowest) : narrowest + 1][::-1]
        if request or (above and above[-1].levels):
            group.levels = [level for level in self.levels if level.key != HOSTNAME] or self.levels
        return group

    def _fill(self, chain: tuple[Group, ...], pods: list[PodInfo], slices: Sequence[Slice]) -> None:
        group = chain[-1]
        if slices:
            self._slice(chain, pods, slices)
        else:
            batches: defaultdict[MemberShape, list[PodInfo]] = defaultdict(list)
            for pod in pods:
                if pod.key in self._pending:
                    batches[self._shapes[pod.key]].append(pod)
                else:
                    group.rows.append(self._snapshot.pod_rows[pod.key])
            group.batches = [Batch(shape, alike, chain) for shape, alike in batches.items()]
            group.pending.update({shape: len(alike) for shape, alike in batches.items()})
        for each in group.subgroups:
            group.rows += each.rows
            group.pending.update(each.pending)
        group.running = len(group.rows)
        if group.required and group.rows:  # members that have strayed do not choose the domain
            codes, counts = group.required.codes, Counter(group.required.codes[group.rows].tolist())
            group.rows.sort(key=lambda row: (-counts[codes.item(row)], codes.item(row)))

    def _slice(self, chain: tuple[Group, ...], pods: list[PodInfo], slices: Sequence[Slice]) -> None:
        group, size = chain[-1], slices[0].size
        alike = not group.subgroups and len({self._shapes.get(pod.key) for pod in pods}) == 1
        by_key = {level.key: level for level in self.levels}
        if alike and not any(len(pods) % each.size or size % each.size for each in slices):
            group.slices = [(by_key[each.required], each.size) for each in slices if each.required]
        last = None
        for number, members in enumerate(self._runs(pods, size, by_key.get(slices[0].required))):
            inner = self._with_levels(Group(f"slice {number}", len(members)), slices[0], chain)
            self._fill((*chain, inner), members, slices[1:])
            if last and not (last.rows or inner.rows) and last.pending == inner.pending and len(inner.pending) == 1:
                inner.follows = last
            group.subgroups.append(last := inner)

    def _runs(self, pods: list[PodInfo], size: int, level: Level | None) -> list[list[PodInfo]]:
        """The pods of each slice. Without indexes, those that run make slices by domain, which the others fill up."""
        running = [pod for pod in pods if pod.key not in self._pending]
        if not (running and level) or all(pod.labels.keys() & INDEX_LABELS for pod in pods):
            return _chunks(sorted(pods, key=_rank), size)
        by_domain: defaultdict[int, list[PodInfo]] = defaultdict(list)
        for pod in running:
            by_domain[level.codes.item(self._snapshot.pod_rows[pod.key])].append(pod)
        runs = [run for alike in by_domain.values() for run in _chunks(alike, size)]
        pending = sorted((pod for pod in pods if pod.key in self._pending), key=_rank)
        for run in sorted(runs, key=len, reverse=True):
            added, pending = pending[: size - len(run)], pending[size - len(run) :]
            run += added
        return runs + _chunks(pending, size)


def _chunks(pods: list[PodInfo], size: int) -> list[list[PodInfo]]:
    return [pods[start : start + size] for start in range(0, len(pods), size)]


def _rank(pod: PodInfo) -> list[tuple[int, str]]:
    return pod_rank(pod.pod)
