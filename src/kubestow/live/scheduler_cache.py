"""One long-lived Snapshot, kept in step with the informers and with what the scheduler has decided since.

It does the job of kube-scheduler's pkg/scheduler/backend/cache. A pod is in one of these states:

                 assume                        the watch shows it bound
    Pending ----------------> Assumed ------------------------------------> Bound
     ^   |                       |                                          ^   |
     |   |                       | forget: the bind failed, another         |   | it finishes,
     +---|-----------------------+ node got it, or the assumption expired   |   | or is deleted
         |                                                                  |   v
         +------------------- another scheduler binds it -------------------+  Gone

A Pending pod is in the snapshot only as a nominated pod. An Assumed or Bound one is on its node. The claims and volumes
of an Assumed pod are in the `AssumeCache`. Whether the node's topology report covers a pod yet is a further question,
which `node_topology` answers.
"""

import gc
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from enum import Flag, auto
from typing import Any, cast

from kubestow.api import kinds
from kubestow.api.cluster import Cluster
from kubestow.api.dra import ResourceSlice
from kubestow.api.gangs.kinds import COMPOSITE_POD_GROUP, GROUP_KINDS, TOPOLOGY_KINDS
from kubestow.api.kind import Kind
from kubestow.api.meta import Object
from kubestow.api.node import Node
from kubestow.api.pod import Pod
from kubestow.api.policy import Controller
from kubestow.api.resources import is_resize_infeasible, pod_requests
from kubestow.api.topology import NodeResourceTopology
from kubestow.api.versions import Version
from kubestow.engine.scheduling.cycle import ScheduleResult
from kubestow.engine.snapshot import NodeInfo, PodInfo, Snapshot
from kubestow.engine.snapshot.pod_resources import forget_pod_resources
from kubestow.live.assume_cache import ASSUMED_KINDS, AssumeCache, Reservation
from kubestow.live.decoding import CONTROLLER_KINDS
from kubestow.live.informers import Change, LiveCache
from kubestow.live.node_topology import TopologyRules
from kubestow.live.topology_cache import TopologyCache

log = logging.getLogger(__name__)

_DELETIONS_BEFORE_COMPACTING = 2000
"""Or as many as there are pods on nodes, so that the work of indexing them anew is constant for each deletion."""


class ClusterEvent(Flag):
    """What has happened that may make a pending pod schedulable."""

    NONE = 0
    NODE_RESOURCES = auto()
    ASSIGNED_POD = auto()
    TOPOLOGY = auto()
    DEVICES = auto()
    STORAGE = auto()


# What plugins read of these kinds, where that is less than all. Other changes must not invalidate their caches.
_READ: dict[Kind[Object], Callable[[Any], object]] = {
    kinds.NAMESPACE: lambda namespace: namespace.labels,
    kinds.SERVICE: lambda service: service.spec,
    kinds.POD_DISRUPTION_BUDGET: lambda budget: budget.spec.selector,
    COMPOSITE_POD_GROUP: lambda group: group.spec,
    **dict.fromkeys(CONTROLLER_KINDS, lambda controller: controller.selector),
}


