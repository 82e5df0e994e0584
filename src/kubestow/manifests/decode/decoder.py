"""JSON documents become typed objects. Nothing here depends on any other object."""

import re
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import cache
from typing import Any, TypeVar, cast

import msgspec
from msgspec import Raw

from kubestow.api.ignored import Ignored
from kubestow.api.kind import Conversion, Kind
from kubestow.api.kinds import POD
from kubestow.api.meta import Object, ObjectMeta, Struct, decode_hook
from kubestow.api.pod import Pod, PodSpec, PodStatus
from kubestow.manifests.apiserver import names
from kubestow.manifests.decode import checks, errors, helm_hooks, unknown_fields, unknown_kinds
from kubestow.manifests.decode.interning import Interner, without_last_applied
from kubestow.manifests.read import limits
from kubestow.manifests.read.documents import Head, RawDocument, Unreadable
from kubestow.manifests.registry import Registry
from kubestow.manifests.snapshot_file import SnapshotHeader, read_header
from kubestow.manifests.warnings import Warnings

T = TypeVar("T")

_EMPTY = Raw(b"{}")
_NO_STATUS = PodStatus()
_HELM_HOOK = re.compile(rb'"helm\.sh\\?/hook"')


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


def decode_as(struct: type[T], data: Raw, conversion: Conversion | None = None) -> T:
    """One object, from a file or from the API server. Raises msgspec.DecodeError."""
    decode: Callable[[Raw], T] = _decoder(cast(Hashable, struct))
    if not conversion:
        try:
            return decode(data)
        except (msgspec.ValidationError, UnicodeError):
            pass  # Go writes null for some empty fields.
    return decode(_rewritten(data, conversion))


