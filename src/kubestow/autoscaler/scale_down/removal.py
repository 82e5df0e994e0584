"""Scale-down. A node is unneeded for a time, tainted, checked again, drained, checked once more, and deleted.

Up to its deletion a removal lives only in memory. So a taint of ours on a node that has neither a removal nor a
recorded deletion is left over from a failure or a crash, and comes off.

It has the part of Cluster Autoscaler's core/scaledown/actuation/actuator.go and unneeded/nodes.go.
"""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta

from kubestow.api.node import Node
from kubestow.api.node_group import NodeGroup
from kubestow.api.pod import Pod
from kubestow.api.pod_traits import AUTOSCALER
from kubestow.autoscaler import cluster_autoscaler_metrics, metrics, shrink_rule
from kubestow.autoscaler.clocks import Durations, Stopwatch
from kubestow.autoscaler.context import AutoscalingContext, Halt
from kubestow.autoscaler.groups.group_state import GroupState
from kubestow.autoscaler.provider import Busy, ProviderError
from kubestow.autoscaler.scale_down.eviction import drain, remaining_pods
from kubestow.autoscaler.taints import OWNED, our_taint, taint, untaint
from kubestow.engine.scaling.down.scale_down import ScaleDownCandidate
from kubestow.engine.scaling.groups.node_groups import NodeGroups
from kubestow.engine.scaling.groups.node_readiness import is_ready
from kubestow.kube.errors import KubeError

log = logging.getLogger(__name__)

_DELAY_DELETION = f"delay-deletion.{AUTOSCALER}"
_LONGEST_DELAY = timedelta(minutes=2)
_CACHE_DELAY = timedelta(seconds=3)
_SIMULATED_REASONS = ("NoPlaceToMovePods", "PlaceNotExact")


@dataclass
class Removal:
    node: Node
    group: str
    machine: str
    occupied: bool
    watch: Stopwatch
    """Since the taint, and then since the end of the drain."""
    drain: asyncio.Task[None] | None = None

    @property
    def stage(self) -> str:
        return "tainted" if not self.drain else "drained" if self.drain.done() else "draining"


