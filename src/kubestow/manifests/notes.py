"""Warnings, each said once however many objects it concerns."""

from kubestow.api.text import printable, some


class Notes:
    def __init__(self) -> None:
        self._subjects: dict[str, dict[str, None]] = {}

    def add(self, message: str, subject: str) -> None:
        self._subjects.setdefault(message, {})[subject] = None

    def lines(self) -> list[str]:
        return [printable(f"{some(list(subjects))}: {message}") for message, subjects in self._subjects.items()]
