"""Evicting pods, and seeing where the scheduler puts their replacements."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kubestow.api import kinds
from kubestow.api.node import Node
from kubestow.api.pod import Pod
from kubestow.api.pod_traits import needs_rescheduling, replacement_pod
from kubestow.api.quantity import quantity
from kubestow.api.resources import PODS
from kubestow.api.taints import UNSCHEDULABLE, tolerated
from kubestow.engine.numa import Certainty
from kubestow.engine.scaling.down.drainability import DrainRules, UnremovableReason
from kubestow.engine.scaling.groups.autoscaler_state import with_deletion_taint
from kubestow.engine.scaling.options import ScalingOptions
from kubestow.engine.scaling.up.topology import required_spread
from kubestow.engine.scheduling.handle import Handle
from kubestow.engine.scheduling.placer import Placement, Placer
from kubestow.engine.snapshot import PodInfo, Snapshot
from kubestow.engine.snapshot.disruption_budgets import DisruptionBudgets
from kubestow.engine.snapshot.volumes import claims_of


@dataclass(frozen=True)
class Move:
    origin: str
    """The node that is drained. Other members of a gang may have run elsewhere."""
    placement: Placement
    waits_for_deletion: bool = False
    """The replacement fits only once the drained Nodes are deleted."""
    expendable: bool = False

    def unremovable_reason(self, options: ScalingOptions) -> UnremovableReason | None:
        """Why this move makes its node unremovable, if it does."""
        placement, key = self.placement, self.placement.pod.key
        if self.expendable:
            return None
        if placement.failure and self.waits_for_deletion:
            why = (
                "stays Pending until the Node is deleted, since a cordoned node still counts for spreading and affinity"
            )
            return UnremovableReason("NoPlaceToMovePods", f"pod {key} {why}: {placement.message}", key)
        if placement.failure:
            return UnremovableReason("NoPlaceToMovePods", f"pod {key} has nowhere to go: {placement.message}", key)
        if placement.certainty is not Certainty.EXACT and not options.allow_inexact:
            doubt = f"where the kubelet's verdict is {placement.certainty}; --allow-inexact accepts that"
            return UnremovableReason("PlaceNotExact", f"pod {key} would go to {placement.node}, {doubt}", key)
        return None


def evict(pod: PodInfo, snapshot: Snapshot) -> Pod:
    """Returns its replacement. The claims of its ephemeral volumes go with it."""
    if pod.spec.node_name:
        snapshot.tracker(DisruptionBudgets).evict(pod)
    else:  # it is itself a replacement, or only planned
        snapshot.remove_pod(pod.key)
    for volume, claim in claims_of(pod.pod, snapshot.cluster):
        if volume.ephemeral and claim:
            snapshot.put_object(kinds.PERSISTENT_VOLUME_CLAIM, claim.key, None)
    return replacement_pod(pod.pod)


class Drain(NamedTuple):
    names: Collection[str]
    pods: list[Pod]
    """The replacements that need a place."""
    expendable: list[Pod]
    origins: dict[str, str]
    """By a pod's key: the node that it is moved for."""


def start_drain(names: Collection[str], rules: DrainRules, snapshot: Snapshot, *, grouped: bool = False) -> Drain:
    """Evict the pods, and keep others off the nodes."""
    origins, replacements = {}, []
    for name in names:
        for pod in snapshot.node(name).pods:
            if needs_rescheduling(pod.pod) and pod.key not in origins:
                for member in found[1] if (found := rules.gang_of(pod)) else [pod]:  # a gang restarts whole
                    own = snapshot.at(snapshot.pod_rows[member.key]).name
                    origins[member.key] = own if own in names else name
                    replacements.append(evict(member, snapshot))
    for name in names if replacements else ():
        snapshot.set_node(without_room(_draining(snapshot.node(name).node, rules)))
    replacements = by_controller(replacements) if grouped else replacements
    needed = [pod for pod in replacements if not rules.is_expendable(pod)]
    return Drain(names, needed, list(filter(rules.is_expendable, replacements)), origins)


def by_controller(pods: Iterable[Pod]) -> list[Pod]:
    """Controllers act in no fixed order, and like pods in a row are placed fastest."""
    return sorted(pods, key=lambda pod: (pod.namespace, owner.name if (owner := pod.metadata.controller) else ""))


def simulate_removal(
    names: Collection[str], rules: DrainRules, handle: Handle, *, diagnose: bool = False, grouped: bool = False
) -> list[Move]:
    """Drain the nodes, place their pods on the others in queue order, and remove the nodes.

    The scheduler sees the replacements while the nodes are still there, each a spread domain with its DaemonSet pods.
    """
    drain = start_drain(names, rules, handle.snapshot, grouped=grouped)
    return finish_drain(drain, Placer(handle, preempt=False, diagnose=diagnose).place_all(drain.pods), rules, handle)


