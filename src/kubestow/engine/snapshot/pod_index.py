"""How many pods of a kind are on each node, for affinity and spreading.

Pods with the same namespace and labels form a label group, and selectors are matched against groups, not pods. Both
directions are kept: the pods that a query selects, and the affinity terms of running pods that select a group.
"""

import math
from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain
from typing import Literal, NamedTuple

import numpy as np

from kubestow.api.kinds import NAMESPACE
from kubestow.api.meta import signature
from kubestow.api.pod import PodAffinityTerm
from kubestow.api.selectors import Requirement, Requirements, satisfies
from kubestow.engine.arrays import Integers, Mask
from kubestow.engine.snapshot.infos import PodInfo
from kubestow.engine.snapshot.label_index import ByLabel, demands
from kubestow.engine.snapshot.snapshot import Snapshot, Tracker

NAMESPACE_NAME = "kubernetes.io/metadata.name"
_DENSE_ROWS = 1 << 21
_FEW_ROWS = 128


class PodQuery(NamedTuple):
    """The pods whose labels meet `labels` (None: no pod), in `namespaces` or in one that meets `namespace_labels`."""

    labels: Requirements | None
    namespaces: tuple[str, ...]
    namespace_labels: Requirements | None = None
    with_terminating: bool = True

    @classmethod
    def of(cls, term: PodAffinityTerm, namespace: str) -> "PodQuery":
        labels = term.label_selector.requirements if term.label_selector else None
        if term.namespace_selector:
            return cls(labels, term.namespaces, term.namespace_selector.requirements)
        return cls(labels, term.namespaces or (namespace,))


class AffinityTerm(NamedTuple):
    """An affinity term in comparable form. Only a preference has a weight, negative for anti-affinity."""

    kind: Literal["affinity", "anti-affinity", "preference"]
    query: PodQuery
    topology_key: str
    weight: int = 0


def terms_of(pod: PodInfo) -> list[AffinityTerm]:
    if not has_terms(pod):
        return []
    attract, repel = pod.spec.affinity.pod_affinity, pod.spec.affinity.pod_anti_affinity
    terms = [AffinityTerm("affinity", PodQuery.of(t, pod.namespace), t.topology_key) for t in attract.required]
    terms += [AffinityTerm("anti-affinity", PodQuery.of(t, pod.namespace), t.topology_key) for t in repel.required]
    for preferences, sign in ((attract.preferred, 1), (repel.preferred, -1)):
        for each in preferences:
            term = each.pod_affinity_term
            terms.append(
                AffinityTerm("preference", PodQuery.of(term, pod.namespace), term.topology_key, sign * each.weight)
            )
    return terms


