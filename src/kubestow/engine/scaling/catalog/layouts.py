"""The NodeResourceTopology of a new node: the layout of its type, under the policies of its kubelet."""

from collections.abc import Iterable, Mapping

from kubestow.api import nrt_attributes
from kubestow.api.catalog import InstanceType
from kubestow.api.kubelet_config import KubeletConfiguration
from kubestow.api.quantity import quantity
from kubestow.api.resources import CPU, MEMORY, Amounts
from kubestow.api.topology import Attribute, NodeResourceTopology, Zone, ZoneResource
from kubestow.engine.scaling.catalog.allocatable import reserved_cpus

Policies = Mapping[str, str]
"""The kubelet's policies, as attributes of a NodeResourceTopology."""

_POLICIES = (
    nrt_attributes.TOPOLOGY_MANAGER_POLICY,
    nrt_attributes.TOPOLOGY_MANAGER_SCOPE,
    nrt_attributes.TOPOLOGY_MANAGER_POLICY_OPTIONS,
    nrt_attributes.CPU_MANAGER_POLICY,
    nrt_attributes.CPU_MANAGER_POLICY_OPTIONS,
    nrt_attributes.MEMORY_MANAGER_POLICY,
)


def configured_policies(kubelet: KubeletConfiguration) -> Policies:
    """Empty if it names none: the image or a script may set them."""
    if not kubelet.names_a_policy:
        return {}
    values = (
        kubelet.topology_manager_policy or "none",
        kubelet.topology_manager_scope or "container",
        _joined(kubelet.topology_manager_policy_options),
        kubelet.cpu_manager_policy or "none",
        _joined(kubelet.cpu_manager_policy_options),
        kubelet.memory_manager_policy or "None",
    )
    return {name: value for name, value in zip(_POLICIES, values, strict=True) if value}


def published_policies(topologies: Iterable[NodeResourceTopology]) -> Policies:
    """Those that all have, and none if they differ."""
    found = [{each.name: each.value for each in one.attributes if each.name in _POLICIES} for one in topologies]
    agree = found and all(each == found[0] for each in found)
    return found[0] if agree and nrt_attributes.TOPOLOGY_MANAGER_POLICY in found[0] else {}


def topology_of(
    kind: InstanceType, policies: Policies, kubelet: KubeletConfiguration, capacity: Amounts, allocatable: Amounts
) -> NodeResourceTopology | None:
    """None unless both the layout and the policies are known."""
    if not (kind.numa and policies):
        return None
    count, threads = kind.numa.size, kind.threads_per_core or 1
    # The CPU Manager takes its reserved CPUs from the lowest cores. Linux numbers all first threads before the second.
    cores = kind.cpus // threads
    listed = [cpu % cores * count // cores for cpu in reserved_cpus(kubelet)]
    reserved = listed or [0] * -((allocatable[CPU] - capacity[CPU]) // 1000)
    kept = {each.numa_node: each.limits[MEMORY].value for each in kubelet.reserved_memory if MEMORY in each.limits}
    kept = kept or {0: capacity[MEMORY] - allocatable[MEMORY]}
    zones = []
    for index in range(count):
        sizes = {CPU: (kind.cpus // count, reserved.count(index))}
        if policies.get(nrt_attributes.MEMORY_MANAGER_POLICY, "").lower() == "static":
            sizes[MEMORY] = capacity[MEMORY] // count, kept.get(index, 0)
        sizes |= {name: (each[index], 0) for name, each in kind.numa.devices.items() if sum(each) == capacity.get(name)}
        resources = (
            ZoneResource(name, quantity(size), free := quantity(max(0, size - taken)), free)
            for name, (size, taken) in sizes.items()
        )
        socket = Attribute(nrt_attributes.SOCKET, str(index * kind.numa.sockets // count))
        zones.append(Zone(f"node-{index}", "Node", attributes=(socket,), resources=tuple(resources)))
    # With this attribute, the policies that an exporter has left out would count as off.
    complete = {nrt_attributes.THREADS_PER_CORE: str(threads)} if nrt_attributes.CPU_MANAGER_POLICY in policies else {}
    attributes = tuple(Attribute(*each) for each in {**policies, **complete}.items())
    return NodeResourceTopology(attributes=attributes, zones=tuple(zones))


def _joined(options: Mapping[str, object]) -> str:
    return ",".join(f"{name}={str(value).lower()}" for name, value in options.items())
