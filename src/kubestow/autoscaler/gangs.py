"""Scale-ups for gangs: every group's part or none, and the nodes are given back if only some of them come.

The engine plans all of a gang's nodes or none. No provider can add them to several groups in one call.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime

from kubestow.api.cluster import Cluster
from kubestow.api.gangs.membership import gang_name
from kubestow.api.node_group import GangScaleUpRecord
from kubestow.api.pod import Pod
from kubestow.autoscaler.groups.group_state import GroupState
from kubestow.engine.plan.plan import Plan
from kubestow.engine.scaling.down.scale_down import ScaleDownCandidate

# A record covers the scale-ups of one provisioning time. Their nodes have a second to come, and a third to go.
_RECORD_PROVISION_TIMES = 3


def other_members(pods: Sequence[Pod], cluster: Cluster) -> list[Pod]:
    """The rest of these pods' gangs. A scheduler may mark only the member that it has tried."""
    names, keys = {gang_name(pod, cluster) for pod in pods} - {None}, {pod.key for pod in pods}
    return [
        pod
        for pod in (cluster.pending.values() if names else ())
        if pod.key not in keys and pod.status.nominated_node_name not in cluster.nodes
        if gang_name(pod, cluster) in names
    ]


class GangNodes:
    """The new nodes that a plan has for gangs. Those that are of no use without another group's are held back."""

    def __init__(self, plan: Plan, groups: Sequence[GroupState]) -> None:
        self._by_gang, self._by_group = defaultdict[str, set[str]](set), defaultdict[str, set[str]](set)
        for each in plan.placements:
            if each.gang and each.group and each.node:
                self._by_gang[str(each.gang)].add(each.node)
                self._by_group[each.group].add(each.node)
        self._held: set[str] = set()
        for group in groups:
            if group.is_in_doubt or group.no_scale_up:
                self.cannot_grow(group)

    def cannot_grow(self, group: GroupState) -> None:
        more = self._by_group[group.name]
        while more:
            self._held |= more
            more = {node for nodes in self._by_gang.values() if nodes & more for node in nodes} - self._held

    def held_back(self, group: GroupState) -> int:
        return len(self._by_group[group.name] & self._held)

    def record(self, group: GroupState, now: datetime) -> None:
        """In the status, which is stored before the provider is asked."""
        records, added = group.status.gang_scale_ups, self._by_group[group.name] - self._held
        known = {each.gang for each in records if now - each.time < group.options.provision_time}
        gangs = [gang for gang, nodes in self._by_gang.items() if nodes & added and gang not in known]
        group.update(gang_scale_ups=(*records, *(GangScaleUpRecord(gang, now) for gang in gangs)))


def forget_finished(groups: Sequence[GroupState], cluster: Cluster, now: datetime) -> None:
    """Drop the records of gangs that have started or gone, and old ones. Their nodes are left to scale-down."""
    recording = [group for group in groups if group.status.gang_scale_ups]
    waiting = {str(gang_name(pod, cluster)) for pod in cluster.pending.values()} if recording else set()
    for group in recording:
        oldest = now - _RECORD_PROVISION_TIMES * group.options.provision_time
        kept = (each for each in group.status.gang_scale_ups if each.gang in waiting and each.time > oldest)
        group.update(gang_scale_ups=tuple(kept))


def to_give_back(
    plan: Plan, groups: Sequence[GroupState], eligible: Mapping[str, GroupState]
) -> list[tuple[ScaleDownCandidate, str]]:
    """The empty nodes of gangs for which a scale-up has failed and no other will do, each with its gang."""
    failed = {
        each.gang
        for group in groups
        for each in group.status.gang_scale_ups
        if group.status.back_off and group.status.back_off.failed >= each.time
    }
    failed -= {str(each.gang) for each in plan.placements if each.node} if failed else set()
    empty = (each for each in (plan.scale_down_candidates or () if failed else ()) if not (each.holds or each.moves))
    return [
        (each, gang)
        for each in empty
        if eligible[each.node].is_settled and (gang := _added_for(each.node, eligible[each.node], failed))
    ]


def _added_for(node: str, group: GroupState, gangs: Collection[str]) -> str:
    created = group.nodes[node].metadata.creation_timestamp
    earlier = (each for each in group.status.gang_scale_ups if created and created >= each.time.replace(microsecond=0))
    return next((each.gang for each in earlier if each.gang in gangs), "")
