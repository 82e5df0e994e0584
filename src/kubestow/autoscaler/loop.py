"""The loop. Each pass looks at everything afresh, asks the engine, and does what the answer calls for."""

import asyncio
import dataclasses
import logging
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from kubestow.api import kinds
from kubestow.api.cluster import Cluster
from kubestow.api.errors import InputError
from kubestow.api.node_group import NodeGroup
from kubestow.api.pod import Pod
from kubestow.autoscaler import engine_input, metrics, scale_up
from kubestow.autoscaler.context import AutoscalingContext, Halt, now
from kubestow.autoscaler.deciding import decide
from kubestow.autoscaler.groups import template_cache
from kubestow.autoscaler.groups.group_state import GroupState, Memory
from kubestow.autoscaler.health import unhealthy_reason, unready_nodes
from kubestow.autoscaler.other_autoscalers import look_for_rivals
from kubestow.autoscaler.provider import ProviderError, ProviderGroup
from kubestow.autoscaler.scale_down.removal import Removals
from kubestow.autoscaler.scale_down.repacking import Repacker
from kubestow.autoscaler.status import StatusReport, Wait, state_of, waits_of
from kubestow.engine.plan.plan import Plan
from kubestow.engine.scaling.groups.node_groups import NodeGroups
from kubestow.engine.scaling.options import ScalingOptions
from kubestow.engine.scheduling.handle import Handle
from kubestow.kube.errors import KubeError
from kubestow.kube.waiting import within
from kubestow.live import LiveCache

log = logging.getLogger(__name__)

# A workload's pods are rejected one by one, and buying for all of them at once is cheaper.
_QUIET_SECONDS, _LONGEST_BATCH_SECONDS = 0.3, 1.0
_SOON_SECONDS = 1.0
_MOST_DRAINS_TRIED = 30


@dataclass
class _Observed:
    """What one pass has seen."""

    cluster: Cluster
    pools: list[GroupState]
    advisory: list[NodeGroup]
    """NodeGroups without a provider. Their topology still stands in for their members'."""


