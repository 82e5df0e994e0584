"""Pods that have just been bound to a node whose kubelet will reject them."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta

from kubestow.api.cluster import Cluster
from kubestow.api.node import Node
from kubestow.api.pod import Pod
from kubestow.api.pod_traits import replacement_pod
from kubestow.api.resources import amounts, is_extended
from kubestow.api.text import some
from kubestow.api.topology import NodeResourceTopology
from kubestow.engine.numa import Certainty, NumaState, PodRequest, admit, read_topology
from kubestow.engine.numa.admission import held_range
from kubestow.engine.scaling.up.offerings import fits_totals, needs_of
from kubestow.engine.scheduling.placer import queue_order
from kubestow.engine.snapshot import PodInfo

# A kubelet that has not rejected a pod by then is not going to, or is not running.
_ADMISSION_TIMEOUT = timedelta(minutes=1)
# For such a pod a kubelet evicts others.
_CRITICAL = 2_000_000_000


def pending_rejections(cluster: Cluster, now: datetime) -> set[str]:
    """By key. Those that do not fit the node's totals, and those that surely do not fit its NUMA nodes."""
    return _among(cluster, lambda pod: _is_fresh(pod, now))


def after_pending_rejections(cluster: Cluster, now: datetime) -> Cluster:
    """The cluster once its kubelets have rejected those pods, and their controllers have replaced them.

    A dump has no reliable time, so a pod that its kubelet has not seen yet counts however long ago it was bound.
    """
    keys = _among(cluster, lambda pod: not pod.status.start_time or _is_fresh(pod, now))
    if not keys:
        return cluster
    rejected = [pod for key, pod in cluster.bound.items() if key in keys]
    replaced = [
        replacement_pod(pod)
        for pod in rejected
        if (owner := pod.metadata.controller) and owner.qualified_kind in cluster.replicating_kinds
    ]
    warning = (
        "their kubelets are about to reject these pods, which hold no room and wait again if they have a controller"
    )
    return dataclasses.replace(
        cluster,
        bound={key: pod for key, pod in cluster.bound.items() if key not in keys},
        pending=cluster.pending | {pod.key: pod for pod in replaced},
        warnings=[*cluster.warnings, f"{warning}: {some([f'{pod.key} on {pod.spec.node_name}' for pod in rejected])}"],
    )


def _among(cluster: Cluster, is_fresh: Callable[[Pod], bool]) -> set[str]:
    fresh: defaultdict[str, dict[str, Pod]] = defaultdict(dict)
    for key, pod in cluster.bound.items():
        if pod.status.phase == "Pending" and pod.spec.node_name in cluster.nodes and _can_fail(pod) and is_fresh(pod):
            fresh[pod.spec.node_name][key] = pod
    settled: defaultdict[str, list[Pod]] = defaultdict(list)
    for key, pod in cluster.bound.items() if fresh else ():
        if pod.spec.node_name in fresh and key not in fresh[pod.spec.node_name]:
            settled[pod.spec.node_name].append(pod)
    return {
        key
        for name, pods in fresh.items()
        for key in _rejected(
            queue_order(pods.values()), settled[name], cluster.nodes[name], cluster.topologies.get(name)
        )
    }


def _can_fail(pod: Pod) -> bool:
    """A nominated pod is only assumed to be on its node, and is not bound."""
    return pod.priority < _CRITICAL and not pod.status.nominated_node_name and not pod.terminating


def _is_fresh(pod: Pod, now: datetime) -> bool:
    scheduled = (each for each in pod.status.conditions if (each.type, each.status) == ("PodScheduled", "True"))
    bound = next((each.last_transition_time for each in scheduled), None) or pod.metadata.creation_timestamp
    return bound is not None and now - bound < _ADMISSION_TIMEOUT


def _rejected(fresh: list[Pod], settled: list[Pod], node: Node, topology: NodeResourceTopology | None) -> Iterator[str]:
    """A kubelet that is starting may give a start time to a pod that it rejects, but it then gives it nothing."""
    free = Counter(amounts(node.allocatable))
    advertised = {name for name, amount in free.items() if amount or not is_extended(name)}  # DRA may serve the rest
    for pod in settled:
        free.subtract(needs_of(PodInfo(pod)))
    started = [pod for pod in fresh if pod.status.start_time]
    numa_state = read_topology(topology, node, settled + started).state if topology else None
    pod_requests = [each for pod in settled + started if (each := PodInfo(pod).resources.pod_request)]
    surplus = _surplus(numa_state, pod_requests) if numa_state else set()
    for info in map(PodInfo, started + [pod for pod in fresh if not pod.status.start_time]):
        needs, pod_request = needs_of(info), info.resources.pod_request
        if not fits_totals({name: amount for name, amount in needs.items() if name in advertised}, free):
            yield info.key
            continue
        if numa_state and pod_request and not info.pod.status.start_time:
            admission = admit(numa_state, pod_request)
            certain = admission.certainty is Certainty.EXACT and surplus.isdisjoint(admission.pod_request.peak())
            if not admission.admitted and certain:
                yield info.key
                continue
            numa_state = admission.state
        free.subtract(needs)


def _surplus(numa_state: NumaState, pod_requests: list[PodRequest]) -> set[str]:
    """The resources of which more is in use than these pods hold: a fresh pod may have been admitted already."""
    held = Counter[str]()
    for pod_request in pod_requests:
        held.update({name: most for name, (_, most) in held_range(pod_request).items()})
    return {name for name, each in numa_state.accounts if sum(each.allocatable) - sum(each.predicted) > held[name]}
