"""From a group's object and its pods to a Gang, for each API."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from kubestow.api.cluster import Cluster
from kubestow.api.gang import HYPER_NODE_TIER, Gang, GangName, Subgroup, TopologyRequest
from kubestow.api.gangs import annotations, kinds, membership
from kubestow.api.gangs.annotations import InvalidAnnotation, count_in, with_annotated_topology
from kubestow.api.gangs.membership import KUEUE_POD_GROUP, parent_key
from kubestow.api.gangs.objects import KaiSubGroup, NetworkTopology, PodGroup, SubGroupPolicy, VolcanoSpec
from kubestow.api.meta import signature
from kubestow.api.pod import Pod
from kubestow.api.resources import amounts
from kubestow.api.scheduling_policy import GroupScheduling

KUEUE_QUEUE = "kueue.x-k8s.io/queue-name"
KUEUE_TOTAL = "kueue.x-k8s.io/pod-group-total-count"
VOLCANO_TASK = "volcano.sh/task-spec"
KAI_SCHEDULER, VOLCANO_SCHEDULER = "kai-scheduler", "volcano"
MIN_MEMBER = {
    KAI_SCHEDULER: "kai.scheduler/batch-min-member",
    VOLCANO_SCHEDULER: "scheduling.volcano.sh/group-min-member",
}
"""By scheduler: the annotation of a workload that gives the minimum of the group that is made for it."""
ANNOTATIONS = (KUEUE_TOTAL, VOLCANO_TASK, *MIN_MEMBER.values(), *membership.ANNOTATIONS, *annotations.ANNOTATIONS)
"""All that are read for gangs."""

_KAI_SUBGROUP = "kai.scheduler/subgroup-name"
_NO_GROUP = "these groups are named by pods but are not in the input, so all their pods are taken to be needed at once"
_GROUP_CLAIMS = "a PodGroup's resourceClaims are not modelled, so each pod is taken to have claims of its own"


def gang_of(name: GangName, members: Sequence[Pod], cluster: Cluster) -> Gang | None:
    """The gang of these running and pending pods, all of which have this `gang_name`.

    None if the group asks for nothing that its pods would not get one by one.
    """
    if declared := cluster.gangs.get(members[0].key):
        return declared
    keys = tuple(pod.key for pod in members)
    gang = _READERS[name.kind](name, members, cluster) or Gang(
        name=name, members=keys, min_count=len(keys), group_missing=True, warnings=(_NO_GROUP,)
    )
    if succeeded := cluster.succeeded_members.get(name):
        gang = replace(gang, min_count=max(0, gang.min_count - succeeded))
    # Kueue makes a pod set of each shape of pod, and gives each its own domain.
    queued = name.kind == KUEUE_POD_GROUP and KUEUE_QUEUE in members[0].labels
    pods = dict(zip(keys, members, strict=True))
    gang = with_annotated_topology(gang, pods, lambda pod: signature(pod.spec.containers) if queued else None)
    return gang if binds_pods_together(gang) else None


def binds_pods_together(gang: Gang) -> bool:
    asks_more = gang.subgroups or gang.topology or gang.min_resources or gang.invalid or gang.group_missing
    return gang.min_count > 1 or bool(asks_more)


def kubernetes_gang(name: GangName, spec: GroupScheduling, members: Sequence[Pod]) -> Gang:
    """As a PodGroup or a Job's `spec.scheduling` declares it."""
    policy = spec.scheduling_policy.gang
    return Gang(
        name=name,
        members=_keys(members),
        min_count=(policy.min_count or len(members)) if policy else 0,
        topology=TopologyRequest(spec.required_level),
        disrupted_singly=spec.disrupted_singly or not policy,
    )


