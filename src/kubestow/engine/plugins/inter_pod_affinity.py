"""InterPodAffinity: the pod's own terms, and the terms of running pods that select it.

Upstream: pkg/scheduler/framework/plugins/interpodaffinity.
"""

from collections.abc import Iterator
from typing import Annotated

import numpy as np
from msgspec import Meta

from kubestow.engine.arrays import Integers, Mask, Rows
from kubestow.engine.framework.interface import MAX_SCORE, BuiltIn, Filter, PluginSettings, Scorer, Scores, Status
from kubestow.engine.framework.types import ReplicaCheck
from kubestow.engine.plugins.arguments import Arguments
from kubestow.engine.snapshot import PodInfo, Snapshot
from kubestow.engine.snapshot.node_index import NodeIndex
from kubestow.engine.snapshot.pod_index import AffinityTerm, PodCounts, PodIndex, terms_of, with_victims

_AFFINITY = "node(s) didn't match pod affinity rules"
_ANTI_AFFINITY = "node(s) didn't match pod anti-affinity rules"
_OTHERS_ANTI_AFFINITY = "node(s) didn't satisfy existing pods anti-affinity rules"


class InterPodAffinityArgs(Arguments, frozen=True):
    hard_pod_affinity_weight: Annotated[int, Meta(ge=0, le=100)] = 1
    ignore_preferred_terms_of_existing_pods: bool = False


class InterPodAffinity(BuiltIn):
    name = "InterPodAffinity"
    weight = 2
    reads = ("namespace", "labels", "spec.affinity.pod_affinity", "spec.affinity.pod_anti_affinity")

    def __init__(self, settings: PluginSettings) -> None:
        self._arguments = InterPodAffinityArgs.of(settings)

    def pre_filter(self, pod: PodInfo, snapshot: Snapshot) -> Filter:
        return _Required(pod, snapshot)

    def pre_score(self, pod: PodInfo, snapshot: Snapshot) -> Scorer | None:
        pod_index = snapshot.tracker(PodIndex)
        terms = terms_of(pod)
        own = [(term, pod_index.matching(term.query)) for term in terms if term.kind == "preference"]
        if self._arguments.ignore_preferred_terms_of_existing_pods and not own:
            return None
        group, hard_weight = pod_index.group(pod), self._arguments.hard_pod_affinity_weight
        mutual = [term for term in terms if term.kind != "anti-affinity" and pod_index.selects((term.query,), group)]
        return _Preferred(own, group.selected_by, mutual, hard_weight, snapshot.tracker(NodeIndex))


def _nearby(node_index: NodeIndex, term: AffinityTerm, pod_counts: PodCounts) -> Integers:
    return node_index.label(term.topology_key).in_own_domain(pod_counts.counts)


