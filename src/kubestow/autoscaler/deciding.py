"""Asking the engine what to do."""

import dataclasses

from kubestow.engine.plan.pending_rejections import pending_rejections
from kubestow.engine.plan.plan import Plan, plan
from kubestow.engine.scaling.groups.node_groups import NodeGroups
from kubestow.engine.scheduling.handle import Handle


def decide(fleet: NodeGroups, handle: Handle) -> Plan:
    """Nothing is bought for want of the room that a doomed pod takes. It still holds its node against scale-down."""
    cluster, options = fleet.cluster, fleet.options
    if not (cluster.pending or options.removable):
        return Plan([])
    result = plan(fleet, handle, with_repacking=bool(options.repackable), with_scale_down=bool(options.removable))
    if not ((result.scale_up or result.repackings) and (doomed := pending_rejections(cluster, options.now))):
        return result
    bound = {key: pod for key, pod in cluster.bound.items() if key not in doomed}
    soon = NodeGroups(dataclasses.replace(cluster, bound=bound), options)
    answer = plan(soon, handle, with_repacking=bool(options.repackable))
    return dataclasses.replace(answer, departures=result.departures)
