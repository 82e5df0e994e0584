"""Pods that a kubelet has rejected.

Upstream: rejectPod in pkg/kubelet/kubelet.go, and pkg/kubelet/lifecycle/predicate.go.
"""

from kubestow.api.pod import Pod

NUMA_REJECTIONS = ("TopologyAffinityError", "SMTAlignmentError", "UnexpectedAdmissionError")
"""The reasons of the kubelet's resource managers."""

_PREDICATES = ("NodeAffinity", "NodeName", "NodePorts", "TaintToleration", "VolumeAttachmentLimitExceeded")


def lacked_resources(pod: Pod) -> bool:
    """Whether the kubelet rejected the pod for its NUMA nodes or its node totals."""
    reason = pod.status.reason
    return pod.status.phase == "Failed" and (reason in NUMA_REJECTIONS or reason.startswith("OutOf"))


def is_rejected(pod: Pod) -> bool:
    """Whether the kubelet rejected the pod, for any reason. A pod that it evicted later had been admitted."""
    status = pod.status
    return (
        status.phase == "Failed"
        and bool(pod.spec.node_name)
        and (lacked_resources(pod) or status.reason in _PREDICATES or status.message.startswith("Pod was rejected"))
    )
