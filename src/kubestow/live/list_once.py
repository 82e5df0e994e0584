"""Reading a cluster once, for the planner. It only ever lists."""

import asyncio
from collections.abc import Callable

from msgspec import Raw

from kubestow.api import kinds
from kubestow.api.kind import Kind, ReadBy
from kubestow.api.meta import Object
from kubestow.api.text import printable
from kubestow.kube.client import Client
from kubestow.kube.errors import Forbidden, NotFound
from kubestow.kube.events import timestamp
from kubestow.kube.login import Login
from kubestow.kube.resources import Resource
from kubestow.manifests.annotations import with_needed_only
from kubestow.manifests.apiserver.validation import InvalidObject, check_stored
from kubestow.manifests.decode.decoder import Decoder
from kubestow.manifests.read.documents import Unreadable
from kubestow.manifests.registry import read_by
from kubestow.manifests.snapshot_file import SnapshotFile
from kubestow.manifests.warnings import Warnings

_AT_ONCE = 4
_FURTHER_KINDS = [kind for kind in read_by(ReadBy.PLANNER) if kind not in (kinds.NODE, kinds.POD)]


def list_cluster(login: Login, progress: Callable[[int], None] | None = None) -> SnapshotFile:
    """Raises KubeError, also if nodes or pods are forbidden. `progress` is told the objects read so far."""
    return asyncio.run(_Listing(progress).run(login))


class _Listing:
    def __init__(self, progress: Callable[[int], None] | None) -> None:
        self._progress = progress
        self._count = 0
        self._turns = asyncio.Semaphore(_AT_ONCE)
        self._notes = {kind: Warnings() for kind in (kinds.NODE, kinds.POD, *_FURTHER_KINDS)}
        self._objects: dict[Kind[Object], list[Object]] = {}
        self._gaps: dict[Kind[Object], str] = {}

    async def run(self, login: Login) -> SnapshotFile:
        time = timestamp()
        async with Client(login) as client:
            await self._list(client, kinds.NODE)
            # Pods come last: a report that knows a pod too few is allowed for, and so is a workload that has one more.
            reads = [self._try(client, kind) for kind in _FURTHER_KINDS]
            for error in filter(None, await asyncio.gather(*reads, return_exceptions=True)):
                raise error
            await self._list(client, kinds.POD)
        gaps = Warnings()
        for kind in _FURTHER_KINDS:
            if kind in self._gaps and kind.if_missing:
                gaps.add(f"{self._gaps[kind]}, so {kind.if_missing}", str(_resource(kind, "v1")))
        warnings = [line for notes in (gaps, *self._notes.values()) for line in notes.lines()]
        return SnapshotFile(time, [(n, each) for n in self._notes for each in self._objects.get(n, ())], warnings)

    async def _try(self, client: Client, kind: Kind[Object]) -> None:
        try:
            async with self._turns:
                await self._list(client, kind)
        except Forbidden:
            self._gaps[kind] = "listing is forbidden"
        except NotFound:
            if kind is not kinds.DEVICE_TAINT_RULE:  # an alpha kind that few servers have, and then nothing is missed
                self._gaps[kind] = "not installed in the cluster"

    async def _list(self, client: Client, kind: Kind[Object]) -> None:
        """In the newest version that the server has."""
        *newer, oldest = kind.versions
        for version in newer:
            try:
                return await self._list_version(client, kind, version)
            except NotFound:
                continue
        return await self._list_version(client, kind, oldest)

    async def _list_version(self, client: Client, kind: Kind[Object], version: str) -> None:
        resource, notes = _resource(kind, version), self._notes[kind]
        decoder, head = Decoder(notes), {"apiVersion": resource.api_version, "kind": kind.name}

        def decode(item: Raw) -> Object | None:
            self._count += 1
            if self._progress and self._count % 100 == 0:
                self._progress(self._count)
            found = None
            try:
                [(_, found)] = decoder.objects([(item, "", head)], "the cluster")
                check_stored(found)
            except (Unreadable, InvalidObject) as error:
                # One tenant's odd object must not stop everybody's plans.
                subject = f"{kind.name} {found.key}: " if found else ""
                notes.add("left out, as it cannot be read", printable(f"{subject}{error}"))
                return None
            return with_needed_only(found)

        self._objects[kind] = [each for each in await client.list(resource, decode) if each]


def _resource(kind: Kind[Object], version: str) -> Resource:
    return Resource(kind.api_version_of(version), kind.name, kind.plural)
