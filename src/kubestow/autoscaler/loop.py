"""The loop. Each pass reads the cluster, asks the engine, and acts on the answer.

It has the part of Cluster Autoscaler's RunOnce.
"""

import asyncio
import dataclasses
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any, NoReturn

from kubestow.api import kinds
from kubestow.api.cluster import Cluster
from kubestow.api.node_group import NodeGroup
from kubestow.api.pod import Pod
from kubestow.autoscaler import cluster_autoscaler_metrics, engine_input, metrics, scale_up, shrink_rule
from kubestow.autoscaler.balancing import balance
from kubestow.autoscaler.clocks import Stopwatch
from kubestow.autoscaler.context import AutoscalingContext, Halt
from kubestow.autoscaler.groups import template_cache
from kubestow.autoscaler.groups.group_state import GroupMemory, GroupState
from kubestow.autoscaler.groups.unmatched_nodes import GroupLookup, unmatched_nodes
from kubestow.autoscaler.health import unhealthy_reason, unready_nodes
from kubestow.autoscaler.other_autoscalers import find_other_autoscalers
from kubestow.autoscaler.provider import ProviderError, ProviderGroup
from kubestow.autoscaler.scale_down.removal import Removals
from kubestow.autoscaler.scale_down.repacking import Repacker
from kubestow.autoscaler.status import StatusReport, Wait, state_of, waits_of
from kubestow.engine.plan.pending_rejections import pending_rejections
from kubestow.engine.plan.plan import Plan, plan
from kubestow.engine.scaling.groups.node_groups import NodeGroups
from kubestow.engine.scaling.options import ScalingOptions
from kubestow.engine.scaling.request import ScaleRequest
from kubestow.engine.scheduling.handle import Handle
from kubestow.kube.errors import KubeError
from kubestow.kube.waiting import within
from kubestow.live import LiveCache

# A workload's pods become unschedulable one by one, and one scale-up for all of them is cheaper.
_QUIET_SECONDS, _LONGEST_BATCH_SECONDS = 0.3, 1.0
_SOON_SECONDS = 1.0
_MAX_DRAINS_SIMULATED = 30
_MAX_INTERVALS_WITHOUT_SCAN = 6
# Failures that end within this time leave scale-down as it was. After longer, nodes may have been used unseen.
_SHORT_HALT = timedelta(minutes=2)


@dataclass
class _Observed:
    """What a pass has read from the cluster and the provider."""

    cluster: Cluster
    groups: list[GroupState]
    unmanaged: list[NodeGroup]
    """NodeGroups without a provider. Their topology is still assumed for members that publish none."""
    going: set[str]
    """Nodes whose machines are being deleted, or may be."""


@dataclass
class _Model:
    """The engine's input, and what was learned in making it."""

    node_groups: NodeGroups
    unready: set[str]
    waits: dict[str, Wait]
    """For the unschedulable pods that are not planned for."""


@dataclass
class _ScaleDownScope:
    """What scale-down looks at in one pass."""

    eligible: dict[str, GroupState]
    rechecked: frozenset[str]
    """Tainted nodes to check again. While there are any, no other node is looked at."""
    scan: bool
    """Whether to look for unneeded nodes."""


