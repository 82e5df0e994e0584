"""Reading a cluster once, for the planner. It only ever lists."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial

from msgspec import Raw

from kubestow.api.ignored import Ignored
from kubestow.api.kind import Kind, ReadBy
from kubestow.api.kinds import NODE, POD
from kubestow.api.meta import Object
from kubestow.api.text import printable
from kubestow.kube.client import Client
from kubestow.kube.errors import Forbidden, NotFound
from kubestow.kube.events import timestamp
from kubestow.kube.login import Login
from kubestow.kube.resources import Resource
from kubestow.live.server_version import server_version
from kubestow.live.versions import in_served_version, resources_of
from kubestow.manifests.annotations import KEPT, pruned
from kubestow.manifests.apiserver.validation import InvalidObject, check_stored
from kubestow.manifests.decode.decoder import Decoder
from kubestow.manifests.read.documents import Unreadable
from kubestow.manifests.registry import Registry
from kubestow.manifests.snapshot_file import SnapshotFile
from kubestow.manifests.warnings import Warnings

_CONCURRENT_LISTS = 4
_FORBIDDEN = "listing is forbidden"


def list_cluster(
    login: Login,
    progress: Callable[[int], None] | None = None,
    *,
    annotations: Iterable[str] = (),
    kinds: Iterable[Kind[Object]] = (),
) -> SnapshotFile:
    """Raises KubeError, also if nodes or pods are forbidden. `progress` is told the objects read so far.

    `annotations` are kept and `kinds` are listed besides those that kubestow itself reads.
    """
    return asyncio.run(_Listing(progress, KEPT.union(annotations), tuple(kinds)).run(login))


class _Listing:
    def __init__(
        self, progress: Callable[[int], None] | None, annotations: frozenset[str], further: tuple[Kind[Object], ...]
    ) -> None:
        self._annotations = annotations
        self._further = further
        self._registry = Registry(further)
        self._optional = [
            kind
            for kind in self._registry.kinds.values()
            if (ReadBy.PLANNER in kind.read_by or kind in further) and kind not in (NODE, POD)
        ]
        self._progress = progress
        self._count = 0
        self._semaphore = asyncio.Semaphore(_CONCURRENT_LISTS)
        self._warnings = {kind: Warnings() for kind in (NODE, POD, *self._optional)}
        self._objects: dict[Kind[Object], list[Object]] = {}
        self._gaps: dict[Kind[Object], str] = {}

    async def run(self, login: Login) -> SnapshotFile:
        time = timestamp()
        async with Client(login) as client:
            await self._list(client, NODE)
            version = await server_version(client)
            # Pods come last: the engine allows for a pod that its topology report or its workload does not know yet.
            reads = [self._try(client, kind) for kind in self._optional]
            for error in filter(None, await asyncio.gather(*reads, return_exceptions=True)):
                raise error
            await self._list(client, POD)
        gaps = Warnings()
        for kind in self._optional:
            if kind in self._gaps and kind.if_missing:
                gaps.add(f"{self._gaps[kind]}, so {kind.if_missing}", str(resources_of(kind)[0]))
        lines = [line for each in (gaps, *self._warnings.values()) for line in each.lines()]
        objects = [(kind, each) for kind in self._warnings for each in self._objects.get(kind, ())]
        return SnapshotFile(time, objects, lines, self._annotations, self._further, version, self._ignored())

    def _ignored(self) -> tuple[Ignored, ...]:
        """What could not be read or listed, and the controllers that only their pods tell of."""
        ignored = [each for warnings in self._warnings.values() for each in warnings.ignored()]
        ignored += [
            Ignored(kind.api_version, kind.name, 0, kind in self._registry.adapters, _FORBIDDEN)
            for kind in self._optional
            if self._gaps.get(kind) == _FORBIDDEN
        ]
        read = {kind.qualified_name for kind in self._registry.kinds.values()}
        owners = {
            (owner.api_version, owner.kind, each.namespace, owner.name)
            for kind in (POD, *self._registry.adapters)
            for each in self._objects.get(kind, ())
            if (owner := each.metadata.controller) and owner.qualified_kind not in read
        }
        counts = Counter(owner[:2] for owner in sorted(owners))
        reason = "only the pods that exist are counted"
        return (*ignored, *(Ignored(*kind, count, True, reason) for kind, count in counts.items()))

    async def _try(self, client: Client, kind: Kind[Object]) -> None:
        try:
            async with self._semaphore:
                await self._list(client, kind)
        except Forbidden:
            self._gaps[kind] = _FORBIDDEN
        except NotFound:
            if not kind.alpha:
                self._gaps[kind] = "not installed in the cluster"

    async def _list(self, client: Client, kind: Kind[Object]) -> None:
        await in_served_version(kind, partial(self._list_in, client, kind))

    async def _list_in(self, client: Client, kind: Kind[Object], resource: Resource) -> None:
        warnings = self._warnings[kind]
        decoder, head = Decoder(warnings, self._registry), {"apiVersion": resource.api_version, "kind": kind.name}

        def decode(item: Raw) -> Object | None:
            self._count += 1
            if self._progress and self._count % 100 == 0:
                self._progress(self._count)
            found = None
            try:
                [(_, found)] = decoder.objects([(item, "", head)], "the cluster")
                check_stored(found)
            except (Unreadable, InvalidObject) as error:
                # One undecodable object must not make the whole cluster unreadable.
                subject = f"{kind.name} {found.key}: " if found else ""
                warnings.add("left out, as it cannot be read", printable(f"{subject}{error}"))
                makes_pods = kind is POD or kind in self._registry.adapters
                warnings.ignore(Ignored(kind.api_version, kind.name, 1, makes_pods, "cannot be read", blocking=True))
                return None
            return pruned(found, self._annotations)

        self._objects[kind] = [each for each in await client.list(resource, decode) if each]
