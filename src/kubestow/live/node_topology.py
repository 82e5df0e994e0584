"""One node's pods against its topology reports: which pods a report covers, and what is still under way.

A report becomes the base only once it is known which pods it covers: by the UIDs in `podHoldings`, else by its
fingerprint, else because nothing has moved for a long time. Until then the last such report stays the base.
"""

import math
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from kubestow.api.node import Node
from kubestow.api.pod import Pod
from kubestow.api.resources import MEMORY
from kubestow.api.topology import NodeResourceTopology
from kubestow.engine.numa import Holding, NumaState, PodRequest, TopologyState, charge, read_topology, release
from kubestow.engine.numa.admission import managed
from kubestow.engine.numa.in_flight import InFlight
from kubestow.engine.numa.nrt_state import Coverage, fingerprinted, has_fingerprint, read_covering, read_listed
from kubestow.engine.numa.state import NumaLayout
from kubestow.engine.snapshot.pod_resources import pod_resource

NUMA_REJECTIONS = ("TopologyAffinityError", "SMTAlignmentError", "UnexpectedAdmissionError")
_NO_READING = TopologyState(None, {}, [])


@dataclass(frozen=True)
class TopologyRules:
    """What to do where the kubelet's verdict cannot be proved."""

    patience: float = 90
    """The seconds that an exporter may take to report a change."""
    allow_missing: bool = True
    allow_stale: bool = False
    allow_uncertain: bool = False


class BlockReason(IntEnum):
    NONE = 0
    MISSING = 1
    STALE = 2


class BindGate(NamedTuple):
    """What a bind to a node must be checked against. Without a transit, pods that would hold something must wait."""

    layout: NumaLayout | None = None
    transit: InFlight | None = None
    bar: BlockReason = BlockReason.NONE

    def concerns(self, pod_request: PodRequest) -> bool:
        return bool(managed(self.layout, pod_request).asks) if self.layout else pod_request.alignable


@dataclass(slots=True)
class _TrackedPod:
    pod_request: PodRequest
    arrived: float
    started: float | None = None
    """Since when a report could have covered it."""
    blind: bool = False
    released: bool = False
    """The kubelet has freed its share, though the pod is still there."""


class _Departure(NamedTuple):
    key: str
    time: float


def rejection_reason(pod: Pod) -> str | None:
    """The reason, if the kubelet rejected the pod."""
    reason = pod.status.reason
    return (
        reason if pod.status.phase == "Failed" and (reason in NUMA_REJECTIONS or reason.startswith("OutOf")) else None
    )


