"""The cluster as the engine is to see it."""

import dataclasses
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from datetime import datetime, timedelta

from kubestow.api.cluster import Cluster
from kubestow.api.duration import parse_duration
from kubestow.api.node import Node
from kubestow.api.node_group import NodeGroup
from kubestow.api.pod import Pod
from kubestow.api.pod_traits import AUTOSCALER
from kubestow.api.selectors import NodeSelector, NodeSelectorTerm, Requirement
from kubestow.api.taints import Taint
from kubestow.autoscaler.groups.group_state import GroupState
from kubestow.autoscaler.scale_down.taints import our_taint
from kubestow.engine.scaling.groups.node_readiness import TO_BE_DELETED, is_leaving
from kubestow.engine.scaling.options import ScalingOptions
from kubestow.engine.scaling.up.template_mismatch import needs_digest

# Only templates have this label, so that a pod can be kept from the new nodes of one group.
_BOUGHT_IN = "kubestow.io/bought-in"


def is_unschedulable(pod: Pod) -> bool:
    rejected = ("PodScheduled", "False", "Unschedulable")
    return not pod.spec.node_name and any((e.type, e.status, e.reason) == rejected for e in pod.status.conditions)


def is_due(pod: Pod, delay: timedelta, now: datetime) -> bool:
    """Whether it is old enough to be bought for. Its annotation can only lengthen the delay."""
    with suppress(KeyError, ValueError):
        delay = max(delay, parse_duration(pod.metadata.annotations[f"{AUTOSCALER}pod-scale-up-delay"]))
    created = pod.metadata.creation_timestamp
    return not delay or not created or now - created >= delay


def view_of(
    cluster: Cluster, pools: Sequence[GroupState], others: Iterable[NodeGroup], checked: Collection[str]
) -> Cluster:
    """`checked` are nodes that we have tainted, to be judged as if we had not. Pending pods are left to the caller."""
    nodes, bound = dict(cluster.nodes), dict(cluster.bound)
    for name in (name for pool in pools for name in pool.leaving if not is_leaving(nodes[name])):
        nodes[name] = _with_taints(nodes[name], (*nodes[name].spec.taints, Taint(TO_BE_DELETED)))
    for name in checked:
        ours = our_taint(nodes[name])
        nodes[name] = _with_taints(nodes[name], tuple(each for each in nodes[name].spec.taints if each != ours))
    for key, pod in cluster.pending.items():
        if pod.status.nominated_node_name in nodes:  # the scheduler is making room for it
            bound[key] = pod.replace(spec=pod.spec.replace(node_name=pod.status.nominated_node_name))
    groups = {each.name: each for each in (*map(_group, pools), *others)}
    return dataclasses.replace(
        cluster, nodes=nodes, bound=bound, pending={}, node_groups=groups, has_all_controllers=True
    )


def _with_taints(node: Node, taints: tuple[Taint, ...]) -> Node:
    return node.replace(spec=node.spec.replace(taints=taints))


def _group(pool: GroupState) -> NodeGroup:
    """Machines that are not counted on still take up the group's size."""
    spec = pool.declared.bounded_spec
    most = min(spec.max_size or 0, len(pool.members) + pool.awaited + pool.room)
    selector = spec.node_selector | {_BOUGHT_IN: pool.name}
    return pool.declared.replace(spec=spec.replace(max_size=max(spec.min_size, most), node_selector=selector))


def options_for(pool: GroupState, options: ScalingOptions) -> ScalingOptions:
    return dataclasses.replace(
        options,
        provision_time=pool.options.provision_time,
        utilization_threshold=pool.options.utilization_threshold,
        gpu_utilization_threshold=pool.options.gpu_utilization_threshold,
    )


def misfit_groups(pods: Iterable[Pod], pools: Sequence[GroupState]) -> dict[str, tuple[str, ...]]:
    """By pod key: the groups in which nothing more is bought for it."""
    groups: dict[str, tuple[str, ...]] = {}
    for pool in pools:
        for misfit in pool.status.misfits:
            groups[misfit.pods] = (*groups.get(misfit.pods, ()), pool.name)
    return {pod.key: found for pod in pods if groups and (found := groups.get(needs_digest(pod)))}


def kept_from(pod: Pod, groups: tuple[str, ...]) -> Pod:
    affinity, avoid = pod.spec.affinity, (Requirement(_BOUGHT_IN, "NotIn", groups),)
    required = affinity.node_affinity.required
    terms = required.node_selector_terms if required else (NodeSelectorTerm(),)
    narrowed = NodeSelector(tuple(each.replace(match_expressions=each.match_expressions + avoid) for each in terms))
    affinity = affinity.replace(node_affinity=affinity.node_affinity.replace(required=narrowed))
    return pod.replace(spec=pod.spec.replace(affinity=affinity))
