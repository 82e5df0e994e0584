"""A value for each node that is worked out again only where pods have come or gone."""

from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kubestow.engine.arrays import ALL_ROWS, Rows
from kubestow.engine.framework.types import Filter, Formula, Invalidates, Scorer
from kubestow.engine.snapshot import Snapshot

_FEW_CHANGES = 8
_REMEMBERED_RESULTS = 2048


class RowCache:
    """Good for one `epoch` of the snapshot."""

    __slots__ = ("_compute", "_first_use", "_formula", "_invalidates", "_snapshot", "_source", "_values", "_version")

    def __init__(
        self, snapshot: Snapshot, compute: Callable[[Rows], NDArray[Any] | None], source: Filter | Scorer
    ) -> None:
        self._snapshot = snapshot
        self._compute = compute
        self._source = source
        self._formula: Formula | None = None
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
        elif len(changed) <= _FEW_CHANGES and (formula := self._formula or self._source.formula()):
            self._formula = formula
            self._look_up(formula, changed, values)
        else:
            self._update(changed, values)
        self._version = snapshot.version
        return values

    def _update(self, changed: list[int], values: NDArray[Any]) -> None:
        fresh = self._compute(rows := np.array(changed))
        values[rows] = 0 if fresh is None else fresh

    def _look_up(self, formula: Formula, changed: list[int], values: NDArray[Any]) -> None:
        """For a few rows, array operations take many times as long as finding a node that was in the same state."""
        known, unknown = _results(formula.constants), {}
        for row in changed:
            inputs = tuple([each.item(row) for each in formula.inputs])
            if (value := known.get(inputs)) is None:
                unknown[row] = inputs
            else:
                values[row] = value
        if unknown:
            self._update(list(unknown), values)
            if len(known) >= _REMEMBERED_RESULTS:
                known.clear()
            known.update((inputs, values.item(row)) for row, inputs in unknown.items())


@lru_cache(maxsize=64)
def _results(constants: Hashable) -> dict[tuple[float, ...], float]:
    return {}