class SchedulerCache:
    """Its methods are for between cycles. `annotations` are those that plugins read."""

    def __init__(
        self,
        informers: LiveCache,
        rules: TopologyRules,
        clock: Callable[[], float] = time.time,
        annotations: Sequence[str] = (),
    ) -> None:
        self._informers = informers
        self._annotations = annotations
        self.snapshot = Snapshot(Cluster(feature_gates=informers.feature_gates))
        self.topology_cache = TopologyCache(self.snapshot, rules, clock)
        self.assume_cache = AssumeCache(informers, self.snapshot)
        self._events = ClusterEvent.NONE
        self._slices: defaultdict[str, dict[str, ResourceSlice]] = defaultdict(dict)
        self._new_slices: set[str] = set()
        self._deletions = 0
        self._nominations: dict[str, str] = {}
        """By UID: our own, which the pods' status follows with a delay."""

    def update(self, changes: list[Change]) -> None:
        """Follow what the informers' `apply` has just returned."""
        for kind, old, new in changes:
            try:
                self._apply(kind, old, new)
            except Exception:  # one strange object must not stop the role
                log.exception(
                    "Cannot follow a change", extra={"kind": kind.name, "object": cast(Object, new or old).key}
                )
                self.snapshot.invalidate()  # some trackers have seen it, and others not
        for name in self._new_slices:
            if not name or name in self.snapshot.rows:
                self.snapshot.set_slices(name, self._slices_of(name))
        self._new_slices.clear()
        self.reconcile()
        if self._deletions >= max(_DELETIONS_BEFORE_COMPACTING, len(self.snapshot.pod_rows)):
            self.compact()

    def compact(self) -> None:
        """Free what indexes and caches keep of the pods that are gone."""
        self._deletions = 0
        self.snapshot.invalidate()
        forget_pod_resources()
        gc.collect()  # the indexes have reference cycles, and a role's full collections are hours apart

    def set_version(self, version: Version | None) -> None:
        """Under other rules, any pending pod may have become schedulable."""
        if version != self.snapshot.cluster.version:
            self.snapshot.cluster.version = version
            self.snapshot.invalidate()
            self._events = ~ClusterEvent.NONE

    def reconcile(self) -> None:
        if self.topology_cache.reconcile():
            self._events |= ClusterEvent.TOPOLOGY

    def expire(self) -> list[Pod]:
        """Forget what the watch should have confirmed by now, and return those pods. Call it only in sync."""
        pods = [each.pod for each in self.topology_cache.expired()]
        for pod in pods:
            self.forget(pod.metadata.uid)
        if self.assume_cache.expire(self.topology_cache.clock()):
            self._events |= ClusterEvent.DEVICES
        self.topology_cache.mark_due()
        self.reconcile()
        return pods

    def take_events(self) -> ClusterEvent:
        events, self._events = self._events, ClusterEvent.NONE
        return events

    def pending(self, pod: Pod) -> PodInfo:
        """A pod that is about to be placed."""
        return self.snapshot.pod_info(self._as_nominated(pod))

    def nominate(self, pod: Pod, node: str) -> None:
        """Set the pod's nominated node, or with an empty name clear it."""
        self._nominations[pod.metadata.uid] = node
        if not self.topology_cache.lookup(pod.metadata.uid):
            self._update_nomination(pod)

    def assume(self, result: ScheduleResult) -> Reservation:
        """The cycle has put the pod on its node in the snapshot. Keep it there until the watch shows it bound."""
        assert result.assignment
        self.topology_cache.assume(result.pod.pod, result.assignment.node, result.assignment.numa)
        self.topology_cache.reconcile()
        self._events |= ClusterEvent.ASSIGNED_POD
        return self.assume_cache.assume(result.pod)

    def assumed_pod(self, uid: str) -> Pod | None:
        """With its node, and the annotations that plugins gave it."""
        return assumption.pod if (assumption := self.topology_cache.lookup(uid)) else None

    def is_claim_assumed(self, key: str) -> bool:
        """Whether this scheduler has allocated the ResourceClaim, and the watch has yet to show that."""
        return self.assume_cache.is_assumed(kinds.RESOURCE_CLAIM, key)

    def expire_in(self, uid: str, seconds: float) -> None:
        """The bind is over, so the assumption can expire."""
        if assumption := self.topology_cache.lookup(uid):
            assumption.expires = self.topology_cache.clock() + seconds

    def forget(self, uid: str) -> None:
        """Undo an assumption, which brings back the pod's nomination. Safe to repeat."""
        if assumption := self.topology_cache.forget(uid):
            self.snapshot.reservations.unreserve(assumption.pod.key)
            self._remove_pod(assumption.pod)
            self.assume_cache.end(uid, self.topology_cache.clock(), bound=False)
            stored = self._informers.objects(kinds.POD).get(assumption.pod.key)
            if stored and stored.metadata.uid == uid and not stored.spec.node_name:
                self._update_nomination(stored)
            self.reconcile()

    def topology_version(self, node: str) -> str | None:
        """The resourceVersion of the node's NodeResourceTopology."""
        topology = self._informers.objects(kinds.NODE_RESOURCE_TOPOLOGY).get(node)
        return topology.metadata.resource_version if topology else None

    def set_distrusted(self, node: str, distrusted: bool) -> None:
        self.topology_cache.set_distrusted(node, distrusted)
        self.reconcile()

    def _apply(self, kind: Kind[Object], old: Object | None, new: Object | None) -> None:
        if kind is kinds.POD:
            self._pod(cast(Pod | None, old), cast(Pod | None, new))
        elif kind is kinds.NODE:
            self._node(cast(Node | None, old), cast(Node | None, new))
        elif kind is kinds.NODE_RESOURCE_TOPOLOGY:
            self.topology_cache.set_topology(cast(Object, new or old).name, cast(NodeResourceTopology | None, new))
        else:
            self._other(kind, old, new)

    def _pod(self, old: Pod | None, new: Pod | None) -> None:
        pod = cast(Pod, new or old)
        uid = pod.metadata.uid
        self._deletions += new is None
        if new and not new.spec.node_name:
            if not self.topology_cache.lookup(uid):
                self._update_nomination(new)
            return
        self._nominations.pop(uid, None)
        if self.snapshot.clear_nomination(pod.key):
            self._events |= ClusterEvent.NODE_RESOURCES
        if assumption := self.topology_cache.lookup(uid):
            if new and new.spec.node_name != assumption.pod.spec.node_name:
                self.forget(uid)
            else:
                self.topology_cache.confirm(uid)
                reservations = self.snapshot.reservations
                (reservations.confirm if new else reservations.unreserve)(pod.key)
                self.assume_cache.end(uid, self.topology_cache.clock(), bound=new is not None)
                old = assumption.pod
        if old and not old.spec.node_name:
            old = None
        if new:
            self.topology_cache.put(new)
        elif old:
            self.topology_cache.drop(old)
        if old and new and not new.finished and pod.key in self.snapshot.pod_rows:
            annotated = old.annotation_values(self._annotations) != new.annotation_values(self._annotations)
            if annotated or _read_of_pod(old) != _read_of_pod(new):
                before = self.snapshot.remove_pod(pod.key, keep_claims=True)
                self._add_pod(new)
                if annotated or before.resources.requests != pod_requests(new, features=self.snapshot.cluster.features):
                    self._events |= ClusterEvent.NODE_RESOURCES
            return
        if old:
            self._remove_pod(old)
        if new:
            self._add_pod(new)

    def _add_pod(self, pod: Pod) -> None:
        # Without its claims: the stored ResourceClaims say which devices are allocated.
        if not pod.finished and pod.spec.node_name in self.snapshot.rows:
            self.snapshot.add_pod(PodInfo(pod, (), self.snapshot.cluster.features), pod.spec.node_name)
            self._events |= ClusterEvent.ASSIGNED_POD

    def _remove_pod(self, pod: Pod) -> None:
        if pod.key in self.snapshot.pod_rows:
            self.snapshot.remove_pod(pod.key, keep_claims=True)
            self._events |= ClusterEvent.NODE_RESOURCES

    def _as_nominated(self, pod: Pod) -> Pod:
        node = self._nominations.get(pod.metadata.uid, pod.status.nominated_node_name)
        if node == pod.status.nominated_node_name:
            return pod
        return pod.replace(status=pod.status.replace(nominated_node_name=node))

    def _update_nomination(self, pod: Pod) -> None:
        before, pod = self.snapshot.clear_nomination(pod.key), self._as_nominated(pod)
        node = "" if pod.terminating or pod.finished else pod.status.nominated_node_name
        if node:
            self.snapshot.nominate(PodInfo(pod))
        if before and before.pod.status.nominated_node_name != node:
            self._events |= ClusterEvent.NODE_RESOURCES

    def _node(self, old: Node | None, new: Node | None) -> None:
        snapshot, name = self.snapshot, cast(Node, new or old).name
        if old and new and _read_of_node(old) == _read_of_node(new):
            snapshot.refresh_node(new)
            return
        self.topology_cache.set_node(name, new)
        self._events |= ClusterEvent.NODE_RESOURCES
        if old and new:
            snapshot.set_node(new)
        elif new:
            snapshot.add_node(NodeInfo(new, self._slices_of(name)))
            for pod in self.topology_cache.nodes[name].pods.values():
                self._add_pod(pod)
        else:
            for info in snapshot.node(name).pods:
                self._remove_pod(info.pod)
            snapshot.remove_node(name)

    def _other(self, kind: Kind[Object], old: Object | None, new: Object | None) -> None:
        key = cast(Object, new or old).key
        if kind in ASSUMED_KINDS:
            self.assume_cache.refresh(kind, key)
        elif kind is kinds.RESOURCE_SLICE:
            if isinstance(old, ResourceSlice):
                del self._slices[old.spec.node_name][key]
                self._new_slices.add(old.spec.node_name)
            if isinstance(new, ResourceSlice):
                self._slices[new.spec.node_name][key] = new
                self._new_slices.add(new.spec.node_name)
        else:
            if kind in CONTROLLER_KINDS:
                self.snapshot.put_controller(key, cast(Controller | None, new))
            else:
                self.snapshot.put_object(kind, key, new)
            if kind in GROUP_KINDS and kind is not COMPOSITE_POD_GROUP:  # each cycle of a gang reads them anew
                return
            if old and new and kind in _READ and _READ[kind](old) == _READ[kind](new):
                return
            if kind is kinds.SERVICE or kind in CONTROLLER_KINDS:
                self.snapshot.invalidate_selectors(kind)
            else:
                self.snapshot.invalidate(kind)
        self._events |= _event_of(kind)

    def _slices_of(self, node: str) -> list[ResourceSlice]:
        if not self._slices[node]:
            del self._slices[node]
            return []
        return [each for _, each in sorted(self._slices[node].items())]


def _event_of(kind: Kind[Object]) -> ClusterEvent:
    if kind.group == kinds.RESOURCE_CLAIM.group:
        return ClusterEvent.DEVICES
    if kind.group == kinds.STORAGE_CLASS.group or kind in ASSUMED_KINDS:
        return ClusterEvent.STORAGE
    return ClusterEvent.NODE_RESOURCES if kind.per_node or kind in TOPOLOGY_KINDS else ClusterEvent.ASSIGNED_POD


def _read_of_pod(pod: Pod) -> object:
    status = pod.status
    ending = pod.terminating and (True, status.conditions)
    resources = status.container_statuses, status.init_container_statuses, status.resources, status.allocated_resources
    return pod.labels, pod.spec, ending, status.start_time, resources, is_resize_infeasible(pod)


def _read_of_node(node: Node) -> object:
    return (
        node.labels,
        node.spec,
        node.allocatable,
        node.status.images,
        node.status.declared_features,
        node.kubelet_version,
    )
