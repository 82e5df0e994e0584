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
from kubestow.manifests.decode.checks import DUPLICATE_KEY
from kubestow.manifests.decode.decoder import Decoder
from kubestow.manifests.read import sources
from kubestow.manifests.read.documents import OnDuplicate, RawDocument, Unreadable
from kubestow.manifests.read.json_reader import read_json
from kubestow.manifests.read.other_text import is_foreign, kubectl_output
from kubestow.manifests.registry import Registry
from kubestow.manifests.warnings import Warnings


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
        self._bytes_read = self._stored = 0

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
            except Unreadable as error:
                raise InputError(printable(f"{name}: {error}")) from None
            except OSError as error:
                raise InputError(printable(f"{error.filename or name}: {error.strerror or error}")) from None
            if self._decoder.seen == seen:
                empty.append(name)
                self._warnings.add("no Kubernetes objects found", name)
        if paths and len(empty) == len(paths):
            raise InputError(printable(f"{', '.join(empty)}: no Kubernetes objects found"))

    def read_values(self, values: Iterable[object]) -> None:
        try:
            self._put(_encoded(values), "objects")
        except Unreadable as error:
            raise InputError(printable(f"objects: {error}")) from None

    def _read_path(self, path: Path | None, name: str) -> None:
        if path and path.is_dir():
            for file in sources.files_in(path, self._warnings):
                self._read_file_of_folder(file)
        else:
            before = self._bytes_read
            self._put(self._documents(sources.text_of(path, self._count), name), name)
            if self._bytes_read == before:
                raise InputError(printable(f"{name}: is empty; did the command that writes it fail?"))

    def _put(self, documents: Iterable[RawDocument], source: str) -> None:
        put = self._store.put
        for kind, found in self._decoder.objects(documents, source):
            put(kind, found, source)
            self._stored += 1

    def _read_file_of_folder(self, path: Path) -> None:
        """A support bundle has other programs' files too."""
        name, stored = str(path), self._stored
        first = b""
        try:
            first, chunks = sources.peek(sources.text_of(path, self._count))
            self._put(self._documents(chunks, name), name)
        except Unreadable as error:
            if not first or self._stored > stored or kubectl_output(first) or not is_foreign(first):
                raise InputError(printable(f"{name}: {error}")) from None
            self._warnings.add("holds no Kubernetes objects, so it is skipped", name)

    def _documents(self, chunks: Iterator[bytes], source: str) -> Iterator[RawDocument]:
        first, chunks = sources.peek(chunks)
        if what := kubectl_output(first):
            raise Unreadable(f"line 1: {what}")

        def on_duplicate(key: str, place: str) -> None:
            self._warnings.add(DUPLICATE_KEY.format(key), f"{source} {place}", mistake=True)

        yield from documents_of(chunks, on_duplicate)

    def _count(self, size: int) -> None:
        self._bytes_read += size
        if self._progress:
            self._progress(self._bytes_read)


def documents_of(chunks: Iterator[bytes], on_duplicate: OnDuplicate | None = None) -> Iterator[RawDocument]:
    """JSON if it starts with a bracket or a brace, otherwise YAML."""
    first, chunks = sources.peek(chunks)
    if re.match(rb"\s*[{\[]", first):
        return read_json(chunks, on_duplicate)
    from kubestow.manifests.read.yaml_reader import read_yaml

    return read_yaml(chunks, on_duplicate=on_duplicate)


def _encoded(values: Iterable[object]) -> Iterator[RawDocument]:
    for number, value in enumerate(values, 1):
        try:
            yield msgspec.Raw(msgspec.json.encode(value)), f"object {number}", None
        except (TypeError, ValueError, OverflowError, RecursionError) as error:
            raise Unreadable(f"object {number}: has no JSON form ({error})") from None
