"""A value for each node that is worked out again only where pods have come or gone."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kubestow.engine.arrays import ALL_ROWS, Rows
from kubestow.engine.framework.types import Invalidates
from kubestow.engine.snapshot import Snapshot


class RowCache:
    """Good for one `epoch` of the snapshot."""

    __slots__ = ("_compute", "_first_use", "_invalidates", "_snapshot", "_values", "_version")

    def __init__(
        self, snapshot: Snapshot, compute: Callable[[Rows], NDArray[Any] | None], invalidates: Invalidates
    ) -> None:
        self._snapshot = snapshot
        self._compute = compute
        self._invalidates = invalidates
        self._values: NDArray[Any] | None = None
        self._version = -1
        self._first_use = invalidates is Invalidates.NODE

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
        else:
            rows = np.array(changed)
            fresh = self._compute(rows)
            values[rows] = 0 if fresh is None else fresh
        self._version = snapshot.version
        return values