class PodCounts:
    """A count for each row. Those that were read last also keep it as an array."""

    __slots__ = ("_dense", "_recent", "_size", "_sparse", "lowest_priority", "total")

    def __init__(self, size: int, recent: "deque[PodCounts] | None" = None) -> None:
        """`recent` are the dense ones among those that share a bound on their memory."""
        self._size = size
        self._recent = recent
        self._sparse: dict[int, int] = {}
        self._dense: Integers | None = None
        self.total = 0
        self.lowest_priority = math.inf
        """No pod that is counted has a lower one."""

    def add(self, row: int, count: int, priority: float) -> None:
        self.total += count
        if priority < self.lowest_priority:
            self.lowest_priority = priority
        if there := self._sparse.pop(row, 0) + count:
            self._sparse[row] = there
        if self._dense is not None:
            self._dense[row] = there

    def on(self, row: int) -> int:
        return self._sparse.get(row, 0)

    def nonzero(self) -> tuple[Integers, Integers]:
        """The rows that have a count, and their counts."""
        if len(self._sparse) <= _FEW_ROWS:
            return self._entries()
        rows = (self.counts != 0).nonzero()[0]
        return rows, self.counts[rows]

    def _entries(self) -> tuple[Integers, Integers]:
        sparse = self._sparse
        return np.fromiter(sparse, np.int64, len(sparse)), np.fromiter(sparse.values(), np.int64, len(sparse))

    @property
    def counts(self) -> Integers:
        """Do not keep the array: it may stop following the pods."""
        if self._dense is None:
            rows, counts = self._entries()
            self._dense = np.zeros(self._size, np.int64)
            self._dense[rows] = counts
            if self._recent is not None:
                self._recent.append(self)
                if len(self._recent) > max(1, _DENSE_ROWS // max(1, self._size)):
                    self._recent.popleft()._dense = None
        return self._dense


def with_victims(read: Iterable[PodCounts], priority: int, size: int) -> Mask:
    """The rows where any of these may count a pod of lower priority."""
    rows = np.zeros(size, bool)
    for each in read:
        if each.lowest_priority < priority:
            rows |= each.counts != 0
    return rows


@dataclass(slots=True, eq=False)
class LabelGroup:
    namespace: str
    labels: dict[str, str]
    terminating: bool
    lowest_priority: float = math.inf
    rows: dict[int, int] = field(default_factory=dict)
    counted_in: list[PodCounts] = field(default_factory=list)
    selected_by: list[tuple[AffinityTerm, PodCounts]] = field(default_factory=list)
    """Other pods' terms, each with the count of the pods that carry it. The list grows as they arrive."""


class PodIndex(Tracker):
    kinds = (NAMESPACE,)

    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__(snapshot)
        self._groups: dict[tuple[object, ...], LabelGroup] = {}
        self._cohorts_by_label: dict[str, defaultdict[str | None, list[LabelGroup]]] = {}
        self._matching: dict[tuple[PodQuery, ...], PodCounts] = {}
        self._carrying: dict[AffinityTerm, PodCounts] = {}
        self._carried: dict[bytes, list[PodCounts]] = {}
        self._queries = ByLabel[tuple[PodQuery, ...]]()
        self._terms = ByLabel[AffinityTerm]()
        self._recent = deque[PodCounts]()

    def on_pod(self, row: int, pod: PodInfo, sign: int) -> None:
        group = self.group(pod)
        group.rows[row] = group.rows.get(row, 0) + sign
        if pod.priority < group.lowest_priority:
            group.lowest_priority = pod.priority
        for counts in group.counted_in:
            counts.add(row, sign, pod.priority)
        if has_terms(pod):
            for counts in self._carried_by(pod):
                counts.add(row, sign, pod.priority)

    def group(self, pod: PodInfo) -> LabelGroup:
        terminating = pod.pod.terminating
        key = (pod.namespace, terminating, *pod.labels, *pod.labels.values())
        if (group := self._groups.get(key)) is None:
            group = self._groups[key] = LabelGroup(pod.namespace, pod.labels, terminating)
            for label, groups in self._cohorts_by_label.items():
                groups[pod.labels.get(label)].append(group)
            for queries in self._queries.candidates(pod.labels):
                if self.selects(queries, group):
                    group.counted_in.append(self._matching[queries])
            for term in self._terms.candidates(pod.labels):
                if self.selects((term.query,), group):
                    group.selected_by.append((term, self._carrying[term]))
        return group

    def matching(self, *queries: PodQuery) -> PodCounts:
        """The pods that all of the queries select."""
        if queries not in self._matching:
            counts = self._matching[queries] = PodCounts(self.snapshot.size, self._recent)
            self._queries.add(queries[0].labels, queries)
            for group in self._selected(queries):
                group.counted_in.append(counts)
                for row, count in group.rows.items():
                    counts.add(row, count, group.lowest_priority)
        return self._matching[queries]

    def selects(self, queries: Iterable[PodQuery], group: LabelGroup) -> bool:
        return all(
            query.labels is not None
            and (query.with_terminating or not group.terminating)
            and satisfies(group.labels, query.labels)
            and (group.namespace in query.namespaces or self._selects_namespace(query, group.namespace))
            for query in queries
        )

    def _carried_by(self, pod: PodInfo) -> list[PodCounts]:
        if (key := signature((pod.namespace, pod.spec.affinity))) not in self._carried:
            self._carried[key] = list(map(self._carriers, terms_of(pod)))
        return self._carried[key]

    def _carriers(self, term: AffinityTerm) -> PodCounts:
        if (counts := self._carrying.get(term)) is None:
            counts = self._carrying[term] = PodCounts(self.snapshot.size, self._recent)
            self._terms.add(term.query.labels, term)
            for group in self._selected((term.query,)):
                group.selected_by.append((term, counts))
        return counts

    def _selected(self, queries: tuple[PodQuery, ...]) -> list[LabelGroup]:
        candidates: Iterable[LabelGroup] = self._groups.values()
        if demanded := [self._meeting(each) for each in demands(queries[0].labels)]:
            candidates = chain.from_iterable(min(demanded, key=lambda lists: sum(map(len, lists))))
        return [group for group in candidates if self.selects(queries, group)]

    def _meeting(self, requirement: Requirement) -> list[list[LabelGroup]]:
        by_value = self._with_label(requirement.key)
        return [by_value[value] for value in dict.fromkeys(requirement.values) if value in by_value]

    def _with_label(self, key: str) -> dict[str | None, list[LabelGroup]]:
        if key not in self._cohorts_by_label:
            index = self._cohorts_by_label[key] = defaultdict(list)
            for group in self._groups.values():
                index[group.labels.get(key)].append(group)
        return self._cohorts_by_label[key]

    def _selects_namespace(self, query: PodQuery, name: str) -> bool:
        if query.namespace_labels is None:
            return False
        namespace = self.snapshot.cluster.namespaces.get(name)
        if not namespace and any(each.key != NAMESPACE_NAME for each in query.namespace_labels):
            self.snapshot.warn("a namespaceSelector reads the labels of namespaces that are not in the input", name)
        return satisfies((namespace.labels if namespace else {}) | {NAMESPACE_NAME: name}, query.namespace_labels)


def has_terms(pod: PodInfo) -> bool:
    attract, repel = pod.spec.affinity.pod_affinity, pod.spec.affinity.pod_anti_affinity
    return bool(attract.required or attract.preferred or repel.required or repel.preferred)
