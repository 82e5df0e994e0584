"""One long-lived Snapshot, kept in step with the cache and with what its owner has decided since."""

import time
from collections import defaultdict
from collections.abc import Callable
from enum import Flag, auto
from typing import Any, cast

from kubestow.api.crane import RESULT
from kubestow.api.dra import ResourceSlice
from kubestow.api.kinds import KINDS
from kubestow.api.meta import Object
from kubestow.api.node import Node
from kubestow.api.pod import Pod
from kubestow.api.topology import NodeResourceTopology
from kubestow.engine.framework.runtime import Framework
from kubestow.engine.plugins.kubelet_admission import admission
from kubestow.engine.snapshot import NodeInfo, PodInfo, Snapshot
from kubestow.live.assume_cache import ASSUMED_KINDS, AssumeCache, Reservation
from kubestow.live.decoding import CONTROLLER_KINDS
from kubestow.live.informers import Change, LiveCache
from kubestow.live.node_topology import TopologyRules
from kubestow.live.topology_cache import TopologyCache


class ClusterEvent(Flag):
    """What has happened that may let a waiting pod in."""

    NONE = 0
    ROOM = auto()
    NEIGHBOURS = auto()
    TOPOLOGY = auto()
    DEVICES = auto()
    STORAGE = auto()


# What plugins read of these kinds, where that is less than all. Other changes must not void their caches.
_READ: dict[str, Callable[[Any], object]] = {
    "Namespace": lambda namespace: namespace.labels,
    "Service": lambda service: service.spec,
    "PodDisruptionBudget": lambda budget: True,
    **dict.fromkeys(CONTROLLER_KINDS, lambda controller: controller.selector),
}
_NEWS_OF_GROUP = {"resource.k8s.io": ClusterEvent.DEVICES, "storage.k8s.io": ClusterEvent.STORAGE}
_NEWS_OF_KIND = {
    "PersistentVolume": ClusterEvent.STORAGE,
    "PersistentVolumeClaim": ClusterEvent.STORAGE,
    "CraneTopology": ClusterEvent.ROOM,
}


