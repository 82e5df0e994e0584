"""Warnings, each given once however many objects it concerns, and a count of the objects that were left out."""

from collections import Counter
from collections.abc import Iterable

from kubestow.api.ignored import Ignored
from kubestow.api.text import printable, some


class Warnings:
    def __init__(self) -> None:
        self._subjects: dict[str, dict[str, None]] = {}
        self._carried: list[str] = []
        self._mistakes: set[str] = set()
        self._ignored = Counter[Ignored]()

    def add(self, message: str, subject: str, *, mistake: bool = False) -> None:
        """After a `mistake`, the API server would refuse the manifest, or it would not do what it seems to say."""
        self._subjects.setdefault(message, {})[subject] = None
        if mistake:
            self._mistakes.add(message)

    def ignore(self, ignored: Ignored) -> None:
        self._ignored[ignored.replace(count=0)] += ignored.count

    def carry(self, lines: Iterable[str], ignored: Iterable[Ignored] = ()) -> None:
        """Add finished lines and counts, such as those in a snapshot file."""
        self._carried += lines
        for each in ignored:
            self.ignore(each)

    def lines(self) -> list[str]:
        return [*map(printable, self._carried), *map(self._line, self._subjects)]

    def mistakes(self) -> list[str]:
        return [self._line(message) for message in self._subjects if message in self._mistakes]

    def ignored(self) -> list[Ignored]:
        return [each.replace(count=count) for each, count in self._ignored.items()]

    def _line(self, message: str) -> str:
        return printable(f"{some(list(self._subjects[message]))}: {message}")
