"""What the controllers would make: each workload's missing pods, with their labels, owners and volume claims."""

from kubestow.api.daemons import DaemonSet
from kubestow.api.meta import Object
from kubestow.api.workloads import CronJob, Job, Replicated
from kubestow.manifests.controllers.context import BadWorkload, Workshop
from kubestow.manifests.controllers.daemon_sets import daemon_set_pods
from kubestow.manifests.controllers.deployments import deployment_pods, replica_set_pods
from kubestow.manifests.controllers.jobs import cron_job_pods, job_pods
from kubestow.manifests.controllers.stateful_sets import stateful_set_pods

__all__ = ["BadWorkload", "Workshop", "expand"]


def expand(shop: Workshop, kind: str, workload: Object) -> None:
    """Add a workload's controller and missing pods to the cluster. Raises BadWorkload, or Refused for its pods."""
    if isinstance(workload, Replicated) and not workload.selector.matches(workload.spec.template.metadata.labels):
        shop.note(
            kind, workload, "its selector does not match its template's labels, so the API server would refuse it"
        )
    match workload:
        case DaemonSet():
            pods = daemon_set_pods(shop, workload)
        case Job():
            pods = job_pods(shop, workload, kind, workload)
        case CronJob():
            pods = cron_job_pods(shop, workload)
        case Replicated() if kind == "Deployment":
            pods = deployment_pods(shop, workload)
        case Replicated() if kind == "StatefulSet":
            pods = stateful_set_pods(shop, workload)
        case Replicated():
            pods = replica_set_pods(shop, kind, workload)
        case _:
            return
    for pod in pods:
        if workload.metadata.deletion_timestamp:
            break
        shop.cluster.pending[pod.key] = pod
