"""A number for each set of nodes that are in the same state."""

from collections import Counter
from collections.abc import Hashable

import numpy as np


class EqualNodes:
    """Numbers are below the snapshot's size, since one that no node has any more is used again."""

    def __init__(self, size: int) -> None:
        self.numbers = np.zeros(size, np.int64)
        """By row."""
        self.revisions = np.zeros(size, np.int64)
        """By number. It rises when the number comes to stand for another state."""
        self._states: dict[int, Hashable] = {}
        self._number_of: dict[Hashable, int] = {}
        self._nodes = Counter[int]()
        self._unused = list(reversed(range(size)))

    def set(self, row: int, state: Hashable) -> None:
        if row in self._states:
            if self._states[row] == state:
                return
            self._nodes[number := self.numbers.item(row)] -= 1
            if not self._nodes[number]:
                self._unused.append(self._number_of.pop(self._states[row]))
        if state not in self._number_of:
            self._number_of[state] = self._unused.pop()
            self.revisions[self._number_of[state]] += 1
        self._states[row] = state
        self.numbers[row] = number = self._number_of[state]
        self._nodes[number] += 1
