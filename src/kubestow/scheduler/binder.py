"""What both roles do alike: follow the cluster, and post the Binding of a pod that has its node reserved."""

import asyncio
import gc
import logging
import time
from collections.abc import Callable, Coroutine, Iterable
from functools import partial
from typing import Any, NoReturn, TypeVar

from kubestow.api.pod import Pod
from kubestow.engine.scheduling.handle import Handle
from kubestow.engine.snapshot import PodInfo
from kubestow.kube.backoff import Backoff
from kubestow.kube.client import Client
from kubestow.kube.errors import ApiError, Conflict, KubeError, NotFound
from kubestow.kube.resources import PODS
from kubestow.live import Change, LiveCache
from kubestow.live.node_topology import BlockReason, TopologyRules
from kubestow.live.scheduler_cache import SchedulerCache
from kubestow.scheduler import metrics
from kubestow.scheduler.kubelet_rejections import KubeletRejections
from kubestow.scheduler.lock import CacheLock

T = TypeVar("T")
log = logging.getLogger(__name__)

TICK_SECONDS = 0.5
FORGET_SECONDS = 600
BIND_ATTEMPTS = 6
# The server works on a write for up to 34 s, whether or not anyone is left to hear the answer.
DOUBT_SECONDS = 40
CONFIRM_SECONDS = 600
_FEW = 16
"""This many changes or nodes take a few milliseconds, which is not worth another thread."""


