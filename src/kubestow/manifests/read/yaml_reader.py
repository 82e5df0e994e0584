"""YAML, from libyaml's events to JSON: document by document, and a list item by item."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec
import yaml
from yaml import AliasEvent, MappingEndEvent, MappingStartEvent, ScalarEvent, SequenceEndEvent, SequenceStartEvent

from kubestow.manifests.read import limits
from kubestow.manifests.read.documents import Head, OnDuplicate, RawDocument, Unreadable
from kubestow.manifests.read.sources import peek
from kubestow.manifests.read.yaml_scalars import as_key, resolve, resolve_tagged

_Parser: Any = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_HELM_REPORT = re.compile(rb"(.*\n){0,5}NAME: .*\nLAST DEPLOYED: ")
_HELM_MANIFEST = re.compile(rb"^(?:HOOKS|MANIFEST):\r?$(.*?)(?=^(?:MANIFEST|NOTES):\r?$|\Z)", re.MULTILINE | re.DOTALL)
_TEMPLATE = "this looks like a Helm template; render it with `helm template` first"
_HINTS = {
    rb"\{\{-? *(\.Values|include|if )": _TEMPLATE,
    rb"(?m)^```": "remove the Markdown fences",
    rb"(?m)^ *\t": "indent with spaces, not tabs",
    rb"\xc2\xa0": "replace the no-break spaces with plain ones",
}


def read_yaml(
    chunks: Iterator[bytes], first_line: int = 1, on_duplicate: OnDuplicate | None = None
) -> Iterator[RawDocument]:
    first, chunks = peek(chunks)
    if _HELM_REPORT.match(first):
        chunks = _helm_manifests(b"".join(chunks))
    try:
        yield from _Reader(chunks, first_line, on_duplicate).documents()
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        place = f"line {mark.line + first_line}, column {mark.column + 1}: " if mark else ""
        context = f" {error.context}" if error.context else ""
        hint = next((f"; {words}" for sign, words in _HINTS.items() if re.search(sign, first)), "")
        raise Unreadable(f"{place}not valid YAML: {error.problem}{context}{hint}") from None
    except yaml.reader.ReaderError as error:
        raise Unreadable(f"byte {error.position}: not UTF-8 text ({error.reason})") from None


def _helm_manifests(report: bytes) -> Iterator[bytes]:
    """The manifests in what `helm install --dry-run` prints, on their own lines."""
    end = 0
    for section in _HELM_MANIFEST.finditer(report):
        yield b"\n" * report.count(b"\n", end, section.start()) + section[1]
        end = section.end()


class _Reader:
    def __init__(self, chunks: Iterator[bytes], first_line: int, on_duplicate: OnDuplicate | None) -> None:
        self._on_duplicate = on_duplicate
        self._merged: dict[int, set[str]] = {}
        """By the id of an unfinished mapping: the keys that `<<` gave it, which may be written again."""
        self._chunks = chunks
        self._first_line = first_line
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._read = self._read_at_last_document = 0
        self._aliased = self._aliased_at_last_document = 0
        self._next = _Parser(self).get_event

    def read(self, _size: int) -> bytes:
        """Feed the parser."""
        if self._read - self._read_at_last_document > limits.OBJECT_BYTES:
            raise Unreadable(f"an object is larger than the limit of {limits.OBJECT_BYTES >> 20} MiB")
        chunk = next(self._chunks, b"")
        self._read += len(chunk)
        # Joined files have byte order marks in the middle.
        return chunk.replace(b"\n\xef\xbb\xbf", b"\n")

    def documents(self) -> Iterator[RawDocument]:
        while event := self._next():
            if type(event) is MappingStartEvent:
                yield from self._document(event)
            elif type(event) is SequenceStartEvent:
                yield from self._items({})
            elif isinstance(event, yaml.NodeEvent) and (value := self._value(event, 0)) is not None:
                yield self._raw_document(value, event, None)

    def _document(self, start: Any) -> Iterator[RawDocument]:
        head: Head = {}
        is_list = False
        while type(key := self._next()) is not MappingEndEvent:
            event = self._next() if type(key) is ScalarEvent else None
            if type(event) is SequenceStartEvent and key.value == "items":
                is_list = True
                yield from self._items(head)
                continue
            earlier = head.get("kind")
            if is_list and event and key.value in ("apiVersion", "kind", "metadata"):
                head.pop(key.value, None)  # that of the list before
            self._entry(head, key, event, 1)
            # Lists that were appended to one file lose nothing; single objects would overwrite each other.
            if earlier and event and key.value == "kind" and not earlier == head["kind"] == "List":
                raise self._error(key, "a second `kind` in one document; put `---` between objects")
        self._merged.clear()
        if is_list and "kind" not in head:
            raise self._error(key, "the list has no `kind`, which kubectl writes last; is the file cut off?")
        if head and not is_list:
            yield self._raw_document(head, start, None)

    def _items(self, head: Head) -> Iterator[RawDocument]:
        while type(event := self._next()) is not SequenceEndEvent:
            yield self._raw_document(self._value(event, 1), event, head)

    def _raw_document(self, value: object, start: Any, head: Head | None) -> RawDocument:
        self._read_at_last_document, self._aliased_at_last_document = self._read, self._aliased
        try:
            return msgspec.Raw(msgspec.json.encode(value)), self._place(start), head
        except RecursionError:
            raise self._error(start, "aliases nest too deeply") from None

    def _value(self, event: Any, depth: int) -> Any:
        kind = type(event)
        value: Any
        if kind is ScalarEvent:
            value = event.value
            try:
                if event.tag:
                    value = resolve_tagged(value, event.tag)
                elif not event.style:
                    value = resolve(value)
            except ValueError as error:
                raise self._error(event, str(error)) from None
            if event.anchor:
                self._anchors[event.anchor] = value, len(event.value) + 1
            return value
        if kind is AliasEvent:
            return self._alias(event)
        if depth >= limits.NESTING:
            raise self._error(event, f"nested deeper than the limit of {limits.NESTING} levels")
        aliased = self._aliased
        if kind is MappingStartEvent:
            value = {}
            while type(last := self._next()) is not MappingEndEvent:
                self._entry(value, last, None, depth + 1)
            if self._merged:
                self._merged.pop(id(value), None)
        else:
            value = []
            while type(last := self._next()) is not SequenceEndEvent:
                value.append(self._value(last, depth + 1))
        if event.anchor:
            self._anchors[event.anchor] = value, last.end_mark.index - event.start_mark.index + self._aliased - aliased
        return value

    def _entry(self, mapping: dict[str, Any], key: Any, event: Any, depth: int) -> None:
        """Read one key and its value, whose first event may already be at hand."""
        name = self._value(key, depth)
        value = self._value(event or self._next(), depth)
        if name == "<<" and type(key) is ScalarEvent and not key.style:
            # As in kubectl, a merge overrides the keys before it.
            for merged in reversed(value) if isinstance(value, list) else [value]:
                if not isinstance(merged, dict):
                    raise self._error(key, "`<<` takes a mapping or a list of mappings")
                self._merged.setdefault(id(mapping), set()).update(merged.keys() - mapping.keys())
                mapping.update(merged)
        elif type(name) is str:
            if name in mapping:
                self._repeated(mapping, name, key)
            mapping[name] = value
        elif isinstance(name, dict | list):
            raise self._error(key, _TEMPLATE if type(key) is MappingStartEvent else "a key must be text")
        else:
            try:
                mapping[as_key(name)] = value
            except ValueError as error:
                raise self._error(key, str(error)) from None

    def _repeated(self, mapping: dict[str, Any], name: str, key: Any) -> None:
        if name in (merged := self._merged.get(id(mapping), set())):
            merged.remove(name)
        elif self._on_duplicate:
            self._on_duplicate(name, self._place(key))

    def _alias(self, event: Any) -> Any:
        if event.anchor not in self._anchors:
            raise self._error(event, f"the alias *{event.anchor} has no finished anchor before it")
        value, size = self._anchors[event.anchor]
        self._aliased += size
        in_object = self._aliased - self._aliased_at_last_document
        if max(in_object, self._aliased - limits.ALIAS_RATIO * self._read) > limits.ALIAS_BYTES:
            raise self._error(event, f"aliases expand beyond the limit of {limits.ALIAS_BYTES >> 20} MiB")
        return value

    def _place(self, event: Any) -> str:
        return f"line {event.start_mark.line + self._first_line}"

    def _error(self, event: Any, cause: str) -> Unreadable:
        return Unreadable(f"{self._place(event)}: {cause}")
