"""What is done for a pod that fits nowhere: preempting others, and freeing its own claims to go elsewhere."""

import asyncio
import logging
from functools import partial

from kubestow.api.dra import ResourceClaim
from kubestow.api.pod import Pod
from kubestow.engine.framework.filter_result import FilterResult
from kubestow.engine.framework.runtime import Framework
from kubestow.engine.plugins.dynamic_resources import DynamicResources
from kubestow.engine.plugins.preemption import displaced, is_being_preempted, loses_nomination
from kubestow.engine.snapshot import claims
from kubestow.kube.errors import KubeError, NotFound
from kubestow.kube.events import Recorder, timestamp
from kubestow.kube.resources import PODS
from kubestow.scheduler import metrics
from kubestow.scheduler.binder import Binder
from kubestow.scheduler.standalone.claims import deallocate

log = logging.getLogger(__name__)


class Preemptor:
    def __init__(self, core: Binder, events: Recorder) -> None:
        self._core, self._events = core, events
        self._victims: dict[str, list[Pod]] = {}
        """By the UID of the pod that waits for them. The watch may not show yet that they are leaving."""

    def help(self, verdict: FilterResult, framework: Framework) -> str:
        """Runs aside. Returns the pod's nominated node, if it now has one."""
        core, pod = self._core, verdict.pod.pod
        uid, nominated = pod.metadata.uid, pod.status.nominated_node_name
        if stranded := self._stranded_claims(verdict):
            core.spawn_afterwards(partial(self._deallocate, stranded))
            return nominated
        stored = (core.stored(each.key, each.metadata.uid) for each in self._victims.get(uid, ()))
        if any(each and not each.terminating and not each.finished for each in stored):
            return nominated
        if not (nomination := framework.post_filter(verdict)):
            if nominated and loses_nomination(verdict, framework):
                core.mirror.nominate(pod, nominated := "")
            return nominated
        for rival in displaced(verdict.pod, nomination.node, core.snapshot):
            core.mirror.nominate(rival.pod, "")
        core.mirror.nominate(pod, nomination.node)
        victims = self._victims[uid] = [each.pod for each in nomination.victims]
        core.spawn_afterwards(partial(self._preempt, pod, nomination.node, victims))
        return nomination.node

    def discard(self, uid: str) -> None:
        self._victims.pop(uid, None)

    def _stranded_claims(self, verdict: FilterResult) -> list[ResourceClaim]:
        """Allocated claims that tie the pod to nodes that will not have it, and that no other pod uses."""
        if not any(each.check and each.check.plugin == DynamicResources.name for each in verdict.rejections):
            return []
        return [
            claim
            for claim in verdict.pod.claims
            if claim.status.allocation
            and claim.status.allocation.node_selector
            and not claims.released(claim, verdict.pod.pod).status.allocation
            and not self._core.mirror.assume_cache.is_open("ResourceClaim", claim.key)
        ]

    async def _deallocate(self, stranded: list[ResourceClaim]) -> None:
        for claim in stranded:
            try:
                await deallocate(self._core, claim)
            except KubeError as error:
                log.warning("Cannot deallocate a claim", extra={"claim": claim.key, "error": str(error)})

    async def _preempt(self, pod: Pod, node: str, victims: list[Pod]) -> None:
        if not all(await asyncio.gather(*(self._delete(each, pod, node) for each in victims))):
            self.discard(pod.metadata.uid)

    async def _delete(self, victim: Pod, preemptor: Pod, node: str) -> bool:
        client, uid = self._core.client, victim.metadata.uid
        if not self._core.may_act():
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