class Loop:
    def __init__(self, context: AutoscalingContext, cache: LiveCache, handle: Handle, options: ScalingOptions) -> None:
        self._context, self._settings, self._cache = context, context.settings, cache
        self._handle, self._options, self._clock = handle, options, context.clock
        self._woken, self._last_unschedulable, self._new_unschedulable = asyncio.Event(), float("-inf"), False
        self._memories: dict[str, GroupMemory] = {}
        self._removals, self._repacker = Removals(context, self._woken.set), Repacker(context)
        self._last_scan = self._clock.monotonic()
        self._halted: Stopwatch | None = None
        self._lookup = GroupLookup(context.provider, self._clock)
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
        observed = await self._observe()
        # 2. Abort the removals that no longer hold, and choose the nodes that scale-down looks at.
        scope = await self._scope_scale_down(observed, urgent)
        # 3. Build the engine's input, and learn templates from the nodes that are there.
        stale = self._removals.stale_taints(observed.cluster.nodes, observed.going)
        model = await asyncio.to_thread(self._build_model, observed, scope.rechecked | stale)
        # 4. Store each group's state. An unhealthy cluster halts the pass here.
        closed = await self._update_groups(observed, model)
        # 5. Take back scale-ups that have failed. That changes the sizes, so start again.
        if acting and any([await scale_up.repair(self._context, group) for group in observed.groups]):
            return True
        # 6. Ask the engine.
        request = self._request(observed, model, scope, closed)
        result = await asyncio.to_thread(self._decide, observed, model, request)
        if why := self._context.halt_reason():
            raise Halt(why)
        # 7. Scale up, and repack.
        before = _progress(observed.groups)
        decisions = await self._scale_up(result, observed) + await self._repack(result, observed)
        # 8. Scale down.
        cooldown = self._removals.cooling_down(observed.groups, self._options.delay_after_add)
        await self._scale_down(result, observed, model, scope, paused=bool(cooldown or decisions))
        # 9. Report.
        self.report.pods(model.waits | waits_of(result, model.node_groups, request), observed.cluster.pending)
        self.report.decided(decisions + _repairs(observed.groups) + self._scale_downs, result.warning_messages)
        self.report.passed(observed.groups, model.node_groups, self._removals, cooldown)
        # A provider that is busy, or throttles, is not asked again every second.
        return acting and (_progress(observed.groups) != before or self._removals.is_about_to_advance())

    async def _observe(self) -> _Observed:
        context, now = self._context, self._clock.now()
        declared = await context.store.read()
        if self._removals.active:
            await self._removals.abort_opted_out(declared)
        self._cache.apply()
        cluster = self._cache.cluster()
        going = {each.node for group in declared for each in group.status.deletions if each.outcome != "Ignored"}
        deleted = frozenset(going)
        try:
            listed = await context.provider.groups(cluster.nodes)
            going |= {m.node for each in listed for m in each.machines if m.node and (m.deleting or m.marked)}
        finally:
            await self._removals.remove_stale_taints(cluster.nodes, going)
        others = await find_other_autoscalers(context.client, self._settings.cluster_autoscaler_namespace, now)
        groups, unmatched = [], unmatched_nodes(listed, cluster.nodes, deleted)
        for provided, own in await self._pair(listed, declared):
            memory = self._memories.setdefault(provided.id, GroupMemory(self._clock))
            group = GroupState(own, provided, memory, self._settings, now)
            group.reconcile(cluster.nodes, unmatched)
            if own.metadata.uid or group.members:  # any other may be another cluster's
                await self._removals.spare(group)
            if not (own.metadata.uid or self._settings.dry_run):
                continue
            conflict = others.at_work_on(provided.id, (cluster.nodes[name] for name in group.members))
            group.blocked_reason = group.blocked_reason or ("" if self._settings.dry_run else conflict)
            if own.spec.scale_up:
                group.resolve_possible_members(await self._lookup.groups_of(group.possible_members))
                scale_up.note_failures(context, group)
            groups.append(group)
        self._memories = {group.provider_group.id: group.memory for group in groups}
        return _Observed(cluster, groups, [each for each in declared if not each.spec.provider_group], going)

    async def _pair(
        self, groups: Sequence[ProviderGroup], declared: Sequence[NodeGroup]
    ) -> list[tuple[ProviderGroup, NodeGroup]]:
        """Each of the provider's groups with its NodeGroup. A NodeGroup that has no partner is told why."""
        store, ids = self._context.store, {group.id for group in groups}
        claims, paired = Counter(each.spec.provider_group for each in declared), {}
        for each in declared:
            id = each.spec.provider_group
            if id in ids and claims[id] == 1:
                paired[id] = each
            elif id or each.name in store.faults:
                why = f"several NodeGroups name {id}" if id in ids else f"the provider has no group {id}"
                why = store.faults.get(each.name, why)
                if why != each.status.message:
                    self._context.announce(each, "InvalidNodeGroup", why, warning=True)
                await store.save(each.replace(status=each.status.replace(state="Blocked", message=why)))
        return [(group, paired.get(group.id) or store.implicit(group.id)) for group in groups]

    async def _scope_scale_down(self, observed: _Observed, urgent: bool) -> _ScaleDownScope:
        """`urgent`: pods have just become unschedulable, and should not wait for a scan of all nodes."""
        eligible = self._removals.eligible(observed.groups, observed.cluster.nodes)
        await self._removals.abort_invalid(eligible, observed.cluster.nodes)
        rechecked = self._removals.due_for_check()
        intervals = (self._clock.monotonic() - self._last_scan) / self._settings.scan_interval.total_seconds()
        scan = not rechecked and (not urgent or intervals > _MAX_INTERVALS_WITHOUT_SCAN)
        return _ScaleDownScope(eligible, rechecked, scan)

    def _build_model(self, observed: _Observed, rechecked: frozenset[str]) -> _Model:
        """Runs in a thread. Our taint is ignored on `rechecked`: no node is added in place of one that will be free."""
        cluster, settings = observed.cluster, self._settings
        options = dataclasses.replace(self._options, now=self._clock.now())
        unschedulable = [pod for pod in cluster.pending.values() if engine_input.is_unschedulable(pod)]
        waits = {}
        for pod in unschedulable:
            if (node := pod.status.nominated_node_name) in cluster.nodes:
                waits[pod.key] = Wait("Fits", f"the scheduler has nominated it for node {node}")
            elif self._repacker.is_evicting_for(pod):
                waits[pod.key] = Wait("Repacking", "other pods have been evicted for it")
            elif not engine_input.is_due(pod, settings.pod_delay, options.now):
                waits[pod.key] = Wait("Delayed", "it is too new to trigger a scale-up")
        pods = [pod for pod in unschedulable if pod.key not in waits]
        node_groups = engine_input.node_groups_of(
            cluster, observed.groups, options, pods=pods, unmanaged=observed.unmanaged, rechecked=rechecked
        )
        for group in observed.groups:
            template_cache.learn_template(group, node_groups, settings)
            template_cache.find_mismatches(group, unschedulable, node_groups, self._handle, settings)
        return _Model(node_groups, unready_nodes(node_groups), waits)

    async def _update_groups(self, observed: _Observed, model: _Model) -> dict[str, str]:
        """Returns the groups that must not scale up, each with the reason."""
        for group in observed.groups:
            scale_up.note_late_nodes(self._context, group, model.node_groups)
        halt = unhealthy_reason(observed.cluster.nodes, model.unready, self._settings)
        closed = {each.name: "it names no providerGroup" for each in observed.unmanaged}
        for group in observed.groups:
            if why := group.no_scale_up or halt or unhealthy_reason(group.members, model.unready, self._settings):
                closed[group.name] = why
            state, message = state_of(group, why, model.node_groups)
            if state == "Blocked" and message != group.status.message:
                self._context.announce(group.declared, "GroupBlocked", message, warning=True)
            group.update(state=state, message=message)
            await self._context.save(group)
        cluster_autoscaler_metrics.show_cluster(observed.groups, model.node_groups, model.unready)
        if halt:
            raise Halt(halt)
        return closed

    def _request(
        self, observed: _Observed, model: _Model, scope: _ScaleDownScope, closed: dict[str, str]
    ) -> ScaleRequest:
        changing = self._removals.active or model.node_groups.upcoming
        repackable = frozenset[str]() if changing else self._repacker.repackable(observed.groups)
        bound = observed.cluster.bound
        return ScaleRequest(
            closed=closed,
            template_mismatches=engine_input.template_mismatches(observed.groups),
            removable=self._removals.due_for_scan(scope.eligible, bound) if scope.scan else scope.rechecked,
            max_drains=None if scope.rechecked else _MAX_DRAINS_SIMULATED,
            repackable=repackable - {pod.status.nominated_node_name for pod in observed.cluster.pending.values()},
        )

    def _decide(self, observed: _Observed, model: _Model, request: ScaleRequest) -> Plan:
        """Runs in a thread."""
        result = decide(model.node_groups, self._handle, request)
        if not (result.scale_up and self._settings.balance_similar_groups):
            return result
        groups = [each for each in observed.groups if each.name not in request.closed]
        again = partial(decide, handle=self._handle, request=dataclasses.replace(request, removable=frozenset()))
        return balance(result, model.node_groups, groups, self._settings, again)

    async def _scale_up(self, result: Plan, observed: _Observed) -> list[dict[str, Any]]:
        context, decisions = self._context, []
        counts = {each.group: len(each.nodes) for each in result.scale_up}
        for group in observed.groups:
            lacking = group.declared.bounded_spec.min_size - group.size if self._settings.enforce_min_size else 0
            if (count := max(counts.get(group.name, 0), lacking)) > 0 and not group.no_scale_up:
                decisions.append({"action": "ScaleUp", "group": group.name, "count": count})
                if not self._settings.dry_run and await scale_up.increase_size(context, group, count):
                    message = f"pod triggered scale-up: {group.name} {group.size}->{group.unconfirmed_size}"
                    for pod in (each.pod for each in result.placements if each.group == group.name):
                        context.event(pod, "TriggeredScaleUp", message)
        return decisions

    async def _repack(self, result: Plan, observed: _Observed) -> list[dict[str, Any]]:
        if not result.repackings:
            return []
        first = result.repackings[0]
        if not self._settings.dry_run:
            await self._repacker.carry_out(first, observed.groups, observed.cluster.bound)
        pods = [move.placement.pod.key for move in first.moves]
        return [{"action": "Repack", "node": first.moves[0].origin, "pods": pods}]

    async def _scale_down(
        self, result: Plan, observed: _Observed, model: _Model, scope: _ScaleDownScope, *, paused: bool
    ) -> None:
        """`paused` keeps new removals from starting; those under way go on."""
        removals, candidates, nodes = self._removals, result.scale_down_candidates or [], observed.cluster.nodes
        if scope.rechecked:
            await removals.advance(candidates, scope.eligible, nodes, model.node_groups)
        elif scope.scan:
            self._last_scan = self._clock.monotonic()
            removals.note(candidates, scope.eligible, nodes)
            may_start = not (paused or removals.active)
            due = removals.unneeded_long_enough(candidates, scope.eligible, model.node_groups) if may_start else []
            self._scale_downs = [{"action": "ScaleDown", "group": each.group, "node": each.node} for each in due]
            for each in () if self._settings.dry_run else due:
                await removals.begin(each, scope.eligible[each.node], nodes[each.node])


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


def _progress(groups: Sequence[GroupState]) -> list[object]:
    return [(each.status.last_scale_up, each.status.back_off, each.status.last_repack) for each in groups]


def _repairs(groups: Sequence[GroupState]) -> list[dict[str, Any]]:
    return [
        {"action": "DeleteUnregistered", "group": group.name, "machine": machine.id}
        for group in groups
        for machine in shrink_rule.disposable(group)
    ]
