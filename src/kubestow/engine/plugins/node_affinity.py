"""NodeAffinity: the node selector, required and preferred node affinity, and a profile's added affinity.

Upstream: pkg/scheduler/framework/plugins/nodeaffinity.
"""

from dataclasses import dataclass

import numpy as np

from kubestow.api import pod as pod_api
from kubestow.api.errors import InputError
from kubestow.api.node import Node
from kubestow.api.selectors import NodeSelector, NodeSelectorTerm, Requirement, equal_to
from kubestow.engine.arrays import Integers, Mask, Rows, patterns_of
from kubestow.engine.framework.interface import (
    BuiltIn,
    Filter,
    Invalidates,
    PluginSettings,
    Scorer,
    Scores,
    Unschedulable,
    scale_to_highest,
)
from kubestow.engine.plugins.arguments import Arguments
from kubestow.engine.plugins.fixed import Fixed
from kubestow.engine.snapshot import PodInfo, Snapshot
from kubestow.engine.snapshot.node_index import NodeIndex


class NodeAffinityArgs(Arguments, frozen=True):
    added_affinity: pod_api.NodeAffinity = pod_api.NodeAffinity()


class NodeAffinityPlugin(BuiltIn):
    name = "NodeAffinity"
    weight = 2
    reads = ("spec.node_selector", "spec.affinity.node_affinity")

    def __init__(self, settings: PluginSettings) -> None:
        self._added = NodeAffinityArgs.of(settings).added_affinity
        required = self._added.required.node_selector_terms if self._added.required else ()
        for term in (*required, *(each.preference for each in self._added.preferred)):
            for each in term.match_expressions:
                if not _has_fitting_values(each):
                    raise InputError(f"addedAffinity: the values of `{_spelled(each)}` do not suit its operator")

    def pre_filter(self, pod: PodInfo, snapshot: Snapshot) -> Filter | None:
        required = pod.spec.affinity.node_affinity.required
        if not (required or pod.spec.node_selector or self._added.required):
            return None
        node_index = snapshot.tracker(NodeIndex)

        def explain(row: int) -> tuple[str, str]:
            node = snapshot.at(row).node
            unmet = [r for r in equal_to(pod.spec.node_selector) if not r.accepts(node.labels.get(r.key))]
            unmet += _nearest_term(required, node) + _nearest_term(self._added.required, node)
            wanted = " and ".join(map(_spelled, unmet)) or "the empty node selector term"
            return f"does not meet {wanted}", f"do without {wanted}"

        def detail_codes() -> Integers:
            selectors = [each for each in (required, self._added.required) if each]
            terms = [term for each in selectors for term in each.node_selector_terms]
            expressions = [*equal_to(pod.spec.node_selector), *(r for term in terms for r in term.match_expressions)]
            met = [snapshot.alive, *(node_index.satisfying((each,)) for each in expressions)]
            met += [
                node_index.matching_term(NodeSelectorTerm(match_fields=(r,)))
                for term in terms
                for r in term.match_fields
            ]
            return patterns_of(np.array(met))

        rejected = {
            "node(s) didn't match scheduler-enforced node affinity": ~node_index.matching(self._added.required),
            "node(s) didn't match Pod's node affinity/selector": ~node_index.wanted_by(pod.spec),
        }
        filter = Fixed(rejected, explain, detail_codes)
        if (names := _named_nodes(required)) is not None:
            if not names:
                raise Unschedulable("pod affinity terms conflict")
            filter.only = node_index.names.among(tuple(names))
        return filter

    def pre_score(self, pod: PodInfo, snapshot: Snapshot) -> Scorer | None:
        if not (terms := self._added.preferred + pod.spec.affinity.node_affinity.preferred):
            return None
        node_index = snapshot.tracker(NodeIndex)
        return _PreferredNodes(
            np.sum([node_index.matching_term(term.preference) * term.weight for term in terms], axis=0)
        )


@dataclass
class _PreferredNodes(Scorer):
    invalidates = Invalidates.NOTHING
    weights: Integers

    def raw(self, rows: Rows) -> Scores:
        return self.weights[rows]

    def normalize(self, raw: Scores, feasible: Mask) -> Scores:
        return scale_to_highest(raw, feasible)


def _has_fitting_values(requirement: Requirement) -> bool:
    if requirement.operator in ("Gt", "Lt"):
        return len(requirement.values) == 1 and requirement.values[0].isdecimal()
    return bool(requirement.values) == (requirement.operator in ("In", "NotIn"))


def _named_nodes(selector: NodeSelector | None) -> set[str] | None:
    """The nodes that a selector lists by name, if each of its terms does."""
    if not selector or not selector.node_selector_terms:
        return None
    names: set[str] = set()
    for term in selector.node_selector_terms:
        if not (lists := [set(field.values) for field in term.match_fields if field.operator == "In"]):
            return None
        names |= set.intersection(*lists)
    return names


def _nearest_term(selector: NodeSelector | None, node: Node) -> list[Requirement]:
    """The unmet requirements of the term that has fewest."""
    unmet = [
        [each for each in term.match_expressions if not each.accepts(node.labels.get(each.key))]
        + [each for each in term.match_fields if not each.accepts(node.name)]
        for term in (selector.node_selector_terms if selector else ())
    ]
    return min(unmet, key=len, default=[])


def _spelled(requirement: Requirement) -> str:
    if requirement.operator == "In" and len(requirement.values) == 1:
        return f"{requirement.key}={requirement.values[0]}"
    values = f" ({', '.join(requirement.values)})" if requirement.values else ""
    return f"{requirement.key} {requirement.operator}{values}"
