"""What the autoscaler knows of its groups and nodes. The planner leaves all of it at its defaults."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from kubestow.api.cluster import Cluster
from kubestow.api.node import Node
from kubestow.api.pod import Pod
from kubestow.api.taints import Taint
from kubestow.engine.scaling.groups.node_readiness import TO_BE_DELETED, is_leaving
from kubestow.engine.scaling.options import ScalingOptions


@dataclass(frozen=True, kw_only=True)
class AutoscalerState:
    """What the autoscaler knows and the cluster's objects do not show."""

    options: Mapping[str, ScalingOptions] = field(default_factory=dict)
    """For groups with a provisioning time and utilization thresholds of their own."""
    max_sizes: Mapping[str, int] = field(default_factory=dict)
    """By group, in place of its maxSize."""
    deleting: frozenset[str] = frozenset()
    """Nodes whose machines are being deleted. Pods are kept off them."""
    ignored_taints: Mapping[str, Taint | None] = field(default_factory=dict)
    """By node: the autoscaler's own taint, while it checks again whether the node is unneeded."""
    nominated: Sequence[Pod] = ()
    """Pods that wait for a preemption. They are assumed to be on their nominated nodes."""

    def assume(self, cluster: Cluster) -> Cluster:
        """The cluster to simulate on."""
        if not (self.deleting or self.ignored_taints or self.nominated):
            return cluster
        nodes, bound = dict(cluster.nodes), dict(cluster.bound)
        for name in self.deleting:
            if not is_leaving(nodes[name]):
                nodes[name] = with_deletion_taint(nodes[name])
        for name, ignored in self.ignored_taints.items():
            nodes[name] = _with_taints(nodes[name], tuple(each for each in nodes[name].spec.taints if each != ignored))
        for pod in self.nominated:
            bound[pod.key] = pod.replace(spec=pod.spec.replace(node_name=pod.status.nominated_node_name))
        return dataclasses.replace(cluster, nodes=nodes, bound=bound)


def with_deletion_taint(node: Node) -> Node:
    return _with_taints(node, (*node.spec.taints, Taint(TO_BE_DELETED)))


def _with_taints(node: Node, taints: tuple[Taint, ...]) -> Node:
    return node.replace(spec=node.spec.replace(taints=taints))
