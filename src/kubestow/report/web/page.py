"""Takes what a command prints as a table, so the two cannot differ. It reaches the page only as JSON data."""

import base64
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from string import Template
from typing import Any

import msgspec

from kubestow.api.text import printable
from kubestow.report.table import Cell, Coloured, DocumentPage, filled_columns

Data = dict[str, Any]


@dataclass
class _Rows:
    header: list[str]
    rows: list[list[Coloured]]


@dataclass
class _Section:
    title: str
    colour: str | None = None
    blocks: list[Coloured | _Rows] = field(default_factory=list)


class WebPage(DocumentPage):
    interactive = True

    def __init__(self) -> None:
        super().__init__()
        self._summary: list[str] = []
        self._sections = [_Section("Overview")]
        self.figures: dict[str, Coloured] = {}
        self.nodes: Data = {"nodes": [], "labels": [], "levels": []}

    def heading(self, text: str, colour: str | None = None) -> None:
        self._sections.append(_Section(printable(text), colour))

    def conclusion(self, text: str, colour: str | None = None) -> None:
        self._summary.append(printable(text))
        self.heading("Notes")

    def line(self, text: str, *, indent: int = 0, colour: str | None = None) -> None:
        self._sections[-1].blocks.append(Coloured(printable(text), colour))

    def table(self, header: Sequence[str], rows: Sequence[Sequence[Cell]], *, indent: int = 0) -> None:
        titles, cells = filled_columns(header, rows)
        if titles:
            self._sections[-1].blocks.append(_Rows(titles, cells))

    def document(self, command: str, succeeded: bool, failures: Sequence[str], warnings: Sequence[str]) -> bytes:
        sections = [each for each in self._sections if each.blocks or each.title != "Notes"]
        if warnings:
            sections.append(_Section("Warnings", "yellow", [Coloured(printable(each)) for each in warnings]))
        self.figures["Warnings"] = count(len(warnings), "yellow")
        data = {
            "command": command,
            "succeeded": succeeded,
            "summary": [*self._summary, *map(printable, failures)],
            "figures": list(self.figures.items()),
            "sections": sections,
        }
        return _filled(data | self.nodes)


def count(number: int, colour: str | None = None) -> Coloured:
    return Coloured(f"{number:,}", colour if number else None)


def _filled(data: Data) -> bytes:
    page, style, script = (
        files(__package__).joinpath(f"page.{end}").read_text("utf-8") for end in ("html", "css", "js")
    )
    # Without `<`, no text can end the script element or open a comment in it.
    text = msgspec.json.encode(data).decode().replace("<", "\\u003c")
    parts = {"style": style, "script": script, "style_hash": _hash(style), "script_hash": _hash(script), "data": text}
    return Template(page).substitute(parts).encode()


def _hash(text: str) -> str:
    return f"sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}"
