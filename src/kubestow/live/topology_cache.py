"""The pods that the API server or an exporter has yet to confirm, and which binds are safe meanwhile.

               assume              confirm: the watch shows it bound
    pending ----------> assumed -------------------------------------> bound
       ^                   |
       +-------------------+
        forget: the bind failed, or the assumption expired

A pod is also *unreported* from `assume` until its node's topology report covers it, as are pods that others bind.
`node_topology` follows that for each node. Nothing is stored: after a restart, pods and reports tell the same.

Upstream's counterpart for assumed pods: pkg/scheduler/backend/cache/interface.go.
"""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np

from kubestow.api.node import Node
from kubestow.api.pod import Pod
from kubestow.api.topology import NodeResourceTopology
from kubestow.engine.arrays import Integers, Mask, Rows
from kubestow.engine.framework.interface import BuiltIn, Filter, Invalidates, Plugin, Status
from kubestow.engine.numa import PodRequest, admit
from kubestow.engine.numa.admission import managed
from kubestow.engine.numa.in_flight import InFlight, surely_admits
from kubestow.engine.plugins.kubelet_admission import KubeletAdmission
from kubestow.engine.snapshot import PodInfo, Snapshot
from kubestow.engine.snapshot.numa_states import ByState
from kubestow.live.node_topology import BindGate, BlockReason, NodeTopology, TopologyRules
from kubestow.live.report_tracker import NO_TOPOLOGY

log = logging.getLogger(__name__)

ADMISSION_UNCONFIRMED = "node(s) had no topology report confirming that the kubelet would admit the pod"
_BLOCK_MESSAGES = {
    BlockReason.MISSING: "node(s) had no usable topology report",
    BlockReason.STALE: "node(s) had a stale topology report",
}


@dataclass(slots=True)
class Assumption:
    pod: Pod
    """With its `nodeName`."""
    numa: dict[str, list[int]]
    """The NUMA nodes that each container is predicted to get."""
    expires: float = math.inf
    """Set when the bind call has returned. Until then the assumption never expires."""


