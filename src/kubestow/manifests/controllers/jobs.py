"""Jobs, and the next run of a CronJob. Mirrors `pkg/controller/job`."""

from collections.abc import Iterable, Iterator
from itertools import islice
from zlib import crc32

from kubestow.api.gang import Gang, GangName
from kubestow.api.gangs.declarations import kubernetes_gang
from kubestow.api.kind import Kind
from kubestow.api.kinds import CRON_JOB, JOB
from kubestow.api.meta import Object, ObjectMeta
from kubestow.api.pod import Pod
from kubestow.api.pod_set import MAIN, PodSet
from kubestow.api.selectors import LabelSelector
from kubestow.api.workloads import CronJob, Job, JobSpec
from kubestow.manifests.controllers.adapter import WorkloadAdapter
from kubestow.manifests.controllers.context import ControllerContext, is_index, reference
from kubestow.manifests.controllers.owners import active, as_owner

_JOB_INDEX = "batch.kubernetes.io/job-completion-index"


class JobAdapter(WorkloadAdapter[Job]):
    kind = JOB

    def pod_sets(self, workload: Job) -> list[PodSet]:
        spec = workload.spec
        return [PodSet(MAIN, spec.template, 0 if workload.finished else parallelism(spec, workload.status.succeeded))]

    def is_suspended(self, workload: Job) -> bool:
        return workload.spec.suspend

    def missing_pods(self, context: ControllerContext, workload: Job) -> Iterator[Pod]:
        pods = context.owners.pods(as_owner(JOB, workload))
        # A manifest over a Job that has ended stands for a new run.
        return job_pods(context, workload, JOB, workload, pods if workload.metadata.uid or active(pods) else [])

    def gangs(self, context: ControllerContext, workload: Job) -> list[Gang]:
        return _gangs(context, JOB, workload, workload.spec)


class CronJobAdapter(WorkloadAdapter[CronJob]):
    kind = CRON_JOB
    replaces_pods = False  # its Jobs do

    def pod_sets(self, workload: CronJob) -> list[PodSet]:
        spec = workload.spec.job_template.spec
        count = 0 if workload.spec.suspend else parallelism(spec)
        return [PodSet(MAIN, spec.template, count, "spec.jobTemplate.spec.template")]

    def missing_pods(self, context: ControllerContext, workload: CronJob) -> Iterator[Pod]:
        return _cron_job_pods(context, workload)

    def gangs(self, context: ControllerContext, workload: CronJob) -> list[Gang]:
        is_new = context.created.get(as_owner(CRON_JOB, workload))
        return _gangs(context, CRON_JOB, workload, workload.spec.job_template.spec) if is_new else []


def _gangs(context: ControllerContext, kind: Kind[Object], workload: Object, spec: JobSpec) -> list[Gang]:
    if not (spec.scheduling and spec.scheduling.binds_pods_together and (pods := context.pods_under(kind, workload))):
        return []
    return [kubernetes_gang(GangName(kind.qualified_name, workload.key), spec.scheduling, pods)]


def parallelism(spec: JobSpec, succeeded: int = 0) -> int:
    """How many pods should run once this many have succeeded, unless it is suspended."""
    left = (0 if succeeded else spec.parallelism) if spec.completions is None else spec.completions - succeeded
    return max(0, min(spec.parallelism, left))


def _cron_job_pods(context: ControllerContext, cron_job: CronJob) -> Iterator[Pod]:
    if cron_job.spec.suspend and context.stays_suspended(CRON_JOB, cron_job):
        return
    if not context.owners.is_running(cron_job):
        owners = (reference(CRON_JOB, cron_job.metadata),)
        meta = ObjectMeta(f"{cron_job.name}-next", namespace=cron_job.namespace, owner_references=owners)
        yield from job_pods(context, Job(metadata=meta, spec=cron_job.spec.job_template.spec), CRON_JOB, cron_job, [])


def job_pods(
    context: ControllerContext, job: Job, kind: Kind[Object], workload: Object, pods: list[Pod]
) -> Iterator[Pod]:
    """What the Job lacks beside its `pods`. `workload` is the Job itself, or what would make it."""
    spec, prefix = job.spec, workload.name if kind is CRON_JOB else job.name
    labels: dict[str, str] = {}
    selector = spec.selector
    if not spec.manual_selector:
        uid = job.metadata.uid or f"new-{crc32(job.key.encode()):08x}"
        for group in ("batch.kubernetes.io/", ""):
            labels |= {f"{group}job-name": job.name, f"{group}controller-uid": uid}
        selector = LabelSelector({"batch.kubernetes.io/controller-uid": uid})
    owner = context.register(JOB, job.metadata, spec.selector or selector)
    if job.finished or (spec.suspend and context.stays_suspended(kind, workload)):
        return
    running, done = active(pods), [pod for pod in pods if pod.status.phase == "Succeeded"]
    missing = parallelism(spec, max(job.status.succeeded, len(done))) - len(running)
    context.warn_of_outdated_pods(kind, workload, spec.template, running)
    template = context.template(kind, workload, spec.template, owner, labels)
    if spec.completion_mode == "NonIndexed":
        yield from context.replicas(kind, workload, template, missing, prefix)
        return
    context.count(missing)
    taken = [(pod.labels | pod.metadata.annotations).get(_JOB_INDEX, "") for pod in running + done]
    spans = [job.status.completed_indexes, job.status.failed_indexes, *filter(is_index, taken)]
    for index in islice(_indexes_outside(",".join(spans), spec.completions or spec.parallelism), max(0, missing)):
        name = next(context.free_names(workload.namespace, f"{prefix}-{index}", bare=True))
        yield context.pod(kind, template, name, {_JOB_INDEX: str(index)})


def _indexes_outside(spans: str, end: int) -> Iterable[int]:
    """The numbers below `end` that a list such as `1,3-5` leaves out."""
    start = 0
    for span in sorted([int(bound) for bound in span.split("-")] for span in spans.split(",") if span):
        yield from range(start, min(span[0], end))
        start = max(start, span[-1] + 1)
    yield from range(start, end)
