"""What follows from preemption: controllers replace the victims, and their disruption budgets may be broken."""

from collections import defaultdict
from dataclasses import dataclass

from kubestow.api.cluster import Cluster
from kubestow.api.pod import Pod
from kubestow.api.pod_traits import is_replaced, replacement_pod
from kubestow.api.text import counted, some
from kubestow.engine.scheduling.placer import Placement, Placer, unplan_victims
from kubestow.engine.snapshot import PodInfo, Snapshot
from kubestow.engine.snapshot.disruption_budgets import DisruptionBudgets, allowed


@dataclass(frozen=True)
class BrokenBudget:
    key: str
    allowed: int
    victims: list[str]

    def __str__(self) -> str:
        return (
            f"PodDisruptionBudget {self.key} is broken: it allows {counted(self.allowed, 'disruption')}, "
            f"and preemption takes {counted(len(self.victims), 'pod')} ({some(self.victims)})"
        )


def place_replacements(placements: list[Placement], replaced: dict[str, str], cluster: Cluster, placer: Placer) -> bool:
    """Add a placement for each new victim's replacement, which may preempt in turn. Returns whether there was any.

    `replaced` has the victim's key by the replacement's.
    """
    before = len(replaced)
    superseded = {pod.key for rollout in cluster.rollouts for pod in rollout.old}
    while True:
        done = superseded.union(replaced.values())
        victims = [pod for each in placements for pod in each.victims if pod.key not in done and is_replaced(pod)]
        if not victims:
            return len(replaced) > before
        pods = [_replacement(pod, cluster) for pod in victims]
        replaced |= {new.key: old.key for new, old in zip(pods, victims, strict=True)}
        while pods:
            placed = [index for index, each in enumerate(placements) if each.node]
            fresh = placer.place_all(pods)
            for each in fresh:
                if each.victims:
                    unplan_victims(each, placements)
            displaced = [index for index in placed if not placements[index].node]
            pods = [placements.pop(index).pod for index in reversed(displaced)][::-1]
            placements += fresh


def _replacement(pod: Pod, cluster: Cluster) -> Pod:
    """A StatefulSet's new pod has the name of its old one, and so its volumes. A gang knows its members by name."""
    owner, key = pod.metadata.controller, pod.key
    if key not in cluster.gangs and not (owner and owner.kind == "StatefulSet"):
        while key in cluster.bound or key in cluster.pending:
            key += "-replacement"
    return replacement_pod(pod, key.partition("/")[2])


def broken_budgets(placements: list[Placement], cluster: Cluster, snapshot: Snapshot) -> list[BrokenBudget]:
    """`cluster` has the budgets as they were before the plan. A pod that is not ready takes nothing from one."""
    victims = defaultdict(list)
    for pod in (pod for each in placements for pod in each.victims if pod.ready):
        for budget in snapshot.tracker(DisruptionBudgets).covering(PodInfo(pod)):
            victims[budget.key].append(pod.key)
    budgets = (BrokenBudget(key, allowed(cluster.pdbs[key]), keys) for key, keys in victims.items())
    return [each for each in budgets if len(each.victims) > each.allowed]
