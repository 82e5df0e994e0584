"""Evicting pods, and seeing where the scheduler puts their replacements."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from kubestow.api import kinds
from kubestow.api.pod import Pod
from kubestow.api.pod_traits import needs_rescheduling, replacement_pod
from kubestow.engine.numa import Certainty
from kubestow.engine.scaling.down.drainability import UnremovableReason
from kubestow.engine.scaling.groups.autoscaler_state import with_deletion_taint
from kubestow.engine.scaling.options import ScalingOptions
from kubestow.engine.scheduling.handle import Handle
from kubestow.engine.scheduling.placer import Placement, Placer
from kubestow.engine.snapshot import PodInfo, Snapshot
from kubestow.engine.snapshot.disruption_budgets import DisruptionBudgets
from kubestow.engine.snapshot.volumes import claims_of


@dataclass(frozen=True)
class Move:
    origin: str
    placement: Placement

    def unremovable_reason(self, options: ScalingOptions) -> UnremovableReason | None:
        """Why this move makes its node unremovable, if it does."""
        placement, key = self.placement, self.placement.pod.key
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


def simulate_removal(names: Iterable[str], handle: Handle, *, diagnose: bool = False) -> list[Move]:
    """Remove the nodes, and place their pods on the others, in queue order and without preempting."""
    snapshot = handle.snapshot
    origins, replacements = {}, []
    for name in names:
        for pod in snapshot.node(name).pods:
            if needs_rescheduling(pod.pod):
                origins[pod.key] = name
                replacements.append(evict(pod, snapshot))
        snapshot.remove_node(name)
    placements = Placer(handle, preempt=False, diagnose=diagnose).place_all(replacements)
    return [Move(origins[each.pod.key], each) for each in placements]


def stalled_drain(names: Sequence[str], late: Sequence[PodInfo], handle: Handle) -> UnremovableReason | None:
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
            snapshot.set_node(with_deletion_taint(node))
        for pod in late:
            for each in placer.place_all([evict(each, snapshot) for each in going]):
                if not each.node or each.node in names:
                    stuck |= {budget.key: each.pod.key for budget in budgets.covering(PodInfo(each.pod))}
            for budget in budgets.covering(pod):
                if first := stuck.get(budget.key):
                    why = f"must wait, by the disruption budget {budget.name}, for pod {first}"
                    return UnremovableReason(
                        "NoPlaceToMovePods", f"pod {pod.key} {why}, which has nowhere else to go", pod.key
                    )
            going = [pod]
    return None
