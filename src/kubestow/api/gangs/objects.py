"""The objects that declare gangs and network topology, with only the fields that are read."""

import re
from typing import Literal

from kubestow.api.meta import Object, Struct
from kubestow.api.pod import Present, Priority
from kubestow.api.quantity import Quantity
from kubestow.api.scheduling_policy import GroupScheduling, SchedulingPolicy
from kubestow.api.selectors import LabelSelector
from kubestow.api.workloads import Count

# Kubernetes: k8s.io/api/scheduling


class PodGroupSpec(GroupScheduling, frozen=True):
    parent_composite_pod_group_name: str = ""
    resource_claims: tuple[Present, ...] = ()
    priority_class_name: str = ""
    priority: Priority | None = None


class PodGroup(Object, frozen=True):
    """A PodGroup or a CompositePodGroup."""

    spec: PodGroupSpec = PodGroupSpec()


class WorkloadPodGroup(Struct, frozen=True):
    name: str = ""
    policy: SchedulingPolicy = SchedulingPolicy()


class WorkloadSpec(Struct, frozen=True):
    pod_groups: tuple[WorkloadPodGroup, ...] = ()
    """Only in v1alpha1. In later versions a Workload has templates, which each PodGroup repeats."""


class Workload(Object, frozen=True):
    spec: WorkloadSpec = WorkloadSpec()


# scheduler-plugins: apis/scheduling/v1alpha1


class CoschedulingSpec(Struct, frozen=True):
    min_member: Count = 0
    min_resources: dict[str, Quantity] = {}
    schedule_timeout_seconds: Count | None = None


class CoschedulingPodGroup(Object, frozen=True):
    spec: CoschedulingSpec = CoschedulingSpec()


# Volcano: pkg/apis/scheduling/v1beta1 and pkg/apis/topology/v1alpha1


class NetworkTopology(Struct, frozen=True):
    mode: Literal["hard", "soft"] = "hard"
    highest_tier_allowed: Count | None = None
    highest_tier_name: str = ""


class SubGroupPolicy(Struct, frozen=True):
    name: str = ""
    sub_group_size: Count = 1
    min_sub_groups: Count = 0
    label_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    network_topology: NetworkTopology | None = None


class VolcanoSpec(Struct, frozen=True):
    min_member: Count = 0
    min_task_member: dict[str, Count] = {}
    sub_group_policy: tuple[SubGroupPolicy, ...] = ()
    network_topology: NetworkTopology | None = None
    min_resources: dict[str, Quantity] = {}
    priority_class_name: str = ""


class VolcanoPodGroup(Object, frozen=True):
    spec: VolcanoSpec = VolcanoSpec()


class ExactMatch(Struct, frozen=True):
    name: str = ""


class RegexMatch(Struct, frozen=True):
    pattern: str = ""

    def __post_init__(self) -> None:
        try:
            re.compile(self.pattern)
        except re.error as error:
            raise ValueError(f"pattern is no regular expression: {error}") from None


class MemberSelector(Struct, frozen=True):
    exact_match: ExactMatch | None = None
    regex_match: RegexMatch | None = None
    label_match: LabelSelector | None = None


class HyperNodeMember(Struct, frozen=True):
    type: Literal["Node", "HyperNode"] = "Node"
    selector: MemberSelector = MemberSelector()


class HyperNodeSpec(Struct, frozen=True):
    tier: Count = 0
    tier_name: str = ""
    members: tuple[HyperNodeMember, ...] = ()


class HyperNode(Object, frozen=True):
    spec: HyperNodeSpec = HyperNodeSpec()


# KAI: pkg/apis/scheduling/v2alpha2


class KaiTopologyConstraint(Struct, frozen=True):
    topology: str = ""
    required_topology_level: str = ""
    preferred_topology_level: str = ""


class KaiSubGroup(Struct, frozen=True):
    name: str = ""
    parent: str = ""
    min_member: Count = 0
    min_sub_group: Count | None = None
    topology_constraint: KaiTopologyConstraint = KaiTopologyConstraint()


class KaiSpec(KaiSubGroup, frozen=True):
    sub_groups: tuple[KaiSubGroup, ...] = ()
    priority_class_name: str = ""


class KaiPodGroup(Object, frozen=True):
    spec: KaiSpec = KaiSpec()


# Kueue and KAI


class TopologyLevel(Struct, frozen=True):
    node_label: str


class TopologySpec(Struct, frozen=True):
    levels: tuple[TopologyLevel, ...] = ()


class TopologyLevels(Object, frozen=True):
    """A Topology."""

    spec: TopologySpec = TopologySpec()

    @property
    def levels(self) -> tuple[str, ...]:
        """The widest first."""
        return tuple(each.node_label for each in self.spec.levels)
