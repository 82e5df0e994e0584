"""PodTopologySpread while replicas are placed: its counts as plain lists, and its rules for a few groups of nodes.

A group is known by its key, which has the nodes' values in each of some columns. See `replicas`.
"""

from collections.abc import Sequence
from math import floor

from kubestow.api.node import HOSTNAME
from kubestow.engine.arrays import Integers, Mask
from kubestow.engine.framework.interface import MAX_SCORE
from kubestow.engine.plugins.topology_spread import Spread, neighbour_weight

Key = tuple[int, ...]
Column = tuple[Integers, int]
"""A value for each row, and what a replica on a node adds to it."""


class ReplicaSpread:
    def __init__(self, required: Sequence[Spread], preferred: Sequence[Spread]) -> None:
        self.columns: list[Column] = []
        self._counted: list[tuple[int, list[int]]] = []
        self._required = [(*self._by_domain(each), each, each.domains.tolist()) for each in required]
        self._preferred: list[tuple[int, list[int] | None, int]] = []
        for each in preferred:
            column, counts = self._by_node(each) if _is_by_node(each) else self._by_domain(each)
            self._preferred.append((column, counts, each.constraint.max_skew - 1))

    def _by_domain(self, spread: Spread) -> tuple[int, list[int]]:
        found = len(self.columns), spread.by_domain().tolist()
        self.columns.append((spread.attribute.codes, 0))
        self._counted += [found] * spread.counts_itself
        return found

    def _by_node(self, spread: Spread) -> tuple[int, None]:
        self.columns.append((spread.counts.counts, int(spread.counts_itself)))
        return len(self.columns) - 1, None

    def add(self, key: Key) -> None:
        for column, counts in self._counted:
            counts[key[column]] += 1

    def within_skew(self, keys: list[Key]) -> list[Key]:
        for column, counts, spread, domains in self._required:
            fewest = min(map(counts.__getitem__, domains)) if spread.has_min_domains else 0
            most = fewest + spread.constraint.max_skew - spread.itself
            keys = [key for key in keys if counts[key[column]] <= most]
        return keys

    def scores(self, keys: list[Key], nodes: int) -> list[int]:
        """As the plugin's scorer gives them, if these groups with so many `nodes` are the feasible ones."""
        crowding = [0.0] * len(keys)
        for column, counts, offset in self._preferred:
            values = [key[column] for key in keys]
            if counts is None:
                weight = neighbour_weight(nodes)
                crowding = [sum_ + (each * weight + offset) for sum_, each in zip(crowding, values, strict=True)]
            else:
                weight = neighbour_weight(len(set(values)))
                crowding = [
                    sum_ + (counts[each] * weight + offset) if each else sum_
                    for sum_, each in zip(crowding, values, strict=True)
                ]
        rounded = [floor(each + 0.5) for each in crowding]
        least, most = min(rounded), max(rounded)
        return [(most + least - each) * MAX_SCORE // most for each in rounded] if most else [MAX_SCORE] * len(keys)


def is_regular(spread: Spread, nodes: Mask) -> bool:
    """Whether all of these nodes count, and none needs the plugin's rules for a missing or empty label."""
    if spread.eligible is not None and (nodes > spread.eligible).any():
        return False
    if _is_by_node(spread):
        return not (spread.any_unlabelled and (nodes & spread.unlabelled).any())
    return spread.attribute.code("") is None


def _is_by_node(spread: Spread) -> bool:
    return spread.constraint.topology_key == HOSTNAME
