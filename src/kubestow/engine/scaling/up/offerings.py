"""Offerings, as Karpenter calls the kinds of node that can be added, and adding them to a snapshot."""

import contextlib
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, count

import numpy as np

from kubestow.api.gpus import dra_gpu_count, gpu_count
from kubestow.api.node import ZONE
from kubestow.api.pod import Pod
from kubestow.api.resources import CPU, MEMORY, PODS, Amounts, amounts, quantities
from kubestow.engine.dra.extended_resources import served_resources
from kubestow.engine.framework.interface import PluginFailure, Unschedulable
from kubestow.engine.scaling.catalog.lookup import Price
from kubestow.engine.scaling.groups.launchables import Launchables
from kubestow.engine.scaling.groups.limits import NODES, Limits, LimitUsage
from kubestow.engine.scaling.groups.node_groups import NodeGroupInfo, NodeGroups
from kubestow.engine.scaling.groups.templates import Template
from kubestow.engine.scaling.up.shortlist import Demand
from kubestow.engine.scheduling.handle import Handle
from kubestow.engine.snapshot import NodeInfo, PodInfo

# Without prices a node is weighed in cores, at about the ratios at which clouds rent the parts.
_CORES_PER_GIB = 1 / 8
_CORES_PER_GPU = 32
_UNPRICED_MARGIN = 4
_NEW = "-new-"


@dataclass(frozen=True, eq=False)
class Offering:
    group: NodeGroupInfo
    template: Template
    usage: LimitUsage
    price: Price = field(default_factory=Price)

    @property
    def zone(self) -> str | None:
        return self.template.empty.node.labels.get(ZONE)


NodeCounts = Counter[Offering]
"""How many nodes of each kind."""


def offerings_of(
    node_groups: NodeGroups, limits: Limits, closed: Container[str], pods: Iterable[Pod] | None = None
) -> list[Offering]:
    """Of a group's many instance types, only those that may be best for the pods, by default the cluster's."""
    cluster = node_groups.cluster
    demand = Demand(chain(cluster.pending.values(), cluster.bound.values()) if pods is None else pods, cluster)
    return [
        Offering(
            group,
            template,
            limits.usage(template.empty, group, template.empty),
            node_groups.price_in(group, template.empty.node.labels),
        )
        for _, group in sorted(node_groups.groups.items())
        if group.name not in closed
        for template in (
            _shortlisted(group, group.launchables, demand, node_groups, limits)
            if group.launchables
            else group.templates.values()
        )
    ]


def _shortlisted(
    group: NodeGroupInfo, launchables: Launchables, demand: Demand, node_groups: NodeGroups, limits: Limits
) -> Iterator[Template]:
    if launchables.closed:
        return
    machines = dict.fromkeys(each.machine for each in launchables.all)
    sizes = {each: _cores(each.capacity, gpu_count(quantities(each.capacity))) for each in machines}
    weights = [sizes[each.machine] for each in launchables.all]
    if node_groups.options.objective != "waste":
        weights = comparable_costs([node_groups.price_in(group, each.labels) for each in launchables.all], weights)
    limited = limits.limited_resources(group, {name for each in machines for name in each.capacity})
    usages = [[each.machine.capacity.get(name, name == NODES) for each in launchables.all] for name in limited]
    for index in demand.shortlist(launchables.all, launchables.options.taints, np.array([weights, *usages], float).T):
        yield launchables.template(launchables.all[index])


def comparable_costs(prices: Sequence[Price], sizes: Sequence[float]) -> list[float]:
    """An unpriced node counts as much dearer for its size than any other, so it is chosen only for want of one."""
    guides = list(zip((each.guide for each in prices), sizes, strict=True))
    dearest = max((guide / size for guide, size in guides if guide and size), default=1)
    return [size * dearest * _UNPRICED_MARGIN if guide is None else guide for guide, size in guides]


def size_in_cores(node: NodeInfo) -> float:
    """The pods' requests are fixed, so the smallest scale-up by this measure wastes least."""
    return _cores(amounts(node.node.capacity), gpu_count(node.node.allocatable) or dra_gpu_count(node.slices))


def _cores(have: Amounts, gpus: int) -> float:
    return have.get(CPU, 0) / 1000 + have.get(MEMORY, 0) / 2**30 * _CORES_PER_GIB + gpus * _CORES_PER_GPU


def add_nodes(counts: NodeCounts, handle: Handle) -> dict[str, Offering]:
    """Add the nodes, each with its DaemonSet and static pods. Returns them by name."""
    snapshot = handle.snapshot
    numbers: dict[str, count[int]] = {}
    added = {}
    for offering in sorted(counts, key=lambda each: (each.group.name, each.zone or "")):
        names = (f"{offering.group.name}{_NEW}{number}" for number in numbers.setdefault(offering.group.name, count(1)))
        for _ in range(counts[offering]):
            name = next(name for name in names if name not in snapshot.rows)
            _start(offering.template, name, handle)
            added[name] = offering
    return added


def group_of_added(name: str) -> str:
    """The group of a node that `add_nodes` has named."""
    return name.rpartition(_NEW)[0]


def _start(template: Template, name: str, handle: Handle) -> None:
    snapshot, node = handle.snapshot, template.node(name)
    for kind, each in template.objects.items():
        snapshot.put_object(kind, name, each)
    snapshot.add_node(node)
    free = amounts(node.node.allocatable)
    for pod in map(snapshot.pod_info, template.first_pods(node.node, snapshot.cluster)):
        served = served_resources(snapshot, handle.gates)
        needs = {
            name: amount
            for name, amount in needs_of(pod).items()
            if name not in served or node.node.allocatable.get(name)
        }
        if not fits_totals(needs, free):
            snapshot.warn("DaemonSet or static pods do not fit the new nodes of these groups", template.empty.name)
            continue
        free = {resource: amount - needs.get(resource, 0) for resource, amount in free.items()}
        with contextlib.suppress(Unschedulable, PluginFailure):  # it waits for its devices, and takes up nothing
            handle.framework(pod).assume(pod, name, snapshot)


def fits_totals(needs: Amounts, free: Mapping[str, int]) -> bool:
    """Whether a node's free resources cover the needs, leaving NUMA alignment aside."""
    return all(amount <= free.get(name, 0) for name, amount in needs.items())


def needs_of(pod: PodInfo) -> Amounts:
    return {name: amount for name, amount in pod.resources.requests.items() if amount} | {PODS: 1}
