"""Scale-down. A node is unneeded for a time, tainted, checked again, drained, checked once more, and deleted.

Up to its deletion a removal lives only in memory. So a taint of ours on a node that has neither a removal nor a
recorded deletion is left over from a failure or a crash, and comes off.
"""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta

from kubestow.api.node import Node
from kubestow.api.pod_traits import AUTOSCALER
from kubestow.autoscaler import metrics
from kubestow.autoscaler.clocks import Durations, Stopwatch
from kubestow.autoscaler.context import AutoscalingContext, Halt, now
from kubestow.autoscaler.groups.group_state import GroupState
from kubestow.autoscaler.provider import Busy, ProviderError
from kubestow.autoscaler.scale_down.eviction import drain, tenants
from kubestow.autoscaler.scale_down.taints import OWNED, our_taint, taint, untaint
from kubestow.engine.scaling.down.scale_down import ScaleDownCandidate
from kubestow.engine.scaling.groups.node_groups import NodeGroups
from kubestow.engine.scaling.groups.node_readiness import is_ready
from kubestow.kube.errors import KubeError

log = logging.getLogger(__name__)

_DELAY_DELETION = f"delay-deletion.{AUTOSCALER}"
_LONGEST_DELAY = timedelta(minutes=2)
_COSTLY_HOLDS = ("NoPlaceToMovePods", "PlaceNotExact")


@dataclass
class Removal:
    node: Node
    machine: str
    occupied: bool
    watch: Stopwatch = field(default_factory=Stopwatch)
    """Since the taint, and then since the end of the drain."""
    drain: asyncio.Task[None] | None = None

    @property
    def stage(self) -> str:
        return "tainted" if not self.drain else "drained" if self.drain.done() else "draining"


