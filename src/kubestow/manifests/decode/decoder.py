"""The first stage: JSON values become typed objects. Nothing here depends on any other object."""

from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from functools import cache
from typing import Any, TypeVar

import msgspec
from msgspec import Raw

from kubestow.api.kind import Conversion, Kind
from kubestow.api.kinds import POD
from kubestow.api.meta import Object, ObjectMeta, Struct, decode_hook
from kubestow.api.pod import Pod, PodSpec, PodStatus
from kubestow.manifests.decode import errors, unknown_fields, unknown_kinds
from kubestow.manifests.decode.interning import Interner, without_last_applied
from kubestow.manifests.read import limits
from kubestow.manifests.read.documents import Head, RawDocument, Unreadable
from kubestow.manifests.registry import BY_API_VERSION, KINDS
from kubestow.manifests.warnings import Warnings

T = TypeVar("T")

_EMPTY = Raw(b"{}")
_NO_STATUS = PodStatus()


class _Header(Struct, frozen=True):
    api_version: str | None = None
    kind: str | None = None
    metadata: Raw = _EMPTY
    spec: Raw = _EMPTY
    status: Raw = _EMPTY
    items: list[Raw] | msgspec.UnsetType | None = msgspec.UNSET


@cache
def _decoder(struct: type[T]) -> Callable[[Raw], T]:
    return msgspec.json.Decoder(struct, dec_hook=decode_hook).decode


_header = _decoder(_Header)
_meta, _spec, _status = _decoder(ObjectMeta), _decoder(PodSpec), _decoder(PodStatus)


