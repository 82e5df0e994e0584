"""Buying machines, and giving up on those that do not come."""

import logging

from kubestow.api.node_group import ScaleUpRecord
from kubestow.api.text import counted, some
from kubestow.autoscaler import metrics
from kubestow.autoscaler.context import AutoscalingContext, now
from kubestow.autoscaler.groups.group_state import GroupState
from kubestow.autoscaler.provider import Busy, NoAnswer, ProviderError
from kubestow.engine.scaling.groups.node_groups import TOPOLOGY, NodeGroups
from kubestow.engine.scaling.groups.node_readiness import is_leaving

log = logging.getLogger(__name__)

_FAILED, _TIMED_OUT = "FailedToScaleUpGroup", "ScaleUpTimedOut"


async def grow(context: AutoscalingContext, pool: GroupState, count: int) -> bool:
    """Whether the provider agreed. The size is stored first, and counts as asked for until the provider shows it."""
    count = min(count, pool.room, context.settings.max_nodes_per_scale_up)
    if count < 1 or pool.no_growth or pool.unconfirmed_size is not None:
        return False
    context.guard()
    before, size = pool.status.last_scale_up, pool.size + count
    pool.update(last_scale_up=ScaleUpRecord(now(), size))
    await context.save(pool)
    context.guard()
    try:
        await context.provider.resize(pool.group, count)
    except ProviderError as error:
        if not isinstance(error, NoAnswer):
            pool.update(last_scale_up=before)
        if isinstance(error, Busy):
            log.info("Cannot grow yet", extra={"group": pool.name, "error": str(error)})
        else:
            _fail(context, pool, _FAILED, str(error))
        await context.save(pool)
        return False
    pool.memory.expected_size = size
    metrics.SCALED_UP.labels(pool.name).inc(count)
    context.announce(pool.declared, "ScaledUpGroup", f"Scale-up: group {pool.name} from {pool.size} to {size}")
    return True


def _fail(context: AutoscalingContext, pool: GroupState, reason: str, why: str) -> None:
    pool.back_off(why)
    metrics.FAILED_SCALE_UPS.labels(pool.name, reason).inc()
    context.announce(pool.declared, reason, f"Scale-up failed for group {pool.name}: {why}", warning=True)


def note_failures(context: AutoscalingContext, pool: GroupState) -> None:
    """Back off, once for each machine that has failed or not come in time."""
    memory = pool.memory
    failures = {
        each.id: (_FAILED, each.error) if each.error else (_TIMED_OUT, f"machine {each.id} has not registered in time")
        for each in pool.stuck
    }
    if pool.unanswered:
        failures[""] = _TIMED_OUT, f"{counted(pool.unanswered, 'machine')} did not appear in time"
    if new := [failure for key, failure in failures.items() if key not in memory.blamed]:
        _fail(context, pool, *new[0])
    elif pool.size < memory.expected_size:
        _fail(context, pool, _FAILED, f"the provider agreed to a size of {memory.expected_size}, but has {pool.size}")
    memory.blamed = set(failures)
    if not pool.awaited or pool.size < memory.expected_size:
        memory.expected_size = 0


def note_late_nodes(context: AutoscalingContext, pool: GroupState, fleet: NodeGroups) -> None:
    """Back off for nodes that registered, and then ran out of time to become ready or to show their devices."""
    before, pool.memory.upcoming = pool.memory.upcoming, fleet.upcoming & pool.members.keys()
    for name in sorted(before & pool.members.keys() - fleet.upcoming):
        node = fleet.nodes[name]
        if (lacking := [each for each in fleet.lacks(node) if each != TOPOLOGY]) and not is_leaving(node.node):
            _fail(context, pool, _TIMED_OUT, f"node {name} still lacks {lacking[-1]}")
            return


async def repair(context: AutoscalingContext, pool: GroupState) -> bool:
    """Take back one request that has come to nothing, if there is one. Returns whether that was done."""
    if not pool.declared.spec.scale_up or pool.barrier or not pool.is_at_rest:
        return False
    withdrawn = min(pool.unanswered, pool.group.target_size - pool.declared.bounded_spec.min_size)
    try:
        if withdrawn > 0:
            context.guard()
            pool.memory.missing.update(())
            pool.memory.expected_size = 0
            await context.provider.resize(pool.group, -withdrawn)
            log.info("Took back a request", extra={"group": pool.name, "machines": withdrawn})
        elif stuck := pool.disposable:
            await context.delete(pool, stuck)
            metrics.SCALED_DOWN.labels(pool.name, "unregistered").inc(len(stuck))
            message = f"Removed machines that never registered: {some([each.id for each in stuck])}"
            context.announce(pool.declared, "DeleteUnregistered", message)
        else:
            return False
    except ProviderError as error:
        log.warning("Cannot clean up", extra={"group": pool.name, "error": str(error)})
        return False
    return True
