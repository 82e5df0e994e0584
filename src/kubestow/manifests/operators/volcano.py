"""Volcano's Jobs. Mirrors its `pkg/controllers/job` and the defaults of `pkg/webhooks/admission/jobs`."""

from collections import Counter

from kubestow.api.gang import Gang, GangName
from kubestow.api.gangs.declarations import VOLCANO_SCHEDULER, VOLCANO_TASK, volcano_gang
from kubestow.api.gangs.objects import NetworkTopology, SubGroupPolicy, VolcanoSpec
from kubestow.api.meta import Object, Struct
from kubestow.api.pod import DEFAULT_SCHEDULER, Pod, PodTemplate, Positive
from kubestow.api.pod_set import MAIN, PodSet
from kubestow.api.selectors import LabelSelector
from kubestow.api.workloads import Count
from kubestow.manifests.controllers.context import ControllerContext, InvalidWorkload
from kubestow.manifests.controllers.pod_groups import unmodelled
from kubestow.manifests.operators.adapter import OperatorAdapter
from kubestow.manifests.operators.templates import with_spec

_PARTITION = "volcano.sh/partition-id"
_ENDED = ("Aborting", "Aborted", "Completing", "Completed", "Terminating", "Terminated", "Failed")


class PartitionPolicy(Struct, frozen=True):
    partition_size: Positive
    min_partitions: Count = 0
    network_topology: NetworkTopology | None = None


class Task(Struct, frozen=True):
    name: str = ""
    replicas: Count = 0
    min_available: Count | None = None
    template: PodTemplate = PodTemplate()
    partition_policy: PartitionPolicy | None = None

    @property
    def minimum(self) -> int:
        if self.min_available is not None:
            return self.min_available
        policy = self.partition_policy
        return policy.min_partitions * policy.partition_size if policy and policy.min_partitions else self.replicas


class VolcanoJobSpec(Struct, frozen=True):
    tasks: tuple[Task, ...] = ()
    min_available: Count = 0
    scheduler_name: str = ""
    priority_class_name: str = ""
    network_topology: NetworkTopology | None = None

    @property
    def named_tasks(self) -> dict[str, Task]:
        return {task.name or f"default{index}": task for index, task in enumerate(self.tasks)}


class JobState(Struct, frozen=True):
    phase: str = ""


class VolcanoJobStatus(Struct, frozen=True):
    state: JobState = JobState()


class VolcanoJob(Object, frozen=True, kw_only=True):
    spec: VolcanoJobSpec
    status: VolcanoJobStatus = VolcanoJobStatus()


class VolcanoJobAdapter(OperatorAdapter[VolcanoJob]):
    struct = VolcanoJob
    name_label = "volcano.sh/job-name"
    pod_set_label = VOLCANO_TASK

    def is_finished(self, workload: VolcanoJob) -> bool:
        return workload.status.state.phase in _ENDED

    def pod_sets(self, workload: VolcanoJob) -> list[PodSet]:
        spec, pod_sets = workload.spec, []
        if len(spec.named_tasks) < len(spec.tasks):
            raise InvalidWorkload("spec.tasks: each needs a name of its own")
        for index, (name, task) in enumerate(spec.named_tasks.items()):
            own = task.template.spec
            scheduler = spec.scheduler_name if own.scheduler_name == DEFAULT_SCHEDULER else own.scheduler_name
            template = with_spec(
                task.template,
                scheduler_name=scheduler or VOLCANO_SCHEDULER,
                priority_class_name=own.priority_class_name or spec.priority_class_name,
            )
            pod_sets.append(PodSet(name, template, task.replicas, f"spec.tasks[{index}].template"))
        return pod_sets

    def pod_set_of(self, pod: Pod) -> str:
        return pod.labels.get(VOLCANO_TASK) or pod.metadata.annotations.get(VOLCANO_TASK, MAIN)

    def pod_labels(self, workload: VolcanoJob, pod_set: PodSet, index: int) -> dict[str, str]:
        labels = {"volcano.sh/job-namespace": workload.namespace, "volcano.sh/task-index": str(index)}
        policy = workload.spec.named_tasks[pod_set.name].partition_policy
        return labels | ({_PARTITION: str(index // policy.partition_size)} if policy else {})

    def counted_pods(self, context: ControllerContext, workload: VolcanoJob) -> list[Pod]:
        return context.pods_under(self.kind, workload) + self.succeeded_pods(context, workload)

    def gangs(self, context: ControllerContext, workload: VolcanoJob) -> list[Gang]:
        spec, tasks = workload.spec, workload.spec.named_tasks
        if not (pods := context.pods_under(self.kind, workload)):
            return []
        for message in unmodelled(pods, spec.priority_class_name, None, {}):
            context.warn(self.kind, workload, message)
        done = Counter(map(self.pod_set_of, self.succeeded_pods(context, workload)))
        group = VolcanoSpec(
            min_member=max(0, (spec.min_available or sum(task.minimum for task in spec.tasks)) - done.total()),
            min_task_member={name: max(0, task.minimum - done[name]) for name, task in tasks.items()},
            sub_group_policy=tuple(
                SubGroupPolicy(
                    name,
                    policy.partition_size,
                    policy.min_partitions,
                    LabelSelector({VOLCANO_TASK: name}),
                    (_PARTITION,),
                    policy.network_topology,
                )
                for name, task in tasks.items()
                if (policy := task.partition_policy)
            ),
            network_topology=spec.network_topology,
        )
        return [volcano_gang(GangName(self.kind.qualified_name, workload.key), group, pods, context.cluster)]
