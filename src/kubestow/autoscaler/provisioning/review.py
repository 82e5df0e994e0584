"""What becomes of each open request in one pass. This runs in a thread, and changes nothing.

1. Bookings keep their room.
2. The unschedulable pods take theirs, as the scheduler will not wait.
3. The other requests, the oldest first, look for room on the nodes that are ready. One that may cause a scale-up and
   finds none goes on to the plan, as a gang.
"""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import timedelta

import numpy as np

from kubestow.api import provisioning_request as api
from kubestow.api.gang import Gang
from kubestow.api.pod import Pod
from kubestow.api.text import counted, some
from kubestow.autoscaler.provisioning import booking
from kubestow.autoscaler.provisioning.placeholders import OpenRequest, booked_on
from kubestow.engine.numa import Certainty
from kubestow.engine.scaling.down.scale_down import cordon_unusable_nodes
from kubestow.engine.scaling.groups.node_groups import NodeGroups
from kubestow.engine.scaling.groups.node_readiness import is_leaving
from kubestow.engine.scheduling.handle import Handle
from kubestow.engine.scheduling.placer import Placement, Placer

NOT_FOUND = "CapacityIsNotFound"
_LONGEST_WAIT = timedelta(days=7)


@dataclass(frozen=True)
class Verdict:
    """A condition to set."""

    type: str
    reason: str
    message: str
    status: bool = True
    details: dict[str, str] = field(default_factory=dict)


@dataclass
class Review:
    verdicts: dict[str, Verdict] = field(default_factory=dict)
    """By the request's key. A booking that goes on has none, nor has a request that is left to the plan."""
    booked: list[Pod] = field(default_factory=list)
    waiting: list[Pod] = field(default_factory=list)
    """The placeholders that need new nodes."""
    gangs: dict[str, Gang] = field(default_factory=dict)
    """By the key of each of those."""

    @property
    def pods(self) -> list[Pod]:
        return self.booked + self.waiting


def review(requests: Sequence[OpenRequest], node_groups: NodeGroups, handle: Handle, booking_time: timedelta) -> Review:
    if not requests:
        return Review()
    with handle.simulating(node_groups.snapshot_with_upcoming()):
        return _Reviewer(node_groups, handle, booking_time).run(requests)