class TopologyCache:
    """Keeps the snapshot's NUMA states. Call `reconcile` after changes, and before asking."""

    def __init__(self, snapshot: Snapshot, rules: TopologyRules, clock: Callable[[], float] = time.time) -> None:
        self.rules, self.clock = rules, clock
        self.nodes: defaultdict[str, NodeTopology] = defaultdict(partial(NodeTopology, rules))
        self.plugin: Plugin = _TopologyReports(self)
        self.gates: list[BindGate | None] = [None]
        self.numbers = np.zeros(0, np.int64)
        """For each row, an index into `gates`."""
        self._snapshot = snapshot
        self._assumed: dict[str, Assumption] = {}
        self._number_of: dict[BindGate | None, int] = {None: 0}
        self._changed: set[str] = set()
        self._due: dict[str, float] = {}
        self._report_count = 0
        self._unreported: dict[str, int] = {}
        self._block_reasons: dict[str, BlockReason] = {}
        self._gate_results = lru_cache(maxsize=128)(lambda pod_request: ByState(partial(self._passes, pod_request)))

    # Assumed pods

    def assume(self, pod: Pod, node: str, numa: dict[str, list[int]]) -> None:
        if pod.metadata.uid in self._assumed:
            raise ValueError(f"pod {pod.key} is already assumed")
        bound = pod.replace(spec=pod.spec.replace(node_name=node))
        self._assumed[pod.metadata.uid] = Assumption(bound, numa)
        self.put(bound)

    def forget(self, uid: str) -> Assumption | None:
        """The pod was not bound where it was assumed. Safe to repeat."""
        if assumption := self.confirm(uid):
            self.drop(assumption.pod, admitted=False)
        return assumption

    def confirm(self, uid: str) -> Assumption | None:
        """The watch has shown the pod bound or deleted, so it is no longer assumed."""
        return self._assumed.pop(uid, None)

    def lookup(self, uid: str) -> Assumption | None:
        return self._assumed.get(uid)

    def expired(self) -> list[Assumption]:
        now = self.clock()
        return [each for each in self._assumed.values() if each.expires <= now]

    @property
    def assumed(self) -> int:
        return len(self._assumed)

    # Metrics read these while another thread may be settling, so each reads its dict in one call.

    @property
    def unreported(self) -> int:
        return sum(self._unreported.values())

    def blocked_nodes(self, block_reason: BlockReason) -> int:
        """How many nodes are filtered out for this reason."""
        return list(self._block_reasons.values()).count(block_reason)

    # What the API server says

    def put(self, pod: Pod) -> None:
        self._node_of(pod).put(pod, self.clock())

    def drop(self, pod: Pod, *, admitted: bool = True) -> None:
        self._node_of(pod).drop(pod.metadata.uid, self.clock(), admitted=admitted)

    def set_node(self, name: str, node: Node | None) -> None:
        self.nodes[name].set_node(node)
        self._changed.add(name)

    def set_topology(self, name: str, topology: NodeResourceTopology | None) -> None:
        node_topology, expected = self.nodes[name], bool(self._report_count)
        self._report_count += (topology is not None) - (node_topology.topology is not None)
        node_topology.set_topology(topology, self.clock())
        self._changed.update([name] if expected == bool(self._report_count) else self.nodes)

    def set_distrusted(self, name: str, distrusted: bool) -> None:
        self.nodes[name].distrusted = distrusted
        self._changed.add(name)

    def due(self) -> list[str]:
        """The nodes on which a report timeout has passed."""
        now = self.clock()
        return [name for name, due in self._due.items() if due <= now]

    def mark_due(self) -> None:
        """Have the next `reconcile` look at the nodes that are `due`."""
        self._changed.update(self.due())

    def reconcile(self) -> bool:
        """Apply the changes to the snapshot. Returns whether any node's NUMA state or gate changed."""
        snapshot, now, changed = self._snapshot, self.clock(), False
        if len(self.numbers) < snapshot.size:
            self.numbers = np.pad(self.numbers, (0, snapshot.size - len(self.numbers)))
        while self._changed:
            node_topology = self.nodes[name := self._changed.pop()]
            for table in (self._due, self._unreported, self._block_reasons):
                table.pop(name, None)
            if not node_topology.node:
                if not (node_topology.pods or node_topology.topology):
                    del self.nodes[name]
                continue
            row = snapshot.rows[name]
            try:
                predicted, gate = node_topology.reconcile(now, expected=bool(self._report_count))
            except Exception:  # one node's strange report must not stop the whole cluster's scheduling
                log.exception("Cannot reconcile a topology report", extra={"node": name})
                predicted, gate = NO_TOPOLOGY, BindGate(block_reason=BlockReason.MISSING)
            if node_topology.due < math.inf:
                self._due[name] = node_topology.due
            self._unreported[name] = node_topology.unreported
            self._block_reasons[name] = gate.block_reason if gate else BlockReason.NONE
            for warning in predicted.warnings:
                snapshot.warn(warning, name)
            before, numa_state = self.gates[self.numbers[row]], snapshot.numa_states[row]
            if gate and gate.block_reason is BlockReason.STALE and not (before and before.block_reason):
                log.warning("The topology report is stale", extra={"node": name})
            changed = changed or gate != before or predicted.state != numa_state
            number = self._number(gate)
            self.numbers[row] = number
            snapshot.at(row).topology = node_topology.topology
            snapshot.set_numa_state(name, predicted.state, predicted.holdings)
        return changed

    # Questions

    def can_bind(self, pod: PodInfo, rows: Integers) -> Mask:
        """For each of these nodes, whether its gate lets the pod be bound now: no kubelet rejection is foreseen."""
        if not (pod_request := pod.resources.pod_request):
            return np.ones(len(rows), bool)
        return self._gate_results(pod_request).of(self.gates, self.numbers[rows]).astype(bool)

    def permit_together(self) -> Callable[[PodInfo, Integers], Mask]:
        """As `can_bind`, for pods that go into the snapshot from now on and are then bound all at once."""
        snapshot, start = self._snapshot, self._snapshot.version

        def permit(pod: PodInfo, rows: Integers) -> Mask:
            allowed = self.can_bind(pod, rows)
            if pod_request := pod.resources.pod_request:
                gated = allowed & (self.numbers[rows] > 0)
                if len(rows) > 1 and (changed := snapshot.changed_since(start)) is not None:
                    gated &= np.isin(rows, changed)
                for index in gated.nonzero()[0].tolist():
                    allowed[index] = self._passes(pod_request, self._gate_with_new_pods(rows.item(index)))
            return allowed

        return permit

    def can_bind_later(self, pod: PodInfo, rows: Integers) -> Mask:
        """Whether `can_bind` is likely to hold once the reports cover all that the snapshot has on these nodes."""
        allowed, pod_request = np.ones(len(rows), bool), pod.resources.pod_request
        for index, row in enumerate(rows.tolist()):
            gate, state = self.gates[self.numbers[row]], self._snapshot.numa_states[row]
            if not (pod_request and gate):
                continue
            if not gate.in_flight:
                node = self.nodes[self._snapshot.at(row).name]
                allowed[index] = not gate.applies_to(pod_request) or node.distrusted or node.due < math.inf
            elif state and self.is_settled(row):
                allowed[index] = self._passes(pod_request, gate._replace(in_flight=InFlight(state)))
        return allowed

    def has_unreported_pods(self, row: int) -> bool:
        gate = self.gates[self.numbers[row]]
        return gate is not None and (gate.in_flight is None or bool(gate.in_flight.arriving))

    def is_settled(self, row: int) -> bool:
        """Whether the node's report shows all that its kubelet holds, and no pod is about to leave."""
        gate = self.gates[self.numbers[row]]
        return not (self.has_unreported_pods(row) or (gate and gate.in_flight and gate.in_flight.leaving))

    def _gate_with_new_pods(self, row: int) -> BindGate | None:
        """The node's gate as it will be once the pods that only the snapshot has there are assumed."""
        gate, node = self.gates[int(self.numbers[row])], self._snapshot.at(row)
        if not (gate and (before := gate.in_flight)):
            return gate
        known = self.nodes[node.name].pods
        requests = (each.resources.pod_request for each in node.by_key.values() if each.pod.metadata.uid not in known)
        new = (managed(before.state.layout, each) for each in requests if each)
        arriving = sorted((*before.arriving, *(each for each in new if each.containers)), key=lambda e: e.containers)
        return gate._replace(in_flight=InFlight(before.state, tuple(arriving), before.leaving, before.affinity_unknown))

    def _passes(self, pod_request: PodRequest, gate: BindGate | None) -> bool:
        if gate is None or not gate.applies_to(pod_request):
            return True
        if not (in_flight := gate.in_flight):
            return False
        if self.rules.allow_uncertain and not (in_flight.arriving or in_flight.leaving):
            return admit(in_flight.state, pod_request).admitted
        return surely_admits(in_flight, pod_request)

    def _node_of(self, pod: Pod) -> NodeTopology:
        node_topology = self.nodes[name := pod.spec.node_name]
        if node_topology.topology or not node_topology.node:
            self._changed.add(name)
        return node_topology

    def _number(self, gate: BindGate | None) -> int:
        if gate not in self._number_of:
            if len(self.gates) > 2 * len(self.numbers) + 2000:
                current = np.union1d(self.numbers, [0])
                self.numbers = np.searchsorted(current, self.numbers)
                self.gates = [self.gates[number] for number in current]
                self._number_of = {each: number for number, each in enumerate(self.gates)}
            self._number_of[gate] = len(self.gates)
            self.gates.append(gate)
        return self._number_of[gate]


