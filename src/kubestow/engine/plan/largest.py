"""The largest pod and the largest gang that could start now. Only hardware counts, not taints."""

from bisect import bisect_left
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, islice

import numpy as np

from kubestow.api.meta import ObjectMeta
from kubestow.api.pod import Container, Pod, PodSpec, Resources
from kubestow.api.resources import CPU, MEMORY, PODS, Amounts, quantities
from kubestow.engine.arrays import Integers
from kubestow.engine.numa import Certainty, NumaState, admit
from kubestow.engine.plan.node_usage import why_closed
from kubestow.engine.plan.occupancy import allocatable_and_free
from kubestow.engine.plan.stranding import RequestShape, Stranding, filled
from kubestow.engine.plugins.kubelet_admission import admission
from kubestow.engine.scaling.up.offerings import fits_totals
from kubestow.engine.scheduling.gangs.levels import Levels
from kubestow.engine.snapshot import PodInfo, Snapshot

_MIB = 1 << 20
_MOST_TRIES = 4096
_LEAST = {CPU: 1, MEMORY: _MIB}


@dataclass(frozen=True)
class LargestPod:
    """A Guaranteed pod of one container, with the most of one resource, and then of CPU and of memory."""

    resource: str
    requests: Amounts
    node: str
    certainty: Certainty


@dataclass(frozen=True)
class LargestGang:
    """The most pods with as many accelerators each as the largest pod, in the cluster or in one domain of a level."""

    resource: str
    requests: Amounts
    pods: int
    level: str | None = None
    domain: str | None = None


class Largest:
    def __init__(self, snapshot: Snapshot, stranding: Stranding) -> None:
        self._snapshot, self._stranding = snapshot, stranding
        rows = (row for row in sorted(snapshot.rows.values()) if not why_closed(snapshot.at(row).node))
        self._free = {row: allocatable_and_free(snapshot, row)[1] for row in rows}

    def pod(self, resource: str) -> LargestPod | None:
        best = {row: _LEAST for row, free in self._free.items() if fits_totals(_LEAST | {PODS: 1}, free)}
        for name in dict.fromkeys((resource, CPU, MEMORY)):
            most, found = 0, {}
            for row in sorted(best, key=lambda row: -self._free[row].get(name, 0)):
                if (free := self._free[row].get(name, 0)) < max(1, most):
                    break
                found[row] = _most(name, free, best[row], self._snapshot.numa_states[row])
                most = max(most, found[row])
            best = {row: best[row] | {name: most} for row, amount in found.items() if amount == most > 0}
        if not best:
            return None
        row, requests = min(best.items())
        certainty, _ = admission(_pod(tuple(requests.items())), self._snapshot, row)
        return LargestPod(resource, requests, self._snapshot.at(row).name, certainty)

    def gangs(self, largest: LargestPod) -> list[LargestGang]:
        """Each member has the least CPU and memory that a pod of the cluster asks for beside so many accelerators."""
        name, each = largest.resource, largest.requests[largest.resource]
        least = _LEAST | {name: each}
        shapes = [shape for shape in self._stranding.shapes(name) if shape[0][name] == each]
        for shape in (*shapes, (least | {PODS: 1}, _pod(tuple(least.items())).resources.pod_request)):
            if (counts := self._copies(name, shape)).any():
                break
        requests = {key: amount for key, amount in shape[0].items() if key != PODS}
        gangs = [LargestGang(name, requests, int(counts.sum()))]
        for level in self._snapshot.tracker(Levels).network():
            if (sums := level.sums(counts)).any():
                gangs.append(LargestGang(name, requests, int(sums.max()), level.key, level.name(int(sums.argmax()))))
        return gangs

    def _copies(self, name: str, shape: RequestShape) -> Integers:
        counts = np.zeros(self._snapshot.size, np.int64)
        for row, free in self._free.items():
            if free.get(name):
                counts[row] = free.get(PODS, 0) - filled(shape, free, self._snapshot.numa_states[row])[0].get(PODS, 0)
        return counts


def _most(name: str, free: int, beside: Amounts, numa_state: NumaState | None) -> int:
    """A kubelet may reject fewer CPUs or devices and admit more, so each count is tried."""

    def admitted(amount: int) -> bool:
        if not numa_state:
            return True
        pod_request = _pod(tuple((beside | {name: amount}).items())).resources.pod_request
        return not pod_request or admit(numa_state, pod_request).admitted

    if name == MEMORY:
        sizes = range(_MIB, free + 1, _MIB)
        return sizes[-1] if admitted(sizes[-1]) else _MIB * bisect_left(sizes, True, key=lambda n: not admitted(n))
    counts = chain(range(free // 1000 * 1000, 0, -1000), [min(free, 999)]) if name == CPU else range(free, 0, -1)
    return next(filter(admitted, islice(counts, _MOST_TRIES)), 0)


@lru_cache(maxsize=1 << 10)
def _pod(requests: tuple[tuple[str, int], ...]) -> PodInfo:
    """A DRA driver's name is no resource, and so means nothing to the kubelet."""
    asked = quantities(dict(requests))
    return PodInfo(
        Pod(ObjectMeta("largest"), PodSpec(containers=(Container("main", resources=Resources(asked, asked)),)))
    )
