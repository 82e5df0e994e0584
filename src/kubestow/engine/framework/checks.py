"""Plugins' filters and scorers for one pod, and the cache that shares them between pods that ask the same."""

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Generic, TypeVar

import numpy as np

from kubestow.api.meta import signature
from kubestow.engine.arrays import Mask, Rows
from kubestow.engine.framework.column import Column
from kubestow.engine.framework.interface import (
    Constant,
    Filter,
    Invalidates,
    Plugin,
    PluginFailure,
    Scorer,
    Scores,
)
from kubestow.engine.snapshot import PodInfo, Snapshot

T = TypeVar("T")

# Each entry may hold an array over all nodes, so the caches are bounded by rows, not by entries.
_CACHED_ROWS = 1 << 21


class Check:
    """One plugin's filter."""

    __slots__ = ("_column", "filter", "plugin")

    def __init__(self, plugin: str, filter: Filter, snapshot: Snapshot) -> None:
        self.plugin = plugin
        self.filter = filter
        self._column = Column(snapshot, lambda rows: _refused(filter, rows), filter.invalidates)

    @classmethod
    def prepare(cls, plugin: Plugin, pod: PodInfo, snapshot: Snapshot) -> "Check | None":
        try:
            filter = plugin.pre_filter(pod, snapshot)
        except PluginFailure as failure:
            raise PluginFailure(f'running PreFilter plugin "{plugin.name}": {failure}') from None
        if filter is None:
            return None
        check = cls(plugin.name, filter, snapshot)
        if filter.invalidates is Invalidates.NOTHING and filter.only is None and not filter.costly:
            refused = check.refused(snapshot.alive)
            return check if refused is not None and (refused & snapshot.alive).any() else None
        return check

    def refused(self, candidates: Mask) -> Mask | None:
        """The nodes that fail, right at least among the candidates. None if there are none."""
        if not self.filter.costly:
            return self._column.current()
        rows = candidates.nonzero()[0]
        if (some := self.refused_among(rows)) is None:
            return None
        refused = np.zeros_like(candidates)
        refused[rows] = some
        return refused

    def refused_among(self, rows: Rows) -> Mask | None:
        try:
            return _refused(self.filter, rows)
        except PluginFailure as failure:
            raise PluginFailure(f'running "{self.plugin}" filter plugin: {failure}') from None


def _refused(filter: Filter, rows: Rows) -> Mask | None:
    refused = None
    for refusal in filter.refusals(rows):
        refused = refusal.nodes if refused is None else refused | refusal.nodes
    return refused


class Rating:
    """One plugin's scorer, with its weight."""

    __slots__ = ("_column", "constant", "plugin", "scorer", "weight")

    def __init__(self, plugin: str, weight: int, scorer: Scorer, snapshot: Snapshot) -> None:
        self.plugin = plugin
        self.weight = weight
        self.scorer = scorer
        self.constant = weight * scorer.score if isinstance(scorer, Constant) else None
        self._column = Column(snapshot, scorer.raw, scorer.invalidates)

    def weighted(self, feasible: Mask) -> Scores | None:
        raw = self._column.current()
        if raw is None:
            return None
        scores = self.scorer.normalize(raw, feasible)
        return scores if self.weight == 1 else scores * self.weight


class Preparer(Generic[T]):
    """Runs `prepare` for each plugin, unless a pod that looks the same to that plugin came before."""

    def __init__(
        self, plugins: Sequence[Plugin], prepare: Callable[[Plugin, PodInfo, Snapshot], T | None], *, cached: bool
    ) -> None:
        self._prepare = prepare
        self._plugins = [
            (plugin, _reader(plugin.reads) if cached and plugin.reads is not None else None) for plugin in plugins
        ]
        self._read_all = _reader(tuple(dict.fromkeys(path for plugin in plugins for path in plugin.reads or ())))
        self._triggers = {plugin.triggers: attrgetter(plugin.triggers) for plugin in plugins if plugin.triggers}
        self._epoch: object = None
        self._by_plugin: list[dict[bytes, T | None]] = []
        self._by_pod: dict[bytes, list[T | Plugin]] = {}

    def __call__(self, pod: PodInfo, snapshot: Snapshot) -> list[T]:
        if self._epoch is not snapshot.epoch:
            self._epoch = snapshot.epoch
            self._by_plugin = [{} for _ in self._plugins]
            self._by_pod = {}
        idle = [path for path, read in self._triggers.items() if not read(pod)]
        key = signature((self._read_all(pod), idle))
        if (steps := self._by_pod.get(key)) is None:
            return self._first_time(key, idle, pod, snapshot)
        prepared = []
        for step in steps:
            each = self._prepare(step, pod, snapshot) if isinstance(step, Plugin) else step
            if each is not None:
                prepared.append(each)
        return prepared

    def _first_time(self, key: bytes, idle: list[str], pod: PodInfo, snapshot: Snapshot) -> list[T]:
        limit = max(256, _CACHED_ROWS // max(snapshot.size, 512))
        steps: list[T | Plugin] = []
        prepared = []
        for (plugin, read), cache in zip(self._plugins, self._by_plugin, strict=True):
            if plugin.triggers in idle:
                continue
            if read is None:
                each = self._prepare(plugin, pod, snapshot)
                steps.append(plugin)
            else:
                own = signature(read(pod))
                each = cache.pop(own) if own in cache else self._prepare(plugin, pod, snapshot)
                _remember(cache, own, each, limit)
                if each is not None:
                    steps.append(each)
            if each is not None:
                prepared.append(each)
        _remember(self._by_pod, key, steps, limit)
        return prepared


def _reader(paths: tuple[str, ...]) -> Callable[[PodInfo], object]:
    return attrgetter(*paths) if paths else lambda pod: None


def _remember(cache: dict[bytes, T], key: bytes, value: T, limit: int) -> None:
    if len(cache) >= limit:
        del cache[next(iter(cache))]
    cache[key] = value
