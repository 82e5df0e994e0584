"""Pods that are sure to fail as an earlier one did, while nothing has changed, and so need no attempt."""

from itertools import takewhile
from typing import Generic, TypeVar

from kubestow.api.meta import signature
from kubestow.api.pod import Pod
from kubestow.api.pod_traits import without_pod_affinity
from kubestow.engine.framework.cache import reads_labels
from kubestow.engine.scheduling.cycle import ScheduleResult
from kubestow.engine.scheduling.handle import Handle

T = TypeVar("T")


class KnownFailures(Generic[T]):
    """For one run of pods. With `across_workloads`, a failure must say no more than each node's first reason."""

    def __init__(self, handle: Handle, *, across_workloads: bool) -> None:
        self._handle, self._across_workloads = handle, across_workloads
        self._version: int | None = None
        self._warned = handle.snapshot.warning_count
        self._last: tuple[Pod, T] | None = None
        self._repeats = False
        self._by_needs: dict[bytes, T] = {}

    def of(self, pod: Pod) -> T | None:
        if self._version != self._handle.snapshot.version:
            return None
        if self._repeats and self._last and _are_replicas(pod, self._last[0]):
            return self._last[1]
        return self._by_needs.get(_needs(pod)) if self._by_needs else None

    def note(self, result: ScheduleResult, failure: T) -> None:
        """Of an attempt that left no doubt."""
        snapshot, pod, last = self._handle.snapshot, result.pod.pod, self._last
        if self._version != snapshot.version:
            self._version, self._by_needs, last = snapshot.version, {}, None
        # A warning may name the pod, and a caller's plugin may read anything of it.
        before, self._warned = self._warned, snapshot.warning_count
        shareable = before == self._warned and not self._handle.plugins and not _depends_on_name(pod)
        self._last, self._repeats = (pod, failure), bool(shareable and last and last[1] is failure)
        if shareable and self._across_workloads and _fails_whatever_its_labels(result):
            self._by_needs[_needs(pod)] = failure


def _depends_on_name(pod: Pod) -> bool:
    spec = pod.spec
    return bool(spec.resource_claims or pod.status.nominated_node_name or any(each.ephemeral for each in spec.volumes))


def _are_replicas(pod: Pod, other: Pod) -> bool:
    same_but_name = pod.metadata.replace(name=other.name) == other.metadata
    return same_but_name and pod.spec == other.spec and pod.status == other.status


def _needs(pod: Pod) -> bytes:
    """All of a pod but what only the plugins that read labels look at."""
    meta = pod.metadata
    owner = meta.controller and meta.controller.kind
    return signature((meta.namespace, meta.annotations, owner, without_pod_affinity(pod).spec, pod.status))


def _fails_whatever_its_labels(result: ScheduleResult) -> bool:
    filtered, plugins = result.filtered, result.framework.points["filter"]
    earlier = {each.name for each in takewhile(lambda plugin: not reads_labels(plugin), plugins)}
    return not filtered.snapshot.nominated and all(
        each.prepared and each.prepared.plugin in earlier for each in filtered.rejections
    )
