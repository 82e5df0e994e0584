"""How many more copies of a pod fit."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count

from kubestow.api.errors import InputError
from kubestow.api.meta import ObjectMeta
from kubestow.api.pod import Pod, PodSpec
from kubestow.api.pod_traits import replacement_pod
from kubestow.api.resources import PODS, quantities
from kubestow.engine.arrays import Integers
from kubestow.engine.framework.runtime import Framework
from kubestow.engine.numa import Certainty
from kubestow.engine.plugins.kubelet_admission import admission
from kubestow.engine.plugins.resource_fit import NodeResourcesFit
from kubestow.engine.scheduling.copy_counts import plain_copies, spread_copies
from kubestow.engine.scheduling.handle import Handle
from kubestow.engine.scheduling.placer import Placement, Placer
from kubestow.engine.snapshot import PodInfo, Snapshot

_PLACED_SINGLY = 1000
"""Copies that are spread, before the rest are counted. Their order breaks ties between the reasons to stop."""


@dataclass
class Capacity:
    pod: Pod
    copies: Counter[str] = field(default_factory=Counter)
    """The pods of all copies, by node."""
    certainties: dict[str, Certainty] = field(default_factory=dict)
    """By node that takes any: that of its least certain copy."""
    stopped_by: dict[str, list[str]] = field(default_factory=dict)
    """By node: why it takes no more."""
    message: str = ""
    size: int = 1
    """The pods of one copy."""
    workload: tuple[str, str] | None = None
    """Its qualified kind and key, if a workload was named."""
    end_certainty: Certainty = Certainty.EXACT
    """That no further copy of a workload fits."""

    @property
    def count(self) -> int:
        return self.copies.total() // self.size

    def add(self, placement: Placement) -> None:
        assert placement.node
        self.copies[placement.node] += 1
        if placement.certainty is not Certainty.EXACT or placement.node not in self.certainties:
            self.certainties[placement.node] = placement.certainty

    @property
    def first_to_run_out(self) -> str | None:
        """The commonest reason among the nodes that take any, or else among all."""
        reasons = Counter(reason for node in self.copies or self.stopped_by for reason in self.stopped_by.get(node, ()))
        return reasons.most_common(1)[0][0] if reasons else None

    @property
    def certainty(self) -> Certainty:
        return max([*self.certainties.values(), self.end_certainty], key=list(Certainty).index)


def capacity(pod: Pod, handle: Handle, progress: Callable[[int], None] | None = None) -> Capacity:
    """Place copies, without preempting, until one is unschedulable. The snapshot is left as it was."""
    snapshot, result = handle.snapshot, Capacity(pod)
    warn_of_shared_claims([pod], snapshot)
    placer, model = Placer(handle, preempt=False, diagnose=False), replacement_pod(pod)
    with snapshot.trial():
        sample = snapshot.pod_info(replacement_pod(model, f"{pod.name}:"))
        require_bound(sample, handle)
        _fill_at_once(sample, plain_copies, handle, result)
        for number in count():
            if number == _PLACED_SINGLY:
                _fill_at_once(sample, spread_copies, handle, result)
            copy = snapshot.pod_info(replacement_pod(model, f"{pod.name}:{number}"))
            placement = placer.place(copy)
            if not placement.node:
                result.message = placement.message or ""
                result.stopped_by = handle.filter(copy).reasons_by_node()
                break
            result.add(placement)
            if progress and number % 256 == 0:
                progress(number)
    return result


def warn_of_shared_claims(pods: list[Pod], snapshot: Snapshot) -> None:
    for pod in pods:
        if any(each.resource_claim_name for each in pod.spec.resource_claims) or any(
            each.persistent_volume_claim for each in pod.spec.volumes
        ):
            snapshot.warn("the copies share the claims that the pod names, and get none of their own", pod.key)


def require_bound(pod: PodInfo, handle: Handle) -> None:
    filters = handle.framework(pod).points["filter"]
    if all(each.name != NodeResourcesFit.name for each in filters) and handle.filter(pod).feasible.any():
        raise InputError("capacity has no bound, as the scheduler configuration switches NodeResourcesFit off")


def _fill_at_once(
    pod: PodInfo, counted: Callable[[PodInfo, Framework, Snapshot], Integers | None], handle: Handle, result: Capacity
) -> None:
    """Where a node's copies can be `counted`, one pod of that many times the size stands for them."""
    snapshot, framework = handle.snapshot, handle.framework(pod)
    if snapshot.nominated or pod.claims or handle.plugins or framework.pre_enqueue(pod):
        return
    if (counts := counted(pod, framework, snapshot)) is None:
        return
    for row in counts.nonzero()[0].tolist():
        copies, node = counts.item(row), snapshot.at(row).name
        result.copies[node] += copies
        result.certainties[node] = admission(pod, snapshot, row)[0]
        needs = {name: amount * copies for name, amount in pod.resources.requests.items()} | {PODS: copies - 1}
        overhead = quantities(needs)
        snapshot.add_pod(PodInfo(Pod(ObjectMeta(f"{pod.key}{node}"), PodSpec(overhead=overhead))), node)
