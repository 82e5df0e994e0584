"""Stranded GPUs: those that stay free however a node is filled up with pods like the cluster's own.

A GPU is stranded when the CPUs or the memory beside it have run out, or when too few are left on its NUMA node for any
pod. Only hardware counts here, not taints or affinity. Where no pod asks for a kind of GPU, none is stranded.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from kubestow.api.resources import CPU, MEMORY, Amounts
from kubestow.engine.numa import Demand, Machine, admit

Shape = tuple[Amounts, Demand | None]
"""What a pod asks of a node's totals, and of its kubelet."""


class Stranded(NamedTuple):
    total: int
    by_zone: tuple[int, ...]


class Stranding:
    def __init__(self, shapes: Iterable[Shape]) -> None:
        self._all = list({(tuple(needs.items()), demand): (needs, demand) for needs, demand in shapes}.values())
        self._modest: dict[str, list[Shape]] = {}

    def stranded(self, gpu: str, free: Amounts, machine: Machine | None) -> Stranded:
        """Each shape in turn fills the node first, and the others fill what it leaves. The best filling counts."""
        shapes = self._shapes(gpu)
        best = None
        for first in shapes if free[gpu] else ():
            left, state = free, machine
            for shape in (first, *shapes):
                left, state = _filled(shape, left, state)
            if best is None or left[gpu] < best[0]:
                best = left[gpu], state
            if not left[gpu]:
                break
        total, state = best or (0, machine)
        zones = [zone.resources[gpu].free if gpu in zone.resources else 0 for zone in state.zones] if state else []
        return Stranded(total, tuple(min(each, total) for each in zones))

    def _shapes(self, gpu: str) -> list[Shape]:
        """For each number of GPUs: the pods that ask for least CPU and least memory, pinned or not."""
        if gpu not in self._modest:
            alike: defaultdict[tuple[int, bool], list[Shape]] = defaultdict(list)
            for needs, demand in self._all:
                if needs.get(gpu):
                    alike[needs[gpu], bool(demand and CPU in demand.peak())].append((needs, demand))
            modest = [
                min(shapes, key=lambda shape: [shape[0].get(name, 0) for name in order])
                for _, shapes in sorted(alike.items())
                for order in ((CPU, MEMORY), (MEMORY, CPU))
            ]
            self._modest[gpu] = list({id(shape): shape for shape in modest}.values())
        return self._modest[gpu]


def _filled(shape: Shape, free: Amounts, machine: Machine | None) -> tuple[Amounts, Machine | None]:
    needs, demand = shape
    copies = min(free.get(name, 0) // amount for name, amount in needs.items() if amount)
    for done in range(copies if machine and demand else 0):
        assert machine and demand
        if not (admission := admit(machine, demand)).admitted:
            copies = done
            break
        machine = admission.machine
    return ({name: left - copies * needs.get(name, 0) for name, left in free.items()} if copies else free), machine
