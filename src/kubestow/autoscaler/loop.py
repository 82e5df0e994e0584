"""The loop. Each pass reads the cluster, asks the engine, and acts on the answer.

It has the part of Cluster Autoscaler's RunOnce.
"""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, NoReturn

from kubestow.api import kinds
from kubestow.api.pod import Pod
from kubestow.autoscaler import cluster_autoscaler_metrics, engine_input, gangs, metrics, scale_up, shrink_rule
from kubestow.autoscaler.clocks import Stopwatch
from kubestow.autoscaler.context import AutoscalingContext, Halt
from kubestow.autoscaler.decision import decide_balanced
from kubestow.autoscaler.groups.group_state import GroupState
from kubestow.autoscaler.model import Model, build_model, update_groups
from kubestow.autoscaler.observation import Observed, Observer
from kubestow.autoscaler.provider import ProviderError
from kubestow.autoscaler.provisioning.store import RequestStore
from kubestow.autoscaler.scale_down.consolidation import Consolidator
from kubestow.autoscaler.scale_down.removal import Removals
from kubestow.autoscaler.scale_down.repacking import Repacker
from kubestow.autoscaler.status import StatusReport, waits_of
from kubestow.engine.plan.cluster_usage import cluster_usage
from kubestow.engine.plan.plan import Plan
from kubestow.engine.scaling.groups.node_groups import NodeGroups
from kubestow.engine.scaling.options import ScalingOptions
from kubestow.engine.scaling.request import ScaleRequest
from kubestow.engine.scheduling.handle import Handle
from kubestow.kube.errors import KubeError
from kubestow.kube.waiting import within
from kubestow.live import LiveCache, usage_metrics

# A workload's pods become unschedulable one by one, and one scale-up for all of them is cheaper.
_QUIET_SECONDS, _LONGEST_BATCH_SECONDS = 0.3, 1.0
_SOON_SECONDS = 1.0
_MAX_DRAINS_SIMULATED = 30
_MAX_INTERVALS_WITHOUT_SCAN = 6
# Failures that end within this time leave scale-down as it was. After longer, nodes may have been used unseen.
_SHORT_HALT = timedelta(minutes=2)


@dataclass
class _ScaleDownScope:
    """What scale-down looks at in one pass."""

    eligible: dict[str, GroupState]
    rechecked: frozenset[str]
    """Tainted nodes to check again. While there are any, no other node is looked at."""
    scan: bool
    """Whether to look for unneeded nodes."""
    replaced: frozenset[str]
    """Nodes that cheaper ones have been asked for. While there are any, a scan looks at no other node."""


