"""Which workloads Kueue manages, and in which LocalQueue. Upstream: pkg/controller/jobframework/defaults.go."""

from collections.abc import Iterable
from itertools import chain

from kubestow.api import kinds
from kubestow.api.cluster import Cluster
from kubestow.api.gangs.declarations import KUEUE_QUEUE
from kubestow.api.kind import Kind
from kubestow.api.kueue.kinds import LOCAL_QUEUE
from kubestow.api.meta import Object
from kubestow.api.workloads import CronJob
from kubestow.manifests.apiserver.store import Store
from kubestow.manifests.controllers.owners import Owners, as_owner

_DEFAULT = "default"
_UNMANAGED_NAMESPACES = ("kube-system", "kueue-system")
_KINDS = (kinds.JOB, kinds.CRON_JOB, kinds.DEPLOYMENT, kinds.STATEFUL_SET)
_GROUPS = {
    *("jobset.x-k8s.io", "leaderworkerset.x-k8s.io", "ray.io", "kubeflow.org", "trainer.kubeflow.org"),
    *("workload.codeflare.dev", "sparkoperator.k8s.io"),
}


def may_use_kueue(cluster: Cluster, workloads: Iterable[Object]) -> bool:
    named = chain(workloads, cluster.pending.values())
    return LOCAL_QUEUE in cluster.custom or any(KUEUE_QUEUE in job_labels(each) for each in named)


def is_integrated(kind: Kind[Object]) -> bool:
    """Of any other kind, Kueue sees only the pods."""
    return kind in _KINDS or kind.group in _GROUPS


def job_labels(workload: Object) -> dict[str, str]:
    """Kueue sees a CronJob's Jobs, and not the CronJob."""
    return workload.spec.job_template.metadata.labels if isinstance(workload, CronJob) else workload.labels


def default_queue(store: Store, namespace: str) -> str:
    """The one that a new workload gets if it names none."""
    exists = f"{namespace}/{_DEFAULT}" in store.all(LOCAL_QUEUE)
    return _DEFAULT if exists and namespace not in _UNMANAGED_NAMESPACES else ""


def queue_name(store: Store, owners: Owners, kind: Kind[Object], workload: Object) -> str:
    """Empty also if it is admitted as a part of its owner."""
    if not is_integrated(kind) or (isinstance(workload, CronJob) and workload.spec.suspend):
        return ""
    name = job_labels(workload).get(KUEUE_QUEUE, "")
    if not (name or workload.metadata.uid or workload.metadata.controller):
        old = store.replaced(kind, workload.key)
        name = job_labels(old).get(KUEUE_QUEUE, "") if old else default_queue(store, workload.namespace)
    for owner in owners.with_ancestors(as_owner(kind, workload))[1:] if name else ():
        found = owners.workload(owner)
        if found and KUEUE_QUEUE in found.labels and owner[0].partition(".")[2] in _GROUPS:
            return ""
    return name
