"""What a node's conditions and taints say of its stage in life."""

from kubestow.api.node import Node
from kubestow.api.taints import Taint
from kubestow.engine.scaling.options import ScalingOptions

TO_BE_DELETED = "ToBeDeletedByClusterAutoscaler"
DELETION_CANDIDATE = "DeletionCandidateOfClusterAutoscaler"

_DISRUPTED = "karpenter.sh/disrupted"
_STARTING = (
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/disk-pressure",
    "node.kubernetes.io/network-unavailable",
    "node.cloudprovider.kubernetes.io/uninitialized",
    "node.cluster.x-k8s.io/uninitialized",
    "node.cilium.io/agent-not-ready",
    "karpenter.sh/unregistered",
    "startup-taint.cluster-autoscaler.kubernetes.io/",
    "ignore-taint.cluster-autoscaler.kubernetes.io/",
)
_TRANSIENT = (
    *_STARTING,
    TO_BE_DELETED,
    DELETION_CANDIDATE,
    "NodeWithImpairedVolumes",
    _DISRUPTED,
    "node.kubernetes.io/unreachable",
    "node.kubernetes.io/unschedulable",
    "node.kubernetes.io/memory-pressure",
    "node.kubernetes.io/pid-pressure",
    "node.cloudprovider.kubernetes.io/shutdown",
    "cloud.google.com/impending-node-termination",
    "status-taint.cluster-autoscaler.kubernetes.io/",
)
_HEALTHY_WHEN_NOT = {"Ready": ("False", "Unknown"), "DiskPressure": ("True",), "NetworkUnavailable": ("True",)}


def is_ready(node: Node, options: ScalingOptions) -> bool:
    unhealthy = any(each.status in _HEALTHY_WHEN_NOT.get(each.type, ()) for each in node.status.conditions)
    keys = [taint.key for taint in node.spec.taints]
    return not unhealthy and not any(key.startswith(_STARTING) or key in options.startup_taints for key in keys)


def is_leaving(node: Node) -> bool:
    marked = any(taint.key in (TO_BE_DELETED, _DISRUPTED) for taint in node.spec.taints)
    return marked or node.metadata.deletion_timestamp is not None


def lasting_taints(node: Node, options: ScalingOptions) -> tuple[Taint, ...]:
    """Those that the node would have if it were new and healthy."""
    named = options.startup_taints + options.status_taints
    return tuple(taint for taint in node.spec.taints if not (taint.key.startswith(_TRANSIENT) or taint.key in named))
