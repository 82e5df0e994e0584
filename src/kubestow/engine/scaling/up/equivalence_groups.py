"""What waiting pods need of new nodes, reduced to numbers for the optimiser.

The engine itself is asked, on one sample node of each offer. The numbers may be too hopeful, as every order is
replayed afterwards.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from kubestow.api import kinds
from kubestow.api.meta import signature
from kubestow.api.pod_traits import without_pod_affinity
from kubestow.api.resources import PODS
from kubestow.engine.arrays import Floats, Mask
from kubestow.engine.framework.interface import PluginFailure, Unschedulable
from kubestow.engine.scaling.up.offerings import NodeCounts, Offering, add_nodes, needs_of
from kubestow.engine.scaling.up.topology import TopologyDomains
from kubestow.engine.scheduling.handle import Handle
from kubestow.engine.snapshot import PodInfo
from kubestow.engine.snapshot.usage import Usage

_MOST_BATCHES = 100
_COARSENINGS = (1.05, 1.2, 1.5, 2.0)
_FEW_OFFERS = 16
_FAVOURITES = 3


@dataclass
class EquivalenceGroup:
    """Pods that are alike to the optimiser."""

    pods: list[PodInfo]
    needs: Floats
    """By resource: the mean over the pods."""
    per_node: Floats
    """By offer: how many of them one node takes."""
    rivalry: Hashable
    """If true: batches with the same value share out those places, as they compete for devices, a port or a host."""


@dataclass
class EquivalenceGroups:
    offerings: list[Offering]
    room: Floats
    """By offer and resource: what is free once the DaemonSets run."""
    batches: list[EquivalenceGroup]

    def narrowed(self, kept: Mask) -> "EquivalenceGroups":
        batches = [EquivalenceGroup(each.pods, each.needs, each.per_node[kept], each.rivalry) for each in self.batches]
        return EquivalenceGroups(
            [offering for offering, keep in zip(self.offerings, kept, strict=True) if keep], self.room[kept], batches
        )


def survey(
    pods: Sequence[PodInfo], prices: Mapping[Offering, float], handle: Handle, *, zoned: bool = True
) -> EquivalenceGroups:
    """Pods that no offer takes are left out, and of many offers, those that no batch would favour.

    Unless `zoned`, pods' ties to other pods are set aside, so that no order that might work is ruled out.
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
        room = np.array([snapshot.tracker(Usage).free[name][rows] for name in resources], float).T.clip(0)
        with snapshot.trial():
            allowed = TopologyDomains(handle, rows, price).allowed(pods if zoned else list(map(_untied, pods)))
        found = EquivalenceGroups(list(names), room, _batches(pods, allowed, table, room))
        found = found.narrowed(_favourites(found, price))
        for batch in found.batches:
            for index in np.flatnonzero(batch.per_node > 1):
                offering = found.offerings[index]
                if handle.assigns_numa_nodes(batch.pods[0]) or _totals_may_mislead(batch.pods[0], offering):
                    some = batch.pods[: int(batch.per_node[index])]
                    batch.per_node[index] = max(1, _count_admitted(some, names[offering], handle))
    return found


def _batches(pods: Sequence[PodInfo], allowed: list[Mask], table: Floats, room: Floats) -> list[EquivalenceGroup]:
    """Pods of different sizes are put together, ever more coarsely, while there are too many batches."""
    alike: defaultdict[tuple[Hashable, bytes, bytes], list[int]] = defaultdict(list)
    for index, pod in enumerate(pods):
        if allowed[index].any():
            claims = signature([claim.spec for claim in pod.claims])
            alike[(pod.priority, _rivalry(pod), claims), allowed[index].tobytes(), table[index].tobytes()].append(index)
    exact = [(key[0], members) for key, members in alike.items()]
    groups = [(allowed[members[0]], members) for _, members in exact]
    for ratio in _COARSENINGS:
        if len(groups) <= _MOST_BATCHES:
            break
        merged: dict[Hashable, tuple[Mask, list[int]]] = {}
        for kind, members in exact:
            needs, offerings = table[members[0]], allowed[members[0]]
            rounded = ratio ** np.ceil(np.log(needs.clip(1)) / np.log(ratio)) * (needs > 0)
            roomy = offerings & (room >= rounded).all(axis=1)
            offerings = roomy if roomy.any() else offerings
            merged.setdefault((kind, rounded.tobytes(), offerings.tobytes()), (offerings, []))[1].extend(members)
        groups = list(merged.values())
    return [
        _batch([pods[index] for index in members], table[members], offerings, room) for offerings, members in groups
    ]