class Decoder:
    def __init__(self, warnings: Warnings, registry: Registry, namespace: str = "default") -> None:
        self.seen = 0
        """How many Kubernetes objects and lists there were, of any kind."""
        self.snapshot_headers: list[SnapshotHeader] = []
        self._registry = registry
        self._snapshots: set[str] = set()
        self._warnings = warnings
        self._namespace = namespace
        self._interner = Interner()
        self._specs: dict[bytes, PodSpec] = {}
        self._generated = 0

    def objects(self, documents: Iterable[RawDocument], source: str) -> Iterator[tuple[Kind[Object], Object]]:
        """The objects of the kinds that kubestow reads. Raises Unreadable."""
        waiting: list[RawDocument] = []
        for document in documents:
            data, place, head = document
            if waiting and head is not waiting[0][2]:
                yield from self._decode(waiting, source)
                waiting = []
            if head is not None and (waiting or ("kind" not in head and not _has_kind(data))):
                waiting.append((data.copy(), place, head))
            else:
                yield from self._decode([document], source)
        yield from self._decode(waiting, source)

    def _decode(self, documents: Iterable[RawDocument], source: str) -> Iterator[tuple[Kind[Object], Object]]:
        for data, place, head in documents:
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
            if known := self._registry.by_api_version.get((version, name)):
                if _HELM_HOOK.search(header.metadata) and _is_later_hook(header):
                    self._warnings.ignore(Ignored(version, name, reason=helm_hooks.REASON))
                    continue
                kind, found = known[0], self._object(*known, header, data, place, source)
                if not found.metadata.uid:
                    for fault in names.in_metadata(kind.qualified_name, found.metadata):
                        self._warnings.add(checks.REFUSED.format(fault), f"{name} {found.key}", mistake=True)
                yield kind, found
            elif name == "Snapshot" and version.startswith("kubestow.io/"):
                self._open_snapshot(data, source)
            elif header.items is not msgspec.UNSET:
                inner = {"apiVersion": version, "kind": name}
                yield from self._decode(_numbered(header.items or [], place, inner), source)
            else:
                self._ignore(version, name, header, data, place, source)

    def _open_snapshot(self, data: Raw, source: str) -> None:
        header = read_header(data)
        self.snapshot_headers.append(header)
        self._warnings.carry(header.warnings, header.ignored)
        self._snapshots.add(source)

    def _object(
        self, kind: Kind[Object], conversion: Conversion | None, header: _Header, data: Raw, place: str, source: str
    ) -> Object:
        try:
            if kind is not POD:
                return self._completed(kind, decode_as(kind.struct, data, conversion), data, source)
            try:
                return self._pod(header, data, source)
            except (msgspec.ValidationError, UnicodeError):
                data = _rewritten(data, None)
                return self._pod(_header(data), data, source)
        except (msgspec.DecodeError, RecursionError, errors.MissingName) as error:
            raise errors.invalid(kind, data, place, error, lambda: _rewritten(data, conversion)) from None

    def _completed(self, kind: Kind[Object], found: Object, data: Raw, source: str) -> Object:
        if (meta := self._complete(found.metadata, kind)) is not found.metadata:
            found = found.replace(metadata=meta)
        if kind in unknown_fields.CHECKED_KINDS or kind in self._registry.adapters:
            self._check(kind, found, data, source)
        return found

    def _pod(self, header: _Header, data: Raw, source: str) -> Pod:
        """Pods are decoded in parts, so that equal specs are decoded once."""
        meta = self._complete(_meta(header.metadata), POD)
        status = _NO_STATUS if header.status is _EMPTY else _status(header.status)
        written = bytes(header.spec)
        if spec := self._specs.get(written):
            return Pod(meta, spec, status)
        spec = _spec(header.spec)
        if meta.uid and spec.node_name:
            return self._interner.pod(meta, spec, status)
        pod = Pod(meta, spec, status)
        self._check(POD, pod, data, source)
        if len(self._specs) > 20_000:
            self._specs.clear()
        self._specs[written] = spec
        return pod

    def _complete(self, meta: ObjectMeta, kind: Kind[Object]) -> ObjectMeta:
        if not meta.name:
            if not meta.generate_name:
                raise errors.MissingName
            self._generated += 1
            meta = meta.replace(name=f"{meta.generate_name}new{self._generated}")
        if bool(meta.namespace) != kind.namespaced:
            meta = meta.replace(namespace=self._namespace if kind.namespaced else "")
        return without_last_applied(meta) if meta.annotations else meta

    def _check(self, kind: Kind[Object], found: Object, data: Raw, source: str) -> None:
        # A snapshot was checked when it was taken.
        adapter = self._registry.adapters.get(kind)
        if found.metadata.uid and (source in self._snapshots or not (adapter or kind in unknown_fields.ALWAYS_CHECKED)):
            return
        for warning, mistake in checks.findings(kind, adapter, found, data):
            self._warnings.add(warning, f"{kind.name} {found.key} ({source})", mistake=mistake)

    def _ignore(self, version: str, name: str, header: _Header, data: Raw, place: str, source: str) -> None:
        if not name and header.metadata is _EMPTY and header.spec is _EMPTY and "items[" not in place:
            self.seen -= 1
            self._warnings.add("not a Kubernetes object, so it is ignored", f"{source} {place}".strip())
            return
        if not name or (not version and any(name == known for _, known in self._registry.kinds)):
            subject = errors.subject(name or "object", data)
            raise Unreadable(errors.at(place, f"{subject}: `{'apiVersion' if name else 'kind'}` is missing"))
        if _is_later_hook(header):
            self._warnings.ignore(Ignored(version, name, reason=helm_hooks.REASON))
            return
        stored = bool(_lenient_meta(header.metadata).uid)
        ignored, warning = unknown_kinds.judge(self._registry, version, name, bytes(header.spec), stored=stored)
        self._warnings.ignore(ignored)
        if warning:
            self._warnings.add(warning, errors.subject(name, data))


def _is_later_hook(header: _Header) -> bool:
    """A hook that the API server has stored is part of the cluster."""
    meta = _lenient_meta(header.metadata)
    return not meta.uid and helm_hooks.is_outside_install(meta.annotations)


def _lenient_meta(data: Raw) -> ObjectMeta:
    try:
        return decode_as(ObjectMeta, data)
    except (msgspec.DecodeError, RecursionError):
        return ObjectMeta()


def _has_kind(data: Raw) -> bool:
    try:
        return bool(_header(data).kind)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return True  # the error is reported when the item is decoded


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


def _rewritten(data: Raw, conversion: Conversion | None) -> Raw:
    """The slow way, as Go reads JSON: null is the same as absent, and bytes that are not UTF-8 are replaced."""
    value = without_nulls(msgspec.json.decode(bytes(data).decode(errors="replace")))
    if conversion:
        conversion(value)
    return Raw(msgspec.json.encode(value))


def without_nulls(value: Any) -> Any:
    if type(value) is dict:
        return {key: without_nulls(inner) for key, inner in value.items() if inner is not None}
    if type(value) is list:
        return [without_nulls(inner) for inner in value if inner is not None]
    return value
