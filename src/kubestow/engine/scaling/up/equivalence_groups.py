"""Pods that are alike, and what they need of new nodes, as numbers for the solver.

The filters are run on one sample node of each offering. The numbers may be optimistic, as every proposal is replayed.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from kubestow.api import kinds
from kubestow.api.meta import signature
from kubestow.api.pod_traits import without_pod_affinity
from kubestow.api.resources import CPU, MEMORY, PODS
from kubestow.engine.arrays import Floats, Integers, Mask
from kubestow.engine.dra.extended_resources import free_amounts, requested_classes, served_resources
from kubestow.engine.framework.interface import PluginFailure, Unschedulable
from kubestow.engine.scaling.up.offerings import NodeCounts, Offering, add_nodes, needs_of
from kubestow.engine.scaling.up.topology import TopologyDomains
from kubestow.engine.scheduling.handle import Handle
from kubestow.engine.snapshot import PodInfo

_MAX_GROUPS = 100
_COARSENINGS = (1.05, 1.2, 1.5, 2.0)
_FEW_OFFERINGS = 16
_BEST_PER_GROUP = 3
_MOST_ADMISSION_CHECKS = 64


@dataclass
class EquivalenceGroup:
    """Pods that are alike to the solver."""

    pods: list[PodInfo]
    needs: Floats
    """By resource: the mean over the pods."""
    per_node: Floats
    """By offering: how many of them one node takes."""
    contention: Hashable
    """Unless empty: groups with the same value compete for devices, a port or a host, and so share `per_node`."""


@dataclass
class EquivalenceGroups:
    offerings: list[Offering]
    resources: list[str]
    free: Floats
    """By offering and resource: what is free once the DaemonSets run."""
    groups: list[EquivalenceGroup]

    def narrowed(self, kept: Mask) -> "EquivalenceGroups":
        groups = [EquivalenceGroup(each.pods, each.needs, each.per_node[kept], each.contention) for each in self.groups]
        offerings = [offering for offering, keep in zip(self.offerings, kept, strict=True) if keep]
        return EquivalenceGroups(offerings, self.resources, self.free[kept], groups)


def build_equivalence_groups(
    pods: Sequence[PodInfo], prices: Mapping[Offering, float], handle: Handle, *, zoned: bool = True
) -> EquivalenceGroups:
    """Pods that fit no offering are left out. Of many offerings, only the best for each group are kept.

    Unless `zoned`, pod affinity and spreading are ignored, so that nothing that might work is ruled out.
    """
    snapshot = handle.snapshot
    needs = [needs_of(pod) for pod in pods]
    resources = sorted({PODS}.union(*needs))
    table = np.array([[each.get(name, 0) for name in resources] for each in needs], float)
    with snapshot.trial():
        samples = add_nodes(NodeCounts(prices.keys()), handle)
        names = {offering: name for name, offering in samples.items()}
        rows = np.array([snapshot.rows[name] for name in samples])
        price = np.array([prices[offering] for offering in names])
        free = _free(resources, rows, handle)
        with snapshot.trial():
            allowed = TopologyDomains(handle, rows, price).allowed(
                pods if zoned else list(map(_without_affinity, pods))
            )
        found = EquivalenceGroups(list(names), resources, free, _make_groups(pods, allowed, table, free))
        found = found.narrowed(_shortlist(found, price))
        _limit_to_admitted(found, names, handle)
    return found


def as_given(sets: Sequence[list[PodInfo]], offerings: Iterable[Offering], handle: Handle) -> EquivalenceGroups:
    """A group for each set of pods, over all of the offerings. Pod affinity and spreading rule no offering out."""
    snapshot = handle.snapshot
    needs = [needs_of(pods[0]) for pods in sets]
    resources = sorted({PODS, CPU, MEMORY}.union(*needs))
    with snapshot.trial():
        samples = add_nodes(NodeCounts(offerings), handle)
        rows = np.array([snapshot.rows[name] for name in samples])
        free = _free(resources, rows, handle)
        groups = [
            _make_group(
                pods,
                np.array([[own.get(name, 0) for name in resources]], float),
                handle.filter(_without_affinity(pods[0])).feasible[rows],
                free,
            )
            for pods, own in zip(sets, needs, strict=True)
        ]
        found = EquivalenceGroups(list(samples.values()), resources, free, groups)
        if len(samples) <= _MOST_ADMISSION_CHECKS:
            _limit_to_admitted(found, {offering: name for name, offering in samples.items()}, handle)
    return found


def _free(resources: list[str], rows: Integers, handle: Handle) -> Floats:
    return np.array([free_amounts(name, handle.snapshot, handle.gates)[rows] for name in resources], float).T.clip(0)


def _limit_to_admitted(found: EquivalenceGroups, samples: Mapping[Offering, str], handle: Handle) -> None:
    for group in found.groups:
        pinned = handle.assigns_numa_nodes(group.pods[0])
        for index in np.flatnonzero(group.per_node > 1).tolist():
            offering = found.offerings[index]
            if pinned or _totals_may_mislead(group.pods[0], offering, handle):
                some = group.pods[: int(group.per_node[index])]
                group.per_node[index] = max(1, _count_admitted(some, samples[offering], handle))


def _make_groups(pods: Sequence[PodInfo], allowed: list[Mask], table: Floats, free: Floats) -> list[EquivalenceGroup]:
    """Pods of different sizes are put together, ever more coarsely, while there are too many groups."""
    alike: defaultdict[tuple[Hashable, bytes, bytes], list[int]] = defaultdict(list)
    for index, pod in enumerate(pods):
        if allowed[index].any():
            claims = signature([claim.spec for claim in pod.claims])
            alike[(pod.priority, _contention(pod), claims), allowed[index].tobytes(), table[index].tobytes()].append(
                index
            )
    exact = [(key[0], members) for key, members in alike.items()]
    sets = [(allowed[members[0]], members) for _, members in exact]
    for ratio in _COARSENINGS:
        if len(sets) <= _MAX_GROUPS:
            break
        merged: dict[Hashable, tuple[Mask, list[int]]] = {}
        for kind, members in exact:
            needs, offerings = table[members[0]], allowed[members[0]]
            rounded = ratio ** np.ceil(np.log(needs.clip(1)) / np.log(ratio)) * (needs > 0)
            fitting = offerings & (free >= rounded).all(axis=1)
            offerings = fitting if fitting.any() else offerings
            merged.setdefault((kind, rounded.tobytes(), offerings.tobytes()), (offerings, []))[1].extend(members)
        sets = list(merged.values())
    return [
        _make_group([pods[index] for index in members], table[members], offerings, free) for offerings, members in sets
    ]


def _make_group(pods: list[PodInfo], table: Floats, allowed: Mask, free: Floats) -> EquivalenceGroup:
    needs, contention = table.mean(axis=0), _contention(pods[0])
    fitting = np.floor(free[:, needs > 0] / needs[needs > 0]).min(axis=1).clip(1)
    return EquivalenceGroup(pods, needs, allowed * (1.0 if _is_one_per_node(pods[0]) else fitting), contention)


def _is_one_per_node(pod: PodInfo) -> bool:
    """Whether no two such pods share a node."""
    terms = pod.spec.affinity.pod_anti_affinity.required
    avoids_itself = any(term.label_selector and term.label_selector.matches(pod.labels) for term in terms)
    return avoids_itself or bool(pod.resources.host_ports)


def _contention(pod: PodInfo) -> Hashable:
    if _is_one_per_node(pod):
        return pod.resources.host_ports or (pod.namespace, signature(pod.spec.affinity.pod_anti_affinity.required))
    requests = [request for claim in pod.claims for request in claim.spec.devices.requests]
    return frozenset((request.exactly or request.first_available[0]).device_class_name for request in requests)


def _shortlist(found: EquivalenceGroups, price: Floats) -> Mask:
    usable = np.any([group.per_node for group in found.groups] or [np.zeros(len(price))], axis=0)
    if usable.sum() <= _FEW_OFFERINGS:
        return np.asarray(usable)
    kept = np.zeros(len(price), bool)

    def keep_best(share: Floats, count: int) -> None:
        """`share` is how much of some work one node of each offering does."""
        able = np.flatnonzero(share)
        kept[able[np.argsort(price[able] / share[able], kind="stable")[:count]]] = True

    for group in found.groups:
        keep_best(group.per_node, _BEST_PER_GROUP)
        keep_best(group.per_node.clip(max=len(group.pods)), 1)
    # A mix of pods may fill a node that none of them fills alone.
    served = np.array([(group.per_node > 0) * len(group.pods) for group in found.groups]).T
    demand = served @ np.array([group.needs for group in found.groups])
    nodes_needed = (demand / found.free.clip(1)).max(axis=1)
    keep_best(served.sum(axis=1) / nodes_needed.clip(1), _FEW_OFFERINGS // 2)
    return kept


def _totals_may_mislead(pod: PodInfo, offering: Offering, handle: Handle) -> bool:
    template = offering.template
    return bool(
        pod.claims
        or (template.empty.slices and requested_classes(pod, served_resources(handle.snapshot, handle.gates)))
        or (pod.resources.pod_request and template.empty.topology)
        or (pod.spec.volumes and kinds.CSI_NODE in template.objects)
    )


def _count_admitted(pods: list[PodInfo], node: str, handle: Handle) -> int:
    """How many of the pods the node takes, one after another, ignoring pod affinity and spreading."""
    snapshot = handle.snapshot
    with snapshot.trial():
        for count, alone in enumerate(map(_without_affinity, pods)):
            if not handle.filter(alone).feasible[snapshot.rows[node]]:
                return count
            try:
                handle.framework(alone).bind(alone, node, snapshot)
            except (Unschedulable, PluginFailure):
                return count
    return len(pods)


def _without_affinity(pod: PodInfo) -> PodInfo:
    return PodInfo(without_pod_affinity(pod.pod), pod.claims)
