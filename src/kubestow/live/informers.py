"""Informers over many kinds, behind one view that changes only when its reader calls `apply`."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import NamedTuple, NoReturn, TypeVar, cast

from kubestow.api import kinds
from kubestow.api.cluster import Cluster
from kubestow.api.daemons import DaemonSet
from kubestow.api.gangs.membership import succeeded_members
from kubestow.api.kind import Kind
from kubestow.api.kubelet_rejection import is_rejected
from kubestow.api.meta import Object
from kubestow.api.node import Node
from kubestow.api.policy import Controller
from kubestow.api.versions import Version, newest_version
from kubestow.kube.client import Client
from kubestow.kube.informer import Informer
from kubestow.kube.resources import Resource
from kubestow.live.decoding import Decoding
from kubestow.live.server_version import VersionPoller
from kubestow.live.versions import in_served_version, resources_of
from kubestow.manifests.apiserver.admission import Admission
from kubestow.manifests.apiserver.store import Store
from kubestow.manifests.apiserver.validation import InvalidObject
from kubestow.manifests.registry import Registry
from kubestow.manifests.warnings import Warnings

T = TypeVar("T", bound=Object)

_ADMISSION_KINDS: tuple[Kind[Object], ...] = (
    kinds.NAMESPACE,
    kinds.NODE,
    kinds.LIMIT_RANGE,
    kinds.PRIORITY_CLASS,
    kinds.RUNTIME_CLASS,
)


class Change(NamedTuple):
    """An add has no `old` and a delete no `new`. An object recreated under its old name is one of each."""

    kind: Kind[Object]
    old: Object | None
    new: Object | None


class _KindInformer(Informer[Object]):
    """Watches one kind, in the newest of its versions that the server has."""

    def __init__(
        self, client: Client, kind: Kind[Object], on_change: Callable[[Object | None, Object | None], object]
    ) -> None:
        self._kind = kind
        decode = Decoding(kind)
        super().__init__(
            client,
            resources_of(kind)[0],
            lambda raw: decode(raw, self.resource.api_version.rpartition("/")[2]),
            on_change=on_change,
            optional=kind.optional,
        )

    async def _list(self) -> str:
        return await in_served_version(self._kind, self._list_in)

    async def _list_in(self, resource: Resource) -> str:
        self.resource = resource
        return await super()._list()


class LiveCache:
    """Changes wait in a queue until `apply`.

    Optional kinds count as empty until they are installed. Call the methods on the event loop's
    thread; a Cluster, once made, can go to any other.
    """

    def __init__(
        self,
        client: Client,
        watched: Iterable[Kind[Object]],
        version: Version | None = None,
        feature_gates: Mapping[str, bool] | None = None,
    ) -> None:
        self._poller = VersionPoller(client, version, self._newest_kubelet)
        self.feature_gates = dict(feature_gates or {})
        self._informers = {kind: _KindInformer(client, kind, partial(self._enqueue, kind)) for kind in watched}
        self._tables: defaultdict[Kind[Object], dict[str, Object]] = defaultdict(dict)
        self._controller_kinds = Registry().controller_kinds
        self._queue: list[Change] = []
        self._waiting = asyncio.Event()

    async def run(self) -> NoReturn:
        """Watch until cancelled."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._poll_version())
            for informer in self._informers.values():
                tasks.create_task(informer.run())
        raise AssertionError("an informer has ended")

    @property
    def version(self) -> Version | None:
        """The control plane's: as given, else as the server tells it, else that of the newest kubelet."""
        return self._poller.version

    @property
    def in_sync(self) -> bool:
        """Whether the applied and the queued changes together are the server's state, but for the watches' delay."""
        return all(informer.in_sync for informer in self._informers.values())

    @property
    def out_of_sync(self) -> dict[str, str]:
        """The kinds that are not in sync, each with the reason."""
        return {kind.name: str(each.error or "listing") for kind, each in self._informers.items() if not each.in_sync}

    @property
    def unreadable(self) -> dict[str, str]:
        """Why objects could not be decoded, by `Kind namespace/name`. Each keeps its last readable version, if any."""
        return {
            f"{kind.name} {key}": why for kind, each in self._informers.items() for key, why in each.unreadable.items()
        }

    def resource(self, kind: Kind[Object]) -> Resource:
        """Where the kind is served, in the version that is watched."""
        return self._informers[kind].resource

    async def synced(self) -> None:
        await self._poller.polled.wait()
        while not self.in_sync:
            for informer in self._informers.values():
                await informer.synced()

    async def changed(self) -> None:
        """Return as soon as there is something to apply."""
        await self._waiting.wait()

    def apply(self) -> list[Change]:
        """Bring the view up to date, and return what changed, in the order in which it was received."""
        changes, self._queue = self._queue, []
        self._waiting.clear()
        for kind, old, new in changes:
            if new is not None:
                self._tables[kind][new.key] = new
            elif old is not None:
                del self._tables[kind][old.key]
        return changes

    def objects(self, kind: Kind[T]) -> Mapping[str, T]:
        """One kind by `key`, as of the last `apply`, finished pods included. The map follows later calls."""
        assert kind not in self._controller_kinds
        return cast(Mapping[str, T], self._tables[kind])

    def cluster(self) -> Cluster:
        """The stored objects as of the last `apply`. No pods are made for workloads that lack some."""
        cluster, warnings = Cluster(version=self.version, feature_gates=self.feature_gates), Warnings()
        for kind in self._informers:
            if kind in self._controller_kinds:
                cluster.replicating_kinds |= {kind.qualified_name}
                cluster.controllers.update(cast(dict[str, Controller], self._tables[kind]))
            elif kind.field or kind not in kinds.BUILT_IN:
                cluster.objects(kind).update(self._tables[kind])
        for key, pod in self.objects(kinds.POD).items():
            if is_rejected(pod):
                cluster.rejected[key] = pod
            if pod.finished:
                continue
            if pod.spec.node_name:
                cluster.bound[key] = pod
            elif not pod.terminating:
                cluster.pending[key] = pod
        cluster.succeeded_members = succeeded_members(self.objects(kinds.POD).values(), cluster)
        cluster.daemon_sets = self._daemon_sets(cluster, warnings)
        for subject, why in self.unreadable.items():
            warnings.add(f"cannot be read: {why}", subject)
        cluster.warnings = warnings.lines()
        return cluster

    def admission(self, cluster: Cluster, warnings: Warnings) -> Admission:
        """What the server does to a new pod. A template alone has had no defaults."""
        store = Store()
        for kind in _ADMISSION_KINDS:
            for each in self._tables[kind].values():
                store.put(kind, each, "the cluster")
        return Admission(store, warnings, cluster)

    def _daemon_sets(self, cluster: Cluster, warnings: Warnings) -> dict[str, DaemonSet]:
        """Each with the template as the server would store a pod of it."""
        admission, found = self.admission(cluster, warnings), {}
        for key, daemon_set in self.objects(kinds.DAEMON_SET).items():
            if daemon_set.metadata.deletion_timestamp:
                continue
            template = daemon_set.spec.template
            try:
                template = template.replace(spec=admission.of_template("DaemonSet", daemon_set, template))
            except InvalidObject as error:
                warnings.add(f"makes no pods, as the API server would reject them: {error}", f"DaemonSet {key}")
            else:
                found[key] = daemon_set.replace(spec=daemon_set.spec.replace(template=template))
        return found

    async def _poll_version(self) -> NoReturn:
        if nodes := self._informers.get(kinds.NODE):
            await nodes.synced()
        await self._poller.run()

    def _newest_kubelet(self) -> Version | None:
        nodes = self._informers[kinds.NODE].items.values() if kinds.NODE in self._informers else ()
        return newest_version(cast(Node, node).status.node_info.kubelet_version for node in nodes)

    def _enqueue(self, kind: Kind[Object], old: Object | None, new: Object | None) -> None:
        self._queue.append(Change(kind, old, new))
        self._waiting.set()
