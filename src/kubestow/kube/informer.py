"""A local copy of one kind of object, kept current by a list and then a watch.

A watch that the server ends in the ordinary way is resumed. After any failure the informer lists again: a resumed
watch never says when it has caught up, and roles that delete machines must know. With `resume` it goes on
from where it was after a lost connection or a 429, so that an agent on every node does not add to the server's load.

The counterpart of client-go's tools/cache/reflector.go, with its store.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from typing import Generic, NoReturn, TypeVar

import msgspec
from prometheus_client import Counter, Gauge

from kubestow.kube.backoff import Backoff
from kubestow.kube.client import Client, WatchEvent
from kubestow.kube.errors import Gone, KubeError, NotFound, TooManyRequests, Unreachable
from kubestow.kube.resources import Resource

T = TypeVar("T")
log = logging.getLogger(__name__)

# A watch that ends sooner than this counts as failed, so that nothing spins.
SETTLED_SECONDS = 5

IN_SYNC = Gauge("kubestow_informer_in_sync", "1 while the local copy follows the API server.", ["resource"])
LISTS = Counter("kubestow_informer_lists", "Whole lists read.", ["resource"])
UNREADABLE = Gauge("kubestow_informer_unreadable_objects", "Objects that could not be decoded.", ["resource"])


class _Identity(msgspec.Struct, rename="camel", gc=False):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


class _PartialObjectMetadata(msgspec.Struct, gc=False):
    metadata: _Identity


class _Seen(msgspec.Struct, frozen=True, gc=False):
    uid: str
    version: str


_decode_metadata = msgspec.json.Decoder(_PartialObjectMetadata).decode


class Informer(Generic[T]):
    """`items` holds what `decode` makes of each object, by `namespace/name`; None from `decode` leaves it out.

    `on_change(old, new)` is called after `items` has changed, with None for the missing side. It is not called when
    the two are equal, and an object made anew under the same name is a removal and then an arrival. A new list replaces
    `items` whole, and only its differences are reported. An object for which `decode` raises ValueError or
    msgspec.DecodeError is listed in `unreadable` and keeps its last readable value.

    An `optional` kind that is not installed counts as empty and in sync, and is picked up when it appears.
    """

    def __init__(
        self,
        client: Client,
        resource: Resource,
        decode: Callable[[msgspec.Raw], T | None],
        *,
        on_change: Callable[[T | None, T | None], object] = lambda old, new: None,
        namespace: str = "",
        labels: str = "",
        fields: str = "",
        optional: bool = False,
        resume: bool = False,
    ) -> None:
        self.resource = resource
        self.items: dict[str, T] = {}
        self.unreadable: dict[str, str] = {}
        self.error: KubeError | None = None
        """Why it is not in sync, or NotFound while an optional kind is not installed."""
        self._client, self._decode, self._on_change, self._optional = client, decode, on_change, optional
        self._namespace, self._labels, self._fields = namespace, labels, fields
        self._seen: dict[str, _Seen] = {}
        self._synced = asyncio.Event()
        self._backoff = Backoff()
        self._resume = resume
        self._version = ""
        """Where the watch goes on. Empty when a list is due."""

    @property
    def in_sync(self) -> bool:
        return self._synced.is_set()

    @property
    def problem(self) -> str | None:
        return None if self.in_sync else f"{self.resource} cannot be followed: {self.error or 'not listed yet'}"

    async def synced(self) -> None:
        await self._synced.wait()

    async def run(self) -> NoReturn:
        """Follow the server until cancelled."""
        IN_SYNC.labels(self.resource).set_function(lambda: self.in_sync)
        UNREADABLE.labels(self.resource).set_function(lambda: len(self.unreadable))
        try:
            while True:
                try:
                    self._version = self._version or await self._list()
                    while True:
                        await self._watch()
                except KubeError as error:
                    self._failed(error)
                await self._backoff.sleep()
        finally:
            self._synced.clear()

    def _failed(self, error: KubeError) -> None:
        interrupted = isinstance(error, TooManyRequests) or (isinstance(error, Unreachable) and error.__cause__)
        if not (self._resume and interrupted):
            self._version = ""
        absent = self._optional and isinstance(error, NotFound)
        if str(error) != str(self.error):
            level = logging.INFO if absent or isinstance(error, Gone) else logging.WARNING
            message = (
                "The kind is not installed"
                if absent
                else f"Out of sync; {'watching' if self._version else 'listing'} again"
            )
            log.log(level, message, extra={"resource": str(self.resource), "error": str(error)})
        self.error = error
        if absent:
            self._swap({}, {}, {})
            self._synced.set()
        else:
            self._synced.clear()

    async def _list(self) -> str:
        items: dict[str, T] = {}
        seen: dict[str, _Seen] = {}
        unreadable: dict[str, str] = {}
        pages = self._client.pages(self.resource, namespace=self._namespace, labels=self._labels, fields=self._fields)
        async for page in pages:
            self._synced.clear()  # An optional kind may just have appeared.
            for raw in page.items:
                identity = _decode_metadata(raw).metadata
                key = identity.key
                seen[key] = _Seen(identity.uid, identity.resource_version)
                unchanged = seen[key] == self._seen.get(key) and key not in self.unreadable
                value = self.items.get(key) if unchanged else self._read(raw, identity, unreadable)
                if value is not None:
                    items[key] = value
        LISTS.labels(self.resource).inc()
        self._swap(items, seen, unreadable)
        return page.metadata.resource_version

    def _swap(self, items: dict[str, T], seen: dict[str, _Seen], unreadable: dict[str, str]) -> None:
        before, seen_before = self.items, self._seen
        self.items, self._seen, self.unreadable = items, seen, unreadable
        kept = {key for key in before if key in items and seen[key].uid == seen_before[key].uid}
        for key, old in before.items():
            if key not in kept:
                self._on_change(old, None)
        for key, new in items.items():
            self._report(before[key] if key in kept else None, new)

    async def _watch(self) -> None:
        began = time.monotonic()
        try:
            async with self._client.watch(
                self.resource, self._version, namespace=self._namespace, labels=self._labels, fields=self._fields
            ) as changes:
                self.error = None
                self._synced.set()
                async for change in changes:
                    self._version = self._apply(change)
        finally:
            if settled := time.monotonic() - began > SETTLED_SECONDS:
                self._backoff.reset()
        if not settled:
            raise KubeError("the server ended the watch at once")

    def _apply(self, change: WatchEvent) -> str:
        identity = _decode_metadata(change.object).metadata
        if change.type != "BOOKMARK":
            key = identity.key
            old, new = self.items.get(key), None
            self.unreadable.pop(key, None)
            if change.type == "DELETED":
                self._seen.pop(key, None)
            else:
                new = self._read(change.object, identity, self.unreadable)
                self._seen[key] = _Seen(identity.uid, identity.resource_version)
            if new is None:
                self.items.pop(key, None)
            else:
                self.items[key] = new
            self._report(old, new)
        return identity.resource_version

    def _read(self, raw: msgspec.Raw, identity: _Identity, unreadable: dict[str, str]) -> T | None:
        try:
            return self._decode(raw)
        except (ValueError, msgspec.DecodeError) as error:
            key = identity.key
            unreadable[key] = str(error)
            log.warning(
                "Cannot read an object", extra={"resource": str(self.resource), "object": key, "error": str(error)}
            )
            return self.items.get(key) if key in self._seen and self._seen[key].uid == identity.uid else None

    def _report(self, old: T | None, new: T | None) -> None:
        if old is not new and old != new:
            self._on_change(old, new)