class Loop:
    def __init__(self, context: AutoscalingContext, cache: LiveCache, handle: Handle, options: ScalingOptions) -> None:
        self._context, self._settings, self._cache = context, context.settings, cache
        self._handle, self._options, self._clock = handle, options, context.clock
        self._woken, self._last_unschedulable, self._new_unschedulable = asyncio.Event(), float("-inf"), False
        self._removals, self._repacker = Removals(context, self._woken.set), Repacker(context)
        self._consolidator = Consolidator(context, handle)
        self._last_scan = self._clock.monotonic()
        self._last_usage = float("-inf")
        self._halted: Stopwatch | None = None
        self._requests = RequestStore(context, cache)
        self._observer = Observer(context, cache, self._removals, self._requests)
        self._scale_downs: list[dict[str, Any]] = []
        self.report = StatusReport(context)
        cluster_autoscaler_metrics.show_limits(options)

    async def listen(self) -> NoReturn:
        """Keep the cache current, and wake the loop for each pod that the scheduler gives up on."""
        while True:
            await self._cache.changed()
            for _, old, new in self._cache.apply():
                if isinstance(new, Pod) and engine_input.is_unschedulable(new):
                    if isinstance(old, Pod) and engine_input.is_unschedulable(old):
                        continue
                    self._last_unschedulable, self._new_unschedulable = self._clock.monotonic(), True
                    self._woken.set()

    async def run(self, beat: Callable[[], None]) -> NoReturn:
        try:
            while True:
                beat()
                self._woken.clear()
                with metrics.PASS_SECONDS.time(), cluster_autoscaler_metrics.DURATION.labels("main").time():
                    soon = await self._try_pass()
                await self._wait(soon)
        finally:
            await self._removals.abort_all("the autoscaler is stopping")

    async def _wait(self, soon: bool) -> None:
        interval = self._settings.scan_interval.total_seconds()
        await within(min(interval, _SOON_SECONDS) if soon else interval, self._woken.wait())
        latest = self._clock.monotonic() + _LONGEST_BATCH_SECONDS
        while (wait := min(latest, self._last_unschedulable + _QUIET_SECONDS) - self._clock.monotonic()) > 0:
            await asyncio.sleep(wait)

    async def _try_pass(self) -> bool:
        """Returns whether the next pass should come soon."""
        try:
            if why := self._context.halt_reason():
                raise Halt(why)
            soon, self._halted = await self._pass(), None
            return soon
        except Exception as error:
            self.report.failed(error)
            why, first = str(error) or repr(error), not self.report.document["halted"]
            self._halted = self._halted or Stopwatch(self._clock)
            if lasting := self._halted.elapsed > _SHORT_HALT:
                self._removals.forget_verdicts()
            if lasting or not isinstance(error, KubeError | ProviderError):
                await self._removals.abort_all(why)
            self._scale_downs = []
            self.report.halted(why, filter(engine_input.is_unschedulable, self._cache.objects(kinds.POD).values()))
            return first or "groups" not in self.report.document

    async def _pass(self) -> bool:
        urgent, self._new_unschedulable = self._new_unschedulable, False
        acting = not self._settings.dry_run

        # 1. Read the cluster, the NodeGroups and the provider's groups.
        observed = await self._observer.observe()
        # 2. Abort the removals that no longer hold, and choose the nodes that scale-down looks at.
        scope = await self._scope_scale_down(observed, urgent)
        # 3. Build the engine's input, and learn templates from the nodes that are there.
        stale = self._removals.stale_taints(observed.cluster.nodes, observed.going)
        model = await asyncio.to_thread(
            build_model,
            self._context,
            observed,
            self._handle,
            self._options,
            rechecked=scope.rechecked | stale,
            is_evicting_for=self._repacker.is_evicting_for,
        )
        # 4. Store each group's state. An unhealthy cluster halts the pass here.
        closed = await update_groups(self._context, observed, model)
        # 5. Take back scale-ups that have failed. That changes the sizes, so start again.
        if acting and any([await scale_up.repair(self._context, group) for group in observed.groups]):
            return True
        # 6. Ask the engine.
        request = self._request(observed, model, scope, closed)
        result = await asyncio.to_thread(
            decide_balanced, model.node_groups, self._handle, request, observed.groups, self._settings
        )
        if why := self._context.halt_reason():
            raise Halt(why)
        # 7. Answer the ProvisioningRequests, scale up, and repack.
        waits = model.waits | waits_of(result, model.node_groups, request)
        await self._requests.answer(observed.requests, model.review, waits)
        before = _progress(observed.groups)
        decisions = await self._scale_up(result, observed) + await self._repack(result, observed)
        # 8. Scale down, and replace nodes by cheaper ones.
        after_add = timedelta(0) if scope.replaced else self._options.delay_after_add
        cooldown = self._removals.cooling_down(observed.groups, after_add)
        starting = model.node_groups.upcoming or any(each.is_in_doubt for each in observed.groups)
        paused = bool(cooldown or decisions or (scope.replaced and starting))
        await self._scale_down(result, observed, model, scope, paused=paused)
        if acting and scope.scan and not (self._removals.active or self._removals.cooling_down((), after_add)):
            decisions += await self._give_back(result, observed, scope)
        if scope.scan and not (paused or starting or self._removals.active):
            decisions += await self._consolidate(result, observed, model, scope, request)
        # 9. Report.
        pending = observed.cluster.pending
        self.report.pods({key: each for key, each in waits.items() if key in pending}, pending)
        self.report.decided(decisions + _repairs(observed.groups) + self._scale_downs, result.warning_messages)
        self.report.passed(observed.groups, model.node_groups, self._removals, cooldown)
        await self._export_usage(model.node_groups)
        # A provider that is busy, or throttles, is not asked again every second.
        return acting and (_progress(observed.groups) != before or self._removals.is_about_to_advance())

    async def _export_usage(self, node_groups: NodeGroups) -> None:
        if self._clock.monotonic() - self._last_usage >= usage_metrics.INTERVAL_SECONDS:
            self._last_usage = self._clock.monotonic()
            usage_metrics.show_cluster(await asyncio.to_thread(cluster_usage, node_groups))

    async def _scope_scale_down(self, observed: Observed, urgent: bool) -> _ScaleDownScope:
        """`urgent`: pods have just become unschedulable, and should not wait for a scan of all nodes."""
        eligible = self._removals.eligible(observed.groups, observed.cluster.nodes)
        await self._removals.abort_invalid(eligible, observed.cluster.nodes)
        rechecked = self._removals.due_for_check()
        intervals = (self._clock.monotonic() - self._last_scan) / self._settings.scan_interval.total_seconds()
        scan = not rechecked and (not urgent or intervals > _MAX_INTERVALS_WITHOUT_SCAN)
        return _ScaleDownScope(eligible, rechecked, scan, self._consolidator.under_way(observed.groups, eligible))

    def _request(
        self, observed: Observed, model: Model, scope: _ScaleDownScope, closed: dict[str, str]
    ) -> ScaleRequest:
        changing = self._removals.active or model.node_groups.upcoming
        repackable = frozenset[str]() if changing else self._repacker.repackable(observed.groups)
        bound = observed.cluster.bound
        due = self._removals.due_for_scan(scope.eligible, bound) if scope.scan else scope.rechecked
        return ScaleRequest(
            closed=closed,
            template_mismatches=engine_input.template_mismatches(observed.groups),
            removable=scope.replaced.difference(self._removals.active) if scope.scan and scope.replaced else due,
            replaced=scope.replaced,
            max_drains=None if scope.rechecked else _MAX_DRAINS_SIMULATED,
            repackable=repackable - {pod.status.nominated_node_name for pod in observed.cluster.pending.values()},
        )

    async def _scale_up(self, result: Plan, observed: Observed) -> list[dict[str, Any]]:
        context, decisions = self._context, []
        counts = {each.group: len(each.nodes) for each in result.scale_up}
        for_gangs = gangs.GangNodes(result, observed.groups)
        for group in observed.groups:
            lacking = group.declared.bounded_spec.min_size - group.size if self._settings.enforce_min_size else 0
            count = max(counts.get(group.name, 0) - for_gangs.held_back(group), lacking)
            if count < 1 or group.no_scale_up:
                continue
            decisions.append({"action": "ScaleUp", "group": group.name, "count": count})
            if self._settings.dry_run:
                continue
            for_gangs.record(group, self._clock.now())
            if await scale_up.increase_size(context, group, count):
                message = f"pod triggered scale-up: {group.name} {group.size}->{group.unconfirmed_size}"
                for pod in (each.pod for each in result.placements if each.group == group.name):
                    context.event(pod, "TriggeredScaleUp", message)
            else:
                for_gangs.cannot_grow(group)
        return decisions

    async def _give_back(self, result: Plan, observed: Observed, scope: _ScaleDownScope) -> list[dict[str, Any]]:
        due = gangs.to_give_back(result, observed.groups, scope.eligible)[: self._settings.max_removals]
        for each, gang in due:
            group = scope.eligible[each.node]
            await self._removals.begin(each, group, observed.cluster.nodes[each.node])
            message = f"Giving back node {each.node}, as the other nodes for {gang} did not come"
            self._context.announce(group.declared, "GangScaleUpIncomplete", message, warning=True)
        return [{"action": "ScaleDown", "group": each.group, "node": each.node} for each, _ in due]

    async def _repack(self, result: Plan, observed: Observed) -> list[dict[str, Any]]:
        if not result.repackings:
            return []
        first = result.repackings[0]
        if not self._settings.dry_run:
            await self._repacker.carry_out(first, observed.groups, observed.cluster.bound)
        pods = [move.placement.pod.key for move in first.moves]
        return [{"action": "Repack", "node": first.moves[0].origin, "pods": pods}]

    async def _scale_down(
        self, result: Plan, observed: Observed, model: Model, scope: _ScaleDownScope, *, paused: bool
    ) -> None:
        """`paused` keeps new removals from starting; those under way go on."""
        removals, candidates, nodes = self._removals, result.scale_down_candidates or [], observed.cluster.nodes
        if scope.rechecked:
            await removals.advance(candidates, scope.eligible, nodes, model.node_groups)
        elif scope.scan:
            self._last_scan = self._clock.monotonic()
            removals.note(candidates, scope.eligible, nodes)
            may_start = not (paused or removals.active)
            ready = candidates if may_start else []
            due = removals.unneeded_long_enough(ready, scope.eligible, model.node_groups, scope.replaced)
            self._scale_downs = [{"action": "ScaleDown", "group": each.group, "node": each.node} for each in due]
            for each in () if self._settings.dry_run else due:
                await removals.begin(each, scope.eligible[each.node], nodes[each.node])

    async def _consolidate(
        self, result: Plan, observed: Observed, model: Model, scope: _ScaleDownScope, request: ScaleRequest
    ) -> list[dict[str, Any]]:
        """For a pass in which no node is coming or going."""
        candidates = result.scale_down_candidates or []
        if not all(each.holds for each in candidates):
            return []
        if not scope.replaced:
            return await self._consolidator.look(observed.groups, scope.eligible, model.node_groups, request)
        if candidates:
            await self._consolidator.give_up(observed.groups, candidates[0].node, candidates[0].holds[0].detail)
        return []


def _progress(groups: Sequence[GroupState]) -> list[object]:
    return [(each.status.last_scale_up, each.status.back_off, each.status.last_repack) for each in groups]


def _repairs(groups: Sequence[GroupState]) -> list[dict[str, Any]]:
    return [
        {"action": "DeleteUnregistered", "group": group.name, "machine": machine.id}
        for group in groups
        for machine in shrink_rule.disposable(group)
    ]
