"""Which pods each workload already has."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from typing import cast

from kubestow.api import kinds
from kubestow.api.kind import Kind
from kubestow.api.meta import Object, ObjectMeta
from kubestow.api.pod import Pod
from kubestow.api.selectors import LabelSelector
from kubestow.api.workloads import CronJob, Replicated
from kubestow.manifests.apiserver.store import Store

TEMPLATE_HASH = "pod-template-hash"

Owner = tuple[str, str, str]
"""Qualified kind, namespace and name. Not the uid, which a manifest that replaces a dumped workload lacks."""


def as_owner(kind: Kind[Object], found: Object) -> Owner:
    return kind.qualified_name, found.metadata.namespace, found.metadata.name


def owner_of(meta: ObjectMeta) -> Owner | None:
    owner = meta.controller
    return (owner.qualified_kind, meta.namespace, owner.name) if owner else None


class SelectorIndex:
    """Finds the pods that a selector matches without trying them all."""

    def __init__(self, pods: Iterable[Pod]) -> None:
        self._by_namespace: dict[str, list[Pod]] = defaultdict(list)
        self._by_label: dict[tuple[str, str], dict[str, list[Pod]]] = {}
        for pod in pods:
            self._by_namespace[pod.metadata.namespace].append(pod)

    def by_value(self, namespace: str, label: str) -> dict[str, list[Pod]]:
        if (namespace, label) not in self._by_label:
            by_value = self._by_label[namespace, label] = {}
            for pod in self._by_namespace[namespace]:
                if label in pod.labels:
                    by_value.setdefault(pod.labels[label], []).append(pod)
        return self._by_label[namespace, label]

    def matching(self, namespace: str, selector: LabelSelector) -> list[Pod]:
        candidates = self._by_namespace[namespace]
        if first := next(iter(selector.match_labels), None):
            candidates = self.by_value(namespace, first).get(selector.match_labels[first], [])
        return [pod for pod in candidates if selector.matches(pod.labels)]


class Owners:
    def __init__(self, store: Store, workload_kinds: Iterable[Kind[Object]]) -> None:
        self._store = store
        self._owned: dict[Owner, list[Pod]] = defaultdict(list)
        orphans = []
        for pod in store.all(kinds.POD).values():
            if owner := owner_of(pod.metadata):
                self._owned[owner].append(pod)
            else:
                orphans.append(pod)
        self._orphans = SelectorIndex(orphans)
        self._adopted: dict[Owner, Owner] = {}
        self._children: dict[Owner, list[Owner]] = defaultdict(list)
        self._workloads = {as_owner(kind, each): each for kind in workload_kinds for each in store.all(kind).values()}
        parents = filter(None, (owner_of(each.metadata) for each in self._workloads.values()))
        for child in dict.fromkeys([*self._workloads, *self._owned, *parents]):
            if parent := self.parent(child):
                self._children[parent].append(child)

    @cached_property
    def all_pods(self) -> SelectorIndex:
        return SelectorIndex(self._store.all(kinds.POD).values())

    def adopt(self, workload: Owner, pod: Pod) -> Owner | None:
        """Put the workload above the pod's first owner that the input lacks, or above its top one, which is returned.

        Nothing changes if the pod is the workload's already, or belongs to another of its kind.
        """
        me = as_owner(kinds.POD, pod)
        chain, above = self.with_ancestors(me), self.with_ancestors(workload)
        if workload in chain:
            return None
        top = next((each for each in chain[1:] if not (self._find(each) or each in self._adopted)), chain[-1])
        if top in above or any(each[0] == workload[0] for each in chain[: chain.index(top) + 1]):
            return None
        if (guessed := self.parent(top)) and top in self.children(guessed):
            self._children[guessed].remove(top)
        self._adopted[top] = workload
        self._children[workload].append(top)
        if top == me:
            self._owned[workload].append(pod)
        return top

    def with_ancestors(self, owner: Owner) -> list[Owner]:
        chain = [owner]
        while (parent := self.parent(chain[-1])) and parent not in chain:
            chain.append(parent)
        return chain

    def _find(self, owner: Owner) -> Object | None:
        is_pod = owner[0] == kinds.POD.name
        return self._store.all(kinds.POD).get(f"{owner[1]}/{owner[2]}") if is_pod else self.workload(owner)

    def parent(self, child: Owner) -> Owner | None:
        """The owner's own controller. For a ReplicaSet or Job that is not in the input, it is guessed from the name."""
        if child in self._adopted:
            return self._adopted[child]
        (kind, namespace, name), found = child, self._find(child)
        prefix, _, suffix = name.rpartition("-")
        if kind == kinds.JOB.name and not found:
            return (kinds.CRON_JOB.name, namespace, prefix) if suffix.isdigit() else None
        if kind == kinds.REPLICA_SET.name and not (found and (found.metadata.owner_references or found.metadata.uid)):
            return (kinds.DEPLOYMENT.name, namespace, prefix) if not found or TEMPLATE_HASH in found.labels else None
        return owner_of(found.metadata) if found else None

    def replica_set(self, owner: Owner) -> Replicated | None:
        found = self.workload(owner)
        return cast(Replicated | None, found) if owner[0] == kinds.REPLICA_SET.name else None

    def workload(self, owner: Owner) -> Object | None:
        return self._workloads.get(owner)

    def with_dependents(self, owner: Owner) -> list[Owner]:
        """The owner and every owner below it."""
        family, seen = [owner], {owner}
        for member in family:
            new = [child for child in self.children(member) if child not in seen]
            family += new
            seen.update(new)
        return family

    def children(self, parent: Owner) -> list[Owner]:
        return self._children.get(parent, [])

    def pods(self, owner: Owner, adopting: LabelSelector | None = None) -> list[Pod]:
        """The owner's pods, finished ones too, and the pods without an owner that it would adopt."""
        adopted = self._orphans.matching(owner[1], adopting) if adopting and adopting.requirements else []
        return self._owned.get(owner, []) + adopted

    def is_running(self, cron_job: CronJob) -> bool:
        jobs = self._store.all(kinds.JOB)
        runs = [run for run in self.children(as_owner(kinds.CRON_JOB, cron_job)) if run[0] == kinds.JOB.name]
        return bool(cron_job.status.active) or any(
            not job.finished if (job := jobs.get(f"{run[1]}/{run[2]}")) else bool(active(self.pods(run)))
            for run in runs
        )


def active(pods: list[Pod]) -> list[Pod]:
    return [pod for pod in pods if not pod.finished and not pod.terminating]
