"""Plugins' filters and scorers for one pod, and the cache that shares them between pods that ask the same."""

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Generic, TypeVar

import numpy as np

from kubestow.api.meta import signature
from kubestow.engine.arrays import Mask, Rows
from kubestow.engine.framework.interface import (
    Constant,
    Filter,
    Invalidates,
    Plugin,
    PluginFailure,
    Scorer,
    Scores,
)
from kubestow.engine.framework.row_cache import RowCache
from kubestow.engine.snapshot import PodInfo, Snapshot

T = TypeVar("T")

# Each entry may hold an array over all nodes, so the caches are bounded by rows, not by entries.
_CACHED_ROWS = 1 << 21


class PreparedFilter:
    """One plugin's filter."""

    __slots__ = ("_column", "filter", "plugin")

    def __init__(self, plugin: str, filter: Filter, snapshot: Snapshot) -> None:
        self.plugin = plugin
        self.filter = filter
        self._column = RowCache(snapshot, lambda rows: _rejected(filter, rows), filter.invalidates)

    @classmethod
    def prepare(cls, plugin: Plugin, pod: PodInfo, snapshot: Snapshot) -> "PreparedFilter | None":
        try:
            filter = plugin.pre_filter(pod, snapshot)
        except PluginFailure as failure:
            raise PluginFailure(f'running PreFilter plugin "{plugin.name}": {failure}') from None
        if filter is None:
            return None
        check = cls(plugin.name, filter, snapshot)
        if filter.invalidates is Invalidates.NOTHING and filter.only is None and not filter.costly:
            rejected = check.rejected(snapshot.alive)
            return check if rejected is not None and (rejected & snapshot.alive).any() else None
        return check

    def rejected(self, candidates: Mask) -> Mask | None:
        """The nodes that fail, right at least among the candidates. None if there are none."""
        if not self.filter.costly:
            return self._column.current()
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
    for rejection in filter.statuses(rows):
        rejected = rejection.nodes if rejected is None else rejected | rejection.nodes
    return rejected


class PreparedScore:
    """One plugin's scorer, with its weight."""

    __slots__ = ("_column", "constant", "plugin", "scorer", "weight")

    def __init__(self, plugin: str, weight: int, scorer: Scorer, snapshot: Snapshot) -> None:
        self.plugin = plugin
        self.weight = weight
        self.scorer = scorer
        self.constant = weight * scorer.score if isinstance(scorer, Constant) else None
        self._column = RowCache(snapshot, scorer.raw, scorer.invalidates)

    def weighted(self, feasible: Mask) -> Scores | None:
        raw = self._column.current()
        if raw is None:
            return None
        scores = self.scorer.normalize(raw, feasible)
        return scores if self.weight == 1 else scores * self.weight


class PodSignature:
    """All that the plugins read of a pod, as one key. Filtering and scoring the same pod work it out once."""

    def __init__(self, plugins: Sequence[Plugin]) -> None:
        self._read = _reader(tuple(dict.fromkeys(path for plugin in plugins for path in plugin.reads or ())))
        self._triggers = {plugin.triggers: attrgetter(plugin.triggers) for plugin in plugins if plugin.triggers}
        self._pod: PodInfo | None = None
        self.key = b""
        self.idle: list[str] = []
        """The triggers that are empty in this pod."""

    def of(self, pod: PodInfo) -> bytes:
        if pod is not self._pod:
            self.idle = [path for path, read in self._triggers.items() if not read(pod)]
            self._pod, self.key = pod, signature((self._read(pod), self.idle))
        return self.key


class PluginCache(Generic[T]):
    """Runs `prepare` for each plugin, unless a pod that looks the same to that plugin came before."""

    def __init__(
        self,
        plugins: Sequence[Plugin],
        prepare: Callable[[Plugin, PodInfo, Snapshot], T | None],
        likeness: PodSignature,
        *,
        cached: bool,
    ) -> None:
        self._prepare = prepare
        self._likeness = likeness
        self._plugins: list[tuple[Plugin, Callable[[PodInfo], object] | None, dict[bytes, T | None]]] = [
            (plugin, _reader(plugin.reads) if cached and plugin.reads is not None else None, {}) for plugin in plugins
        ]
        self._epoch: object = None
        self._by_pod: dict[bytes, list[T]] = {}
        """For pods whose plugins are all cached. Callers share the lists, and must not change them."""

    def __call__(self, pod: PodInfo, snapshot: Snapshot) -> list[T]:
        if self._epoch is not snapshot.epoch:
            self._epoch = snapshot.epoch
            self._by_pod.clear()
            for _, _, cache in self._plugins:
                cache.clear()
        key = self._likeness.of(pod)
        if (known := self._by_pod.get(key)) is not None:
            return known
        limit, idle = max(256, _CACHED_ROWS // max(snapshot.size, 512)), self._likeness.idle
        prepared, reusable = [], True
        for plugin, read, cache in self._plugins:
            if plugin.triggers in idle:
                continue
            if read is None:
                each, reusable = self._prepare(plugin, pod, snapshot), False
            elif (own := signature(read(pod))) in cache:
                each = cache[own]
            else:
                each = _remember(cache, own, self._prepare(plugin, pod, snapshot), limit)
            if each is not None:
                prepared.append(each)
        return _remember(self._by_pod, key, prepared, limit) if reusable else prepared


def _reader(paths: tuple[str, ...]) -> Callable[[PodInfo], object]:
    return attrgetter(*paths) if paths else lambda pod: None


def _remember(cache: dict[bytes, T], key: bytes, value: T, limit: int) -> T:
    if len(cache) >= limit:
        cache.clear()
    cache[key] = value
    return value
