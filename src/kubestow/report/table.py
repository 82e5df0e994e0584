"""Plain text in aligned columns, as kubectl prints it. All text passes through `printable`."""

import textwrap
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import click

from kubestow.api.text import printable


class Coloured(NamedTuple):
    text: str
    colour: str | None = None


Cell = str | Coloured


class TextPage:
    interactive = False
    """Single pods can be searched for, so even the wide form goes by workload."""

    def __init__(self, width: int = 120) -> None:
        self._width = width
        self._lines: list[str] = []

    def __str__(self) -> str:
        return "\n".join(self._lines)

    def heading(self, text: str, colour: str | None = None) -> None:
        self.gap()
        self._lines.append(click.style(printable(text), fg=colour, bold=True))

    def conclusion(self, text: str, colour: str | None = None) -> None:
        """The answer in one sentence."""
        self.heading(text, colour)

    def gap(self) -> None:
        if self._lines and self._lines[-1]:
            self._lines.append("")

    def line(self, text: str, *, indent: int = 0, colour: str | None = None) -> None:
        margin = " " * indent
        wrapper = textwrap.TextWrapper(
            self._width, margin, f"{margin}  ", break_long_words=False, break_on_hyphens=False
        )
        self._lines += [click.style(each, fg=colour) if colour else each for each in wrapper.wrap(printable(text))]

    def table(self, header: Sequence[str], rows: Sequence[Sequence[Cell]], *, indent: int = 0) -> None:
        titles, cells = filled_columns(header, rows)
        lines = [[Coloured(title) for title in titles], *cells] if titles else []
        widths = [max(len(cell.text) for cell in column) for column in zip(*lines, strict=True)]
        for row in lines:
            padded = (_styled(cell) + " " * (width - len(cell.text)) for cell, width in zip(row, widths, strict=True))
            self._lines.append((" " * indent + "   ".join(padded)).rstrip())


class DocumentPage(TextPage, ABC):
    """A page that begins with the verdict, and so is written last."""

    @abstractmethod
    def document(self, command: str, succeeded: bool, failures: Sequence[str], warnings: Sequence[str]) -> str | bytes:
        """`failures` say which flags fail the command."""


def filled_columns(header: Sequence[str], rows: Sequence[Sequence[Cell]]) -> tuple[list[str], list[list[Coloured]]]:
    """A column that is empty throughout is left out."""
    cells = [[_coloured(cell) for cell in row] for row in rows]
    shown = [index for index in range(len(header)) if any(row[index].text for row in cells)]
    return [printable(header[index]) for index in shown], [[row[index] for index in shown] for row in cells]


def _coloured(cell: Cell) -> Coloured:
    text, colour = Coloured(cell) if isinstance(cell, str) else cell
    return Coloured(printable(text), colour)


def _styled(cell: Coloured) -> str:
    return click.style(cell.text, fg=cell.colour) if cell.colour else cell.text
