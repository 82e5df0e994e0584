"""Which pods each workload already has."""

from collections import defaultdict
from collections.abc import Iterable

from kubestow.api import kinds
from kubestow.api.meta import ObjectMeta
from kubestow.api.pod import Pod
from kubestow.api.selectors import LabelSelector
from kubestow.api.workloads import CronJob, Replicated
from kubestow.manifests.apiserver.store import Store

TEMPLATE_HASH = "pod-template-hash"

Owner = tuple[str, str, str]
"""Kind, namespace and name. Not the uid, which a manifest that replaces a dumped workload lacks."""


def owner_of(meta: ObjectMeta) -> Owner | None:
    owner = meta.controller if meta.owner_references else None
    return (owner.kind, meta.namespace, owner.name) if owner else None


class SelectorIndex:
    """Finds the pods that a selector matches without trying them all."""

    def __init__(self, pods: Iterable[Pod]) -> None:
        self._by_namespace: dict[str, list[Pod]] = defaultdict(list)
        self._by_label: dict[tuple[str, str], dict[str | None, list[Pod]]] = {}
        for pod in pods:
            self._by_namespace[pod.metadata.namespace].append(pod)

    def matching(self, namespace: str, selector: LabelSelector) -> list[Pod]:
        candidates = self._by_namespace[namespace]
        if first := next(iter(selector.match_labels), None):
            if (namespace, first) not in self._by_label:
                by_value = self._by_label[namespace, first] = defaultdict(list)
                for pod in candidates:
                    by_value[pod.labels.get(first)].append(pod)
            candidates = self._by_label[namespace, first][selector.match_labels[first]]
        return [pod for pod in candidates if selector.matches(pod.labels)]


class Owners:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._owned: dict[Owner, list[Pod]] = defaultdict(list)
        orphans = []
        for pod in store.all(kinds.POD).values():
            if owner := owner_of(pod.metadata):
                self._owned[owner].append(pod)
            else:
                orphans.append(pod)
        self._orphans = SelectorIndex(orphans)
        self._children: dict[Owner, list[Owner]] = defaultdict(list)
        sets = [("ReplicaSet", each.namespace, each.name) for each in store.all(kinds.REPLICA_SET).values()]
        jobs = [("Job", each.namespace, each.name) for each in store.all(kinds.JOB).values()]
        for child in dict.fromkeys([*sets, *jobs, *self._owned]):
            if parent := self.parent(child):
                self._children[parent].append(child)

    def parent(self, child: Owner) -> Owner | None:
        """The owner of a ReplicaSet or Job. Of one that is not in the input, only the name tells."""
        kind, namespace, name = child
        if kind not in ("ReplicaSet", "Job"):
            return None
        key = f"{namespace}/{name}"
        found = self._store.all(kinds.JOB).get(key) if kind == "Job" else self.replica_set(child)
        if found and (found.metadata.owner_references or found.metadata.uid or kind == "Job"):
            return owner_of(found.metadata)
        stem, _, suffix = name.rpartition("-")
        if kind == "Job":
            return ("CronJob", namespace, stem) if suffix.isdigit() else None
        return ("Deployment", namespace, stem) if not found or TEMPLATE_HASH in found.labels else None

    def replica_set(self, owner: Owner) -> Replicated | None:
        return self._store.all(kinds.REPLICA_SET).get(f"{owner[1]}/{owner[2]}")

    def children(self, parent: Owner) -> list[Owner]:
        return self._children.get(parent, [])

    def pods(self, owner: Owner, adopting: LabelSelector | None = None) -> list[Pod]:
        """The owner's pods, finished ones too, and the pods without an owner that it would adopt."""
        adopted = self._orphans.matching(owner[1], adopting) if adopting and adopting.requirements else []
        return self._owned.get(owner, []) + adopted

    def is_running(self, cron_job: CronJob) -> bool:
        jobs = self._store.all(kinds.JOB)
        return bool(cron_job.status.active) or any(
            not job.finished if (job := jobs.get(f"{run[1]}/{run[2]}")) else bool(active(self.pods(run)))
            for run in self.children(("CronJob", cron_job.namespace, cron_job.name))
        )


def active(pods: list[Pod]) -> list[Pod]:
    return [pod for pod in pods if not pod.finished and not pod.terminating]
