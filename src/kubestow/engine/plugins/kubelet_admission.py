"""KubeletAdmission: rejects the nodes whose kubelet would reject the pod. kube-scheduler has no such plugin."""

from collections.abc import Iterator

import numpy as np

from kubestow.engine.arrays import Mask, Rows
from kubestow.engine.framework.filter_result import FilterResult
from kubestow.engine.framework.interface import BuiltIn, Filter, Invalidates, Status
from kubestow.engine.framework.types import ReplicaCheck
from kubestow.engine.numa import Certainty, NumaState, PodRequest, admit, charge, explain_rejection
from kubestow.engine.numa.admission import is_surely_admitted
from kubestow.engine.snapshot import PodInfo, Snapshot
from kubestow.engine.snapshot.numa_states import ByState


class KubeletAdmission(BuiltIn):
    name = "KubeletAdmission"
    reads = ("resources.pod_request",)

    def pre_filter(self, pod: PodInfo, snapshot: Snapshot) -> Filter | None:
        pod_request = pod.resources.pod_request
        return _Admits(pod_request, snapshot) if pod_request and len(snapshot.numa_states.states) > 1 else None


def admission(pod: PodInfo, snapshot: Snapshot, row: int) -> tuple[Certainty, dict[str, list[int]]]:
    """How sure the kubelet's verdict on this node is, and the NUMA nodes of each container if it admits the pod."""
    pod_request = pod.resources.pod_request
    state = snapshot.numa_states[row] if pod_request else None
    if not pod_request:
        return Certainty.EXACT, {}
    if not state:
        pod_level = pod_request.pod_level and snapshot.numa_states.pod_level_managers
        unverified = pod_level or pod_request.is_alignable_on(snapshot.at(row).node)
        return Certainty.UNVERIFIED if unverified else Certainty.EXACT, {}
    result = admit(state, pod_request)
    certainty = result.certainty
    if certainty is Certainty.UNCERTAIN and (doubt := result.doubt):
        name = snapshot.at(row).name
        snapshot.warn(f"uncertain, as {doubt}", name if name in snapshot.cluster.nodes else "new nodes")
    return certainty, result.numa


def rejection_certainty(filtered: FilterResult) -> Certainty:
    """An unschedulable pod is uncertain if some node fails only this filter, and its kubelet may admit it after all."""
    snapshot = filtered.snapshot
    for rejection in filtered.rejections:
        if rejection.prepared and isinstance(rejection.prepared.filter, _Admits):
            _, first_of_state = np.unique(snapshot.numa_states.numbers[rejection.rows], return_index=True)
            for row in rejection.rows[first_of_state].tolist():
                if admission(filtered.pod, snapshot, row)[0] is Certainty.UNCERTAIN:
                    return Certainty.UNCERTAIN
    return Certainty.EXACT


class _Admits(Filter):
    invalidates = Invalidates.NODE
    costly = True

    def __init__(self, pod_request: PodRequest, snapshot: Snapshot) -> None:
        self._demand = pod_request
        self._numa_states = snapshot.numa_states
        self._reasons = [""]
        self._outcomes = ByState(self._reason_index)

    def statuses(self, rows: Rows) -> Iterator[Status]:
        outcomes = self._outcomes.of(self._numa_states.states, self._numa_states.numbers[rows])
        for index, reason in enumerate(self._reasons[1:], 1):
            yield Status(reason, outcomes == index)

    def replica_check(self) -> ReplicaCheck:
        charged: dict[int, NumaState] = {}

        def check(row: int, replicas: int) -> bool:
            if not (state := charged.get(row) or self._numa_states[row]):
                return True
            charged[row], _ = charge(state, self._demand)
            return admit(charged[row], self._demand).admitted

        return check

    def swayed_by_victims(self, priority: int) -> Mask:
        return self._numa_states.numbers > 0

    def doubts(self, row: int) -> bool:
        """On an assumed topology nothing is certain, and the prediction is all there is to go by."""
        state = self._numa_states[row]
        if not state or state.layout.assumed:
            return False
        return not is_surely_admitted(state, self._demand)

    def detail(self, row: int) -> str | None:
        state = self._rejecting(row)
        return explain_rejection(state, self._demand).detail if state else None

    def remedy(self, row: int) -> str | None:
        state = self._rejecting(row)
        return ", or ".join(explain_rejection(state, self._demand).advice) or None if state else None

    def _rejecting(self, row: int) -> NumaState | None:
        state = self._numa_states[row]
        return state if state and not admit(state, self._demand).admitted else None

    def _reason(self, state: NumaState | None) -> str:
        result = admit(state, self._demand) if state else None
        return f"node(s) would reject the pod with {result.reason}" if result and not result.admitted else ""

    def _reason_index(self, state: NumaState | None) -> int:
        if (reason := self._reason(state)) not in self._reasons:
            self._reasons.append(reason)
        return self._reasons.index(reason)
