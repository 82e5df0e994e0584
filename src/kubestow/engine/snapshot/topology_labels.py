"""The node labels that the admission plugin PodTopologyLabels copies to a pod when it is bound (KEP-4742)."""

from collections.abc import Iterator
from itertools import chain

from kubestow.api.cluster import Cluster
from kubestow.api.node import ZONE, Node
from kubestow.api.pod import Pod, PodSpec
from kubestow.api.selectors import LabelSelector

_COPIED = (ZONE, "topology.kubernetes.io/region")


def are_selected(cluster: Cluster) -> bool:
    """Whether they are copied, and some selector could tell. Otherwise a placement is spared the work."""
    if not cluster.features["PodTopologyLabelsAdmission"]:
        return False
    pods = chain(cluster.bound.values(), cluster.pending.values(), *(each.new for each in cluster.rollouts))
    specs = {(id(pod.spec.affinity), id(pod.spec.topology_spread_constraints)): pod.spec for pod in pods}
    selectors = chain((each.spec.selector for each in cluster.pdbs.values()), *map(_selectors, specs.values()))
    return any(each.key in _COPIED for selector in selectors if selector for each in selector.requirements)


def _selectors(spec: PodSpec) -> Iterator[LabelSelector | None]:
    yield from (each.label_selector for each in spec.topology_spread_constraints)
    for affinity in (spec.affinity.pod_affinity, spec.affinity.pod_anti_affinity):
        yield from (each.label_selector for each in affinity.required)
        yield from (each.pod_affinity_term.label_selector for each in affinity.preferred)


def with_labels_of(node: Node, pod: Pod) -> Pod:
    copied = {key: node.labels[key] for key in _COPIED if key in node.labels}
    return pod.replace(metadata=pod.metadata.replace(labels=pod.labels | copied))
