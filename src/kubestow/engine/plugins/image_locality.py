"""ImageLocality: prefers nodes that already have the pod's images.

Upstream: pkg/scheduler/framework/plugins/imagelocality.
"""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from kubestow.engine.arrays import Integers, Rows
from kubestow.engine.framework.interface import MAX_SCORE, BuiltIn, Constant, Invalidates, Scorer, Scores
from kubestow.engine.snapshot import NodeInfo, PodInfo, Snapshot, Tracker

_WORTHLESS_BELOW = 23 << 20
_FULL_MARKS_PER_CONTAINER = 1000 << 20


class ImageLocality(BuiltIn):
    name = "ImageLocality"
    reads = ("resources.images", "resources.volume_images")

    def pre_score(self, pod: PodInfo, snapshot: Snapshot) -> Scorer:
        sizes = snapshot.tracker(_Images).sizes
        present = np.zeros(snapshot.size, np.int64)
        gates, images, volumes = self.settings.gates, pod.resources.images, pod.resources.volume_images
        for image in images + volumes if gates["image_volumes_score"] else images:
            if by_row := sizes.get(image if ":" in image.rpartition("/")[2] else f"{image}:latest"):
                # A rare image counts for less, or all of its pods would crowd onto the few nodes that have it.
                present[list(by_row)] += int(by_row[min(by_row)] * (len(by_row) / len(snapshot.rows)))
        if not present.any():
            return Constant(0)
        full = _FULL_MARKS_PER_CONTAINER * len(images + volumes if gates["image_volumes_raise_ceiling"] else images)
        worth = present.clip(_WORTHLESS_BELOW, full) - _WORTHLESS_BELOW
        return _Known(MAX_SCORE * worth // (full - _WORTHLESS_BELOW))


@dataclass
class _Known(Scorer):
    invalidates = Invalidates.NOTHING
    scores: Integers

    def raw(self, rows: Rows) -> Scores:
        return self.scores[rows]


class _Images(Tracker):
    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__(snapshot)
        self.sizes: defaultdict[str, dict[int, int]] = defaultdict(dict)

    def on_node(self, row: int, node: NodeInfo, sign: int) -> None:
        for image in node.node.status.images:
            for name in image.names:
                if sign > 0:
                    self.sizes[name][row] = image.size_bytes
                else:
                    self.sizes[name].pop(row, None)