class Binder:
    def __init__(self, client: Client, handle: Handle, kinds: Iterable[str], rules: TopologyRules) -> None:
        self.client = client
        self.cpu_policies = handle.cpu_policies
        self.cache = LiveCache(client, [*kinds, "CraneTopology"] if self.cpu_policies else kinds)
        self.mirror = SchedulerCache(self.cache, rules)
        self.topology_cache, self.snapshot = self.mirror.topology_cache, self.mirror.snapshot
        self.pods = self.cache.objects("Pod", Pod)
        self.handle = handle.with_plugins(self.topology_cache.plugin)
        self.handle.lister.delegate = self.snapshot
        self.writer = CacheLock()
        self.may_act: Callable[[], bool] = lambda: True
        self.on_change: Callable[[list[Change]], object] = lambda changes: None
        """Also called, with none, when only the mirror's news may have changed. Both are called with the turn held."""
        self.on_expiry: Callable[[Pod], object] = lambda pod: None
        self.started = False
        self._warned: set[str] = set()
        self._tasks: asyncio.TaskGroup
        self._rejections: KubeletRejections

    async def start(self, tasks: asyncio.TaskGroup) -> None:
        """Return once the mirror shows the cluster, and keep it so for as long as `tasks` lives."""
        self._tasks, self._rejections = tasks, KubeletRejections(self.client, self.mirror, self.writer, tasks)
        for warning in self.handle.warnings:
            log.warning(warning)
        self.spawn(self.cache.run())
        await self.cache.synced()
        changes = self.cache.apply()
        await self.writer.run(self.mirror.update, changes)
        gc.freeze()  # or each full collection would walk the whole cluster, with a request waiting
        gc.set_threshold(20_000)  # a decision makes many objects that last, and few cycles
        metrics.ASSUMED.set_function(lambda: self.topology_cache.assumed)
        metrics.UNREPORTED.set_function(lambda: self.topology_cache.unreported)
        metrics.PROMISED.set_function(lambda: len(self.mirror.assume_cache))
        for bar in (BlockReason.MISSING, BlockReason.STALE):
            metrics.BARRED.labels(bar.name.lower()).set_function(partial(self.topology_cache.barred, bar))
        self.started = True
        self.on_change(changes)
        self.spawn(self._follow())
        self.spawn(self._keep_time())
        log.info("In sync", extra={"nodes": len(self.snapshot.rows), "pods": len(self.pods)})

    @property
    def ready(self) -> bool:
        return self.started and self.cache.in_sync and self.may_act()

    def needs_zones(self, pod: PodInfo) -> bool:
        """Whether more than node totals may decide where the pod fits."""
        return bool(pod.resources.pod_request or (self.cpu_policies and pod.cpu_wish))

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        return self._tasks.create_task(work)

    def spawn_afterwards(self, work: Callable[[], Coroutine[Any, Any, object]]) -> None:
        """As `spawn`, for work that is aside."""
        self.writer.afterwards(lambda: self.spawn(work()))

    def stored(self, key: str, uid: str) -> Pod | None:
        pod = self.pods.get(key)
        return pod if pod and pod.metadata.uid == uid else None

    async def catch_up(self) -> None:
        """The caller holds the turn."""
        if not (changes := self.cache.apply()):
            return
        await self._work_through(len(changes), partial(self.mirror.update, changes))
        self._rejections.heed(changes)
        self.on_change(changes)

    async def bind(self, pod: Pod, node: str) -> None:
        """Post the Binding of an assumed pod, or raise KubeError.

        The pod is forgotten only if it surely is not bound. Otherwise it stays assumed until the watch tells.
        """
        uid = pod.metadata.uid
        # With the UID, the server binds this very pod, and only if it is not bound yet.
        metadata: dict[str, object] = {"name": pod.name, "uid": uid}
        # It copies a Binding's annotations to the pod in the same write, so no pod is ever bound without them.
        if (assumed := self.topology_cache.lookup(uid)) and (
            added := assumed.pod.metadata.annotations.items() - pod.metadata.annotations.items()
        ):
            metadata["annotations"] = dict(added)
        body = {"metadata": metadata, "target": {"kind": "Node", "name": node}}
        backoff, attempts = Backoff(0.5, 4), 0
        self._rejections.note_bind(uid)
        while True:
            attempts += 1
            try:
                if not self.may_act():
                    raise KubeError("the lease has run out")
                await self.client.post(PODS, pod.name, body, namespace=pod.namespace, subresource="binding")
                break
            except KubeError as error:
                settled = isinstance(error, Conflict | NotFound)
                if attempts == 1 and not settled and isinstance(error, ApiError) and error.status < 500:
                    await self.forget(uid)
                elif not settled and attempts < BIND_ATTEMPTS:
                    await backoff.sleep()
                    if self.topology_cache.lookup(uid):
                        continue
                if (stored := self.stored(pod.key, uid)) and stored.spec.node_name == node:
                    break
                self._expire_in(uid, DOUBT_SECONDS)
                metrics.BINDS.labels("failed").inc()
                raise
        self._expire_in(uid, CONFIRM_SECONDS)
        metrics.BINDS.labels("bound").inc()
        log.debug("Bound", extra={"pod": pod.key, "node": node})

    async def forget(self, uid: str) -> None:
        async with self.writer.turn:
            self.mirror.forget(uid)
            self.on_change([])

    async def _work_through(self, count: int, work: Callable[[], T]) -> T:
        return work() if count <= _FEW else await self.writer.to_thread(work)

    def _expire_in(self, uid: str, seconds: float) -> None:
        if assumption := self.topology_cache.lookup(uid):
            assumption.expires = self.topology_cache.clock() + seconds

    async def _follow(self) -> NoReturn:
        while True:
            await self.cache.changed()
            async with self.writer.turn:
                await self.catch_up()

    async def _keep_time(self) -> NoReturn:
        forgotten_at = time.monotonic()
        while True:
            await asyncio.sleep(TICK_SECONDS)
            async with self.writer.turn:
                if self.cache.in_sync:
                    await self._expire()
                self._log_warnings()
                if time.monotonic() - forgotten_at > FORGET_SECONDS:
                    forgotten_at = time.monotonic()
                    self.snapshot.forget()

    async def _expire(self) -> None:
        await self.catch_up()
        for pod in await self._work_through(len(self.topology_cache.due()), self.mirror.expire):
            log.warning("Gave up waiting to see a pod bound", extra={"pod": pod.key})
            self.on_expiry(pod)
        self.on_change([])

    def _log_warnings(self) -> None:
        warnings = {line.partition(": ")[0]: line for line in self.snapshot.warnings}
        for topic in warnings.keys() - self._warned:
            log.warning(warnings[topic])
        self._warned = set(warnings)
