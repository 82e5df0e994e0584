"""Stranded GPUs and CPUs: those that pods like the cluster's own cannot get. Only hardware counts, not taints.

A GPU is stranded when it stays free however its node is filled up: the CPUs or the memory beside it run out, or too
few are left on its NUMA node for any pod. CPUs or memory are stranded when their node takes no further pod that
asks for any. What no pod asks for is not stranded.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from kubestow.api.resources import CPU, MEMORY, Amounts
from kubestow.engine.numa import NumaState, PodRequest, admit
from kubestow.engine.scaling.up.offerings import fits_totals

RequestShape = tuple[Amounts, PodRequest | None]
"""What a pod asks of a node's totals, and of its kubelet."""

MISALIGNED = "NUMA alignment"


class Stranded(NamedTuple):
    total: int
    by_zone: tuple[int, ...]
    reason: str = ""


class Stranding:
    def __init__(self, shapes: Iterable[RequestShape]) -> None:
        self._all = list(
            {(tuple(needs.items()), pod_request): (needs, pod_request) for needs, pod_request in shapes}.values()
        )
        self._smallest_by_gpu: dict[str, list[RequestShape]] = {}
        self._smallest_with: dict[str, list[RequestShape]] = {}

    def prepare(self) -> None:
        """Do now the work that grows with the number of shapes, and would otherwise fall on the first node."""
        for name in {name for needs, _ in self._all for name in needs}:
            (self._smallest if name in (CPU, MEMORY) else self.shapes)(name)

    def stranded(self, gpu: str, free: Amounts, numa_state: NumaState | None) -> Stranded:
        """Each shape in turn fills the node first, and the others fill what it leaves. The best filling counts."""
        shapes = self.shapes(gpu)
        best = None
        for first in shapes if free[gpu] else ():
            left, state = free, numa_state
            for shape in (first, *shapes):
                left, state = filled(shape, left, state)
            if best is None or left[gpu] < best[0][gpu]:
                best = left, state
            if not left[gpu]:
                break
        left, state = best or ({gpu: 0}, numa_state)
        total = left[gpu]
        zones = [zone.resources[gpu].free if gpu in zone.resources else 0 for zone in state.zones] if state else []
        return Stranded(total, tuple(min(each, total) for each in zones), _reason(shapes, left) if total else "")

    def why_unusable(self, name: str, free: Amounts, numa_state: NumaState | None) -> str:
        """Why no pod can get any of a node's free CPUs, or of its memory. Empty if one can."""
        shapes = self._smallest(name)
        return "" if not shapes or any(_fits(each, free, numa_state) for each in shapes) else _reason(shapes, free)

    def _smallest(self, name: str) -> list[RequestShape]:
        """The pods that ask for it, less each that needs at least as much as another, unless only that is pinned."""
        if name not in self._smallest_with:
            kept = self._smallest_with[name] = []
            for needs, pod_request in sorted(self._all, key=lambda shape: sum(shape[0].values())):
                smaller = (other for other, asked in kept if _is_pinned(pod_request) or not _is_pinned(asked))
                if needs.get(name) and not any(_fits((other, None), needs, None) for other in smaller):
                    kept.append((needs, pod_request))
        return self._smallest_with[name]

    def shapes(self, gpu: str) -> list[RequestShape]:
        """For each number of GPUs: the pods that ask for least CPU and least memory, pinned or not."""
        if gpu not in self._smallest_by_gpu:
            alike: defaultdict[tuple[int, bool], list[RequestShape]] = defaultdict(list)
            for needs, pod_request in self._all:
                if needs.get(gpu):
                    alike[needs[gpu], _is_pinned(pod_request)].append((needs, pod_request))
            smallest = [
                min(shapes, key=lambda shape: [shape[0].get(name, 0) for name in order])
                for _, shapes in sorted(alike.items())
                for order in ((CPU, MEMORY), (MEMORY, CPU))
            ]
            self._smallest_by_gpu[gpu] = list({id(shape): shape for shape in smallest}.values())
        return self._smallest_by_gpu[gpu]


def _reason(shapes: Sequence[RequestShape], free: Amounts) -> str:
    """What the pod that comes closest lacks."""
    lacking = ([name for name, amount in needs.items() if amount > free.get(name, 0)] for needs, _ in shapes)
    fewest = min(lacking, key=lambda names: (sum(name not in free for name in names), len(names)))
    return f"Insufficient {fewest[0]}" if fewest else MISALIGNED


def _is_pinned(pod_request: PodRequest | None) -> bool:
    return pod_request is not None and CPU in pod_request.peak()


def _fits(shape: RequestShape, free: Amounts, numa_state: NumaState | None) -> bool:
    needs, pod_request = shape
    return fits_totals(needs, free) and not (numa_state and pod_request and not admit(numa_state, pod_request).admitted)


def filled(shape: RequestShape, free: Amounts, numa_state: NumaState | None) -> tuple[Amounts, NumaState | None]:
    needs, pod_request = shape
    copies = min(free.get(name, 0) // amount for name, amount in needs.items() if amount)
    for done in range(copies if numa_state and pod_request else 0):
        assert numa_state and pod_request
        if not (admission := admit(numa_state, pod_request)).admitted:
            copies = done
            break
        numa_state = admission.state
    return ({name: left - copies * needs.get(name, 0) for name, left in free.items()} if copies else free), numa_state
