"""JobSets: their Jobs, and the order in which those run. Mirrors jobset's `pkg/controllers` and `pkg/webhooks`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal, TypeVar

from msgspec import Meta

from kubestow.api.gang import Gang, GangName
from kubestow.api.gangs.declarations import MIN_MEMBER, VOLCANO_SCHEDULER, kubernetes_gang
from kubestow.api.kinds import JOB
from kubestow.api.meta import Object, ObjectMeta, Struct
from kubestow.api.pod import Pod, PodTemplate, Present
from kubestow.api.pod_set import PodSet
from kubestow.api.selectors import LabelSelector, Requirement
from kubestow.api.stage import Stage
from kubestow.api.taints import Toleration
from kubestow.api.workload_annotations import JOB_SET_EXCLUSIVE, JOB_SET_NODE_SELECTOR
from kubestow.api.workloads import Count, Job, JobSpec
from kubestow.manifests.controllers.context import ControllerContext, InvalidWorkload, is_index, reference
from kubestow.manifests.controllers.jobs import job_pods, parallelism
from kubestow.manifests.controllers.owners import active
from kubestow.manifests.operator_kinds import JOB_SET
from kubestow.manifests.operators.adapter import ConditionStatus, OperatorAdapter
from kubestow.manifests.operators.templates import unique_key, with_exclusive_domain, with_labels, with_spec

W = TypeVar("W", bound=Object)

_PREFIX = "jobset.sigs.k8s.io/"
_JOB_INDEX, _JOB_KEY, _PRIORITY = f"{_PREFIX}job-index", f"{_PREFIX}job-key", f"{_PREFIX}priority"
_SLICE_LEVEL, _SLICE_SIZE = "kueue.x-k8s.io/podset-slice-required-topology", "kueue.x-k8s.io/podset-slice-size"


class IndexedJobSpec(JobSpec, frozen=True):
    completion_mode: Literal["NonIndexed", "Indexed"] = "Indexed"


class IndexedJobTemplate(Struct, frozen=True):
    spec: IndexedJobSpec
    metadata: ObjectMeta = ObjectMeta()


class Dependency(Struct, frozen=True):
    name: str
    status: Literal["Ready", "Complete"]


class ReplicatedJob(Struct, frozen=True):
    name: str
    template: IndexedJobTemplate
    replicas: Annotated[int, Meta(ge=0, le=1_000_000)] = 1
    depends_on: tuple[Dependency, ...] = ()

    @property
    def pod_template(self) -> PodTemplate:
        """To Kueue, a slice without a size is one Job."""
        template = self.template.spec.template
        given = template.metadata.annotations
        if _SLICE_LEVEL not in given:
            return template
        annotations = {_SLICE_SIZE: str(parallelism(self.template.spec))} | given
        return template.replace(metadata=template.metadata.replace(annotations=annotations))


class JobSetSpec(Struct, frozen=True):
    replicated_jobs: tuple[ReplicatedJob, ...] = ()
    volume_claim_policies: tuple[Present, ...] = ()
    suspend: bool = False


class ReplicatedJobStatus(Struct, frozen=True):
    name: str = ""
    succeeded: Count = 0


class JobSetStatus(ConditionStatus, frozen=True):
    replicated_jobs_status: tuple[ReplicatedJobStatus, ...] = ()


class JobSet(Object, frozen=True, kw_only=True):
    spec: JobSetSpec
    status: JobSetStatus = JobSetStatus()


class JobSetBasedAdapter(OperatorAdapter[W]):
    """For a workload that is a JobSet, or makes one of its own name."""

    name_label = f"{_PREFIX}jobset-name"
    pod_set_label = f"{_PREFIX}replicatedjob-name"

    def job_set_pods(self, context: ControllerContext, workload: W, job_set: JobSet) -> Iterator[Pod]:
        if job_set.spec.volume_claim_policies:
            context.warn(self.kind, workload, "the claims of volumeClaimPolicies are not modelled")
        if len({each.name for each in job_set.spec.replicated_jobs}) < len(job_set.spec.replicated_jobs):
            raise InvalidWorkload("spec.replicatedJobs: each needs a name of its own")
        existing = self._by_job(job_set, self.counted_pods(context, workload) + self.succeeded_pods(context, workload))
        completed = _completed(job_set, existing)
        # A manifest over a JobSet that has ended stands for a new run.
        stored = context.store.all(JOB) if workload.metadata.uid or existing else {}
        pods: dict[str, list[Pod]] = {}
        for replicated in job_set.spec.replicated_jobs:
            own = pods[replicated.name] = []
            for index in range(0 if replicated.name in completed else replicated.replicas):
                context.count(int(not parallelism(replicated.template.spec)))  # bounds the empty Jobs too
                job = self._job(context, workload, job_set, replicated, index)
                had, child = existing.get((replicated.name, index), []), stored.get(job.key)
                own += active(had)
                if not child or (child.spec.suspend and not child.finished):
                    own += (missing := list(job_pods(context, job, self.kind, workload, had)))
                    yield from missing
        for pod_set in pod_sets_of(job_set.spec):
            self.warn_of_change(context, workload, pod_set, [pod for pod in pods[pod_set.name] if pod.metadata.uid])
        context.cluster.stages += _stages((self.kind.qualified_name, workload.key), job_set.spec.replicated_jobs, pods)

    def _by_job(self, job_set: JobSet, pods: list[Pod]) -> dict[tuple[str, int], list[Pod]]:
        """By replicated job and index, which are in a pod's labels and in the name of its Job."""
        found = defaultdict(list)
        for pod in pods:
            job = owner.name if (owner := pod.metadata.controller) else ""
            name, _, index = job.removeprefix(f"{job_set.name}-").rpartition("-")
            name, index = pod.labels.get(self.pod_set_label, name), pod.labels.get(_JOB_INDEX, index)
            found[name, int(index) if is_index(index) else 0].append(pod)
        return found

    def _job(
        self, context: ControllerContext, workload: W, job_set: JobSet, replicated: ReplicatedJob, index: int
    ) -> Job:
        name, namespace = f"{job_set.name}-{replicated.name}-{index}", job_set.namespace
        labels = {self.pod_set_label: replicated.name, _JOB_INDEX: str(index), _JOB_KEY: unique_key(namespace, name)}
        template = with_labels(replicated.pod_template, self.own_labels(workload) | labels)
        annotations = job_set.metadata.annotations | replicated.template.metadata.annotations
        if (level := annotations.get(JOB_SET_EXCLUSIVE)) and JOB_SET_NODE_SELECTOR in annotations:
            template = _on_labelled_nodes(template, f"{namespace}_{name}")
        elif level:
            priority = str(context.admission.of_template(self.kind.name, workload, template).priority or 0)
            template = with_exclusive_domain(
                with_labels(template, {_PRIORITY: priority}),
                level,
                _JOB_KEY,
                rivals=[Requirement(_PRIORITY, "In", (priority,))],
                namespaces=LabelSelector(),
            )
        meta = ObjectMeta(name, namespace=namespace, owner_references=(reference(JOB_SET, job_set.metadata),))
        return Job(metadata=meta, spec=replicated.template.spec.replace(template=template))