class SchedulerCache:
    """Its methods are for between cycles."""

    def __init__(self, cache: LiveCache, rules: TopologyRules, clock: Callable[[], float] = time.time) -> None:
        self.cache = cache
        self.snapshot = Snapshot()
        self.topology_cache = TopologyCache(self.snapshot, rules, clock)
        self.assume_cache = AssumeCache(cache, self.snapshot)
        self._events = ClusterEvent.NONE
        self._slices: defaultdict[str, dict[str, ResourceSlice]] = defaultdict(dict)
        self._new_slices: set[str] = set()
        self._nominations: dict[str, str] = {}
        """By UID: our own, which the pods' status follows with a delay."""

    def update(self, changes: list[Change]) -> None:
        """Follow what the cache's `apply` has just returned."""
        for kind, old, new in changes:
            if kind == "Pod":
                self._pod(cast(Pod | None, old), cast(Pod | None, new))
            elif kind == "Node":
                self._node(cast(Node | None, old), cast(Node | None, new))
            elif kind == "NodeResourceTopology":
                self.topology_cache.set_topology(cast(Object, new or old).name, cast(NodeResourceTopology | None, new))
            else:
                self._other(kind, old, new)
        for name in self._new_slices:
            if not name or name in self.snapshot.rows:
                self.snapshot.set_slices(name, self._slices_of(name))
        self._new_slices.clear()
        self.settle()

    def settle(self) -> None:
        if self.topology_cache.settle():
            self._events |= ClusterEvent.TOPOLOGY

    def expire(self) -> list[Pod]:
        """Let go of what the watch should have confirmed by now. Call it only in sync. Returns the freed pods."""
        pods = [each.pod for each in self.topology_cache.expired()]
        for pod in pods:
            self.forget(pod.metadata.uid)
        if self.assume_cache.expire(self.topology_cache.clock()):
            self._events |= ClusterEvent.DEVICES
        self.topology_cache.mark_due()
        self.settle()
        return pods

    def take_events(self) -> ClusterEvent:
        events, self._events = self._events, ClusterEvent.NONE
        return events

    def pending(self, pod: Pod) -> PodInfo:
        """A pod that is about to be placed."""
        return self.snapshot.pod_info(self._as_nominated(pod))

    def nominate(self, pod: Pod, node: str) -> None:
        """Keep room on the node for the pod; with an empty name, no longer."""
        self._nominations[pod.metadata.uid] = node
        self._show_nomination(pod)

    def assume(self, pod: PodInfo, node: str, framework: Framework) -> Reservation:
        """Reserve the node and all else for the pod. If a plugin raises, nothing has changed."""
        snapshot = self.snapshot
        _, numa = admission(pod, snapshot, snapshot.rows[node])
        framework.bind(pod, node, snapshot)
        seated = snapshot.node(node).by_key[pod.key]
        self.topology_cache.assume(seated.pod, node, numa)
        self.topology_cache.settle()
        self._events |= ClusterEvent.NEIGHBOURS
        return self.assume_cache.make(seated)

    def forget(self, uid: str) -> None:
        """Give back all that `assume` took. Safe to repeat."""
        if assumption := self.topology_cache.forget(uid):
            self._remove_pod(assumption.pod)
            self.assume_cache.end(uid, self.topology_cache.clock(), bound=False)
            self.settle()

    def _pod(self, old: Pod | None, new: Pod | None) -> None:
        pod = cast(Pod, new or old)
        uid = pod.metadata.uid
        if new and not new.spec.node_name:
            if not self.topology_cache.lookup(uid):
                self._show_nomination(new)
            return
        self._nominations.pop(uid, None)
        if self.snapshot.nominated.pop(pod.key, None):
            self._events |= ClusterEvent.ROOM
        if assumption := self.topology_cache.lookup(uid):
            if new and new.spec.node_name != assumption.pod.spec.node_name:
                self.forget(uid)
            else:
                self.topology_cache.confirm(uid)
                self.assume_cache.end(uid, self.topology_cache.clock(), bound=new is not None)
                old = assumption.pod
        if old and not old.spec.node_name:
            old = None
        if new:
            self.topology_cache.put(new)
        elif old:
            self.topology_cache.drop(old)
        if old and new and not new.finished and pod.key in self.snapshot.pod_rows:
            if _read_of_pod(old) != _read_of_pod(new):
                before = self.snapshot.remove_pod(pod.key, keep_claims=True)
                self._add_pod(new)
                rezoned = old.metadata.annotations.get(RESULT) != new.metadata.annotations.get(RESULT)
                if rezoned or before.resources.requests != PodInfo(new).resources.requests:
                    self._events |= ClusterEvent.ROOM
            return
        if old:
            self._remove_pod(old)
        if new:
            self._add_pod(new)

    def _add_pod(self, pod: Pod) -> None:
        # Without its claims: what they hold is for the stored claims to say.
        if not pod.finished and pod.spec.node_name in self.snapshot.rows:
            self.snapshot.add_pod(PodInfo(pod), pod.spec.node_name)
            self._events |= ClusterEvent.NEIGHBOURS

    def _remove_pod(self, pod: Pod) -> None:
        if pod.key in self.snapshot.pod_rows:
            self.snapshot.remove_pod(pod.key, keep_claims=True)
            self._events |= ClusterEvent.ROOM

    def _as_nominated(self, pod: Pod) -> Pod:
        node = self._nominations.get(pod.metadata.uid, pod.status.nominated_node_name)
        if node == pod.status.nominated_node_name:
            return pod
        return pod.replace(status=pod.status.replace(nominated_node_name=node))

    def _show_nomination(self, pod: Pod) -> None:
        before, pod = self.snapshot.nominated.pop(pod.key, None), self._as_nominated(pod)
        node = "" if pod.terminating or pod.finished else pod.status.nominated_node_name
        if node:
            self.snapshot.nominated[pod.key] = PodInfo(pod)
        if before and before.pod.status.nominated_node_name != node:
            self._events |= ClusterEvent.ROOM

    def _node(self, old: Node | None, new: Node | None) -> None:
        snapshot, name = self.snapshot, cast(Node, new or old).name
        if old and new and _read_of_node(old) == _read_of_node(new):
            snapshot.node(name).node = new
            return
        self.topology_cache.set_node(name, new)
        self._events |= ClusterEvent.ROOM
        if old and new:
            snapshot.set_node(new)
        elif new:
            snapshot.add_node(NodeInfo(new, self._slices_of(name)))
            for pod in self.topology_cache.books[name].pods.values():
                self._add_pod(pod)
        else:
            for info in snapshot.node(name).pods:
                self._remove_pod(info.pod)
            snapshot.remove_node(name)

    def _other(self, kind: str, old: Object | None, new: Object | None) -> None:
        key, events = cast(Object, new or old).key, _NEWS_OF_KIND.get(kind) or _NEWS_OF_GROUP.get(KINDS[kind].group)
        if kind in ASSUMED_KINDS:
            self.assume_cache.show(kind, key)
        elif kind == "ResourceSlice":
            if isinstance(old, ResourceSlice):
                del self._slices[old.spec.node_name][key]
                self._new_slices.add(old.spec.node_name)
            if isinstance(new, ResourceSlice):
                self._slices[new.spec.node_name][key] = new
                self._new_slices.add(new.spec.node_name)
        else:
            table = "controllers" if kind in CONTROLLER_KINDS else KINDS[kind].field
            self.snapshot.journal.put(getattr(self.snapshot.cluster, table), key, new)
            if old and new and kind in _READ and _READ[kind](old) == _READ[kind](new):
                return
            self.snapshot.forget(table)
        self._events |= events or ClusterEvent.NEIGHBOURS

    def _slices_of(self, node: str) -> list[ResourceSlice]:
        if not self._slices[node]:
            del self._slices[node]
            return []
        return [each for _, each in sorted(self._slices[node].items())]


def _read_of_pod(pod: Pod) -> object:
    status = pod.status
    ending = pod.terminating and (True, status.conditions)
    containers = status.container_statuses, status.init_container_statuses
    return pod.labels, pod.spec, ending, status.start_time, containers, pod.metadata.annotations.get(RESULT)


def _read_of_node(node: Node) -> object:
    return node.labels, node.spec, node.allocatable, node.status.images
