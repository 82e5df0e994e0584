"""A value for each node that is worked out again only where pods have come or gone."""

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kubestow.api.meta import signature
from kubestow.engine.arrays import ALL_ROWS, Rows
from kubestow.engine.framework.types import Filter, Invalidates, Scorer
from kubestow.engine.snapshot import Snapshot, Tracker

_FEW_CHANGES = 32
_REMEMBERED_RESULTS = 2048


class RowCache:
    """Good for one `epoch` of the snapshot."""

    __slots__ = ("_compute", "_first_use", "_invalidates", "_snapshot", "_source", "_table", "_values", "_version")

    def __init__(
        self, snapshot: Snapshot, compute: Callable[[Rows], NDArray[Any] | None], source: Filter | Scorer
    ) -> None:
        self._snapshot = snapshot
        self._compute = compute
        self._source = source
        self._table: tuple[_States, dict[bytes, Any]] | None = None
        self._invalidates = source.invalidates
        self._values: NDArray[Any] | None = None
        self._version = -1
        self._first_use = source.invalidates is Invalidates.NODE

    def current(self) -> NDArray[Any] | None:
        if self._invalidates is Invalidates.CLUSTER:
            return self._compute(ALL_ROWS)
        snapshot, values = self._snapshot, self._values
        if self._version == snapshot.version or (self._invalidates is Invalidates.NOTHING and self._version >= 0):
            return values
        if self._first_use:
            # Many pods are unique, and arrays kept for them would only push others out of the CPU cache.
            self._first_use = False
            return self._compute(ALL_ROWS)
        # Picking rows out costs several times as much a row as sweeping all of them.
        few = values is not None and 4 * (snapshot.version - self._version) < len(values)
        changed = snapshot.changed_since(self._version) if few else None
        if values is None or changed is None:
            values = self._values = self._compute(ALL_ROWS)
        elif len(changed) <= _FEW_CHANGES and (table := self._table or self._find_table()):
            self._look_up(*table, changed, values)
        else:
            self._update(changed, values)
        self._version = snapshot.version
        return values

    def _update(self, changed: list[int], values: NDArray[Any]) -> None:
        fresh = self._compute(rows := np.array(changed))
        values[rows] = 0 if fresh is None else fresh

    def _find_table(self) -> "tuple[_States, dict[bytes, Any]] | None":
        if formula := self._source.formula():
            self._table = self._snapshot.tracker(_StatesByInputs).of(formula.inputs), _results(formula.constants)
        return self._table

    def _look_up(self, states: "_States", known: dict[bytes, Any], changed: list[int], values: NDArray[Any]) -> None:
        """For a few rows, array operations take many times as long as finding a node that was in the same state."""
        states.refresh()
        cells, unknown = values.data, []
        for row in changed:
            if (value := known.get(states[row])) is None:
                unknown.append(row)
            else:
                cells[row] = value
        if unknown:
            self._update(unknown, values)
            if len(known) >= _REMEMBERED_RESULTS:
                known.clear()
            for row in unknown:
                known[states[row]] = cells[row]


class _States(dict[int, bytes]):
    """By row: its values in some arrays. They are read once for all formulas with these inputs."""

    def __init__(self, snapshot: Snapshot, inputs: Sequence[NDArray[Any]]) -> None:
        self._snapshot, self._version = snapshot, snapshot.version
        self._inputs = [each.data for each in inputs]

    def __missing__(self, row: int) -> bytes:
        return self.setdefault(row, signature([each[row] for each in self._inputs]))

    def refresh(self) -> None:
        if (changed := self._snapshot.changed_since(self._version)) is None:
            self.clear()
        for row in changed or ():
            self.pop(row, None)
        self._version = self._snapshot.version


class _StatesByInputs(Tracker):
    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__(snapshot)
        self._epoch, self._known = snapshot.epoch, dict[tuple[int, ...], _States]()

    def of(self, inputs: Sequence[NDArray[Any]]) -> _States:
        if self._epoch is not self.snapshot.epoch:
            self._epoch, self._known = self.snapshot.epoch, {}
        if (key := tuple(map(id, inputs))) not in self._known:
            self._known[key] = _States(self.snapshot, inputs)
        return self._known[key]


@lru_cache(maxsize=64)
def _results(constants: Hashable) -> dict[bytes, Any]:
    return {}
