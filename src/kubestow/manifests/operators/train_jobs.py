"""TrainJobs, which make a JobSet from their runtime. Mirrors Kubeflow Trainer's `pkg/runtime`."""

from collections import defaultdict
from collections.abc import Iterator

from kubestow.api.gang import Gang
from kubestow.api.gangs.declarations import volcano_topology
from kubestow.api.gangs.objects import NetworkTopology
from kubestow.api.meta import Object, ObjectMeta, Struct
from kubestow.api.pod import Container, Pod, PodSpec, PodTemplate, Present, Resources
from kubestow.api.pod_set import PodSet
from kubestow.api.stage import stage_numbers
from kubestow.api.workloads import Count
from kubestow.manifests.controllers.context import ControllerContext, reference
from kubestow.manifests.operator_kinds import CLUSTER_TRAINING_RUNTIME, JOB_SET, TRAINING_RUNTIME
from kubestow.manifests.operators.adapter import ConditionStatus
from kubestow.manifests.operators.job_sets import JobSet, JobSetBasedAdapter, JobSetSpec, ReplicatedJob, pod_sets_of
from kubestow.manifests.operators.templates import patched, with_spec

_STEP = "trainer.kubeflow.org/trainjob-ancestor-step"
_NODE = "node"


class Mpi(Struct, frozen=True):
    run_launcher_as_node: bool = False


class MlPolicy(Struct, frozen=True):
    num_nodes: Count = 1
    mpi: Mpi | None = None


class VolcanoPolicy(Struct, frozen=True):
    network_topology: NetworkTopology | None = None


class PodGroupPolicy(Struct, frozen=True):
    coscheduling: Present | None = None
    volcano: VolcanoPolicy | None = None


class JobSetTemplate(Struct, frozen=True):
    metadata: ObjectMeta = ObjectMeta()
    spec: JobSetSpec = JobSetSpec()


class RuntimeSpec(Struct, frozen=True):
    template: JobSetTemplate = JobSetTemplate()
    ml_policy: MlPolicy | None = None
    pod_group_policy: PodGroupPolicy = PodGroupPolicy()


class TrainingRuntime(Object, frozen=True):
    spec: RuntimeSpec = RuntimeSpec()


class JobSpecPatch(Struct, frozen=True):
    template: PodTemplate = PodTemplate()


class JobPatch(Struct, frozen=True):
    metadata: ObjectMeta = ObjectMeta()
    spec: JobSpecPatch = JobSpecPatch()


class ReplicatedJobPatch(Struct, frozen=True):
    name: str
    template: JobPatch = JobPatch()


class JobSetSpecPatch(Struct, frozen=True):
    replicated_jobs: tuple[ReplicatedJobPatch, ...] = ()


class JobSetPatch(Struct, frozen=True):
    metadata: ObjectMeta = ObjectMeta()
    spec: JobSetSpecPatch = JobSetSpecPatch()


class RuntimeSpecPatch(Struct, frozen=True):
    template: JobSetPatch = JobSetPatch()


class RuntimePatch(Struct, frozen=True):
    training_runtime_spec: RuntimeSpecPatch = RuntimeSpecPatch()


class TargetJob(Struct, frozen=True):
    name: str


class PodTemplateOverride(PodTemplate, frozen=True):
    """Up to v2.1."""

    target_jobs: tuple[TargetJob, ...] = ()


class PodSpecOverride(PodSpec, frozen=True):
    """In v2.0."""

    target_jobs: tuple[TargetJob, ...] = ()


class RuntimeReference(Struct, frozen=True):
    name: str
    kind: str = CLUSTER_TRAINING_RUNTIME.name


class Trainer(Struct, frozen=True):
    image: str = ""
    num_nodes: Count | None = None
    resources_per_node: Resources = Resources()


class TrainJobSpec(Struct, frozen=True):
    runtime_ref: RuntimeReference
    trainer: Trainer = Trainer()
    runtime_patches: tuple[RuntimePatch, ...] = ()
    pod_template_overrides: tuple[PodTemplateOverride, ...] = ()
    pod_spec_overrides: tuple[PodSpecOverride, ...] = ()
    suspend: bool = False


class TrainJob(Object, frozen=True, kw_only=True):
    spec: TrainJobSpec
    status: ConditionStatus = ConditionStatus()


