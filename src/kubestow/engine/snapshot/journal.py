"""The undo log behind fork, revert and commit: a fork is a mark, so its cost follows the changes made in it."""

from collections.abc import Callable
from typing import Any, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Journal:
    def __init__(self) -> None:
        self._undo: list[tuple[Callable[..., object], tuple[Any, ...]]] = []
        self.marks: list[int] = []

    def record(self, undo: Callable[..., object], *arguments: Any) -> None:
        if self.marks:
            self._undo.append((undo, arguments))

    def put(self, table: dict[K, V], key: K, value: V | None) -> None:
        """Set an entry, or with None delete it, so that a revert takes it back."""
        self.record(_put, table, key, table.get(key))
        _put(table, key, value)

    def fork(self) -> None:
        self.marks.append(len(self._undo))

    def revert(self) -> None:
        mark = self._close()
        while len(self._undo) > mark:
            undo, arguments = self._undo.pop()
            undo(*arguments)

    def commit(self) -> None:
        self._close()
        if not self.marks:
            self._undo.clear()

    def _close(self) -> int:
        if not self.marks:
            raise RuntimeError("the snapshot is not forked")
        return self.marks.pop()


def _put(table: dict[K, V], key: K, value: V | None) -> None:
    if value is None:
        table.pop(key, None)
    else:
        table[key] = value
