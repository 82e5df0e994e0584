"""Asking the engine. These functions run in a thread, and change nothing."""

import dataclasses
from collections.abc import Sequence
from functools import partial

from kubestow.autoscaler.balancing import balance
from kubestow.autoscaler.groups.group_state import GroupState
from kubestow.autoscaler.settings import AutoscalerSettings
from kubestow.engine.plan.pending_rejections import pending_rejections
from kubestow.engine.plan.plan import Plan, plan
from kubestow.engine.scaling.groups.node_groups import NodeGroups
from kubestow.engine.scaling.request import ScaleRequest
from kubestow.engine.scheduling.handle import Handle


def decide(node_groups: NodeGroups, handle: Handle, request: ScaleRequest) -> Plan:
    """A pod that its kubelet is about to reject causes no scale-up, but still keeps its node from scale-down."""
    cluster, with_repacking = node_groups.cluster, bool(request.repackable)
    if not (cluster.pending or request.removable):
        return Plan([])
    result = plan(node_groups, handle, request, with_repacking=with_repacking, with_scale_down=bool(request.removable))
    if (result.scale_up or result.repackings) and (rejected := pending_rejections(cluster, node_groups.options.now)):
        again = plan(node_groups.without_pods(rejected), handle, request, with_repacking=with_repacking)
        return dataclasses.replace(again, scale_down_candidates=result.scale_down_candidates)
    return result


def decide_balanced(
    node_groups: NodeGroups,
    handle: Handle,
    request: ScaleRequest,
    groups: Sequence[GroupState],
    settings: AutoscalerSettings,
) -> Plan:
    """With the scale-up spread over similar groups, if the settings ask for that."""
    result = decide(node_groups, handle, request)
    if not (result.scale_up and settings.balance_similar_groups):
        return result
    again = partial(decide, handle=handle, request=dataclasses.replace(request, removable=frozenset()))
    return balance(result, node_groups, [each for each in groups if each.name not in request.closed], settings, again)
