"""Reconciles one node's pods with its topology reports, which lag behind them.

    Node, NodeResourceTopology --> ReportTracker --+
                                   (the baseline)  +--> NodeTopology.settle --> the predicted NumaState, and a BindGate
    assumed and watched pods ----> PodTracker -----+

`report_tracker` and `pod_tracker` draw the states of a report and of a pod. The predicted state is the baseline, less
its departed pods, plus the unreported pods. A report becomes the baseline once it is known which pods it covers:

1. by the UIDs in its `podHoldings`;
2. else by its pod fingerprint, unless a name in it could mean another pod;
3. else because no pod has come or gone for the report timeout, and its counts agree with the pods' requests.

Assumptions, in the manner of kube-scheduler's pkg/scheduler/backend/cache/interface.go:

- The watches of pods and of reports are not ordered against each other. A report may cover a pod that has not been
  seen yet, or drop one that still seems to run.
- Events may be missed. A pod may first be seen running or finished, and may come and go between two reports.
- A pod's requests do not change, and a pod with a start time has been admitted.
- A working exporter reports a change within the report timeout. If it does not, the report is stale.
- Nothing is stored. After a restart there is no baseline until a report is matched.
"""

import math
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from kubestow.api.kubelet_rejection import lacked_resources
from kubestow.api.node import Node
from kubestow.api.pod import Pod
from kubestow.api.resources import MEMORY
from kubestow.api.topology import NodeResourceTopology
from kubestow.engine.numa import Holding, PodRequest, TopologyState, charge, read_topology, release
from kubestow.engine.numa.admission import managed
from kubestow.engine.numa.in_flight import InFlight
from kubestow.engine.numa.managers import Reason
from kubestow.engine.numa.nrt_state import Coverage, fingerprinted, has_fingerprint, read_covering, read_listed
from kubestow.engine.numa.state import NumaLayout
from kubestow.live.pod_tracker import PodTracker, TrackedState
from kubestow.live.report_tracker import ReportState, ReportTracker


@dataclass(frozen=True)
class TopologyRules:
    """What to do where it cannot be proved that the kubelet admits a pod."""

    report_timeout: float = 90
    """The report timeout: the seconds that an exporter may take to report a change."""
    allow_missing: bool = True
    allow_stale: bool = False
    allow_uncertain: bool = False


class BlockReason(IntEnum):
    """Why a node is filtered out. The members' names are the values of a metric's label."""

    NONE = 0
    MISSING = 1
    STALE = 2


class BindGate(NamedTuple):
    """The check before a bind to a node, for the pods that it `applies_to`."""

    layout: NumaLayout | None = None
    in_flight: InFlight | None = None
    """The pod must be admitted in any order with these. None if the node's state is unknown: the pod must wait."""
    block_reason: BlockReason = BlockReason.NONE

    def applies_to(self, pod_request: PodRequest) -> bool:
        return bool(managed(self.layout, pod_request).containers) if self.layout else pod_request.alignable


