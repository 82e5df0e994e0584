"""Which CPUs each container may use. No I/O."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from kubestow.agent.machine import Machine
from kubestow.agent.topology.kubelet_config import KubeletConfig
from kubestow.api import crane
from kubestow.api.crane import Policy
from kubestow.api.meta import Struct
from kubestow.api.pod import Pod
from kubestow.api.resources import CPU

Cpus = frozenset[int]


class Assignment(Struct, frozen=True):
    """The CPUs of one pod. It is stored on disk, so its field names must stay."""

    policy: Policy
    containers: tuple[str, ...]
    zones: dict[int, int]
    """How many CPUs on each NUMA node."""
    cpus: Cpus = frozenset()
    """Empty under `numa`, whose CPUs follow the shared pool."""


class Unmet(Exception):
    """Why a pod's policy cannot take effect."""


@dataclass(frozen=True)
class Layout:
    cores: Mapping[int, Sequence[Cpus]]
    """By NUMA node."""
    reserved: Cpus = frozenset()
    memory_nodes: frozenset[int] = frozenset()

    @classmethod
    def of(cls, machine: Machine, config: KubeletConfig) -> "Layout":
        """CPUs that are reserved by amount come out of the lowest NUMA nodes, as in the published topology."""
        cores = {node.id: sorted(node.cores, key=min) for node in machine.numa_nodes}
        reserved = config.reserved_among(core for node in sorted(cores) for core in cores[node])
        return cls(cores, reserved, frozenset(node.id for node in machine.numa_nodes if node.memory))

    @cached_property
    def cpus(self) -> Cpus:
        return self.within(self.cores)

    def within(self, nodes: Iterable[int]) -> Cpus:
        return _union(core for node in nodes for core in self.cores.get(node, ()))

    def memory_near(self, nodes: Iterable[int]) -> frozenset[int]:
        """Empty if these have no memory. NUMA nodes without CPUs, such as a GPU's memory, are for everyone."""
        near = self.memory_nodes.intersection(nodes)
        return near and near | {node for node in self.memory_nodes if not self.cores.get(node)}


@dataclass
class Pools:
    """`assignments` are by pod UID. The shared pool is never empty."""

    layout: Layout
    assignments: dict[str, Assignment] = field(default_factory=dict)

    @property
    def shared(self) -> Cpus:
        return self.layout.cpus - _union(a.cpus for a in self.assignments.values() if a.policy is Policy.EXCLUSIVE)

    def assignment_of(self, uid: str, container: str) -> Assignment | None:
        assignment = self.assignments.get(uid)
        return assignment if assignment and container in assignment.containers else None

    def cpus_of(self, uid: str, container: str, *, exclude_reserved: bool = False) -> Cpus:
        """Never empty: where a rule would leave nothing, the container has the shared pool."""
        assignment = self.assignment_of(uid, container)
        if assignment and assignment.cpus:
            return assignment.cpus
        shared = self.shared
        unreserved = shared - self.layout.reserved
        if assignment:
            return unreserved & self.layout.within(assignment.zones) or unreserved or shared
        return (exclude_reserved and unreserved) or shared

    def update(self, pods: Iterable[Pod], running: Iterable[str], default: Policy) -> dict[str, str]:
        """Follow the node's pods, the oldest first. Returns, by UID, why some have no assignment.

        A pod that has ended or is gone keeps its CPUs for as long as its UID is among those `running`.
        """
        wanted, unmet, live = {}, {}, set()
        for pod in sorted((each for each in pods if not each.finished), key=_age):
            live.add(uid := pod.metadata.uid)
            try:
                if request := wanted_by(pod, default):
                    wanted[uid] = request
            except Unmet as why:
                unmet[uid] = str(why)
        leaving = set(running) - live
        self.assignments = {
            uid: held
            for uid, held in self.assignments.items()
            if uid in leaving or held.replace(cpus=frozenset()) == wanted.get(uid)
        }
        for uid, request in wanted.items():
            try:
                if uid not in self.assignments:
                    self.assignments[uid] = self._assign(request)
            except Unmet as why:
                unmet[uid] = str(why)
        return unmet

    def fit_to(self, layout: Layout) -> None:
        """Drop the assignments whose CPUs have gone offline or become reserved."""
        self.layout = layout
        usable = layout.cpus - layout.reserved
        self.assignments = {uid: held for uid, held in self.assignments.items() if held.cpus <= usable}
        while self.assignments and not self.shared:
            self.assignments.popitem()

    def _assign(self, request: Assignment) -> Assignment:
        layout, cpus = self.layout, set[int]()
        if unknown := request.zones.keys() - layout.cores.keys():
            raise Unmet(f"this machine has no NUMA node {min(unknown)}")
        if request.policy is Policy.NUMA:
            return request
        free = layout.cpus - layout.reserved - _union(each.cpus for each in self.assignments.values())
        for node, count in request.zones.items():
            if (left := len(free & layout.within([node]))) < count:
                raise Unmet(f"NUMA node {node} has {left} free CPUs, and the pod needs {count} there")
            cpus |= _take(count, layout.cores[node], free)
        if request.policy is Policy.EXCLUSIVE and self.shared <= cpus:
            raise Unmet("no CPU would be left for the other containers; have the kubelet reserve one")
        return request.replace(cpus=frozenset(cpus))


def wanted_by(pod: Pod, default: Policy) -> Assignment | None:
    """An assignment without its CPUs; None for a pod that belongs in the shared pool. Raises Unmet."""
    named = crane.cpu_policy(pod.metadata.annotations)
    if (policy := named or default) is Policy.NONE:
        return None
    targets, result = crane.target_containers(pod).values(), crane.numa_result(pod)
    if not (targets and result):
        if not named:
            return None
        if not targets:
            raise Unmet("no container asks for whole CPUs with a request that equals its limit")
        raise Unmet("the pod has no zones, which only a scheduler with NodeResourceTopologyMatch gives")
    zones = {}
    for name, share in result.items():
        count, fraction = divmod(share.get(CPU, 0), 1000)
        if (node := crane.numa_id(name)) is None or fraction:
            raise Unmet(f"{crane.RESULT} does not name whole CPUs of NUMA nodes")
        if count:
            zones[node] = count
    # Whoever owns a pod can write its annotations, and must not get more CPUs that way than it has asked for.
    if (given := sum(zones.values())) != (asked := sum(map(crane.guaranteed_cpus, targets))):
        raise Unmet(f"{crane.RESULT} has {given} CPUs, but the containers ask for {asked}")
    return Assignment(policy, tuple(each.name for each in targets), zones)


def _take(count: int, cores: Sequence[Cpus], free: Cpus) -> set[int]:
    """Whole cores as far as they go, and then threads of the cores that have fewest left."""
    taken: set[int] = set()
    for core in cores:
        if core <= free and len(core) <= count - len(taken):
            taken |= core
    rests = sorted((sorted(core & free - taken) for core in cores), key=len)
    return taken.union([cpu for rest in rests for cpu in rest][: count - len(taken)])


def _union(sets: Iterable[Cpus]) -> Cpus:
    return frozenset().union(*sets)


def _age(pod: Pod) -> tuple[float, str]:
    created = pod.metadata.creation_timestamp
    return created.timestamp() if created else 0, pod.key
