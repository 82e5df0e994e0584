"""JSON of any size, read through a window: documents one after another, and a long list item by item."""

import json
import re
from collections import Counter
from collections.abc import Iterator

import msgspec
from msgspec import Raw

from kubestow.manifests.read import limits
from kubestow.manifests.read.documents import Head, OnDuplicate, RawDocument, Unreadable

_SPACE = re.compile(rb"[ \t\r\n]*")
_BETWEEN_DOCUMENTS = re.compile(rb"(?:[ \t\r\n]+|\xef\xbb\xbf)*")
_MALFORMED = re.compile(r"JSON is malformed: (.*) \(byte (\d+)\)")
_UNFINISHED_NUMBER = re.compile(rb"[-+.eE]*")
_LOGS_START, _LOGS_END = b"==== START logs for ", b"==== END logs for "
_skip = msgspec.json.Decoder(Raw).decode


class _Malformed(Unreadable):
    pass


def read_json(chunks: Iterator[bytes], on_duplicate: OnDuplicate | None = None) -> Iterator[RawDocument]:
    window = _Window(chunks)
    number = 0
    while start := window.peek(_BETWEEN_DOCUMENTS):
        if start == b"=" and window.skip_logs():
            continue
        number += 1
        window.object_bytes = 0
        place = f"document {number}" if number > 1 else ""
        try:
            if start not in b"{[":
                raise window.malformed("expected an object")
            document = window.buffered_value()
        except _Malformed as error:
            yield from _as_yaml(window, error, on_duplicate)
            return
        if document is not None:
            yield document, place, None
        elif start == b"[":
            yield from _items(window, place, {})
        else:
            yield from _long_object(window, place)


def _as_yaml(window: "_Window", error: Unreadable, on_duplicate: OnDuplicate | None) -> Iterator[RawDocument]:
    """Like kubectl, try YAML on what only starts like JSON: flow style, comments, `---` between documents."""
    from kubestow.manifests.read.yaml_reader import read_yaml

    line, _ = window.position()
    try:
        yield from read_yaml(window.rest(), line, on_duplicate)
    except Unreadable as yaml_error:
        raise Unreadable(f"{error}; nor is it YAML: {yaml_error}") from None


def _long_object(window: "_Window", place: str) -> Iterator[RawDocument]:
    head: Head = {}
    is_list = False
    for _ in window.members(b"}"):
        if window.peek() not in (b'"', b""):
            raise window.malformed("expected a key in double quotes")
        key = _text(window.value())
        window.expect(b":")
        if key == "items" and window.peek() == b"[":
            is_list = True
            yield from _items(window, place, head)
        elif key in ("apiVersion", "kind") and window.peek() == b'"':
            head[key] = _text(window.value())
        else:
            head[key] = window.value().copy()
    if not is_list:
        yield Raw(msgspec.json.encode(head)), place, None


def duplicate_keys(data: Raw) -> list[str]:
    """The keys that some object in valid JSON has twice. msgspec keeps the last without a word."""
    found: list[str] = []

    def note(pairs: list[tuple[str, object]]) -> None:
        if len(dict(pairs)) < len(pairs):
            found.extend(key for key, count in Counter(key for key, _ in pairs).items() if count > 1)

    json.loads(bytes(data).decode(errors="replace"), object_pairs_hook=note, parse_int=len)
    return found


def _text(string: Raw) -> str:
    return msgspec.json.decode(bytes(string).decode(errors="replace"), type=str)


def _items(window: "_Window", place: str, head: Head) -> Iterator[RawDocument]:
    prefix = f"{place}, " if place else ""
    for index in window.members(b"]"):
        window.object_bytes = 0
        yield window.value(), f"{prefix}items[{index}]", head


class _Window:
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self.object_bytes = 0
        """Bytes taken in since the current object began."""
        self._chunks = chunks
        self._data = b""
        self._at = 0
        self._line, self._column = 1, 1

    def peek(self, ignored: re.Pattern[bytes] = _SPACE) -> bytes:
        """The next byte that counts; empty at the end."""
        while True:
            if match := ignored.match(self._data, self._at):
                self._at = match.end()
            if self._at < len(self._data) or not self._slide():
                return self._data[self._at : self._at + 1]

    def expect(self, allowed: bytes) -> bytes:
        found = self.peek()
        if not found:
            raise self._cut_off()
        if found not in allowed:
            raise self.malformed(f"expected {' or '.join(map(repr, allowed.decode()))}")
        self._at += 1
        return found

    def members(self, closer: bytes) -> Iterator[int]:
        """Stop before each member of the object or array that opens here, for the caller to read it."""
        self._at += 1
        index = 0
        while self.peek() != closer or index:
            yield index
            if self.expect(b"," + closer) == closer:
                return
            index += 1
        self._at += 1

    def value(self) -> Raw:
        self.peek()
        # Only a number can look complete although the window cuts it short.
        while len(self._data) - self._at < 64 and self._slide():
            pass
        while (value := self.buffered_value()) is None:
            if not self._slide():
                raise self._cut_off()
        return value

    def buffered_value(self) -> Raw | None:
        """The next value, if it ends within the window."""
        view = memoryview(self._data)[self._at :]
        try:
            _skip(view)
            length = len(view)
        except RecursionError:
            raise self._error("nested too deeply") from None
        except msgspec.DecodeError as error:
            # msgspec cannot be asked to stop after one value, but its error tells where that value ends.
            # pyproject.toml caps msgspec's version for this.
            if not (match := _MALFORMED.match(str(error))):
                return None
            if match[1] != "trailing characters":
                if _UNFINISHED_NUMBER.fullmatch(view, max(0, int(match[2]) - 1)):
                    return None
                raise self.malformed(match[1], int(match[2])) from None
            length = int(match[2]) - 1
        self._at += length
        return Raw(view[:length])

    def skip_logs(self) -> bool:
        """Skip a container's log, as `kubectl cluster-info dump` prints it between lists."""
        if len(self._data) - self._at < len(_LOGS_START):
            self._slide()
        if not self._data.startswith(_LOGS_START, self._at):
            return False
        for marker in (_LOGS_END, b"\n"):
            while (found := self._data.find(marker, self._at)) < 0:
                self._at, self.object_bytes = max(self._at, len(self._data) - len(marker) + 1), 0
                if not self._slide():
                    raise self._cut_off()
            self._at = found
        return True

    def rest(self) -> Iterator[bytes]:
        yield self._data[self._at :]
        yield from self._chunks

    def position(self, ahead: int = 0) -> tuple[int, int]:
        end = self._at + ahead
        lines = self._data.count(b"\n", 0, end)
        return self._line + lines, end - self._data.rfind(b"\n", 0, end) if lines else self._column + end

    def malformed(self, cause: str, ahead: int = 0) -> Unreadable:
        return _Malformed(*self._error(f"not valid JSON: {cause}", ahead).args)

    def _cut_off(self) -> Unreadable:
        return self._error("the JSON is cut off here", len(self._data) - self._at)

    def _error(self, cause: str, ahead: int = 0) -> Unreadable:
        line, column = self.position(ahead)
        return Unreadable(f"line {line}, column {column}: {cause}")

    def _slide(self) -> bool:
        if self.object_bytes > limits.OBJECT_BYTES:
            raise self._error(f"an object is larger than the limit of {limits.OBJECT_BYTES >> 20} MiB")
        chunk = next(self._chunks, b"")
        self.object_bytes += len(chunk)
        if chunk:
            self._line, self._column = self.position()
            self._data, self._at = self._data[self._at :] + chunk, 0
        return bool(chunk)
