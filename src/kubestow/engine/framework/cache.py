"""Shares the plugins' filters and scorers between pods that look the same to them."""

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Generic, TypeVar

from kubestow.api.meta import signature
from kubestow.engine.framework.interface import (
    Plugin,
)
from kubestow.engine.snapshot import PodInfo, Snapshot

T = TypeVar("T")

# Each entry may hold an array over all nodes, so the caches are bounded by rows, not by entries.
_CACHED_ROWS = 1 << 21


class PodSignature:
    """All that the plugins read of a pod, as one key. Filtering and scoring the same pod work it out once."""

    def __init__(self, plugins: Sequence[Plugin]) -> None:
        self._read = _reader(plugins)
        paths = (path for plugin in plugins for path in (plugin.triggers, plugin.score_triggers) if path)
        self._triggers = {path: attrgetter(path) for path in paths}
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
        pod_signature: PodSignature,
        *,
        cached: bool,
        scoring: bool = False,
    ) -> None:
        self._shares_idle_scores = cached and scoring
        self._prepare = prepare
        self._signature = pod_signature
        self._plugins: list[tuple[Plugin, Callable[[PodInfo], object] | None, dict[bytes, T | None]]] = [
            (plugin, _reader([plugin]) if cached and plugin.reads is not None else None, {}) for plugin in plugins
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
        key = self._signature.of(pod)
        if (known := self._by_pod.get(key)) is not None:
            return known
        limit, idle = max(256, _CACHED_ROWS // max(snapshot.size, 512)), self._signature.idle
        prepared, reusable = [], True
        for plugin, read, cache in self._plugins:
            if plugin.triggers in idle:
                continue
            if read is None:
                each = self._prepare(plugin, pod, snapshot)
                reusable = reusable and self._shares_idle_scores and plugin.score_triggers in idle
            elif (own := signature(read(pod))) in cache:
                each = cache[own]
            else:
                each = _remember(cache, own, self._prepare(plugin, pod, snapshot), limit)
            if each is not None:
                prepared.append(each)
        return _remember(self._by_pod, key, prepared, limit) if reusable else prepared


def _reader(plugins: Sequence[Plugin]) -> Callable[[PodInfo], object]:
    paths = dict.fromkeys(path for plugin in plugins for path in plugin.reads or ())
    annotations = [key for plugin in plugins for key in plugin.reads_annotations]
    read: Callable[[PodInfo], object] = attrgetter(*paths) if paths else lambda pod: None
    return (lambda pod: (read(pod), pod.pod.annotation_values(annotations))) if annotations else read


def _remember(cache: dict[bytes, T], key: bytes, value: T, limit: int) -> T:
    if len(cache) >= limit:
        cache.clear()
    cache[key] = value
    return value