def finish_drain(drain: Drain, placements: list[Placement], rules: DrainRules, handle: Handle) -> list[Move]:
    """`placements` are those of the drain's `pods`, without preemption."""
    snapshot, (names, _, expendable, origins) = handle.snapshot, drain
    placements = _with_preemption(placements, rules, handle)
    for name in names:
        snapshot.remove_node(name)
    retried = {each.pod.key: each for each in _place([each.pod for each in placements if not each.node], rules, handle)}
    moves = []
    for each in placements:
        later = retried.get(each.pod.key)
        # A scale-up opens a zone for the pods that must be spread, so a scale-down must not close it again.
        outcome = later if later and rules.scale_down and not required_spread(each.pod) else each
        moves.append(Move(origins[each.pod.key], outcome, waits_for_deletion=bool(later and later.node)))
    return moves + [Move(origins[each.pod.key], each, expendable=True) for each in _place(expendable, rules, handle)]


def _place(pods: list[Pod], rules: DrainRules, handle: Handle) -> list[Placement]:
    return (
        _with_preemption(Placer(handle, preempt=False, diagnose=False).place_all(pods), rules, handle) if pods else []
    )


def _with_preemption(placements: list[Placement], rules: DrainRules, handle: Handle) -> list[Placement]:
    """Only expendable pods may be preempted."""
    snapshot = handle.snapshot
    for index, each in enumerate(placements):
        if not (each.node or each.gang) and rules.any_expendable and not rules.is_expendable(each.pod):
            snapshot.fork()
            preempting = Placer(handle, diagnose=False).place(snapshot.pod_info(each.pod))
            if preempting.node and all(map(rules.is_expendable, preempting.victims)):
                placements[index] = preempting
                snapshot.commit()
            else:
                snapshot.revert()
    return placements


def _draining(node: Node, rules: DrainRules) -> Node:
    """The node as the autoscaler or `kubectl drain` leaves it while its pods go."""
    if rules.scale_down:
        return with_deletion_taint(node)
    return node.replace(spec=node.spec.replace(unschedulable=True, taints=(*node.spec.taints, UNSCHEDULABLE)))


def without_room(node: Node) -> Node:
    """Allowing no pods also stops those that tolerate a cordon or a taint."""
    return node.replace(status=node.status.replace(allocatable={**node.allocatable, PODS: quantity(0)}))


def warn_of_moves(moves: Iterable[Move], rules: DrainRules, snapshot: Snapshot) -> None:
    """Where the pods of a drain that can be done do not go straight to their places."""
    for move in moves:
        pod = move.placement.pod
        if move.expendable and not move.placement.node:
            snapshot.warn("these expendable pods hold no node, and would stay Pending", pod.key)
        elif move.waits_for_deletion and rules.scale_down:
            why = "since a drained node still counts for spreading and affinity"
            snapshot.warn(f"these pods stay Pending until their Node is deleted, {why}", pod.key)
        elif not rules.scale_down and tolerated(UNSCHEDULABLE, pod.spec.tolerations):
            snapshot.warn("these pods tolerate a cordon, so they may return to the drained node", pod.key)
        for victim in move.placement.victims:
            snapshot.warn("moved pods would preempt these expendable pods", victim.key)


def stalled_drain(
    names: Sequence[str], late: Sequence[PodInfo], rules: DrainRules, handle: Handle
) -> UnremovableReason | None:
    """Why a drain would stop halfway, if the `late` pods must each wait for the earlier replacements of their budget.

    Those need a place while the nodes are still there, with the pods that are left.
    """
    snapshot, placer = handle.snapshot, Placer(handle, preempt=False, diagnose=False)
    budgets, waiting = snapshot.tracker(DisruptionBudgets), {pod.key for pod in late}
    stuck: dict[str, str] = {}
    with snapshot.trial():
        nodes = [snapshot.node(name) for name in names]
        going = [pod for node in nodes for pod in node.pods if needs_rescheduling(pod.pod) and pod.key not in waiting]
        for node in (each.node for each in nodes):
            snapshot.set_node(_draining(node, rules))
        for pod in late:
            healthy = {each.key for each in going if each.pod.ready}  # the budget has not counted on the others
            for each in placer.place_all([evict(each, snapshot) for each in going]):
                if (not each.node or each.node in names) and each.pod.key in healthy:
                    stuck |= {budget.key: each.pod.key for budget in budgets.covering(PodInfo(each.pod))}
            for budget in budgets.covering(pod):
                if first := stuck.get(budget.key):
                    why = f"must wait, by the disruption budget {budget.name}, for pod {first}"
                    return UnremovableReason(
                        "NoPlaceToMovePods", f"pod {pod.key} {why}, which has nowhere else to go", pod.key
                    )
            going = [pod]
    return None
