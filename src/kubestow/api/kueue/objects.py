"""Kueue's objects, `kueue.x-k8s.io`. Where v1beta1 and v1beta2 spell a field differently, a struct has both."""

from collections.abc import Iterator
from typing import Literal

from kubestow.api.meta import Condition, Object, Struct
from kubestow.api.pod import PodTemplate, Positive, Present, Priority
from kubestow.api.quantity import Quantity
from kubestow.api.selectors import LabelSelector
from kubestow.api.taints import Taint, Toleration
from kubestow.api.workloads import Count

StopPolicy = Literal["None", "Hold", "HoldAndDrain"]


class ResourceFlavorSpec(Struct, frozen=True):
    node_labels: dict[str, str] = {}
    node_taints: tuple[Taint, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    topology_name: str = ""


class ResourceFlavor(Object, frozen=True):
    spec: ResourceFlavorSpec = ResourceFlavorSpec()


class WorkloadPriorityClass(Object, frozen=True):
    value: Priority = 0


class AdmissionCheckSpec(Struct, frozen=True):
    controller_name: str = ""


class AdmissionCheck(Object, frozen=True):
    spec: AdmissionCheckSpec = AdmissionCheckSpec()

    @property
    def delays_topology(self) -> bool:
        """Whether the nodes are yet to come, or in another cluster."""
        return self.spec.controller_name in ("kueue.x-k8s.io/provisioning-request", "kueue.x-k8s.io/multikueue")


# Queues and cohorts


class LocalQueueSpec(Struct, frozen=True):
    cluster_queue: str = ""
    stop_policy: StopPolicy = "None"


class LocalQueue(Object, frozen=True):
    spec: LocalQueueSpec = LocalQueueSpec()


class FlavorResourceQuota(Struct, frozen=True):
    name: str
    nominal_quota: Quantity
    borrowing_limit: Quantity | None = None
    lending_limit: Quantity | None = None


class FlavorQuotas(Struct, frozen=True):
    name: str
    resources: tuple[FlavorResourceQuota, ...] = ()


class ResourceGroup(Struct, frozen=True):
    covered_resources: tuple[str, ...] = ()
    flavors: tuple[FlavorQuotas, ...] = ()


class CohortSpec(Struct, frozen=True):
    parent_name: str = ""
    parent: str = ""
    resource_groups: tuple[ResourceGroup, ...] = ()
    fair_sharing: Present | None = None


class Cohort(Object, frozen=True):
    spec: CohortSpec = CohortSpec()

    @property
    def parent(self) -> str:
        return self.spec.parent_name or self.spec.parent


class FlavorFungibility(Struct, frozen=True):
    when_can_borrow: Literal["MayStopSearch", "Borrow", "TryNextFlavor"] = "MayStopSearch"
    when_can_preempt: Literal["MayStopSearch", "Preempt", "TryNextFlavor"] = "TryNextFlavor"
    preference: str = ""

    @property
    def may_prefer_preemption(self) -> bool:
        return self.when_can_preempt != "TryNextFlavor" or self.preference == "PreemptionOverBorrowing"


class ClusterQueuePreemption(Struct, frozen=True):
    within_cluster_queue: Literal["Never", "LowerPriority", "LowerOrNewerEqualPriority"] = "Never"
    reclaim_within_cohort: Literal["Never", "LowerPriority", "Any"] = "Never"


class AdmissionCheckRule(Struct, frozen=True):
    name: str
    on_flavors: tuple[str, ...] = ()


class AdmissionChecksStrategy(Struct, frozen=True):
    admission_checks: tuple[AdmissionCheckRule, ...] = ()


class AdmissionScope(Struct, frozen=True):
    admission_mode: str = ""


class ClusterQueueSpec(Struct, frozen=True):
    resource_groups: tuple[ResourceGroup, ...] = ()
    cohort_name: str = ""
    cohort: str = ""
    queueing_strategy: Literal["BestEffortFIFO", "StrictFIFO"] = "BestEffortFIFO"
    namespace_selector: LabelSelector | None = None
    flavor_fungibility: FlavorFungibility = FlavorFungibility()
    preemption: ClusterQueuePreemption = ClusterQueuePreemption()
    admission_checks: tuple[str, ...] = ()
    admission_checks_strategy: AdmissionChecksStrategy = AdmissionChecksStrategy()
    stop_policy: StopPolicy = "None"
    fair_sharing: Present | None = None
    admission_scope: AdmissionScope = AdmissionScope()


class FlavorResourceUsage(Struct, frozen=True):
    name: str
    total: Quantity | None = None


class FlavorUsage(Struct, frozen=True):
    name: str
    resources: tuple[FlavorResourceUsage, ...] = ()


class ClusterQueueStatus(Struct, frozen=True):
    conditions: tuple[Condition, ...] = ()
    flavors_reservation: tuple[FlavorUsage, ...] = ()
    flavors_usage: tuple[FlavorUsage, ...] = ()
    pending_workloads: Count = 0
    fair_sharing: Present | None = None


class ClusterQueue(Object, frozen=True):
    spec: ClusterQueueSpec = ClusterQueueSpec()
    status: ClusterQueueStatus = ClusterQueueStatus()

    @property
    def parent(self) -> str:
        return self.spec.cohort_name or self.spec.cohort

    @property
    def flavor_names(self) -> list[str]:
        return [flavor.name for group in self.spec.resource_groups for flavor in group.flavors]

    @property
    def shows_fair_sharing(self) -> bool:
        """It is turned on in Kueue's configuration, which is no object."""
        by_usage = self.spec.admission_scope.admission_mode == "UsageBasedAdmissionFairSharing"
        return bool(self.spec.fair_sharing or self.status.fair_sharing or by_usage)

    def checks_on(self, flavors: set[str]) -> list[str]:
        rules = self.spec.admission_checks_strategy.admission_checks
        chosen = (each.name for each in rules if not each.on_flavors or not flavors.isdisjoint(each.on_flavors))
        return [*self.spec.admission_checks, *chosen]


# Workloads


class TopologyDomainAssignment(Struct, frozen=True):
    values: tuple[str, ...]
    count: Count


class IndividualLevelValues(Struct, frozen=True):
    prefix: str = ""
    suffix: str = ""
    roots: tuple[str, ...] = ()


class SliceLevelValues(Struct, frozen=True):
    universal: str = ""
    individual: IndividualLevelValues | None = None

    def at(self, index: int) -> str:
        return f"{own.prefix}{own.roots[index]}{own.suffix}" if (own := self.individual) else self.universal


class SlicePodCounts(Struct, frozen=True):
    universal: Count = 0
    individual: tuple[Count, ...] = ()


class TopologyAssignmentSlice(Struct, frozen=True):
    domain_count: Positive
    values_per_level: tuple[SliceLevelValues, ...]
    pod_counts: SlicePodCounts

    def __post_init__(self) -> None:
        lengths = [len(each.individual.roots) for each in self.values_per_level if each.individual]
        counts = len(self.pod_counts.individual) or self.domain_count
        if counts != self.domain_count or set(lengths or [1]) != {self.domain_count}:
            raise ValueError("domainCount is not the number of values and of pod counts")


class TopologyAssignment(Struct, frozen=True):
    levels: tuple[str, ...] = ()
    domains: tuple[TopologyDomainAssignment, ...] = ()
    slices: tuple[TopologyAssignmentSlice, ...] = ()

    def __iter__(self) -> Iterator[TopologyDomainAssignment]:
        yield from self.domains
        for each in self.slices:
            counts = each.pod_counts.individual or [each.pod_counts.universal] * each.domain_count
            for index, count in enumerate(counts):
                yield TopologyDomainAssignment(tuple(level.at(index) for level in each.values_per_level), count)


class PodSetAssignment(Struct, frozen=True):
    name: str = "main"
    flavors: dict[str, str] = {}
    resource_usage: dict[str, Quantity] = {}
    count: Count | None = None
    topology_assignment: TopologyAssignment | None = None


class WorkloadAdmission(Struct, frozen=True):
    cluster_queue: str
    pod_set_assignments: tuple[PodSetAssignment, ...] = ()


class ReclaimablePod(Struct, frozen=True):
    name: str
    count: Count = 0


class KueuePodSet(Struct, frozen=True):
    name: str = "main"
    template: PodTemplate = PodTemplate()
    count: Count = 1


class KueueWorkloadSpec(Struct, frozen=True):
    queue_name: str = ""
    pod_sets: tuple[KueuePodSet, ...] = ()
    priority: Priority | None = None
    active: bool = True


class KueueWorkloadStatus(Struct, frozen=True):
    admission: WorkloadAdmission | None = None
    conditions: tuple[Condition, ...] = ()
    reclaimable_pods: tuple[ReclaimablePod, ...] = ()


class KueueWorkload(Object, frozen=True):
    spec: KueueWorkloadSpec = KueueWorkloadSpec()
    status: KueueWorkloadStatus = KueueWorkloadStatus()

    def has(self, condition: str, status: str = "True") -> bool:
        return any(each.type == condition and each.status == status for each in self.status.conditions)
