"""InterPodAffinity: the pod's own terms, and the terms of running pods that select it."""

from collections.abc import Iterator
from typing import Annotated

import numpy as np
from msgspec import Meta

from kubestow.engine.arrays import Integers, Mask, Rows
from kubestow.engine.framework.interface import MAX_SCORE, BuiltIn, Filter, PluginSettings, Scorer, Scores, Status
from kubestow.engine.plugins.arguments import Arguments
from kubestow.engine.snapshot import PodInfo, Snapshot
from kubestow.engine.snapshot.node_index import NodeIndex
from kubestow.engine.snapshot.pod_index import AffinityTerm, PodCounts, PodIndex, terms_of

_AFFINITY = "node(s) didn't match pod affinity rules"
_ANTI_AFFINITY = "node(s) didn't match pod anti-affinity rules"
_OTHERS_ANTI_AFFINITY = "node(s) didn't satisfy existing pods anti-affinity rules"


class _Arguments(Arguments, frozen=True):
    hard_pod_affinity_weight: Annotated[int, Meta(ge=0, le=100)] = 1
    ignore_preferred_terms_of_existing_pods: bool = False


class InterPodAffinity(BuiltIn):
    name = "InterPodAffinity"
    weight = 2
    reads = ("namespace", "labels", "spec.affinity.pod_affinity", "spec.affinity.pod_anti_affinity")

    def __init__(self, settings: PluginSettings) -> None:
        self._arguments = _Arguments.of(settings)

    def pre_filter(self, pod: PodInfo, snapshot: Snapshot) -> Filter:
        return _Required(pod, snapshot)

    def pre_score(self, pod: PodInfo, snapshot: Snapshot) -> Scorer | None:
        census = snapshot.tracker(PodIndex)
        own = [(term, census.matching(term.query)) for term in terms_of(pod) if term.kind == "preference"]
        if self._arguments.ignore_preferred_terms_of_existing_pods and not own:
            return None
        others = census.cohort(pod).selected_by
        return _Preferred(own, others, self._arguments.hard_pod_affinity_weight, snapshot.tracker(NodeIndex))


def _nearby(traits: NodeIndex, term: AffinityTerm, tally: PodCounts) -> Integers:
    return traits.label(term.topology_key).in_own_domain(tally.counts)


class _Required(Filter):
    def __init__(self, pod: PodInfo, snapshot: Snapshot) -> None:
        census, terms = snapshot.tracker(PodIndex), terms_of(pod)
        cohort = census.cohort(pod)
        self._traits = snapshot.tracker(NodeIndex)
        self._attracted = [term for term in terms if term.kind == "affinity"]
        if queries := [term.query for term in self._attracted]:
            # A companion must match all of the terms at once.
            self._companions = census.matching(*queries)
            self._own_companion = census.selects(queries, cohort)
        self._repelled = [(term, census.matching(term.query)) for term in terms if term.kind == "anti-affinity"]
        self._selected_by = cohort.selected_by

    def statuses(self, rows: Rows) -> list[Status]:
        if not (self._attracted or self._repelled or self._selected_by):
            return []
        return [Status(reason, nodes[rows], reason != _AFFINITY) for reason, _, nodes in self._broken()]

    def room(self) -> float | None:
        return None if self._attracted or self._repelled else np.inf

    def overlooks_nominated_pods(self) -> bool:
        return not (self._attracted or self._repelled or any(nodes.any() for _, _, nodes in self._broken()))

    def detail(self, row: int) -> str | None:
        for reason, term, nodes in self._broken():
            if nodes[row]:
                value = self._traits.snapshot.at(row).node.labels.get(term.topology_key)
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
            near = [_nearby(self._traits, term, self._companions) for term in self._attracted]
            # Without this, the first of a set of pods that are drawn to each other could never start.
            first = self._own_companion and not any(counts.any() for counts in near)
            for term, counts in zip(self._attracted, near, strict=True):
                yield _AFFINITY, term, (self._traits.label(term.topology_key).codes if first else counts) == 0
        for term, tally in self._repelled:
            if tally.total:
                yield _ANTI_AFFINITY, term, _nearby(self._traits, term, tally) > 0
        for term, tally in self._selected_by:
            if tally.total and term.kind == "anti-affinity":
                yield _OTHERS_ANTI_AFFINITY, term, _nearby(self._traits, term, tally) > 0


class _Preferred(Scorer):
    def __init__(
        self,
        own: list[tuple[AffinityTerm, PodCounts]],
        others: list[tuple[AffinityTerm, PodCounts]],
        hard_weight: int,
        traits: NodeIndex,
    ) -> None:
        self._own, self._others = own, others
        self._hard_weight = hard_weight
        self._traits = traits

    def raw(self, rows: Rows) -> Scores | None:
        total = None
        for term, tally in self._own + self._others:
            weight = self._hard_weight if term.kind == "affinity" else term.weight
            if weight and tally.total and (near := _nearby(self._traits, term, tally)).any():
                total = near * weight if total is None else total + near * weight
        return None if total is None else total[rows]

    def normalize(self, raw: Scores, feasible: Mask) -> Scores:
        candidates = raw[feasible]
        lowest, spread = candidates.min(), np.ptp(candidates)
        return np.floor(MAX_SCORE * ((raw - lowest) / spread)) if spread else np.zeros_like(raw)
