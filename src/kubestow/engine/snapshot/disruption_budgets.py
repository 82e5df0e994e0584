"""PodDisruptionBudgets: which ones cover a pod, and what they still allow."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from kubestow.api.kinds import POD_DISRUPTION_BUDGET
from kubestow.api.policy import PodDisruptionBudget
from kubestow.engine.snapshot import PodInfo, Snapshot, Tracker


def allowed(budget: PodDisruptionBudget) -> int:
    return budget.status.disruptions_allowed if budget.status else 0


class DisruptionBudgets(Tracker):
    kinds = (POD_DISRUPTION_BUDGET,)

    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__(snapshot)
        self._keys: defaultdict[str, list[str]] = defaultdict(list)
        for key, budget in snapshot.cluster.pdbs.items():
            self._keys[budget.namespace].append(key)

    def covering(self, pod: PodInfo) -> list[PodDisruptionBudget]:
        """The PDBs that evicting the pod would count against. One that has counted its eviction already is left out."""
        budgets = (self.snapshot.cluster.pdbs[key] for key in self._keys.get(pod.namespace, ()))
        return [
            each
            for each in budgets
            if each.spec.selector
            and each.spec.selector.matches(pod.labels)
            and not (each.status and pod.pod.name in each.status.disrupted_pods)
        ]

    def beyond_budget(self, pods: Iterable[PodInfo]) -> set[str]:
        """The keys of the pods that break a budget if all are preempted, in this order.

        Unlike eviction, preemption takes an empty selector, or a pod without labels, to match nothing.
        """
        spent = Counter[str]()
        beyond = set()
        for pod in pods:
            for budget in self.covering(pod) if pod.labels else ():
                if budget.spec.selector and budget.spec.selector.requirements:
                    spent[budget.key] += 1
                    if spent[budget.key] > allowed(budget):
                        beyond.add(pod.key)
        return beyond

    def evict(self, pod: PodInfo) -> None:
        """Take the pod off its node, and lower `disruptionsAllowed` of its PDBs."""
        snapshot = self.snapshot
        snapshot.remove_pod(pod.key)
        for budget in () if pod.pod.terminating else self.covering(pod):
            if budget.status and allowed(budget) > 0:
                status = budget.status.replace(disruptions_allowed=allowed(budget) - 1)
                snapshot.put_object(POD_DISRUPTION_BUDGET, budget.key, budget.replace(status=status))
