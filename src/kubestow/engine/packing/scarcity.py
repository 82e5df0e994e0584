"""A price on capacity that only some nodes have: that for pods with several GPUs, and for pods with node constraints.

Fragmentation alone would let small pods break up every empty node, since they fill it as well as large ones do.
The price is near zero while such capacity is plentiful, and rises to one GPU for each GPU of it as it runs out.
"""

import math
from collections import Counter
from collections.abc import Sequence
from functools import cache

import numpy as np

from kubestow.engine.arrays import Floats, Integers, Mask
from kubestow.engine.packing.extended_resources import PodShape
from kubestow.engine.packing.tables import Shape

_MOST_CLASSES = 16
_STEEPNESS = 4


class Scarcity:
    """Its arrays have a row for each class of such pods. `available` is the GPUs that a class's pods could take."""

    def __init__(self, pod_shapes: Sequence[PodShape], resources: list[str], present: Mask) -> None:
        classes = _classes(pod_shapes, present)
        self._shapes = [each.shape for each, _ in classes]
        self._sizes = np.array([shape.size for shape in self._shapes]).reshape(-1, 1)
        self._rows = np.array([each.rows for each, _ in classes], bool).reshape(len(classes), len(present))
        needs = np.array([[dict(shape.needs).get(name, 0) for name in resources] for shape in self._shapes], float)
        needs = needs.reshape(len(classes), len(resources)) * (self._sizes > 1)
        self._needs = np.where(needs, needs, 1)[:, :, None]
        self._unneeded = np.where(needs, 0, np.inf)[:, :, None]
        total = sum(each.shape.gpus * each.count_seen for each in pod_shapes)
        shares = np.array([demand / total for _, demand in classes])
        # Pods that ask for at least as much, of no other nodes, compete for the same capacity.
        competing = (needs >= needs[:, None]).all(axis=2) & (self._sizes <= self._sizes.T)
        competing &= ~(self._rows & ~self._rows[:, None]).any(axis=2)
        self._demands = competing @ shares
        self._portions = shares / self._demands
        self.pod_counts = cache(self._pod_counts)

    def __len__(self) -> int:
        return len(self._shapes)

    def classes_on(self, row: int) -> bytes:
        return self._rows[:, row].tobytes()

    def available(self, rows: Integers, pod_counts: Floats, free: Integers) -> Floats:
        copies = (np.maximum(free, 0) / self._needs + self._unneeded).min(axis=1)
        available: Floats = np.minimum(np.floor(copies), pod_counts) * self._sizes * self._rows[:, rows]
        return available

    def prices(self, available: Floats, whole: float) -> Floats:
        """From the GPUs available to each class in the cluster, against its share of the whole GPUs that are free."""
        prices: Floats = self._portions * np.minimum(self._demands * whole / np.maximum(available, 1), 1) ** _STEEPNESS
        return prices

    def _pod_counts(self, whole: int, groups: tuple[int, ...], widest: int | None) -> tuple[int, ...]:
        """How many pods of each class the GPUs alone would hold."""

        def pod_counts(shape: Shape) -> int:
            confined = groups and shape.together and (widest is None or shape.size <= widest)
            return sum(each // shape.size for each in groups) if confined else whole // shape.size

        return tuple(map(pod_counts, self._shapes))


def _classes(pod_shapes: Sequence[PodShape], present: Mask) -> list[tuple[PodShape, float]]:
    """Groups pods of about the same size. Returns each class's most common shape and its total GPU demand."""
    examples: dict[object, PodShape] = {}
    demands: Counter[object] = Counter()
    for each in sorted(pod_shapes, key=lambda each: -each.count_seen):
        shape = each.shape
        if shape.size > 1 or (present > each.rows).any():
            needs = [(name, round(2 * math.log2(amount))) for name, amount in shape.needs if shape.size > 1]
            key = shape.size, shape.together, each.rows.tobytes(), *needs
            examples.setdefault(key, each)
            demands[key] += shape.gpus * each.count_seen  # type: ignore[assignment]
    return [(examples[key], demand) for key, demand in demands.most_common(_MOST_CLASSES)]
