"""How full each node and each of its NUMA nodes is once a plan has been carried out."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from kubestow.api.gang import Gang, GangName
from kubestow.api.gpus import is_gpu, is_gpu_driver
from kubestow.api.node import HOSTNAME
from kubestow.api.pod import Pod
from kubestow.api.pod_traits import needs_rescheduling
from kubestow.api.resources import CPU, MEMORY, PODS, Amounts, amounts
from kubestow.engine.dra.allocated import device_use, held_by
from kubestow.engine.numa import NumaState
from kubestow.engine.numa.state import unit
from kubestow.engine.plan.stranding import Stranded, Stranding
from kubestow.engine.scheduling.gangs.levels import Level, Levels
from kubestow.engine.scheduling.placer import Placement, with_gangs
from kubestow.engine.snapshot import NodeInfo, PodInfo, Snapshot
from kubestow.engine.snapshot.usage import Usage


class ResourceOccupancy(NamedTuple):
    """One resource, in the units of `api.resources`. The four parts add up to what is allocatable."""

    used: int
    planned: int
    free: int
    stranded: int = 0


@dataclass(frozen=True)
class NodeOccupancy:
    info: NodeInfo
    totals: dict[str, ResourceOccupancy]
    """CPU, memory and each kind of GPU. A DRA driver's GPUs go by its name."""
    zones: dict[int, dict[str, ResourceOccupancy]]
    """By NUMA id: the CPUs and GPUs that the kubelet hands out by zone. Empty if the topology is unknown."""
    numa_state: NumaState | None
    planned: list[Placement]
    gpu_pods: list[str]
    """The pods that hold GPUs and were there before."""
    domains: dict[str, str]
    """By the level of the network. A name begins with those of the wider domains."""
    gangs: dict[GangName, tuple[int, int]]
    """How many of each one's pods were there before, and how many are planned."""


def occupancy(snapshot: Snapshot, placements: Iterable[Placement]) -> list[NodeOccupancy]:
    planned: defaultdict[str | None, list[Placement]] = defaultdict(list)
    for each in placements:
        planned[each.node].append(each)
    pods = [pod for node in snapshot.nodes for pod in node.pods] + [PodInfo(each.pod) for each in planned[None]]
    needs = {pod.key: node_needs(pod) for pod in pods}
    stranding = Stranding((needs[pod.key], pod.resources.pod_request) for pod in pods if needs_rescheduling(pod.pod))
    gangs = _gangs([each.pod for each in pods], snapshot)
    levels = _levels(set(gangs.values()), snapshot)
    return [_measure(snapshot, node, planned[node.name], needs, stranding, gangs, levels) for node in snapshot.nodes]


def _gangs(pods: list[Pod], snapshot: Snapshot) -> dict[str, Gang]:
    """By the keys of their members."""
    entries = with_gangs(pods, snapshot)
    return {pod.key: each[0] for each in entries if not isinstance(each, Pod) for pod in each[1]}


def _levels(gangs: set[Gang], snapshot: Snapshot) -> list[Level]:
    """Those that gangs ask for come first, and then the narrowest."""
    tracker, named = snapshot.tracker(Levels), {key for gang in gangs for key in gang.levels}
    levels = {each.key: each for gang in gangs for each in tracker.of(gang)} | {
        each.key: each for each in tracker.network()
    }
    levels.pop(HOSTNAME, None)
    return sorted(levels.values(), key=lambda each: (each.key not in named, -each.domain_count, each.key))


def is_accelerator(name: str) -> bool:
    """A resource, or a DRA driver, whose name has no slash."""
    return is_gpu(name) or ("/" not in name and is_gpu_driver(name))


def _has_gpus(needs: Amounts) -> bool:
    return any(amount and name not in (CPU, MEMORY, PODS) and is_accelerator(name) for name, amount in needs.items())


def node_needs(pod: PodInfo) -> Amounts:
    if not pod.claims:
        return pod.resources.requests | {PODS: 1}
    drivers = Counter(held.driver for claim in pod.claims for held in held_by(claim))
    return pod.resources.requests | drivers | {PODS: 1}


def _total(needs: Iterable[Amounts]) -> Counter[str]:
    total = Counter[str]()
    for each in needs:
        total.update(each)
    return total


def allocatable_and_free(snapshot: Snapshot, row: int) -> tuple[Amounts, Amounts]:
    """A DRA device that is partly taken is not free."""
    node, columns = snapshot.at(row), snapshot.tracker(Usage).free
    have = amounts(node.node.allocatable)
    free = {name: max(0, columns[name].item(row)) for name in have}
    pools = device_use(snapshot, row) if node.slices else []
    for driver in dict.fromkeys(pool.driver for pool in pools):
        have[driver] = sum(pool.total for pool in pools if pool.driver == driver)
        free[driver] = max(0, int(have[driver] - sum(pool.allocated for pool in pools if pool.driver == driver)))
    return have, free


def _measure(
    snapshot: Snapshot,
    node: NodeInfo,
    planned: list[Placement],
    needs: dict[str, Amounts],
    stranding: Stranding,
    gangs: dict[str, Gang],
    levels: list[Level],
) -> NodeOccupancy:
    row, new = snapshot.rows[node.name], {each.pod.key for each in planned} & node.by_key.keys()
    have, free = allocatable_and_free(snapshot, row)
    added = _total(needs[key] for key in new)
    numa_state = snapshot.numa_states[row]
    gpus = [name for name, amount in have.items() if amount and is_accelerator(name)]
    stranded = {name: stranding.stranded(name, free, numa_state) for name in gpus}
    if free.get(CPU) and stranding.why_unusable(CPU, free, numa_state):
        stranded[CPU] = Stranded(free[CPU], (have[CPU],) * (numa_state.layout.size if numa_state else 0))
    totals = {
        name: _split(have[name], free[name], added[name], stranded[name].total if name in stranded else 0)
        for name in (CPU, MEMORY, *gpus)
        if name in have
    }
    zones: dict[int, dict[str, ResourceOccupancy]] = {}
    shares = [share for key in new if (holding := snapshot.numa_states.holdings.get(key)) for share in holding.shares]
    for index, zone in enumerate(numa_state.zones if numa_state else ()):
        zones[zone.id] = {
            name: _split(
                resource.allocatable,
                resource.free,
                sum(share.guess[index] for held, share in shares if held == name) * unit(name),
                stranded[name].by_zone[index] if name in stranded else 0,
            )
            for name, resource in zone.resources.items()
            if numa_state and name in numa_state.layout.managed and (name == CPU or name in gpus)
        }
    holders = [key for key in node.by_key if key not in new and _has_gpus(needs[key])] if gpus else []
    paths = {each.key: each.attribute.values[each.codes[row]] for each in levels}
    domains = {key: " / ".join(filter(None, path)) for key, path in paths.items() if path}
    members = Counter((gangs[key].name, key in new) for key in node.by_key if key in gangs)
    counts = {name: (members[name, False], members[name, True]) for name, _ in members}
    return NodeOccupancy(node, totals, zones, numa_state, planned, holders, domains, counts)


def _split(allocatable: int, free: int, planned: int, stranded: int) -> ResourceOccupancy:
    free = min(allocatable, max(0, free))
    planned, stranded = min(planned, allocatable - free), min(stranded, free)
    return ResourceOccupancy(allocatable - free - planned, planned, free - stranded, stranded)
