"""What the pods that a kubelet has rejected say about it."""

import re
from collections.abc import Iterator, Sequence

from kubestow.api.kubelet_rejection import NUMA_REJECTIONS
from kubestow.api.pod import Pod
from kubestow.api.resources import CPU
from kubestow.engine.numa.admission import admit, managed
from kubestow.engine.numa.doubts import AboutLargerPods, AboutResources
from kubestow.engine.numa.managers import Reason
from kubestow.engine.numa.nrt_settings import UnusableError
from kubestow.engine.numa.pod_request import PodRequest, is_memory, pod_request_of
from kubestow.engine.numa.state import Doubt, NumaLayout, NumaState, TopologyPolicy

_THREADS = re.compile(r"cpus per core = ([1-9][0-9]?)\b", re.IGNORECASE)
# After a reboot the kubelet rejects pods until their plugin has registered, which says nothing about the node now.
_PLUGIN_WAS_DOWN = re.compile("no healthy devices present|cannot allocate unregistered device")
_WAY_OUT = "delete the failed pods if the node has changed since"


def arrival(pod: Pod) -> tuple[float, float]:
    """A pod that has not started is newer than all that have."""
    started, created = pod.status.start_time, pod.metadata.creation_timestamp
    if started is None and pod.status.phase in ("Running", "Failed"):
        started = created
    return started.timestamp() if started else float("inf"), created.timestamp() if created else float("inf")


def started_after(pod: Pod, rejected: Pod) -> bool:
    """False if either time is unknown."""
    return pod.status.phase == "Running" and arrival(rejected)[0] < arrival(pod)[0] < float("inf")


def rejected_by_managers(pods: Sequence[Pod]) -> list[Pod]:
    """Newest first."""
    failed = [pod for pod in pods if pod.status.reason in NUMA_REJECTIONS and pod.status.phase == "Failed"]
    return sorted([pod for pod in failed if not _PLUGIN_WAS_DOWN.search(pod.status.message)], key=arrival, reverse=True)


def with_whole_cores(layout: NumaLayout, pods: Sequence[Pod]) -> NumaLayout:
    """An SMTAlignmentError shows an option that the exporter does not publish, unless a later pod has split a core."""
    if layout.complete or CPU not in layout.managed:
        return layout
    if not (failed := next((pod for pod in rejected_by_managers(pods) if pod.status.reason == Reason.SMT), None)):
        return layout
    threads = int(named[1]) if (named := _THREADS.search(failed.status.message)) else 2
    since = [container for each in _admitted_since(failed, pods) for container in each.containers]
    if any(dict(container.amounts).get(CPU, 0) % threads for container in since):
        return layout
    return layout.replace(threads=threads, full_pcpus_only=True)


def doubts_from_rejections(state: NumaState, pods: Sequence[Pod]) -> Iterator[Doubt]:
    """For each rejection that the state does not explain, and no later admission has outdated. Raises UnusableError."""
    seen = set()
    for pod in rejected_by_managers(pods):
        reason, whole = pod.status.reason, pod_request_of(pod.spec)
        if not whole or (reason, whole) in seen:
            continue
        seen.add((reason, whole))
        pod_request, since = managed(state.layout, whole), list(_admitted_since(pod, pods))
        cause = f"the kubelet has rejected a pod with {reason} that its topology report has room for; {_WAY_OUT}"
        # Memory comes in any size, so it tells pods apart only if they ask for nothing else.
        amounts = sorted((pod_request if pod_request.containers else whole).peak().items())
        larger = AboutLargerPods(cause, tuple([each for each in amounts if not is_memory(each[0])] or amounts))
        if _is_possible(state.layout, reason) and pod_request.containers:
            if admit(state, pod_request).admitted and not any(map(larger.is_reached_by, since)):
                yield larger
        elif whole not in since:
            cause = f"the kubelet has rejected a pod with {reason}, which the reported policies rule out; {_WAY_OUT}"
            if not pod_request.containers or (reason == Reason.SMT and CPU not in state.layout.managed):
                raise UnusableError(cause)
            yield AboutResources(cause, frozenset((CPU,)) if reason == Reason.SMT else state.layout.managed)


def _is_possible(layout: NumaLayout, reason: str) -> bool:
    if reason == Reason.AFFINITY:
        return layout.policy in (TopologyPolicy.RESTRICTED, TopologyPolicy.SINGLE_NUMA_NODE)
    return layout.full_pcpus_only if reason == Reason.SMT else True


def _admitted_since(rejected: Pod, pods: Sequence[Pod]) -> Iterator[PodRequest]:
    for pod in pods:
        if started_after(pod, rejected) and (found := pod_request_of(pod.spec)):
            yield found
