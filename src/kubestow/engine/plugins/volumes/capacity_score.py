"""VolumeBinding's score: how full the pod's waiting claims would leave a node's storage (KEP-4049)."""

from collections import defaultdict

import numpy as np

from kubestow.engine.arrays import Floats, Integers, Mask, Rows
from kubestow.engine.framework.interface import Invalidates, Scorer, Scores


class StorageUse:
    """By storage class, the bytes requested and the capacity on each node."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.requested: defaultdict[str, Floats] = defaultdict(lambda: np.zeros(size))
        self.capacity: defaultdict[str, Floats] = defaultdict(lambda: np.zeros(size))
        self.counted: defaultdict[str, Mask] = defaultdict(lambda: np.zeros(size, bool))

    def add(self, storage_class: str, nodes: Mask, requested: int, capacity: Floats, *, shared: bool) -> None:
        """Claims that are provisioned draw on `shared` capacity, and each static volume brings its own."""
        self.counted[storage_class] |= nodes
        self.requested[storage_class] += nodes * float(requested)
        before = self.capacity[storage_class]
        self.capacity[storage_class] = np.where(nodes, capacity if shared else before + capacity, before)

    def scores(self, curve: Integers) -> Floats:
        """The mean over the classes."""
        total, classes = np.zeros(self.size), np.zeros(self.size)
        for name, nodes in self.counted.items():
            capacity = self.capacity[name]
            used = np.where(capacity > 0, self.requested[name] * 100 // np.maximum(capacity, 1), 100)
            total += nodes * curve[np.minimum(used, 100).astype(np.int64)]
            classes += nodes
        return np.floor(total / np.maximum(classes, 1) + 0.5)


class CapacityScorer(Scorer):
    """A node where the pod binds static volumes is scored by those alone."""

    invalidates = Invalidates.NOTHING

    def __init__(self, static: StorageUse, provisioned: StorageUse, curve: Integers) -> None:
        binds_static = np.logical_or.reduce([np.zeros(static.size, bool), *static.counted.values()])
        self._scores = np.where(binds_static, static.scores(curve), provisioned.scores(curve))

    def raw(self, rows: Rows) -> Scores:
        return self._scores[rows]
