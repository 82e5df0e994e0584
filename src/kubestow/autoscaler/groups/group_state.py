"""A provider's group with its NodeGroup: which machines are registered, upcoming, overdue and being deleted.

It has the part of Cluster Autoscaler's clusterstate/clusterstate.go.
"""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from kubestow.api.node import Node
from kubestow.api.node_group import (
    BackOff,
    Declaration,
    Deletion,
    NodeGroup,
    NodeGroupSpec,
    NodeGroupStatus,
    NodeTemplate,
    ProviderFacts,
)
from kubestow.autoscaler.clocks import Clock, Durations
from kubestow.autoscaler.provider import GroupOptions, Machine, ProviderGroup
from kubestow.autoscaler.settings import AutoscalerSettings
from kubestow.manifests.apiserver.validation import InvalidObject, check_amounts


class GroupMemory:
    """What is kept of a group from one pass to the next, and may be lost in a restart."""

    def __init__(self, clock: Clock) -> None:
        self.unregistered, self.missing, self.observed_template = Durations(clock), Durations(clock), Durations(clock)
        self.upcoming: set[str] = set()
        self.known_failures: set[str] = set()
        """The failures that the group has backed off for."""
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
        self._not_deleting = sum(not each.deleting for each in group.machines)
        self.staying: list[Machine] = []
        self.members: dict[str, Machine] = {}
        """By node name."""
        self.leaving: set[str] = set()
        self.size = group.target_size
        self.stuck: list[Machine] = []
        """Machines that have failed to start, or have never registered and are out of time."""
        self.unanswered = 0
        """How much of the target size has got no machine in time."""
        self.awaited = 0
        """Machines that have not registered, and still have time to."""

    def reconcile(self, nodes: Mapping[str, Node]) -> None:
        """Match the provider's machines with the nodes, and bring the status and the memory up to date."""
        group = self.provider_group
        self._review_records(nodes)
        asked = {each.machine for each in self.status.deletions if each.outcome != "Ignored"}
        self.staying = [each for each in group.machines if not each.deleting and each.id not in asked]
        self.members = {each.node: each for each in group.machines if each.node and each.node in nodes}
        self.leaving = self.members.keys() - {each.node for each in self.staying}
        self.size = max(group.target_size, self.unconfirmed_size or 0)
        self.awaited = self._count_awaited()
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
    def no_scale_up(self) -> str:
        """Why the group must not scale up."""
        if not self.declared.spec.scale_up:
            return "the group has not opted in with a NodeGroup's spec.scaleUp"
        back_off = self.status.back_off
        if not self.blocked_reason and back_off and back_off.until > self._now:
            return f"in back-off until {back_off.until:%H:%M:%S} UTC: {back_off.reason}"
        return self.blocked_reason

    @property
    def no_deletion(self) -> str:
        """Why no machine may be deleted here, not even one that is stuck."""
        if ignored := next((each for each in self.status.deletions if each.outcome == "Ignored"), None):
            return f"the provider agreed to delete {ignored.machine}, and did not"
        return self.blocked_reason or self.provider_group.no_removal

    @property
    def disposable(self) -> list[Machine]:
        """The stuck machines that may be deleted."""
        return self.stuck[: self.above_minimum] if self.declared.spec.scale_up and not self.no_deletion else []

    @property
    def is_settled(self) -> bool:
        """Whether every earlier call has had its effect, so that a deletion cannot lower the size twice."""
        doubtful = {each.machine for each in self.status.deletions if each.outcome == "Unknown"}
        return (
            self.unconfirmed_size is None
            and not any(each.id in doubtful and not each.deleting for each in self.provider_group.machines)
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
        reviewed = (
            self._reviewed(each, machines[each.machine]) if each.machine in machines else each
            for each in self.status.deletions
            if each.machine in machines or each.node in unclaimed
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

    def _reviewed(self, deletion: Deletion, machine: Machine) -> Deletion | None:
        """Some providers list a machine as running to its end. Then only the lowered target shows that it is going."""
        if machine.deleting or self._not_deleting > self.provider_group.target_size:
            return deletion
        age, settled = self._now - deletion.time, self._settings.settle_time
        if deletion.outcome == "Unknown":
            return deletion if age <= settled else None
        return deletion if age <= max(settled, self.options.provision_time) else deletion.replace(outcome="Ignored")

    def _count_awaited(self) -> int:
        memory, timeout = self.memory, self.options.provision_time
        unregistered = [each for each in self.staying if each.node not in self.members]
        memory.unregistered.update(each.id for each in unregistered)
        # A machine whose node is missing is ahead of our cache for a moment, or has lost the node for good.
        limits = {each.id: min(timeout, self._settings.settle_time) if each.node else timeout for each in unregistered}
        late = [each for each in unregistered if each.error or memory.unregistered[each.id] > limits[each.id]]
        self.stuck = [each for each in late if not each.node]
        # Each unit of the target size has its own clock, so that a new request does not inherit an old one's age.
        units = range(len(self.staying), self.size)
        memory.missing.update(units)
        overdue = sum(memory.missing[unit] > timeout for unit in units)
        self.unanswered = max(0, min(overdue, self.provider_group.target_size - self._not_deleting))
        surplus = max(0, len(self.staying) - self.size)
        return max(0, len(unregistered) - len(late) - surplus) + len(units) - overdue

    def _note_facts(self) -> None:
        group, before = self.provider_group, self.status.provider
        facts = ProviderFacts(
            min_size=max(0, group.min_size),
            max_size=max(0, group.max_size),
            target_size=max(0, group.target_size),
            template=group.template or (before.template if before else NodeTemplate()),
            revision=group.revision,
            nodes=tuple(sorted(self.members)),
            awaited=self.awaited,
        )
        self.update(provider=facts)
        declaration, digest = self.status.declaration, self.declared.declared_digest
        if not declaration or declaration.digest != digest:
            self.update(declaration=Declaration(digest, self._now if declaration else None), learned=None, misfits=())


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
