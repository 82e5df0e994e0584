"""PodDisruptionBudgets: which ones cover a pod, and what they still allow."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from kubestow.api.kinds import POD_DISRUPTION_BUDGET
from kubestow.api.pod import Pod
from kubestow.api.policy import PodDisruptionBudget
from kubestow.engine.snapshot import PodInfo, Snapshot, Tracker
from kubestow.engine.snapshot.label_index import ByLabel


def allowed(budget: PodDisruptionBudget) -> int:
    return budget.status.disruptions_allowed if budget.status else 0


def is_stale(budget: PodDisruptionBudget) -> bool:
    """Whether its status is that of an earlier spec."""
    return bool(budget.status and budget.status.observed_generation < budget.metadata.generation)


def is_exempt(pod: Pod, budget: PodDisruptionBudget) -> bool:
    """Whether the Eviction API lets the pod go without using up a disruption (pkg/registry/core/pod/storage)."""
    if pod.terminating or pod.status.phase == "Pending":
        return True
    healthy_enough = budget.status and budget.status.current_healthy >= budget.status.desired_healthy > 0
    return not pod.ready and bool(healthy_enough or budget.spec.unhealthy_pod_eviction_policy == "AlwaysAllow")


class DisruptionBudgets(Tracker):
    kinds = (POD_DISRUPTION_BUDGET,)

    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__(snapshot)
        self._keys = list(snapshot.cluster.pdbs)
        self._by_namespace = defaultdict[str, ByLabel[int]](ByLabel)
        self._selecting: dict[tuple[str, ...], list[str]] = {}
        for index, budget in enumerate(snapshot.cluster.pdbs.values()):
            if budget.spec.selector:
                self._by_namespace[budget.namespace].add(budget.spec.selector.requirements, index)

    def keys_selecting(self, pod: PodInfo) -> list[str]:
        if pod.namespace not in self._by_namespace:
            return []
        labels, budgets = (pod.namespace, *pod.labels, *pod.labels.values()), self.snapshot.cluster.pdbs
        if labels not in self._selecting:
            keys = (self._keys[index] for index in sorted(self._by_namespace[pod.namespace].candidates(pod.labels)))
            self._selecting[labels] = [
                key for key in keys if (selector := budgets[key].spec.selector) and selector.matches(pod.labels)
            ]
        return self._selecting[labels]

    def selecting(self, pod: PodInfo) -> list[PodDisruptionBudget]:
        return [self.snapshot.cluster.pdbs[key] for key in self.keys_selecting(pod)]

    def covering(self, pod: PodInfo) -> list[PodDisruptionBudget]:
        """The PDBs that the pod's loss would count against. One that has counted its eviction already is left out."""
        return [
            each for each in self.selecting(pod) if not (each.status and pod.pod.name in each.status.disrupted_pods)
        ]

    def beyond_budget(self, pods: Iterable[PodInfo]) -> set[str]:
        """The keys of the pods that break a budget if all are preempted, in this order.

        Unlike eviction, preemption takes an empty selector, or a pod without labels, to match nothing.
        """
        spent = Counter[str]()
        beyond = set()
        for pod in pods:
            for budget in self.covering(pod) if pod.labels else ():
                if (selector := budget.spec.selector) and (selector.match_labels or selector.match_expressions):
                    spent[budget.key] += 1
                    if spent[budget.key] > allowed(budget):
                        beyond.add(pod.key)
        return beyond

    def evict(self, pod: PodInfo) -> None:
        """Take the pod off its node, and lower `disruptionsAllowed` of its PDBs."""
        self.snapshot.remove_pod(pod.key)
        self.count_loss(pod)

    def count_loss(self, pod: PodInfo) -> None:
        snapshot = self.snapshot
        for budget in self.covering(pod):
            if budget.status and not is_exempt(pod.pod, budget):
                status = budget.status.replace(
                    disruptions_allowed=max(0, allowed(budget) - 1),
                    current_healthy=budget.status.current_healthy - pod.pod.ready,
                )
                snapshot.put_object(POD_DISRUPTION_BUDGET, budget.key, budget.replace(status=status))
