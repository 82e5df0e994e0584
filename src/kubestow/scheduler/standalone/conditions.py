"""Tells users why a pod waits: its `PodScheduled` condition and nominated node, written in the background."""

import asyncio
import logging
from typing import Any, NamedTuple, NoReturn

from kubestow.api.pod import Pod
from kubestow.kube.backoff import Backoff
from kubestow.kube.errors import Conflict, KubeError, NotFound
from kubestow.kube.events import timestamp
from kubestow.kube.resources import PODS
from kubestow.scheduler.live_cluster import LiveCluster

log = logging.getLogger(__name__)

WRITERS = 4
QUIET_WAIT_SECONDS = 5.0
"""A shorter wait for a topology report, or for a gang's other pods, is routine and is not written into the status."""
_LAZY_SECONDS = 30


class Waiting(NamedTuple):
    reason: str
    message: str
    nominated: str


class Conditions:
    """Only a pod's newest condition is written, and only if it has changed."""

    def __init__(self, cluster: LiveCluster) -> None:
        self._cluster = cluster
        self._wanted: dict[str, Waiting] = {}
        self._queued: set[str] = set()
        self._delayed: set[str] = set()
        self._queue: asyncio.Queue[tuple[str, str]] = asyncio.Queue()

    def set(self, pod: Pod, waiting: Waiting, *, lazily: bool = False) -> None:
        """`lazily`, a change of the message alone is written after a delay, with those that have followed it."""
        uid = pod.metadata.uid
        before, self._wanted[uid] = self._wanted.get(uid), waiting
        if before == waiting:
            return
        if not (lazily and before and before._replace(message=waiting.message) == waiting):
            self._enqueue(pod.key, uid)
        elif uid not in self._delayed:
            self._delayed.add(uid)
            asyncio.get_running_loop().call_later(_LAZY_SECONDS, self._enqueue, pod.key, uid)

    def discard(self, uid: str) -> None:
        self._wanted.pop(uid, None)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for _ in range(WRITERS):
                tasks.create_task(self._write_all())

    def _enqueue(self, key: str, uid: str) -> None:
        self._delayed.discard(uid)
        if uid not in self._queued:
            self._queued.add(uid)
            self._queue.put_nowait((key, uid))

    async def _write_all(self) -> NoReturn:
        backoff = Backoff(0.05, 5)
        while True:
            key, uid = await self._queue.get()
            self._queued.remove(uid)
            pod, waiting = self._cluster.stored(key, uid), self._wanted.get(uid)
            if not (pod and waiting) or pod.spec.node_name:
                continue
            try:
                await self._write(pod, waiting)
                backoff.reset()
            except NotFound:
                pass
            except KubeError as error:
                if not isinstance(error, Conflict):
                    log.warning("Cannot write a pod's status", extra={"pod": key, "error": str(error)})
                await backoff.sleep()
                self._enqueue(key, uid)

    async def _write(self, pod: Pod, waiting: Waiting) -> None:
        condition: dict[str, Any] = {"type": "PodScheduled", "status": "False"}
        condition |= {"reason": waiting.reason, "message": waiting.message}
        if not any((each.type, each.status) == ("PodScheduled", "False") for each in pod.status.conditions):
            condition["lastTransitionTime"] = timestamp()
        body = {
            # Without the version, a slow write could mark a pod that has been bound since as unschedulable.
            "metadata": {"resourceVersion": pod.metadata.resource_version},
            "status": {"conditions": [condition], "nominatedNodeName": waiting.nominated or None},
        }
        await self._cluster.client.patch(
            PODS, pod.name, body, namespace=pod.namespace, subresource="status", type="strategic"
        )
