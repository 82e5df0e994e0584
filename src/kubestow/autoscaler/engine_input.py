"""The engine's input, from the cluster and the groups' states."""

import dataclasses
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from datetime import datetime, timedelta

from kubestow.api.cluster import Cluster
from kubestow.api.duration import parse_duration
from kubestow.api.node_group import NodeGroup
from kubestow.api.pod import Pod
from kubestow.api.pod_traits import AUTOSCALER
from kubestow.autoscaler.groups.group_state import GroupState
from kubestow.autoscaler.taints import our_taint
from kubestow.engine.scaling.groups.autoscaler_state import AutoscalerState
from kubestow.engine.scaling.groups.node_groups import NodeGroups
from kubestow.engine.scaling.options import ScalingOptions


def is_unschedulable(pod: Pod) -> bool:
    rejected = ("PodScheduled", "False", "Unschedulable")
    return not pod.spec.node_name and any((e.type, e.status, e.reason) == rejected for e in pod.status.conditions)


def is_due(pod: Pod, delay: timedelta, now: datetime) -> bool:
    """Whether it is old enough to trigger a scale-up. Its annotation can only lengthen the delay."""
    with suppress(KeyError, ValueError):
        delay = max(delay, parse_duration(pod.metadata.annotations[f"{AUTOSCALER}pod-scale-up-delay"]))
    created = pod.metadata.creation_timestamp
    return not delay or not created or now - created >= delay


def node_groups_of(
    cluster: Cluster,
    groups: Sequence[GroupState],
    options: ScalingOptions,
    *,
    pods: Iterable[Pod] = (),
    unmanaged: Iterable[NodeGroup] = (),
    rechecked: Collection[str] = (),
) -> NodeGroups:
    """`pods` are the pending ones to plan for. `rechecked` are nodes that we have tainted."""
    state = AutoscalerState(
        options={group.name: _options_for(group, options) for group in groups},
        max_sizes={group.name: _max_size(group) for group in groups},
        deleting=frozenset(name for group in groups for name in group.leaving),
        ignored_taints={name: our_taint(cluster.nodes[name]) for name in rechecked},
        nominated=[pod for pod in cluster.pending.values() if pod.status.nominated_node_name in cluster.nodes],
    )
    declared = {each.name: each for each in (*(group.declared for group in groups), *unmanaged)}
    pending = {pod.key: pod for pod in pods}
    cluster = dataclasses.replace(cluster, pending=pending, node_groups=declared, has_all_controllers=True)
    return NodeGroups(cluster, options, state)


def _max_size(group: GroupState) -> int:
    """Machines that are neither members nor upcoming still count towards the provider's maximum."""
    spec = group.declared.bounded_spec
    return max(spec.min_size, min(spec.max_size or 0, len(group.members) + group.awaited + group.headroom))


def _options_for(group: GroupState, options: ScalingOptions) -> ScalingOptions:
    return dataclasses.replace(
        options,
        provision_time=group.options.startup_time or group.options.provision_time,
        # Nodes that are given back are new. All others still wait for the pause that follows a scale-up.
        delay_after_add=timedelta(0) if group.status.gang_scale_ups else options.delay_after_add,
        utilization_threshold=group.options.utilization_threshold,
        gpu_utilization_threshold=group.options.gpu_utilization_threshold,
    )


def template_mismatches(groups: Iterable[GroupState]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for group in groups:
        for mismatch in group.status.misfits:
            found.setdefault(mismatch.pods, []).append(group.name)
    return found
