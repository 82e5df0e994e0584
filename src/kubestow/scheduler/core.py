"""What both roles do alike: follow the cluster, reserve a node, post the Binding, and heed kubelets' refusals.

All of it runs on the event loop. A decision has no `await` in it, so changes are only ever applied between decisions.
"""

import asyncio
import gc
import logging
import time
from collections.abc import Callable, Coroutine, Iterable
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn, TypeVar

from kubestow.api.pod import Pod
from kubestow.engine.handle import Handle
from kubestow.engine.numa import admit, demand_of
from kubestow.engine.snapshot import PodInfo
from kubestow.kube.backoff import Backoff
from kubestow.kube.client import Client
from kubestow.kube.errors import ApiError, Conflict, KubeError, NotFound
from kubestow.kube.resources import PODS
from kubestow.live import Change, LiveCache
from kubestow.live.book import NUMA_REFUSALS, Bar, Rules, refusal_of
from kubestow.live.mirror import Mirror
from kubestow.scheduler import metrics

T = TypeVar("T")
log = logging.getLogger(__name__)

TICK_SECONDS = 0.5
FORGET_SECONDS = 600
BIND_ATTEMPTS = 6
# The server works on a write for up to 34 s, whether or not anyone is left to hear the answer.
DOUBT_SECONDS = 40
CONFIRM_SECONDS = 600
_REMEMBERED_BINDS = 20_000


