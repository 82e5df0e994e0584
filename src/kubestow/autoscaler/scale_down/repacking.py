"""Carrying out the engine's repacking: one at a time, and no more often than the interval."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

from kubestow.api.pod import Pod
from kubestow.api.text import some
from kubestow.autoscaler.context import AutoscalingContext, now
from kubestow.autoscaler.groups.group_state import GroupState
from kubestow.autoscaler.scale_down.eviction import evict
from kubestow.engine.scaling.down.repacking import Repacking
from kubestow.kube.errors import KubeError


class Repacker:
    def __init__(self, context: AutoscalingContext) -> None:
        self._context = context
        self._making_room: tuple[str, datetime] | None = None

    def is_making_room_for(self, pod: Pod) -> bool:
        """Nothing is bought for the pod while the evicted ones end."""
        uid, until = self._making_room or (None, now())
        return uid == pod.metadata.uid and now() < until

    def repackable(self, pools: Sequence[GroupState]) -> frozenset[str]:
        interval = self._context.settings.repack_interval
        if any(now() - each.status.last_repack < interval for each in pools if each.status.last_repack):
            return frozenset()
        willing = (each for each in pools if each.declared.spec.scale_up and each.declared.spec.repack)
        return frozenset(name for each in willing if not each.barrier for name in each.members.keys() - each.leaving)

    async def carry_out(self, repacking: Repacking, pools: Sequence[GroupState], bound: Mapping[str, Pod]) -> None:
        context, pod, origin = self._context, repacking.placement.pod, repacking.moves[0].origin
        evicted = [bound[move.placement.pod.key] for move in repacking.moves]
        pool = next(each for each in pools if origin in each.members)
        context.guard()
        pool.update(last_repack=now())
        await context.save(pool)
        try:
            for each in evicted:
                await evict(context, each, f"evicted to make room on one NUMA node for {pod.key}")
        except KubeError as error:
            context.announce(pod, "RepackFailed", f"Cannot make room on {origin}: {error}", warning=True)
            return
        grace = min(context.settings.max_grace_seconds, max(e.spec.termination_grace_period_seconds for e in evicted))
        self._making_room = pod.metadata.uid, now() + timedelta(seconds=grace) + context.settings.settle_time
        context.announce(pod, "Repacked", f"Evicted {some([each.key for each in evicted])} to make room on {origin}")
