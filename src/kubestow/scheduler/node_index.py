"""From the thousands of node names in a request to their rows."""

from collections.abc import Collection

import numpy as np

from kubestow.engine.arrays import Integers
from kubestow.engine.snapshot import Snapshot


class NodeIndex:
    """Names are matched by their hashes, in one small array. The snapshot's map is spread over the heap, and looking
    each name up there took half of a request's time. The hash has 64 bits and a secret key, and `bind` goes by name."""

    def __init__(self) -> None:
        self._epoch: object = None
        self._hashes = self._rows = np.zeros(0, np.int64)

    def rows(self, names: list[str], snapshot: Snapshot) -> Integers:
        """-1 for a node that the snapshot does not have."""
        if not snapshot.rows:
            return np.full(len(names), -1)
        if self._epoch is not snapshot.epoch:
            hashes = _hashes(snapshot.rows)
            order = hashes.argsort()
            self._epoch, self._hashes = snapshot.epoch, hashes[order]
            self._rows = np.array(list(snapshot.rows.values()))[order]
        asked = _hashes(names)
        nearest = self._hashes.searchsorted(asked).clip(max=len(self._hashes) - 1)
        return np.where(self._hashes[nearest] == asked, self._rows[nearest], -1)


def _hashes(names: Collection[str]) -> Integers:
    return np.fromiter(map(hash, names), np.int64, len(names))
