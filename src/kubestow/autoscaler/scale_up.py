"""Scale-up: raising a group's target size, and backing off when the machines do not come."""

import logging

from kubestow.api.node_group import ScaleUpRecord
from kubestow.api.text import counted, some
from kubestow.autoscaler import cluster_autoscaler_metrics, metrics, shrink_rule
from kubestow.autoscaler.context import AutoscalingContext
from kubestow.autoscaler.groups.group_state import GroupState
from kubestow.autoscaler.provider import Busy, NoAnswer, ProviderError
from kubestow.engine.scaling.groups.node_groups import TOPOLOGY, NodeGroups
from kubestow.engine.scaling.groups.node_readiness import is_leaving

log = logging.getLogger(__name__)

_FAILED, _TIMED_OUT = "FailedToScaleUpGroup", "ScaleUpTimedOut"


async def increase_size(context: AutoscalingContext, group: GroupState, count: int) -> bool:
    """Whether the provider agreed. The size is stored first, and counts as asked for until the provider shows it."""
    count = min(count, group.headroom, context.settings.max_nodes_per_scale_up)
    if count < 1 or group.no_scale_up or group.is_in_doubt:
        return False
    context.guard()
    before, size = group.status.last_scale_up, group.size + count
    group.update(last_scale_up=ScaleUpRecord(context.clock.now(), size))
    group.update(last_complete=group.memory.last_complete or group.status.last_complete)
    await context.save(group)
    context.guard()
    try:
        await context.provider.resize(group.provider_group, count)
    except ProviderError as error:
        if not isinstance(error, NoAnswer):
            group.update(last_scale_up=before)
        if isinstance(error, Busy):
            log.info("Cannot scale up yet", extra={"group": group.name, "error": str(error)})
        else:
            _fail(context, group, _FAILED, str(error))
        await context.save(group)
        return False
    group.memory.expected_size = size
    metrics.SCALED_UP.labels(group.name).inc(count)
    cluster_autoscaler_metrics.scaled_up(group, count)
    context.announce(group.declared, "ScaledUpGroup", f"Scale-up: group {group.name} from {group.size} to {size}")
    return True


def _fail(context: AutoscalingContext, group: GroupState, reason: str, why: str) -> None:
    group.back_off(why)
    metrics.FAILED_SCALE_UPS.labels(group.name, reason).inc()
    cluster_autoscaler_metrics.failed_scale_up(group, timed_out=reason == _TIMED_OUT)
    context.announce(group.declared, reason, f"Scale-up failed for group {group.name}: {why}", warning=True)


def note_failures(context: AutoscalingContext, group: GroupState) -> None:
    """Back off, once for each machine that has failed or not come in time."""
    memory = group.memory
    failures = {
        each.id: (_FAILED, each.error) if each.error else (_TIMED_OUT, f"machine {each.id} has not registered in time")
        for each in group.stuck
    }
    if new := [failure for key, failure in failures.items() if key not in memory.known_failures]:
        _fail(context, group, *new[0])
    elif group.unanswered > memory.known_unanswered:
        error, missing = group.provider_group.error, counted(group.unanswered, "machine")
        _fail(context, group, _FAILED if error else _TIMED_OUT, error or f"{missing} did not appear in time")
    elif group.size < memory.expected_size:
        _fail(context, group, _FAILED, f"the provider agreed to a size of {memory.expected_size}, but has {group.size}")
    memory.known_failures, memory.known_unanswered = set(failures), group.unanswered
    if not group.awaited or group.size < memory.expected_size:
        memory.expected_size = 0


def note_late_nodes(context: AutoscalingContext, group: GroupState, node_groups: NodeGroups) -> None:
    """Back off for nodes that registered, and then ran out of time to become ready or to show their devices."""
    before, group.memory.upcoming = group.memory.upcoming, node_groups.upcoming & group.members.keys()
    for name in sorted(before & group.members.keys() - node_groups.upcoming):
        node = node_groups.nodes[name]
        if (lacking := [each for each in node_groups.lacks(node) if each != TOPOLOGY]) and not is_leaving(node.node):
            _fail(context, group, _TIMED_OUT, f"node {name} still lacks {lacking[-1]}")
            return


async def repair(context: AutoscalingContext, group: GroupState) -> bool:
    """Take back one scale-up that has failed, if there is one. Returns whether that was done."""
    withdrawn = group.withdrawable
    try:
        if withdrawn and not shrink_rule.refusal(group, withdrawn=withdrawn):
            await context.withdraw(group, withdrawn)
            log.info("Took back a request", extra={"group": group.name, "machines": withdrawn})
        elif stuck := shrink_rule.disposable(group):
            await context.delete(group, stuck)
            metrics.SCALED_DOWN.labels(group.name, "unregistered").inc(len(stuck))
            cluster_autoscaler_metrics.UNREGISTERED_REMOVED.inc(len(stuck))
            message = f"Removed machines that never registered: {some([each.id for each in stuck])}"
            context.announce(group.declared, "DeleteUnregistered", message)
        else:
            return False
    except ProviderError as error:
        log.warning("Cannot clean up", extra={"group": group.name, "error": str(error)})
        return False
    return True
