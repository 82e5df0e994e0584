"""DefaultPreemption: the node where evicting pods of lower priority does least harm.

The dry run uses every filter, the kubelet's included, so the victims are ones whose leaving gets the pod admitted.
On most nodes only the totals of resources stand in the way, and there it is array work over all of them at once.

Upstream: pkg/scheduler/framework/plugins/defaultpreemption.
"""

from collections.abc import Iterator
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta

from kubestow.api.errors import InputError
from kubestow.api.pod import Pod
from kubestow.engine.arrays import Integers, Mask
from kubestow.engine.framework.filter_result import FilterResult
from kubestow.engine.framework.interface import BuiltIn, Invalidates, Nomination, PluginSettings
from kubestow.engine.framework.runtime import Framework
from kubestow.engine.plugins.arguments import Arguments
from kubestow.engine.snapshot import PodInfo, Snapshot, Tracker
from kubestow.engine.snapshot.disruption_budgets import DisruptionBudgets
from kubestow.engine.snapshot.gang_index import GangIndex
from kubestow.engine.snapshot.usage import Usage
from kubestow.engine.snapshot.victims import Harm, PotentialVictims, harm, most_important_first, potential_victims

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
        if leaving := _awaited(filtered):
            row = snapshot.pod_rows[leaving[0].key]
            return _nomination(filtered, row, leaving, 0) if _fits_without(filtered, row, leaving) else None

        # kube-scheduler stops at this many candidates, counted from a random node. This counts from the first.
        nodes = _resolvable(filtered)
        share = np.count_nonzero(nodes) * self._arguments.min_candidate_nodes_percentage // 100
        return _least_harmful(filtered, nodes, max(int(share), self._arguments.min_candidate_nodes_absolute, 1))


def nominations(filtered: FilterResult) -> Iterator[Nomination]:
    """Each node where preemption would let the pod fit, with its victims, by a dry run on each."""
    return filter(None, (nomination_on(filtered, row) for row in _resolvable(filtered).nonzero()[0].tolist()))


def lowest_priority(snapshot: Snapshot) -> float:
    """Of all the pods on nodes."""
    return snapshot.tracker(PotentialVictims).lowest_priority()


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
    if row is None or not _resolvable(filtered)[row]:
        return []
    return [each for each in _potential_victims(filtered, row) if is_being_preempted(each.pod)]


def _resolvable(filtered: FilterResult) -> Mask:
    resolvable = filtered.nodes.copy()
    for _, rejected, may_help, prepared in filtered.rejections:
        resolvable[rejected] &= ~prepared.filter.unresolvable(rejected) if prepared and may_help else False
    return resolvable


def _potential_victims(filtered: FilterResult, row: int) -> list[PodInfo]:
    return potential_victims(filtered.snapshot.at(row), filtered.pod.priority)


def is_being_preempted(pod: Pod) -> bool:
    return pod.terminating and any(
        (each.type, each.status, each.reason) == ("DisruptionTarget", "True", "PreemptionByScheduler")
        for each in pod.status.conditions
    )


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


class _Candidate(NamedTuple):
    harm: Harm
    row: int
    nomination: Nomination


def _least_harmful(filtered: FilterResult, nodes: Mask, enough: int) -> Nomination | None:
    """Of the candidates up to the one that makes them `enough`, and one of them free of budget violations."""
    search = _Search(filtered, nodes)
    by_totals = search.by_totals[:enough]
    best, harmless_at = search.best_by_totals(by_totals)
    if harmless_at is None and len(search.by_totals) > enough:
        by_totals = search.by_totals
        best, harmless_at = search.best_by_totals(by_totals)

    tried: list[_Candidate] = []
    last = filtered.snapshot.size if harmless_at is None else harmless_at
    earlier = np.searchsorted(search.by_totals, search.by_dry_run).tolist()
    for row, counted in zip(search.by_dry_run.tolist(), earlier, strict=True):
        if last < row and counted + len(tried) >= enough:
            break
        if candidate := search.dry_run(row):
            tried.append(candidate)
            last = last if candidate.nomination.budget_violations else min(last, row)

    rows = np.sort(np.concatenate([by_totals, np.array([each.row for each in tried], np.int64)]))
    if len(rows) > enough and len(considered := by_totals[by_totals <= max(last, rows[enough - 1])]) < len(by_totals):
        best, _ = search.best_by_totals(considered)
    candidates = [*tried, best] if best else tried
    return min(candidates).nomination if candidates else None


