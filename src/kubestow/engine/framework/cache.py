"""Shares the plugins' filters and scorers between pods that look the same to them."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Generic, TypeVar, cast

from kubestow.api.meta import signature
from kubestow.engine.framework.interface import BuiltIn, Plugin
from kubestow.engine.snapshot import PodInfo, Snapshot

K = TypeVar("K")
T = TypeVar("T")

# Each entry may hold an array over all nodes, so the caches are bounded by rows, not by entries.
_CACHED_ROWS = 1 << 21
_REMEMBERED_WORKLOADS = 2048
_OF_TEMPLATE = frozenset(("spec", "resources", "namespace", "labels", "owner", "claims"))
_VARYING = frozenset(
    ("labels", "spec.containers", "resources.requests", "resources.scored_requests", "resources.pod_request")
)


@dataclass(eq=False, slots=True)
class _Workload:
    first: PodInfo
    key: bytes
    idle: list[str]
    by_plugin: dict[str, bytes]


class PodSignature:
    """What the plugins read of a pod, as keys. Filtering and scoring the same pod work them out once."""

    def __init__(self, plugins: Sequence[Plugin]) -> None:
        self._read = _reader([plugin for plugin in plugins if not _reads_what_varies(plugin)])
        self._readers = {plugin.name: _reader([plugin]) for plugin in plugins}
        paths = (path for plugin in plugins for path in (plugin.triggers, plugin.score_triggers) if path)
        self._triggers = {path: attrgetter(path) for path in paths}
        roots = {path.partition(".")[0] for plugin in plugins for path in (*(plugin.reads or ()), *self._triggers)}
        self._reads_only_templates = roots <= _OF_TEMPLATE and not any(each.reads_annotations for each in plugins)
        self._by_replicas: dict[Hashable, _Workload] = {}
        self._pod: PodInfo | None = None
        self._by_plugin: dict[str, bytes] = {}
        self.key = b""
        self.idle: list[str] = []
        """The triggers that are empty in this pod."""
        self.replica_of: _Workload | None = None
        """Set if an earlier pod had this one's template."""

    def of(self, pod: PodInfo) -> bytes:
        """For all plugins but those that read labels or requests, in which most workloads differ."""
        if pod is not self._pod:
            self._pod, alike = pod, self._replica_key(pod)
            self.replica_of = known = self._by_replicas.get(alike)
            if known is None:
                idle = [path for path, read in self._triggers.items() if not read(pod)]
                known = _Workload(pod, signature((self._read(pod), idle)), idle, {})
                if alike:
                    _remember(self._by_replicas, alike, known, _REMEMBERED_WORKLOADS)
            self.key, self.idle, self._by_plugin = known.key, known.idle, known.by_plugin
        return self.key

    def _replica_key(self, pod: PodInfo) -> Hashable:
        """Replicas share their spec, which spares encoding it. A remembered pod keeps its IDs from being reused."""
        if pod.claims or not self._reads_only_templates:
            return None
        owners = pod.pod.metadata.owner_references
        return id(pod.spec), id(pod.resources), pod.namespace, owners, *pod.labels.items()

    def forget_replicas(self) -> None:
        self._by_replicas.clear()

    def for_plugin(self, name: str) -> bytes:
        """Of the pod that was last given."""
        if (key := self._by_plugin.get(name)) is None:
            key = self._by_plugin[name] = signature(self._readers[name](cast(PodInfo, self._pod)))
        return key


class _Slot(Generic[T]):
    """A plugin, and what it has prepared for each signature. With None for those, it is asked about every pod."""

    __slots__ = ("known", "plugin")

    def __init__(self, plugin: Plugin, known: dict[bytes, T | None] | None) -> None:
        self.plugin, self.known = plugin, known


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
        self._slots = [_Slot[T](plugin, {} if cached and plugin.reads is not None else None) for plugin in plugins]
        self._epoch: object = None
        self._selectors_epoch: object = None
        self._limit = 0
        self._by_pod: dict[bytes | _Workload | None, list[T | _Slot[T]]] = {}
        """What is prepared for all pods of a signature or workload, and between those the plugins to look up."""

    def __call__(self, pod: PodInfo, snapshot: Snapshot) -> list[T]:
        if self._epoch is not snapshot.epoch or self._selectors_epoch is not snapshot.selectors_epoch:
            self._drop_outdated(snapshot)
        key, prepared = self._signature.of(pod), []
        workload = self._signature.replica_of
        if (steps := self._by_pod.get(workload)) is None and (steps := self._by_pod.get(key)) is not None and workload:
            steps = _remember(self._by_pod, workload, self._resolved(steps, pod, snapshot), self._limit)
        if steps is not None:
            for step in steps:
                if (each := self._look_up(step, pod, snapshot) if isinstance(step, _Slot) else step) is not None:
                    prepared.append(each)
            return prepared
        steps, idle = [], self._signature.idle
        for slot in self._slots:
            if slot.plugin.triggers in idle:
                continue
            if (each := self._look_up(slot, pod, snapshot)) is not None:
                prepared.append(each)
            if slot.known is None:
                shared = self._shares_idle_scores and slot.plugin.score_triggers in idle
            else:
                shared = not _reads_what_varies(slot.plugin)
            if not shared:
                steps.append(slot)
            elif each is not None:
                steps.append(each)
        _remember(self._by_pod, key, steps, self._limit)
        return prepared

    def _resolved(self, steps: list[T | _Slot[T]], pod: PodInfo, snapshot: Snapshot) -> list[T | _Slot[T]]:
        """For a workload's replicas only the plugins that cache nothing are left to ask."""
        found = (
            self._look_up(each, pod, snapshot) if isinstance(each, _Slot) and each.known is not None else each
            for each in steps
        )
        return [each for each in found if each is not None]

    def _drop_outdated(self, snapshot: Snapshot) -> None:
        self._by_pod.clear()
        if self._epoch is not snapshot.epoch:
            self._signature.forget_replicas()
        for slot in self._slots:
            if slot.known and (self._epoch is not snapshot.epoch or _reads_selectors(slot.plugin)):
                slot.known.clear()
        self._epoch, self._selectors_epoch = snapshot.epoch, snapshot.selectors_epoch
        self._limit = max(256, _CACHED_ROWS // max(snapshot.size, 512))

    def _look_up(self, slot: _Slot[T], pod: PodInfo, snapshot: Snapshot) -> T | None:
        if (known := slot.known) is None:
            return self._prepare(slot.plugin, pod, snapshot)
        if (key := self._signature.for_plugin(slot.plugin.name)) in known:
            return known[key]
        return _remember(known, key, self._prepare(slot.plugin, pod, snapshot), self._limit)


def reads_labels(plugin: Plugin) -> bool:
    return "labels" in (plugin.reads or ())


def _reads_what_varies(plugin: Plugin) -> bool:
    return not _VARYING.isdisjoint(plugin.reads or ())


def _reads_selectors(plugin: Plugin) -> bool:
    return not isinstance(plugin, BuiltIn) or plugin.reads_selectors


def _reader(plugins: Sequence[Plugin]) -> Callable[[PodInfo], object]:
    paths = dict.fromkeys(path for plugin in plugins for path in plugin.reads or ())
    annotations = [key for plugin in plugins for key in plugin.reads_annotations]
    read: Callable[[PodInfo], object] = attrgetter(*paths) if paths else lambda pod: None
    return (lambda pod: (read(pod), pod.pod.annotation_values(annotations))) if annotations else read


def _remember(cache: dict[K, T], key: K, value: T, limit: int) -> T:
    if len(cache) >= limit:
        cache.clear()
    cache[key] = value
    return value
