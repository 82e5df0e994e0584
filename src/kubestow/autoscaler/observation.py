"""The first step of a pass: reading the cluster, the NodeGroups and the provider's groups."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from kubestow.api.cluster import Cluster
from kubestow.api.node_group import NodeGroup
from kubestow.autoscaler import scale_up
from kubestow.autoscaler.context import AutoscalingContext
from kubestow.autoscaler.groups.group_state import GroupMemory, GroupState
from kubestow.autoscaler.groups.unmatched_nodes import GroupLookup, unmatched_nodes
from kubestow.autoscaler.other_autoscalers import find_other_autoscalers
from kubestow.autoscaler.provider import ProviderGroup
from kubestow.autoscaler.provisioning.placeholders import OpenRequest
from kubestow.autoscaler.provisioning.store import RequestStore
from kubestow.autoscaler.scale_down.removal import Removals
from kubestow.live import LiveCache


@dataclass
class Observed:
    """What a pass has read from the cluster and the provider."""

    cluster: Cluster
    groups: list[GroupState]
    unmanaged: list[NodeGroup]
    """NodeGroups without a provider. Their topology is still assumed for members that publish none."""
    going: set[str]
    """Nodes whose machines are being deleted, or may be."""
    requests: list[OpenRequest]


class Observer:
    def __init__(
        self, context: AutoscalingContext, cache: LiveCache, removals: Removals, requests: RequestStore
    ) -> None:
        self._context, self._settings, self._clock = context, context.settings, context.clock
        self._cache, self._removals, self._requests = cache, removals, requests
        self._memories: dict[str, GroupMemory] = {}
        self._lookup = GroupLookup(context.provider, context.clock)

    async def observe(self) -> Observed:
        context, now = self._context, self._clock.now()
        declared = await context.store.read()
        if self._removals.active:
            await self._removals.abort_opted_out(declared)
        self._cache.apply()
        cluster = self._cache.cluster()
        going = {each.node for group in declared for each in group.status.deletions if each.outcome != "Ignored"}
        deleted = frozenset(going)
        try:
            requests = await self._requests.read(cluster)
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
        return Observed(cluster, groups, [each for each in declared if not each.spec.provider_group], going, requests)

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
