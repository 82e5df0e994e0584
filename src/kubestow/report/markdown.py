"""A result as a comment for a pull request, in GitHub's Markdown.

A backslash does not stop GitHub from linking `@name`, `#12` or a URL, so all but plain words go into code spans.
"""

import re
from collections.abc import Sequence

from kubestow.api.text import counted, printable
from kubestow.report.table import Cell, DocumentPage, filled_columns

_MOST_CHARACTERS = 25_000
"""For the result, and again for the notes around it. GitHub rejects a comment of over 65,536."""

_WORD = re.compile(r"(?<!\S)(\(?)(?:`([^`]+)`|(\w+\(s\)|\S+?))(\)?[.,:;]?)(?!\S)")
_PLAIN = re.compile(r"[^\W_]+('[a-z]+|\(s\))?|[\d.,/]*\d%?")


def inline(text: str) -> str:
    # At the start of a list item, "1." would begin another list.
    return re.sub(r"^(\d+)([.)])(?!\S)", r"\1\\\2", _WORD.sub(_word, " ".join(printable(text).split())))


def _word(match: re.Match[str]) -> str:
    before, quoted, word, after = match.groups()
    return before + (word if word and _PLAIN.fullmatch(word) else _code(quoted or word)) + after


def _code(text: str) -> str:
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


class MarkdownPage(DocumentPage):
    def heading(self, text: str, colour: str | None = None) -> None:
        self.gap()
        self._lines += [f"#### {inline(text)}", ""]

    def line(self, text: str, *, indent: int = 0, colour: str | None = None) -> None:
        self._lines.append(f"- {inline(text)}")

    def table(self, header: Sequence[str], rows: Sequence[Sequence[Cell]], *, indent: int = 0) -> None:
        titles, cells = filled_columns(header, rows)
        if titles:
            texts = (titles, *([cell.text for cell in row] for row in cells))
            first, *rest = [[inline(text).replace("|", r"\|") for text in row] for row in texts]
            self.gap()
            self._lines += [f"| {' | '.join(row)} |" for row in (first, ["---"] * len(titles), *rest)]
            self.gap()

    def document(self, command: str, succeeded: bool, failures: Sequence[str], warnings: Sequence[str]) -> str:
        parts = [f"### kubestow {command}: {'passed' if succeeded else 'failed'}", _list(failures)]
        parts.append(_cut(str(self).strip(), _MOST_CHARACTERS))
        if warnings:
            summary = counted(len(warnings), "warning")
            parts += [f"<details><summary>{summary}</summary>", _list(warnings), "</details>"]
        return "\n\n".join(filter(None, parts)) + "\n"


def _list(texts: Sequence[str]) -> str:
    return _cut("\n".join(f"- {inline(each)}" for each in texts), _MOST_CHARACTERS // 2)


def _cut(text: str, most: int) -> str:
    if len(text) <= most:
        return text
    return text[:most].rpartition("\n")[0] + "\n\nThe rest is cut. `-o wide` and `-o json` show all of it."
