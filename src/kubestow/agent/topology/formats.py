"""The objects that a topology is published as. Each function returns a body without kind and metadata."""

import json
from collections.abc import Mapping
from typing import Any

from kubestow.agent.topology.holdings import PodRef
from kubestow.agent.topology.model import ManagerPolicies, NumaZone, Topology
from kubestow.api import nrt_attributes
from kubestow.api.cpuset import format_list
from kubestow.api.crane import awareness
from kubestow.api.fingerprint import FINGERPRINT, FINGERPRINT_METHOD, fingerprint
from kubestow.api.quantity import quantity
from kubestow.api.resources import CPU, MEMORY, format_amount
from kubestow.kube.resources import Resource

JsonBody = dict[str, Any]

KATALYST = Resource("node.katalyst.kubewharf.io/v1alpha1", "CustomNodeResource", "customnoderesources")
CRANE = Resource("topology.crane.io/v1alpha1", "NodeResourceTopology", "noderesourcetopologies")

ZONE_TYPES = {"nvidia.com/gpu": "GPU", "amd.com/gpu": "GPU", "gpu.intel.com/i915": "GPU", "gpu.intel.com/xe": "GPU"}
_KATALYST_POLICIES = {"single-numa-node": "SingleNUMANode", "restricted": "Restricted", "best-effort": "BestEffort"}
_KATALYST_SCOPES = {"container": "ContainerLevel", "pod": "PodLevel"}


def node_resource_topology(topology: Topology, *, with_pods: bool = True) -> JsonBody:
    """`with_pods` is false for bare hardware, where nothing is known about pods."""
    policy = topology.policy
    attributes = {
        nrt_attributes.TOPOLOGY_MANAGER_POLICY: policy.topology,
        nrt_attributes.TOPOLOGY_MANAGER_SCOPE: policy.scope,
        nrt_attributes.TOPOLOGY_MANAGER_POLICY_OPTIONS: _options(policy.topology_options),
        nrt_attributes.TOPOLOGY_MANAGER_MAX_NUMA_NODES: policy.topology_options.get("max-allowable-numa-nodes"),
        nrt_attributes.CPU_MANAGER_POLICY: policy.cpu,
        nrt_attributes.CPU_MANAGER_POLICY_OPTIONS: _options(policy.cpu_options),
        nrt_attributes.MEMORY_MANAGER_POLICY: policy.memory,
        nrt_attributes.THREADS_PER_CORE: topology.machine.threads_per_core,
        nrt_attributes.CPUS_PER_UNCORE_CACHE: topology.machine.cpus_per_uncore_cache,
        nrt_attributes.POD_LEVEL_RESOURCE_MANAGERS: "true" if policy.pod_level else None,
        nrt_attributes.UNLOCATED_RESOURCES: ",".join(topology.unlocated),
    }
    if with_pods:
        attributes |= {
            FINGERPRINT: fingerprint((pod.namespace, pod.name) for pod in topology.pods),
            FINGERPRINT_METHOD: "all",
            nrt_attributes.POD_HOLDINGS: _pod_holdings(topology),
        }
    return {"attributes": _attributes(attributes), "zones": [_zone(zone) for zone in topology.zones]}


def _zone(zone: NumaZone) -> JsonBody:
    available = zone.available
    return {
        "name": f"node-{zone.node.id}",
        "type": "Node",
        "costs": _costs(zone, "node-"),
        "attributes": _attributes(
            {
                nrt_attributes.SOCKET: zone.node.socket,
                nrt_attributes.MEMORY_GROUP: ",".join(map(str, zone.memory_group)),
            }
        ),
        "resources": [
            {
                "name": name,
                "capacity": str(capacity),
                "allocatable": str(zone.allocatable[name]),
                "available": str(available[name]),
            }
            for name, capacity in zone.capacity.items()
        ],
    }


def _pod_holdings(topology: Topology) -> str:
    # A pod whose devices count in no zone is listed too, or a reader would charge it to the zones that have such.
    listed = {name for zone in topology.zones for name in zone.capacity}
    pods: dict[str, JsonBody] = {
        pod.uid: {}
        for pod, held in topology.pods.items()
        if held.cpus or held.memory or any(device.resource in listed for device in held.devices)
    }
    for zone in topology.zones:
        for pod, amounts in zone.holdings.items():
            pods[pod.uid][str(zone.node.id)] = _quantities(amounts)
    return json.dumps(pods, sort_keys=True, separators=(",", ":"))


def custom_node_resource(
    topology: Topology, zone_types: Mapping[str, str] = ZONE_TYPES, sibling_distance: int = 0
) -> JsonBody:
    """Katalyst's object. Each device of a resource in `zone_types` gets a zone of that type."""
    zones: list[JsonBody] = []
    for socket, members in topology.sockets.items():
        children = [_katalyst_numa(topology, zone, zone_types, sibling_distance) for zone in members]
        zones += (
            children if socket is None else [{"type": "Socket", "name": str(socket), "children": _sorted(children)}]
        )
    return {"status": {"topologyPolicy": _katalyst_policy(topology.policy), "topologyZone": _sorted(zones)}}


