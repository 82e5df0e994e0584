"""Warnings, each given once however many objects it concerns."""

from collections.abc import Iterable

from kubestow.api.text import printable, some


class Warnings:
    def __init__(self) -> None:
        self._subjects: dict[str, dict[str, None]] = {}
        self._carried: list[str] = []

    def add(self, message: str, subject: str) -> None:
        self._subjects.setdefault(message, {})[subject] = None

    def carry(self, lines: Iterable[str]) -> None:
        """Add finished lines, such as those in a snapshot file."""
        self._carried += lines

    def lines(self) -> list[str]:
        own = [f"{some(list(subjects))}: {message}" for message, subjects in self._subjects.items()]
        return list(map(printable, self._carried + own))