class Removals:
    def __init__(self, context: AutoscalingContext, wake: Callable[[], None]) -> None:
        self._context, self._settings, self._wake = context, context.settings, wake
        self.active: dict[str, Removal] = {}
        self.unneeded = Durations()
        """By UID."""
        self.verdicts: dict[str, ScaleDownCandidate] = {}
        self._unremovable = Durations()
        self._failed: Stopwatch | None = None
        self._deleted: Stopwatch | None = None

    def due_for_check(self) -> frozenset[str]:
        return frozenset(name for name, each in self.active.items() if each.stage != "draining")

    def eligible(self, pools: Iterable[GroupState], nodes: Mapping[str, Node]) -> dict[str, GroupState]:
        """The nodes that may be removed at all. Two Nodes with one providerID are one machine with unseen pods."""
        ids = Counter(node.spec.provider_id for node in nodes.values() if node.spec.provider_id)
        return {
            name: pool
            for pool in pools
            if self._settings.scale_down and pool.declared.spec.scale_up and pool.declared.spec.scale_down
            if not pool.no_deletion
            for name in pool.members
            if name not in pool.leaving and ids[nodes[name].spec.provider_id] <= 1
        }

    def worth_a_look(self, eligible: Iterable[str]) -> frozenset[str]:
        patience = self._settings.recheck_unremovable
        resting = {name for name in eligible if name in self._unremovable and self._unremovable[name] < patience}
        self._unremovable.update(resting)
        return frozenset(eligible) - resting - self.active.keys()

    def note(
        self, departures: Sequence[ScaleDownCandidate], eligible: Collection[str], nodes: Mapping[str, Node]
    ) -> None:
        """Take in the engine's verdicts on all nodes that were worth a look."""
        resting = {name: each for name, each in self.verdicts.items() if name in self._unremovable and name in eligible}
        self.verdicts = resting | {each.node: each for each in departures}
        self.unneeded.update(nodes[each.node].metadata.uid for each in departures if not each.holds)
        self._unremovable.update(
            name for name, each in self.verdicts.items() if any(hold.reason in _COSTLY_HOLDS for hold in each.holds)
        )

    def cooling_down(self, pools: Iterable[GroupState], after_add: timedelta) -> str:
        if any(now() - each.status.last_scale_up.time < after_add for each in pools if each.status.last_scale_up):
            return "a scale-up was made a short while ago"
        if self._failed and self._failed.elapsed < self._settings.delay_after_failure:
            return "a scale-down failed a short while ago"
        if self._deleted and self._deleted.elapsed < self._settings.delay_after_delete:
            return "a node was deleted a short while ago"
        return ""

    def unneeded_long_enough(
        self, departures: Sequence[ScaleDownCandidate], eligible: Mapping[str, GroupState], fleet: NodeGroups
    ) -> list[ScaleDownCandidate]:
        """Those that have been unneeded for long enough, as many as may go at once."""
        found = []
        for each in departures:
            node, options = fleet.cluster.nodes[each.node], eligible[each.node].options
            wait = options.unneeded_time if is_ready(node, fleet.options) else options.unready_time
            if not each.holds and self.unneeded[node.metadata.uid] >= wait and eligible[each.node].is_at_rest:
                found.append(each)
        occupied = [each for each in found if each.moves][: self._settings.max_drains]
        return ([each for each in found if not each.moves] + occupied)[: self._settings.max_removals]

    async def begin(self, departure: ScaleDownCandidate, pool: GroupState, node: Node) -> None:
        self._context.guard()
        removal = self.active[node.name] = Removal(node, pool.members[node.name].id, bool(departure.moves))
        await taint(self._context.client, node)
        removal.watch = Stopwatch()
        log.info("Tainted an unneeded node", extra={"node": node.name, "group": pool.name})

    async def drop_lapsed(self, eligible: Mapping[str, GroupState], nodes: Mapping[str, Node]) -> None:
        """Give up where the drain has failed, or the node or its group is no longer what it was."""
        for name, each in list(self.active.items()):
            pool, node = eligible.get(name), nodes.get(name)
            if not (pool and node) or (node.metadata.uid, pool.members[name].id) != (
                each.node.metadata.uid,
                each.machine,
            ):
                await self._give_up(name, "the node or its group has changed")
            elif each.drain and each.drain.done() and (error := each.drain.exception()):
                await self._give_up(name, str(error))
            elif not our_taint(node) and (each.drain or each.watch.elapsed > self._settings.settle_time):
                await self._give_up(name, "its taint has been taken off")

    async def advance(
        self,
        departures: Sequence[ScaleDownCandidate],
        eligible: Mapping[str, GroupState],
        nodes: Mapping[str, Node],
        fleet: NodeGroups,
    ) -> None:
        """Act on the engine's verdicts on the nodes that were due for a check."""
        drained: dict[GroupState, list[str]] = {}
        for each in departures:
            removal, node = self.active[each.node], nodes[each.node]
            if each.holds:
                await self._give_up(each.node, each.holds[0].detail)
            elif not removal.drain:
                if our_taint(node) and removal.watch.elapsed >= self._settings.delay_after_taint:
                    self._start_drain(removal, fleet)
            elif removal.watch.elapsed > _LONGEST_DELAY or not _asks_for_delay(node):
                drained.setdefault(eligible[each.node], []).append(each.node)
        for pool, names in drained.items():
            await self._delete(pool, names)

    def _start_drain(self, removal: Removal, fleet: NodeGroups) -> None:
        def ended(task: asyncio.Task[None]) -> None:
            removal.watch = Stopwatch()
            self._wake()

        pods = (pod for pod in fleet.cluster.bound.values() if pod.spec.node_name == removal.node.name)
        removal.drain = asyncio.create_task(drain(self._context, removal.node, {pod.metadata.uid: pod for pod in pods}))
        removal.drain.add_done_callback(ended)

    async def _delete(self, pool: GroupState, names: list[str]) -> None:
        for name in names:
            if pods := await tenants(self._context, self.active[name].node):
                await self._give_up(name, f"pod {pods[0].key} has arrived")
        # From here on the record in the status decides about the taint.
        going = {name: self.active.pop(name) for name in names if name in self.active}
        try:
            if going:
                await self._context.delete(pool, [pool.members[name] for name in going])
        except Busy as error:
            self.active |= going
            for name in [name for name, each in going.items() if each.watch.elapsed > 2 * _LONGEST_DELAY]:
                await self._give_up(name, str(error))
        except ProviderError as error:
            for each in going.values():
                self._note_failure(each, f"the provider did not delete it: {error}")
        else:
            for name, each in going.items():
                self._deleted = Stopwatch()
                metrics.SCALED_DOWN.labels(pool.name, "underutilized" if each.occupied else "empty").inc()
                self._context.event(each.node, "ScaleDown", "deleted by the autoscaler")
                reason = "ScaleDown" if each.occupied else "ScaleDownEmpty"
                self._context.announce(pool.declared, reason, f"Scale-down: node {name} removed")

    async def halt(self, why: str) -> None:
        self.unneeded.update(())
        self.verdicts = {}
        for each in self.active.values():
            if each.drain:
                each.drain.cancel()
        for name in list(self.active):
            await self._give_up(name, why)

    async def _give_up(self, name: str, why: str) -> None:
        removal = self.active[name]
        if removal.drain:
            removal.drain.cancel()
            await asyncio.gather(removal.drain, return_exceptions=True)
        self._note_failure(removal, why)
        await self._untaint(removal.node)
        del self.active[name]

    def _note_failure(self, removal: Removal, why: str) -> None:
        self._failed = Stopwatch()
        metrics.FAILED_SCALE_DOWNS.inc()
        self._context.announce(removal.node, "ScaleDownFailed", f"Scale-down given up: {why}", warning=True)

    async def tidy(self, nodes: Mapping[str, Node], going: Collection[str]) -> None:
        """Take our taint off every node that is neither being removed nor `going` with its machine."""
        for name, node in nodes.items():
            if OWNED in node.metadata.annotations and name not in self.active and name not in going:
                try:
                    self._context.guard()
                except Halt:
                    return
                await self._untaint(node)

    async def spare(self, pool: GroupState) -> None:
        """Undo what is left of deletions that never took effect."""
        for machine in pool.staying:
            if machine.marked and not self._settings.dry_run:
                self._context.guard()
                try:
                    await self._context.provider.spare(pool.group, machine)
                except ProviderError as error:
                    log.warning("Cannot unmark a machine yet", extra={"machine": machine.id, "error": str(error)})

    async def _untaint(self, node: Node) -> None:
        try:
            await untaint(self._context.client, node)
        except KubeError as error:
            log.warning("Cannot take the taint off yet", extra={"node": node.name, "error": str(error)})


def _asks_for_delay(node: Node) -> bool:
    return any(key.startswith(_DELAY_DELETION) for key in node.metadata.annotations)