class TrainJobAdapter(JobSetBasedAdapter[TrainJob]):
    struct = TrainJob

    def is_suspended(self, workload: TrainJob) -> bool:
        return workload.spec.suspend

    def is_finished(self, workload: TrainJob) -> bool:
        return workload.status.has("Complete", "Failed")

    def pod_sets(self, workload: TrainJob) -> list[PodSet]:
        return []

    def resolved_pod_sets(self, context: ControllerContext, workload: TrainJob) -> list[PodSet]:
        runtime = _runtime(context, workload)
        return pod_sets_of(self._job_set(workload, runtime).spec) if runtime else []

    def reconcile(self, context: ControllerContext, workload: TrainJob) -> Iterator[Pod]:
        child = context.store.all(JOB_SET).get(workload.key)
        if child and not child.spec.suspend and (workload.metadata.uid or context.pods_under(self.kind, workload)):
            return iter(())
        if not (runtime := _runtime(context, workload)):
            named = workload.spec.runtime_ref
            self.not_judged(
                context, workload, f"its pods are unknown, as {named.kind} {named.name} is not in the input"
            )
            return iter(())
        job_set = self._job_set(workload, runtime)
        if not child:
            context.register(JOB_SET, job_set.metadata, None)
        return self.job_set_pods(context, workload, job_set)

    def gangs(self, context: ControllerContext, workload: TrainJob) -> Iterator[Gang]:
        runtime = _runtime(context, workload)
        if not runtime or (policy := runtime.pod_group_policy) == PodGroupPolicy():
            return
        if any(each.depends_on for each in runtime.template.spec.replicated_jobs):
            message = "its PodGroup needs all pods at once, but dependsOn creates them in turn, so it may never start"
            context.warn(self.kind, workload, message)
        topology = volcano_topology(policy.volcano.network_topology if policy.volcano else None, context.cluster)
        numbers, by_stage = stage_numbers(context.cluster.stages), defaultdict(list)
        for pod in context.pods_under(self.kind, workload):
            by_stage[numbers.get(pod.key, 0)].append(pod)
        for number, pods in by_stage.items():
            yield from self.one_gang(context, workload, pods, len(pods), topology, f"stage-{number}" if number else "")

    def _job_set(self, job: TrainJob, runtime: RuntimeSpec) -> JobSet:
        meta = runtime.template.metadata
        for patch in job.spec.runtime_patches:
            meta = patched(meta, patch.training_runtime_spec.template.metadata)
        meta = meta.replace(
            name=job.name, namespace=job.namespace, owner_references=(reference(self.kind, job.metadata),)
        )
        jobs = (
            _sized(_patched(each, job.spec), job.spec.trainer, runtime.ml_policy)
            for each in runtime.template.spec.replicated_jobs
        )
        return JobSet(metadata=meta, spec=runtime.template.spec.replace(replicated_jobs=tuple(jobs)))


def _runtime(context: ControllerContext, job: TrainJob) -> RuntimeSpec | None:
    named = job.spec.runtime_ref
    if named.kind == TRAINING_RUNTIME.name:
        found = context.store.all(TRAINING_RUNTIME).get(f"{job.namespace}/{named.name}")
    else:
        found = context.store.all(CLUSTER_TRAINING_RUNTIME).get(named.name)
    return found.spec if found else None


def _patched(job: ReplicatedJob, spec: TrainJobSpec) -> ReplicatedJob:
    meta, template, target = job.template.metadata, job.template.spec.template, TargetJob(job.name)
    for old in spec.pod_spec_overrides:
        template = template.replace(spec=patched(template.spec, old)) if target in old.target_jobs else template
    for override in spec.pod_template_overrides:
        template = patched(template, override) if target in override.target_jobs else template
    for patch in spec.runtime_patches:
        for each in patch.training_runtime_spec.template.spec.replicated_jobs:
            if each.name == job.name:
                meta, template = patched(meta, each.template.metadata), patched(template, each.template.spec.template)
    return job.replace(template=job.template.replace(metadata=meta, spec=job.template.spec.replace(template=template)))


def _sized(job: ReplicatedJob, trainer: Trainer, policy: MlPolicy | None) -> ReplicatedJob:
    """With the TrainJob's number of nodes, and what it asks of each."""
    spec, step = job.template.spec, job.template.metadata.labels.get(_STEP)
    mpi, is_trainer = policy.mpi if policy else None, step == "trainer"
    count = policy.num_nodes if is_trainer and policy else spec.parallelism
    if trainer.num_nodes is not None and (job.name == _NODE if mpi else is_trainer):
        count = max(trainer.num_nodes - 1, 1) if mpi and mpi.run_launcher_as_node else trainer.num_nodes
    template = spec.template
    if is_trainer or (mpi and mpi.run_launcher_as_node and job.name == _NODE):
        patch = Container(_NODE, trainer.image if is_trainer else "", trainer.resources_per_node)
        containers = (patched(each, patch) if each.name == _NODE else each for each in template.spec.containers)
        template = with_spec(template, containers=tuple(containers))
    spec = spec.replace(template=template, parallelism=count, completions=count)
    is_single = step in ("trainer", "dataset-initializer", "model-initializer")
    return job.replace(replicas=1 if is_single else job.replicas, template=job.template.replace(spec=spec))
