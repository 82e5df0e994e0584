"""How a group of pods is scheduled: the fields that a PodGroup shares with a Job's `spec.scheduling`."""

from kubestow.api.meta import Struct
from kubestow.api.pod import Positive, Present


class GangPolicy(Struct, frozen=True):
    min_count: Positive | None = None
    min_group_count: Positive | None = None
    """In a CompositePodGroup."""


class SchedulingPolicy(Struct, frozen=True):
    gang: GangPolicy | None = None


class TopologyConstraint(Struct, frozen=True):
    key: str


class SchedulingConstraints(Struct, frozen=True):
    topology: tuple[TopologyConstraint, ...] = ()


class DisruptionMode(Struct, frozen=True):
    single: Present | None = None


class GroupScheduling(Struct, frozen=True):
    scheduling_policy: SchedulingPolicy = SchedulingPolicy()
    scheduling_constraints: SchedulingConstraints = SchedulingConstraints()
    disruption_mode: DisruptionMode | str = ""
    """Text in Kubernetes 1.36."""

    @property
    def required_level(self) -> str:
        return next((each.key for each in self.scheduling_constraints.topology), "")

    @property
    def binds_pods_together(self) -> bool:
        return self.scheduling_policy.gang is not None or bool(self.required_level)

    @property
    def disrupted_singly(self) -> bool:
        mode = self.disruption_mode
        return mode == "Pod" if isinstance(mode, str) else mode.single is not None
