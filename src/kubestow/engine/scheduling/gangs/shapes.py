"""Pods that all filters judge alike, and how many of them each node has room for."""

from collections.abc import Hashable, Sequence
from functools import cached_property, lru_cache, partial

import numpy as np

from kubestow.api.meta import signature
from kubestow.api.node import HOSTNAME
from kubestow.api.pod import PodSpec
from kubestow.engine.arrays import Integers, Mask
from kubestow.engine.framework.filter_result import FilterResult
from kubestow.engine.framework.interface import BuiltIn, Invalidates
from kubestow.engine.framework.prepared import PreparedFilter
from kubestow.engine.numa import NumaState, PodRequest, admit
from kubestow.engine.plugins.dynamic_resources import DynamicResources
from kubestow.engine.plugins.inter_pod_affinity import InterPodAffinity
from kubestow.engine.plugins.kubelet_admission import KubeletAdmission
from kubestow.engine.plugins.node_ports import NodePorts
from kubestow.engine.plugins.topology_spread import PodTopologySpread
from kubestow.engine.scheduling.cycle import SchedulingCycle
from kubestow.engine.scheduling.gangs.devices import DeviceRoom
from kubestow.engine.snapshot import PodInfo
from kubestow.engine.snapshot.node_index import NodeIndex
from kubestow.engine.snapshot.numa_states import ByState
from kubestow.engine.snapshot.pod_index import PodIndex, terms_of

_UNLIMITED = 1 << 20
_MOST_ADMISSIONS = 256


class MemberShape:
    """All is worked out from one of the pods that are not placed yet."""

    def __init__(self, pod: PodInfo, cycle: SchedulingCycle) -> None:
        self.pods: list[PodInfo] = []
        self.requests = pod.resources.requests
        self._cycle = cycle
        self._snapshot = cycle.handle.snapshot
        self._state: object = None
        self._admitted = ByState[NumaState | None](partial(_admitted, pod.resources.pod_request))
        self.filtered: FilterResult
        self.by_totals: Integers
        """The room if the kubelets were not asked."""
        self._room: Integers
        self.exact = False
        """Whether each node takes just its room, so that the pods need not be filtered one by one."""
        self.local = False
        """Whether a node's verdict depends on no other node's pods."""

    def room(self) -> Integers:
        """For each row, a number of these pods that it cannot exceed, in whatever order the gang's pods come."""
        snapshot = self._snapshot
        if (state := (snapshot.epoch, snapshot.selectors_epoch, snapshot.version)) != self._state:
            placed = snapshot.pod_rows
            self._measure(next((each for each in reversed(self.pods) if each.key not in placed), self.pods[0]))
            self._state = state
        return self._room

    def _measure(self, pod: PodInfo) -> None:
        snapshot = self._snapshot
        self.filtered = filtered = self._cycle.filter(pod)
        # Placing other members may open a node that these filters reject now.
        opening = {
            PodTopologySpread.name,
            *([InterPodAffinity.name] if pod.spec.affinity.pod_affinity.required else ()),
        }
        filters = [each for each in filtered.filters if each.plugin not in opening]
        self.local = len(filters) == len(filtered.filters) and not _has_users_plugins(self._cycle)
        self.exact = self.local and not snapshot.nominated and not pod.claims
        limits = [self._limit(each, pod) for each in filters if each.plugin != KubeletAdmission.name]
        asks_kubelet = len(limits) < len(filters)
        if asks_kubelet or len(filters) < len(filtered.filters):
            filtered = FilterResult(pod, snapshot, [each for each in filters if each.plugin != KubeletAdmission.name])
        room = filtered.feasible * _UNLIMITED
        for limit in limits:
            if limit is not None:
                room = np.minimum(room, limit)
        room = room.clip(0)
        if self.local and any(each.plugin == DynamicResources.name for each in filters):
            room = self._devices.limit(room)
        self.by_totals = self._room = room
        if asks_kubelet:
            rows, states = self._room.nonzero()[0], snapshot.numa_states
            self._room = self._room.copy()
            self._room[rows] = np.minimum(self._room[rows], self._admitted.of(states.states, states.numbers[rows]))
            self.exact &= self._room.max(initial=0) < _MOST_ADMISSIONS

    @cached_property
    def _devices(self) -> DeviceRoom:
        plugins = self._cycle.framework(self.pods[0]).plugins
        return DeviceRoom(
            next(each for each in plugins if isinstance(each, DynamicResources)), self.pods, self._snapshot
        )

    def _limit(self, prepared: PreparedFilter, pod: PodInfo) -> Integers | int | None:
        """What one filter allows on the nodes that it passes. It also notes whether that is the whole truth."""
        if prepared.plugin == NodePorts.name:
            return 1
        if prepared.plugin == InterPodAffinity.name:
            return self._anti_affinity_limit(pod)
        if (limit := prepared.filter.max_pods()) is not None:
            return limit if isinstance(limit, np.ndarray) else None
        self.exact = False
        if prepared.plugin == DynamicResources.name:
            claims = [claim.key for each in self.pods for claim in each.claims]
            self.local &= not self._snapshot.shared_slices and len(set(claims)) == len(claims)
        else:
            self.local &= prepared.filter.invalidates is Invalidates.NODE
        return None

    def _anti_affinity_limit(self, pod: PodInfo) -> Integers | None:
        limit = None
        for term in terms_of(pod) if pod.spec.affinity.pod_anti_affinity.required else ():
            if term.kind != "anti-affinity":
                continue
            index = self._snapshot.tracker(PodIndex)
            avoids_itself = index.selects([term.query], index.group(pod))
            if term.topology_key != HOSTNAME:
                self.local, self.exact = False, self.exact and not avoids_itself
            elif avoids_itself:
                limit = np.where(self._snapshot.tracker(NodeIndex).label(HOSTNAME).codes, 1, _UNLIMITED)
        return limit

    def room_in(self, nodes: Mask) -> int:
        return int(self.room()[nodes].sum())


