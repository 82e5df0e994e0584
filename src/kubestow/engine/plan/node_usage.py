"""How much of one node is requested, free and stranded. `usage` and the live roles' metrics both come from here."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from kubestow.api.node import Node
from kubestow.api.pod_traits import needs_rescheduling
from kubestow.api.resources import CPU, MEMORY
from kubestow.engine.plan.occupancy import allocatable_and_free, is_accelerator, node_needs
from kubestow.engine.plan.stranding import RequestShape, Stranding
from kubestow.engine.scaling.groups.discovery import POOL_LABELS
from kubestow.engine.snapshot import PodInfo, Snapshot

CORDONED, NOT_READY = "Cordoned", "NotReady"


class ResourceUsage(NamedTuple):
    """In the units of `api.resources`. What is stranded is a part of what is free."""

    allocatable: int
    requested: int
    free: int
    stranded: int


@dataclass(frozen=True)
class NodeUsage:
    name: str
    group: str | None
    resources: dict[str, ResourceUsage]
    """Accelerators, CPU and memory. A DRA driver's accelerators go by its name."""
    reasons: dict[str, str]
    """For each resource of which some is stranded."""
    idle: bool
    """It has no pod that would have to run elsewhere."""


def request_shapes(pods: Iterable[PodInfo]) -> Iterator[RequestShape]:
    """What the pods ask for, with few repeats."""
    distinct = {pod.key if pod.claims else id(pod.resources): pod for pod in pods if needs_rescheduling(pod.pod)}
    return ((node_needs(pod), pod.resources.pod_request) for pod in distinct.values())


def why_closed(node: Node) -> str:
    """Why the node takes no pods at all. Empty if it takes some."""
    if any(each.type == "Ready" and each.status != "True" for each in node.status.conditions):
        return NOT_READY
    return CORDONED if node.spec.unschedulable else ""


def node_usage(snapshot: Snapshot, row: int, stranding: Stranding, group: str | None = None) -> NodeUsage:
    """Without a `group`, the node's pool label names it."""
    info, numa_state = snapshot.at(row), snapshot.numa_states[row]
    have, free = allocatable_and_free(snapshot, row)
    closed, resources, reasons = why_closed(info.node), {}, {}
    for name in filter(have.get, (*filter(is_accelerator, have), CPU, MEMORY)):
        if closed or not free[name]:
            stranded, reason = free[name], closed
        elif name in (CPU, MEMORY):
            reason = stranding.why_unusable(name, free, numa_state)
            stranded = free[name] if reason else 0
        else:
            stranded, _, reason = stranding.stranded(name, free, numa_state)
        resources[name] = ResourceUsage(have[name], have[name] - free[name], free[name], stranded)
        if stranded:
            reasons[name] = reason
    group = group or next(filter(None, map(info.node.labels.get, POOL_LABELS)), None)
    return NodeUsage(info.name, group, resources, reasons, not any(needs_rescheduling(pod.pod) for pod in info.pods))


def total_usage(nodes: Iterable[NodeUsage]) -> dict[str, ResourceUsage]:
    """Accelerators first."""
    parts: dict[str, list[ResourceUsage]] = {}
    for node in nodes:
        for name, each in node.resources.items():
            parts.setdefault(name, []).append(each)
    names = sorted(parts, key=lambda name: (name in (CPU, MEMORY), name))
    return {name: ResourceUsage(*map(sum, zip(*parts[name], strict=True))) for name in names}


def by_group(nodes: Iterable[NodeUsage]) -> dict[str | None, list[NodeUsage]]:
    groups: dict[str | None, list[NodeUsage]] = {}
    for node in sorted(nodes, key=lambda each: (not each.group, each.group)):
        groups.setdefault(node.group, []).append(node)
    return groups


def in_base_units(name: str, amount: int) -> float:
    """Cores, bytes or devices."""
    return (amount / 1000 if amount % 1000 else amount // 1000) if name == CPU else amount
