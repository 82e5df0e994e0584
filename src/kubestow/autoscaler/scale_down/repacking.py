"""Carrying out the engine's repacking: one at a time, and no more often than the interval."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

from kubestow.api.pod import Pod
from kubestow.api.text import some
from kubestow.autoscaler.context import AutoscalingContext
from kubestow.autoscaler.groups.group_state import GroupState
from kubestow.autoscaler.scale_down.eviction import evict
from kubestow.engine.scaling.down.repacking import Repacking
from kubestow.kube.errors import KubeError


class Repacker:
    def __init__(self, context: AutoscalingContext) -> None:
        self._context = context
        self._evicting_for: tuple[str, datetime] | None = None

    def is_evicting_for(self, pod: Pod) -> bool:
        """The pod triggers no scale-up while the pods that were evicted for it terminate."""
        uid, until = self._evicting_for or (None, self._context.clock.now())
        return uid == pod.metadata.uid and self._context.clock.now() < until

    def repackable(self, groups: Sequence[GroupState]) -> frozenset[str]:
        interval = self._context.settings.repack_interval
        if any(
            self._context.clock.now() - each.status.last_repack < interval for each in groups if each.status.last_repack
        ):
            return frozenset()
        opted_in = (each for each in groups if each.declared.spec.scale_up and each.declared.spec.repack)
        return frozenset(
            name for each in opted_in if not each.blocked_reason for name in each.members.keys() - each.leaving
        )

    async def carry_out(self, repacking: Repacking, groups: Sequence[GroupState], bound: Mapping[str, Pod]) -> None:
        context, pod, origin = self._context, repacking.placement.pod, repacking.moves[0].origin
        evicted = [bound[move.placement.pod.key] for move in repacking.moves]
        group = next(each for each in groups if origin in each.members)
        context.guard()
        group.update(last_repack=self._context.clock.now())
        await context.save(group)
        try:
            for each in evicted:
                await evict(context, each, f"evicted so that {pod.key} fits on one NUMA node")
        except KubeError as error:
            context.announce(pod, "RepackFailed", f"Cannot repack {origin}: {error}", warning=True)
            return
        grace = min(context.settings.max_grace_seconds, max(e.spec.termination_grace_period_seconds for e in evicted))
        self._evicting_for = (
            pod.metadata.uid,
            self._context.clock.now() + timedelta(seconds=grace) + context.settings.settle_time,
        )
        context.announce(pod, "Repacked", f"Evicted {some([each.key for each in evicted])} from {origin}")