def _batch(pods: list[PodInfo], table: Floats, allowed: Mask, room: Floats) -> EquivalenceGroup:
    needs, rivalry = table.mean(axis=0), _rivalry(pods[0])
    fitting = np.floor(room[:, needs > 0] / needs[needs > 0]).min(axis=1).clip(1)
    return EquivalenceGroup(pods, needs, allowed * (1.0 if _is_solitary(pods[0]) else fitting), rivalry)


def _is_solitary(pod: PodInfo) -> bool:
    """Whether no two such pods share a node."""
    terms = pod.spec.affinity.pod_anti_affinity.required
    avoids_itself = any(term.label_selector and term.label_selector.matches(pod.labels) for term in terms)
    return avoids_itself or bool(pod.resources.host_ports)


def _rivalry(pod: PodInfo) -> Hashable:
    if _is_solitary(pod):
        return pod.resources.host_ports or (pod.namespace, signature(pod.spec.affinity.pod_anti_affinity.required))
    requests = [request for claim in pod.claims for request in claim.spec.devices.requests]
    return frozenset((request.exactly or request.first_available[0]).device_class_name for request in requests)


def _favourites(found: EquivalenceGroups, price: Floats) -> Mask:
    usable = np.any([batch.per_node for batch in found.batches] or [np.zeros(len(price))], axis=0)
    if usable.sum() <= _FEW_OFFERS:
        return np.asarray(usable)
    kept = np.zeros(len(price), bool)

    def favour(share: Floats, count: int) -> None:
        """`share` is how much of some work one node of each offer does."""
        able = np.flatnonzero(share)
        kept[able[np.argsort(price[able] / share[able], kind="stable")[:count]]] = True

    for batch in found.batches:
        favour(batch.per_node, _FAVOURITES)
        favour(batch.per_node.clip(max=len(batch.pods)), 1)
    # A mix of pods may fill a node that none of them fills alone.
    served = np.array([(batch.per_node > 0) * len(batch.pods) for batch in found.batches]).T
    demand = served @ np.array([batch.needs for batch in found.batches])
    nodes_needed = (demand / found.room.clip(1)).max(axis=1)
    favour(served.sum(axis=1) / nodes_needed.clip(1), _FEW_OFFERS // 2)
    return kept


def _totals_may_mislead(pod: PodInfo, offering: Offering) -> bool:
    template = offering.template
    return bool(
        pod.claims
        or (pod.resources.pod_request and template.empty.topology)
        or (pod.spec.volumes and kinds.CSI_NODE in template.objects)
    )


def _count_admitted(pods: list[PodInfo], node: str, handle: Handle) -> int:
    """How many of the pods the node takes, one after another, with their ties to other pods set aside."""
    snapshot = handle.snapshot
    with snapshot.trial():
        for count, alone in enumerate(map(_untied, pods)):
            if not handle.filter(alone).feasible[snapshot.rows[node]]:
                return count
            try:
                handle.framework(alone).bind(alone, node, snapshot)
            except (Unschedulable, PluginFailure):
                return count
    return len(pods)


def _untied(pod: PodInfo) -> PodInfo:
    return PodInfo(without_pod_affinity(pod.pod), pod.claims)
