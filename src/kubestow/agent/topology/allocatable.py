"""The kubelet's allocatable CPUs, memory and devices, from whichever of its sources are available."""

from collections import Counter
from collections.abc import Collection, Mapping

from kubestow.agent.machine import Machine
from kubestow.agent.topology.checkpoints import Checkpoints, CpuManagerState
from kubestow.agent.topology.holdings import Allocatable, Locations
from kubestow.agent.topology.kubelet_config import KubeletConfig
from kubestow.agent.topology.model import UNKNOWN, ManagerPolicies
from kubestow.agent.topology.pod_resources import Unavailable


def effective_policy(
    config: KubeletConfig | None, checkpoints: Checkpoints, reported: Allocatable | None
) -> ManagerPolicies:
    """The managers' own state overrides the configuration, whose file may have changed since the kubelet started."""
    cpu, memory = (config.cpu_manager_policy, config.memory_manager_policy) if config else (UNKNOWN, UNKNOWN)
    if reported:
        cpu, memory = "static" if reported.cpus else cpu, "Static" if reported.memory else memory
    return ManagerPolicies(
        topology=config.topology_manager_policy if config else UNKNOWN,
        scope=config.topology_manager_scope if config else UNKNOWN,
        cpu=checkpoints.cpu.policy if checkpoints.cpu else cpu,
        memory=checkpoints.memory.policy if checkpoints.memory else memory,
        topology_options=config.topology_manager_policy_options if config else {},
        cpu_options=config.cpu_manager_policy_options if config else {},
        pod_level=bool(config and config.feature_gates.get("PodLevelResourceManagers")),
    )


class AllocatableSource:
    """Remembers what only the pod-resources API tells: the reserved CPUs, and where idle devices are."""

    def __init__(self, skipped: Collection[str]) -> None:
        self._skipped = skipped
        self._cpus: frozenset[int] | None = None
        self._locations: Locations = {}
        self.unlocated: tuple[str, ...] = ()

    def forget_cpus(self) -> None:
        """A kubelet that has restarted may reserve others."""
        self._cpus = None

    def update(
        self,
        machine: Machine,
        policy: ManagerPolicies,
        config: KubeletConfig | None,
        checkpoints: Checkpoints,
        reported: Allocatable | None,
        device_totals: Mapping[str, int],
    ) -> Allocatable:
        """Raises Unavailable if a manager is on and nothing says what it manages."""
        if policy.cpu == "static":
            self._cpus = (reported and reported.cpus) or self._cpus
            cpus = self._cpus or _unreserved(machine, checkpoints.cpu, config)
        else:
            every = frozenset().union(*(node.cpus for node in machine.numa_nodes))
            cpus = every - config.reserved_cpus if config else every
        memory = None
        if policy.memory == "Static":
            memory = checkpoints.memory.allocatable if checkpoints.memory else reported.memory if reported else None
            if not memory:
                raise Unavailable("the memory manager is on, but has not said what it manages")
        return Allocatable(cpus, memory, *self._devices(checkpoints, reported, device_totals))

    def _devices(
        self, checkpoints: Checkpoints, reported: Allocatable | None, totals: Mapping[str, int]
    ) -> tuple[Locations, Locations]:
        state = checkpoints.devices
        known = (state.locations if state else {}) | self._locations | (reported.devices if reported else {})
        healthy = set(reported.devices if reported else state.healthy if state else ())
        self.unlocated = tuple(sorted({device.resource for device in healthy - known.keys()} - set(self._skipped)))
        # The kubelet names healthy devices only. One that it named before is unhealthy, not gone, for as long as
        # the Node's capacity still counts it.
        spare = Counter(totals)
        spare.subtract(device.resource for device in healthy)
        unhealthy = set()
        for device in sorted(known.keys() - healthy):
            if spare[device.resource] > 0:
                spare[device.resource] -= 1
                unhealthy.add(device)
        self._locations = {device: nodes for device, nodes in known.items() if device in healthy or device in unhealthy}
        left_out = {*self._skipped, *self.unlocated}
        shown = [(device, nodes) for device, nodes in self._locations.items() if device.resource not in left_out]
        return (
            {device: nodes for device, nodes in shown if device in healthy},
            {device: nodes for device, nodes in shown if device in unhealthy},
        )


def _unreserved(machine: Machine, state: CpuManagerState | None, config: KubeletConfig | None) -> frozenset[int]:
    if not state or not config:
        raise Unavailable("the CPU manager is on, but nothing says which CPUs it reserves")
    nodes = sorted(machine.numa_nodes, key=lambda node: node.socket or 0)
    reserved = config.reserved_among(core for node in nodes for core in node.cores)
    return state.shared.union(*state.pods.values()) - reserved
