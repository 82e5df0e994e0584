"""Pods."""

from typing import Annotated, Literal

from msgspec import Meta, field

from kubestow.api.meta import Condition, Int64, Object, ObjectMeta, Struct, Time
from kubestow.api.quantity import Quantity
from kubestow.api.selectors import LabelSelector, NodeSelector, NodeSelectorTerm
from kubestow.api.storage import PersistentVolumeClaimTemplate
from kubestow.api.taints import Toleration

DEFAULT_SCHEDULER = "default-scheduler"
OWN_SCHEDULER = "kubestow"
MIRRORED_UID = "kubernetes.io/config.mirror"
"""On the mirror of a static pod: the UID by which the kubelet knows it."""

Weight = Annotated[int, Meta(ge=1, le=100)]
Positive = Annotated[int, Meta(ge=1, lt=2**31)]
Port = Annotated[int, Meta(ge=0, le=65535)]
Priority = Annotated[int, Meta(ge=-(2**31), lt=2**31)]


class Resources(Struct, frozen=True):
    requests: dict[str, Quantity] = {}
    limits: dict[str, Quantity] = {}


class ContainerPort(Struct, frozen=True):
    container_port: Port = 0
    host_port: Port = 0
    host_ip: str = field(default="", name="hostIP")
    protocol: str = ""


class RestartRule(Struct, frozen=True):
    action: str = ""


class Container(Struct, frozen=True):
    name: str = ""
    image: str = ""
    resources: Resources = Resources()
    ports: tuple[ContainerPort, ...] = ()
    restart_policy: str = ""
    restart_policy_rules: tuple[RestartRule, ...] = ()

    @property
    def is_sidecar(self) -> bool:
        """Of an init container: whether it keeps running beside the app containers."""
        return self.restart_policy == "Always"


class PreferredNodeTerm(Struct, frozen=True):
    weight: Weight
    preference: NodeSelectorTerm = NodeSelectorTerm()


class NodeAffinity(Struct, frozen=True):
    required: NodeSelector | None = field(default=None, name="requiredDuringSchedulingIgnoredDuringExecution")
    preferred: tuple[PreferredNodeTerm, ...] = field(default=(), name="preferredDuringSchedulingIgnoredDuringExecution")


class PodAffinityTerm(Struct, frozen=True):
    topology_key: str
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    mismatch_label_keys: tuple[str, ...] = ()


class PreferredPodTerm(Struct, frozen=True):
    weight: Weight
    pod_affinity_term: PodAffinityTerm


class PodAffinity(Struct, frozen=True):
    required: tuple[PodAffinityTerm, ...] = field(default=(), name="requiredDuringSchedulingIgnoredDuringExecution")
    preferred: tuple[PreferredPodTerm, ...] = field(default=(), name="preferredDuringSchedulingIgnoredDuringExecution")


class Affinity(Struct, frozen=True):
    node_affinity: NodeAffinity = NodeAffinity()
    pod_affinity: PodAffinity = PodAffinity()
    pod_anti_affinity: PodAffinity = PodAffinity()


class TopologySpreadConstraint(Struct, frozen=True):
    max_skew: Positive
    topology_key: str
    when_unsatisfiable: Literal["DoNotSchedule", "ScheduleAnyway"]
    label_selector: LabelSelector | None = None
    min_domains: Positive = 1
    node_affinity_policy: Literal["Honor", "Ignore"] = "Honor"
    node_taints_policy: Literal["Honor", "Ignore"] = "Ignore"
    match_label_keys: tuple[str, ...] = ()


class PersistentVolumeClaimSource(Struct, frozen=True):
    claim_name: str


class EphemeralSource(Struct, frozen=True):
    volume_claim_template: PersistentVolumeClaimTemplate


class EmptyDir(Struct, frozen=True):
    medium: str = ""


class Present(Struct, frozen=True):
    """A field whose content is not read, only whether it is set."""


class ImageSource(Struct, frozen=True):
    reference: str = ""


class Volume(Struct, frozen=True):
    name: str = ""
    persistent_volume_claim: PersistentVolumeClaimSource | None = None
    ephemeral: EphemeralSource | None = None
    empty_dir: EmptyDir | None = None
    host_path: Present | None = None
    image: ImageSource | None = None


class PodResourceClaim(Struct, frozen=True):
    name: str
    resource_claim_name: str = ""
    resource_claim_template_name: str = ""


class SchedulingGate(Struct, frozen=True):
    name: str


class SchedulingGroup(Struct, frozen=True):
    pod_group_name: str = ""


class WorkloadReference(Struct, frozen=True):
    """How a pod names its group in Kubernetes 1.35."""

    name: str
    pod_group: str
    pod_group_replica_key: str = ""


class PodSpec(Struct, frozen=True):
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: Resources | None = None
    overhead: dict[str, Quantity] = {}
    node_name: str = ""
    node_selector: dict[str, str] = {}
    affinity: Affinity = Affinity()
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[TopologySpreadConstraint, ...] = ()
    volumes: tuple[Volume, ...] = ()
    resource_claims: tuple[PodResourceClaim, ...] = ()
    scheduling_gates: tuple[SchedulingGate, ...] = ()
    scheduler_name: str = DEFAULT_SCHEDULER
    priority: Priority | None = None
    priority_class_name: str = ""
    preemption_policy: Literal["", "PreemptLowerPriority", "Never"] = ""
    runtime_class_name: str = ""
    host_network: bool = False
    termination_grace_period_seconds: Int64 = 30
    active_deadline_seconds: Int64 | None = None
    host_users: bool = True
    scheduling_group: SchedulingGroup | None = None
    workload_ref: WorkloadReference | None = None


class ContainerStatus(Struct, frozen=True):
    """What the kubelet has really given a container, which differs from its spec during a resize."""

    name: str = ""
    resources: Resources | None = None
    allocated_resources: dict[str, Quantity] = {}


class ExtendedResourceClaimStatus(Struct, frozen=True):
    resource_claim_name: str = ""


class PodStatus(Struct, frozen=True):
    phase: str = ""
    reason: str = ""
    message: str = ""
    conditions: tuple[Condition, ...] = ()
    nominated_node_name: str = ""
    start_time: Time | None = None
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    resource_claim_statuses: tuple[PodResourceClaim, ...] = ()
    extended_resource_claim_status: ExtendedResourceClaimStatus | None = None
    resources: Resources | None = None
    allocated_resources: dict[str, Quantity] = {}


class Pod(Object, frozen=True):
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()

    @property
    def priority(self) -> int:
        return self.spec.priority or 0

    @property
    def finished(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def terminating(self) -> bool:
        return self.metadata.deletion_timestamp is not None

    @property
    def ready(self) -> bool:
        """A bound pod written without conditions counts as ready."""
        if not self.spec.node_name or self.terminating:
            return False
        ready = [condition.status == "True" for condition in self.status.conditions if condition.type == "Ready"]
        return all(ready) if ready else self.status.phase != "Pending"


class PodTemplate(Struct, frozen=True):
    metadata: ObjectMeta = ObjectMeta()
    spec: PodSpec = PodSpec()
