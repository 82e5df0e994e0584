"""Carrying out the engine's repacking: one at a time, and no more often than the interval."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

from kubestow.api.pod import Pod
from kubestow.api.text import some
from kubestow.autoscaler.context import Workbench, now
from kubestow.autoscaler.groups.group_state import Pool
from kubestow.autoscaler.scale_down.eviction import evict
from kubestow.engine.scaling.down.repacking import Repacking
from kubestow.kube.errors import KubeError


class Repacker:
    def __init__(self, bench: Workbench) -> None:
        self._bench = bench
        self._making_room: tuple[str, datetime] | None = None

    def is_making_room_for(self, pod: Pod) -> bool:
        """Nothing is bought for the pod while the evicted ones end."""
        uid, until = self._making_room or (None, now())
        return uid == pod.metadata.uid and now() < until

    def repackable(self, pools: Sequence[Pool]) -> frozenset[str]:
        interval = self._bench.settings.repack_interval
        if any(now() - each.status.last_repack < interval for each in pools if each.status.last_repack):
            return frozenset()
        willing = (each for each in pools if each.declared.spec.scale_up and each.declared.spec.repack)
        return frozenset(name for each in willing if not each.barrier for name in each.members.keys() - each.leaving)

    async def carry_out(self, repacking: Repacking, pools: Sequence[Pool], bound: Mapping[str, Pod]) -> None:
        bench, pod, origin = self._bench, repacking.placement.pod, repacking.moves[0].origin
        evicted = [bound[move.placement.pod.key] for move in repacking.moves]
        pool = next(each for each in pools if origin in each.members)
        bench.guard()
        pool.update(last_repack=now())
        await bench.save(pool)
        try:
            for each in evicted:
                await evict(bench, each, f"evicted to make room on one NUMA node for {pod.key}")
        except KubeError as error:
            bench.announce(pod, "RepackFailed", f"Cannot make room on {origin}: {error}", warning=True)
            return
        grace = min(bench.settings.max_grace_seconds, max(e.spec.termination_grace_period_seconds for e in evicted))
        self._making_room = pod.metadata.uid, now() + timedelta(seconds=grace) + bench.settings.settle_time
        bench.announce(pod, "Repacked", f"Evicted {some([each.key for each in evicted])} to make room on {origin}")
