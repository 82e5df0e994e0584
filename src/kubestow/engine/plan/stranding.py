"""Stranded GPUs and CPUs: those that pods like the cluster's own cannot get. Only hardware counts, not taints.

A GPU is stranded when it stays free however its node is filled up: the CPUs or the memory beside it run out, or too
few are left on its NUMA node for any pod. CPUs are stranded when their node takes no further pod that asks for any.
What no pod asks for is not stranded.
"""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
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

    def strands_cpus(self, free: Amounts, machine: Machine | None) -> bool:
        return bool(self._smallest) and not any(_fits(shape, free, machine) for shape in self._smallest)

    @cached_property
    def _smallest(self) -> list[Shape]:
        """The pods with CPUs, less each that needs at least as much as another, unless only that other is pinned."""
        kept: list[Shape] = []
        for needs, demand in sorted(self._all, key=lambda shape: sum(shape[0].values())):
            rivals = (other for other, asked in kept if _is_pinned(demand) or not _is_pinned(asked))
            if needs.get(CPU) and not any(_fits((other, None), needs, None) for other in rivals):
                kept.append((needs, demand))
        return kept

    def _shapes(self, gpu: str) -> list[Shape]:
        """For each number of GPUs: the pods that ask for least CPU and least memory, pinned or not."""
        if gpu not in self._modest:
            alike: defaultdict[tuple[int, bool], list[Shape]] = defaultdict(list)
            for needs, demand in self._all:
                if needs.get(gpu):
                    alike[needs[gpu], _is_pinned(demand)].append((needs, demand))
            modest = [
                min(shapes, key=lambda shape: [shape[0].get(name, 0) for name in order])
                for _, shapes in sorted(alike.items())
                for order in ((CPU, MEMORY), (MEMORY, CPU))
            ]
            self._modest[gpu] = list({id(shape): shape for shape in modest}.values())
        return self._modest[gpu]


def _is_pinned(demand: Demand | None) -> bool:
    return demand is not None and CPU in demand.peak()


def _fits(shape: Shape, free: Amounts, machine: Machine | None) -> bool:
    needs, demand = shape
    by_totals = all(amount <= free.get(name, 0) for name, amount in needs.items())
    return by_totals and not (machine and demand and not admit(machine, demand).admitted)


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
