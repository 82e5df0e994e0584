"""The gangs that no PodGroup in the input declares: those of workloads, and those that annotations imply."""

from collections import defaultdict
from collections.abc import Iterable
from functools import partial

from kubestow.api import kinds
from kubestow.api.gang import Gang, GangName, TopologyRequest
from kubestow.api.gangs.annotations import (
    LEVEL_ANNOTATIONS,
    InvalidAnnotation,
    count_in,
    topology_request,
    with_annotated_topology,
)
from kubestow.api.gangs.declarations import KAI_SCHEDULER, KUEUE_QUEUE, MIN_MEMBER, binds_pods_together
from kubestow.api.gangs.membership import gang_name, succeeded_members
from kubestow.api.meta import Object
from kubestow.api.pod import Pod
from kubestow.api.pod_traits import has_independent_pods
from kubestow.api.stage import stage_numbers
from kubestow.manifests.controllers.context import ControllerContext
from kubestow.manifests.controllers.disruption import Adapters
from kubestow.manifests.controllers.owners import Owner
from kubestow.manifests.controllers.pod_groups import warn_of_pod_groups

UNREAD_TOPOLOGY = (
    "these workloads ask for a network topology but have neither a queue nor a PodGroup, without which no scheduler "
    "reads the annotations; they are judged as if they had one"
)


def declare_gangs(context: ControllerContext, adapters: Adapters, workloads: Iterable[Owner]) -> None:
    """Fill `cluster.gangs` and `cluster.succeeded_members`. Of nested `workloads`, the later one's gang stands."""
    cluster = context.cluster
    for owner in workloads:
        adapter, workload = adapters[owner[0]], context.owners.workload(owner)
        for gang in adapter.gangs(context, workload):
            pods = {key: pod for key in gang.all_members if (pod := cluster.bound.get(key) or cluster.pending.get(key))}
            if len(pods) == len(gang.all_members):
                _declare(context, with_annotated_topology(gang, pods, partial(adapter.pod_set_in, workload)))
    warn_of_pod_groups(context)
    everything = [*cluster.bound.values(), *cluster.pending.values()]
    if marked := {cluster.workload_of(pod) for pod in everything if _may_imply_gang(pod)}:
        by_workload, numbers = defaultdict(list), stage_numbers(cluster.stages)
        for pod in everything:
            if (top := cluster.workload_of(pod)) in marked and not pod.terminating:
                by_workload[top, numbers.get(pod.key, 0)].append(pod)
        for (top, stage), members in by_workload.items():
            _imply(context, adapters, GangName(*top), members, stage)
    cluster.succeeded_members = succeeded_members(context.store.all(kinds.POD).values(), cluster)


def _declare(context: ControllerContext, gang: Gang) -> None:
    if binds_pods_together(gang):
        context.cluster.gangs |= dict.fromkeys(gang.all_members, gang)


def _may_imply_gang(pod: Pod) -> bool:
    annotations = pod.metadata.annotations
    return pod.spec.scheduler_name in MIN_MEMBER or bool(annotations and not LEVEL_ANNOTATIONS.isdisjoint(annotations))


def _imply(context: ControllerContext, adapters: Adapters, name: GangName, pods: list[Pod], stage: int) -> None:
    """The group that Kueue, KAI or Volcano would make for a workload whose pods are in none."""
    cluster, scheduler = context.cluster, pods[0].spec.scheduler_name
    adapter = adapters.get(name.kind)
    if (adapter and not adapter.can_be_one_gang) or any(gang_name(pod, cluster) for pod in pods):
        return
    namespace, _, own_name = name.key.partition("/")
    workload: Object = context.owners.workload((name.kind, namespace, own_name)) or pods[0]
    annotations, invalid = workload.metadata.annotations, ""
    min_count, topology = 0, TopologyRequest()
    try:
        if scheduler == KAI_SCHEDULER and workload is not pods[0]:
            topology = topology_request(annotations)
        if (key := MIN_MEMBER.get(scheduler, "")) in annotations:
            min_count = count_in(annotations, key)
        elif has_independent_pods(name.kind):
            return
        elif scheduler == KAI_SCHEDULER:
            min_count = 1 if name.kind in (kinds.JOB.name, kinds.CRON_JOB.name, kinds.STATEFUL_SET.name) else len(pods)
        elif any(not LEVEL_ANNOTATIONS.isdisjoint(pod.metadata.annotations) for pod in pods):
            min_count = len(pods)
    except InvalidAnnotation as error:
        invalid = str(error)
    is_read = (
        scheduler == KAI_SCHEDULER
        or key in annotations
        or KUEUE_QUEUE in workload.labels
        or KUEUE_QUEUE in pods[0].labels
    )
    members = {pod.key: pod for pod in pods}
    gang = Gang(
        name=GangName(name.kind, f"{name.key}/stage-{stage}") if stage else name,
        members=tuple(members),
        min_count=min_count,
        topology=topology,
        invalid=invalid,
        warnings=() if is_read else (UNREAD_TOPOLOGY,),
    )
    _declare(context, with_annotated_topology(gang, members, adapter.pod_set_of if adapter else lambda pod: None))