class Decoder:
    def __init__(self, notes: Warnings, namespace: str = "default") -> None:
        self.seen = 0
        """How many Kubernetes objects and lists there were, of any kind."""
        self.time: datetime | None = None
        """Of the last snapshot."""
        self._snapshots: set[str] = set()
        self._notes = notes
        self._namespace = namespace
        self._sharing = Interner()
        self._specs: dict[bytes, PodSpec] = {}
        self._generated = 0

    def objects(self, pieces: Iterable[RawDocument], source: str) -> Iterator[tuple[Kind[Object], Object]]:
        """The objects of the kinds that kubestow reads. Raises Unreadable."""
        waiting: list[RawDocument] = []
        for piece in pieces:
            data, place, head = piece
            if waiting and head is not waiting[0][2]:
                yield from self._decode(waiting, source)
                waiting = []
            if head is not None and (waiting or ("kind" not in head and not _has_kind(data))):
                waiting.append((data.copy(), place, head))
            else:
                yield from self._decode([piece], source)
        yield from self._decode(waiting, source)

    def _decode(self, pieces: Iterable[RawDocument], source: str) -> Iterator[tuple[Kind[Object], Object]]:
        for data, place, head in pieces:
            self.seen += 1
            if self.seen > limits.OBJECTS:
                raise Unreadable(f"more objects than the limit of {limits.OBJECTS:,}")
            try:
                header = _header(data)
            except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
                if items := _array(data):
                    yield from self._decode(_numbered(items, place, {}), source)
                elif bytes(data).strip() not in (b"null", b"[]"):
                    raise errors.not_an_object(data, place, error) from None
                continue
            version, name = header.api_version or "", header.kind or ""
            if head and not name:
                version = version or str(head.get("apiVersion") or "")
                name = str(head.get("kind") or "").removesuffix("List")
            if known := BY_API_VERSION.get((version, name)):
                yield known[0], self._object(*known, header, data, place, source)
            elif name == "Snapshot" and version.startswith("kubestow.io/"):
                self._open_snapshot(data, source)
            elif header.items is not msgspec.UNSET:
                inner = {"apiVersion": version, "kind": name}
                yield from self._decode(_numbered(header.items or [], place, inner), source)
            else:
                self._pass_over(version, name, header, data, place, source)

    def _open_snapshot(self, data: Raw, source: str) -> None:
        from kubestow.manifests.snapshot_file import read_stamp

        stamp = read_stamp(data)
        self.time = stamp.time
        self._notes.carry(stamp.warnings)
        self._snapshots.add(source)

    def _object(
        self, kind: Kind[Object], upgrade: Conversion | None, header: _Header, data: Raw, place: str, source: str
    ) -> Object:
        try:
            try:
                return self._typed(kind, header, _rewritten(data, upgrade) if upgrade else data, data, source)
            except (msgspec.ValidationError, UnicodeError):
                data = _rewritten(data, None)
                return self._typed(kind, _header(data), _rewritten(data, upgrade), data, source)
        except (msgspec.DecodeError, RecursionError, errors.Nameless) as error:
            raise errors.invalid(kind, data, place, error, lambda: _rewritten(data, upgrade)) from None

    def _typed(self, kind: Kind[Object], header: _Header, data: Raw, original: Raw, source: str) -> Object:
        if kind is POD:
            return self._pod(header, data, source)
        found: Object = _decoder(kind.struct)(data)
        if (meta := self._complete(found.metadata, kind)) is not found.metadata:
            found = found.replace(metadata=meta)
        if kind.name in unknown_fields.CHECKED_KINDS:
            self._check(kind, found, original, source)
        return found

    def _pod(self, header: _Header, data: Raw, source: str) -> Pod:
        meta = self._complete(_meta(header.metadata), POD)
        status = _NO_STATUS if header.status is _EMPTY else _status(header.status)
        written = bytes(header.spec)
        if spec := self._specs.get(written):
            return Pod(meta, spec, status)
        spec = _spec(header.spec)
        if meta.uid and spec.node_name:
            return self._sharing.pod(meta, spec, status)
        pod = Pod(meta, spec, status)
        self._check(POD, pod, data, source)
        if len(self._specs) > 20_000:
            self._specs.clear()
        self._specs[written] = spec
        return pod

    def _complete(self, meta: ObjectMeta, kind: Kind[Object]) -> ObjectMeta:
        if not meta.name:
            if not meta.generate_name:
                raise errors.Nameless
            self._generated += 1
            meta = meta.replace(name=f"{meta.generate_name}new{self._generated}")
        if bool(meta.namespace) != kind.namespaced:
            meta = meta.replace(namespace=self._namespace if kind.namespaced else "")
        return without_last_applied(meta) if meta.annotations else meta

    def _check(self, kind: Kind[Object], found: Object, data: Raw, source: str) -> None:
        # A snapshot was checked when it was taken.
        if found.metadata.uid and (source in self._snapshots or kind.name not in unknown_fields.ALWAYS_CHECKED):
            return
        for remark in unknown_fields.remarks(kind.name, data):
            self._notes.add(remark, f"{kind.name} {found.key} ({source})")

    def _pass_over(self, version: str, name: str, header: _Header, data: Raw, place: str, source: str) -> None:
        if not name and header.metadata is _EMPTY and header.spec is _EMPTY and "items[" not in place:
            self.seen -= 1
            self._notes.add("not a Kubernetes object, so it is passed over", f"{source} {place}".strip())
            return
        if not name or (not version and any(name == known for _, known in KINDS)):
            subject = errors.subject(name or "object", data)
            raise Unreadable(errors.at(place, f"{subject}: `{'apiVersion' if name else 'kind'}` is missing"))
        if remark := unknown_kinds.remark(version, name, header.metadata, header.spec):
            self._notes.add(remark, errors.subject(name, data))


def _has_kind(data: Raw) -> bool:
    try:
        return bool(_header(data).kind)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return True  # the fault is reported when the item is decoded


def _array(data: Raw) -> list[Raw]:
    try:
        return msgspec.json.decode(data, type=list[Raw])
    except (msgspec.DecodeError, RecursionError):
        return []


def _numbered(items: list[Raw], place: str, head: Head) -> Iterator[RawDocument]:
    if place.count("items[") > 20:
        raise Unreadable("lists are nested too deeply")
    prefix = f"{place}, " if place else ""
    return ((item, f"{prefix}items[{index}]", head) for index, item in enumerate(items))


def _rewritten(data: Raw, upgrade: Conversion | None) -> Raw:
    """The slow way, as Go reads JSON: null is the same as absent, and bytes that are not UTF-8 are replaced."""
    value = without_nulls(msgspec.json.decode(bytes(data).decode(errors="replace")))
    if upgrade:
        upgrade(value)
    return Raw(msgspec.json.encode(value))


def without_nulls(value: Any) -> Any:
    if type(value) is dict:
        return {key: without_nulls(inner) for key, inner in value.items() if inner is not None}
    if type(value) is list:
        return [without_nulls(inner) for inner in value if inner is not None]
    return value
