"""Jobs, and the next run of a CronJob."""

from collections.abc import Iterable, Iterator
from itertools import islice
from zlib import crc32

from kubestow.api.meta import Object, ObjectMeta
from kubestow.api.pod import Pod
from kubestow.api.selectors import LabelSelector
from kubestow.api.workloads import CronJob, Job
from kubestow.manifests.controllers.context import ControllerContext, is_index, reference
from kubestow.manifests.controllers.owners import active

_JOB_INDEX = "batch.kubernetes.io/job-completion-index"


def cron_job_pods(context: ControllerContext, cron_job: CronJob) -> Iterator[Pod]:
    if cron_job.spec.suspend:
        _note_suspended(context, "CronJob", cron_job)
    elif not context.owners.is_running(cron_job):
        owners = (reference("CronJob", cron_job.metadata),)
        meta = ObjectMeta(f"{cron_job.name}-next", namespace=cron_job.namespace, owner_references=owners)
        yield from job_pods(context, Job(metadata=meta, spec=cron_job.spec.job_template.spec), "CronJob", cron_job)


def job_pods(context: ControllerContext, job: Job, kind: str, workload: Object) -> Iterator[Pod]:
    """`workload` is the Job itself, or the CronJob that it is a run of."""
    spec = job.spec
    labels: dict[str, str] = {}
    selector = spec.selector
    if not spec.manual_selector:
        uid = job.metadata.uid or f"new-{crc32(job.key.encode()):08x}"
        for prefix in ("batch.kubernetes.io/", ""):
            labels |= {f"{prefix}job-name": job.name, f"{prefix}controller-uid": uid}
        selector = LabelSelector({"batch.kubernetes.io/controller-uid": uid})
    owner = context.register("Job", job.metadata, spec.selector or selector)
    if job.finished:
        return
    if spec.suspend:
        _note_suspended(context, kind, workload)
        return
    pods = context.owners.pods(("Job", job.namespace, job.name))
    running = active(pods)
    # A manifest over a Job that has ended stands for a new run.
    done = [pod for pod in pods if pod.status.phase == "Succeeded" and (job.metadata.uid or running)]
    succeeded = max(job.status.succeeded, len(done))
    left = (0 if succeeded else spec.parallelism) if spec.completions is None else spec.completions - succeeded
    missing = min(spec.parallelism, left) - len(running)
    context.note_unrolled(kind, workload, spec.template, running)
    template = context.template(kind, workload, spec.template, owner, labels)
    if spec.completion_mode == "NonIndexed":
        yield from context.replicas(kind, workload, template, missing)
        return
    context.count(missing)
    taken = [(pod.labels | pod.metadata.annotations).get(_JOB_INDEX, "") for pod in running + done]
    spans = [job.status.completed_indexes, job.status.failed_indexes, *filter(is_index, taken)]
    for index in islice(_indexes_outside(",".join(spans), spec.completions or spec.parallelism), max(0, missing)):
        name = next(context.free_names(workload.namespace, f"{workload.name}-{index}", bare=True))
        yield context.pod(kind, template, name, {_JOB_INDEX: str(index)})


def _note_suspended(context: ControllerContext, kind: str, workload: Object) -> None:
    if not workload.metadata.uid:
        context.note(kind, workload, "suspended, so it makes no pods")


def _indexes_outside(spans: str, end: int) -> Iterable[int]:
    """The numbers below `end` that a list such as `1,3-5` leaves out."""
    start = 0
    for span in sorted([int(bound) for bound in span.split("-")] for span in spans.split(",") if span):
        yield from range(start, min(span[0], end))
        start = max(start, span[-1] + 1)
    yield from range(start, end)