class NodeTopology:
    def __init__(self, rules: TopologyRules) -> None:
        self.node: Node | None = None
        self.topology: NodeResourceTopology | None = None
        self.pods: dict[str, Pod] = {}
        """By UID: bound, assumed and finished ones."""
        self.distrusted = False
        self.due = math.inf
        """When `settle` may come to another result though nothing has happened."""
        self._rules = rules
        self._tenants: dict[str, _TrackedPod] = {}
        self._departures: dict[str, _Departure] = {}
        self._bare: TopologyState | None = None
        self._base: Coverage | None = None
        self._base_is_newest = False
        self._heard_at = self._moved_at = self._usable_at = -math.inf

    def set_node(self, node: Node | None) -> None:
        if not (node and self.node and node.allocatable == self.node.allocatable):
            self._bare, self._base_is_newest = None, False
        self.node = node

    def set_topology(self, topology: NodeResourceTopology | None, now: float) -> None:
        if self._bare and self._bare.machine:
            self._usable_at = now
        self.topology, self._heard_at = topology, now
        self._bare, self._base_is_newest = None, False

    def put(self, pod: Pod, now: float) -> None:
        uid, started = pod.metadata.uid, pod.status.start_time
        is_new, self.pods[uid] = uid not in self.pods, pod
        if pod.finished:
            self._leave(pod, now, admitted=not rejection_reason(pod))
            return
        if is_new and (pod_request := pod_resource(pod).pod_request):
            now = min(now, started.timestamp()) if started and not pod.terminating else now
            self._tenants[uid] = _TrackedPod(pod_request, now)
            if self._holds(pod_request):
                self._moved_at = max(self._moved_at, now)
            if self._covers(uid):
                self._base_is_newest = False  # it was read without this pod's spec
        if started and (tenant := self._tenants.get(uid)) and tenant.started is None:
            tenant.started = now

    def drop(self, uid: str, now: float, *, admitted: bool = True) -> None:
        """`admitted` is false for a pod that surely never reached the kubelet."""
        if pod := self.pods.pop(uid, None):
            self._leave(pod, now, admitted)

    @property
    def unreported(self) -> int:
        return len(self._arriving()) if self._layout else 0

    def settle(self, now: float, *, expected: bool) -> tuple[TopologyState, BindGate | None]:
        """The best prediction, and the standing if there is anything to check. `expected`: other nodes have reports."""
        node, topology, patience = self.node, self.topology, self._rules.patience
        assert node
        self.due = math.inf
        if self._bare is None:
            self._bare = read_topology(topology, node, []) if topology else _NO_READING
        if not (topology and (bare := self._bare.machine)):
            self._base = None
            return self._bare, self._without_topology(node, now, expected)
        self._departures = {u: d for u, d in self._departures.items() if self._covers(u) or now < d.time + patience}
        self._adopt(topology, node, bare, now)
        if self._base:
            machine, holdings, transit = self._on_top_of(self._base)
            reading = TopologyState(machine, holdings, self._bare.warnings)
        else:
            reading, transit = read_topology(topology, node, list(self.pods.values())), None
        lags = [each.started for each in self._arriving().values() if each.started is not None]
        lags += [each.time for uid, each in self._departures.items() if self._covers(uid)]
        if lags or not self._base_is_newest:
            moments = [*lags, self._moved_at, *(each.time for each in self._departures.values())]
            moments += [each.started for each in self._tenants.values() if each.started is not None]
            self.due = min((each + patience for each in moments if each + patience > now), default=math.inf)
        # Without a base, a long-running pod is no sign of a dead exporter until the node has been quiet.
        if lags and now >= (min(lags) if self._base else max(*lags, self._moved_at)) + patience:
            if not self._rules.allow_stale:
                return reading, BindGate(bare.layout, bar=BlockReason.STALE)
            if not self.distrusted:
                return reading, None
        return reading, BindGate(bare.layout, None if self.distrusted else transit)

    def _without_topology(self, node: Node, now: float, expected: bool) -> BindGate | None:
        if not self._rules.allow_missing:
            return BindGate(bar=BlockReason.MISSING)
        created = node.metadata.creation_timestamp
        since = max(self._usable_at, created.timestamp() if created and expected else -math.inf)
        if now < since + self._rules.patience:
            self.due = since + self._rules.patience
            return BindGate()
        return BindGate() if self.distrusted else None

    def _on_top_of(self, base: Coverage) -> tuple[NumaState, dict[str, Holding], InFlight]:
        machine, holdings, leaving = base.machine, {}, []
        for uid, stay in base.stays.items():
            pod = self.pods.get(uid)
            if uid in self._departures or (pod and pod.finished):
                machine = release(machine, *stay)
            elif pod and stay.holding:
                holdings[pod.key] = stay.holding
            if not pod or pod.finished or pod.terminating:
                leaving.append(stay)
        holdings |= {self.pods[uid].key: Holding() for uid, each in self._tenants.items() if each.released}
        arriving = self._arriving()
        for uid, tenant in arriving.items():
            machine, holdings[self.pods[uid].key] = charge(machine, tenant.pod_request)
        demands = sorted(
            (managed(machine.layout, each.pod_request) for each in arriving.values()), key=lambda d: d.asks
        )
        blind = any(each.blind for each in arriving.values())
        return machine, holdings, InFlight(base.machine, tuple(demands), tuple(leaving), blind)

    def _adopt(self, topology: NodeResourceTopology, node: Node, bare: NumaState, now: float) -> None:
        if self._base_is_newest and not (self._arriving() and self._is_quiet(now)):
            return
        old, pods = self._base, list(self.pods.values())
        new = read_listed(topology, node, pods) or self._matched(topology, node, pods, now)
        if not new:
            if old and _supply(old.machine) != _supply(bare):
                self._base = None
            return
        self._base, self._base_is_newest = new, True
        # A pod that was on its way before a departure may have been admitted before it, or after.
        last_departure = math.inf if old is None else -math.inf
        for uid in old.stays.keys() - new.stays.keys() if old else ():
            departure = self._departures.pop(uid, None)
            last_departure = max(last_departure, departure.time if departure else math.inf)
            if tenant := self._tenants.get(uid):  # a report can be quicker than the pod's status
                tenant.released, tenant.started = self.pods[uid].terminating, now
        for uid in new.stays.keys() & self._tenants.keys():
            self._tenants[uid].released = False
        for tenant in self._arriving().values():
            tenant.blind |= tenant.arrived <= last_departure

    def _matched(self, topology: NodeResourceTopology, node: Node, pods: list[Pod], now: float) -> Coverage | None:
        """For a report without `podHoldings`."""
        if (named := fingerprinted(topology, node, pods)) is not None:
            doubtful = any(self._may_be_another(pod, now) for pod in named)
            return None if doubtful else read_covering(topology, node, named)
        alive = self._heard_at >= self._moved_at or not has_fingerprint(topology)
        if not (alive and self._is_quiet(now)):
            return None
        coverage = read_covering(topology, node, pods)
        # Exporters list memory even where the kubelet pins none, so its counts prove nothing.
        borne_out = all(account.claimed for name, account in coverage.machine.accounts if name != MEMORY)
        return coverage if borne_out else None

    def _may_be_another(self, pod: Pod, now: float) -> bool:
        """Whether a report with this pod's name may have been made before its admission, or of a namesake."""
        tenant, patience = self._tenants.get(pod.metadata.uid), self._rules.patience
        if not tenant or not self._holds(tenant.pod_request) or self._covers(pod.metadata.uid):
            return False
        if tenant.started is None:
            return True
        if self._base is None and now < tenant.started + patience:
            owner = pod.metadata.controller
            if not pod.metadata.generate_name or (owner and owner.kind == "StatefulSet"):
                return True
        return any(key == pod.key and now < time + patience for key, time in self._departures.values())

    def _is_quiet(self, now: float) -> bool:
        starts = [each.started for each in self._tenants.values() if self._holds(each.pod_request)]
        return all(each is not None and now >= each + self._rules.patience for each in (self._moved_at, *starts))

    def _leave(self, pod: Pod, now: float, admitted: bool) -> None:
        uid = pod.metadata.uid
        tenant = self._tenants.pop(uid, None)
        if self._covers(uid):
            self._departures.setdefault(uid, _Departure(pod.key, now))
        elif tenant and admitted and not tenant.released and self._layout and self._holds(tenant.pod_request):
            self._departures[uid] = _Departure(pod.key, now)
            for other in self._arriving().values():
                other.blind = True
        else:
            return
        self._moved_at = now

    def _arriving(self) -> dict[str, _TrackedPod]:
        tenants = self._tenants.items()
        return {
            u: each for u, each in tenants if not (each.released or self._covers(u)) and self._holds(each.pod_request)
        }

    def _covers(self, uid: str) -> bool:
        return self._base is not None and uid in self._base.stays

    def _holds(self, pod_request: PodRequest) -> bool:
        layout = self._layout
        return layout is None or bool(managed(layout, pod_request).asks)

    @property
    def _layout(self) -> NumaLayout | None:
        machine = (self._bare and self._bare.machine) or (self._base and self._base.machine)
        return machine.layout if machine else None


def _supply(machine: NumaState) -> object:
    return machine.layout, [account.allocatable for _, account in machine.accounts]
