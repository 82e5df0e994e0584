"""A cluster as it was read at one time, and the snapshot file that stores it.

The file is a List of ordinary objects behind one Snapshot item, which has the format's version. Every later release
must read it.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

import msgspec

from kubestow.api.ignored import Ignored
from kubestow.api.kind import Kind
from kubestow.api.meta import Object, Struct, Time, encode_hook, to_builtins
from kubestow.api.versions import Version
from kubestow.manifests.annotations import KEPT, KEPT_BY_FIRST_RELEASE
from kubestow.manifests.read.documents import Unreadable

FORMAT_VERSION = 1

_encode = msgspec.json.Encoder(enc_hook=encode_hook).encode


@dataclass
class SnapshotFile:
    time: datetime
    objects: list[tuple[Kind[Object], Object]]
    warnings: list[str]
    kept_annotations: frozenset[str] = KEPT
    further_kinds: tuple[Kind[Object], ...] = ()
    """The kinds of a user's plugins that were listed too."""
    version: Version | None = None
    """The API server's, if it told it."""
    ignored: tuple[Ignored, ...] = ()
    """What the cluster has, and was not read."""


class _FormatVersion(Struct, frozen=True):
    format_version: int


class SnapshotHeader(_FormatVersion, frozen=True):
    time: Time
    warnings: tuple[str, ...] = ()
    kept_annotations: tuple[str, ...] | None = None
    kubernetes_version: str = ""
    ignored: tuple[Ignored, ...] = ()

    @property
    def kept(self) -> frozenset[str]:
        return KEPT_BY_FIRST_RELEASE if self.kept_annotations is None else frozenset(self.kept_annotations)


def read_header(data: msgspec.Raw) -> SnapshotHeader:
    """Raises Unreadable."""
    try:
        if (version := msgspec.json.decode(data, type=_FormatVersion).format_version) > FORMAT_VERSION:
            raise Unreadable(
                f"this snapshot has format version {version}, and this kubestow reads up to {FORMAT_VERSION}; "
                "upgrade kubestow"
            )
        return msgspec.json.decode(data, type=SnapshotHeader)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise Unreadable(f"the snapshot is damaged: {error}") from None


def encoded(snapshot: SnapshotFile) -> Iterator[bytes]:
    """One object a line."""
    header = SnapshotHeader(
        FORMAT_VERSION,
        snapshot.time,
        tuple(snapshot.warnings),
        tuple(sorted(snapshot.kept_annotations)),
        str(snapshot.version or ""),
        snapshot.ignored,
    )
    yield b'{"apiVersion":"v1","kind":"List","items":[\n' + _typed("kubestow.io/v1alpha1", "Snapshot", header)
    for kind, found in snapshot.objects:
        yield b",\n" + _typed(kind.api_version, kind.name, _as_on_the_wire(kind, found))
    yield b"\n]}\n"


def _typed(api_version: str, kind: str, body: object) -> bytes:
    return _encode({"apiVersion": api_version, "kind": kind})[:-1] + b"," + _encode(body)[1:]


def _as_on_the_wire(kind: Kind[Object], found: Object) -> object:
    if not kind.to_wire:
        return found
    value = to_builtins(found)
    kind.to_wire(value)
    return value
