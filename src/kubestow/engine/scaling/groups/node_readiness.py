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
    "cni.istio.io/not-ready",
    "nidhogg.uswitch.com/",
    "readiness.k8s.io/",
    "karpenter.sh/unregistered",
    "startup-taint.cluster-autoscaler.kubernetes.io/",
    "ignore-taint.cluster-autoscaler.kubernetes.io/",
)
_AGENT_NOT_READY = "/agent-not-ready"
"""The convention of Cilium and of CSI drivers."""
_TRANSIENT = (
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
    "cloud.google.com/maintenance-window-started",
    "node.kubernetes.io/out-of-service",
    "node.cluster.x-k8s.io/outdated-revision",
    "aws-node-termination-handler/",
    "eks.amazonaws.com/nodegroup-unschedulable",
    "karpenter.sh/disruption",
    "remediator.kubernetes.azure.com/",
    "weave.works/kured-",
    "status-taint.cluster-autoscaler.kubernetes.io/",
)
_HEALTHY_WHEN_NOT = {"Ready": ("False", "Unknown"), "DiskPressure": ("True",), "NetworkUnavailable": ("True",)}


def is_ready(node: Node, options: ScalingOptions) -> bool:
    unhealthy = any(each.status in _HEALTHY_WHEN_NOT.get(each.type, ()) for each in node.status.conditions)
    return not unhealthy and not any(_is_startup_taint(taint, options) for taint in node.spec.taints)


def _is_startup_taint(taint: Taint, options: ScalingOptions) -> bool:
    return (
        taint.key.startswith(_STARTING) or taint.key.endswith(_AGENT_NOT_READY) or taint.key in options.startup_taints
    )


def is_leaving(node: Node) -> bool:
    marked = any(taint.key in (TO_BE_DELETED, _DISRUPTED) for taint in node.spec.taints)
    return marked or node.metadata.deletion_timestamp is not None


def lasting_taints(node: Node, options: ScalingOptions) -> tuple[Taint, ...]:
    """Those that the node would have if it were new and healthy."""
    return tuple(
        taint
        for taint in node.spec.taints
        if not (
            _is_startup_taint(taint, options) or taint.key.startswith(_TRANSIENT) or taint.key in options.status_taints
        )
    )