@lru_cache(maxsize=1 << 14)
def _admitted(request: PodRequest | None, state: NumaState | None) -> int:
    """How many such pods a kubelet admits, one after another."""
    for count in range(_MOST_ADMISSIONS):
        if not (state and request):
            break
        if not (result := admit(state, request)).admitted:
            return count
        if result.state == state:
            break
        state = result.state
    return _UNLIMITED


def shapes_of(pods: Sequence[PodInfo], cycle: SchedulingCycle) -> dict[str, MemberShape]:
    """By pod key. Labels that no selector reads, such as a pod's index, do not tell pods apart."""
    handle, reads_all_labels = cycle.handle, _has_users_plugins(cycle)
    index = handle.snapshot.tracker(PodIndex)
    specs = {id(pod.spec): pod.spec for pod in pods}
    signatures = {number: _spec_key(spec) for number, spec in specs.items()}
    selected = sorted({key for spec in specs.values() for key in _selected_labels(spec)})
    shapes: dict[Hashable, MemberShape] = {}
    found = {}
    for pod in pods:
        key = (
            signatures[id(pod.spec)],
            pod.namespace,
            *(pod.labels.items() if reads_all_labels else map(pod.labels.get, selected)),
            *(term for term, _ in index.group(pod).selected_by),
            *pod.pod.annotation_values(handle.annotations),
            _claims_key(pod) if pod.spec.resource_claims else None,
        )
        if (shape := shapes.get(key)) is None:
            shape = shapes[key] = MemberShape(pod, cycle)
        shape.pods.append(pod)
        found[pod.key] = shape
    return found


def _has_users_plugins(cycle: SchedulingCycle) -> bool:
    return not all(isinstance(each, BuiltIn) for each in cycle.handle.plugins)


def _spec_key(spec: PodSpec) -> bytes:
    """Without the names that differ between replicas: those of their claims, and of their service account's volume."""
    volumes = tuple(each for each in spec.volumes if each.persistent_volume_claim or each.ephemeral)
    return signature(spec.replace(volumes=volumes, resource_claims=()))


def _claims_key(pod: PodInfo) -> bytes:
    return signature((len(pod.spec.resource_claims), [(each.spec, each.status.allocation) for each in pod.claims]))


def _selected_labels(spec: PodSpec) -> list[str]:
    terms = (*spec.affinity.pod_affinity.required, *spec.affinity.pod_anti_affinity.required)
    selectors = [each.label_selector for each in terms] + [
        each.label_selector for each in spec.topology_spread_constraints
    ]
    keys = [key for each in spec.topology_spread_constraints for key in each.match_label_keys]
    return keys + [each.key for selector in selectors if selector for each in selector.requirements]
