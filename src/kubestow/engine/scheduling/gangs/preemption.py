"""Preemption for a gang: victims are chosen together, and only if the gang's minimum then fits."""

from itertools import islice
from typing import NamedTuple

from kubestow.api.gangs.declarations import VOLCANO_SCHEDULER
from kubestow.engine.arrays import Mask
from kubestow.engine.plugins.preemption import DefaultPreemption, lowest_priority
from kubestow.engine.scheduling.gangs.evictions import Eviction, EvictionSearch
from kubestow.engine.scheduling.gangs.search import GangSearch
from kubestow.engine.snapshot import PodInfo
from kubestow.engine.snapshot.disruption_budgets import DisruptionBudgets
from kubestow.engine.snapshot.gang_index import GangIndex
from kubestow.engine.snapshot.victims import harm, most_important_first

_ENOUGH_CANDIDATES = 8


class GangNomination(NamedTuple):
    nodes: dict[str, str]
    """By key, the node of each pod of the gang's minimum once the victims have left."""
    victims: tuple[PodInfo, ...]
    """The most important first. A gang among them is there with all its members."""
    budget_violations: int


def preempt_for(search: GangSearch) -> GangNomination | None:
    """After a search that has failed. It changes nothing, but for `search.cut_short`."""
    if search.waits_for or search.root.is_started or not (candidates := _candidates(search)):
        return None
    cut_short, budgets = search.cut_short, search.snapshot.tracker(DisruptionBudgets)
    evictions = EvictionSearch(search, candidates, keep_claims=True)

    def nomination(nodes: Mask, candidates: list[Eviction]) -> GangNomination | None:
        protected = budgets.beyond_budget(pod for each in candidates for pod in each.pods)
        candidates.sort(key=lambda each: any(pod.key in protected for pod in each.pods))
        if not (needed := evictions.needed(nodes, candidates)) or not (placed := evictions.placement(nodes, needed)):
            return None
        victims = sorted((pod for each in needed for pod in each.pods), key=most_important_first)
        return GangNomination(placed, tuple(victims), len(budgets.beyond_budget(victims)))

    found = islice(filter(None, (nomination(*each) for each in evictions.by_domain())), _ENOUGH_CANDIDATES)
    best = min(found, key=_harm, default=None)
    search.cut_short = cut_short or evictions.cut_short
    return best


def _harm(nomination: GangNomination) -> tuple[float, ...]:
    """Victims that all terminate already cost nothing more."""
    victims = nomination.victims
    return not all(each.pod.terminating for each in victims), *harm(victims, nomination.budget_violations)


def _candidates(search: GangSearch) -> list[Eviction]:
    """The gang is as important as the least of its pods, and a running one as the most important of its own."""
    snapshot, first = search.snapshot, search.pods[0]
    priority = min(pod.priority for pod in search.pods)
    plugins = search.attempt.cycle.framework(first).points["postFilter"]
    if (
        not any(isinstance(each, DefaultPreemption) for each in plugins)
        or first.spec.scheduler_name == VOLCANO_SCHEDULER  # its default actions leave preemption out
        or any(pod.spec.preemption_policy == "Never" for pod in search.pods)
        or priority <= lowest_priority(snapshot)
    ):
        return []
    own, budgets = set(search.gang.all_members), snapshot.tracker(DisruptionBudgets)
    lower = (pod for node in snapshot.nodes for pod in node.by_key.values() if pod.priority < priority)
    found = []
    for _, pods in snapshot.tracker(GangIndex).disrupted_together(pod for pod in lower if pod.key not in own):
        if (highest := max(pod.priority for pod in pods)) < priority:
            stays = not pods[0].pod.terminating
            found.append(Eviction(pods, (stays and bool(budgets.beyond_budget(pods)), stays, highest)))
    return found
