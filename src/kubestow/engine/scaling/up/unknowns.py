"""What a template leaves unknown: pods that depend on it get no such node, and the answer names it."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from kubestow.api.cluster import Cluster
from kubestow.api.kinds import CSI_NODE
from kubestow.api.pod import Pod
from kubestow.api.resources import STORAGE, is_huge_pages
from kubestow.api.selectors import NodeSelector, Requirement
from kubestow.api.taints import blocking
from kubestow.engine.framework.interface import Filter, Plugin
from kubestow.engine.plugins.fixed import Fixed
from kubestow.engine.scaling.groups.node_groups import NodeGroups
from kubestow.engine.scaling.groups.templates import Template, UnknownLabels
from kubestow.engine.scaling.up.offerings import group_of_added
from kubestow.engine.snapshot import NodeInfo, PodInfo, Snapshot
from kubestow.engine.snapshot.volumes import claims_of

_UNKNOWN = "node(s) may get labels that keep the pod off"
_PIN = "set it in the group's template or nodeSelector, if all its nodes will have the same"


class UnknownLabelsFilter(Plugin):
    """A template lacks the labels whose values are unknown, and anti-affinity or `NotIn` would accept that."""

    name = "UnknownLabels"
    reads = ("spec.affinity",)

    def __init__(self, node_groups: NodeGroups) -> None:
        self._node_groups = node_groups
        self._unknown = {
            name: {key: values for each in group.templates.values() for key, values in each.unknown_labels.items()}
            for name, group in node_groups.groups.items()
        }
        self._keys = frozenset[str]().union(*self._unknown.values())

    def concerns(self, pods: Iterable[Pod]) -> bool:
        return bool(self._keys) and any(not self._keys.isdisjoint(_affinity_keys(pod)) for pod in pods)

    def pre_filter(self, pod: PodInfo, snapshot: Snapshot) -> Filter | None:
        if not self.concerns([pod.pod]):
            return None
        doubts = {
            snapshot.rows[node.name]: keys
            for node in snapshot.nodes
            if (unknown := self._unknown_of(node)) and (keys := _might_repel(pod.pod, node, unknown))
        }
        rejected = np.zeros(snapshot.size, bool)
        rejected[list(doubts)] = True
        return Fixed(
            {_UNKNOWN: rejected}, lambda row: (f"the pod's affinity depends on {', '.join(doubts[row])}", _PIN)
        )

    def _unknown_of(self, node: NodeInfo) -> UnknownLabels:
        node_groups = self._node_groups
        if node.name in node_groups.awaited and node.name in node_groups.group_of:
            group = node_groups.group_of[node.name].name
        elif node.name in node_groups.nodes:
            return {}
        else:
            group = group_of_added(node.name)
        return {key: values for key, values in self._unknown.get(group, {}).items() if key not in node.node.labels}


def _might_repel(pod: Pod, node: NodeInfo, unknown: UnknownLabels) -> list[str]:
    """The unknown labels that could keep the pod off the node. One that only some members have is not expected."""

    def in_doubt(requirement: Requirement) -> bool:
        values = unknown.get(requirement.key, [None])
        return None not in values and not (values and all(map(requirement.accepts, values)))

    affinity = pod.spec.affinity
    keys = {term.topology_key for term in affinity.pod_anti_affinity.required} & unknown.keys()
    terms = affinity.node_affinity.required.node_selector_terms if affinity.node_affinity.required else ()
    doubts = [
        {each.key for each in term.match_expressions if in_doubt(each)}
        for term in terms
        if term.matches(node.name, node.node.labels)
    ]
    return sorted({key for key in keys if None not in unknown[key]}.union(*doubts if all(doubts) else ()))


def _selected_keys(selector: NodeSelector | None) -> set[str]:
    return {each.key for term in selector.node_selector_terms for each in term.match_expressions} if selector else set()


def _affinity_keys(pod: Pod) -> set[str]:
    affinity = pod.spec.affinity
    terms = affinity.pod_affinity.required + affinity.pod_anti_affinity.required
    return _selected_keys(affinity.node_affinity.required) | {term.topology_key for term in terms}


def unknowns_for(pod: PodInfo, template: Template, plugin: str, cluster: Cluster) -> Iterator[str]:
    """What is not known of a new node, and may be why this plugin rejects it."""
    node = template.empty.node
    if plugin == "NodeResourcesFit" and not template.members:
        for name, amount in pod.resources.requests.items():
            if amount and name not in node.allocatable and (name == STORAGE or is_huge_pages(name)):
                yield f"The group's template lacks {name}; add it to spec.template.node.status.allocatable"
    elif plugin == "TaintToleration" and template.members == 1:
        for taint in blocking(node.spec.taints, pod.spec.tolerations):
            if taint.key not in node.allocatable and taint.key in template.inherited_taints:
                yield f"Only one member shows the taint; if new nodes lack it, give --status-taint={taint.key}"
    elif plugin in ("NodeAffinity", "InterPodAffinity", "PodTopologySpread", "VolumeBinding", UnknownLabelsFilter.name):
        spread = (each for each in pod.spec.topology_spread_constraints if each.when_unsatisfiable == "DoNotSchedule")
        of_domains = {each.topology_key for each in spread} | _volume_keys(pod.pod, cluster)
        for key in sorted({*pod.spec.node_selector, *_affinity_keys(pod.pod), *of_domains} - node.labels.keys()):
            if key in template.unknown_labels:
                yield f"A new node's {key} is not known; {_PIN}"
            elif key in of_domains and not template.members and key != "kubernetes.io/hostname":
                yield f"The group's template lacks the label {key}; add it if new nodes will have it"


def _volume_keys(pod: Pod, cluster: Cluster) -> set[str]:
    volumes = (cluster.volumes.get(claim.spec.volume_name) for _, claim in claims_of(pod, cluster) if claim)
    return {key for each in volumes if each for key in _selected_keys(each.spec.node_affinity.required)}


def warn_of_assumptions(templates: Mapping[str, Template], snapshot: Snapshot) -> None:
    """Name what the pods on these new nodes count on, and neither a declaration nor a member has shown."""
    for name, template in templates.items():
        pods, group = snapshot.node(name).pods, template.empty.name
        if STORAGE in template.borrowed and any(pod.resources.requests.get(STORAGE) for pod in pods):
            snapshot.warn(f"these templates lack {STORAGE}, so the least that other nodes have is assumed", group)
        if any(any(claims_of(pod.pod, snapshot.cluster)) for pod in pods):
            if CSI_NODE not in template.objects:
                snapshot.warn("the attach limit of new nodes is unknown, as the input has no CSINode for", group)
            elif CSI_NODE.name in template.borrowed:
                snapshot.warn("no member shows the attach limit, so the lowest of other nodes is assumed for", group)
