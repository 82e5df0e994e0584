"""DefaultPreemption: the node where evicting pods of lower priority does least harm.

The dry run uses every filter, the kubelet's included, so the victims are ones whose leaving gets the pod admitted.

Upstream: pkg/scheduler/framework/plugins/defaultpreemption.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Annotated

import numpy as np
from msgspec import Meta

from kubestow.api.errors import InputError
from kubestow.api.pod import Pod
from kubestow.engine.arrays import ALL_ROWS
from kubestow.engine.framework.filter_result import FilterResult
from kubestow.engine.framework.interface import BuiltIn, Invalidates, Nomination, PluginSettings
from kubestow.engine.framework.runtime import Framework
from kubestow.engine.plugins.arguments import Arguments
from kubestow.engine.snapshot import PodInfo, Snapshot, Tracker
from kubestow.engine.snapshot.disruption_budgets import DisruptionBudgets
from kubestow.engine.snapshot.gang_index import GangIndex

_UNKNOWN_NUMA_NODES = (
    "preemption assumed the worst about which NUMA nodes its victims hold, since these nodes do not publish podHoldings"
)


class DefaultPreemptionArgs(Arguments, frozen=True):
    min_candidate_nodes_percentage: Annotated[int, Meta(ge=0, le=100)] = 10
    min_candidate_nodes_absolute: Annotated[int, Meta(ge=0)] = 100


class DefaultPreemption(BuiltIn):
    name = "DefaultPreemption"

    def __init__(self, settings: PluginSettings) -> None:
        self._arguments = DefaultPreemptionArgs.of(settings)
        if not (self._arguments.min_candidate_nodes_percentage or self._arguments.min_candidate_nodes_absolute):
            raise InputError("minCandidateNodesPercentage and minCandidateNodesAbsolute cannot both be 0")

    def post_filter(self, filtered: FilterResult) -> Nomination | None:
        pod, snapshot = filtered.pod, filtered.snapshot
        if pod.spec.preemption_policy == "Never" or pod.priority <= lowest_priority(snapshot):
            return None
        rows = _resolvable_rows(filtered)
        if leaving := _awaited(filtered):
            row = snapshot.pod_rows[leaving[0].key]
            return _nomination(filtered, row, leaving, 0) if _fits_without(filtered, row, leaving) else None

        # kube-scheduler stops at this many candidates, counted from a random node. This counts from the first.
        share = len(rows) * self._arguments.min_candidate_nodes_percentage // 100
        enough = max(share, self._arguments.min_candidate_nodes_absolute)
        candidates: list[Nomination] = []
        harmless = False
        for candidate in nominations(filtered, rows):
            candidates.append(candidate)
            harmless = harmless or not candidate.budget_violations
            if harmless and len(candidates) >= enough:
                break
        return min(candidates, key=lambda each: harm(each.victims, each.budget_violations), default=None)


def nominations(filtered: FilterResult, rows: list[int] | None = None) -> Iterator[Nomination]:
    """Each node where preemption would let the pod fit, with its victims."""
    return filtered.snapshot.tracker(_History).nominations(
        filtered, _resolvable_rows(filtered) if rows is None else rows
    )


def lowest_priority(snapshot: Snapshot) -> float:
    """Of all the pods on nodes."""
    return snapshot.tracker(_History).lowest_priority()


def displaced(pod: PodInfo, node: str, snapshot: Snapshot) -> list[PodInfo]:
    """The pods that lose their nomination when this one preempts on the node."""
    nominated = snapshot.nominated.values()
    return [each for each in nominated if each.pod.status.nominated_node_name == node and each.priority < pod.priority]


def loses_nomination(filtered: FilterResult, framework: Framework) -> bool:
    """An unschedulable pod loses its nomination when preemption has run and found no node."""
    if filtered.failed or (
        filtered.general_reason and filtered.snapshot.cluster.features["pre_filter_keeps_nomination"]
    ):
        return filtered.failed
    preempts = any(isinstance(each, DefaultPreemption) for each in framework.points["postFilter"])
    return preempts and filtered.pod.spec.preemption_policy != "Never" and not _awaited(filtered)


def _awaited(filtered: FilterResult) -> list[PodInfo]:
    """The victims that are still terminating on the pod's nominated node. It may not preempt again until they go."""
    row = filtered.snapshot.rows.get(filtered.pod.pod.status.nominated_node_name)
    if row is None or row not in _resolvable_rows(filtered):
        return []
    return [each for each in _potential_victims(filtered, row) if is_being_preempted(each.pod)]


def _resolvable_rows(filtered: FilterResult) -> list[int]:
    resolvable = filtered.snapshot.alive.copy()
    for _, rejected, may_help, prepared in filtered.rejections:
        resolvable[rejected] &= ~prepared.filter.unresolvable(rejected) if prepared and may_help else False
    rows: list[int] = np.flatnonzero(resolvable).tolist()
    return rows


