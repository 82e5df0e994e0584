"""The cluster as both roles see it: the informers' changes go into the scheduler cache, and then to the role."""

import asyncio
import contextlib
import gc
import logging
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from functools import partial
from typing import Any, NoReturn, TypeVar

from kubestow.api import kinds
from kubestow.api.kind import Kind
from kubestow.api.meta import Object
from kubestow.api.pod import Pod
from kubestow.engine.scheduling.cycle import Permit
from kubestow.engine.scheduling.handle import Handle
from kubestow.engine.snapshot import PodInfo
from kubestow.kube.client import Client
from kubestow.live import Change, LiveCache, SchedulerCache
from kubestow.live.node_topology import BlockReason, TopologyRules
from kubestow.scheduler import metrics, usage
from kubestow.scheduler.kubelet_rejections import KubeletRejections
from kubestow.scheduler.lock import CacheLock

T = TypeVar("T")
log = logging.getLogger(__name__)

TICK_SECONDS = 0.5
COMPACT_SECONDS = 600
_FEW = 16
"""This many changes or nodes take a few milliseconds, which is not worth another thread."""


class EventHandler:
    """What a role hears of the cluster. The lock is held during each call."""

    def on_change(self, changes: list[Change]) -> None:
        """The list is empty when only the cache's cluster events may have changed."""

    def on_expiry(self, pod: Pod) -> None:
        """An assumed pod was never seen bound."""


class LiveCluster:
    def __init__(
        self,
        client: Client,
        handle: Handle,
        watched: Iterable[Kind[Object]],
        rules: TopologyRules,
        is_leader: Callable[[], bool] = lambda: True,
    ) -> None:
        self.client = client
        self.is_leader = is_leader
        self.informers = LiveCache(client, [*watched, *handle.kinds], handle.version, handle.feature_gates)
        self.cache = SchedulerCache(self.informers, rules, annotations=handle.annotations)
        self.snapshot = self.cache.snapshot
        self.pods = self.informers.objects(kinds.POD)
        self.handle = handle.with_plugins(self.cache.topology_cache.plugin)
        self.handle.lister.delegate = self.snapshot
        self.permit: Permit = self.cache.topology_cache.can_bind
        self.lock = CacheLock()
        self._tasks = asyncio.TaskGroup()
        self.rejections = KubeletRejections(client, self.informers, self.cache, self.lock, self._tasks)
        self._handler: EventHandler | None = None
        self._warned: set[str] = set()

    @contextlib.asynccontextmanager
    async def following(self, handler: EventHandler) -> AsyncIterator[None]:
        """Enters once the cache shows the cluster, and keeps it so."""
        async with self._tasks:
            for warning in self.handle.warnings:
                log.warning(warning)
            self.spawn(self.informers.run())
            await self.informers.synced()
            self._follow_version()
            changes = self.informers.apply()
            await self.lock.run(self.cache.update, changes)
            gc.freeze()  # or each full collection would walk the whole cluster, with a request waiting
            gc.set_threshold(20_000)  # a decision makes many objects that last, and few cycles
            self._export_metrics()
            self._handler = handler
            handler.on_change(changes)
            self.spawn(self._follow())
            self.spawn(self._tick(handler))
            self.spawn(usage.export(self.snapshot, self.lock))
            log.info("In sync", extra={"nodes": len(self.snapshot.rows), "pods": len(self.pods)})
            yield

    @property
    def ready(self) -> bool:
        return self._handler is not None and self.informers.in_sync and self.is_leader()

    def needs_numa(self, pod: PodInfo) -> bool:
        """Whether more than node totals may decide where the pod fits."""
        return bool(pod.resources.pod_request) or self.handle.assigns_numa_nodes(pod)

    def stored(self, key: str, uid: str) -> Pod | None:
        pod = self.pods.get(key)
        return pod if pod and pod.metadata.uid == uid else None

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        return self._tasks.create_task(work)

    def defer_spawn(self, work: Callable[[], Coroutine[Any, Any, object]]) -> None:
        """As `spawn`, from the worker thread."""
        self.lock.defer(lambda: self.spawn(work()))

    async def catch_up(self) -> None:
        """Apply the informers' queued changes. The caller holds the lock."""
        if changes := self.informers.apply():
            await self._run(len(changes), partial(self.cache.update, changes))
            self.rejections.observe(changes)
            self._notify(changes)

    async def forget(self, uid: str) -> None:
        async with self.lock:
            self.cache.forget(uid)
            self._notify([])

    def _notify(self, changes: list[Change]) -> None:
        if self._handler:
            self._handler.on_change(changes)

    async def _run(self, size: int, work: Callable[[], T]) -> T:
        return work() if size <= _FEW else await self.lock.to_thread(work)

    async def _follow(self) -> NoReturn:
        while True:
            await self.informers.changed()
            async with self.lock:
                await self.catch_up()

    async def _tick(self, handler: EventHandler) -> NoReturn:
        compacted_at = time.monotonic()
        while True:
            await asyncio.sleep(TICK_SECONDS)
            async with self.lock:
                self._follow_version()
                if self.informers.in_sync:
                    await self._expire(handler)
                self._log_warnings()
                if time.monotonic() - compacted_at > COMPACT_SECONDS:
                    compacted_at = time.monotonic()
                    self.cache.compact()

    async def _expire(self, handler: EventHandler) -> None:
        await self.catch_up()
        for pod in await self._run(len(self.cache.topology_cache.due()), self.cache.expire):
            log.warning("Gave up waiting to see a pod bound", extra={"pod": pod.key})
            handler.on_expiry(pod)
        handler.on_change([])

    def _follow_version(self) -> None:
        self.cache.set_version(self.informers.version)
        self.handle.set_version(self.informers.version)

    def _log_warnings(self) -> None:
        warnings = self.snapshot.warnings_by_message
        for message in warnings.keys() - self._warned:
            log.warning(warnings[message])
        self._warned = set(warnings)

    def _export_metrics(self) -> None:
        topologies = self.cache.topology_cache
        metrics.ASSUMED.set_function(lambda: topologies.assumed)
        metrics.UNREPORTED.set_function(lambda: topologies.unreported)
        metrics.ASSUMED_OBJECTS.set_function(lambda: len(self.cache.assume_cache))
        for reason in (BlockReason.MISSING, BlockReason.STALE):
            metrics.BLOCKED_NODES.labels(reason.name.lower()).set_function(partial(topologies.blocked_nodes, reason))