class Core:
    def __init__(self, client: Client, handle: Handle, kinds: Iterable[str], rules: Rules) -> None:
        self.client = client
        self.cpu_policies = handle.cpu_policies
        self.cache = LiveCache(client, [*kinds, "CraneTopology"] if self.cpu_policies else kinds)
        self.mirror = Mirror(self.cache, rules)
        self.ledger, self.snapshot = self.mirror.ledger, self.mirror.snapshot
        self.pods = self.cache.objects("Pod", Pod)
        self.handle = handle.with_plugins(self.ledger.plugin)
        self.handle.lister.delegate = self.snapshot
        self.may_act: Callable[[], bool] = lambda: True
        self.on_change: Callable[[list[Change]], object] = lambda changes: None
        """Also called, with none, when only the mirror's news may have changed."""
        self.on_expiry: Callable[[Pod], object] = lambda pod: None
        self.started = False
        self._bound: dict[str, None] = {}
        self._rereads: dict[str, asyncio.Task[None]] = {}
        self._warned: set[str] = set()
        self._tasks: asyncio.TaskGroup

    async def start(self, tasks: asyncio.TaskGroup) -> None:
        """Return once the mirror shows the cluster, and keep it so for as long as `tasks` lives."""
        self._tasks = tasks
        for warning in dict.fromkeys(self.handle.warnings):
            log.warning(warning)
        self.spawn(self.cache.run())
        await self.cache.synced()
        changes = self.cache.apply()
        await asyncio.to_thread(self.mirror.update, changes)  # seconds in a large cluster
        gc.freeze()  # or each full collection would walk the whole cluster, with a request waiting
        metrics.ASSUMED.set_function(lambda: self.ledger.assumed)
        metrics.UNREPORTED.set_function(lambda: self.ledger.unreported)
        metrics.PROMISED.set_function(lambda: len(self.mirror.promises))
        for bar in (Bar.MISSING, Bar.STALE):
            metrics.BARRED.labels(bar.name.lower()).set_function(partial(self.ledger.barred, bar))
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
        return bool(pod.footprint.demand or (self.cpu_policies and pod.cpu_wish))

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        return self._tasks.create_task(work)

    def stored(self, key: str, uid: str) -> Pod | None:
        pod = self.pods.get(key)
        return pod if pod and pod.metadata.uid == uid else None

    def catch_up(self) -> None:
        if changes := self.cache.apply():
            self.mirror.update(changes)
            for _, old, new in changes:
                if isinstance(new, Pod) and not (isinstance(old, Pod) and old.finished) and (why := refusal_of(new)):
                    self._refused(new, why)
            self.on_change(changes)

    async def bind(self, pod: Pod, node: str) -> None:
        """Post the Binding of an assumed pod, or raise KubeError.

        The pod is forgotten only if it surely is not bound. Otherwise it stays assumed until the watch tells.
        """
        uid = pod.metadata.uid
        # With the UID, the server binds this very pod, and only if it is not bound yet.
        metadata: dict[str, object] = {"name": pod.name, "uid": uid}
        # It copies a Binding's annotations to the pod in the same write, so no pod is ever bound without them.
        if (assumed := self.ledger.lookup(uid)) and (
            added := assumed.pod.metadata.annotations.items() - pod.metadata.annotations.items()
        ):
            metadata["annotations"] = dict(added)
        body = {"metadata": metadata, "target": {"kind": "Node", "name": node}}
        backoff, attempts = Backoff(0.5, 4), 0
        self._bound[uid] = None
        if len(self._bound) > _REMEMBERED_BINDS:
            self._bound = dict.fromkeys(list(self._bound)[_REMEMBERED_BINDS // 2 :])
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
                    self.forget(uid)
                elif not settled and attempts < BIND_ATTEMPTS:
                    await backoff.sleep()
                    if self.ledger.lookup(uid):
                        continue
                if (stored := self.stored(pod.key, uid)) and stored.spec.node_name == node:
                    break
                self._expire_in(uid, DOUBT_SECONDS)
                metrics.BINDS.labels("failed").inc()
                raise
        self._expire_in(uid, CONFIRM_SECONDS)
        metrics.BINDS.labels("bound").inc()
        log.debug("Bound", extra={"pod": pod.key, "node": node})

    def forget(self, uid: str) -> None:
        self.mirror.forget(uid)
        self.on_change([])

    def _expire_in(self, uid: str, seconds: float) -> None:
        if assumption := self.ledger.lookup(uid):
            assumption.expires = self.ledger.clock() + seconds

    async def _follow(self) -> NoReturn:
        while True:
            await self.cache.changed()
            self.catch_up()

    async def _keep_time(self) -> NoReturn:
        forgotten_at = time.monotonic()
        while True:
            await asyncio.sleep(TICK_SECONDS)
            if self.cache.in_sync:
                self.catch_up()
                for pod in self.mirror.expire():
                    log.warning("Gave up waiting to see a pod bound", extra={"pod": pod.key})
                    self.on_expiry(pod)
                self.on_change([])
            warnings = {line.partition(": ")[0]: line for line in self.snapshot.warnings}
            for topic in warnings.keys() - self._warned:
                log.warning(warnings[topic])
            self._warned = set(warnings)
            if time.monotonic() - forgotten_at > FORGET_SECONDS:
                forgotten_at = time.monotonic()
                self.snapshot.forget()

    def _refused(self, pod: Pod, reason: str) -> None:
        ours, node = pod.metadata.uid in self._bound, pod.spec.node_name
        metrics.REFUSALS.labels(reason if reason in NUMA_REFUSALS else "OutOfResource", "us" if ours else "other").inc()
        fields = {"pod": pod.key, "node": node, "reason": reason}
        log.log(logging.WARNING if ours else logging.INFO, "A kubelet refused a pod", extra=fields)
        if reason not in NUMA_REFUSALS or (row := self.snapshot.rows.get(node)) is None:
            return
        machine, demand = self.snapshot.machines[row], demand_of(pod.spec)
        # If we would send the same pod again, the report is wrong, and reading it at once would teach nothing.
        misled = ours and machine is not None and demand is not None and admit(machine, demand).admitted
        if earlier := self._rereads.get(node):
            if not misled:
                return
            earlier.cancel()
        self._distrust(node, True)
        self._rereads[node] = self.spawn(self._read_again(node, self.ledger.rules.patience if misled else 0))

    async def _read_again(self, node: str, patience: float) -> None:
        """Wait up to `patience` for a new report, and then make sure that the cache has the server's."""

        def version() -> str | None:
            book = self.ledger.books.get(node)
            return book.topology.metadata.resource_version if book and book.topology else None

        before, deadline, backoff = version(), time.monotonic() + patience, Backoff()
        while version() == before and time.monotonic() < deadline:
            await asyncio.sleep(TICK_SECONDS / 2)
        while True:
            await backoff.sleep()
            with suppress(KubeError):
                if await self._stored_version(node) == version():
                    break
        del self._rereads[node]
        self._distrust(node, False)
        self.on_change([])

    async def _stored_version(self, node: str) -> str | None:
        try:
            stored = await self.client.get(self.cache.resource("NodeResourceTopology"), node)
        except NotFound:
            return None
        return str(stored["metadata"]["resourceVersion"])

    def _distrust(self, node: str, distrusted: bool) -> None:
        self.ledger.set_distrusted(node, distrusted)
        self.mirror.settle()