class Loop:
    def __init__(self, context: AutoscalingContext, cache: LiveCache, handle: Handle, options: ScalingOptions) -> None:
        self._context, self._settings, self._cache = context, context.settings, cache
        self._handle, self._options = handle, options
        self._woken, self._last_rejection, self._new_rejections = asyncio.Event(), 0.0, False
        self._memories: defaultdict[str, Memory] = defaultdict(Memory)
        self._removals, self._repacker = Removals(context, self._woken.set), Repacker(context)
        self._surveyed = time.monotonic()
        self._ripe: list[dict[str, Any]] = []
        self.report = StatusReport(context)

    async def listen(self) -> NoReturn:
        """Keep the cache current, and wake the loop for each pod that the scheduler gives up on."""
        while True:
            await self._cache.changed()
            for _, old, new in self._cache.apply():
                if isinstance(new, Pod) and engine_input.is_unschedulable(new):
                    if isinstance(old, Pod) and engine_input.is_unschedulable(old):
                        continue
                    self._last_rejection, self._new_rejections = time.monotonic(), True
                    self._woken.set()

    async def run(self, beat: Callable[[], None]) -> NoReturn:
        try:
            while True:
                beat()
                self._woken.clear()
                with metrics.PASS_SECONDS.time():
                    soon = await self._try_pass()
                await self._rest(soon)
        finally:
            await self._removals.halt("the autoscaler is stopping")

    async def _rest(self, soon: bool) -> None:
        interval = self._settings.scan_interval.total_seconds()
        await within(min(interval, _SOON_SECONDS) if soon else interval, self._woken.wait())
        latest = time.monotonic() + _LONGEST_BATCH_SECONDS
        while (wait := min(latest, self._last_rejection + _QUIET_SECONDS) - time.monotonic()) > 0:
            await asyncio.sleep(wait)

    async def _try_pass(self) -> bool:
        """Returns whether the next pass should come soon."""
        try:
            if why := self._context.objection():
                raise Halt(why)
            return await self._pass()
        except Exception as error:
            if not isinstance(error, Halt | KubeError | ProviderError | InputError):
                log.exception("The pass failed")
            why, first = str(error) or repr(error), not self.report.document["halted"]
            await self._removals.halt(why)
            self._ripe = []
            self.report.halted(why, filter(engine_input.is_unschedulable, self._cache.objects(kinds.POD).values()))
            return first or "groups" not in self.report.document

    async def _pass(self) -> bool:
        hurried, self._new_rejections = self._new_rejections, False
        sight = await self._look()
        nodes, pools, removals = sight.cluster.nodes, sight.pools, self._removals
        eligible = removals.eligible(pools, nodes)
        await removals.drop_lapsed(eligible, nodes)
        checked = removals.due_for_check()
        fleet, waits = await asyncio.to_thread(self._judge, sight, checked)
        for pool in pools:
            scale_up.note_late_nodes(self._context, pool, fleet)
        closed = await self._close_groups(sight, fleet)
        if not self._settings.dry_run and any([await scale_up.repair(self._context, pool) for pool in pools]):
            return True

        # Pods that have just been rejected do not wait for a survey of all nodes.
        overdue = time.monotonic() - self._surveyed > 6 * self._settings.scan_interval.total_seconds()
        surveying = not checked and (overdue or not hurried)
        removable = removals.worth_a_look(eligible) if surveying else checked
        repackable = frozenset[str]() if removals.active or fleet.upcoming else self._repacker.repackable(pools)
        repackable -= {pod.status.nominated_node_name for pod in sight.cluster.pending.values()}
        fleet.options = dataclasses.replace(
            fleet.options,
            closed=closed,
            removable=removable,
            most_drains=None if checked else _MOST_DRAINS_TRIED,
            repackable=repackable,
        )
        result = await asyncio.to_thread(decide, fleet, self._handle)
        if why := self._context.objection():
            raise Halt(why)

        decisions = await self._grow(result, sight)
        cooling = removals.cooling_down(pools, self._options.delay_after_add)
        if checked:
            await removals.advance(result.departures or [], eligible, nodes, fleet)
        elif surveying:
            self._surveyed = time.monotonic()
            removals.note(result.departures or [], eligible, nodes)
            busy = bool(cooling or decisions or removals.active)
            await self._shrink(result, eligible, fleet, busy)
        misfits = engine_input.misfit_groups(sight.cluster.pending.values(), pools)
        self.report.pods(waits | waits_of(result, fleet, misfits), sight.cluster.pending)
        self.report.decided(decisions + _repairs(pools) + self._ripe, result.warnings)
        self.report.passed(pools, fleet, removals, cooling)
        return not self._settings.dry_run and bool(decisions or removals.due_for_check())

    async def _look(self) -> _Observed:
        context, moment = self._context, now()
        declared = await context.registry.read()
        self._cache.apply()
        cluster = self._cache.cluster()
        going = {each.node for group in declared for each in group.status.deletions if each.outcome != "Ignored"}
        try:
            groups = await context.provider.groups(cluster.nodes)
            going |= {m.node for group in groups for m in group.machines if m.node and (m.deleting or m.marked)}
        finally:
            await self._removals.tidy(cluster.nodes, going)
        rivals = await look_for_rivals(context.client, self._settings.rival_namespace, moment)
        pools = []
        for group, own in await self._pair(groups, declared):
            pool = GroupState(own, group, cluster.nodes, self._memories[group.id], self._settings, moment)
            if own.metadata.uid or pool.members:  # any other may be another cluster's
                await self._removals.spare(pool)
            if not (own.metadata.uid or self._settings.dry_run):
                continue
            rival = rivals.at_work_on(group.id, (cluster.nodes[name] for name in pool.members))
            pool.barrier = pool.barrier or ("" if self._settings.dry_run else rival)
            if own.spec.scale_up:
                scale_up.note_failures(context, pool)
            pools.append(pool)
        self._memories = defaultdict(Memory, {pool.group.id: pool.memory for pool in pools})
        return _Observed(cluster, pools, [each for each in declared if not each.spec.provider_group])

    async def _pair(
        self, groups: Sequence[ProviderGroup], declared: Sequence[NodeGroup]
    ) -> list[tuple[ProviderGroup, NodeGroup]]:
        """Each of the provider's groups with its NodeGroup. A NodeGroup that has no partner is told why."""
        registry, ids = self._context.registry, {group.id for group in groups}
        claims, paired = Counter(each.spec.provider_group for each in declared), {}
        for each in declared:
            id = each.spec.provider_group
            if id in ids and claims[id] == 1:
                paired[id] = each
            elif id or each.name in registry.faults:
                why = f"several NodeGroups name {id}" if id in ids else f"the provider has no group {id}"
                why = registry.faults.get(each.name, why)
                if why != each.status.message:
                    self._context.announce(each, "InvalidNodeGroup", why, warning=True)
                await registry.save(each.replace(status=each.status.replace(state="Blocked", message=why)))
        return [(group, paired.get(group.id) or registry.implicit(group.id)) for group in groups]

    def _judge(self, sight: _Observed, checked: frozenset[str]) -> tuple[NodeGroups, dict[str, Wait]]:
        """Off the I/O loop: the fleet with the pods to plan for, and why the other pods wait."""
        moment, pools, settings = now(), sight.pools, self._settings
        options = dataclasses.replace(self._options, now=moment)
        options = dataclasses.replace(
            options, by_group={pool.name: engine_input.options_for(pool, options) for pool in pools}
        )
        fleet = NodeGroups(engine_input.view_of(sight.cluster, pools, sight.advisory, checked), options)
        _ = fleet.upcoming
        rejected = [pod for pod in sight.cluster.pending.values() if engine_input.is_unschedulable(pod)]
        for pool in pools:
            template_cache.learn_template(pool, fleet, settings)
            template_cache.find_misfits(pool, rejected, fleet, self._handle, settings)
        misfits, waits = engine_input.misfit_groups(rejected, pools), {}
        for pod in rejected:
            if pod.key in fleet.cluster.bound:
                waits[pod.key] = Wait("Fits", f"the scheduler is making room on {pod.status.nominated_node_name}")
            elif self._repacker.is_making_room_for(pod):
                waits[pod.key] = Wait("Repacking", "other pods have been evicted to make room")
            elif not engine_input.is_due(pod, settings.pod_delay, moment):
                waits[pod.key] = Wait("Delayed", "it is too new to be bought for")
            else:
                fleet.cluster.pending[pod.key] = (
                    engine_input.kept_from(pod, misfits[pod.key]) if pod.key in misfits else pod
                )
        return fleet, waits

    async def _close_groups(self, sight: _Observed, fleet: NodeGroups) -> dict[str, str]:
        """Why each group that must not grow must not. Stores the status, and raises Halt in a sick cluster."""
        unready = unready_nodes(fleet)
        halt = unhealthy_reason(sight.cluster.nodes, unready, self._settings)
        closed = {each.name: "it names no providerGroup" for each in sight.advisory}
        for pool in sight.pools:
            if why := pool.no_growth or halt or unhealthy_reason(pool.members, unready, self._settings):
                closed[pool.name] = why
            state, message = state_of(pool, why, fleet)
            if state == "Blocked" and message != pool.status.message:
                self._context.announce(pool.declared, "GroupBlocked", message, warning=True)
            pool.update(state=state, message=message)
            await self._context.save(pool)
        if halt:
            raise Halt(halt)
        return closed

    async def _grow(self, result: Plan, sight: _Observed) -> list[dict[str, Any]]:
        context, acting, decisions = self._context, not self._settings.dry_run, []
        counts = {each.group: len(each.nodes) for each in result.scale_up}
        for pool in sight.pools:
            lacking = pool.declared.bounded_spec.min_size - pool.size if self._settings.enforce_min_size else 0
            if (count := max(counts.get(pool.name, 0), lacking)) > 0 and not pool.no_growth:
                decisions.append({"action": "ScaleUp", "group": pool.name, "count": count})
                if acting and await scale_up.grow(context, pool, count):
                    message = f"pod triggered scale-up: {pool.name} {pool.size}->{pool.unconfirmed_size}"
                    for pod in (each.pod for each in result.placements if each.group == pool.name):
                        context.event(pod, "TriggeredScaleUp", message)
        for repacking in (result.repackings or [])[:1]:
            pods = [move.placement.pod.key for move in repacking.moves]
            decisions.append({"action": "Repack", "node": repacking.moves[0].origin, "pods": pods})
            if acting:
                await self._repacker.carry_out(repacking, sight.pools, sight.cluster.bound)
        return decisions

    async def _shrink(self, result: Plan, eligible: dict[str, GroupState], fleet: NodeGroups, busy: bool) -> None:
        unneeded_long_enough = (
            [] if busy else self._removals.unneeded_long_enough(result.departures or [], eligible, fleet)
        )
        self._ripe = [{"action": "ScaleDown", "group": each.group, "node": each.node} for each in unneeded_long_enough]
        for each in () if self._settings.dry_run else unneeded_long_enough:
            await self._removals.begin(each, eligible[each.node], fleet.cluster.nodes[each.node])


def _repairs(pools: Sequence[GroupState]) -> list[dict[str, Any]]:
    return [
        {"action": "DeleteUnregistered", "group": pool.name, "machine": machine.id}
        for pool in pools
        for machine in pool.disposable
    ]
