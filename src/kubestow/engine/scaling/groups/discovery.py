"""Node groups for the nodes that no NodeGroup covers, from the clouds' node-pool labels."""

from collections.abc import Callable, Iterable, Sequence

from kubestow.api.karpenter import POOL_LABEL
from kubestow.api.meta import ObjectMeta
from kubestow.api.node import Node
from kubestow.api.node_group import NodeGroup, NodeGroupSpec

POOL_LABELS = (
    "cloud.google.com/gke-nodepool",
    "eks.amazonaws.com/nodegroup",
    "alpha.eksctl.io/nodegroup-name",
    "kubernetes.azure.com/agentpool",
    "agentpool",
    POOL_LABEL,
    "kops.k8s.io/instancegroup",
    "doks.digitalocean.com/node-pool",
    "lke.linode.com/pool-id",
    "k8s.scaleway.com/pool-name",
    "alibabacloud.com/nodepool-id",
    "magnum.openstack.org/nodegroup",
    "worker.gardener.cloud/pool",
    "ibm-cloud.kubernetes.io/worker-pool-name",
)


def with_inferred_groups(
    declared: Sequence[NodeGroup], nodes: Iterable[Node], warn: Callable[[str, str], None]
) -> list[NodeGroup]:
    """The declared groups, and then one for each pool with nodes that are in none of them.

    A declared group that does not say which nodes are its own gets those of the pool with its name.
    """
    listed = {name for group in declared if group.provider for name in group.provider.nodes}
    selecting = [group for group in declared if not group.provider]
    pools = set()
    for node in nodes:
        key = next((key for key in POOL_LABELS if node.labels.get(key)), None)
        if key and node.name not in listed and not any(group.owns(node) for group in selecting):
            pools.add((node.labels[key], key))
    groups = {group.name: group for group in declared}
    for pool, key in sorted(pools):
        if (group := groups.get(pool)) and not (group.spec.node_selector or group.provider):
            groups[pool] = group.replace(spec=group.spec.replace(node_selector={key: pool}))
            continue
        name = pool
        while name in groups:
            name += "-inferred"
        groups[name] = NodeGroup(ObjectMeta(name), NodeGroupSpec(node_selector={key: pool}))
        warn("node groups were inferred from labels, and have no size limit and no price of their own", name)
    if not groups:
        warn("no node has a known node-pool label, so no groups were inferred", "")
    return list(groups.values())
