"""What the controllers would make: each workload's missing pods, with their labels, owners and volume claims."""

from kubestow.api.daemons import DaemonSet
from kubestow.api.meta import Object
from kubestow.api.workloads import CronJob, Job, Replicated
from kubestow.manifests.controllers.context import ControllerContext, InvalidWorkload
from kubestow.manifests.controllers.daemon_sets import daemon_set_pods
from kubestow.manifests.controllers.deployments import deployment_pods, replica_set_pods
from kubestow.manifests.controllers.jobs import cron_job_pods, job_pods
from kubestow.manifests.controllers.stateful_sets import stateful_set_pods

__all__ = ["ControllerContext", "InvalidWorkload", "expand"]


def expand(context: ControllerContext, kind: str, workload: Object) -> None:
    """Add a workload's controller and missing pods to the cluster. Raises BadWorkload, or Rejected for its pods."""
    if isinstance(workload, Replicated) and not workload.selector.matches(workload.spec.template.metadata.labels):
        context.note(
            kind, workload, "its selector does not match its template's labels, so the API server would reject it"
        )
    match workload:
        case DaemonSet():
            pods = daemon_set_pods(context, workload)
        case Job():
            pods = job_pods(context, workload, kind, workload)
        case CronJob():
            pods = cron_job_pods(context, workload)
        case Replicated() if kind == "Deployment":
            pods = deployment_pods(context, workload)
        case Replicated() if kind == "StatefulSet":
            pods = stateful_set_pods(context, workload)
        case Replicated():
            pods = replica_set_pods(context, kind, workload)
        case _:
            return
    for pod in pods:
        if workload.metadata.deletion_timestamp:
            break
        context.cluster.pending[pod.key] = pod
