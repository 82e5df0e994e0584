"""Carries out what PostFilter found for an unschedulable pod: preempting victims, or deallocating its claims."""

import asyncio
import logging
from functools import partial

from kubestow.api.dra import ResourceClaim
from kubestow.api.pod import Pod
from kubestow.engine.framework.interface import Deallocation, Nomination
from kubestow.engine.plugins.preemption import displaced, is_being_preempted
from kubestow.engine.scheduling.cycle import ScheduleResult
from kubestow.kube.errors import KubeError, NotFound
from kubestow.kube.events import Recorder, timestamp
from kubestow.kube.resources import PODS
from kubestow.scheduler import metrics
from kubestow.scheduler.live_cluster import LiveCluster
from kubestow.scheduler.standalone.claims import deallocate

log = logging.getLogger(__name__)


class Preemptor:
    def __init__(self, cluster: LiveCluster, events: Recorder) -> None:
        self._cluster, self._events = cluster, events
        self._victims: dict[str, list[Pod]] = {}
        """By the UID of the pod that waits for them. The watch may not show yet that they are terminating."""

    def post_filter(self, result: ScheduleResult) -> str:
        """Runs on the worker thread. Returns the pod's nominated node, if it now has one."""
        cluster, pod = self._cluster, result.pod.pod
        nominated = pod.status.nominated_node_name
        if self._is_deleting_victims(pod):
            return nominated
        match result.post_filter():
            case Deallocation(claims):
                stored = [claim for claim in claims if not cluster.cache.is_claim_assumed(claim.key)]
                cluster.defer_spawn(partial(self._deallocate, stored, pod))
            case Nomination(nominated, victims):
                for other in displaced(result.pod, nominated, cluster.snapshot):
                    cluster.cache.nominate(other.pod, "")
                cluster.cache.nominate(pod, nominated)
                pods = self._victims[pod.metadata.uid] = [each.pod for each in victims]
                cluster.defer_spawn(partial(self._preempt, pod, nominated, pods))
            case None if nominated and result.loses_nomination():
                cluster.cache.nominate(pod, nominated := "")
        return nominated

    def discard(self, uid: str) -> None:
        self._victims.pop(uid, None)

    def _is_deleting_victims(self, pod: Pod) -> bool:
        stored = (self._cluster.stored(each.key, each.metadata.uid) for each in self._victims.get(pod.metadata.uid, ()))
        return any(each and not each.terminating and not each.finished for each in stored)

    async def _deallocate(self, claims: list[ResourceClaim], pod: Pod) -> None:
        for claim in claims:
            try:
                await deallocate(self._cluster, claim, pod)
            except KubeError as error:
                log.warning("Cannot deallocate a claim", extra={"claim": claim.key, "error": str(error)})

    async def _preempt(self, pod: Pod, node: str, victims: list[Pod]) -> None:
        if not all(await asyncio.gather(*(self._delete(each, pod, node) for each in victims))):
            self.discard(pod.metadata.uid)

    async def _delete(self, victim: Pod, preemptor: Pod, node: str) -> bool:
        client, uid = self._cluster.client, victim.metadata.uid
        if not self._cluster.is_leader():
            return False
        if is_being_preempted(victim):
            return True
        scheduler = preemptor.spec.scheduler_name
        condition = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}
        condition |= {"message": f"{scheduler}: preempting to accommodate a higher priority pod"}
        body = {"metadata": {"uid": uid}, "status": {"conditions": [condition | {"lastTransitionTime": timestamp()}]}}
        try:
            await client.patch(
                PODS, victim.name, body, namespace=victim.namespace, subresource="status", type="strategic"
            )
            await client.delete(PODS, victim.name, namespace=victim.namespace, uid=uid)
        except NotFound:
            return True
        except KubeError as error:
            log.warning("Cannot preempt a pod", extra={"pod": victim.key, "error": str(error)})
            return False
        metrics.VICTIMS.inc()
        log.info("Preempted a pod", extra={"pod": victim.key, "node": node, "for": preemptor.key})
        message = f"Preempted by pod {preemptor.metadata.uid} on node {node}"
        self._events.record(PODS, victim.metadata, "Preempted", message)
        return True