class JobSetAdapter(JobSetBasedAdapter[JobSet]):
    struct = JobSet

    def is_suspended(self, workload: JobSet) -> bool:
        return workload.spec.suspend

    def is_finished(self, workload: JobSet) -> bool:
        return workload.status.has("Completed", "Failed")

    def pod_sets(self, workload: JobSet) -> list[PodSet]:
        return pod_sets_of(workload.spec)

    def reconcile(self, context: ControllerContext, workload: JobSet) -> Iterator[Pod]:
        return self.job_set_pods(context, workload, workload)

    def gangs(self, context: ControllerContext, workload: JobSet) -> Iterator[Gang]:
        """Those of single Jobs: with `spec.scheduling`, or with the annotation from which Volcano makes a group."""
        templates = {each.name: each.template for each in workload.spec.replicated_jobs}
        for (name, index), pods in self._by_job(workload, context.pods_under(self.kind, workload)).items():
            if not (template := templates.get(name)):
                continue
            job = GangName(JOB.name, f"{workload.key}-{name}-{index}")
            minimum = template.metadata.annotations.get(MIN_MEMBER[VOLCANO_SCHEDULER], "")
            if (policy := template.spec.scheduling) and policy.binds_pods_together:
                yield kubernetes_gang(job, policy, pods)
            elif is_index(minimum) and pods[0].spec.scheduler_name == VOLCANO_SCHEDULER:
                yield from self.one_gang(context, workload, pods, int(minimum), part=f"{name}-{index}")


def pod_sets_of(spec: JobSetSpec) -> list[PodSet]:
    return [
        PodSet(
            each.name,
            each.pod_template,
            each.replicas * parallelism(each.template.spec),
            f"spec.replicatedJobs[{index}].template.spec.template",
        )
        for index, each in enumerate(spec.replicated_jobs)
    ]


def _completed(job_set: JobSet, existing: dict[tuple[str, int], Any]) -> set[str]:
    """The replicated jobs that the status calls complete, or that one with pods has waited for."""
    succeeded = {each.name: each.succeeded for each in job_set.status.replicated_jobs_status}
    completed = {each.name for each in job_set.spec.replicated_jobs if succeeded.get(each.name, -1) >= each.replicas}
    started = {name for name, _ in existing}
    for each in reversed(job_set.spec.replicated_jobs):
        if each.name in started or each.name in completed:
            started.update(dependency.name for dependency in each.depends_on)
            completed.update(dependency.name for dependency in each.depends_on if dependency.status == "Complete")
    return completed


def _stages(workload: tuple[str, str], jobs: Sequence[ReplicatedJob], pods: dict[str, list[Pod]]) -> Iterator[Stage]:
    numbers: dict[str, int] = {}
    for index, job in enumerate(jobs):
        for each in job.depends_on:
            if each.name not in numbers:
                raise InvalidWorkload(f"spec.replicatedJobs[{index}].dependsOn: {each.name} is no earlier entry")
        awaited = [each.name for each in job.depends_on if each.status == "Complete" and pods[each.name]]
        numbers[job.name] = max((numbers[each.name] + (each.name in awaited) for each in job.depends_on), default=0)
        if numbers[job.name] and pods[job.name]:
            completed = tuple(pod.key for name in awaited for pod in pods[name])
            yield Stage(workload, numbers[job.name], tuple(pod.key for pod in pods[job.name]), completed)


def _on_labelled_nodes(template: PodTemplate, job: str) -> PodTemplate:
    """With the node selector strategy, the user has labelled and tainted each Job's nodes beforehand."""
    toleration = Toleration(key="alpha.jobset.sigs.k8s.io/no-schedule", operator="Exists", effect="NoSchedule")
    selector = template.spec.node_selector | {"alpha.jobset.sigs.k8s.io/namespaced-job": job}
    return with_spec(template, node_selector=selector, tolerations=(*template.spec.tolerations, toleration))