class NodeTopology:
    def __init__(self, rules: TopologyRules) -> None:
        self.report = ReportTracker()
        self.tracker = PodTracker(self.report)
        self.distrusted = False
        """The kubelet has rejected a pod, so binds wait until the report has been read again."""
        self.due = math.inf
        """When a timeout may change the result of `reconcile`, without any event."""
        self._rules = rules

    @property
    def node(self) -> Node | None:
        return self.report.node

    @property
    def topology(self) -> NodeResourceTopology | None:
        return self.report.topology

    @property
    def pods(self) -> dict[str, Pod]:
        """Assumed, bound and finished pods, by UID."""
        return self.tracker.pods

    @property
    def unreported(self) -> int:
        return len(self.tracker.unreported()) if self.report.layout else 0

    def set_node(self, node: Node | None) -> None:
        self.report.set_node(node)

    def set_topology(self, topology: NodeResourceTopology | None, now: float) -> None:
        self.report.set_topology(topology, now)

    def put(self, pod: Pod, now: float) -> None:
        if pod.finished:
            self.pods[pod.metadata.uid] = pod
            self.tracker.end(pod, now, admitted=not lacked_resources(pod))
            if pod.status.reason == Reason.SMT:
                self.report.unmatch()  # the pod shows an option of the kubelet that the report may lack
        else:
            self.tracker.update(pod, now)

    def drop(self, uid: str, now: float, *, admitted: bool = True) -> None:
        """`admitted` is false for a pod that surely never reached the kubelet."""
        if pod := self.pods.pop(uid, None):
            self.tracker.end(pod, now, admitted=admitted)

    def reconcile(self, now: float, *, expected: bool) -> tuple[TopologyState, BindGate | None]:
        """The predicted state, and the gate if binds need a check. `expected`: other nodes have reports."""
        report, node, topology = self.report, self.node, self.topology
        assert node
        self.due = math.inf
        parsed = report.parse(node)
        if not (topology and parsed.state):
            self._discard_outdated_baseline()
            return parsed, self._gate_without_report(node, now, expected)
        self.tracker.expire_departed(now, self._rules.report_timeout)
        self._update_baseline(topology, node, now)
        if report.baseline:
            predicted, in_flight = self._predict(report.baseline)
        else:
            predicted, in_flight = read_topology(topology, node, list(self.pods.values())), None
        changes = self._unreported_changes()
        if changes or report.state is ReportState.UNMATCHED:
            self.due = self._next_timeout(now)
        if self._is_stale(changes, now):
            if not self._rules.allow_stale:
                return predicted, BindGate(parsed.state.layout, block_reason=BlockReason.STALE)
            if not self.distrusted:
                return predicted, None
        return predicted, BindGate(parsed.state.layout, None if self.distrusted else in_flight)

    def _gate_without_report(self, node: Node, now: float, expected: bool) -> BindGate | None:
        """A new node, or one that has just lost its report, gets the report timeout to publish one."""
        if not self._rules.allow_missing:
            return BindGate(block_reason=BlockReason.MISSING)
        created = node.metadata.creation_timestamp
        since = max(self.report.usable_until, created.timestamp() if created and expected else -math.inf)
        if now < since + self._rules.report_timeout:
            self.due = since + self._rules.report_timeout
            return BindGate()
        return BindGate() if self.distrusted else None

    def _predict(self, baseline: Coverage) -> tuple[TopologyState, InFlight]:
        """The baseline, less its departed pods, plus the unreported pods."""
        tracker, pods = self.tracker, self.pods
        numa_state, holdings, leaving = baseline.state, {}, []
        for uid, reported in baseline.pods.items():
            pod = pods.get(uid)
            if uid in tracker.departed or (pod and pod.finished):
                numa_state = release(numa_state, *reported)
            elif pod and reported.holding:
                holdings[pod.key] = reported.holding
            if not pod or pod.finished or pod.terminating:
                leaving.append(reported)
        released = TrackedState.RELEASED
        holdings |= {pods[uid].key: Holding() for uid, each in tracker.tracked.items() if each.state is released}
        unreported = tracker.unreported()
        for uid, tracked in unreported.items():
            numa_state, holdings[pods[uid].key] = charge(numa_state, tracked.pod_request)
        arriving = [managed(numa_state.layout, each.pod_request) for each in unreported.values()]
        arriving.sort(key=lambda each: each.containers)  # so that nodes with equal pods share cached answers
        affinity_unknown = any(each.affinity_unknown for each in unreported.values())
        in_flight = InFlight(baseline.state, tuple(arriving), tuple(leaving), affinity_unknown)
        return TopologyState(numa_state, holdings, self.report.parsed.warnings), in_flight

    # Which pods the newest report covers

    def _update_baseline(self, topology: NodeResourceTopology, node: Node, now: float) -> None:
        report = self.report
        if report.state is ReportState.MATCHED and not (self.tracker.unreported() and self._is_quiet(now)):
            return
        old, pods = report.baseline, list(self.pods.values())
        if new := read_listed(topology, node, pods) or self._infer_coverage(topology, node, pods, now):
            report.match(new)
            self.tracker.baseline_replaced(old, new, now)
        else:
            self._discard_outdated_baseline()

    def _discard_outdated_baseline(self) -> None:
        if self.report.discard_outdated_baseline():
            self.tracker.baseline_discarded()

    def _infer_coverage(
        self, topology: NodeResourceTopology, node: Node, pods: list[Pod], now: float
    ) -> Coverage | None:
        """For a report without `podHoldings`: by its fingerprint, or else because the node is quiet."""
        if (named := fingerprinted(topology, node, pods)) is not None:
            ambiguous = any(self._is_name_ambiguous(pod, now) for pod in named)
            return None if ambiguous else read_covering(topology, node, named)
        # A fingerprint changes with the pods, so a working exporter would have published since the last change.
        exporter_alive = self.report.received_at >= self.tracker.changed_at or not has_fingerprint(topology)
        if not (exporter_alive and self._is_quiet(now)):
            return None
        coverage = read_covering(topology, node, pods)
        # Exporters list memory even where the kubelet pins none, so its counts prove nothing.
        consistent = all(account.requested for name, account in coverage.state.accounts if name != MEMORY)
        return coverage if consistent else None

    def _is_name_ambiguous(self, pod: Pod, now: float) -> bool:
        """Whether a fingerprint with this pod's name may predate its admission, or mean an earlier pod of that name."""
        tracked, timeout = self.tracker.tracked.get(pod.metadata.uid), self._rules.report_timeout
        if not tracked or tracked.state is TrackedState.REPORTED or not self.report.may_manage(tracked.pod_request):
            return False
        if tracked.started_at is None:
            return True
        if self.report.baseline is None and now < tracked.started_at + timeout:
            owner = pod.metadata.controller
            if not pod.metadata.generate_name or (owner and owner.kind == "StatefulSet"):
                return True
        return any(key == pod.key and now < time + timeout for key, time in self.tracker.departed.values())

    # Timeouts

    def _is_quiet(self, now: float) -> bool:
        """Whether every pod has started, and none has come, started or gone within the report timeout."""
        tracker = self.tracker
        starts = [each.started_at for each in tracker.tracked.values() if self.report.may_manage(each.pod_request)]
        return all(
            each is not None and now >= each + self._rules.report_timeout for each in (tracker.changed_at, *starts)
        )

    def _unreported_changes(self) -> list[float]:
        """The times of the starts and departures that the baseline does not show."""
        times = [each.started_at for each in self.tracker.unreported().values() if each.started_at is not None]
        return times + [each.departed_at for uid, each in self.tracker.departed.items() if self.report.covers(uid)]

    def _is_stale(self, changes: list[float], now: float) -> bool:
        if not changes:
            return False
        # Without a baseline even old pods are unreported, so the timeout counts from the last change, not the first.
        since = min(changes) if self.report.baseline else max(*changes, self.tracker.changed_at)
        return now >= since + self._rules.report_timeout

    def _next_timeout(self, now: float) -> float:
        tracker, timeout = self.tracker, self._rules.report_timeout
        times = [tracker.changed_at, *(each.departed_at for each in tracker.departed.values())]
        times += [each.started_at for each in tracker.tracked.values() if each.started_at is not None]
        return min((each + timeout for each in times if each + timeout > now), default=math.inf)
