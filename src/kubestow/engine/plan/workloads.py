"""What a plan means for each workload as a whole."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from kubestow.api.gang import Gang, GangName
from kubestow.api.gpus import is_gpu, is_gpu_driver
from kubestow.api.kinds import STATEFUL_SET
from kubestow.api.meta import OwnerReference
from kubestow.api.pod_traits import LEADER_WORKER_GROUP, has_independent_pods
from kubestow.api.text import counted
from kubestow.engine.scheduling.placer import Placement
from kubestow.engine.snapshot import Snapshot
from kubestow.engine.snapshot.gang_index import GangIndex

_PARTIAL_START = (
    "these jobs are not gang-scheduled, so a part of their pods would start and hold GPUs idle while the rest wait"
)


@dataclass
class WorkloadResult:
    """A top owner, or the group of pods that have no owner."""

    kind: str
    """Qualified by its API group."""
    key: str
    placements: list[Placement]
    """Those of its pods that are in the plan, placed or not."""
    gang: bool = False
    queue: str = ""
    """The LocalQueue that it names."""
    admitted: bool | None = None
    """By Kueue; None if no queue manages it."""
    flavors: dict[str, dict[str, str]] = field(default_factory=dict)
    """By pod set and resource."""
    domains: dict[str, list[str]] = field(default_factory=dict)
    """By each level that it asks for: where its pods are."""
    message: str | None = None

    @property
    def placed(self) -> int:
        return sum(1 for each in self.placements if each.node)


def workload_results(placements: Iterable[Placement], snapshot: Snapshot) -> list[WorkloadResult]:
    """In the order of their first pods."""
    tops: dict[tuple[str, OwnerReference], tuple[str, str]] = {}
    by_workload: defaultdict[tuple[str, str], list[Placement]] = defaultdict(list)
    for each in placements:
        if owner := each.pod.metadata.controller:
            if (key := (each.pod.namespace, owner)) not in tops:
                tops[key] = snapshot.cluster.workload_of(each.pod)
            by_workload[tops[key]].append(each)
        elif each.gang:
            by_workload[each.gang].append(each)
    return [_result(*workload, own, snapshot) for workload, own in by_workload.items()]


def _result(kind: str, key: str, placements: list[Placement], snapshot: Snapshot) -> WorkloadResult:
    result = WorkloadResult(kind, key, placements)
    result.message = next(filter(None, (each.message for each in placements)), None)
    for name in dict.fromkeys(each.gang for each in placements if each.gang):
        result.gang = True
        if (gang := snapshot.tracker(GangIndex).gang(name)) and gang.levels:
            for level, domains in _domains(gang, snapshot).items():
                result.domains[level] = sorted(domains.union(result.domains.get(level, ())))
    is_job = not has_independent_pods(kind) and kind != STATEFUL_SET.name
    if result.message and is_job and not result.gang and (held := _gpus(_incomplete(placements), snapshot)):
        share = f"{result.placed:,} of {counted(len(placements), 'pod')}, {counted(held, 'GPU')}"
        snapshot.warn(_PARTIAL_START, f"{GangName(kind, key)} ({share})")
    return result


def _incomplete(placements: list[Placement]) -> list[Placement]:
    """A whole group of a LeaderWorkerSet works without the others."""
    waiting = {each.pod.labels.get(LEADER_WORKER_GROUP) for each in placements if not each.node}
    return [each for each in placements if each.pod.labels.get(LEADER_WORKER_GROUP) in waiting]


def _domains(gang: Gang, snapshot: Snapshot) -> dict[str, set[str]]:
    from kubestow.engine.scheduling.gangs.levels import Levels

    rows = [snapshot.pod_rows[key] for key in gang.all_members if key in snapshot.pod_rows]
    return {
        level.key: {level.name(code) for code in set(level.codes[rows].tolist()) if code}
        for level in snapshot.tracker(Levels).of(gang)
        if rows and level.key in gang.levels
    }


def _gpus(placements: list[Placement], snapshot: Snapshot) -> int:
    held = Counter[str]()
    for each in placements:
        if each.node:
            held.update(snapshot.pod_info(each.pod).resources.requests)
    devices = {(d.driver, d.pool, d.device) for each in placements for own in each.devices.values() for d in own}
    return sum(count for name, count in held.items() if is_gpu(name)) + sum(is_gpu_driver(each[0]) for each in devices)
