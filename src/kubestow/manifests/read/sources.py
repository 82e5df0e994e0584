"""Paths, as streams of UTF-8 bytes."""

import codecs
import gzip
import io
import json
import os
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from itertools import chain
from pathlib import Path
from typing import Any

from kubestow.api.errors import InputError
from kubestow.manifests.read import limits
from kubestow.manifests.read.documents import Unreadable
from kubestow.manifests.warnings import Warnings

Source = str | os.PathLike[str]
"""A path, or `-` for standard input."""

CHUNK = 8 << 20

_MANIFEST_NAME = re.compile(r".*\.(jsonl?|ndjson|ya?ml)(\.gz)?", re.IGNORECASE)
_MANIFEST_START = re.compile(rb'(#.*\n|\s|---)*+(apiVersion:|kind:|\{\s*"(apiVersion|kind)")')
_ARCHIVES = {b"PK\x03\x04": "zip", b"\x28\xb5\x2f\xfd": "zstd", b"\xfd7zXZ": "xz", b"BZh9": "bzip2"}


def locate(source: Source) -> tuple[Path | None, str]:
    """The path, which is None for standard input, and what messages call it."""
    if source == "":  # Path would take it for the current folder
        raise InputError("a path is empty; is a variable not set?")
    return (None, "standard input") if source == "-" else (Path(source), os.fspath(source))


def files_in(folder: Path, warnings: Warnings) -> Iterator[Path]:
    """The manifests under a folder, by name. Hidden entries and links to folders are left out."""
    for path in sorted(folder.iterdir()):
        if path.name.startswith("."):
            continue
        if path.is_dir():
            if not path.is_symlink():
                yield from files_in(path, warnings)
        elif _MANIFEST_NAME.fullmatch(path.name):
            yield path
        elif path.name != "logs.txt" and _looks_like_manifest(path):
            warnings.add(
                "not read, as its name does not end in .json, .yaml or .yml; name it to have it read", str(path)
            )


def _looks_like_manifest(path: Path) -> bool:
    if not path.is_file() or not os.access(path, os.R_OK):
        return False
    with path.open("rb") as file:
        return bool(_MANIFEST_START.match(file.read(4096)))


def text_of(path: Path | None, count: Callable[[int], None]) -> Iterator[bytes]:
    """A file or standard input in chunks, unpacked and recoded. `count` is told the size of each read."""
    first, chunks = peek(_read(path, count))
    if first.startswith(b"\x1f\x8b"):
        first, chunks = peek(_gunzip(chunks))
    archive = "tar" if first[257:263] in (b"ustar\0", b"ustar ") else None
    if archive := next((name for magic, name in _ARCHIVES.items() if first.startswith(magic)), archive):
        raise Unreadable(f"this is a {archive} archive; unpack it first")
    if (encoding := json.detect_encoding(first)) != "utf-8":
        chunks = _recode(chunks, encoding)
    size = 0
    for chunk in chunks:
        _check_size(size := size + len(chunk))
        if chunk:
            yield chunk


def peek(chunks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    first = next(chunks, b"")
    return first, chain([first], chunks)


def _check_size(size: int) -> None:
    if size > limits.FILE_BYTES:
        raise Unreadable(f"larger than the limit of {limits.FILE_BYTES >> 30} GiB a file")


def _read(path: Path | None, count: Callable[[int], None]) -> Iterator[bytes]:
    if not path and not sys.stdin:
        raise Unreadable("it is closed")
    with path.open("rb") if path else nullcontext(sys.stdin.buffer) as file:
        _check_size(path.stat().st_size if path else 0)
        while chunk := file.read(CHUNK):
            count(len(chunk))
            yield chunk


class _ChunkStream(io.RawIOBase):
    """Chunks as a file, since standard input cannot be rewound after a look at its start."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._chunk = io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if size := self._chunk.readinto(buffer):
            return size
        self._chunk = io.BytesIO(next(self._chunks, b""))
        return self._chunk.readinto(buffer)


def _gunzip(chunks: Iterator[bytes]) -> Iterator[bytes]:
    try:
        with gzip.open(io.BufferedReader(_ChunkStream(chunks))) as file:
            while chunk := file.read(CHUNK):
                yield chunk
    except EOFError:
        raise Unreadable("the gzip data is cut off") from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise Unreadable(f"the gzip data is damaged ({error})") from None


def _recode(chunks: Iterator[bytes], encoding: str) -> Iterator[bytes]:
    try:
        for text in codecs.iterdecode(chunks, encoding):
            yield text.encode()
    except UnicodeError as error:
        reason = getattr(error, "reason", error)
        raise Unreadable(f"not valid {encoding.removesuffix('-sig').upper()} text ({reason})") from None
