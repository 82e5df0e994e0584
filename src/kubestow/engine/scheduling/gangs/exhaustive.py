"""A depth-first search over all ways to place a gang, pod by pod.

Where no node's verdict depends on another's pods, the nodes are filled in turn, and all that matters of the earlier
ones is which pods are left. Otherwise any pod may go next to any node. Either way the pods of one node are tried in
every order, as the kubelet's verdict depends on it.
"""

from collections.abc import Hashable, Iterator

import numpy as np

from kubestow.engine.arrays import Mask
from kubestow.engine.scheduling.gangs.attempt import Attempt
from kubestow.engine.scheduling.gangs.groups import Batch, Group

_ROWS_PER_STEP = 200
"""A step looks at all rows, so on a large cluster it counts as several."""


class Exhaustive:
    """It aims for all of the pending pods if `whole`, else for the minimum. Its runs share the `effort`, in steps."""

    def __init__(self, attempt: Attempt, root: Group, *, whole: bool, effort: int) -> None:
        self._attempt = attempt
        self._snapshot = attempt.snapshot
        self._root = root
        self._whole = whole
        self._groups = list(root.walk())
        self._batches = [batch for group in self._groups for batch in group.batches]
        self._steps = effort // (1 + self._snapshot.size // _ROWS_PER_STEP + len(self._batches) // 16)
        self._path: list[tuple[int, int]] = []
        """The row and the batch of each pod that is assumed."""
        self.cut_short = False

    def run(self, nodes: Mask) -> bool:
        """If it fails, the caller reverts."""
        shapes = list(+self._root.pending)
        nodes = nodes & np.any([shape.room() for shape in shapes], axis=0)
        in_turn = all(shape.local for shape in shapes)
        depth, self._path = len(self._snapshot.journal.marks), []
        seen: set[Hashable] = set()
        stack = [iter([nodes])]
        while stack:
            if (open_nodes := next(stack[-1], None)) is None:
                stack.pop()
            elif self._is_done():
                while len(self._snapshot.journal.marks) > depth:
                    self._snapshot.commit()
                return True
            elif self._steps <= 0:
                self.cut_short = True
                return False
            elif open_nodes.any() and (state := self._state(open_nodes, in_turn)) not in seen:
                seen.add(state)
                self._steps -= 1
                if self._may_succeed(open_nodes):
                    stack.append(self._moves(open_nodes, in_turn))
        return False

    def _moves(self, nodes: Mask, in_turn: bool) -> Iterator[Mask]:
        """Makes each move, yields the nodes that are still open, and takes the move back."""
        first = np.arange(len(nodes)) == nodes.argmax()
        for index, batch in enumerate(self._batches):
            if not batch.left or not (allowed := _allowed(batch, first if in_turn else nodes)).any():
                continue
            filtered = self._attempt.cycle.filter(batch.pods[batch.placed], allowed)
            for row in filtered.feasible.nonzero()[0].tolist():
                self._steps -= not in_turn
                self._snapshot.fork()
                if self._attempt.assume(batch, row, filtered):
                    self._path.append((row, index))
                    yield nodes
                    self._path.pop()
                self._snapshot.revert()
        if in_turn:
            yield nodes & ~first

    def _state(self, nodes: Mask, in_turn: bool) -> Hashable:
        first = int(nodes.argmax())
        path = [each for each in self._path if each[0] == first] if in_turn else self._path
        numbers = self._snapshot.numa_states.numbers
        # The order on a node shows in its NUMA state, but for the choice of DRA devices.
        ordered = any(batch.pods[0].claims for batch in self._batches)
        return (
            first,
            tuple(sorted(path, key=lambda each: each[0]) if ordered else sorted(path)),
            tuple(numbers.item(row) for row in sorted({row for row, _ in path})),
            tuple(batch.placed for batch in self._batches),
            tuple(group.domain for group in self._groups if group.pending.total()),
        )

    def _is_done(self) -> bool:
        if self._whole:
            return not self._root.pending.total()
        return self._root.is_started and all(each.is_started for each in self._groups if len(each.rows) > each.running)

    def _may_succeed(self, nodes: Mask) -> bool:
        for group in self._groups:
            is_needed = group is self._root or len(group.rows) > group.running or (self._whole and not group.follows)
            count = is_needed and (group.pending.total() if self._whole else group.lacking())
            if count and not group.may_hold(count, group.within(nodes), group.required, self._snapshot).any():
                return False
        return True


def _allowed(batch: Batch, nodes: Mask) -> Mask:
    for group in batch.groups:
        nodes = group.within(nodes) & bool(not group.follows or group.follows.rows)
    return nodes
