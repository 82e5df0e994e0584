"""kube-scheduler does not watch topologies, so a rejected pod waits for minutes. Annotating the pod requeues it."""

import asyncio
import logging
from collections.abc import Callable
from typing import NamedTuple, NoReturn

import numpy as np

from kubestow.engine.arrays import Integers, Mask
from kubestow.engine.snapshot import PodInfo
from kubestow.kube.errors import KubeError, NotFound
from kubestow.kube.leader import micro_time
from kubestow.kube.resources import PODS
from kubestow.live.scheduler_cache import ClusterEvent
from kubestow.scheduler import metrics
from kubestow.scheduler.live_cluster import LiveCluster

log = logging.getLogger(__name__)

ANNOTATION = "kubestow.io/woken-at"
REST_SECONDS = 0.25
MAX_WAITING = 50_000
_SWEEP_ROUNDS = 20
_AT_ONCE = 8


class _Rejected(NamedTuple):
    pod: PodInfo
    nodes: bytes | None
    """A bit for each row that was rejected. None: requeue it on any cluster event."""
    waiting: bool


class Requeuer:
    """Requeues a pod once one of the nodes that rejected it would pass, as `passing` tells."""

    def __init__(self, cluster: LiveCluster, passing: Callable[[PodInfo], Mask]) -> None:
        self._cluster, self._passing = cluster, passing
        self._rejected: dict[str, _Rejected] = {}
        self._retry = False
        metrics.WAITING.set_function(lambda: len(self._rejected))

    def add(self, pod: PodInfo, rows: Integers | None, *, waiting: bool) -> None:
        nodes = None
        if rows is not None:
            mask = np.zeros(self._cluster.snapshot.size, bool)
            mask[rows] = True
            nodes = np.packbits(mask).tobytes()
        if len(self._rejected) < MAX_WAITING:
            self._rejected[pod.pod.metadata.uid] = _Rejected(pod, nodes, waiting)

    def discard(self, uid: str) -> None:
        self._rejected.pop(uid, None)

    def is_waiting(self, uid: str) -> bool:
        return (rejected := self._rejected.get(uid)) is not None and rejected.waiting

    async def run(self) -> NoReturn:
        cluster = self._cluster
        await cluster.lock.run(self._add_unschedulable)
        while True:
            older = self._rejected.copy()  # the watch may be behind for newer ones
            for _ in range(_SWEEP_ROUNDS):
                if cluster.ready and (
                    await cluster.lock.run_inline(cluster.cache.take_events)
                    & (ClusterEvent.TOPOLOGY | ClusterEvent.NODE_RESOURCES)
                    or self._retry
                ):
                    await self._requeue_all()
                await asyncio.sleep(REST_SECONDS)
            if cluster.ready:
                await cluster.lock.run_inline(self._sweep, older)

    def _sweep(self, older: dict[str, _Rejected]) -> None:
        for uid, each in older.items():
            stored = self._cluster.stored(each.pod.key, uid)
            if self._rejected.get(uid) is each and (not stored or stored.spec.node_name):
                self.discard(uid)

    def _add_unschedulable(self) -> None:
        """After a restart, any unschedulable pod may be one that the extender rejected."""
        for pod in self._cluster.pods.values():
            unschedulable = any(each.reason == "Unschedulable" for each in pod.status.conditions)
            if unschedulable and not pod.spec.node_name and self._cluster.needs_numa(info := PodInfo(pod)):
                self.add(info, None, waiting=False)

    async def _requeue_all(self) -> None:
        self._retry, due = False, []
        for uid, each in sorted(self._rejected.copy().items(), key=lambda item: -item[1].pod.priority):
            if self._rejected.get(uid) is each and await self._cluster.lock.run_inline(self._may_fit, each):
                due.append(each)
            await asyncio.sleep(0)  # kube-scheduler's one loop waits for our answers
        for start in range(0, len(due), _AT_ONCE):
            await asyncio.gather(*map(self._requeue, due[start : start + _AT_ONCE]))

    def _may_fit(self, rejected: _Rejected) -> bool:
        pod = rejected.pod.pod
        if not (stored := self._cluster.stored(pod.key, pod.metadata.uid)):
            self._retry = True  # the watch is behind, or the next sweep drops it
            return False
        if stored.spec.node_name or self._cluster.cache.assumed_pod(pod.metadata.uid):
            return False
        if rejected.nodes is None:
            return True
        passing = self._passing(rejected.pod)
        return bool(np.unpackbits(np.frombuffer(rejected.nodes, np.uint8), count=len(passing))[passing].any())

    async def _requeue(self, rejected: _Rejected) -> None:
        pod, uid = rejected.pod.pod, rejected.pod.pod.metadata.uid
        if self._rejected.get(uid) is not rejected:
            return
        body = {"metadata": {"annotations": {ANNOTATION: micro_time()}}}
        try:
            await self._cluster.client.patch(PODS, pod.name, body, namespace=pod.namespace, subresource="status")
        except NotFound:
            pass
        except KubeError as error:
            log.warning("Cannot requeue a pod", extra={"pod": pod.key, "error": str(error)})
            self._retry = True
            await asyncio.sleep(1)
            return
        async with self._cluster.lock:
            if self._rejected.get(uid) is rejected:
                self.discard(uid)
