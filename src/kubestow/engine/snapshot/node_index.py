"""Labels, taints and other attributes of nodes, interned: a question is asked once for each distinct value."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any, Generic, TypeVar

import numpy as np

from kubestow.api.node import Node
from kubestow.api.pod import PodSpec
from kubestow.api.selectors import NodeSelector, NodeSelectorTerm, Requirement, Requirements, equal_to
from kubestow.api.taints import Taint, Toleration, blocking
from kubestow.engine.arrays import Integers, Mask
from kubestow.engine.snapshot.infos import NodeInfo
from kubestow.engine.snapshot.snapshot import Snapshot, Tracker

V = TypeVar("V", bound=Hashable)


class NodeAttribute(Generic[V]):
    """A code for each row. Code 0 is the `absent` value, which rows without a node have too."""

    def __init__(self, size: int, read: Callable[[Node], V], absent: V) -> None:
        self._read = read
        self._codes_by_value = {absent: 0}
        self._nodes_by_code = [0]
        self._shared = 0
        self.values = [absent]
        self.codes = np.zeros(size, np.int64)

    def update(self, row: int, node: Node, sign: int) -> None:
        value = self._read(node)
        if value not in self._codes_by_value:
            self._codes_by_value[value] = len(self.values)
            self.values.append(value)
            self._nodes_by_code.append(0)
        code = self._codes_by_value[value]
        self.codes[row] = code if sign > 0 else 0
        before = self._nodes_by_code[code]
        self._nodes_by_code[code] += sign
        if code and min(before, before + sign) > 0:
            self._shared += sign

    @property
    def is_shared(self) -> bool:
        """Whether two nodes have the same value, other than the absent one."""
        return bool(self._shared)

    @property
    def is_everywhere(self) -> bool:
        return not self._nodes_by_code[0]

    def code(self, value: V) -> int | None:
        return self._codes_by_value.get(value)

    def map(self, function: Callable[[V], Any]) -> Any:
        """An array of the function's result for each row."""
        return np.array([function(value) for value in self.values])[self.codes]

    def among(self, values: tuple[V, ...]) -> Mask:
        chosen = np.zeros(len(self.values), bool)
        chosen[[code for value in values if (code := self.code(value)) is not None]] = True
        return chosen[self.codes]

    def by_domain(self, counts: Integers) -> Integers:
        """The counts summed for each code."""
        rows = (counts != 0).nonzero()[0]
        return self.by_domain_at(rows, counts[rows])

    def by_domain_at(self, rows: Integers, counts: Integers) -> Integers:
        """As `by_domain`, of some rows and their counts."""
        return np.bincount(self.codes[rows], counts, len(self.values)).astype(np.int64)

    def in_own_domain(self, counts: Integers) -> Integers:
        """For each row, the sum over all rows with its value; 0 where the value is absent."""
        if not self._shared:
            return counts if self.is_everywhere else counts * (self.codes > 0)
        sums = self.by_domain(counts)
        sums[0] = 0
        return sums.take(self.codes)


class NodeIndex(Tracker):
    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__(snapshot)
        self._node_index: dict[Hashable, NodeAttribute[Any]] = {}

    def on_node(self, row: int, node: NodeInfo, sign: int) -> None:
        for attribute in self._node_index.values():
            attribute.update(row, node.node, sign)

    def attribute(self, name: Hashable, read: Callable[[Node], V], absent: V) -> NodeAttribute[V]:
        if name not in self._node_index:
            attribute = self._node_index[name] = NodeAttribute(self.snapshot.size, read, absent)
            for row in self.snapshot.rows.values():
                attribute.update(row, self.snapshot.at(row).node, 1)
        return self._node_index[name]

    def label(self, key: str) -> NodeAttribute[str | None]:
        return self.attribute(("label", key), lambda node: node.metadata.labels.get(key), None)

    @property
    def names(self) -> NodeAttribute[str | None]:
        return self.attribute("name", lambda node: node.metadata.name, None)

    @property
    def taints(self) -> NodeAttribute[tuple[Taint, ...]]:
        return self.attribute("taints", lambda node: node.spec.taints, ())

    def tainted_against(self, tolerations: tuple[Toleration, ...]) -> Mask:
        mask: Mask = self.taints.map(lambda taints: bool(blocking(taints, tolerations)))
        return mask

    def satisfying(self, requirements: Requirements) -> Mask:
        mask = self.snapshot.alive.copy()
        for requirement in requirements:
            mask &= _accepted(self.label(requirement.key), requirement)
        return mask

    def labelled(self, labels: Mapping[str, str]) -> Mask:
        return self.satisfying(equal_to(labels))

    def matching_term(self, term: NodeSelectorTerm) -> Mask:
        mask = self.satisfying(term.match_expressions) & bool(term.match_expressions or term.match_fields)
        for field in term.match_fields:
            mask &= _accepted(self.names, field)
        return mask

    def matching(self, selector: NodeSelector | None) -> Mask:
        """No selector matches every node."""
        if selector is None:
            return self.snapshot.alive.copy()
        mask = np.zeros(self.snapshot.size, bool)
        for term in selector.node_selector_terms:
            mask |= self.matching_term(term)
        return mask

    def wanted_by(self, spec: PodSpec) -> Mask:
        """The nodes that meet a pod's node selector and required node affinity."""
        return self.labelled(spec.node_selector) & self.matching(spec.affinity.node_affinity.required)


def _accepted(attribute: NodeAttribute[str | None], requirement: Requirement) -> Mask:
    if requirement.operator == "In":  # no need to look at each of thousands of host names
        return attribute.among(requirement.values)
    mask: Mask = attribute.map(requirement.accepts)
    return mask
