"""Whether a pod may be evicted: Cluster Autoscaler's simulator/drainability/rules, and Karpenter's do-not-disrupt."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from kubestow.api.gang import Gang, GangName
from kubestow.api.gangs.membership import gang_name
from kubestow.api.gpus import is_gpu
from kubestow.api.pod import Pod
from kubestow.api.pod_traits import AUTOSCALER, is_daemon, is_mirror
from kubestow.engine.scaling.options import ScalingOptions
from kubestow.engine.snapshot import PodInfo, Snapshot
from kubestow.engine.snapshot.disruption_budgets import DisruptionBudgets, allowed, is_exempt, is_stale
from kubestow.engine.snapshot.gang_index import GangIndex

DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"

_SAFE_TO_EVICT = f"{AUTOSCALER}safe-to-evict"
_SYSTEM_POD_GRACE_SECONDS = 3600
_TERMINATION_SLACK_SECONDS = 30


@dataclass(frozen=True)
class UnremovableReason:
    """Why a node must stay: a fixed word for programs, and a sentence for people."""

    reason: str
    detail: str
    pod: str | None = None


class DrainRules:
    """For `scale_down` the nodes are deleted after the drain, and expendable pods need not run again."""

    def __init__(self, snapshot: Snapshot, options: ScalingOptions, *, scale_down: bool = False) -> None:
        self._snapshot = snapshot
        self._options = options
        self.scale_down = scale_down
        self._gangs: dict[GangName, tuple[int, tuple[Gang, list[PodInfo]] | None]] = {}

    def is_expendable(self, pod: Pod) -> bool:
        return self.scale_down and pod.priority < self._options.expendable_below

    @cached_property
    def any_expendable(self) -> bool:
        return any(self.is_expendable(pod.pod) for node in self._snapshot.nodes for pod in node.pods)

    def gang_of(self, pod: PodInfo) -> tuple[Gang, list[PodInfo]] | None:
        """The running gang that would go with the pod, and its members."""
        if pod.pod.terminating or not (name := gang_name(pod.pod, self._snapshot.cluster)):
            return None
        if (known := self._gangs.get(name)) is None or known[0] != self._snapshot.version:
            [(gang, members)] = self._snapshot.tracker(GangIndex).disrupted_together([pod])
            known = self._gangs[name] = self._snapshot.version, (gang, members) if gang else None
        return known[1]

    def blockers(self, pods: Iterable[PodInfo], *, sequentially: bool = False) -> Iterator[UnremovableReason]:
        """Why these pods cannot all be evicted now or, `sequentially`, each once the last one is replaced."""
        spent, lost = Counter[str](), Counter[str]()
        for pod in pods:
            if is_mirror(pod.pod) or self._is_long_terminating(pod.pod):
                continue
            if found := self._blocking_rule(pod) or self._over_budget(pod, spent, lost if sequentially else None):
                yield UnremovableReason(found[0], f"pod {pod.key} {found[1]}", pod.key)

    def _blocking_rule(self, info: PodInfo) -> tuple[str, str] | None:
        pod, options = info.pod, self._options
        annotations, owner = pod.metadata.annotations, info.owner
        if annotations.get(DO_NOT_DISRUPT, "false") != "false" and not pod.terminating:
            return "DoNotDisrupt", f"is annotated {DO_NOT_DISRUPT}"
        if (found := self.gang_of(info)) and not all(map(_is_marked_evictable, found[1])):
            gang, members = found
            restart = f"whose {len(members):,} pods would all restart; {_SAFE_TO_EVICT}=true on each allows that"
            return "RunningGang", f"is in the gang {gang.name}, {restart}"
        if self.is_expendable(pod) and annotations.get(_SAFE_TO_EVICT) != "false":
            return None
        if (
            owner
            and owner[0] in self._snapshot.cluster.replicating_kinds
            and not self._exists(owner[0], pod.namespace, owner[1])
        ):
            return "ControllerNotFound", f"belongs to {' '.join(owner)}, which is not there"
        if is_daemon(pod) or annotations.get(_SAFE_TO_EVICT) == "true":
            return None
        if not owner or (owner[0] not in self._snapshot.cluster.replicating_kinds and options.skip_custom_controllers):
            return (
                "NotReplicated",
                f"belongs to a {owner[0]}, which may not replace it" if owner else "has no controller",
            )
        if options.skip_system_pods and self._is_unguarded_system_pod(info):
            return "UnmovableKubeSystemPod", "is a new system pod without a disruption budget"
        if annotations.get(_SAFE_TO_EVICT) == "false":
            return "NotSafeToEvictAnnotation", f"is annotated {_SAFE_TO_EVICT}=false"
        if options.skip_local_storage and (volumes := _local_volumes(pod)):
            return "LocalStorageRequested", f"keeps data on the node, in {', '.join(volumes)}"
        if owner[0].partition(".")[0] == "Job" and (
            info.claims or any(is_gpu(r) and n for r, n in info.resources.requests.items())
        ):
            return "RunningGpuJob", f"is a GPU job, which would lose its work; {_SAFE_TO_EVICT}=true allows that"
        return None

    def _over_budget(self, pod: PodInfo, spent: Counter[str], lost: Counter[str] | None) -> tuple[str, str] | None:
        """Even a pod that is marked safe to evict counts against its budget, as in the Eviction API.

        `lost` counts the pods that nothing is known to replace. A budget that allows more disruptions recovers.
        """
        if is_daemon(pod.pod) or pod.pod.terminating or pod.pod.status.phase == "Pending":
            return None
        budgets = self._snapshot.tracker(DisruptionBudgets).selecting(pod)
        if len(budgets) > 1:
            return "NotEnoughPdb", "is under several disruption budgets, and so cannot be evicted"
        for budget in budgets:
            if is_exempt(pod.pod, budget):
                continue
            if is_stale(budget):
                return "NotEnoughPdb", f"cannot be evicted until the disruption budget {budget.name} has a new status"
            spent[budget.key] += 1
            if lost is not None:
                lost[budget.key] += not (pod.owner and pod.owner[0] in self._snapshot.cluster.replicating_kinds)
            if spent[budget.key] > allowed(budget) and (lost is None or lost[budget.key] >= allowed(budget)):
                return "NotEnoughPdb", f"would break the disruption budget {budget.name}"
        return None

    def _exists(self, kind: str, namespace: str, name: str) -> bool:
        cluster = self._snapshot.cluster
        if f"{kind}/{namespace}/{name}" in cluster.controllers:
            return True
        if cluster.has_all_controllers or kind in self._dumped_kinds:
            return False
        self._snapshot.warn("evicted pods are taken to be replaced, though the input has no controllers of kind", kind)
        return True

    @cached_property
    def _dumped_kinds(self) -> set[str]:
        """A manifest has no UID, and says nothing of what else the cluster has."""
        return {each.kind for each in self._snapshot.cluster.controllers.values() if each.metadata.uid}

    def _is_unguarded_system_pod(self, pod: PodInfo) -> bool:
        if pod.namespace != "kube-system" or self._snapshot.tracker(DisruptionBudgets).selecting(pod):
            return False
        created = pod.pod.metadata.creation_timestamp
        return not created or (self._options.now - created).total_seconds() < _SYSTEM_POD_GRACE_SECONDS

    def _is_long_terminating(self, pod: Pod) -> bool:
        deleted, grace = pod.metadata.deletion_timestamp, pod.spec.termination_grace_period_seconds
        return bool(deleted and (self._options.now - deleted).total_seconds() > grace + _TERMINATION_SLACK_SECONDS)


def _is_marked_evictable(pod: PodInfo) -> bool:
    annotations = pod.pod.metadata.annotations
    return annotations.get(_SAFE_TO_EVICT) == "true" and annotations.get(DO_NOT_DISRUPT, "false") == "false"


def _local_volumes(pod: Pod) -> list[str]:
    waived = {name.strip() for name in pod.metadata.annotations.get(f"{_SAFE_TO_EVICT}-local-volumes", "").split(",")}
    return [
        volume.name
        for volume in pod.spec.volumes
        if (volume.host_path or (volume.empty_dir and volume.empty_dir.medium != "Memory"))
        and volume.name not in waived
    ]
