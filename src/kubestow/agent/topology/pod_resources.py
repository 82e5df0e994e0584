"""A client of the kubelet's pod-resources API, `v1.PodResourcesLister`."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from kubestow.agent import rpc, sockets
from kubestow.agent.proto import dra_pb2
from kubestow.agent.proto import kubelet_pb2 as wire
from kubestow.agent.topology.holdings import Allocatable, Block, Holdings, Locations, MemoryByNode, PluginDeviceId

ENDPOINT = "pod-resources/kubelet.sock"
_TIMEOUT = 3.0


class Unavailable(Exception):
    """The kubelet cannot be asked at the moment."""


class PodResources:
    """A client of the first endpoint that answers. Its methods raise Unavailable when none does."""

    def __init__(self, endpoints: Sequence[Path]) -> None:
        self.endpoints = endpoints

    async def allocatable(self) -> Allocatable:
        """Healthy devices only."""
        answer = await self._call("GetAllocatableResources", wire.AllocatableResourcesResponse)
        memory: MemoryByNode = {}
        for block in _blocks(answer.memory):
            for node in block.numa_nodes:
                memory.setdefault(node, {})[block.resource] = block.size
        return Allocatable(frozenset(answer.cpu_ids) or None, memory or None, _locations(answer.devices))

    async def healthy_ids(self, resource: str) -> set[str]:
        answer = await self._call("GetAllocatableResources", wire.AllocatableResourcesResponse)
        return {each for devices in answer.devices if devices.resource_name == resource for each in devices.device_ids}

    async def pods(self) -> dict[tuple[str, str], Holdings]:
        """By namespace and name. Ordinary init containers are missing, and before 1.34 ended pods are present."""
        return {
            (pod.namespace, pod.name): Holdings(
                cpus=frozenset(pod.cpu_ids).union(*[container.cpu_ids for container in pod.containers]),
                # The containers of a pod with memory of its own only divide that up.
                memory=tuple(_blocks(pod.memory or [block for each in pod.containers for block in each.memory])),
                devices=frozenset(device for container in pod.containers for device in _locations(container.devices)),
            )
            for pod in (await self._call("List", wire.ListPodResourcesResponse)).pod_resources
        }

    async def claimed_devices(self, driver: str) -> set[str]:
        """The names of a DRA driver's devices that containers hold."""
        pods = (await self._call("List", dra_pb2.ListedClaims)).pod_resources
        claims = (claim for pod in pods for container in pod.containers for claim in container.dynamic_resources)
        return {each.device_name for claim in claims for each in claim.claim_resources if each.driver_name == driver}

    async def _call(self, method: str, answer: type[rpc.Response]) -> rpc.Response:
        failures = []
        for endpoint in self.endpoints:
            if sockets.stamp(endpoint) is None:
                failures.append(f"{endpoint} does not exist")
                continue
            try:
                return await rpc.call(endpoint, f"/v1.PodResourcesLister/{method}", wire.Empty(), answer, _TIMEOUT)
            except rpc.CallFailed as error:
                failures.append(f"{endpoint}: {error}")
        raise Unavailable("; ".join(failures))


def _numa_nodes(topology: wire.TopologyInfo) -> tuple[int, ...]:
    return tuple(sorted(node.ID for node in topology.nodes if node.ID >= 0))


def _blocks(entries: Iterable[wire.ContainerMemory]) -> list[Block]:
    return [Block(entry.memory_type, entry.size, _numa_nodes(entry.topology)) for entry in entries]


def _locations(entries: Iterable[wire.ContainerDevices]) -> Locations:
    """A device on several NUMA nodes comes as one entry for each."""
    found: Locations = {}
    for entry in entries:
        nodes = _numa_nodes(entry.topology) if entry.HasField("topology") else ()
        for each in entry.device_ids:
            device = PluginDeviceId(entry.resource_name, each)
            found[device] = tuple(sorted({*found[device], *nodes})) if device in found else nodes
    return found