def volcano_gang(name: GangName, spec: VolcanoSpec, members: Sequence[Pod], cluster: Cluster) -> Gang:
    """As pkg/scheduler/api/job_info.go reads a PodGroup."""
    # Volcano disregards the tasks' minimums if together they exceed the group's.
    minimums = spec.min_task_member if sum(spec.min_task_member.values()) <= spec.min_member else {}
    by_task: dict[str, list[Pod]] = {task: [] for task in minimums}
    others: list[Pod] = []
    for pod in members:
        by_task.get(pod.metadata.annotations.get(VOLCANO_TASK) or pod.labels.get(VOLCANO_TASK, ""), others).append(pod)
    tasks = []
    for task, pods in by_task.items():
        left, parts = _partitioned(pods, spec.sub_group_policy, cluster)
        tasks.append(Subgroup(members=left, subgroups=parts, min_count=minimums[task], title=task))
    left, parts = _partitioned(others, spec.sub_group_policy, cluster)
    topology = volcano_topology(spec.network_topology, cluster)
    return Gang(name=name, members=left, min_count=spec.min_member, subgroups=(*tasks, *parts), topology=topology)


def volcano_topology(given: NetworkTopology | None, cluster: Cluster) -> TopologyRequest:
    """Volcano takes the lowest tier that holds the pods."""
    if not given:
        return TopologyRequest()
    tiers = {
        each.spec.tier_name or each.spec.tier: each.spec.tier for each in cluster.objects(kinds.HYPER_NODE).values()
    }
    named = tiers.get(given.highest_tier_name, given.highest_tier_name)
    highest = named if given.highest_tier_allowed is None else given.highest_tier_allowed
    required = f"{HYPER_NODE_TIER}{highest}" if given.mode == "hard" and highest != "" else ""
    return TopologyRequest(required, f"{HYPER_NODE_TIER}{min(tiers.values(), default=1)}")


def _partitioned(
    pods: list[Pod], policies: Sequence[SubGroupPolicy], cluster: Cluster
) -> tuple[tuple[str, ...], tuple[Subgroup, ...]]:
    """The pods that no policy selects, and a subgroup for each policy that selects any."""
    found = []
    for policy in policies:
        parts: defaultdict[tuple[str, ...], list[Pod]] = defaultdict(list)
        others: list[Pod] = []
        for pod in pods:
            values = tuple(pod.labels.get(key, "") for key in policy.match_label_keys)
            selected = policy.label_selector.matches(pod.labels) if policy.label_selector else bool(values)
            (parts[values] if selected and all(values) else others).append(pod)
        pods, topology = others, volcano_topology(policy.network_topology, cluster)
        inner = tuple(
            Subgroup(
                members=_keys(part),
                min_count=policy.sub_group_size,
                topology=topology,
                title="-".join((policy.name, *values)),
            )
            for values, part in parts.items()
        )
        if inner:
            found.append(Subgroup(subgroups=inner, min_subgroups=policy.min_sub_groups, title=policy.name))
    return _keys(pods), tuple(found)


def _keys(pods: Sequence[Pod]) -> tuple[str, ...]:
    return tuple(pod.key for pod in pods)


def _workload(name: GangName, members: Sequence[Pod], cluster: Cluster) -> Gang | None:
    pod = members[0]
    assert pod.spec.workload_ref
    workload = cluster.objects(kinds.WORKLOAD).get(f"{pod.namespace}/{pod.spec.workload_ref.name}")
    for group in workload.spec.pod_groups if workload else ():
        if group.name == pod.spec.workload_ref.pod_group:
            return kubernetes_gang(name, GroupScheduling(group.policy), members)
    return None


def _pod_group(name: GangName, members: Sequence[Pod], cluster: Cluster) -> Gang | None:
    if not (group := cluster.objects(kinds.POD_GROUP).get(name.key)):
        return None
    gang = kubernetes_gang(name, group.spec, members)
    return replace(gang, warnings=(_GROUP_CLAIMS,) if group.spec.resource_claims else ())


