"""KubeletAdmission: rejects the nodes whose kubelet would reject the pod. kube-scheduler has no such plugin."""

from collections.abc import Iterator

import numpy as np

from kubestow.engine.arrays import Integers, Rows
from kubestow.engine.framework.filter_result import FilterResult
from kubestow.engine.framework.interface import BuiltIn, Filter, Invalidates, Status
from kubestow.engine.numa import Certainty, NumaState, PodRequest, admit, explain_rejection
from kubestow.engine.snapshot import PodInfo, Snapshot

_UNASKED, _ADMITTED = -1, 0


class KubeletAdmission(BuiltIn):
    name = "KubeletAdmission"
    reads = ("resources.pod_request",)

    def pre_filter(self, pod: PodInfo, snapshot: Snapshot) -> Filter | None:
        pod_request = pod.resources.pod_request
        return _Admits(pod_request, snapshot) if pod_request and len(snapshot.numa_states.states) > 1 else None


def admission(pod: PodInfo, snapshot: Snapshot, row: int) -> tuple[Certainty, dict[str, list[int]]]:
    """How sure the kubelet's verdict on this node is, and the NUMA nodes of each container if it admits the pod."""
    pod_request = pod.resources.pod_request
    machine = snapshot.numa_states[row] if pod_request else None
    if not (machine and pod_request):
        return Certainty.UNVERIFIED if pod_request and pod_request.alignable else Certainty.EXACT, {}
    result = admit(machine, pod_request)
    return result.certainty, result.numa


def rejection_certainty(filtered: FilterResult) -> Certainty:
    """A pod without a place is uncertain if a kubelet that was the last to object may yet admit it."""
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
        self._machines = snapshot.numa_states
        self._states: list[NumaState | None] = []
        self._reasons = [""]
        self._outcomes = np.zeros(0, np.int64)
        """By the number of a machine's state: an index into the reasons."""

    def statuses(self, rows: Rows) -> Iterator[Status]:
        outcomes = self._outcomes_of(self._machines.numbers[rows])
        for index, reason in enumerate(self._reasons[1:], 1):
            yield Status(reason, outcomes == index)

    def doubts(self, row: int) -> bool:
        """On an assumed topology nothing is certain, and the prediction is all there is to go by."""
        machine = self._machines[row]
        if not machine or machine.layout.assumed:
            return False
        return admit(machine, self._demand).certainty is not Certainty.EXACT

    def detail(self, row: int) -> str | None:
        machine = self._rejecting(row)
        return explain_rejection(machine, self._demand).detail if machine else None

    def remedy(self, row: int) -> str | None:
        machine = self._rejecting(row)
        return ", or ".join(explain_rejection(machine, self._demand).advice) or None if machine else None

    def _rejecting(self, row: int) -> NumaState | None:
        machine = self._machines[row]
        return machine if machine and not admit(machine, self._demand).admitted else None

    def _reason(self, machine: NumaState | None) -> str:
        result = admit(machine, self._demand) if machine else None
        return f"node(s) would reject the pod with {result.reason}" if result and not result.admitted else ""

    def _outcomes_of(self, numbers: Integers) -> Integers:
        states = self._machines.states
        if self._states is not states:
            self._states, self._outcomes = states, np.zeros(0, np.int64)
        if len(self._outcomes) < len(states):
            self._outcomes = np.concatenate([self._outcomes, np.full(len(states), _UNASKED, np.int64)])
        outcomes = self._outcomes.take(numbers)
        if outcomes.min(initial=_ADMITTED) == _UNASKED:
            for number in set(numbers[outcomes == _UNASKED].tolist()):
                reason = self._reason(states[number])
                if reason not in self._reasons:
                    self._reasons.append(reason)
                self._outcomes[number] = self._reasons.index(reason)
            outcomes = self._outcomes.take(numbers)
        return outcomes
