"""GPUs that pods ask for as an extended resource. The kubelet chooses among them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kubestow.engine.arrays import Integers, Mask
from kubestow.engine.numa import Machine, admit
from kubestow.engine.packing.tables import Forecast, Room, Shape
from kubestow.engine.packing.workload_mix import Sample
from kubestow.engine.snapshot import PodInfo, Snapshot
from kubestow.engine.snapshot.usage import Usage


class Customer(NamedTuple):
    """A kind of pod that asks for some kind of GPU."""

    pod: PodInfo
    count_seen: int
    shape: Shape
    rows: Mask
    """The nodes that have GPUs which suit it."""


class CountedGPUs:
    def __init__(self, name: str, snapshot: Snapshot) -> None:
        self._name = name
        self._machines = snapshot.machines
        self._free = snapshot.tracker(Usage).free[name]
        self.installed = snapshot.tracker(Usage).allocatable[name]

    def customers(self, sample: Sample) -> Iterator[Customer]:
        present = self.installed > 0
        for pod, count in sample:
            if gpus := pod.footprint.requests.get(self._name):
                yield Customer(pod, count, Shape.of(pod, gpus), present)

    def states(self, rows: Integers) -> Integers:
        """Equal for nodes that have the same room, and will after any pod."""
        states: Integers = self._machines.numbers[rows] << 32 | np.maximum(self._free[rows], 0)
        return states

    def room(self, row: int, forecast: Forecast, pod: PodInfo | None) -> Room:
        machine: Machine | None = self._machines[row]
        free = self._free.item(row)
        if pod:
            free -= pod.footprint.requests.get(self._name, 0)
            if machine and pod.footprint.demand:
                machine = admit(machine, pod.footprint.demand).machine
        free = max(free, 0)
        if zoned := machine and forecast.zoned(machine, self._name):
            return Room(zoned.stranded, free, free, zoned.groups, zoned.widest)
        return Room(0, free, free)
