"""A provider's group with its NodeGroup: which machines are registered, upcoming, overdue and being deleted.

It has the part of Cluster Autoscaler's clusterstate/clusterstate.go.
"""

import dataclasses
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from kubestow.api.node import Node
from kubestow.api.node_group import (
    BackOff,
    Deletion,
    NodeGroup,
    NodeGroupSpec,
    NodeGroupStatus,
    NodeTemplate,
    ProviderFacts,
)
from kubestow.autoscaler.clocks import Clock, Durations, Requests
from kubestow.autoscaler.groups.declaration import steady_template, with_facts
from kubestow.autoscaler.groups.unmatched_nodes import is_reporting, may_be_member, unmatched_nodes
from kubestow.autoscaler.provider import GroupOptions, Machine, ProviderGroup
from kubestow.autoscaler.settings import AutoscalerSettings
from kubestow.manifests.apiserver.validation import InvalidObject, check_amounts

# The engine makes up a node for each awaited machine. Kubernetes supports no more nodes than this.
_MOST_AWAITED = 5000


class GroupMemory:
    """What is kept of a group from one pass to the next, and may be lost in a restart."""

    def __init__(self, clock: Clock) -> None:
        self.unregistered, self.node_missing, self.requests = Durations(clock), Durations(clock), Requests(clock)
        self.observed_template, self.other_zone = Durations(clock), Durations(clock)
        self.registered: set[str] = set()
        self.possible_members: set[str] = set()
        self.replaced: set[str] = set()
        """Machines that are still listed, though their nodes are gone and others have taken their places."""
        self.size = 0
        self.renewed = 0
        """How many requests have been timed anew, because a possible member went, since the size last changed."""
        self.last_complete: datetime | None = None
        self.upcoming: set[str] = set()
        self.known_failures: set[str] = set()
        """The stuck machines that the group has backed off for."""
        self.known_unanswered = 0
        self.expected_size = 0
        """What the provider has agreed to, while the machines are upcoming."""


