"""The workloads of `apps` and `batch`, but for DaemonSet. The engine sees only the pods that they become."""

from typing import Annotated, Literal

from msgspec import Meta, field

from kubestow.api.meta import Condition, Object, ObjectMeta, Struct
from kubestow.api.pod import PodTemplate, Present
from kubestow.api.rollout import UpdateStrategy
from kubestow.api.scheduling_policy import GroupScheduling
from kubestow.api.selectors import LabelSelector
from kubestow.api.storage import PersistentVolumeClaimTemplate

Count = Annotated[int, Meta(ge=0, lt=2**31)]
Indexes = Annotated[str, Meta(pattern=r"^([0-9]{1,10}(-[0-9]{1,10})?(,|$))*$")]


class Ordinals(Struct, frozen=True):
    start: Count = 0


class ReplicatedSpec(Struct, frozen=True):
    template: PodTemplate
    selector: LabelSelector | None = None
    written_replicas: Count | None = field(default=None, name="replicas")
    ordinals: Ordinals = Ordinals()
    volume_claim_templates: tuple[PersistentVolumeClaimTemplate, ...] = ()
    strategy: UpdateStrategy = UpdateStrategy()
    update_strategy: UpdateStrategy = UpdateStrategy()
    paused: bool = False
    pod_management_policy: Literal["OrderedReady", "Parallel"] = "OrderedReady"

    @property
    def replicas(self) -> int:
        return 1 if self.written_replicas is None else self.written_replicas

    @property
    def indexes(self) -> range:
        return range(self.ordinals.start, self.ordinals.start + self.replicas)


class ReplicatedStatus(Struct, frozen=True):
    update_revision: str = ""


class Replicated(Object, frozen=True, kw_only=True):
    """A Deployment, ReplicaSet, ReplicationController or StatefulSet."""

    spec: ReplicatedSpec
    status: ReplicatedStatus = ReplicatedStatus()

    @property
    def selector(self) -> LabelSelector:
        return self.spec.selector or LabelSelector(self.spec.template.metadata.labels)


class JobSpec(Struct, frozen=True):
    template: PodTemplate
    selector: LabelSelector | None = None
    manual_selector: bool = False
    parallelism: Count = 1
    completions: Count | None = None
    completion_mode: Literal["NonIndexed", "Indexed"] = "NonIndexed"
    scheduling: GroupScheduling | None = None
    suspend: bool = False


class JobStatus(Struct, frozen=True):
    conditions: tuple[Condition, ...] = ()
    succeeded: Count = 0
    completed_indexes: Indexes = ""
    failed_indexes: Indexes = ""


class Job(Object, frozen=True, kw_only=True):
    spec: JobSpec
    status: JobStatus = JobStatus()

    @property
    def finished(self) -> bool:
        ends = ("Complete", "Failed", "SuccessCriteriaMet", "FailureTarget")
        return any(condition.type in ends and condition.status == "True" for condition in self.status.conditions)


class JobTemplate(Struct, frozen=True):
    spec: JobSpec
    metadata: ObjectMeta = ObjectMeta()


class CronJobSpec(Struct, frozen=True):
    job_template: JobTemplate
    suspend: bool = False


class CronJobStatus(Struct, frozen=True):
    active: tuple[Present, ...] = ()


class CronJob(Object, frozen=True, kw_only=True):
    spec: CronJobSpec
    status: CronJobStatus = CronJobStatus()
