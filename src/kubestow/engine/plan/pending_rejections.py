"""Pods that have just been bound to a node whose kubelet will reject them."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import datetime, timedelta

from kubestow.api.cluster import Cluster
from kubestow.api.node import Node
from kubestow.api.pod import Pod
from kubestow.api.resources import amounts
from kubestow.api.topology import NodeResourceTopology
from kubestow.engine.numa import Certainty, admit, read_topology
from kubestow.engine.scaling.up.offerings import fits_totals, needs_of
from kubestow.engine.scheduling.placer import queue_order
from kubestow.engine.snapshot import PodInfo

# A kubelet that has not rejected a pod by then is not going to, or is not running.
_ADMISSION_TIMEOUT = timedelta(minutes=1)
# For such a pod a kubelet evicts others.
_CRITICAL = 2_000_000_000


def pending_rejections(cluster: Cluster, now: datetime) -> set[str]:
    """By key. Those that do not fit the node's totals, and those that surely do not fit its NUMA nodes."""
    fresh: defaultdict[str, list[Pod]] = defaultdict(list)
    for pod in cluster.bound.values():
        if pod.spec.node_name in cluster.nodes and _is_fresh(pod, now):
            fresh[pod.spec.node_name].append(pod)
    settled: defaultdict[str, list[Pod]] = defaultdict(list)
    for pod in cluster.bound.values():
        if pod.spec.node_name in fresh and not _is_fresh(pod, now):
            settled[pod.spec.node_name].append(pod)
    return {
        key
        for name, pods in fresh.items()
        for key in _rejected(queue_order(pods), settled[name], cluster.nodes[name], cluster.topologies.get(name))
    }


def _is_fresh(pod: Pod, now: datetime) -> bool:
    """A nominated pod is only assumed to be on its node, and is not bound."""
    if pod.status.phase != "Pending" or pod.priority >= _CRITICAL or pod.status.nominated_node_name:
        return False
    scheduled = (each for each in pod.status.conditions if (each.type, each.status) == ("PodScheduled", "True"))
    bound = next((each.last_transition_time for each in scheduled), None) or pod.metadata.creation_timestamp
    return bound is not None and now - bound < _ADMISSION_TIMEOUT


def _rejected(fresh: list[Pod], settled: list[Pod], node: Node, topology: NodeResourceTopology | None) -> Iterator[str]:
    """A kubelet that is starting may give a start time to a pod that it rejects, but it then gives it nothing."""
    free = Counter(amounts(node.allocatable))
    advertised = set(free)
    for pod in settled:
        free.subtract(needs_of(PodInfo(pod)))
    started = [pod for pod in fresh if pod.status.start_time]
    numa_state = read_topology(topology, node, settled + started).state if topology else None
    for info in map(PodInfo, started + [pod for pod in fresh if not pod.status.start_time]):
        needs, pod_request = needs_of(info), info.resources.pod_request
        if not fits_totals({name: amount for name, amount in needs.items() if name in advertised}, free):
            yield info.key
            continue
        if numa_state and pod_request and not info.pod.status.start_time:
            admission = admit(numa_state, pod_request)
            if not admission.admitted and admission.certainty is Certainty.EXACT:
                yield info.key
                continue
            numa_state = admission.state
        free.subtract(needs)
