"""What every step of the loop works with, like Cluster Autoscaler's AutoscalingContext."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from kubestow.api.meta import Object
from kubestow.api.node import Node
from kubestow.api.node_group import Deletion
from kubestow.api.pod import Pod
from kubestow.autoscaler import shrink_rule
from kubestow.autoscaler.clocks import Clock
from kubestow.autoscaler.groups.group_state import GroupState
from kubestow.autoscaler.groups.node_group_store import NODE_GROUPS, NodeGroupStore
from kubestow.autoscaler.provider import Busy, Machine, Provider
from kubestow.autoscaler.settings import AutoscalerSettings
from kubestow.kube.client import Client, decoder
from kubestow.kube.events import Recorder
from kubestow.kube.resources import NODES, PODS

log = logging.getLogger(__name__)


class Halt(Exception):
    """The autoscaler must not act for now."""


@dataclass
class AutoscalingContext:
    client: Client
    provider: Provider
    store: NodeGroupStore
    recorder: Recorder
    settings: AutoscalerSettings
    halt_reason: Callable[[], str]
    """Why this process must not act at this instant: a cache out of sync, or a lease that has run out."""
    clock: Clock

    def guard(self) -> None:
        """Raises Halt unless a change may be made. Called right before each one."""
        if why := "this is a dry run" if self.settings.dry_run else self.halt_reason():
            raise Halt(why)

    def event(self, about: Object, reason: str, message: str, *, warning: bool = False) -> None:
        if about.metadata.uid and not self.settings.dry_run:
            resource = PODS if isinstance(about, Pod) else NODES if isinstance(about, Node) else NODE_GROUPS
            self.recorder.record(resource, about.metadata, reason, message, warning=warning)

    def announce(self, about: Object, reason: str, message: str, *, warning: bool = False) -> None:
        """An event and a log line."""
        fields = {"reason": reason, "kind": type(about).__name__, "object": about.key}
        log.log(logging.WARNING if warning else logging.INFO, message, extra=fields, stacklevel=2)
        self.event(about, reason, message, warning=warning)

    async def save(self, group: GroupState) -> None:
        group.declared = await self.store.save(group.declared)

    async def delete(self, group: GroupState, machines: Sequence[Machine]) -> None:
        """The only way in which a machine is deleted. After a failure other than Busy, the record stays."""
        await self._permit(group, machines)
        before, size = group.status.deletions, group.provider_group.target_size - len(machines)
        records = tuple(Deletion(each.id, self.clock.now(), each.node or "", target_size=size) for each in machines)
        group.update(deletions=before + records)
        await self.save(group)
        self.guard()
        group.memory.expected_size = 0
        try:
            await self.provider.delete(group.provider_group, machines)
        except Busy:
            group.update(deletions=before)
            await self.save(group)
            raise
        group.update(deletions=before + tuple(each.replace(outcome="Accepted") for each in records))
        await self.save(group)

    async def withdraw(self, group: GroupState, count: int) -> None:
        """The only way in which requests that no machine has answered are taken back."""
        await self._permit(group, withdrawn=count)
        group.update(last_withdrawal=self.clock.now())
        await self.save(group)
        self.guard()
        group.memory.expected_size = 0
        await self.provider.resize(group.provider_group, -count)

    async def _permit(self, group: GroupState, machines: Sequence[Machine] = (), withdrawn: int = 0) -> None:
        """Raises Busy or Halt unless the group may shrink so."""
        if why := shrink_rule.refusal(group, machines, withdrawn):
            raise Busy(why)
        if withdrawn or not all(each.node or each.error for each in machines):
            # No taint keeps pods off a machine that has registered since the cache was read.
            names = {each.name for each in await self.client.list(NODES, decoder(Object))}
            if new := names - group.nodes.keys():
                raise Busy(f"node {min(new)} has just registered")
        self.guard()
