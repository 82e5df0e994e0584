"""A price on the room that only some nodes have for some pods: those with several GPUs, and those that choose nodes.

Leftovers alone would let small pods break up every empty node, since small pods fill them as well as large ones do.
The price is next to nothing while such room is plentiful, and rises to one GPU for each GPU of it as it runs out.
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
    """Its arrays have a row for each class of such pods. A class's reach is the GPUs that its pods could take."""

    def __init__(self, customers: Sequence[PodShape], resources: list[str], present: Mask) -> None:
        classes = _classes(customers, present)
        self._shapes = [each.shape for each, _ in classes]
        self._sizes = np.array([shape.size for shape in self._shapes]).reshape(-1, 1)
        self._rows = np.array([each.rows for each, _ in classes], bool).reshape(len(classes), len(present))
        needs = np.array([[dict(shape.needs).get(name, 0) for name in resources] for shape in self._shapes], float)
        needs = needs.reshape(len(classes), len(resources)) * (self._sizes > 1)
        self._needs = np.where(needs, needs, 1)[:, :, None]
        self._unneeded = np.where(needs, 0, np.inf)[:, :, None]
        total = sum(each.shape.gpus * each.count_seen for each in customers)
        shares = np.array([pod_request / total for _, pod_request in classes])
        # Pods that ask for at least as much, of no other nodes, compete for the same room.
        rivals = (needs >= needs[:, None]).all(axis=2) & (self._sizes <= self._sizes.T)
        rivals &= ~(self._rows & ~self._rows[:, None]).any(axis=2)
        self._demands = rivals @ shares
        self._portions = shares / self._demands
        self.seats = cache(self._seats)

    def __len__(self) -> int:
        return len(self._shapes)

    def reach(self, rows: Integers, seats: Floats, free: Integers) -> Floats:
        copies = (np.maximum(free, 0) / self._needs + self._unneeded).min(axis=1)
        reach: Floats = np.minimum(np.floor(copies), seats) * self._sizes * self._rows[:, rows]
        return reach

    def prices(self, reach: Floats, whole: float) -> Floats:
        """From each class's reach in the whole cluster, against its share of the whole GPUs that are free."""
        prices: Floats = self._portions * np.minimum(self._demands * whole / np.maximum(reach, 1), 1) ** _STEEPNESS
        return prices

    def _seats(self, whole: int, groups: tuple[int, ...], widest: int | None) -> tuple[int, ...]:
        """How many pods of each class the GPUs alone would hold."""

        def seats(shape: Shape) -> int:
            confined = groups and shape.together and (widest is None or shape.size <= widest)
            return sum(each // shape.size for each in groups) if confined else whole // shape.size

        return tuple(map(seats, self._shapes))


def _classes(customers: Sequence[PodShape], present: Mask) -> list[tuple[PodShape, float]]:
    """Pods of about the same size make a class, for which the commonest stands. With the GPUs that each asks for."""
    examples: dict[object, PodShape] = {}
    demands: Counter[object] = Counter()
    for each in sorted(customers, key=lambda each: -each.count_seen):
        shape = each.shape
        if shape.size > 1 or (present > each.rows).any():
            needs = [(name, round(2 * math.log2(amount))) for name, amount in shape.needs if shape.size > 1]
            key = shape.size, shape.together, each.rows.tobytes(), *needs
            examples.setdefault(key, each)
            demands[key] += shape.gpus * each.count_seen  # type: ignore[assignment]
    return [(examples[key], pod_request) for key, pod_request in demands.most_common(_MOST_CLASSES)]
