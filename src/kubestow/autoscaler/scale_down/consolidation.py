"""Replacing nodes by cheaper ones: one set at a time.

The nodes are stored in a NodeGroup's status, and then the new machines are asked for. Once no node is upcoming,
scale-down looks at the stored nodes alone, however full they are, and removes them as it would any other. So nothing is
evicted unless it fits on nodes that are ready, and a restart neither buys again nor takes the new nodes for unneeded.
"""

import asyncio
import dataclasses
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any

from kubestow.api.node_group import ReplacementRecord
from kubestow.api.text import some
from kubestow.autoscaler import scale_up
from kubestow.autoscaler.clocks import Stopwatch
from kubestow.autoscaler.context import AutoscalingContext
from kubestow.autoscaler.groups.group_state import GroupState
from kubestow.engine.plan.plan import plan
from kubestow.engine.scaling.groups.node_groups import NodeGroupInfo, NodeGroups
from kubestow.engine.scaling.request import ScaleRequest
from kubestow.engine.scheduling.handle import Handle

_MOST_NODES = 5
_TIME_TO_DRAIN = timedelta(hours=1)
"""Beyond the provisioning time."""

Eligible = Mapping[str, GroupState]


class Consolidator:
    def __init__(self, context: AutoscalingContext, handle: Handle) -> None:
        self._context, self._handle = context, handle
        self._looked: Stopwatch | None = None
        self._proposed: set[str] = set()

    def under_way(self, groups: Sequence[GroupState], eligible: Eligible) -> frozenset[str]:
        """The nodes whose replacements have been asked for, and that have yet to go."""
        limit = _TIME_TO_DRAIN + max((each.options.provision_time for each in groups), default=timedelta(0))
        return frozenset(
            name
            for record in self._records(groups, limit)
            for name in _remaining(record, eligible)
            if not record.given_up and eligible[name].declared.spec.consolidate
        )

    async def give_up(self, groups: Sequence[GroupState], node: str, why: str) -> None:
        """New nodes that got no pod are left to scale-down."""
        for group in groups:
            if (record := group.status.last_replacement) and node in record.nodes and not record.given_up:
                group.update(last_replacement=record.replace(given_up=True))
                await self._context.save(group)
                message = f"Gave up replacing {some(list(record.nodes))}: {why}"
                self._context.announce(group.declared, "ReplacementFailed", message, warning=True)

    async def look(
        self, groups: Sequence[GroupState], eligible: Eligible, node_groups: NodeGroups, request: ScaleRequest
    ) -> list[dict[str, Any]]:
        """Begin a replacement whose nodes were proposed one unneeded time ago too. Returns the decisions."""
        # A replacement that has failed would most likely fail again, at the cost of more machines.
        recent = self._records(groups, self._context.settings.back_off_reset)
        failed = {eligible[name].name for record in recent for name in _remaining(record, eligible)}
        names = frozenset(
            name for name, group in eligible.items() if group.declared.spec.consolidate and group.name not in failed
        )
        if not (names and all(each.is_settled for each in groups)):
            return []
        if self._looked and self._looked.elapsed < max(eligible[name].options.unneeded_time for name in names):
            return []
        closed = {
            each.name: "it cannot take part in a replacement"
            for each in groups
            if not (each.may_scale_down and _has_one_price(node_groups.groups[each.name], node_groups))
        }
        request = dataclasses.replace(
            request, closed={**closed, **request.closed}, removable=names, max_replaced=_MOST_NODES
        )
        result = await asyncio.to_thread(plan, node_groups, self._handle, request, with_consolidation=True)
        # The engine has judged the replacements together with the nodes that are unneeded, so those go first.
        any_unneeded = any(not each.holds for each in result.scale_down_candidates or ())
        nodes = sorted(name for each in ([] if any_unneeded else result.replacements or []) for name in each.remove)
        before, self._proposed, self._looked = self._proposed, set(nodes), Stopwatch(self._context.clock)
        if not (nodes and before.issuperset(nodes)):
            return []
        counts = Counter({each.group: len(each.nodes) for each in result.replacement_order})
        if not self._context.settings.dry_run:
            await self._begin(nodes, counts, eligible[nodes[0]], groups)
        return [{"action": "Replace", "nodes": nodes, "add": dict(counts)}]

    async def _begin(
        self, nodes: list[str], counts: Counter[str], owner: GroupState, groups: Sequence[GroupState]
    ) -> None:
        context, self._proposed = self._context, set()
        context.guard()
        owner.update(last_replacement=ReplacementRecord(context.clock.now(), tuple(nodes)))
        await context.save(owner)
        added = ", ".join(f"{count} of {name}" for name, count in counts.items()) or "free room on other nodes"
        context.announce(owner.declared, "ReplacingNodes", f"Replacing {some(nodes)} by {added}")
        for group in groups:
            if counts[group.name] and not await scale_up.increase_size(context, group, counts[group.name]):
                return

    def _records(self, groups: Sequence[GroupState], age: timedelta) -> list[ReplacementRecord]:
        records = filter(None, (each.status.last_replacement for each in groups))
        return [each for each in records if self._context.clock.now() - each.time < age]


def _remaining(record: ReplacementRecord, eligible: Eligible) -> list[str]:
    """A later node may have the name of one that has gone."""
    created = {
        name: eligible[name].nodes[name].metadata.creation_timestamp for name in record.nodes if name in eligible
    }
    return [name for name, time in created.items() if not time or time <= record.time]


def _has_one_price(group: NodeGroupInfo, node_groups: NodeGroups) -> bool:
    """The provider chooses among a group's instance types, and might launch what is being replaced."""
    launchable = [each.labels for each in group.launchables.all] if group.launchables else []
    labels = launchable or [each.empty.node.labels for each in group.templates.values()]
    return len({node_groups.price_in(group, each).hourly_cost for each in labels}) == 1
