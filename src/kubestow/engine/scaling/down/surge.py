"""Nodes that join a drain empty: those that come back from it, and surge nodes."""

from kubestow.api.node_group import NodeGroupSpec
from kubestow.api.pod_traits import needs_rescheduling
from kubestow.engine.scaling.groups.members import is_own_name, observe, unused
from kubestow.engine.scaling.groups.node_groups import NodeGroupInfo
from kubestow.engine.scaling.groups.templates import Template
from kubestow.engine.scaling.options import ScalingOptions
from kubestow.engine.scaling.up.offerings import NodeCounts, Offering, add_nodes
from kubestow.engine.scheduling.handle import Handle
from kubestow.engine.snapshot import NodeInfo, Snapshot


def bring_back(before: NodeInfo, snapshot: Snapshot) -> None:
    """Add a drained node again, with only its DaemonSet and static pods."""
    topology = unused(before.topology) if before.topology else None
    snapshot.add_node(NodeInfo(before.node, before.slices, topology=topology, assumed_topology=before.assumed_topology))
    for pod in before.pods:
        if not (needs_rescheduling(pod.pod) or pod.pod.terminating):
            for claim in pod.claims:
                snapshot.set_claim(claim)
            snapshot.add_pod(pod, before.name)


def add_surge_node(like: str, options: ScalingOptions, handle: Handle) -> None:
    """A new node with the hardware and labels of this one. A local volume stays with the old one."""
    model, cluster = handle.snapshot.node(like), handle.snapshot.cluster
    seen = observe([model], {like: [pod.pod for pod in model.pods]}, cluster, options).common
    assert seen.node
    template = Template(
        NodeInfo(seen.node, seen.resource_slices, topology=seen.topology),
        seen.pods,
        cluster.of_node(like),
        name_labels=tuple(key for key in model.node.labels if is_own_name(key, model.node)),
    )
    add_nodes(NodeCounts([Offering(NodeGroupInfo(f"{like}-surge", NodeGroupSpec()), template, {})]), handle)
