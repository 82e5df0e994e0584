"""Moving other pods for a pod that is unschedulable only because NUMA nodes are fragmented."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial
from itertools import combinations, filterfalse, islice

from kubestow.api.pod import Pod
from kubestow.api.pod_traits import needs_rescheduling
from kubestow.engine.framework.filter_result import FilterResult
from kubestow.engine.plugins.kubelet_admission import KubeletAdmission
from kubestow.engine.scaling.down.drain_simulation import Move, evict
from kubestow.engine.scaling.down.drainability import DrainRules
from kubestow.engine.scaling.options import ScalingOptions
from kubestow.engine.scheduling.handle import Handle
from kubestow.engine.scheduling.placer import Placement, Placer
from kubestow.engine.snapshot import PodInfo, Snapshot, Tracker

_MOST_EVICTIONS = 4
_MOST_TRIES = 5_000


@dataclass(frozen=True)
class Repacking:
    placement: Placement
    moves: list[Move]


def repack(pod: Pod, handle: Handle, options: ScalingOptions, among: frozenset[str] | None) -> Repacking | None:
    """Find the fewest safe evictions after which the pod and all evicted ones have a place, and carry them out."""
    snapshot = handle.snapshot
    filtered = handle.filter(snapshot.pod_info(pod))
    rules = DrainRules(snapshot, options)
    sets = _eviction_sets(filtered, rules, among)
    for row, evicted in islice(sets, _MOST_TRIES):
        if any(rules.blockers(evicted)):  # together they may break a budget
            continue
        snapshot.fork()
        origin = snapshot.at(row).name
        replacements = [evict(each, snapshot) for each in evicted]
        if filtered.surely_fits(row):
            # A replacement of higher priority is ahead in the queue, and may take the freed resources.
            placed = Placer(handle, preempt=False, diagnose=False).place_all([pod, *replacements])
            moves = {each.pod.key: Move(origin, each) for each in placed}
            if not any(move.unremovable_reason(options) for move in moves.values()):
                snapshot.commit()
                return Repacking(moves.pop(pod.key).placement, list(moves.values()))
        snapshot.revert()
    if next(sets, None):
        snapshot.warn(f"repacking gave up after trying {_MOST_TRIES:,} sets of evictions for", pod.key)
    return None


def _eviction_sets(
    filtered: FilterResult, rules: DrainRules, among: frozenset[str] | None
) -> Iterator[tuple[int, tuple[PodInfo, ...]]]:
    """On the nodes that only the kubelet rejects: the smallest sets first, and among those the lowest priorities."""
    snapshot = filtered.snapshot
    by_kubelet = (
        each for each in filtered.rejections if each.prepared and each.prepared.plugin == KubeletAdmission.name
    )
    rows = [row for each in by_kubelet for row in each.rows.tolist()]
    rows = rows if among is None else [row for row in rows if snapshot.at(row).name in among]
    movable = cache(partial(_movable, rules, snapshot))
    # The first nodes mostly do, but the warnings are about all that might have.
    examined = snapshot.tracker(_Examined).rows
    for row in filterfalse(examined.__contains__, rows):
        movable(row)
    examined.update(rows)
    for size in range(1, _MOST_EVICTIONS + 1):
        for row in rows:
            for evicted in combinations(movable(row), size):
                yield row, evicted


def _movable(rules: DrainRules, snapshot: Snapshot, row: int) -> list[PodInfo]:
    pods = [each for each in snapshot.at(row).pods if each.resources.pod_request and each.spec.node_name]
    pods = [each for each in pods if needs_rescheduling(each.pod) and not any(rules.blockers([each]))]
    pods = [each for each in pods if not rules.gang_of(each)]
    if any(snapshot.numa_states.holds_unknown_zones(row, each) for each in pods):
        message = "repacking assumed the worst about pods' NUMA nodes, since these nodes lack podHoldings"
        snapshot.warn(message, snapshot.at(row).name)
    return sorted(pods, key=lambda each: (each.priority, each.key))


class _Examined(Tracker):
    """The rows whose pods have had their warnings."""

    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__(snapshot)
        self.rows: set[int] = set()

    def on_pod(self, row: int, pod: PodInfo, sign: int) -> None:
        self.rows.discard(row)
