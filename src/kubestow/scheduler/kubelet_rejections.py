"""Counts the pods that kubelets reject, and distrusts such a node until its report has been read again."""

import asyncio
import logging
import time
from contextlib import suppress

from kubestow.api import kinds
from kubestow.api.kubelet_rejection import NUMA_REJECTIONS, lacked_resources
from kubestow.api.pod import Pod
from kubestow.engine.numa import admit, pod_request_of
from kubestow.kube.backoff import Backoff
from kubestow.kube.client import Client
from kubestow.kube.errors import KubeError, NotFound
from kubestow.live import Change, LiveCache
from kubestow.live.scheduler_cache import SchedulerCache
from kubestow.scheduler import metrics
from kubestow.scheduler.lock import CacheLock

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.25
_REMEMBERED_BINDS = 20_000


class KubeletRejections:
    def __init__(
        self, client: Client, informers: LiveCache, cache: SchedulerCache, lock: CacheLock, tasks: asyncio.TaskGroup
    ) -> None:
        self._client, self._informers, self._cache, self._lock, self._tasks = client, informers, cache, lock, tasks
        self._ours: dict[str, None] = {}
        self._rereads: dict[str, asyncio.Task[None]] = {}

    def note_bind(self, uid: str) -> None:
        self._ours[uid] = None
        if len(self._ours) > _REMEMBERED_BINDS:
            self._ours = dict.fromkeys(list(self._ours)[_REMEMBERED_BINDS // 2 :])

    def observe(self, changes: list[Change]) -> None:
        """The cache has applied these changes, and the caller holds the lock."""
        for _, old, new in changes:
            if isinstance(new, Pod) and not (isinstance(old, Pod) and old.finished) and lacked_resources(new):
                self._rejected(new, new.status.reason)

    def _rejected(self, pod: Pod, reason: str) -> None:
        snapshot, ours, node = self._cache.snapshot, pod.metadata.uid in self._ours, pod.spec.node_name
        metrics.REJECTIONS.labels(
            reason if reason in NUMA_REJECTIONS else "OutOfResource", "us" if ours else "other"
        ).inc()
        fields = {"pod": pod.key, "node": node, "reason": reason}
        log.log(logging.WARNING if ours else logging.INFO, "A kubelet rejected a pod", extra=fields)
        if reason not in NUMA_REJECTIONS or (row := snapshot.rows.get(node)) is None:
            return
        numa_state, pod_request = snapshot.numa_states[row], pod_request_of(pod.spec)
        # If we would send the same pod again, the report is wrong, so wait for a new one.
        misled = ours and numa_state is not None and pod_request is not None and admit(numa_state, pod_request).admitted
        if earlier := self._rereads.get(node):
            if not misled:
                return
            earlier.cancel()
        self._cache.set_distrusted(node, True)
        report_timeout = self._cache.topology_cache.rules.report_timeout if misled else 0
        self._rereads[node] = self._tasks.create_task(self._read_again(node, report_timeout))

    async def _read_again(self, node: str, report_timeout: float) -> None:
        """Wait up to `report_timeout` for a new report, and then make sure that the cache has the server's."""
        before, deadline, backoff = self._cache.topology_version(node), time.monotonic() + report_timeout, Backoff()
        while self._cache.topology_version(node) == before and time.monotonic() < deadline:
            await asyncio.sleep(_POLL_SECONDS)
        while True:
            await backoff.sleep()
            with suppress(KubeError):
                if await self._stored_version(node) == self._cache.topology_version(node):
                    break
        async with self._lock:
            del self._rereads[node]
            self._cache.set_distrusted(node, False)

    async def _stored_version(self, node: str) -> str | None:
        try:
            stored = await self._client.get(self._informers.resource(kinds.NODE_RESOURCE_TOPOLOGY), node)
        except NotFound:
            return None
        return str(stored["metadata"]["resourceVersion"])