def _composite(name: GangName, members: Sequence[Pod], cluster: Cluster) -> Gang:
    composites = cluster.objects(kinds.COMPOSITE_POD_GROUP)
    pods: defaultdict[str, list[Pod]] = defaultdict(list)
    for pod in members:
        assert pod.spec.scheduling_group
        pods[f"{pod.namespace}/{pod.spec.scheduling_group.pod_group_name}"].append(pod)

    def subgroup(parent: PodGroup) -> Subgroup:
        below = [
            subgroup(each) for key, each in composites.items() if parent_key(each) == parent.key and key != name.key
        ]
        for key, each in cluster.objects(kinds.POD_GROUP).items():
            if parent_key(each) == parent.key:
                leaf = kubernetes_gang(name, each.spec, pods[key])
                below.append(replace(leaf, min_count=leaf.min_count or 1, title=each.name))
        policy = parent.spec.scheduling_policy.gang
        return Subgroup(
            subgroups=tuple(below),
            min_subgroups=policy.min_group_count if policy else 1,
            topology=TopologyRequest(parent.spec.required_level),
            title=parent.name,
        )

    top = subgroup(composites[name.key])
    return Gang(
        name=name,
        subgroups=top.subgroups,
        min_subgroups=top.min_subgroups,
        topology=top.topology,
        disrupted_singly=composites[name.key].spec.disrupted_singly,
    )


def _coscheduling(name: GangName, members: Sequence[Pod], cluster: Cluster) -> Gang | None:
    if not (group := cluster.objects(kinds.COSCHEDULING_POD_GROUP).get(name.key)):
        return None
    spec = group.spec
    return Gang(name=name, members=_keys(members), min_count=spec.min_member, min_resources=amounts(spec.min_resources))


def _volcano(name: GangName, members: Sequence[Pod], cluster: Cluster) -> Gang | None:
    group = cluster.objects(kinds.VOLCANO_POD_GROUP).get(name.key)
    return volcano_gang(name, group.spec, members, cluster) if group else None


def _kai(name: GangName, members: Sequence[Pod], cluster: Cluster) -> Gang | None:
    if not (group := cluster.objects(kinds.KAI_POD_GROUP).get(name.key)):
        return None
    declared = {each.name: each for each in group.spec.sub_groups if each.name}
    pods: defaultdict[str, list[Pod]] = defaultdict(list)
    for pod in members:
        label = pod.labels.get(_KAI_SUBGROUP, "")
        pods[label if label in declared else ""].append(pod)

    def subgroup(title: str, spec: KaiSubGroup) -> Subgroup:
        below = tuple(subgroup(each.name, each) for each in declared.values() if each.parent == title)
        levels = spec.topology_constraint
        return Subgroup(
            members=_keys(pods.pop(title, [])),
            min_count=0 if below else spec.min_member,  # only a leaf's counts
            subgroups=below,
            min_subgroups=spec.min_sub_group if below else None,
            topology=TopologyRequest(
                levels.required_topology_level, levels.preferred_topology_level, (), levels.topology
            ),
            title=title,
        )

    top = subgroup("", group.spec)
    invalid = f"spec.subGroups: the parents of {min(pods)} do not lead to the group itself" if pods else ""
    return Gang(name=name, invalid=invalid, **vars(top))


def _kueue(name: GangName, members: Sequence[Pod], cluster: Cluster) -> Gang:
    try:
        return Gang(name=name, members=_keys(members), min_count=count_in(members[0].metadata.annotations, KUEUE_TOTAL))
    except InvalidAnnotation as error:
        return Gang(name=name, members=_keys(members), invalid=f"pod {members[0].key}: {error}")


_READERS: Mapping[str, Callable[[GangName, Sequence[Pod], Cluster], Gang | None]] = {
    kinds.WORKLOAD.qualified_name: _workload,
    kinds.POD_GROUP.qualified_name: _pod_group,
    kinds.COMPOSITE_POD_GROUP.qualified_name: _composite,
    kinds.COSCHEDULING_POD_GROUP.qualified_name: _coscheduling,
    kinds.VOLCANO_POD_GROUP.qualified_name: _volcano,
    kinds.KAI_POD_GROUP.qualified_name: _kai,
    KUEUE_POD_GROUP: _kueue,
}
