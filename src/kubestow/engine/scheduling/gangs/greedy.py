"""The quick way to place a gang: each group in the tightest domain that takes it, the largest pods first.

It misses nothing for pods of one shape that do not depend on each other. `exhaustive` looks for what it does miss.
"""

from collections.abc import Iterator

import numpy as np

from kubestow.engine.arrays import Mask
from kubestow.engine.scheduling.gangs.attempt import Attempt
from kubestow.engine.scheduling.gangs.groups import Group
from kubestow.engine.scheduling.gangs.levels import Level


class Greedy:
    """It aims for all of the pending pods if `whole`, else for each group's minimum."""

    def __init__(self, attempt: Attempt, *, whole: bool, by_score: bool, effort: int) -> None:
        self._attempt = attempt
        self._whole = whole
        self._by_score = by_score
        self._limit = attempt.spent + effort

    @property
    def is_spent(self) -> bool:
        return self._attempt.spent > self._limit

    def domains(self, group: Group, nodes: Mask, near: int | None = None) -> Iterator[Mask]:
        """The sets of nodes that may hold the group, the best first: by its preferred levels, then its required one."""
        count = group.pending.total() if self._whole else max(1, group.lacking())
        nodes = group.within(nodes)
        for level in group.preferred:
            yield from self._domains_of(level, group, nodes, count, near, set(level.codes[group.rows].tolist()))
        if group.required:
            yield from self._domains_of(group.required, group, nodes, count, near, set())
        elif group.may_hold(count, nodes, None, self._attempt.snapshot)[0]:
            yield nodes

    def _domains_of(
        self, level: Level, group: Group, nodes: Mask, count: int, near: int | None, taken: set[int]
    ) -> Iterator[Mask]:
        holds = group.may_hold(count, nodes, level, self._attempt.snapshot)
        if len(taken) > 1 or not holds.any():
            return
        codes = np.array([code for code in taken if holds[code]], np.int64) if taken else holds.nonzero()[0]
        room = group.room(group.main_shape(nodes), nodes, level)[codes]
        distance = np.zeros(len(codes), np.int64)
        for wider in group.levels if near is not None else ():
            distance += level.sums(nodes & (wider.codes == wider.codes[near]))[codes] == 0
        # A group that cannot be whole gets the domain where most of it can run.
        for code in codes[np.lexsort((room if self._whole else -room, distance))].tolist():
            yield nodes & (level.codes == code)

    def start(self, group: Group, nodes: Mask, near: int | None) -> bool:
        """Bring the group to its aim in one of its domains, or change nothing."""
        snapshot = self._attempt.snapshot
        for domain in self.domains(group, nodes, near) if group.pending.total() else ():
            if self.is_spent:
                break
            with snapshot.trial():
                if self.fill(group, domain):
                    snapshot.commit()
                    return True
        return False

    def fill(self, group: Group, nodes: Mask) -> bool:
        """Bring the group to its aim on these nodes. If that fails, the caller reverts."""
        waiting = [each for each in group.subgroups if each.pending.total()]
        if self._whole:
            # What has no topology of its own is easier to please, unless its pods are the larger ones.
            waiting.sort(key=lambda each: (not each.rows, not each.required, self._room(each, nodes)))
            if not all(self.start(each, nodes, _last(group)) for each in waiting):
                return False
            self._put(group, nodes, group.pending.total())
            return not group.pending.total()
        lacking = group.min_subgroups - sum(each.is_started for each in group.subgroups)
        for each in sorted(waiting, key=lambda each: (not each.rows, self._room(each, nodes))):
            if lacking > 0 and not each.is_started:
                lacking -= self.start(each, nodes, _last(group))
        if lacking <= 0:
            self.extend(group, nodes, max(group.min_count, 1) - len(group.rows))
        return group.is_started and bool(group.rows)

    def extend(self, group: Group, nodes: Mask, most: int) -> None:
        """Place up to so many further pods in the group's domain. A subgroup starts whole, which may exceed that."""
        goal = len(group.rows) + most
        self._put(group, group.within(nodes), most)
        for each in group.subgroups:
            if len(group.rows) < goal and (
                (each.is_started and each.rows) or self.start(each, group.within(nodes), _last(group))
            ):
                self.extend(each, group.within(nodes), goal - len(group.rows))

    def _put(self, group: Group, nodes: Mask, most: int) -> None:
        batches = [each for each in group.batches if each.left]
        if len(batches) > 1:
            batches.sort(key=lambda each: each.shape.room_in(nodes))
        by_score = self._by_score and not group.levels
        while most > 0:
            before = most
            for batch in batches:
                most -= self._attempt.put(batch, nodes, most, by_score=by_score)
            if most == before or all(each.shape.local for each in batches):  # else one may have waited for another
                return

    def _room(self, group: Group, nodes: Mask) -> int:
        return min(shape.room_in(nodes) for shape in +group.pending)


def _last(group: Group) -> int | None:
    return group.rows[-1] if group.rows and group.levels else None
