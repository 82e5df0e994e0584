"""The GPU pods that a snapshot has seen, running or pending, counted by what they ask for."""

from collections import Counter

from kubestow.api.dra import CLASS_RESOURCE_PREFIX
from kubestow.api.gpus import is_gpu
from kubestow.api.meta import signature
from kubestow.engine.snapshot import PodInfo, Snapshot, Tracker

_GROWTH = 1.125

Sample = list[tuple[PodInfo, int]]
"""One pod of each shape, and how many there have been."""


def node_constraints_key(pod: PodInfo) -> bytes:
    """Equal for pods that may use the same nodes."""
    return signature((pod.spec.node_selector, pod.spec.affinity.node_affinity.required, pod.spec.tolerations))


class WorkloadMix(Tracker):
    """It keeps no order of arrival. A pod that has left still counts, as similar ones may follow."""

    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__(snapshot)
        self._seen: set[str] = set()
        self._counts = Counter[bytes]()
        self._examples: dict[bytes, PodInfo] = {}
        self._sample: Sample = []
        self._sampled = 0
        for pod in snapshot.cluster.pending.values():
            self.note(PodInfo(pod))

    def on_pod(self, row: int, pod: PodInfo, sign: int) -> None:
        self.note(pod)

    def note(self, pod: PodInfo) -> None:
        resources = pod.resources
        wanted = (is_gpu(name) or name.startswith(CLASS_RESOURCE_PREFIX) for name in resources.requests)
        if pod.key in self._seen or not (pod.spec.resource_claims or any(wanted)):
            return
        self._seen.add(pod.key)
        if pod.spec.resource_claims and not pod.claims:
            pod = self.snapshot.pod_info(pod.pod)
        pinned = resources.pod_request and resources.pod_request.peak()
        key = signature((resources.requests, pinned, [claim.spec for claim in pod.claims])) + node_constraints_key(pod)
        self._counts[key] += 1
        self._examples.setdefault(key, pod)

    def sample(self) -> Sample:
        """The same list until the mix has grown by an eighth, since a new list rebuilds all tables."""
        if len(self._seen) > self._sampled * _GROWTH:
            self._sampled = len(self._seen)
            self._sample = [(self._examples[key], count) for key, count in sorted(self._counts.items())]
        return self._sample