class Removals:
    def __init__(self, context: AutoscalingContext, wake: Callable[[], None]) -> None:
        self._context, self._settings, self._wake = context, context.settings, wake
        self.active: dict[str, Removal] = {}
        self.unneeded = Durations(self._context.clock)
        """By UID."""
        self.verdicts: dict[str, ScaleDownCandidate] = {}
        self._unremovable = Durations(self._context.clock)
        self._failed: Stopwatch | None = None
        self._deleted: Stopwatch | None = None

    def due_for_check(self) -> frozenset[str]:
        return frozenset(name for name, each in self.active.items() if each.stage != "draining")

    def is_about_to_advance(self) -> bool:
        soon = self._settings.delay_after_taint + _CACHE_DELAY
        return any(self.active[name].watch.elapsed < soon for name in self.due_for_check())

    def eligible(self, groups: Iterable[GroupState], nodes: Mapping[str, Node]) -> dict[str, GroupState]:
        """The nodes that may be removed at all. Two Nodes with one providerID are one machine with unseen pods."""
        ids = Counter(node.spec.provider_id for node in nodes.values() if node.spec.provider_id)
        return {
            name: group
            for group in groups
            if group.may_scale_down and not shrink_rule.group_refusal(group)
            for name, machine in group.members.items()
            if name not in group.leaving and not machine.no_removal and ids[nodes[name].spec.provider_id] <= 1
        }

    def due_for_scan(self, eligible: Iterable[str], bound: Mapping[str, Pod]) -> frozenset[str]:
        """Without those that a recent drain simulation found unremovable, for a pod that is still there."""

        def still_held(name: str) -> bool:
            pods = (bound.get(each.pod or "") for each in self.verdicts[name].holds)
            return any(pod and pod.spec.node_name == name and not pod.terminating for pod in pods)

        timeout = self._settings.recheck_unremovable
        recent = (name for name in eligible if name in self._unremovable and self._unremovable[name] < timeout)
        skipped = set(filter(still_held, recent))
        self._unremovable.update(skipped)
        return frozenset(eligible) - skipped - self.active.keys()

    def note(
        self, candidates: Sequence[ScaleDownCandidate], eligible: Collection[str], nodes: Mapping[str, Node]
    ) -> None:
        """Record the engine's verdicts on the nodes that were scanned."""
        skipped = {name: each for name, each in self.verdicts.items() if name in self._unremovable and name in eligible}
        self.verdicts = skipped | {each.node: each for each in candidates}
        self.unneeded.update(nodes[each.node].metadata.uid for each in candidates if not each.holds)
        self._unremovable.update(
            name
            for name, each in self.verdicts.items()
            if any(reason.reason in _SIMULATED_REASONS for reason in each.holds)
        )

    def cooling_down(self, groups: Iterable[GroupState], after_add: timedelta) -> str:
        if any(
            self._context.clock.now() - each.status.last_scale_up.time < after_add
            for each in groups
            if each.status.last_scale_up
        ):
            return "a scale-up was made a short while ago"
        if self._failed and self._failed.elapsed < self._settings.delay_after_failure:
            return "a scale-down failed a short while ago"
        if self._deleted and self._deleted.elapsed < self._settings.delay_after_delete:
            return "a node was deleted a short while ago"
        return ""

    def unneeded_long_enough(
        self,
        candidates: Sequence[ScaleDownCandidate],
        eligible: Mapping[str, GroupState],
        node_groups: NodeGroups,
        replaced: Collection[str] = (),
    ) -> list[ScaleDownCandidate]:
        """Those that have been unneeded for long enough or are `replaced`, as many as may go at once."""
        found = []
        for each in candidates:
            node, options = node_groups.cluster.nodes[each.node], eligible[each.node].options
            wait = options.unneeded_time if is_ready(node, node_groups.options) else options.unready_time
            wait *= each.node not in replaced
            if not each.holds and self.unneeded[node.metadata.uid] >= wait and eligible[each.node].is_settled:
                found.append(each)
        occupied = [each for each in found if each.moves][: self._settings.max_drains]
        return ([each for each in found if not each.moves] + occupied)[: self._settings.max_removals]

    async def begin(self, candidate: ScaleDownCandidate, group: GroupState, node: Node) -> None:
        self._context.guard()
        clock = self._context.clock
        removal = Removal(node, group.name, group.members[node.name].id, bool(candidate.moves), Stopwatch(clock))
        self.active[node.name] = removal
        try:
            await taint(self._context.client, node, clock.now())
        except KubeError as error:
            await self._abort(node.name, str(error))
            raise
        removal.watch = Stopwatch(clock)
        log.info("Tainted an unneeded node", extra={"node": node.name, "group": group.name})

    async def abort_opted_out(self, declared: Iterable[NodeGroup]) -> None:
        """An opt-out counts at once, also while the provider cannot be read."""
        opted_in = {each.name for each in declared if each.spec.scale_down}
        for name in [name for name, each in self.active.items() if each.group not in opted_in]:
            await self._abort(name, "its group has opted out")

    async def abort_invalid(self, eligible: Mapping[str, GroupState], nodes: Mapping[str, Node]) -> None:
        """Give up where the drain has failed, or the node or its group is no longer what it was."""
        for name, each in list(self.active.items()):
            group, node = eligible.get(name), nodes.get(name)
            if not (group and node) or (node.metadata.uid, group.members[name].id) != (
                each.node.metadata.uid,
                each.machine,
            ):
                await self._abort(name, "the node or its group has changed")
            elif each.drain and each.drain.done() and (error := each.drain.exception()):
                await self._abort(name, str(error))
            elif not our_taint(node) and (each.drain or each.watch.elapsed > self._settings.settle_time):
                await self._abort(name, "its taint has been taken off")

    async def advance(
        self,
        candidates: Sequence[ScaleDownCandidate],
        eligible: Mapping[str, GroupState],
        nodes: Mapping[str, Node],
        node_groups: NodeGroups,
    ) -> None:
        """Act on the engine's verdicts on the nodes that were due for a check."""
        drained: dict[GroupState, list[str]] = {}
        for each in candidates:
            removal, node = self.active[each.node], nodes[each.node]
            if each.holds:
                await self._abort(each.node, each.holds[0].detail)
            elif not removal.drain:
                if our_taint(node) and removal.watch.elapsed >= self._settings.delay_after_taint:
                    self._start_drain(removal, node_groups)
            elif removal.watch.elapsed > _LONGEST_DELAY or not _asks_for_delay(node):
                drained.setdefault(eligible[each.node], []).append(each.node)
        for group, names in drained.items():
            await self._delete(group, names)

    def _start_drain(self, removal: Removal, node_groups: NodeGroups) -> None:
        def ended(task: asyncio.Task[None]) -> None:
            removal.watch = Stopwatch(self._context.clock)
            self._wake()

        pods = (pod for pod in node_groups.cluster.bound.values() if pod.spec.node_name == removal.node.name)
        removal.drain = asyncio.create_task(drain(self._context, removal.node, {pod.metadata.uid: pod for pod in pods}))
        removal.drain.add_done_callback(ended)

    async def _delete(self, group: GroupState, names: list[str]) -> None:
        for name in names:
            if pods := await remaining_pods(self._context, self.active[name].node):
                await self._abort(name, f"pod {pods[0].key} has arrived")
        # From here on the record in the status decides about the taint.
        going = {name: self.active.pop(name) for name in names if name in self.active}
        try:
            if going:
                await self._context.delete(group, [group.members[name] for name in going])
        except Busy as error:
            self.active |= going
            for name in [name for name, each in going.items() if each.watch.elapsed > 2 * _LONGEST_DELAY]:
                await self._abort(name, str(error))
        except ProviderError as error:
            for each in going.values():
                self._note_failure(each, f"the provider did not delete it: {error}")
        else:
            for name, each in going.items():
                self._deleted = Stopwatch(self._context.clock)
                cause = "underutilized" if each.occupied else "empty"
                metrics.SCALED_DOWN.labels(group.name, cause).inc()
                cluster_autoscaler_metrics.scaled_down(group, cause)
                self._context.event(each.node, "ScaleDown", "deleted by the autoscaler")
                reason = "ScaleDown" if each.occupied else "ScaleDownEmpty"
                self._context.announce(group.declared, reason, f"Scale-down: node {name} removed")

    def forget_verdicts(self) -> None:
        self.unneeded.update(())
        self._unremovable.update(())
        self.verdicts = {}

    async def abort_all(self, why: str) -> None:
        for each in self.active.values():
            if each.drain:
                each.drain.cancel()
        for name in list(self.active):
            await self._abort(name, why)

    async def _abort(self, name: str, why: str) -> None:
        removal = self.active[name]
        if removal.drain:
            removal.drain.cancel()
            await asyncio.gather(removal.drain, return_exceptions=True)
        self._note_failure(removal, why)
        await self._untaint(removal.node)
        del self.active[name]

    def _note_failure(self, removal: Removal, why: str) -> None:
        self._failed = Stopwatch(self._context.clock)
        metrics.FAILED_SCALE_DOWNS.inc()
        self._context.announce(removal.node, "ScaleDownFailed", f"Scale-down given up: {why}", warning=True)

    def stale_taints(self, nodes: Mapping[str, Node], going: Collection[str]) -> frozenset[str]:
        """The nodes with our taint that are neither being removed nor `going` with their machines."""
        tainted = frozenset(name for name, node in nodes.items() if OWNED in node.metadata.annotations)
        return tainted.difference(self.active, going)

    async def remove_stale_taints(self, nodes: Mapping[str, Node], going: Collection[str]) -> None:
        for name in sorted(self.stale_taints(nodes, going)):
            try:
                self._context.guard()
            except Halt:
                return
            await self._untaint(nodes[name])

    async def spare(self, group: GroupState) -> None:
        """Undo what is left of deletions that never took effect."""
        for machine in group.staying:
            if machine.marked and not self._settings.dry_run:
                self._context.guard()
                try:
                    await self._context.provider.spare(group.provider_group, machine)
                except ProviderError as error:
                    log.warning("Cannot unmark a machine yet", extra={"machine": machine.id, "error": str(error)})

    async def _untaint(self, node: Node) -> None:
        try:
            await untaint(self._context.client, node)
        except KubeError as error:
            log.warning("Cannot take the taint off yet", extra={"node": node.name, "error": str(error)})


def _asks_for_delay(node: Node) -> bool:
    return any(key.startswith(_DELAY_DELETION) for key in node.metadata.annotations)
