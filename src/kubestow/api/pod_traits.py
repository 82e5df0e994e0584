"""Mirror pods, DaemonSet pods, equivalent pods, and the replacement of an evicted pod."""

from collections.abc import Iterable

from kubestow.api.meta import signature
from kubestow.api.pod import MIRRORED_UID, Affinity, Pod

AUTOSCALER = "cluster-autoscaler.kubernetes.io/"
LEADER_WORKER_GROUP = "leaderworkerset.sigs.k8s.io/group-index"

_DAEMON_SET_POD = f"{AUTOSCALER}daemonset-pod"
_SERVING_KINDS = frozenset(
    {
        *("Deployment", "ReplicaSet", "ReplicationController", "DaemonSet", "Node", "Rollout.argoproj.io"),
        *("Service.serving.knative.dev", "InferenceService.serving.kserve.io"),
        *("Prometheus.monitoring.coreos.com", "Alertmanager.monitoring.coreos.com"),
    }
)


def has_independent_pods(kind: str) -> bool:
    """Whether each pod of a workload of this qualified kind is of use without the others."""
    return kind in _SERVING_KINDS


def has_one_template(kind: str) -> bool:
    """Whether any pod of a workload of this qualified kind stands for all."""
    return "." not in kind or kind == "Rollout.argoproj.io"


def is_mirror(pod: Pod) -> bool:
    owner = pod.metadata.controller
    return MIRRORED_UID in pod.metadata.annotations or (owner is not None and owner.kind == "Node")


def is_daemon(pod: Pod) -> bool:
    owner = pod.metadata.controller
    marked = pod.metadata.annotations.get(_DAEMON_SET_POD) == "true"
    return marked or (owner is not None and owner.kind == "DaemonSet")


def needs_rescheduling(pod: Pod) -> bool:
    """Whether the pod must run elsewhere once its node is gone."""
    return not (is_mirror(pod) or is_daemon(pod) or pod.terminating)


def is_replaced(pod: Pod) -> bool:
    """Whether a controller makes another pod, on any node, once this one is deleted."""
    return bool(pod.metadata.controller) and needs_rescheduling(pod)


def equivalence_key(pod: Pod, annotations: Iterable[str]) -> bytes:
    """Equal for pods that every node judges alike, if plugins read only these annotations."""
    return signature((pod.metadata.namespace, pod.metadata.labels, pod.spec, pod.annotation_values(annotations)))


def without_pod_affinity(pod: Pod) -> Pod:
    """Without inter-pod affinity, anti-affinity and topology spread constraints."""
    affinity = Affinity(pod.spec.affinity.node_affinity)
    return pod.replace(spec=pod.spec.replace(affinity=affinity, topology_spread_constraints=()))


def replacement_pod(pod: Pod, name: str | None = None) -> Pod:
    """The pending pod that its controller would make in its place."""
    metadata = pod.metadata.replace(name=name or pod.name, uid="", creation_timestamp=None, deletion_timestamp=None)
    return Pod(metadata, pod.spec.replace(node_name="") if pod.spec.node_name else pod.spec)
