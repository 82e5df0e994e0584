"""What each node has and what its pods have asked for, one array a resource."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np

from kubestow.api.resources import CPU, MEMORY, MOST, PODS, amounts
from kubestow.engine.arrays import Floats, Integers
from kubestow.engine.snapshot.infos import NodeInfo, PodInfo
from kubestow.engine.snapshot.snapshot import Snapshot, Tracker

HUGE = 1 << 44


class _Cells(dict[str, memoryview]):
    """Views of arrays, through which one value changes several times as fast."""

    def __init__(self, columns: Mapping[str, Integers]) -> None:
        self._columns = columns

    def __missing__(self, name: str) -> memoryview:
        return self.setdefault(name, self._columns[name].data)


class Usage(Tracker):
    """A resource that nothing has mentioned reads as zeros."""

    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__(snapshot)

        def columns() -> defaultdict[str, Integers]:
            return defaultdict(lambda: np.zeros(snapshot.size, np.int64))

        self._huge = Counter[tuple[str, str, int]]()
        self.allocatable = columns()
        self.free = columns()
        self.free_for_scoring = columns()
        """CPU and memory only, with defaults charged for missing requests."""
        self._free_cells = _Cells(self.free)
        self._scored_cells = [(name, self.free_for_scoring[name].data) for name in (CPU, MEMORY)]
        self._floats: dict[int, Floats] = {}
        self._copied_cells: list[tuple[memoryview, memoryview]] = []

    def as_floats(self, column: Integers) -> Floats:
        """A copy of one of the free amounts that follows it, which spares each sweep a conversion."""
        if (floats := self._floats.get(id(column))) is None:
            floats = self._floats[id(column)] = column.astype(float)
            self._copied_cells.append((column.data, floats.data))
        return floats

    def on_node(self, row: int, node: NodeInfo, sign: int) -> None:
        for name, amount in amounts(node.node.allocatable).items():
            self.allocatable[name][row] = self.free[name][row] = amount if sign > 0 else 0
        for name in (CPU, MEMORY):
            self.free_for_scoring[name][row] = self.free[name][row]
        for cells, copy in self._copied_cells:
            copy[row] = cells[row]

    def on_pod(self, row: int, pod: PodInfo, sign: int) -> None:
        free, scored = self._free_cells, pod.resources.scored_usage
        free[PODS][row] -= sign
        for name, amount in pod.resources.requests.items():
            free[name][row] -= sign * amount if amount < HUGE else self._capped(("free", name, row), sign * amount)
        for name, cells in self._scored_cells:
            amount = scored.get(name, 0)
            cells[row] -= sign * amount if amount < HUGE else self._capped(("scored", name, row), sign * amount)
        for cells, copy in self._copied_cells:
            copy[row] = cells[row]

    def suppose_copies(self, rows: Integers, pod: PodInfo, copies: Integers | int) -> None:
        """For scorers to look at, until the caller takes them back. No request may be HUGE."""
        self.free[PODS][rows] -= copies
        for name, amount in pod.resources.requests.items():
            self.free[name][rows] -= copies * amount
        for name in (CPU, MEMORY):
            self.free_for_scoring[name][rows] -= copies * pod.resources.scored_usage.get(name, 0)
        for cells, copy in self._copied_cells:
            np.asarray(copy)[rows] = np.asarray(cells)[rows]

    @contextmanager
    def supposing(self, pods_by_row: Mapping[int, Sequence[PodInfo]]) -> Iterator[None]:
        """Count these pods for a while. Nothing else hears of them, so read no cached result meanwhile."""
        placed = [(row, pod) for row, pods in pods_by_row.items() for pod in pods]
        for row, pod in placed:
            self.on_pod(row, pod, 1)
        try:
            yield
        finally:
            for row, pod in placed:
                self.on_pod(row, pod, -1)

    def _capped(self, cell: tuple[str, str, int], change: int) -> int:
        """The huge amounts on a node count up to just over what any node has, so that their sum cannot wrap."""
        before = self._huge[cell]
        self._huge[cell] += change
        return min(before + change, MOST + 1) - min(before, MOST + 1)