def _katalyst_policy(policy: ManagerPolicies) -> str:
    name, scope = _KATALYST_POLICIES.get(policy.topology), _KATALYST_SCOPES.get(policy.scope)
    return name + scope if name and scope else "None"


def _katalyst_numa(
    topology: Topology, zone: NumaZone, zone_types: Mapping[str, str], sibling_distance: int
) -> JsonBody:
    node = zone.node
    devices = [
        {
            "type": zone_types[device.resource],
            "name": device.id,
            "resources": _resources({device.resource: 1}, {device.resource: int(device.healthy)}),
            "allocations": _allocations({device.holder: {device.resource: 1}} if device.holder else {}),
        }
        for device in zone.devices
        if device.resource in zone_types and device.numa_nodes[0] == node.id
    ]
    cards = [
        {"type": "NIC", "name": card.interfaces[0], "attributes": _attributes({"pci_address": card.address})}
        for card in topology.machine.devices
        if card.kind == "NIC" and card.interfaces and card.numa_nodes[:1] == (node.id,)
    ]
    attributes = {
        "numa_distance": ",".join(map(str, node.distances.values())),
        "reserved_cpu_list": format_list(zone.reserved_cpus),
    }
    return {
        "type": "Numa",
        "name": str(node.id),
        "resources": _resources(zone.capacity, zone.allocatable),
        "attributes": _attributes(attributes),
        "allocations": _allocations(zone.holdings),
        "siblings": [
            {"type": "Numa", "name": str(sibling), "attributes": _attributes({"distance": node.distances[sibling]})}
            for sibling in node.siblings(sibling_distance)
        ],
        "children": _sorted(devices + cards),
    }


def _allocations(holdings: Mapping[PodRef, Mapping[str, int]]) -> list[JsonBody]:
    return [{"consumer": "/".join(pod), "requests": _quantities(amounts)} for pod, amounts in holdings.items()]


def _sorted(zones: list[JsonBody]) -> list[JsonBody]:
    return sorted(zones, key=lambda zone: (zone["type"], zone["name"]))


def crane_topology(topology: Topology, labels: Mapping[str, str]) -> JsonBody:
    """Crane's object. Its policies are those of Crane's own manager, which pins CPUs only if the kubelet does not."""
    aware = awareness(labels) is not False
    reserved = frozenset().union(*(zone.reserved_cpus for zone in topology.zones))
    return {
        "craneManagerPolicy": {
            "cpuManagerPolicy": "Static" if topology.policy.cpu == "none" else "None",
            "topologyManagerPolicy": "SingleNUMANodePodLevel" if aware else "None",
        },
        "reserved": topology.reserved,
        "attributes": {"go.crane.io/reserved-system-cpus": format_list(reserved)} if reserved else {},
        "zones": _crane_zones(topology),
    }


def _crane_zones(topology: Topology) -> list[JsonBody]:
    """What the kubelet reserves without naming a NUMA node comes out of the lowest zones."""
    unplaced = {
        name: max(
            0, _milli(topology.reserved.get(name, "0")) - sum(_reserved_on(zone, name) for zone in topology.zones)
        )
        for name in (CPU, MEMORY)
    }
    zones = []
    for zone in topology.zones:
        left = {}
        for name in (CPU, MEMORY):
            taken = min(unplaced[name], zone.allocatable[name] * 1000)
            unplaced[name] -= taken
            left[name] = zone.allocatable[name] * 1000 - taken
        resources = {
            "capacity": _quantities({name: zone.capacity[name] for name in (CPU, MEMORY)}),
            "allocatable": {CPU: format_amount(CPU, left[CPU]), MEMORY: str(left[MEMORY] // 1000)},
            "reservedCPUNums": zone.capacity[CPU] - left[CPU] // 1000,
        }
        zones.append(
            {"name": f"node{zone.node.id}", "type": "Node", "costs": _costs(zone, "node"), "resources": resources}
        )
    return zones


def _reserved_on(zone: NumaZone, name: str) -> int:
    """Thousandths of a resource that the kubelet has reserved on this very zone."""
    huge_pages = sum(zone.node.huge_pages.values()) if name == MEMORY else 0
    return (zone.capacity[name] - zone.allocatable[name] - huge_pages) * 1000


def _milli(text: str) -> int:
    return quantity(text).milli


def _costs(zone: NumaZone, prefix: str) -> list[JsonBody]:
    return [{"name": f"{prefix}{node}", "value": distance} for node, distance in zone.node.distances.items()]


def _resources(capacity: Mapping[str, int], allocatable: Mapping[str, int]) -> JsonBody:
    return {"capacity": _quantities(capacity), "allocatable": _quantities(allocatable)}


def _quantities(amounts: Mapping[str, int]) -> dict[str, str]:
    return {name: str(amount) for name, amount in amounts.items()}


def _attributes(values: Mapping[str, object]) -> list[JsonBody]:
    return [{"name": name, "value": str(value)} for name, value in values.items() if value not in (None, "")]


def _options(options: Mapping[str, str]) -> str:
    return ",".join(f"{name}={value}" for name, value in sorted(options.items()))
