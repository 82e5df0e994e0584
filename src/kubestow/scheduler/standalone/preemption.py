"""Carries out what PostFilter found for an unschedulable pod: preempting victims, or deallocating its claims."""

import asyncio
import logging
from collections.abc import Sequence
from functools import partial

from kubestow.api.dra import ResourceClaim
from kubestow.api.pod import Pod
from kubestow.engine.framework.interface import Deallocation, Nomination
from kubestow.engine.plugins.preemption import displaced, is_being_preempted
from kubestow.engine.scheduling.cycle import ScheduleResult
from kubestow.engine.snapshot.claims import extended_resource_claim_of
from kubestow.kube.errors import KubeError
from kubestow.kube.events import Recorder
from kubestow.kube.resources import PODS
from kubestow.scheduler import metrics
from kubestow.scheduler.live_cluster import LiveCluster
from kubestow.scheduler.standalone.claims import deallocate
from kubestow.scheduler.standalone.disruption import delete_pod

log = logging.getLogger(__name__)

_MAX_DELETIONS = 48


class Preemptor:
    def __init__(self, cluster: LiveCluster, events: Recorder) -> None:
        self._cluster, self._events = cluster, events
        self._deletions = asyncio.Semaphore(_MAX_DELETIONS)
        self._victims: dict[str, list[Pod]] = {}
        """By the UID of the pod that waits for them. The watch may not show yet that they are terminating."""

    def post_filter(self, result: ScheduleResult) -> str:
        """Runs on the worker thread. Returns the pod's nominated node, if it now has one."""
        cluster, pod = self._cluster, result.pod.pod
        nominated = pod.status.nominated_node_name
        if self.is_deleting_victims(pod):
            return nominated
        match result.post_filter():
            case Deallocation(claims):
                stored = [claim for claim in claims if not cluster.cache.is_claim_assumed(claim.key)]
                cluster.defer_spawn(partial(self._deallocate, stored, pod))
            case Nomination(nominated, victims):
                for other in displaced(result.pod, nominated, cluster.snapshot):
                    cluster.cache.nominate(other.pod, "")
                cluster.cache.nominate(pod, nominated)
                self.preempt([pod], [each.pod for each in victims])
            case None if nominated and result.loses_nomination():
                cluster.cache.nominate(pod, nominated := "")
        return nominated

    def preempt(self, pods: Sequence[Pod], victims: list[Pod]) -> None:
        """For one pod, or the pods of a gang. Runs on the worker thread."""
        snapshot = self._cluster.snapshot
        self._victims |= {pod.metadata.uid: victims for pod in pods}
        placed = [(each, snapshot.at(snapshot.pod_rows[each.key]).name) for each in victims]
        self._cluster.defer_spawn(partial(self._preempt, pods, placed))

    def deallocate_for(self, pods: Sequence[Pod]) -> None:
        """A start that was cut short may have left devices with a waiting gang. Runs on the worker thread."""
        cache, uids = self._cluster.cache, {pod.metadata.uid for pod in pods}
        for pod in pods:
            claims = filter(None, (*cache.pending(pod).claims, extended_resource_claim_of(pod, cache.snapshot.cluster)))
            held = [
                claim
                for claim in claims
                if (consumers := {each.uid for each in claim.status.reserved_for})
                and consumers <= uids
                and not cache.is_claim_assumed(claim.key)
            ]
            if held:
                self._cluster.defer_spawn(partial(self._deallocate, held, pod))

    def discard(self, uid: str) -> None:
        self._victims.pop(uid, None)

    def is_deleting_victims(self, pod: Pod) -> bool:
        stored = (self._cluster.stored(each.key, each.metadata.uid) for each in self._victims.get(pod.metadata.uid, ()))
        return any(each and not each.terminating and not each.finished for each in stored)

    async def _deallocate(self, claims: list[ResourceClaim], pod: Pod) -> None:
        for claim in claims:
            try:
                await deallocate(self._cluster, claim, pod)
            except KubeError as error:
                log.warning("Cannot deallocate a claim", extra={"claim": claim.key, "error": str(error)})

    async def _preempt(self, pods: Sequence[Pod], victims: list[tuple[Pod, str]]) -> None:
        if not all(await asyncio.gather(*(self._delete(*each, pods[0]) for each in victims))):
            for pod in pods:
                self.discard(pod.metadata.uid)

    async def _delete(self, victim: Pod, node: str, preemptor: Pod) -> bool:
        if is_being_preempted(victim):
            return True
        message = f"{preemptor.spec.scheduler_name}: preempting to accommodate a higher priority pod"
        async with self._deletions:
            if not await delete_pod(self._cluster, victim, "PreemptionByScheduler", message):
                return False
        metrics.VICTIMS.inc()
        log.info("Preempted a pod", extra={"pod": victim.key, "node": node, "for": preemptor.key})
        message = f"Preempted by pod {preemptor.metadata.uid} on node {node}"
        self._events.record(PODS, victim.metadata, "Preempted", message)
        return True
