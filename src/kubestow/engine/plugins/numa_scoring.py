"""NUMAScoring: ranks nodes by the NUMA nodes that the kubelet would give the pod. It is off unless enabled."""

from typing import Literal

from kubestow.engine.arrays import Rows
from kubestow.engine.framework.interface import MAX_SCORE, BuiltIn, Invalidates, PluginSettings, Scorer, Scores
from kubestow.engine.numa import NumaState, PodRequest, admit
from kubestow.engine.plugins.arguments import Arguments
from kubestow.engine.snapshot import PodInfo, Snapshot
from kubestow.engine.snapshot.numa_states import ByState

ScoringStrategy = Literal["LeastNUMANodes", "LeastAllocated", "MostAllocated", "BalancedAllocation"]


class NUMAScoringArgs(Arguments, frozen=True):
    strategy: ScoringStrategy = "LeastNUMANodes"


class NUMAScoring(BuiltIn):
    name = "NUMAScoring"
    reads = ("spec.containers", "spec.init_containers", "spec.resources")

    def __init__(self, settings: PluginSettings) -> None:
        self._strategy = NUMAScoringArgs.of(settings).strategy

    def pre_score(self, pod: PodInfo, snapshot: Snapshot) -> Scorer | None:
        pod_request = pod.resources.pod_request
        return (
            _ByZones(self._strategy, pod_request, snapshot)
            if pod_request and len(snapshot.numa_states.states) > 1
            else None
        )


class _ByZones(Scorer):
    invalidates = Invalidates.NODE

    def __init__(self, strategy: ScoringStrategy, pod_request: PodRequest, snapshot: Snapshot) -> None:
        self._machines = snapshot.numa_states
        self._scores = ByState[NumaState | None](lambda state: _score(strategy, state, pod_request) if state else 0)

    def raw(self, rows: Rows) -> Scores:
        return self._scores.of(self._machines.states, self._machines.numbers[rows])


def _score(strategy: ScoringStrategy, state: NumaState, pod_request: PodRequest) -> int:
    """0 where the pod would hold nothing on any NUMA node."""
    admission = admit(state, pod_request)
    if not admission.admitted or not (ids := {each for ids in admission.numa.values() for each in ids}):
        return 0
    if strategy == "LeastNUMANodes":
        return MAX_SCORE // len(ids)
    from statistics import fmean, pstdev

    used = _used_shares(admission.state, [state.layout.ids.index(each) for each in ids])
    if strategy == "BalancedAllocation":
        return int(MAX_SCORE * (1 - pstdev(used.values() or [0])))
    fullness = round(MAX_SCORE * fmean([used[name] for name in pod_request.peak() if name in used] or [0]))
    return fullness if strategy == "MostAllocated" else MAX_SCORE - fullness


def _used_shares(state: NumaState, zones: list[int]) -> dict[str, float]:
    """How full these NUMA nodes are, for each resource that the kubelet hands out in them."""
    shares = {}
    for name, account in state.accounts:
        if name in state.layout.managed and (total := sum(account.allocatable[zone] for zone in zones)):
            shares[name] = 1 - max(0, sum(account.predicted[zone] for zone in zones)) / total
    return shares
