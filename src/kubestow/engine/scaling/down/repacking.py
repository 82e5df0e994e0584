"""Making room, by moving other pods, for a pod that only fragmented NUMA nodes keep out."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations, islice

from kubestow.api.pod import Pod
from kubestow.api.pod_traits import needs_rescheduling
from kubestow.engine.framework.filter_result import FilterResult
from kubestow.engine.plugins.kubelet_admission import KubeletAdmission
from kubestow.engine.scaling.down.drain_simulation import Move, evict
from kubestow.engine.scaling.down.drainability import DrainRules
from kubestow.engine.scaling.options import ScalingOptions
from kubestow.engine.scheduling.handle import Handle
from kubestow.engine.scheduling.placer import Placement, Placer
from kubestow.engine.snapshot import PodInfo

_MOST_EVICTIONS = 4
_MOST_TRIES = 5_000


@dataclass(frozen=True)
class Repacking:
    placement: Placement
    moves: list[Move]


def repack(pod: Pod, handle: Handle, options: ScalingOptions) -> Repacking | None:
    """Find the fewest safe evictions after which the pod and all evicted ones have a place, and carry them out."""
    snapshot = handle.snapshot
    verdict = handle.filter(snapshot.pod_info(pod))
    rules = DrainRules(snapshot, options)
    sets = _eviction_sets(verdict, rules, options.repackable)
    for row, evicted in islice(sets, _MOST_TRIES):
        if any(rules.holds(evicted)):  # together they may break a budget
            continue
        snapshot.fork()
        origin = snapshot.at(row).name
        successors = [evict(each, snapshot) for each in evicted]
        if verdict.surely_fits(row):
            # A successor of higher priority is ahead in the queue, and may take the room back.
            placed = Placer(handle, preempt=False, diagnose=False).place_all([pod, *successors])
            moves = {each.pod.key: Move(origin, each) for each in placed}
            if not any(move.hold(options) for move in moves.values()):
                snapshot.commit()
                return Repacking(moves.pop(pod.key).placement, list(moves.values()))
        snapshot.revert()
    if next(sets, None):
        snapshot.warn(f"repacking gave up after trying {_MOST_TRIES:,} sets of evictions for", pod.key)
    return None


def _eviction_sets(
    verdict: FilterResult, rules: DrainRules, among: frozenset[str] | None
) -> Iterator[tuple[int, tuple[PodInfo, ...]]]:
    """On the nodes where only the kubelet objects: the smallest sets first, and among those the lowest priorities."""
    snapshot = verdict.snapshot
    movable: dict[int, list[PodInfo]] = {}
    for rejection in verdict.rejections:
        if rejection.prepared and rejection.prepared.plugin == KubeletAdmission.name:
            for row in rejection.rows.tolist():
                if among is not None and snapshot.at(row).name not in among:
                    continue
                pods = [each for each in snapshot.at(row).pods if each.resources.pod_request and each.spec.node_name]
                pods = [each for each in pods if needs_rescheduling(each.pod) and not any(rules.holds([each]))]
                movable[row] = sorted(pods, key=lambda each: (each.priority, each.key))
                if any(snapshot.numa_states.holds_unknown_zones(row, each) for each in pods):
                    message = "repacking assumed the worst about pods' NUMA nodes, since these nodes lack podHoldings"
                    snapshot.warn(message, snapshot.at(row).name)
    for size in range(1, _MOST_EVICTIONS + 1):
        for row, pods in movable.items():
            for evicted in combinations(pods, size):
                yield row, evicted
