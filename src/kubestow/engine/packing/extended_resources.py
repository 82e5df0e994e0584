"""GPUs that pods ask for as an extended resource. The kubelet chooses among them."""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np

from kubestow.engine.arrays import Integers, Mask
from kubestow.engine.numa import NumaState, admit
from kubestow.engine.packing.tables import FragmentationTable, FreeGpus, Shape
from kubestow.engine.packing.workload_mix import Sample
from kubestow.engine.snapshot import PodInfo, Snapshot
from kubestow.engine.snapshot.usage import Usage


class PodShape(NamedTuple):
    """Pods with equal requests for one GPU type."""

    pod: PodInfo
    count_seen: int
    shape: Shape
    rows: Mask
    """The nodes that have GPUs which suit it."""


class ExtendedResourceGpus:
    def __init__(self, name: str, snapshot: Snapshot) -> None:
        self._name = name
        self._numa_states = snapshot.numa_states
        self._free = snapshot.tracker(Usage).free[name]
        self.installed = snapshot.tracker(Usage).allocatable[name]

    def pod_shapes(self, sample: Sample) -> Iterator[PodShape]:
        present = self.installed > 0
        for pod, count in sample:
            if gpus := pod.resources.requests.get(self._name):
                yield PodShape(pod, count, Shape.of(pod, gpus), present)

    def state(self, row: int) -> Hashable:
        return self._numa_states[row], self._free.item(row)

    def states(self, rows: Integers) -> Integers:
        """Equal for nodes that have the same free GPUs, and will after any pod."""
        states: Integers = self._numa_states.numbers[rows] << 32 | np.maximum(self._free[rows], 0)
        return states

    def free_gpus(self, row: int, table: FragmentationTable, pod: PodInfo | None) -> FreeGpus:
        numa_state: NumaState | None = self._numa_states[row]
        free = self._free.item(row)
        if pod:
            free -= pod.resources.requests.get(self._name, 0)
            if numa_state and pod.resources.pod_request:
                numa_state = admit(numa_state, pod.resources.pod_request).state
        free = max(free, 0)
        if zoned := numa_state and table.zoned(numa_state, self._name):
            return FreeGpus(zoned.stranded, free, free, zoned.groups, zoned.widest)
        return FreeGpus(0, free, free)
