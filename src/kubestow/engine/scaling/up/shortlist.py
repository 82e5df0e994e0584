"""Which of a group's thousands of offerings are worth a template, for these pods. It looks at arrays alone.

Within a zone, an offering is left out if another costs no more, has as much free, and takes the same pods. If many
remain, the best few for each kind of pod and for their mix are kept.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np

from kubestow.api.cluster import Cluster
from kubestow.api.meta import signature
from kubestow.api.node import HOSTNAME, ZONE
from kubestow.api.pod import Pod, PodSpec
from kubestow.api.resources import PODS, STORAGE, Amounts
from kubestow.api.taints import Taint, blocking
from kubestow.engine.arrays import Floats, Integers, Mask
from kubestow.engine.scaling.groups.custom_labels import node_requirements, topology_keys
from kubestow.engine.scaling.groups.launchables import Launchable
from kubestow.engine.snapshot import PodInfo

_FEW = 120
_BEST_FOR_THE_MIX = 4
_PLENTY = 2.0**62


def _needs(pod: Pod) -> Amounts:
    return {**PodInfo(pod).resources.requests, PODS: 1}


class Demand:
    """Pods as rows: one for those with the same requests and the same rules about a node's labels and taints."""

    def __init__(self, pods: Iterable[Pod], cluster: Cluster) -> None:
        self._pods, self._cluster = pods, cluster
        self._rows: list[int] = []

    @cached_property
    def _kinds(self) -> list[tuple[Pod, Amounts, int]]:
        """A pod of each kind, its needs, and how many there are."""
        rows: dict[bytes, int] = {}
        by_spec: dict[int, int] = {}
        found: list[tuple[Pod, Amounts]] = []
        for pod in self._pods:
            if id(pod.spec) not in by_spec:
                needs = _needs(pod)
                key = signature((needs, _rules(pod.spec), sorted(topology_keys(pod.spec))))
                by_spec[id(pod.spec)] = rows.setdefault(key, len(rows))
                found += [(pod, needs)] * (len(rows) > len(found))
            self._rows.append(by_spec[id(pod.spec)])
        counts = Counter(self._rows)
        return [(*each, counts[row]) for row, each in enumerate(found)]

    @cached_property
    def _daemons(self) -> list[tuple[Pod, Amounts]]:
        pods = (Pod(spec=each.spec.template.spec) for each in self._cluster.daemon_sets.values())
        return [(pod, _needs(pod)) for pod in pods]

    def fitting(self, launchables: Sequence[Launchable], taints: Sequence[Taint]) -> Mask:
        """By pod and launchable: whether it fits by labels, taints and totals."""
        needs, free, allowed = self._tables(launchables, taints)
        return np.asarray(allowed & (_copies(needs, free) >= 1))[self._rows]

    def shortlist(self, launchables: Sequence[Launchable], taints: Sequence[Taint], costs: Floats) -> list[int]:
        """`costs` has a row for each launchable: its price first, and then what it counts for against limits."""
        if not (self._kinds and launchables):
            return []
        needs, free, allowed = self._tables(launchables, taints)
        keys = sorted({ZONE}.union(*(topology_keys(pod.spec) for pod, _, _ in self._kinds)) - {HOSTNAME})
        # The arrays do not show what NUMA nodes and DRA devices take, so such a type stands for no other.
        domains = defaultdict(list)
        for index, (machine, labels) in enumerate(launchables):
            apart = machine.topology or (machine.observed and machine.observed.common.resource_slices)
            domains[machine.kind.name if apart else "", *map(labels.get, keys)].append(index)
        _, distinct = np.unique(np.packbits(allowed, axis=1), axis=0, return_index=True)
        merits = np.hstack([-costs, free, allowed[distinct].T])
        fronts = [_undominated(np.array(each), merits) for each in domains.values()]
        counts = np.array([count for _, _, count in self._kinds], float)
        few = sum(map(len, fronts)) <= _FEW
        kept = (
            each[_best(needs, counts, free[each], allowed[:, each], costs[each], all_that_fit=few)] for each in fronts
        )
        return sorted(np.concatenate(list(kept)).tolist())

    def _tables(self, launchables: Sequence[Launchable], taints: Sequence[Taint]) -> tuple[Floats, Floats, Mask]:
        """What each kind of pod needs, what each node has free beside its DaemonSets, and who may go where."""
        resources = sorted(set[str]().union(*(needs for _, needs, _ in self._kinds)))
        # A template borrows the ephemeral storage that the catalogue does not tell.
        sizes = [{STORAGE: _PLENTY, **each.machine.allocatable} for each in launchables]
        free, labels = _table(sizes, resources), [each.labels for each in launchables]
        if self._daemons:
            runs = _allowed([pod.spec for pod, _ in self._daemons], labels, taints)
            free -= runs.T @ _table([needs for _, needs in self._daemons], resources)
        allowed = _allowed([pod.spec for pod, _, _ in self._kinds], labels, taints)
        return _table([needs for _, needs, _ in self._kinds], resources), free.clip(0), allowed