class GroupState:
    """Valid for one pass. Call `reconcile` first; `NodeGroupStore.save` stores the status."""

    def __init__(
        self,
        declared: NodeGroup,
        group: ProviderGroup,
        memory: GroupMemory,
        settings: AutoscalerSettings,
        now: datetime,
    ) -> None:
        self.declared, self.provider_group, self.memory = declared, group, memory
        self.name = declared.name
        self.options: GroupOptions = group.options or settings.defaults
        self.blocked_reason = (
            group.unusable
            or _size_conflict(declared.spec, group)
            or _template_error(declared.spec.template)
            or _template_error(group.template)
        )
        """Why the group is neither scaled up nor down."""
        self._settings, self._now = settings, now
        self.staying: list[Machine] = []
        self.members: dict[str, Machine] = {}
        """By node name."""
        self.leaving: set[str] = set()
        self.nodes: Mapping[str, Node] = {}
        """The cluster's."""
        self.unaccounted: set[str] = set()
        """Nodes that are known to be of the group, and that the provider does not list in it."""
        self.contested: set[str] = set()
        """Nodes that it lists in this group and in another."""
        self.possible_members: dict[str, Node] = {}
        """Nodes that no group lists, and that may be the ones that this group is short of."""
        self.size = group.target_size
        self.stuck: list[Machine] = []
        """Machines that have failed to start, or have never registered and are out of time."""
        self.unanswered = 0
        """How much of the target size has got no machine in time."""
        self.awaited = 0
        """Machines that have not registered, and still have time to."""

    def reconcile(self, nodes: Mapping[str, Node], unmatched: Mapping[str, Node] | None = None) -> None:
        """Match the provider's machines with the nodes, and bring the status and the memory up to date.

        `unmatched` is from `unmatched_nodes`. Without it, this group is taken to be the only one.
        """
        unmatched = unmatched_nodes([self.provider_group], nodes) if unmatched is None else unmatched
        self.contested = unmatched.keys() & {each.node for each in self.provider_group.machines}
        # A contested node stays where it was. And the pages of a list can overlap.
        foreign = self.contested.difference(self.status.provider.nodes if self.status.provider else ())
        machines = {each.id: each for each in self.provider_group.machines if each.node not in foreign}
        self.provider_group = group = dataclasses.replace(self.provider_group, machines=tuple(machines.values()))
        self.nodes, self._not_deleting = nodes, sum(not each.deleting for each in group.machines)
        self._review_records(nodes)
        asked = {each.machine for each in self.status.deletions if each.outcome != "Ignored"}
        self.staying = [each for each in group.machines if not each.deleting and each.id not in asked]
        self.members = {each.node: each for each in group.machines if each.node and each.node in nodes}
        self.leaving = self.members.keys() - {each.node for each in self.staying}
        self.size = max(group.target_size, self.unconfirmed_size or 0)
        self._account_for(unmatched)
        self.awaited = min(self._count_awaited(), _MOST_AWAITED)
        self._note_facts()

    def resolve_possible_members(self, groups: Mapping[str, str]) -> None:
        """Take the provider's word for which group each of these nodes is of."""
        own = {name for name in self.possible_members if groups.get(name) == self.provider_group.id}
        self.possible_members = {name: node for name, node in self.possible_members.items() if name not in groups}
        self.memory.possible_members -= groups.keys() - own
        if own:
            self.unaccounted |= own
            self._note_facts()

    @property
    def status(self) -> NodeGroupStatus:
        return self.declared.status

    def update(self, **changes: Any) -> None:
        self.declared = self.declared.replace(status=self.status.replace(**changes))

    @property
    def unconfirmed_size(self) -> int | None:
        return self.status.last_scale_up.unconfirmed_size if self.status.last_scale_up else None

    @property
    def headroom(self) -> int:
        return max(0, (self.declared.bounded_spec.max_size or 0) - self.size)

    @property
    def above_minimum(self) -> int:
        return max(0, min(self.provider_group.target_size, len(self.staying)) - self.declared.bounded_spec.min_size)

    @property
    def withdrawable(self) -> int:
        return max(0, min(self.unanswered, self.provider_group.target_size - self.declared.bounded_spec.min_size))

    @property
    def may_scale_down(self) -> bool:
        return self._settings.scale_down and self.declared.spec.scale_up and self.declared.spec.scale_down

    @property
    def no_scale_up(self) -> str:
        """Why the group must not scale up."""
        if not self.declared.spec.scale_up:
            return "the group has not opted in with a NodeGroup's spec.scaleUp"
        back_off = self.status.back_off
        if not self.blocked_reason and back_off and back_off.until > self._now:
            return f"in back-off until {back_off.until:%H:%M:%S} UTC: {back_off.reason}"
        return self.blocked_reason

    @property
    def is_in_doubt(self) -> bool:
        """Whether a call may yet change the target size. Another change would hide whether it has."""
        doubtful = {each.machine for each in self.status.deletions if each.outcome == "Unknown"}
        return self.unconfirmed_size is not None or any(
            each.id in doubtful and not each.deleting for each in self.provider_group.machines
        )

    @property
    def is_settled(self) -> bool:
        """Whether every earlier call has had its effect, so that none can lower the size twice."""
        withdrawn = self.status.last_withdrawal
        return (
            not self.is_in_doubt
            and not (withdrawn and self._now - withdrawn <= self._settings.settle_time)
            and len(self.staying) <= self.provider_group.target_size
        )

    def back_off(self, reason: str) -> None:
        settings, last, now = self._settings, self.status.back_off, self._now
        length = settings.first_back_off
        if last:
            length = (last.until - last.failed) * (2 if last.until <= now else 1)
        self.update(back_off=BackOff(now, now + min(length, settings.longest_back_off), reason))

    def _review_records(self, nodes: Mapping[str, Node]) -> None:
        machines = {each.id: each for each in self.provider_group.machines}
        unclaimed = (
            nodes.keys() - {each.node for each in self.provider_group.machines} if self.status.deletions else set()
        )
        # A short list may leave out a machine that is still ending. If it came back, it would be deleted twice.
        asked = {each.machine for each in self.status.deletions}
        others = sum(not each.deleting and each.id not in asked for each in machines.values())
        is_short = others < self.provider_group.target_size
        reviewed = (
            self._reviewed(each, machines.get(each.machine))
            for each in self.status.deletions
            if each.machine in machines
            or each.node in unclaimed
            or (is_short and self._now - each.time <= self.options.provision_time)
        )
        self.update(deletions=tuple(each for each in reviewed if each))
        if (last := self.status.last_scale_up) and last.unconfirmed_size is not None:
            shown = self.provider_group.target_size >= last.unconfirmed_size
            if shown or self._now - last.time > self._settings.settle_time:
                self.update(last_scale_up=last.replace(unconfirmed_size=None))
        if (back_off := self.status.back_off) and self._now > max(
            back_off.until, back_off.failed + self._settings.back_off_reset
        ):
            self.update(back_off=None)

    def _reviewed(self, deletion: Deletion, machine: Machine | None) -> Deletion | None:
        """Some providers list a machine as running to its end. Then only the lowered target shows that it is going."""
        lowered = deletion.target_size is not None and self.provider_group.target_size <= deletion.target_size
        if lowered and deletion.outcome == "Unknown":
            deletion = deletion.replace(outcome="Accepted")
        if not machine or machine.deleting or self._not_deleting > self.provider_group.target_size:
            return deletion
        age, settled = self._now - deletion.time, self._settings.settle_time
        if deletion.outcome == "Unknown":
            return deletion if age <= settled else None
        return deletion if age <= max(settled, self.options.provision_time) else deletion.replace(outcome="Ignored")

    def _account_for(self, unmatched: Mapping[str, Node]) -> None:
        before, nodes = self.status.provider or ProviderFacts(), self.nodes
        complete = len(self.members) - len(self.leaving) >= self.size and not self.contested
        deleted = {each.node for each in self.status.deletions}
        unlisted = ({*before.nodes, *before.unaccounted} & nodes.keys()) - self.members.keys() - deleted
        if complete:
            self.memory.last_complete = self._now
            unlisted = {name for name in unlisted if name in unmatched and is_reporting(nodes[name])}
        self.unaccounted = unlisted
        if not complete:
            self.update(last_complete=self.memory.last_complete or self.status.last_complete)
        if not complete or len(self.staying) > len(self.members):
            self.possible_members = {
                name: node
                for name, node in unmatched.items()
                if name not in unlisted and name not in deleted and name not in self.contested
                if may_be_member(node, self.declared, self.status.last_complete)
            }

    def _count_awaited(self) -> int:
        memory, group, timeout = self.memory, self.provider_group, self.options.provision_time
        unlisted = {name for name in self.unaccounted if is_reporting(self.nodes[name])}
        registered = (self.members.keys() - self.leaving) | unlisted
        unregistered = [each for each in self.staying if each.node not in self.members]
        memory.unregistered.update(each.id for each in unregistered if not each.node)
        memory.node_missing.update(each.id for each in unregistered if each.node)
        # A machine whose node is missing is ahead of our cache, is being replaced, or has lost the node for good.
        missing = [each.id for each in unregistered if each.node and memory.node_missing[each.id] > timeout]
        # Beyond the size, it has been replaced. That stays so when its replacement fails and is deleted.
        missing.sort(key=lambda each: each not in memory.replaced)
        replaced = max(len(self.staying) - self.size, len(memory.replaced.intersection(missing)))
        memory.replaced, lost = set(missing[:replaced]), len(missing[replaced:])
        starting = [each for each in unregistered if not each.node]
        starting.sort(key=lambda each: (not each.error, -memory.unregistered[each.id]))
        late = sum(bool(each.error) or memory.unregistered[each.id] > timeout for each in starting)
        waiting = max(0, self.size - len(registered) - lost)
        # A request that was taken back must not pass its age on to a node that is lost before the next pass.
        # Nor must one whose node came and went between two passes.
        named = registered | {each.node for each in unregistered if each.node}
        answered = len(named - memory.registered) + max(0, memory.size - self.size)
        memory.requests.update(waiting, answered + self._count_renewed(waiting))
        memory.registered, memory.size = named, self.size
        # A cloud may replace its failed machines for ever, each in time. Then only the request grows old.
        overdue = max(0, memory.requests.older_than(timeout) - late)
        without_machine = max(0, self.size - len(self.staying) - len(unlisted))
        unanswered = max(0, group.target_size - self._not_deleting - len(unlisted))
        self.unanswered = unanswered if group.error else min(overdue, unanswered)
        self.stuck = starting[: late + max(0, overdue - without_machine)]
        return max(0, waiting - late - max(overdue, self.unanswered))

    def _count_renewed(self, waiting: int) -> int:
        """A possible member that is lost may have answered a request, and its replacement then needs time of its own.

        Each request gets that once, or other nodes that come and go would keep it from ever running out of time.
        """
        memory = self.memory
        if not waiting or memory.size != self.size:
            memory.renewed = 0
        gone = sum(name not in self.nodes or not is_reporting(self.nodes[name]) for name in memory.possible_members)
        possible = self.possible_members.keys() | self.contested.difference(self.members)
        memory.possible_members = {name for name in possible if is_reporting(self.nodes[name])}
        count = max(0, min(gone, waiting - memory.renewed))
        memory.renewed += count
        return count

    def _note_facts(self) -> None:
        group = self.provider_group
        facts = ProviderFacts(
            min_size=max(0, group.min_size),
            max_size=max(0, group.max_size),
            target_size=max(0, group.target_size),
            template=steady_template(group, self.status.provider, self.memory.other_zone),
            revision=group.revision,
            revision_details=group.revision_details,
            nodes=tuple(sorted(self.members)),
            unaccounted=tuple(sorted(self.unaccounted)),
            awaited=self.awaited,
        )
        self.declared = with_facts(self.declared, facts, self._now)


def _size_conflict(spec: NodeGroupSpec, group: ProviderGroup) -> str:
    """Acting on either limit would break the other."""
    if spec.min_size > group.max_size:
        return f"spec.minSize is above the provider's maximum of {group.max_size}"
    if spec.max_size is not None and spec.max_size < group.min_size:
        return f"spec.maxSize is below the provider's minimum of {group.min_size}"
    return ""


def _template_error(template: NodeTemplate | None) -> str:
    try:
        if template and template.node:
            check_amounts(template.node.status.capacity, "the template's capacity")
            check_amounts(template.node.status.allocatable, "the template's allocatable")
    except InvalidObject as error:
        return str(error)
    return ""
