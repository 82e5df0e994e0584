"""A flavor's nodes as a tree of topology domains, and what is free in them, by node totals alone."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from kubestow.api.kueue.objects import ResourceFlavor
from kubestow.api.meta import signature
from kubestow.api.node import HOSTNAME, Node
from kubestow.api.pod import Pod, PodSpec
from kubestow.api.resources import PODS, Amounts, amount_of, pod_requests
from kubestow.api.taints import blocking
from kubestow.engine.arrays import Integers, Mask


def node_usage(pod: Pod) -> Amounts:
    return {name: amount for name, amount in pod_requests(pod).items() if amount} | {PODS: 1}


class FreeResources:
    """Of the ready and schedulable nodes. Flavors whose nodes overlap see each other's usage here."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        self.nodes = [node for node in nodes if not node.spec.unschedulable and _is_ready(node)]
        self.rows = {node.name: row for row, node in enumerate(self.nodes)}
        self._free: dict[str, Integers] = {}

    def of(self, resource: str) -> Integers:
        if resource not in self._free:
            written = (node.allocatable.get(resource) for node in self.nodes)
            self._free[resource] = np.array([amount_of(resource, each) if each else 0 for each in written], np.int64)
        return self._free[resource]

    def take(self, row: int, usage: Amounts, count: int = 1) -> None:
        for resource, amount in usage.items():
            free = self.of(resource)
            free[row] = max(-(1 << 62), min(1 << 62, int(free[row]) - amount * count))

    def take_for(self, pod: Pod, node: str, count: int = 1) -> None:
        if (row := self.rows.get(node)) is not None:
            self.take(row, node_usage(pod), count)


def _is_ready(node: Node) -> bool:
    """A node that is written without conditions counts as ready."""
    return all(each.status == "True" for each in node.status.conditions if each.type == "Ready")


class DomainTree:
    """The domains of each level are numbered in the order of their values, so a domain's children are a range."""

    def __init__(self, flavor: ResourceFlavor, levels: Sequence[str], free: FreeResources) -> None:
        self.flavor, self.levels, self._free = flavor, tuple(levels), free
        members = sorted(
            (tuple(node.labels[level] for level in levels), row)
            for row, node in enumerate(free.nodes)
            if flavor.spec.node_labels.items() <= node.labels.items() and all(each in node.labels for each in levels)
        )
        self._rows = np.array([row for _, row in members], np.int64)
        self.values: list[list[tuple[str, ...]]] = []
        """By level and domain."""
        self.bounds: list[Integers] = []
        """By level: where each domain's children begin, and where the last end. Those of a leaf are nodes."""
        below = [values for values, _ in members]
        for depth in range(len(levels), 0, -1):
            firsts = [at for at, each in enumerate(below) if not at or each[:depth] != below[at - 1][:depth]]
            self.bounds.insert(0, np.array([*firsts, len(below)], np.int64))
            self.values.insert(0, below := [below[at][:depth] for at in firsts])
        self._first_rows: list[int] = self._rows[self.bounds[-1][:-1]].tolist()
        self._leaves = {tuple(self.selector(leaf).values()): leaf for leaf in range(len(self._first_rows))}
        self._suitable: dict[bytes, Mask] = {}

    def selector(self, leaf: int) -> dict[str, str]:
        """What sends a pod there."""
        labels = dict(zip(self.levels, self.values[-1][leaf], strict=True))
        return {HOSTNAME: labels[HOSTNAME]} if self.levels[-1] == HOSTNAME else labels

    def children(self, level: int, domains: Iterable[int]) -> Integers:
        bounds = self.bounds[level]
        return np.array([child for each in domains for child in range(bounds[each], bounds[each + 1])], np.int64)

    def fitting(self, pod: Pod, beside: Amounts | None = None) -> Integers:
        """How many such pods fit in each leaf."""
        beside, starts = beside or {}, self.bounds[-1][:-1]
        counts = [
            (np.add.reduceat(self._free.of(name)[self._rows], starts) - beside.get(name, 0)) // amount
            for name, amount in node_usage(pod).items()
        ]
        fitting: Integers = np.clip(np.minimum.reduce(counts), 0, 1 << 31)
        return fitting

    def suitable(self, spec: PodSpec) -> Mask:
        """Kueue looks at taints and selectors only where the leaves are nodes."""
        required = spec.affinity.node_affinity.required
        if (key := signature((spec.node_selector, required, spec.tolerations))) not in self._suitable:
            tolerations = spec.tolerations + self.flavor.spec.tolerations
            suits = [
                self.levels[-1] != HOSTNAME
                or (
                    spec.node_selector.items() <= node.labels.items()
                    and (not required or required.matches(node.name, node.labels))
                    and not blocking(node.spec.taints, tolerations)
                )
                for node in (self._free.nodes[row] for row in self._first_rows)
            ]
            self._suitable[key] = np.array(suits, bool)
        return self._suitable[key]

    def take(self, labels: Mapping[str, str], usage: Amounts, count: int) -> None:
        """In the leaf with these labels, if it is there. Only its total counts, so its first node bears it all."""
        if (leaf := self._leaf(labels)) is not None:
            self._free.take(self._first_rows[leaf], usage, count)

    def path(self, labels: Mapping[str, str]) -> dict[str, str]:
        """The values of all levels, for the leaf with these labels."""
        leaf = self._leaf(labels)
        return {} if leaf is None else dict(zip(self.levels, self.values[-1][leaf], strict=True))

    def _leaf(self, labels: Mapping[str, str]) -> int | None:
        levels = (HOSTNAME,) if self.levels[-1] == HOSTNAME else self.levels
        return self._leaves.get(tuple(labels.get(each, "") for each in levels))