def _table(rows: Collection[Mapping[str, float]], resources: Sequence[str]) -> Floats:
    return np.array([[each.get(name, 0) for name in resources] for each in rows], float)


def _rules(spec: PodSpec) -> bytes:
    return signature((spec.node_selector, spec.affinity.node_affinity.required, spec.tolerations))


def _allowed(specs: Sequence[PodSpec], labels: Sequence[Mapping[str, str]], taints: Sequence[Taint]) -> Mask:
    """Each rule is tried once on each set of values of the labels that it names."""
    by_keys: dict[tuple[str, ...], tuple[list[dict[str, str]], Integers]] = {}
    by_rules: dict[bytes, Mask] = {}
    for spec in specs:
        if (rules := _rules(spec)) in by_rules:
            continue
        if (keys := tuple(sorted({each.key for each in node_requirements(spec)}))) not in by_keys:
            numbers: dict[tuple[str | None, ...], int] = {}
            codes = np.array([numbers.setdefault(tuple(map(each.get, keys)), len(numbers)) for each in labels])
            by_keys[keys] = (
                [{k: v for k, v in zip(keys, each, strict=True) if v is not None} for each in numbers],
                codes,
            )
        (distinct, codes), required = by_keys[keys], spec.affinity.node_affinity.required
        matches = [
            spec.node_selector.items() <= each.items() and (not required or required.matches("", each))
            for each in distinct
        ]
        by_rules[rules] = np.array(matches)[codes] & (not blocking(taints, spec.tolerations))
    return np.array([by_rules[_rules(spec)] for spec in specs])


def _undominated(indexes: Integers, merits: Floats) -> Integers:
    """The cheapest that is left stays, and puts out all that are better in nothing."""
    left, kept = indexes[np.lexsort(-merits[indexes].T[::-1])], []
    while len(left):
        kept.append(left[0])
        left = left[(merits[left] > merits[left[0]]).any(axis=1)]
    return np.array(kept)


def _copies(needs: Floats, free: Floats) -> Floats:
    """By kind of pod and node: how many of them it has room for, with the fraction."""
    copies = np.full((len(needs), len(free)), np.inf)
    for need, have in zip(needs.T, free.T, strict=True):
        copies[need > 0] = np.minimum(copies[need > 0], have / need[need > 0, None])
    return copies


def _best(needs: Floats, counts: Floats, free: Floats, allowed: Mask, costs: Floats, *, all_that_fit: bool) -> Mask:
    copies = _copies(needs, free)
    per_node = np.floor(copies) * allowed
    kept = np.asarray(per_node.any(axis=0) & all_that_fit)
    # The roomiest is the likeliest to take a pod in the end, and the one that shows best why none does.
    kept[(copies.clip(max=2) + 3 * allowed).argmax(axis=1)] = True
    served = (per_node > 0) * counts[:, None]
    nodes_needed = ((served.T @ needs) / free.clip(1)).max(axis=1).clip(1e-9)
    for cost in costs.T:
        for share in (
            per_node,
            counts[:, None] / np.ceil(counts[:, None] / per_node.clip(1)) * (per_node > 0),
            per_node > 0,
        ):
            kept[np.where(share > 0, cost / np.maximum(share, 1e-9), np.inf)[per_node.any(axis=1)].argmin(axis=1)] = (
                True
            )
        for nodes in (nodes_needed, np.ceil(nodes_needed)):
            able = np.flatnonzero(served.any(axis=0))
            kept[able[np.argsort((cost * nodes)[able] / served.sum(axis=0)[able])[:_BEST_FOR_THE_MIX]]] = True
    return kept