def _potential_victims(filtered: FilterResult, row: int) -> list[PodInfo]:
    pods = filtered.snapshot.at(row).by_key.values()
    return sorted((each for each in pods if each.priority < filtered.pod.priority), key=most_important_first)


def is_being_preempted(pod: Pod) -> bool:
    return pod.terminating and any(
        (each.type, each.status, each.reason) == ("DisruptionTarget", "True", "PreemptionByScheduler")
        for each in pod.status.conditions
    )


def _started(pod: PodInfo) -> float:
    started = pod.pod.status.start_time
    return started.timestamp() if started else float("inf")


def most_important_first(pod: PodInfo) -> tuple[int, float, str]:
    return -pod.priority, _started(pod), pod.key


def harm(victims: Sequence[PodInfo], budget_violations: int) -> tuple[float, ...]:
    """Less is better. The most important victim comes first."""
    # The offset makes every victim add to the sum, even one of negative priority.
    total = sum(each.priority + 2**31 for each in victims)
    return budget_violations, victims[0].priority, total, len(victims), -_started(victims[0])


def _nomination(filtered: FilterResult, row: int, victims: list[PodInfo], violations: int) -> Nomination:
    return Nomination(filtered.snapshot.at(row).name, tuple(sorted(victims, key=most_important_first)), violations)


def _fits_without(filtered: FilterResult, row: int, victims: list[PodInfo]) -> bool:
    with filtered.snapshot.trial():
        for victim in victims:
            filtered.suppose_gone(victim)
        return filtered.surely_fits(row)


def nomination_on(filtered: FilterResult, row: int) -> Nomination | None:
    """Remove all pods of lower priority, then reprieve each that the pod still fits with: first those under a PDB.

    A running gang is removed and reprieved as one, with its members on other nodes.
    """
    snapshot = filtered.snapshot
    together = snapshot.tracker(GangIndex).disrupted_together(_potential_victims(filtered, row))
    order = [pods for _, pods in together if all(each.priority < filtered.pod.priority for each in pods)]
    if not (potential_victims := [each for pods in order for each in pods]):
        return None
    if filtered.pod.resources.pod_request and any(
        snapshot.numa_states.holds_unknown_zones(row, each)
        for each in potential_victims
        if snapshot.pod_rows[each.key] == row
    ):
        snapshot.warn(_UNKNOWN_NUMA_NODES, snapshot.at(row).name)
    protected = snapshot.tracker(DisruptionBudgets).beyond_budget(potential_victims)
    order.sort(
        key=lambda pods: (
            protected.isdisjoint(each.key for each in pods),
            -max(each.priority for each in pods),
            -len(pods),
        )
    )
    victims: list[PodInfo] = []
    with snapshot.trial():
        # A revert gives a pod back exactly the NUMA nodes that it had, which adding it again would not.
        for pods in reversed(order):
            snapshot.fork()
            for pod in pods:
                filtered.suppose_gone(pod)
        if not filtered.surely_fits(row):
            return None
        for pods in order:
            snapshot.revert()
            if not _fits_without(filtered, row, victims):
                victims += pods
    return _nomination(filtered, row, victims, sum(each.key in protected for each in victims)) if victims else None


class _History(Tracker):
    """Dry runs that still hold, so that a workload's replicas need not each repeat them on every node."""

    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__(snapshot)
        self._priorities = Counter[int]()
        self._question: object = None
        self._answers: dict[int, Nomination | None] = {}

    def on_pod(self, row: int, pod: PodInfo, sign: int) -> None:
        self._priorities[pod.priority] += sign
        self._answers.pop(row, None)

    def on_numa_state(self, row: int) -> None:
        self._answers.pop(row, None)

    def lowest_priority(self) -> float:
        return min(+self._priorities, default=float("inf"))

    def nominations(self, filtered: FilterResult, rows: list[int]) -> Iterator[Nomination]:
        budgets = tuple(self.snapshot.cluster.pdbs.values())
        question = filtered.pod.priority, filtered.filters, budgets, self.snapshot.epoch
        if question != self._question or not _is_local(filtered):
            self._question, self._answers = question if _is_local(filtered) else None, {}
        for row in rows:
            if row not in self._answers:
                self._answers[row] = nomination_on(filtered, row)
            if nomination := self._answers[row]:
                yield nomination


def _is_local(filtered: FilterResult) -> bool:
    """Whether each node's verdict depends on that node's pods alone."""
    far_reaching = [
        prepared.filter for prepared in filtered.filters if prepared.filter.invalidates is Invalidates.CLUSTER
    ]
    idle = not any(each.costly or list(each.statuses(ALL_ROWS)) for each in far_reaching)
    return idle and not filtered.snapshot.nominated and not filtered.snapshot.tracker(GangIndex)
