"""Node groups for a cluster that declares none, from the clouds' node-pool labels."""

from collections.abc import Callable, Iterable

from kubestow.api.meta import ObjectMeta
from kubestow.api.node import Node
from kubestow.api.node_group import NodeGroup, NodeGroupSpec

KARPENTER_POOL = "karpenter.sh/nodepool"

_POOL_LABELS = (
    "cloud.google.com/gke-nodepool",
    "eks.amazonaws.com/nodegroup",
    "alpha.eksctl.io/nodegroup-name",
    "kubernetes.azure.com/agentpool",
    "agentpool",
    KARPENTER_POOL,
    "kops.k8s.io/instancegroup",
    "doks.digitalocean.com/node-pool",
    "lke.linode.com/pool-id",
    "k8s.scaleway.com/pool-name",
    "alibabacloud.com/nodepool-id",
    "magnum.openstack.org/nodegroup",
    "worker.gardener.cloud/pool",
    "ibm-cloud.kubernetes.io/worker-pool-name",
)


def infer_groups(nodes: Iterable[Node], warn: Callable[[str, str], None]) -> list[NodeGroup]:
    pools: dict[str, dict[str, str]] = {}
    for node in nodes:
        if key := next((key for key in _POOL_LABELS if node.labels.get(key)), None):
            pools.setdefault(node.labels[key], {key: node.labels[key]})
    for name in sorted(pools):
        warn("node groups were inferred from labels, and have no size limit and no price", name)
    if not pools:
        warn("no node has a known node-pool label, so no groups were inferred", "")
    return [NodeGroup(ObjectMeta(name), NodeGroupSpec(node_selector=pools[name])) for name in sorted(pools)]