class _Reviewer:
    def __init__(self, node_groups: NodeGroups, handle: Handle, booking_time: timedelta) -> None:
        self._node_groups, self._handle, self._booking_time = node_groups, handle, booking_time
        self._placer, self._review = Placer(handle, preempt=False, diagnose=False), Review()

    def run(self, requests: Sequence[OpenRequest]) -> Review:
        booked = [each for each in requests if each.stored.true(api.PROVISIONED)]
        verdicts = {each.stored.key: self._keep_booked(each) for each in booked}
        if others := [each for each in requests if each.stored.key not in verdicts]:
            self._placer.place_all(self._node_groups.cluster.pending.values())
            verdicts |= {each.stored.key: self._look_for_room(booking.without_consumed(each)) for each in others}
        return dataclasses.replace(self._review, verdicts={key: each for key, each in verdicts.items() if each})

    def _keep_booked(self, request: OpenRequest) -> Verdict | None:
        provisioned, nodes = request.stored.true(api.PROVISIONED), self._node_groups.cluster.nodes
        since = provisioned.last_transition_time if provisioned else None
        if why := request.invalid or request.incomplete:
            return Verdict(api.BOOKING_EXPIRED, "FailedToBookCapacity", why)
        if not (slots := booking.unconsumed(request)):
            return Verdict(api.BOOKING_EXPIRED, "CapacityBookingConsumed", "All of its pods have been scheduled")
        if not since or self._node_groups.options.now - since > self._booking_time:
            message = f"{counted(len(slots), 'pod')} did not use the booked room in time"
            return Verdict(api.BOOKING_EXPIRED, "CapacityReservationTimeExpired", message)
        with self._handle.snapshot.trial():
            cordon_unusable_nodes(self._node_groups, self._handle.snapshot)
            placements = [self._place_on(pod, node) for pod, node in slots]
            if request.consumers:
                placements = [each if each.node else self._place_on(each.pod, None) for each in placements]
        if not (request.consumers or all(each.node for each in placements)):  # it moves whole, to stay in one domain
            placements = self._on_ready_nodes(request.gang, request.pods)
        if all(each.node for each in placements):
            self._book(placements)
            return None
        if gone := sorted({node for _, node in slots if node and (node not in nodes or is_leaving(nodes[node]))}):
            return Verdict(api.CAPACITY_REVOKED, "NodesDeleted", f"Booked nodes have been deleted: {some(gone)}")
        return Verdict(api.BOOKING_EXPIRED, "FailedToBookCapacity", "The booked room is no longer free")

    def _place_on(self, pod: Pod, node: str | None) -> Placement:
        """With None, on any node."""
        snapshot, among = self._handle.snapshot, None
        if node is not None:
            if node not in snapshot.rows:
                return Placement(pod)
            among = np.arange(snapshot.size) == snapshot.rows[node]
        return self._placer.place(snapshot.pod_info(pod), among)

    def _look_for_room(self, request: OpenRequest) -> Verdict | None:
        stored, snapshot = request.stored, self._handle.snapshot
        created, gang = stored.metadata.creation_timestamp, request.gang
        if why := request.invalid or gang.invalid:
            return Verdict(api.FAILED, "FailedToCreatePods", why)
        if created and self._node_groups.options.now - created > _LONGEST_WAIT:
            return Verdict(api.FAILED, "Expired", f"No room was found in {_LONGEST_WAIT.days} days")
        if request.incomplete:
            return Verdict(api.PROVISIONED, "FailedToCreatePods", request.incomplete, status=False)
        if not request.pods:
            return Verdict(api.PROVISIONED, "CapacityIsFound", "All of its pods have been scheduled")
        placements = self._on_ready_nodes(gang, request.pods)
        if all(each.node for each in placements):
            self._book(placements)
            return _provisioned(request, placements)
        if stored.spec.provisioning_class_name == api.ATOMIC_SCALE_UP:
            self._review.waiting += request.pods
            self._review.gangs |= dict.fromkeys(gang.all_members, gang)
            with snapshot.trial():  # those of its nodes that have come are not for a later request
                placements = self._placer.place_gang(gang, request.pods)
            self._placer.place_all(booked_on(each.pod, each.node) for each in placements if each.node)
            return None
        why = next(filter(None, (each.message for each in placements)), "")
        if stored.spec.parameters.get("noRetry") == "true":
            return Verdict(api.FAILED, NOT_FOUND, why)
        return Verdict(api.PROVISIONED, NOT_FOUND, why, status=False)

    def _on_ready_nodes(self, gang: Gang, pods: Sequence[Pod]) -> list[Placement]:
        with self._handle.snapshot.trial():
            cordon_unusable_nodes(self._node_groups, self._handle.snapshot)
            return self._placer.place_gang(gang, pods)

    def _book(self, placements: Sequence[Placement]) -> None:
        pods = [booked_on(each.pod, each.node) for each in placements if each.node]
        self._placer.place_all(pods)
        self._review.booked += pods


def _provisioned(request: OpenRequest, placements: Sequence[Placement]) -> Verdict:
    nodes = {each.pod.key: each.node or "" for each in placements}
    message = f"Room for {counted(len(nodes), 'pod')} is booked on {some(sorted(set(nodes.values())))}"
    if any(each.certainty is not Certainty.EXACT for each in placements):
        message += "; whether the kubelets will admit them is not certain"
    return Verdict(api.PROVISIONED, "CapacityIsFound", message, details=booking.details_of(request, nodes))
