"""Deletes the pods of a gang that has been below its minimum for too long.

Since when is kept in a condition of one of those pods, so that a restart does not begin the wait anew.
"""

import asyncio
import logging
import time
from collections.abc import Coroutine
from typing import Any, NoReturn

from kubestow.api.gang import GangName
from kubestow.api.meta import Condition
from kubestow.api.pod import Pod
from kubestow.api.text import counted
from kubestow.kube.errors import KubeError, NotFound
from kubestow.kube.events import Recorder, timestamp
from kubestow.kube.resources import PODS
from kubestow.scheduler import metrics
from kubestow.scheduler.live_cluster import LiveCluster
from kubestow.scheduler.standalone.disruption import delete_pod
from kubestow.scheduler.standalone.gangs.members import GroupMembers

log = logging.getLogger(__name__)

INCOMPLETE = "kubestow.io/GangIncomplete"
_INTERVAL_SECONDS = 1


class GangRelease:
    def __init__(self, cluster: LiveCluster, members: GroupMembers, events: Recorder, seconds: float) -> None:
        self._cluster, self._members, self._events, self._seconds = cluster, members, events, seconds
        self._watched: set[GangName] = set()

    def note_changes(self, names: set[GangName]) -> None:
        self._watched |= names

    async def run(self) -> NoReturn:
        while True:
            await asyncio.sleep(_INTERVAL_SECONDS)
            if self._watched and self._cluster.ready:
                async with self._cluster.lock:
                    await self._cluster.catch_up()
                    writes = [write for name in list(self._watched) for write in self._writes(name)]
                await asyncio.gather(*writes)

    def _writes(self, name: GangName) -> list[Coroutine[Any, Any, None]]:
        cluster, members = self._cluster, self._members
        pods = [cluster.pods[pod.key] for pod in members.placed(name)]
        if not all(pod.spec.node_name for pod in pods):  # binds are under way
            return []
        marks = {pod.key: mark for pod in pods if (mark := _mark(pod))}
        if not (all(map(members.is_ours, pods)) and members.is_incomplete(name)):
            if not (marked := [pod for pod in pods if pod.key in marks and members.is_ours(pod)]):
                self._watched.remove(name)
            return [self._set_mark(pod, "False") for pod in marked]
        times = [each.last_transition_time.timestamp() for each in marks.values() if each.last_transition_time]
        if not times:
            return [self._set_mark(min(pods, key=lambda pod: pod.key), "True")]
        return [self._release(name, pods, set(marks))] if time.time() >= min(times) + self._seconds else []

    async def _set_mark(self, pod: Pod, status: str) -> None:
        condition = {"type": INCOMPLETE, "status": status, "lastTransitionTime": timestamp()}
        body = {"metadata": {"uid": pod.metadata.uid}, "status": {"conditions": [condition]}}
        try:
            await self._cluster.client.patch(
                PODS, pod.name, body, namespace=pod.namespace, subresource="status", type="strategic"
            )
        except NotFound:
            pass
        except KubeError as error:
            log.warning("Cannot write a pod's status", extra={"pod": pod.key, "error": str(error)})

    async def _release(self, name: GangName, pods: list[Pod], marked: set[str]) -> None:
        message = f"the gang {name} has had only {counted(len(pods), 'pod')} on nodes for {self._seconds:g}s or more"
        # The marked pod goes last, so that what is left after a failure is still due.
        for pod in sorted(pods, key=lambda pod: pod.key in marked):
            if not await delete_pod(self._cluster, pod, "GangIncomplete", message):
                return
            self._events.record(PODS, pod.metadata, "GangReleased", f"Deleted, as {message}", warning=True)
        metrics.RELEASED_GANGS.inc()
        log.warning("Released an incomplete gang", extra={"gang": str(name), "pods": len(pods)})


def _mark(pod: Pod) -> Condition | None:
    return next((each for each in pod.status.conditions if (each.type, each.status) == (INCOMPLETE, "True")), None)
