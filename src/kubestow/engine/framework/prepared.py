"""A plugin's filter or scorer for one pod, with its answers cached by row."""

import numpy as np

from kubestow.engine.arrays import Mask, Rows
from kubestow.engine.framework.row_cache import RowCache
from kubestow.engine.framework.types import Constant, Filter, Invalidates, PluginFailure, Scorer, Scores
from kubestow.engine.snapshot import Snapshot


class PreparedFilter:
    """One plugin's filter."""

    __slots__ = ("_cache", "filter", "plugin")

    def __init__(self, plugin: str, filter: Filter, snapshot: Snapshot) -> None:
        self.plugin = plugin
        self.filter = filter
        self._cache = RowCache(snapshot, lambda rows: _rejected(filter, rows), filter)

    def passes_all(self, nodes: Mask) -> bool:
        """Whether it can reject none of these nodes, whatever pods come and go."""
        filter = self.filter
        if filter.invalidates is not Invalidates.NOTHING or filter.only is not None or filter.costly:
            return False
        rejected = self.rejected(nodes)
        return rejected is None or not (rejected & nodes).any()

    def rejected(self, candidates: Mask) -> Mask | None:
        """The nodes that fail, or None if none does. Outside the candidates the mask may be wrong."""
        if not self.filter.costly:
            return self._cache.current()
        rows = candidates.nonzero()[0]
        if (some := self.rejected_among(rows)) is None:
            return None
        rejected = np.zeros_like(candidates)
        rejected[rows] = some
        return rejected

    def rejected_among(self, rows: Rows) -> Mask | None:
        try:
            return _rejected(self.filter, rows)
        except PluginFailure as failure:
            raise PluginFailure(f'running "{self.plugin}" filter plugin: {failure}') from None


def _rejected(filter: Filter, rows: Rows) -> Mask | None:
    rejected = None
    for status in filter.statuses(rows):
        rejected = status.nodes if rejected is None else rejected | status.nodes
    return rejected


class PreparedScore:
    """One plugin's scorer, with its weight."""

    __slots__ = ("_cache", "constant", "knows_peaks", "plugin", "scorer", "weight")

    def __init__(self, plugin: str, weight: int, scorer: Scorer, snapshot: Snapshot) -> None:
        self.plugin = plugin
        self.weight = weight
        self.scorer = scorer
        self.constant = weight * scorer.score if isinstance(scorer, Constant) else None
        self.knows_peaks = type(scorer).peaks_at is not Scorer.peaks_at
        self._cache = RowCache(snapshot, scorer.raw, scorer)

    def raw(self) -> Scores | None:
        return self._cache.current()

    def weighted(self, feasible: Mask) -> Scores | None:
        raw = self._cache.current()
        if raw is None:
            return None
        scores = self.scorer.normalize(raw, feasible)
        return scores if self.weight == 1 else scores * self.weight

    def added_to(self, total: Scores | None, feasible: Mask) -> Scores | None:
        weighted = self.weighted(feasible)
        return total if weighted is None else weighted if total is None else total + weighted