class _TopologyReports(BuiltIn):
    """Filters out nodes with a missing or stale report, and keeps preemption off those with unreported pods."""

    name = "TopologyReports"
    reads = KubeletAdmission.reads

    def __init__(self, topology_cache: TopologyCache) -> None:
        self._topology_cache = topology_cache

    def pre_filter(self, pod: PodInfo, snapshot: Snapshot) -> Filter | None:
        pod_request = pod.resources.pod_request
        return _TopologyReportsFilter(self._topology_cache, pod_request) if pod_request else None


class _TopologyReportsFilter(Filter):
    invalidates = Invalidates.NODE

    def __init__(self, topology_cache: TopologyCache, pod_request: PodRequest) -> None:
        self._topology_cache, self._pod_request = topology_cache, pod_request
        self._block_reasons = ByState[BindGate | None](
            lambda each: each.block_reason if each and each.block_reason and each.applies_to(pod_request) else 0
        )

    def statuses(self, rows: Rows) -> Iterator[Status]:
        block_reasons = self._block_reasons.of(self._topology_cache.gates, self._topology_cache.numbers[rows])
        for block_reason, reason in _BLOCK_MESSAGES.items():
            yield Status(reason, block_reasons == block_reason.value, resolvable=False)

    def doubts(self, row: int) -> bool:
        gate = self._topology_cache.gates[self._topology_cache.numbers[row]]
        return bool(gate and gate.applies_to(self._pod_request) and self._topology_cache.has_unreported_pods(row))

    def max_pods(self) -> float:
        return math.inf
