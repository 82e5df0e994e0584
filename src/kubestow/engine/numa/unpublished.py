"""The doubts about a report that come from the report and its Node alone.

Node Feature Discovery and the Resource Topology Exporter publish what the pod-resources API tells them, and the
Topology Manager's policy and scope. They list healthy devices only, by default as they were when the exporter started.
"""

from collections.abc import Iterator

from kubestow.api.gpus import is_gpu
from kubestow.api.resources import MEMORY
from kubestow.api.versions import features_of
from kubestow.engine.numa.bounds import Counts
from kubestow.engine.numa.doubts import AboutResources, AboutUnhealthyDevices
from kubestow.engine.numa.masks import MAX_NUMA_NODES
from kubestow.engine.numa.nrt_settings import NodeFacts
from kubestow.engine.numa.pod_request import is_memory
from kubestow.engine.numa.state import Doubt, NumaLayout, TopologyPolicy


def device_doubts(layout: NumaLayout, allocatable: dict[str, Counts], node: NodeFacts) -> Iterator[Doubt]:
    lenient = layout.policy == TopologyPolicy.BEST_EFFORT and MEMORY not in layout.managed
    if layout.policy == TopologyPolicy.NONE or layout.size == 1 or lenient:
        return
    for name, healthy, capacity in node.offered:
        if is_memory(name):
            continue
        listed, names = sum(allocatable[name][:-1]), frozenset((name,))
        if listed > capacity:
            cause = f"the zones have more {name} than the node: devices span NUMA nodes, or the report is out of date"
            yield AboutResources(cause, names)
        elif layout.complete:
            continue
        elif listed < healthy and (listed or capacity > healthy or is_gpu(name)):
            cause = f"the zones lack some of the node's {name}, whose plugin may have started after the exporter"
            yield AboutResources(cause, names)
        elif healthy <= listed < capacity and layout.policy != TopologyPolicy.SINGLE_NUMA_NODE:
            cause = f"the topology exporter does not publish the NUMA nodes of unhealthy {name}"
            yield AboutUnhealthyDevices(cause, name, capacity - listed)


def size_doubts(layout: NumaLayout, numa_nodes: int, node: NodeFacts) -> Iterator[Doubt]:
    """Some hint providers try every subset of a machine's NUMA nodes, even of those that have nothing to offer."""
    if numa_nodes <= MAX_NUMA_NODES:
        return
    stalls = f"tries every subset of the {numa_nodes} NUMA nodes, and may never answer"
    if memory := frozenset(filter(is_memory, layout.managed)):
        yield AboutResources(f"the static Memory Manager {stalls}", memory)
    if node.version and not features_of(node.version)["device_hints_from_own_numa_nodes"]:
        devices = frozenset(name for name, counts in layout.capacity if "/" in name and any(counts[:-1]))
        if devices and layout.policy != TopologyPolicy.NONE:
            yield AboutResources(f"before 1.36 the Device Manager {stalls}", devices)
