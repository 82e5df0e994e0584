"""Holding a template against the nodes that really came."""

import dataclasses
from collections.abc import Sequence

from kubestow.api.meta import ObjectMeta, digest
from kubestow.api.node_group import NodeGroup
from kubestow.api.pod import Pod, Volume
from kubestow.api.pod_traits import without_pod_affinity
from kubestow.engine.scaling.groups.node_groups import NodeGroups
from kubestow.engine.scaling.groups.templates import make_template
from kubestow.engine.scaling.up.offerings import NodeCounts, Offering, add_nodes
from kubestow.engine.scheduling.handle import Handle
from kubestow.engine.snapshot import NodeInfo, Snapshot


def _alone(pod: Pod) -> Pod:
    """Without its ties to other pods, and without volumes that any node can mount."""
    volumes = tuple(each for each in pod.spec.volumes if each != Volume(each.name))
    return without_pod_affinity(pod.replace(spec=pod.spec.replace(volumes=volumes)))


def needs_digest(pod: Pod) -> str:
    """Equal for pods that ask the same of an empty node."""
    return digest((pod.namespace, _alone(pod).spec))


def fitting_none(pods: Sequence[Pod], members: Sequence[NodeInfo], fleet: NodeGroups, handle: Handle) -> list[Pod]:
    """The pods that none of these members would take even if it were empty."""
    shared = {key: each for key, each in fleet.cluster.slices.items() if not each.spec.node_name}
    order = NodeCounts()
    for member in members:
        group = fleet.group_of[member.name]
        if template := make_template(NodeGroup(ObjectMeta(group.name)), member, (), fleet.cluster, fleet.options):
            order[Offering(group, template, {})] = 1
    with handle.using(Snapshot(dataclasses.replace(fleet.cluster, nodes={}, bound={}, pending={}, slices=shared))):
        add_nodes(order, handle)
        return [pod for pod in pods if not handle.filter(handle.snapshot.pod_info(_alone(pod))).feasible.any()]
