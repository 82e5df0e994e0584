"""What the running pods leave free, what that costs, and what could still start."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

from kubestow.api.resources import CPU, MEMORY
from kubestow.engine.numa import Certainty
from kubestow.engine.plan.largest import Largest, LargestGang, LargestPod
from kubestow.engine.plan.node_usage import NodeUsage, node_usage, request_shapes, total_usage
from kubestow.engine.plan.stranding import Stranding
from kubestow.engine.scaling.groups.node_groups import NodeGroups
from kubestow.engine.snapshot import Snapshot


class UsageCost(NamedTuple):
    """An hour of the nodes that have a price."""

    total: float
    free: float
    stranded: float


@dataclass(frozen=True)
class ClusterUsage:
    nodes: list[NodeUsage]
    prices: dict[str, float]
    """By node, an hour."""
    largest_pods: list[LargestPod]
    largest_gangs: list[LargestGang]
    pending_pods: int
    certainty: Certainty
    """Unverified if some node with free accelerators has no known topology, so that more may be stranded."""

    def cost(self, nodes: Iterable[NodeUsage]) -> UsageCost | None:
        parts = [_cost(node, self.prices[node.name]) for node in nodes if node.name in self.prices]
        return UsageCost(*(round(sum(each), 6) for each in zip(*parts, strict=True))) if parts else None


def cluster_usage(node_groups: NodeGroups, snapshot: Snapshot | None = None) -> ClusterUsage:
    """Pending pods take nothing, but show what pods ask for."""
    snapshot = snapshot or Snapshot(node_groups.cluster, node_groups.assumed_topologies(node_groups.cluster))
    pending = node_groups.cluster.pending.values()
    pods = chain((pod for node in snapshot.nodes for pod in node.pods), map(snapshot.pod_info, pending))
    stranding, nodes, prices, certainty = Stranding(request_shapes(pods)), [], {}, Certainty.EXACT
    for name, row in sorted(snapshot.rows.items()):
        group = node_groups.group_of.get(name)
        nodes.append(node := node_usage(snapshot, row, stranding, group.name if group else None))
        if (price := node_groups.price_of(snapshot.at(row)).hourly_cost) is not None:
            prices[name] = price
        usable = any(each.free > each.stranded for resource, each in node.resources.items() if "/" in resource)
        if usable and not snapshot.numa_states[row]:
            certainty = Certainty.UNVERIFIED
            snapshot.warn("unverified: more may be stranded on these nodes, whose NUMA topology is unknown", name)
    largest = Largest(snapshot, stranding)
    found = list(filter(None, (largest.pod(name) for name in total_usage(nodes) if name != MEMORY)))
    gangs = [gang for each in found if each.resource != CPU for gang in largest.gangs(each)]
    return ClusterUsage(nodes, prices, found, gangs, len(pending), certainty)


def _cost(node: NodeUsage, price: float) -> UsageCost:
    """As in scale-down, a node is as full as its fullest accelerator or, if it has none, its CPU or memory."""
    counted = [each for name, each in node.resources.items() if name not in (CPU, MEMORY)] or node.resources.values()
    if not (fullest := min(counted, key=lambda each: each.free / each.allocatable, default=None)):
        return UsageCost(price, 0, 0)
    return UsageCost(price, price * fullest.free / fullest.allocatable, price * fullest.stranded / fullest.allocatable)
