"""The Workloads that Kueue has or would make: of jobs, of groups of pods, and of single pods."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from zlib import crc32

from kubestow.api import kinds
from kubestow.api.gang import GangName
from kubestow.api.gangs.annotations import (
    POD_SET_GROUP,
    InvalidAnnotation,
    count_in,
    topology_request,
)
from kubestow.api.gangs.declarations import KUEUE_QUEUE, KUEUE_TOTAL
from kubestow.api.gangs.membership import KUEUE_GROUP
from kubestow.api.gangs.ranks import pod_rank
from kubestow.api.kind import Kind
from kubestow.api.kueue.kinds import KUEUE_WORKLOAD, WORKLOAD_PRIORITY_CLASS
from kubestow.api.kueue.objects import KueueWorkload
from kubestow.api.kueue.queued import (
    MIN_PARALLELISM,
    ROLE_HASH,
    UNCONSTRAINED,
    WORKLOAD_NAME,
    QueuedPodSet,
    QueuedWorkload,
)
from kubestow.api.meta import Object, signature
from kubestow.api.pod import Pod
from kubestow.api.pod_set import MAIN
from kubestow.api.workloads import CronJob, Job
from kubestow.manifests.apiserver.validation import InvalidObject
from kubestow.manifests.controllers.context import ControllerContext
from kubestow.manifests.controllers.disruption import Adapters
from kubestow.manifests.controllers.owners import Owner
from kubestow.manifests.controllers.queue_names import default_queue, is_integrated, job_labels, queue_name

_ADMISSION_GATE, _TOPOLOGY_GATE = "kueue.x-k8s.io/admission", "kueue.x-k8s.io/topology"
_PRIORITY_CLASS = "kueue.x-k8s.io/priority-class"
_PREBUILT = "kueue.x-k8s.io/prebuilt-workload-name"
_POD_SET = "kueue.x-k8s.io/podset"
_INJECTED = ("wait-gcs-ready", "init-pytorch")
"""Init containers that operators add to the pods, and that Kueue does not see in the templates."""
_ROLLOUT = "its rollout is judged without Kueue, which must admit each new pod"


def queued_workloads(
    context: ControllerContext, adapters: Adapters, workloads: Iterable[Owner]
) -> list[QueuedWorkload]:
    """In order of arrival: those in the cluster by priority and age, then the manifests'.

    Their pending pods lose Kueue's scheduling gates, for which the engine stands in.
    """
    reader = _QueueReader(context, adapters)
    found = [*reader.of_workloads(workloads), *reader.of_pods(), *reader.of_stored()]
    context.cluster.pending |= {
        pod.key: pod for each in found for pod in each.pods if pod.key in context.cluster.pending
    }
    positions = {key: position for position, key in enumerate(context.cluster.pending)}

    def arrival(workload: QueuedWorkload) -> tuple[float, ...]:
        position = min((positions.get(pod.key, len(positions)) for pod in workload.pods), default=0)
        if not workload.exists:
            return 1, position
        return 0, -workload.priority, workload.created.timestamp() if workload.created else float("inf"), position

    return sorted(found, key=arrival)


class _QueueReader:
    """Each step takes the pods and the stored Workloads that those before it have left."""

    def __init__(self, context: ControllerContext, adapters: Adapters) -> None:
        self._context, self._adapters, self._store = context, adapters, context.store
        cluster = context.cluster
        self._pods = {key: pod for key, pod in (cluster.bound | cluster.pending).items() if not pod.terminating}
        self._stored = {key: each for key, each in self._store.all(KUEUE_WORKLOAD).items() if not each.has("Finished")}
        self._by_owner = defaultdict(list)
        for key, each in self._stored.items():
            for owner in each.metadata.owner_references:
                self._by_owner[owner.qualified_kind, f"{each.namespace}/{owner.name}"].append(key)

    def of_workloads(self, workloads: Iterable[Owner]) -> Iterator[QueuedWorkload]:
        context, rolling = self._context, {(each.kind, each.key) for each in self._context.cluster.rollouts}
        for name in workloads:
            kind, workload = self._adapters[name[0]].kind, context.owners.workload(name)
            if not (workload and (queue := queue_name(self._store, context.owners, kind, workload))):
                continue
            if (kind.name, workload.key) in rolling:
                context.warn(kind, workload, _ROLLOUT)
                context.ignore(kind, _ROLLOUT, makes_pods=True)
            under = context.created.get(name, []) if kind is kinds.CRON_JOB else context.pods_under(kind, workload)
            pods = [self._pods.pop(pod.key) for pod in under if pod.key in self._pods]
            if kind is kinds.DEPLOYMENT:
                yield from (self._of_pod(pod, queue, workload.labels) for pod in pods)
            elif pods:
                yield from self._of_job(kind, workload, queue, pods)

    def of_pods(self) -> Iterator[QueuedWorkload]:
        groups = defaultdict(list)
        for key, pod in list(self._pods.items()):
            if not (queue := pod.labels.get(KUEUE_QUEUE) or self._default_queue(pod)):
                continue
            if not (_group_of(pod) or ("Pod", key) in self._by_owner) and self._stored_of(pod):
                continue  # of a job that is not in the input
            del self._pods[key]
            if group := _group_of(pod):
                groups[f"{pod.namespace}/{group}", queue].append(pod)
            else:
                yield self._of_pod(pod, queue, {})
        for (key, queue), pods in groups.items():
            stored = self._stored.pop(key, None)
            workload = self._workload(f"PodGroup {key}", queue, pods[0], _sets(pods, _role), stored)
            yield replace(workload, invalid=workload.invalid or ("" if workload.started else _incomplete(pods)))

    def of_stored(self) -> Iterator[QueuedWorkload]:
        """With the pods that name them, or that have the same owner."""
        members = defaultdict(list)
        for pod in self._pods.values() if self._stored else ():
            members[self._stored_of(pod)].append(pod)
        for key, stored in self._stored.items():
            own = dict(_sets(members[key], lambda pod: pod.labels.get(_POD_SET, MAIN)))
            workload = self._workload(f"Workload {key}", stored.spec.queue_name, stored, [], stored)
            pod_sets, invalid = [], workload.invalid
            for each in stored.spec.pod_sets:
                pods = members[key] if len(stored.spec.pod_sets) == 1 else own.get(each.name, [])
                try:
                    spec = self._context.admission.of_template(KUEUE_WORKLOAD.name, stored, each.template)
                except InvalidObject:  # its priority class, say, is not in the input
                    spec = each.template.spec
                pod_set, error = _pod_set(each.name, Pod(each.template.metadata, spec), pods)
                pod_sets.append(replace(pod_set, count=each.count))
                invalid = invalid or error
            yield replace(workload, pod_sets=tuple(pod_sets), invalid=invalid)

    def _default_queue(self, pod: Pod) -> str:
        if pod.metadata.uid or pod.spec.node_name or not (queue := default_queue(self._store, pod.namespace)):
            return ""
        owners = (self._adapters.get(kind) for kind, _ in self._context.cluster.ownership_of(pod))
        return "" if any(each and is_integrated(each.kind) for each in owners) else queue

    def _stored_name(self, pod: Pod) -> str:
        return f"{pod.namespace}/{_group_of(pod) or pod.metadata.annotations.get(WORKLOAD_NAME, '')}"

    def _stored_of(self, pod: Pod) -> str:
        owned = (key for owner in self._context.cluster.ownership_of(pod) for key in self._by_owner.get(owner, ()))
        return next((key for key in (self._stored_name(pod), *owned) if key in self._stored), "")

    def _take_stored(self, keys: Iterable[str]) -> KueueWorkload | None:
        return next((self._stored.pop(key) for key in keys if key in self._stored), None)

    def _of_pod(self, pod: Pod, queue: str, labels: dict[str, str]) -> QueuedWorkload:
        stored = self._take_stored(self._by_owner.get(("Pod", pod.key), ()))
        labelled = pod.replace(metadata=pod.metadata.replace(labels=labels | pod.labels))
        return self._workload(f"Pod {pod.key}", queue, labelled, [(MAIN, [pod])], stored)

    def _of_job(self, kind: Kind[Object], job: Object, queue: str, pods: list[Pod]) -> Iterator[QueuedWorkload]:
        adapter, title = self._adapters[kind.qualified_name], str(GangName(kind.qualified_name, job.key))
        order = {each.name: index for index, each in enumerate(adapter.resolved_pod_sets(self._context, job))}
        groups = defaultdict(list)
        for pod in pods:
            groups[adapter.group_of(job, pod)].append(pod)
        for group, members in groups.items():
            keys = [*map(self._stored_name, members), f"{job.namespace}/{job.labels.get(_PREBUILT, '')}"]
            owned = self._by_owner.get((kind.qualified_name, job.key), [])
            stored = self._take_stored(keys + [key for key in owned if not group or f"-{group}-" in key[-20:]])
            sets = _sets(members, lambda pod: adapter.pod_set_in(job, pod))
            sets.sort(key=lambda each: order.get(each[0], len(order)))
            workload = self._workload(f"{title}, group {group}" if group else title, queue, job, sets, stored)
            if isinstance(job, CronJob):
                workload = replace(workload, exists=False, created=None)
            elif not stored and job.metadata.uid and adapter.is_suspended(job) is False:
                workload = replace(workload, started=True)  # Kueue suspends a job until it is admitted
            yield _with_min_count(workload, job) if isinstance(job, Job) else workload

    def _workload(
        self,
        title: str,
        queue: str,
        source: Object,
        sets: Sequence[tuple[str, list[Pod]]],
        stored: KueueWorkload | None,
    ) -> QueuedWorkload:
        read = [_pod_set(name, next((p for p in pods if not p.spec.node_name), pods[0]), pods) for name, pods in sets]
        pods = [pod for _, own in sets for pod in own]
        namespace = self._store.all(kinds.NAMESPACE).get(source.namespace)
        is_inactive = stored and not stored.spec.active
        workload = QueuedWorkload(
            title=title,
            namespace=source.namespace,
            namespace_labels=namespace.labels if namespace else None,
            queue=queue,
            pod_sets=tuple(pod_set for pod_set, _ in read),
            priority=next(
                (pod.priority for pod in pods if pod.spec.priority_class_name), pods[0].priority if pods else 0
            ),
            exists=bool(stored or source.metadata.uid),
            created=(stored or source).metadata.creation_timestamp,
            started=bool(stored.status.admission and stored.has("Admitted"))
            if stored
            else any(map(_is_admitted, pods)),
            stored=stored,
            invalid="its Workload is deactivated"
            if is_inactive
            else next(filter(None, (each for _, each in read)), ""),
        )
        if stored and stored.spec.priority is not None:
            return replace(workload, priority=stored.spec.priority)
        return self._with_priority_class(workload, job_labels(source).get(_PRIORITY_CLASS, ""))

    def _with_priority_class(self, workload: QueuedWorkload, name: str) -> QueuedWorkload:
        classes = self._store.all(WORKLOAD_PRIORITY_CLASS)
        if not name or name in classes:
            return replace(workload, priority=classes[name].value) if name else workload
        if classes:
            return replace(workload, invalid=f"there is no WorkloadPriorityClass {name}")
        return replace(
            workload, doubts=(f"WorkloadPriorityClass {name} is not in the input, and is taken to exist for",)
        )


def _sets(pods: Iterable[Pod], name_of: Callable[[Pod], str]) -> list[tuple[str, list[Pod]]]:
    found = defaultdict(list)
    for pod in pods:
        found[name_of(pod)].append(pod)
    return list(found.items())


def _pod_set(name: str, pod: Pod, pods: list[Pod]) -> tuple[QueuedPodSet, str]:
    """And what is wrong with its annotations, if anything."""
    annotations = pod.metadata.annotations
    written = tuple(each for each in pod.spec.init_containers if each.name not in _INJECTED)
    pod_set = QueuedPodSet(
        name,
        pod.replace(spec=pod.spec.replace(init_containers=written)),
        len(pods),
        tuple(sorted(map(_ungated, pods), key=pod_rank)),
        unconstrained=annotations.get(UNCONSTRAINED) == "true",
        group=annotations.get(POD_SET_GROUP, ""),
    )
    try:
        own = {key: value for key, value in annotations.items() if key.startswith("kueue.x-k8s.io/")}
        pod_set = replace(pod_set, topology=topology_request(own))
    except InvalidAnnotation as error:
        return pod_set, f"pod set {name}: {error}"
    if sum(map(bool, (pod_set.topology.required, pod_set.topology.preferred, pod_set.unconstrained))) > 1:
        return pod_set, f"pod set {name} may ask for only one of a required, a preferred and an unconstrained topology"
    return pod_set, ""


def _with_min_count(workload: QueuedWorkload, job: Job) -> QueuedWorkload:
    annotations = job.metadata.annotations
    try:
        return replace(
            workload, min_count=count_in(annotations, MIN_PARALLELISM) if MIN_PARALLELISM in annotations else None
        )
    except InvalidAnnotation as error:
        return replace(workload, invalid=str(error))


def _is_admitted(pod: Pod) -> bool:
    exists = bool(pod.metadata.uid or pod.spec.node_name)
    return exists and all(each.name != _ADMISSION_GATE for each in pod.spec.scheduling_gates)


def _group_of(pod: Pod) -> str:
    return pod.labels.get(KUEUE_GROUP) or pod.metadata.annotations.get(KUEUE_GROUP, "")


def _role(pod: Pod) -> str:
    """Kueue names a group's pod sets by a hash of their shape. This is not the same hash."""
    spec = pod.spec
    resources = [[each.resources.requests for each in own] for own in (spec.init_containers, spec.containers)]
    shape = signature((resources, spec.node_selector, spec.affinity, spec.tolerations, spec.priority))
    return pod.metadata.annotations.get(ROLE_HASH) or f"{crc32(shape):08x}"


def _incomplete(pods: list[Pod]) -> str:
    try:
        total = count_in(pods[0].metadata.annotations, KUEUE_TOTAL)
    except InvalidAnnotation as error:
        return str(error)
    return f"only {len(pods):,} of its {total:,} pods exist" if len(pods) < total else ""


def _ungated(pod: Pod) -> Pod:
    """Without Kueue's scheduling gates."""
    gates = tuple(each for each in pod.spec.scheduling_gates if each.name not in (_ADMISSION_GATE, _TOPOLOGY_GATE))
    return pod if gates == pod.spec.scheduling_gates else pod.replace(spec=pod.spec.replace(scheduling_gates=gates))
