"""What every step of the loop works with."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from kubestow.api.meta import Object
from kubestow.api.node import Node
from kubestow.api.node_group import Deletion
from kubestow.api.pod import Pod
from kubestow.autoscaler.groups.group_state import GroupState
from kubestow.autoscaler.groups.node_group_store import NODE_GROUPS, NodeGroupStore
from kubestow.autoscaler.provider import Busy, Machine, Provider
from kubestow.autoscaler.settings import Settings
from kubestow.kube.client import Client
from kubestow.kube.events import Recorder
from kubestow.kube.resources import NODES, PODS

log = logging.getLogger(__name__)


class Halt(Exception):
    """Nothing may be done for now."""


def now() -> datetime:
    return datetime.now(UTC)


@dataclass
class AutoscalingContext:
    client: Client
    provider: Provider
    registry: NodeGroupStore
    recorder: Recorder
    settings: Settings
    objection: Callable[[], str]
    """Why this process must not act at this instant: a cache out of sync, or a lease that has run out."""

    def guard(self) -> None:
        """Called last thing before each change."""
        if why := "this is a dry run" if self.settings.dry_run else self.objection():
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

    async def save(self, pool: GroupState) -> None:
        pool.declared = await self.registry.save(pool.declared)

    async def delete(self, pool: GroupState, machines: Sequence[Machine]) -> None:
        """The only way in which a machine is deleted. After a failure other than Busy, the record stays."""
        if why := pool.no_deletion:
            raise Busy(why)
        if not pool.is_at_rest:
            raise Busy("an earlier change to the group has yet to show")
        if len(machines) > pool.above_minimum:
            raise Busy("the group would fall below its minimum size")
        self.guard()
        before = pool.status.deletions
        records = tuple(Deletion(each.id, now(), each.node or "") for each in machines)
        pool.update(deletions=before + records)
        await self.save(pool)
        self.guard()
        pool.memory.expected_size = 0
        try:
            await self.provider.delete(pool.group, machines)
        except Busy:
            pool.update(deletions=before)
            await self.save(pool)
            raise
        pool.update(deletions=before + tuple(each.replace(outcome="Accepted") for each in records))
        await self.save(pool)
