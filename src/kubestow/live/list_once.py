"""Reading a cluster once, for the planner. It only ever lists."""

import asyncio
from collections.abc import Callable

from msgspec import Raw

from kubestow.api.kinds import KINDS, Kind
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
from kubestow.manifests.snapshot_file import SnapshotFile
from kubestow.manifests.warnings import Warnings

_AT_ONCE = 4
_CRANE = "CraneTopology"
"""Only a plugin that is off by default misses this kind, and that plugin says so itself."""

_WITHOUT = {
    "placements are judged by node totals alone, without NUMA": ["NodeResourceTopology"],
    "only node groups from files or --infer-groups can grow": ["NodeGroup"],
    "namespace selectors see only the namespaces' names": ["Namespace"],
    "pods are not spread by their Service": ["Service"],
    "evictions and preemption disregard disruption budgets": ["PodDisruptionBudget"],
    "their missing pods are not planned, and a changed template is judged by the running pods": [
        *("Deployment", "ReplicaSet", "StatefulSet", "ReplicationController", "Job"),
    ],
    "new nodes get only the DaemonSet pods that their group's members show": ["DaemonSet"],
    "new pods get no default requests or limits": ["LimitRange"],
    "quotas are not checked": ["ResourceQuota"],
    "new pods get a priority only from running pods of their class": ["PriorityClass"],
    "new pods get no overhead or node selector from their runtime": ["RuntimeClass"],
    "pods that claim DRA devices cannot be judged": [
        *("DeviceClass", "ResourceSlice", "ResourceClaim", "ResourceClaimTemplate"),
    ],
    "devices that a rule has tainted count as usable": ["DeviceTaintRule"],
    "pods with persistent volumes cannot be judged": ["PersistentVolume", "PersistentVolumeClaim", "StorageClass"],
    "attach limits and storage capacity are not fully checked": [
        *("VolumeAttachment", "CSIStorageCapacity", "CSINode", "CSIDriver"),
    ],
}
OPTIONAL_KINDS = {kind: lack for lack, kinds in _WITHOUT.items() for kind in kinds}
"""Each with what an answer lacks without it. CronJobs are not read: a run that has not begun waits for nothing."""


def list_cluster(login: Login, progress: Callable[[int], None] | None = None) -> SnapshotFile:
    """Raises KubeError, also if nodes or pods are forbidden. `progress` is told the objects read so far."""
    return asyncio.run(_Listing(progress).run(login))


class _Listing:
    def __init__(self, progress: Callable[[int], None] | None) -> None:
        self._progress = progress
        self._count = 0
        self._turns = asyncio.Semaphore(_AT_ONCE)
        self._notes = {name: Warnings() for name in ("Node", "Pod", *OPTIONAL_KINDS, _CRANE)}
        self._objects: dict[str, list[Object]] = {}
        self._gaps: dict[str, str] = {}

    async def run(self, login: Login) -> SnapshotFile:
        time = timestamp()
        async with Client(login) as client:
            await self._list(client, KINDS["Node"])
            # Pods come last: a report that knows a pod too few is allowed for, and so is a workload that has one more.
            reads = [self._try(client, KINDS[name]) for name in (*OPTIONAL_KINDS, _CRANE)]
            for error in filter(None, await asyncio.gather(*reads, return_exceptions=True)):
                raise error
            await self._list(client, KINDS["Pod"])
        gaps = Warnings()
        for name in filter(self._gaps.__contains__, OPTIONAL_KINDS):
            gaps.add(f"{self._gaps[name]}, so {OPTIONAL_KINDS[name]}", str(_resource(KINDS[name], "v1")))
        warnings = [line for notes in (gaps, *self._notes.values()) for line in notes.lines()]
        return SnapshotFile(
            time, [(KINDS[n], each) for n in self._notes for each in self._objects.get(n, ())], warnings
        )

    async def _try(self, client: Client, kind: Kind) -> None:
        try:
            async with self._turns:
                await self._list(client, kind)
        except Forbidden:
            self._gaps[kind.name] = "listing is forbidden"
        except NotFound:
            if kind.name != "DeviceTaintRule":  # an alpha kind that few servers have, and then nothing is missed
                self._gaps[kind.name] = "not installed in the cluster"

    async def _list(self, client: Client, kind: Kind) -> None:
        """In the newest version that the server has."""
        *newer, oldest = kind.versions
        for version in newer:
            try:
                return await self._list_version(client, kind, version)
            except NotFound:
                continue
        return await self._list_version(client, kind, oldest)

    async def _list_version(self, client: Client, kind: Kind, version: str) -> None:
        resource, notes = _resource(kind, version), self._notes[kind.name]
        decoder, head = Decoder(notes), {"apiVersion": resource.api_version, "kind": kind.written}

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

        self._objects[kind.name] = [each for each in await client.list(resource, decode) if each]


def _resource(kind: Kind, version: str) -> Resource:
    return Resource(kind.api_version_of(version), kind.written, kind.plural)
