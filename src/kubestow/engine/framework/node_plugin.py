"""The easy way to write a plugin: one node at a time."""

from collections.abc import Iterator

import numpy as np

from kubestow.engine.arrays import Mask, Rows
from kubestow.engine.framework.interface import (
    MAX_SCORE,
    Filter,
    Invalidates,
    Plugin,
    Scorer,
    Scores,
    Status,
)
from kubestow.engine.snapshot import NodeInfo, PodInfo, Snapshot


class NodePlugin(Plugin):
    """Override `filter`, `score` or both. Declare `reads` and `invalidates` to have their answers cached."""

    invalidates = Invalidates.CLUSTER

    def filter(self, pod: PodInfo, node: NodeInfo) -> str | None:
        """The reason to reject the node, or None."""
        return None

    def score(self, pod: PodInfo, node: NodeInfo) -> int:
        """From 0 to 100."""
        return 0

    def pre_filter(self, pod: PodInfo, snapshot: Snapshot) -> Filter | None:
        return _EachNode(self, pod, snapshot) if type(self).filter is not NodePlugin.filter else None

    def pre_score(self, pod: PodInfo, snapshot: Snapshot) -> Scorer | None:
        return _EachNode(self, pod, snapshot) if type(self).score is not NodePlugin.score else None


class _EachNode(Filter, Scorer):
    def __init__(self, plugin: NodePlugin, pod: PodInfo, snapshot: Snapshot) -> None:
        self._plugin, self._pod, self._snapshot = plugin, pod, snapshot
        self.invalidates = plugin.invalidates if plugin.reads is not None else Invalidates.CLUSTER
        self.costly = self.invalidates is Invalidates.CLUSTER

    def statuses(self, rows: Rows) -> Iterator[Status]:
        reasons = [self._plugin.filter(self._pod, node) if node else None for node in self._nodes(rows)]
        for reason in dict.fromkeys(filter(None, reasons)):
            yield Status(reason, np.array([each == reason for each in reasons]))

    def raw(self, rows: Rows) -> Scores:
        return np.array([self._plugin.score(self._pod, node) if node else 0 for node in self._nodes(rows)], np.int64)

    def normalize(self, raw: Scores, feasible: Mask) -> Scores:
        if wrong := [score for score in raw[feasible].tolist() if not 0 <= score <= MAX_SCORE]:
            raise ValueError(f"plugin {self._plugin.name} gave the score {wrong[0]}, which is not in 0..{MAX_SCORE}")
        return raw

    def _nodes(self, rows: Rows) -> list[NodeInfo | None]:
        return [self._snapshot.infos[row] for row in np.arange(self._snapshot.size)[rows].tolist()]
