"""Why a kubelet rejected a pod, as far as the node's present state can tell."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from kubestow.api.cluster import Cluster
from kubestow.api.kubelet_rejection import NUMA_REJECTIONS
from kubestow.api.pod import Pod
from kubestow.api.pod_traits import replacement_pod
from kubestow.api.resources import PODS, Amounts, amounts
from kubestow.api.text import counted
from kubestow.engine.numa import admit, explain_rejection
from kubestow.engine.numa.evidence import arrival, started_after
from kubestow.engine.numa.state import unit
from kubestow.engine.snapshot import Snapshot

_ONLY_THE_PRESENT = (
    "Kubernetes does not record what was free when the pod was rejected. These numbers are the node's present ones, "
    "and pods that have left since then cannot be seen"
)


class ResourceNumbers(NamedTuple):
    """One resource of a node or, with `numa_id`, of one of its NUMA nodes. The units are those of `api.resources`."""

    name: str
    numa_id: int | None
    requested: int
    allocatable: int
    free: int


@dataclass
class KubeletRejection:
    pod: Pod
    policy: str | None = None
    scope: str | None = None
    numbers: list[ResourceNumbers] = field(default_factory=list)
    detail: str | None = None
    """Why the kubelet's resource managers would reject the pod now, if they would."""
    advice: list[str] = field(default_factory=list)
    unknown: list[str] = field(default_factory=list)
    """What cannot be known about the past."""


def rejection_time(pod: Pod) -> datetime | None:
    """A kubelet gives a pod a start time as it rejects it, which is usually just after its creation."""
    return pod.status.start_time or pod.metadata.creation_timestamp


def newest_first(cluster: Cluster) -> list[Pod]:
    return sorted(cluster.rejected.values(), key=arrival, reverse=True)


def rejected_pod_of(cluster: Cluster, key: str) -> Pod | None:
    """The rejected pod of this name, or the newest of the workload of this name, at any level of ownership."""
    if key in cluster.rejected:
        return cluster.rejected[key]
    if key in cluster.bound or key in cluster.pending:
        return None
    for pod in newest_first(cluster):
        owners = [owner for _, owner in cluster.ownership_of(pod)]
        # A dump of pods alone has no ReplicaSet to name the Deployment, but the ReplicaSet's name begins with it.
        if key in owners or key == owners[-1].removesuffix(f"-{pod.labels.get('pod-template-hash')}"):
            return pod
    return None


def kubelet_rejection(pod: Pod, snapshot: Snapshot) -> KubeletRejection:
    found, name = KubeletRejection(pod), pod.spec.node_name
    if name not in snapshot.rows:
        found.unknown.append(f"{name} is not in the input, so only the kubelet's message is known")
        return found
    node, resources = snapshot.node(name), snapshot.pod_info(replacement_pod(pod)).resources
    used = Counter({PODS: len(node.by_key)})
    for each in node.pods:
        used.update(each.resources.requests)
    allocatable = amounts(node.node.allocatable)
    requests: Amounts = resources.requests | ({PODS: 1} if pod.status.reason == "OutOfpods" else {})
    found.numbers = [
        ResourceNumbers(each, None, amount, allocatable.get(each, 0), max(0, allocatable.get(each, 0) - used[each]))
        for each, amount in sorted(requests.items())
        if amount
    ]
    later = [each for each in node.pods if started_after(each.pod, pod)]
    found.unknown.append(_ONLY_THE_PRESENT + (f". {counted(len(later), 'pod')} started there later" if later else ""))
    state, by_managers = snapshot.numa_states[snapshot.rows[name]], pod.status.reason in NUMA_REJECTIONS
    if state and resources.pod_request:
        admission = admit(state, resources.pod_request)
        found.policy, found.scope = state.policy, state.scope
        found.numbers += [
            ResourceNumbers(each, zone.id, amount * unit(each), there.allocatable, there.free)
            for each, amount in sorted(admission.pod_request.peak().items())
            for zone in state.zones
            if (there := zone.resources.get(each))
        ]
        if not admission.admitted:
            _, found.detail, found.advice = explain_rejection(state, resources.pod_request)
        elif by_managers:
            found.unknown.append(
                "The node's topology has room for the pod now. Either the node has changed, or the kubelet "
                "had a reason that the topology does not show"
            )
    elif by_managers and not state:
        found.unknown.append(f"{name} has no usable NodeResourceTopology, so its NUMA nodes are unknown")
    return found
