"""The kinds of node that can be bought, and putting some of them into a snapshot."""

import contextlib
from collections import Counter
from dataclasses import dataclass
from itertools import count

from kubestow.api.gpus import dra_gpu_count, gpu_count
from kubestow.api.node import ZONE
from kubestow.api.resources import CPU, MEMORY, PODS, Amounts, amounts
from kubestow.engine.framework.interface import PluginFailure, Unschedulable
from kubestow.engine.scaling.groups.limits import Limits, LimitUsage
from kubestow.engine.scaling.groups.node_groups import Group, NodeGroups
from kubestow.engine.scaling.groups.templates import Template
from kubestow.engine.scheduling.handle import Handle
from kubestow.engine.snapshot import NodeInfo, PodInfo

# Without prices a node is weighed in cores, at about the ratios at which clouds rent the parts.
_CORES_PER_GIB = 1 / 8
_CORES_PER_GPU = 32


@dataclass(frozen=True, eq=False)
class Offering:
    group: Group
    template: Template
    draw: LimitUsage

    @property
    def zone(self) -> str | None:
        return self.template.empty.node.labels.get(ZONE)


NodeCounts = Counter[Offering]
"""How many nodes of each kind."""


def offerings_of(fleet: NodeGroups, limits: Limits) -> list[Offering]:
    return [
        Offering(group, template, limits.draw(template.empty, group, template.empty))
        for _, group in sorted(fleet.groups.items())
        if group.name not in fleet.options.closed
        for template in group.templates.values()
    ]


def size_in_cores(node: NodeInfo) -> float:
    """The pods' share of a purchase is fixed, so the smallest purchase by this measure wastes least."""
    have = amounts(node.node.capacity)
    gpus = gpu_count(node.node.allocatable) or dra_gpu_count(node.slices)
    return have.get(CPU, 0) / 1000 + have.get(MEMORY, 0) / 2**30 * _CORES_PER_GIB + gpus * _CORES_PER_GPU


def add_nodes(order: NodeCounts, handle: Handle) -> dict[str, Offering]:
    """Add the nodes, each with its DaemonSet and static pods. Returns them by name."""
    snapshot = handle.snapshot
    numbers: dict[str, count[int]] = {}
    delivered = {}
    for offering in sorted(order, key=lambda each: (each.group.name, each.zone or "")):
        names = (f"{offering.group.name}-new-{number}" for number in numbers.setdefault(offering.group.name, count(1)))
        for _ in range(order[offering]):
            name = next(name for name in names if name not in snapshot.rows)
            _start(offering.template, name, handle)
            delivered[name] = offering
    return delivered


def _start(template: Template, name: str, handle: Handle) -> None:
    snapshot, node = handle.snapshot, template.node(name)
    for kind, each in template.objects.items():
        snapshot.put_object(kind, name, each)
    snapshot.add_node(node)
    room = amounts(node.node.allocatable)
    for pod in map(snapshot.pod_info, template.first_pods(node.node, snapshot.cluster)):
        needs = needs_of(pod)
        if any(amount > room.get(resource, 0) for resource, amount in needs.items()):
            snapshot.warn("DaemonSet or static pods do not fit the new nodes of these groups", template.empty.name)
            continue
        room = {resource: amount - needs.get(resource, 0) for resource, amount in room.items()}
        with contextlib.suppress(Unschedulable, PluginFailure):  # it waits for its devices, and takes up nothing
            handle.framework(pod).assume(pod, name, snapshot)


def needs_of(pod: PodInfo) -> Amounts:
    return {name: amount for name, amount in pod.resources.requests.items() if amount} | {PODS: 1}