class _Required(Filter):
    def __init__(self, pod: PodInfo, snapshot: Snapshot) -> None:
        pod_index, terms = snapshot.tracker(PodIndex), terms_of(pod)
        group = pod_index.group(pod)
        self._node_index = snapshot.tracker(NodeIndex)
        self._attracted = [term for term in terms if term.kind == "affinity"]
        if queries := [term.query for term in self._attracted]:
            # An existing pod must match all of the terms at once.
            self._companions = pod_index.matching(*queries)
            self._own_companion = pod_index.selects(queries, group)
        self._repelled = [(term, pod_index.matching(term.query)) for term in terms if term.kind == "anti-affinity"]
        self._selected_by = group.selected_by
        self._apart_by = [term.topology_key for term, counts in self._repelled if counts in group.counted_in]

    def statuses(self, rows: Rows) -> list[Status]:
        if not (self._attracted or self._repelled or self._selected_by):
            return []
        return [Status(reason, nodes[rows], reason != _AFFINITY) for reason, _, nodes in self._broken()]

    def max_pods(self) -> float | None:
        return None if self._attracted or self._repelled else np.inf

    def replica_check(self) -> ReplicaCheck | None:
        labels = list(map(self._node_index.label, self._apart_by))
        if self._attracted or any(each.is_shared for each in labels):
            return None
        return lambda row, replicas: not (labels and any(each.codes[row] for each in labels))

    def swayed_by_victims(self, priority: int) -> Mask:
        read = [counts for term, counts in self._repelled + self._selected_by if term.kind == "anti-affinity"]
        return with_victims(
            [*read, self._companions] if self._attracted else read, priority, self._node_index.snapshot.size
        )

    def overlooks_nominated_pods(self) -> bool:
        return not (self._attracted or self._repelled or any(nodes.any() for _, _, nodes in self._broken()))

    def detail(self, row: int) -> str | None:
        for reason, term, nodes in self._broken():
            if nodes[row]:
                value = self._node_index.snapshot.at(row).node.labels.get(term.topology_key)
                if value is None:
                    return f"has no {term.topology_key} label"
                who = {
                    _AFFINITY: "no pod that this one must be near",
                    _ANTI_AFFINITY: "a pod that this one must avoid",
                    _OTHERS_ANTI_AFFINITY: "a pod that must avoid this one",
                }
                return f"{who[reason]} runs in {term.topology_key}={value}"
        return None

    def remedy(self, row: int) -> str | None:
        remedies = {
            _AFFINITY: "make the pod affinity preferred",
            _ANTI_AFFINITY: "make the pod anti-affinity preferred",
            _OTHERS_ANTI_AFFINITY: "relax the anti-affinity of the pods there",
        }
        return " and ".join(dict.fromkeys(remedies[why] for why, _, nodes in self._broken() if nodes[row])) or None

    def _broken(self) -> Iterator[tuple[str, AffinityTerm, Mask]]:
        if self._attracted:
            near = [_nearby(self._node_index, term, self._companions) for term in self._attracted]
            # Without this, the first of a set of pods with affinity to each other could never start.
            first = self._own_companion and not any(counts.any() for counts in near)
            for term, counts in zip(self._attracted, near, strict=True):
                yield _AFFINITY, term, (self._node_index.label(term.topology_key).codes if first else counts) == 0
        for term, pod_counts in self._repelled:
            if pod_counts.total:
                yield _ANTI_AFFINITY, term, _nearby(self._node_index, term, pod_counts) > 0
        for term, pod_counts in self._selected_by:
            if pod_counts.total and term.kind == "anti-affinity":
                yield _OTHERS_ANTI_AFFINITY, term, _nearby(self._node_index, term, pod_counts) > 0


class _Preferred(Scorer):
    def __init__(
        self,
        own: list[tuple[AffinityTerm, PodCounts]],
        others: list[tuple[AffinityTerm, PodCounts]],
        mutual: list[AffinityTerm],
        hard_weight: int,
        node_index: NodeIndex,
    ) -> None:
        """`mutual` are the pod's terms that select its replicas."""
        self._own, self._others, self._mutual = own, others, mutual
        self._hard_weight = hard_weight
        self._node_index = node_index

    def raw(self, rows: Rows) -> Scores | None:
        total = None
        for term, pod_counts in self._own + self._others:
            weight = self._hard_weight if term.kind == "affinity" else term.weight
            if weight and pod_counts.total and (near := _nearby(self._node_index, term, pod_counts)).any():
                total = near * weight if total is None else total + near * weight
        return None if total is None else total[rows]

    def peaks_at(self, row: int) -> bool:
        return all(
            term.weight < 0 and not pod_counts.on(row) and not self._node_index.label(term.topology_key).is_shared
            for term, pod_counts in self._own + self._others
            if pod_counts.total and term.kind != "anti-affinity"
        )

    def replica_step(self, nodes: Mask) -> int | None:
        for term in self._mutual:
            label = self._node_index.label(term.topology_key)
            if term.kind == "affinity" or label.is_shared or not label.codes[nodes].all():
                return None
        return 2 * sum(term.weight for term in self._mutual)  # the pod's own term counts, and the replica's too

    def normalize(self, raw: Scores, feasible: Mask) -> Scores:
        candidates = raw[feasible]
        lowest, spread = candidates.min(), np.ptp(candidates)
        return np.floor(MAX_SCORE * ((raw - lowest) / spread)) if spread else np.zeros_like(raw)
