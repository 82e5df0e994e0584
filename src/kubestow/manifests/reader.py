"""Files and Python values, through the decoder and into a store."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from pathlib import Path

import msgspec

from kubestow.api.errors import InputError
from kubestow.api.text import printable
from kubestow.api.versions import Version, parse_version
from kubestow.manifests.apiserver.store import Store
from kubestow.manifests.decode.decoder import Decoder
from kubestow.manifests.read import sources
from kubestow.manifests.read.documents import RawDocument, Unreadable
from kubestow.manifests.read.json_reader import read_json
from kubestow.manifests.registry import Registry
from kubestow.manifests.warnings import Warnings

_TABLE = re.compile(rb"\s*(NAMESPACE|NAME)( {2,}|\t)[A-Z]")
_DESCRIPTION = re.compile(rb"\s*Name: {2,}\S")
_KUBECTL_ERROR = re.compile(rb"\s*(error: |Error from server|Unable to connect|The connection to the server).*")


class Reader:
    def __init__(
        self,
        store: Store,
        warnings: Warnings,
        registry: Registry,
        namespace: str = "default",
        progress: Callable[[int], None] | None = None,
    ) -> None:
        self._store = store
        self._warnings = warnings
        self._decoder = Decoder(warnings, registry, namespace)
        self._progress = progress
        self._bytes_read = 0

    @property
    def time(self) -> datetime | None:
        """When the last snapshot among the files was taken."""
        headers = self._decoder.snapshot_headers
        return headers[-1].time if headers else None

    @property
    def version(self) -> Version | None:
        """That of the server from which the last snapshot among the files was taken."""
        headers = self._decoder.snapshot_headers
        return parse_version(headers[-1].kubernetes_version) if headers else None

    @property
    def kept_annotations(self) -> list[frozenset[str]]:
        """What each snapshot among the files kept."""
        return [header.kept for header in self._decoder.snapshot_headers]

    def read_paths(self, paths: Sequence[sources.Source]) -> None:
        """Raises InputError, also if none of the paths holds a Kubernetes object."""
        empty = []
        for path, name in map(sources.locate, paths):
            seen = self._decoder.seen
            try:
                self._read_path(path, name)
            except OSError as error:
                raise InputError(printable(f"{error.filename or name}: {error.strerror or error}")) from None
            if self._decoder.seen == seen:
                empty.append(name)
                self._warnings.add("no Kubernetes objects found", name)
        if paths and len(empty) == len(paths):
            raise InputError(printable(f"{', '.join(empty)}: no Kubernetes objects found"))

    def read_values(self, values: Iterable[object]) -> None:
        self._put(_encoded(values), "objects")

    def _read_path(self, path: Path | None, name: str) -> None:
        if path and path.is_dir():
            for file in sources.files_in(path, self._warnings):
                self._put(self._documents(file), str(file))
        else:
            before = self._bytes_read
            self._put(self._documents(path), name)
            if self._bytes_read == before:
                raise InputError(printable(f"{name}: is empty; did the command that writes it fail?"))

    def _put(self, documents: Iterable[RawDocument], source: str) -> None:
        put = self._store.put
        try:
            for kind, found in self._decoder.objects(documents, source):
                put(kind, found, source)
        except Unreadable as error:
            raise InputError(printable(f"{source}: {error}")) from None

    def _documents(self, path: Path | None) -> Iterator[RawDocument]:
        first, chunks = sources.peek(sources.text_of(path, self._count))
        if _TABLE.match(first) or _DESCRIPTION.match(first):
            what = "table" if _TABLE.match(first) else "`describe`"
            raise Unreadable(f"line 1: this is kubectl's {what} output; use `kubectl get` with `-o json` or `-o yaml`")
        if message := _KUBECTL_ERROR.match(first):
            raise Unreadable(f"line 1: this is an error message: {message[0].strip()[:200].decode(errors='replace')}")
        yield from documents_of(chunks)

    def _count(self, size: int) -> None:
        self._bytes_read += size
        if self._progress:
            self._progress(self._bytes_read)


def documents_of(chunks: Iterator[bytes]) -> Iterator[RawDocument]:
    """JSON if it starts with a bracket or a brace, otherwise YAML."""
    first, chunks = sources.peek(chunks)
    if re.match(rb"\s*[{\[]", first):
        return read_json(chunks)
    from kubestow.manifests.read.yaml_reader import read_yaml

    return read_yaml(chunks)


def _encoded(values: Iterable[object]) -> Iterator[RawDocument]:
    for number, value in enumerate(values, 1):
        try:
            yield msgspec.Raw(msgspec.json.encode(value)), f"object {number}", None
        except (TypeError, ValueError, OverflowError, RecursionError) as error:
            raise Unreadable(f"object {number}: has no JSON form ({error})") from None
