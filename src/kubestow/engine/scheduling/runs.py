"""Assumes a run of equal pods in one step, with the same result as a scheduling cycle for each."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, islice
from typing import TypeVar

from kubestow.api.pod import Pod, Volume
from kubestow.engine.numa import Certainty
from kubestow.engine.plugins.kubelet_admission import admission
from kubestow.engine.scheduling.handle import Handle
from kubestow.engine.scheduling.replicas import rows_in_turn

T = TypeVar("T")

_SHORTEST = 4
"""For fewer pods, a cycle each is as quick."""
_LONGEST = 1 << 12
"""So that progress is shown."""


def runs(entries: Iterable[Pod | T]) -> Iterator[list[Pod] | T]:
    """Consecutive pods that the plugins cannot tell apart come as one list. Other entries come as they are."""
    for shared, equal in groupby(entries, _shared):
        if shared is None:
            yield from equal  # type: ignore[misc]
        while run := list(islice(equal, _LONGEST)):
            yield run  # type: ignore[misc]


def _shared(entry: object) -> object:
    if not isinstance(entry, Pod):
        return None
    meta = entry.metadata
    return meta.labels, entry.spec, entry.status, meta.namespace, meta.annotations, meta.owner_references


def assume_run(pods: Sequence[Pod], handle: Handle) -> Iterator[tuple[Pod, str, Certainty, dict[str, list[int]]]]:
    """Each of the first pods with its node and its admission there. Those that are left need a cycle each."""
    if len(pods) < _SHORTEST or not _needs_only_totals(pods[0], handle):
        return
    snapshot = handle.snapshot
    first = snapshot.pod_info(pods[0])
    framework = handle.framework(first)
    if framework.has_results or framework.pre_enqueue(first):
        return
    for pod, row in zip(pods, rows_in_turn(first, len(pods), framework, snapshot), strict=False):
        info, node = first.for_replica(pod), snapshot.at(row).name
        certainty, numa = admission(info, snapshot, row)
        snapshot.add_pod(info, node)
        yield pod, node, certainty, numa


def _needs_only_totals(pod: Pod, handle: Handle) -> bool:
    """No plugin has anything to reserve for it, and no nomination bears on it."""
    spec, snapshot = pod.spec, handle.snapshot
    if handle.plugins or snapshot.copies_topology_labels or snapshot.nominated or pod.status.nominated_node_name:
        return False
    if spec.node_name or spec.resource_claims or any(each != Volume(each.name) for each in spec.volumes):
        return False
    extended = any("/" in name for name in snapshot.pod_info(pod).resources.requests)
    return not (extended and snapshot.cluster.device_classes)
