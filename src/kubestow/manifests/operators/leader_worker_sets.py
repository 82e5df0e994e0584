"""LeaderWorkerSets: groups of a leader and its workers. Mirrors lws's `pkg/controllers` and `pkg/webhooks`."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

from msgspec import field

from kubestow.api.gang import Gang
from kubestow.api.gangs.annotations import LEVEL_ANNOTATIONS
from kubestow.api.gangs.declarations import KAI_SCHEDULER, KUEUE_QUEUE
from kubestow.api.meta import Object, Struct
from kubestow.api.pod import Pod, PodTemplate, Positive
from kubestow.api.pod_set import MAIN, PodSet
from kubestow.api.selectors import Requirement
from kubestow.api.storage import PersistentVolumeClaimTemplate
from kubestow.api.workload_annotations import GROUP_EXCLUSIVE, SUBGROUP_EXCLUSIVE
from kubestow.api.workloads import Count
from kubestow.manifests.controllers.context import ControllerContext, is_index, reference
from kubestow.manifests.controllers.gangs import UNREAD_TOPOLOGY
from kubestow.manifests.controllers.stateful_sets import with_claims
from kubestow.manifests.operators.adapter import GANG_SCHEDULERS, OperatorAdapter, annotated_topology
from kubestow.manifests.operators.templates import unique_key, with_exclusive_domain, with_labels

_PREFIX = "leaderworkerset.sigs.k8s.io/"
_GROUP, _WORKER, _SUBGROUP = f"{_PREFIX}group-index", f"{_PREFIX}worker-index", f"{_PREFIX}subgroup-index"
_GROUP_KEY, _SUBGROUP_KEY = f"{_PREFIX}group-key", f"{_PREFIX}subgroup-key"


class WorkerSubGroups(Struct, frozen=True):
    sub_group_size: Positive | None = None
    sub_group_policy_type: Literal["LeaderWorker", "LeaderExcluded"] = "LeaderWorker"


class LeaderWorkerTemplate(Struct, frozen=True):
    worker_template: PodTemplate
    leader_template: PodTemplate | None = None
    size: Positive = 1
    sub_group_policy: WorkerSubGroups = WorkerSubGroups()
    volume_claim_templates: tuple[PersistentVolumeClaimTemplate, ...] = ()

    def subgroup_of(self, worker: int) -> int | None:
        """A leader that does not divide evenly is an extra member of the first subgroup."""
        size = self.sub_group_policy.sub_group_size
        if not size or (not worker and self.sub_group_policy.sub_group_policy_type == "LeaderExcluded"):
            return None
        return max(0, worker - 1) // size if self.size % size == 1 else worker // size


class LeaderWorkerSetSpec(Struct, frozen=True):
    leader_worker_template: LeaderWorkerTemplate
    written_replicas: Count | None = field(default=None, name="replicas")
    startup_policy: Literal["", "LeaderCreated", "LeaderReady"] = ""

    @property
    def replicas(self) -> int:
        return 1 if self.written_replicas is None else self.written_replicas


class LeaderWorkerSet(Object, frozen=True, kw_only=True):
    spec: LeaderWorkerSetSpec


class LeaderWorkerSetAdapter(OperatorAdapter[LeaderWorkerSet]):
    struct = LeaderWorkerSet
    name_label = f"{_PREFIX}name"
    has_scale = has_replicas = True
    can_be_one_gang = False

    def pod_sets(self, workload: LeaderWorkerSet) -> list[PodSet]:
        """Of all its groups together."""
        group, replicas, path = (
            workload.spec.leader_worker_template,
            workload.spec.replicas,
            "spec.leaderWorkerTemplate",
        )
        if not group.leader_template:
            return [PodSet(MAIN, group.worker_template, replicas * group.size, f"{path}.workerTemplate")]
        return [
            PodSet("leader", group.leader_template, replicas, f"{path}.leaderTemplate"),
            PodSet("worker", group.worker_template, replicas * (group.size - 1), f"{path}.workerTemplate"),
        ]

    def pod_set_in(self, workload: LeaderWorkerSet, pod: Pod) -> str:
        if not workload.spec.leader_worker_template.leader_template:
            return MAIN
        return "worker" if _position(workload, pod)[1] else "leader"

    def group_of(self, workload: LeaderWorkerSet, pod: Pod) -> str:
        return str(_position(workload, pod)[0])

    def reconcile(self, context: ControllerContext, workload: LeaderWorkerSet) -> Iterator[Pod]:
        spec, pods = workload.spec, self.counted_pods(context, workload)
        size = spec.leader_worker_template.size
        for pod_set in self.pod_sets(workload):
            own = [pod for pod in pods if self.pod_set_in(workload, pod) == pod_set.name]
            self.warn_of_change(context, workload, pod_set, own)
        taken = {_position(workload, pod) for pod in pods}
        context.warn_of_surplus(self.kind, workload, len(taken) - spec.replicas * size)
        context.count(spec.replicas * size - len(taken))
        for group in range(spec.replicas):
            templates: dict[tuple[bool, int | None], PodTemplate] = {}
            for worker in (each for each in range(size) if (group, each) not in taken):
                role = not worker, spec.leader_worker_template.subgroup_of(worker)
                if role not in templates:
                    templates[role] = self._template(context, workload, group, *role)
                name = f"{workload.name}-{group}-{worker}" if worker else f"{workload.name}-{group}"
                name = next(context.free_names(workload.namespace, name, bare=True))
                pod = context.pod(self.kind, templates[role], name, {_WORKER: str(worker)})
                yield with_claims(context, pod, spec.leader_worker_template.volume_claim_templates, {})

    def _template(
        self, context: ControllerContext, workload: LeaderWorkerSet, group: int, is_leader: bool, subgroup: int | None
    ) -> PodTemplate:
        given, leader = workload.spec.leader_worker_template, f"{workload.name}-{group}"
        template = (is_leader and given.leader_template) or given.worker_template
        labels = self.own_labels(workload) | {_GROUP: str(group), _GROUP_KEY: unique_key(workload.namespace, leader)}
        if subgroup is not None:
            labels |= {_SUBGROUP: str(subgroup), _SUBGROUP_KEY: unique_key(leader, str(subgroup))}
        template, annotations = with_labels(template, labels), workload.metadata.annotations
        if level := annotations.get(GROUP_EXCLUSIVE):
            # The workers are made once the leader has a node, and are sent to its domain.
            beside = [] if is_leader or _is_gang(workload) else [Requirement(_WORKER, "In", ("0",))]
            template = with_exclusive_domain(template, level, _GROUP_KEY, beside=beside)
        if (level := annotations.get(SUBGROUP_EXCLUSIVE)) and subgroup is not None:
            template = with_exclusive_domain(template, level, _SUBGROUP_KEY)
        return context.template(self.kind, workload, template, reference(self.kind, workload.metadata), {})

    def gangs(self, context: ControllerContext, workload: LeaderWorkerSet) -> Iterator[Gang]:
        """Each group is one."""
        if not _is_gang(workload):
            return
        groups = defaultdict(list)
        for pod in sorted(context.pods_under(self.kind, workload), key=lambda pod: _position(workload, pod)):
            groups[_position(workload, pod)[0]].append(pod)
        scheduler = workload.spec.leader_worker_template.worker_template.spec.scheduler_name
        is_read = scheduler in GANG_SCHEDULERS or KUEUE_QUEUE in workload.labels
        leader_first = workload.spec.startup_policy == "LeaderReady" and not _asks_for_topology(workload)
        for group, pods in groups.items():
            for gang in self.one_gang(context, workload, pods, 1 if leader_first else len(pods), part=str(group)):
                gang = annotated_topology(gang, workload) if scheduler == KAI_SCHEDULER else gang
                yield gang if is_read else replace(gang, warnings=(UNREAD_TOPOLOGY,))


def _asks_for_topology(workload: LeaderWorkerSet) -> bool:
    group = workload.spec.leader_worker_template
    templates = filter(None, (group.leader_template, group.worker_template))
    return any(not LEVEL_ANNOTATIONS.isdisjoint(each.metadata.annotations) for each in templates)


def _is_gang(workload: LeaderWorkerSet) -> bool:
    scheduler = workload.spec.leader_worker_template.worker_template.spec.scheduler_name
    return scheduler in GANG_SCHEDULERS or _asks_for_topology(workload)


def _position(workload: LeaderWorkerSet, pod: Pod) -> tuple[int, int]:
    """The indexes of its group and of itself. A webhook adds the labels, so a StatefulSet's missing pod lacks some."""
    group, _, worker = pod.name.removeprefix(f"{workload.name}-").partition("-")
    group, worker = pod.labels.get(_GROUP, group), pod.labels.get(_WORKER, worker)
    return int(group) if is_index(group) else 0, int(worker) if is_index(worker) else 0
