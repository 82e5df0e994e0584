"""From what a pass has observed to the engine's input and each group's state."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from kubestow.api.pod import Pod
from kubestow.api.provisioning_request import consumed_request
from kubestow.autoscaler import cluster_autoscaler_metrics, engine_input, gangs, scale_up
from kubestow.autoscaler.context import AutoscalingContext, Halt
from kubestow.autoscaler.groups import template_cache
from kubestow.autoscaler.health import unhealthy_reason, unready_nodes
from kubestow.autoscaler.observation import Observed
from kubestow.autoscaler.provisioning.review import Review, review
from kubestow.autoscaler.status import Wait, state_of
from kubestow.engine.scaling.groups.node_groups import NodeGroups
from kubestow.engine.scaling.options import ScalingOptions
from kubestow.engine.scheduling.handle import Handle


@dataclass
class Model:
    """The engine's input, and what was learned in making it."""

    node_groups: NodeGroups
    unready: set[str]
    waits: dict[str, Wait]
    """For the unschedulable pods that are not planned for."""
    review: Review


def build_model(
    context: AutoscalingContext,
    observed: Observed,
    handle: Handle,
    options: ScalingOptions,
    *,
    rechecked: frozenset[str],
    is_evicting_for: Callable[[Pod], bool],
) -> Model:
    """Runs in a thread. Our taint is ignored on `rechecked`: no node is added in place of one that will be free."""
    cluster, settings = observed.cluster, context.settings
    options = dataclasses.replace(options, now=context.clock.now())
    unschedulable = [pod for pod in cluster.pending.values() if engine_input.is_unschedulable(pod)]
    waits, requested = {}, {each.stored.key for each in observed.requests}
    for pod in unschedulable:
        if (node := pod.status.nominated_node_name) in cluster.nodes:
            waits[pod.key] = Wait("Fits", f"the scheduler has nominated it for node {node}")
        elif requested and (request := consumed_request(pod)) in requested:
            waits[pod.key] = Wait("Delayed", f"ProvisioningRequest {request} asks for its room")
        elif is_evicting_for(pod):
            waits[pod.key] = Wait("Repacking", "other pods have been evicted for it")
        elif not engine_input.is_due(pod, settings.pod_delay, options.now):
            waits[pod.key] = Wait("Delayed", "it is too new to trigger a scale-up")
    pods = [pod for pod in unschedulable if pod.key not in waits]
    others = gangs.other_members(pods, cluster)
    pods += [pod for pod in others if consumed_request(pod) not in requested]
    build = partial(engine_input.node_groups_of, unmanaged=observed.unmanaged, rechecked=rechecked)
    node_groups = build(cluster, observed.groups, options, pods=pods)
    reviewed = review(observed.requests, node_groups, handle, settings.booking_time)
    if reviewed.pods:
        with_gangs = dataclasses.replace(cluster, gangs=reviewed.gangs)
        node_groups = build(with_gangs, observed.groups, options, pods=pods + reviewed.pods)
    gangs.forget_finished(observed.groups, node_groups.cluster, options.now)
    for group in observed.groups:
        template_cache.learn_template(group, node_groups, settings)
        template_cache.find_mismatches(group, unschedulable + reviewed.waiting, node_groups, handle, settings)
    return Model(node_groups, unready_nodes(node_groups), waits, reviewed)


async def update_groups(context: AutoscalingContext, observed: Observed, model: Model) -> dict[str, str]:
    """Returns the groups that must not scale up, each with the reason."""
    for group in observed.groups:
        scale_up.note_late_nodes(context, group, model.node_groups)
    halt = unhealthy_reason(observed.cluster.nodes, model.unready, context.settings)
    closed = {each.name: "it names no providerGroup" for each in observed.unmanaged}
    for group in observed.groups:
        if why := group.no_scale_up or halt or unhealthy_reason(group.members, model.unready, context.settings):
            closed[group.name] = why
        state, message = state_of(group, why, model.node_groups)
        if state == "Blocked" and message != group.status.message:
            context.announce(group.declared, "GroupBlocked", message, warning=True)
        group.update(state=state, message=message)
        await context.save(group)
    cluster_autoscaler_metrics.show_cluster(observed.groups, model.node_groups, model.unready)
    if halt:
        raise Halt(halt)
    return closed
