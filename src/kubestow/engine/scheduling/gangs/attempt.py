"""Putting a gang's pods on nodes, in a fork of the snapshot."""

from collections.abc import Iterator, Sequence

import numpy as np

from kubestow.engine.arrays import Integers, Mask
from kubestow.engine.framework.filter_result import FilterResult
from kubestow.engine.scheduling.cycle import Outcome, ScheduleResult, SchedulingCycle
from kubestow.engine.scheduling.gangs.groups import Batch
from kubestow.engine.scheduling.gangs.levels import Level


class Attempt:
    """What has been assumed so far. A revert of the snapshot takes it back here too."""

    def __init__(self, cycle: SchedulingCycle) -> None:
        self.cycle = cycle
        self.snapshot = cycle.handle.snapshot
        self.results: list[ScheduleResult] = []
        self.spent = 0
        """The pods that were assumed, those taken back included."""
        self.not_permitted = False
        """Whether some feasible node was passed over because it may not be bound to yet."""

    def assume(self, batch: Batch, row: int, filtered: FilterResult) -> bool:
        """Put the batch's next pod on a node that is feasible for it, if it may be bound there now."""
        if self.cycle.has_permit and not self.cycle.permitted(filtered, np.arange(self.snapshot.size) == row)[row]:
            self.not_permitted = True
            return False
        return self._record(batch, self.cycle.assume_on(batch.pods[batch.placed], row, filtered))

    def put(self, batch: Batch, nodes: Mask, most: int, *, by_score: bool) -> int:
        """Place up to so many pods, and return how many that was. Unless `by_score`, on as few domains as will do."""
        before, wanted = batch.placed, batch.placed + min(most, batch.left)
        if by_score:
            while batch.placed < wanted and self._record(
                batch, *self.cycle.schedule([batch.pods[batch.placed]], nodes)
            ):
                pass
        elif batch.placed < wanted:
            self._pack(batch, nodes, wanted)
        return batch.placed - before

    def _pack(self, batch: Batch, nodes: Mask, wanted: int) -> None:
        shape, group = batch.shape, batch.groups[-1]
        room = shape.room() * nodes
        if shape.exact:
            filtered = shape.filtered
            for row, count in list(
                _best_fit(room, room.nonzero()[0], wanted - batch.placed, group.levels, _near(batch))
            ):
                all(self.assume(batch, row, filtered) for _ in range(count))
            if batch.placed == wanted or not self.not_permitted:
                return
            room = shape.room() * nodes
        while batch.placed < wanted:
            filtered = self.cycle.filter(batch.pods[batch.placed], room > 0)
            if not (rows := filtered.feasible.nonzero()[0]).size:
                return
            row, _ = next(_best_fit(room, rows, wanted - batch.placed, group.levels, _near(batch)))
            room[row] = room[row] - 1 if self.assume(batch, row, filtered) else 0

    def _record(self, batch: Batch, result: ScheduleResult) -> bool:
        self.spent += 1
        if not result.assignment:
            self.not_permitted |= result.outcome is Outcome.NOT_PERMITTED
            return False
        row = self.snapshot.rows[result.assignment.node]
        self.results.append(result)
        batch.placed += 1
        for group in batch.groups:
            group.rows.append(row)
            group.pending[batch.shape] -= 1
        self.snapshot.journal.record(self._take_back, batch)
        return True

    def _take_back(self, batch: Batch) -> None:
        self.results.pop()
        batch.placed -= 1
        for group in batch.groups:
            group.rows.pop()
            group.pending[batch.shape] += 1


def _near(batch: Batch) -> list[int]:
    """The rows of the closest group's members."""
    return next((group.rows for group in reversed(batch.groups) if group.rows and group.levels), [])


def _best_fit(
    room: Integers, rows: Integers, count: int, levels: Sequence[Level], near: list[int]
) -> Iterator[tuple[int, int]]:
    """Rows with their numbers of pods.

    Level by level: first the domains that have members already, then the roomiest, and last the tightest that takes
    the rest.
    """
    if not rows.size:
        return
    if levels:
        domains, inverse = np.unique(levels[0].codes[rows], return_inverse=True)
        sums = np.bincount(inverse, room[rows]).astype(np.int64)
        far = ~np.isin(domains, levels[0].codes[near]) if near else np.zeros(len(sums), bool)
    else:
        sums, far = room[rows], np.zeros(len(rows), bool)
    order = np.lexsort((-sums, far))
    for position, index in enumerate(order.tolist()):
        if sums[index] >= count:
            rest = order[position:]
            rest = rest[(sums[rest] >= count) & (far[rest] == far[index])]
            index = rest[sums[rest].argmin()]
        taken = min(count, sums.item(index))
        if levels:
            yield from _best_fit(room, rows[inverse == index], taken, levels[1:], near)
        else:
            yield rows.item(index), taken
        if not (count := count - taken):
            return