class _Search:
    """Sorts the nodes into those where the totals tell the victims, those that need a dry run, and hopeless ones."""

    def __init__(self, filtered: FilterResult, nodes: Mask) -> None:
        pod, snapshot = filtered.pod, filtered.snapshot
        self._filtered = filtered
        self._table = table = snapshot.tracker(PotentialVictims).table(pod.priority)
        table.refresh(nodes)
        self._lacking: dict[str, Integers] = {}
        hopeful, swayed = nodes & (table.count > 0), table.huge.copy()
        self._unrepeatable = table.in_gang.copy()
        """Where a dry run depends on more than the node's own pods and their budgets."""
        question: list[object] = [table, snapshot.epoch]
        with snapshot.tracker(Usage).supposing(filtered.nominated_pods):
            totals = [prepared.filter.lacking() for prepared in filtered.filters]
        for prepared, lacking in zip(filtered.filters, totals, strict=True):
            if lacking and not self._lacking:
                self._lacking = dict(lacking)
                hopeful &= table.can_free(lacking) | table.huge
                question.append(prepared)
                continue
            own = prepared.filter.swayed_by_victims(pod.priority)
            if own is not True and (rejected := prepared.rejected(hopeful > own)) is not None:
                hopeful &= ~(rejected > own)
            if np.any(own):
                swayed |= own
                if prepared.filter.invalidates is Invalidates.CLUSTER:
                    self._unrepeatable |= own
                else:
                    question.append(prepared)
        if nominated := list(filtered.nominated_pods):
            self._unrepeatable[nominated] = True
            swayed[nominated] |= not filtered.reads_only_totals_of_nominated_pods
        hopeful |= nodes & table.in_gang  # what stands in the way may be a member on another node
        self._hopeful = hopeful
        warned_of = nodes & table.unknown_zones & bool(pod.resources.pod_request)
        by_dry_run = warned_of | (hopeful & (swayed | table.in_gang))
        short = np.any([each > 0 for each in self._lacking.values()], axis=0)
        self.by_totals: Integers = ((hopeful & short) > by_dry_run).nonzero()[0]
        self.by_dry_run: Integers = by_dry_run.nonzero()[0]
        self._known = snapshot.tracker(_DryRuns).answers(question) if len(self.by_dry_run) else {}

    def best_by_totals(self, rows: Integers) -> tuple[_Candidate | None, int | None]:
        """The best of these rows, and the first one where no budget is violated."""
        if not len(rows):
            return None, None
        victims = self._table.victims(rows, self._lacking)
        harms = self._table.harms(rows, victims)
        best, fewest = int(np.lexsort(harms[::-1])[0]), harms[0].argmin()
        row, least = rows.item(best), tuple(harms[:, best].tolist())
        nomination = _nomination(self._filtered, row, list(self._table.pods(row, victims[:, best])), int(least[0]))
        return _Candidate(least, row, nomination), None if least[0] else rows.item(fewest)

    def dry_run(self, row: int) -> _Candidate | None:
        if not self._hopeful[row]:
            self._filtered.snapshot.warn(_UNKNOWN_NUMA_NODES, self._filtered.snapshot.at(row).name)
            return None
        revision, repeatable = self._table.revision.item(row), not self._unrepeatable[row]
        if repeatable and (known := self._known.get(row)) and known[0] == revision:
            return known[1]
        found = nomination_on(self._filtered, row)
        self._table.stale[row] = False  # its pods are back as they were
        candidate = _Candidate(harm(found.victims, found.budget_violations), row, found) if found else None
        if repeatable:
            self._known[row] = revision, candidate
        return candidate


class _DryRuns(Tracker):
    """The latest dry runs, so that a workload's replicas need not each repeat them on every node."""

    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__(snapshot)
        self._question: object = None
        self._answers: dict[int, tuple[int, _Candidate | None]] = {}

    def answers(self, question: object) -> dict[int, tuple[int, _Candidate | None]]:
        """By row, each with the row's revision."""
        if question != self._question:
            self._question, self._answers = question, {}
        return self._answers
