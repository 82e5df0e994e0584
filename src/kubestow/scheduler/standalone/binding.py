"""The binding cycle, on the event loop: an assumed pod's volumes and claims, and then its Binding."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager

from kubestow.api import kinds
from kubestow.api.pod import Pod
from kubestow.engine.dra.binding_conditions import failed_conditions, unmet_conditions
from kubestow.engine.framework.interface import Unschedulable
from kubestow.engine.snapshot.claims import is_extended_resource_claim
from kubestow.kube.errors import KubeError
from kubestow.kube.events import Recorder
from kubestow.kube.resources import PODS
from kubestow.live.assume_cache import AssumedPod
from kubestow.scheduler.binder import bind
from kubestow.scheduler.live_cluster import LiveCluster
from kubestow.scheduler.standalone.binding_conditions import wait_for_devices
from kubestow.scheduler.standalone.claims import release_claim, reserve_claim
from kubestow.scheduler.standalone.volumes import bind_volumes

log = logging.getLogger(__name__)

MAX_BINDS = 48


class BindingCycle:
    """`failed` is called with the lock held, and `woken` is set when `active` has fallen."""

    def __init__(
        self, cluster: LiveCluster, events: Recorder, failed: Callable[[Pod, str], None], woken: asyncio.Event
    ) -> None:
        self._cluster, self._events, self._failed, self._woken = cluster, events, failed, woken
        self._slots = asyncio.Semaphore(MAX_BINDS)
        self.active = 0
        """The pods whose requests are under way or due."""

    def start(self, assumed: AssumedPod) -> None:
        self._spawn(self._bind_alone, assumed)

    def start_together(self, members: Sequence[AssumedPod]) -> None:
        """No member is bound until all have their volumes and claims, and are nominated to their nodes.

        The nominations keep the rest of the room if a bind fails, or if this process ends between two binds.
        """
        self._cluster.spawn(self._bind_together(members, [self._spawn(self._prepare_member, each) for each in members]))

    def _spawn(self, step: Callable[[AssumedPod], Awaitable[str | None]], assumed: AssumedPod) -> Awaitable[str | None]:
        async def run() -> str | None:
            try:
                async with self._slots:
                    return await step(assumed)
            finally:
                self.active -= 1
                self._woken.set()

        self.active += 1
        return self._cluster.spawn(run())

    async def _bind_alone(self, assumed: AssumedPod) -> None:
        try:
            await self._pre_bind(assumed)
        except (Unschedulable, KubeError) as error:
            await self._give_up([assumed], str(error))
        else:
            await self._bind(assumed)

    async def _bind_together(self, members: Sequence[AssumedPod], prepared: Sequence[Awaitable[str | None]]) -> None:
        cluster = self._cluster
        errors = list(filter(None, await asyncio.gather(*prepared)))
        async with cluster.lock:
            await cluster.catch_up()
            for pod, node, _ in members:
                stored = cluster.stored(pod.key, pod.metadata.uid)
                if not stored or stored.terminating or node not in cluster.snapshot.rows:
                    errors.append(f"{pod.key} or its node {node} is gone")
            for pod, node, _ in members:
                if cluster.cache.assumed_pod(pod.metadata.uid):
                    cluster.cache.nominate(pod, pod.status.nominated_node_name if errors else node)
        if errors:
            await self._give_up(members, f"no pod of the gang was bound: {errors[0]}")
            return
        for each in members:
            nominated = each.pod.replace(status=each.pod.status.replace(nominated_node_name=each.node))
            self._spawn(self._bind, each._replace(pod=nominated))

    async def _prepare_member(self, assumed: AssumedPod) -> str | None:
        """Returns what went wrong, if anything."""
        pod = assumed.pod
        body = {"metadata": {"uid": pod.metadata.uid}, "status": {"nominatedNodeName": assumed.node}}
        try:
            if not self._cluster.is_leader():
                raise KubeError("the lease has run out")
            await self._cluster.client.patch(PODS, pod.name, body, namespace=pod.namespace, subresource="status")
            await self._pre_bind(assumed)
        except (Unschedulable, KubeError) as error:
            return f"{pod.key}: {error}"
        return None

    async def _bind(self, assumed: AssumedPod) -> None:
        pod, node, _ = assumed
        try:
            await bind(self._cluster, pod, node)
        except KubeError as error:
            async with self._cluster.lock:
                self._failed(pod, str(error))
        else:
            self._events.record(PODS, pod.metadata, "Scheduled", f"Successfully assigned {pod.key} to {node}")

    async def _pre_bind(self, assumed: AssumedPod) -> None:
        cluster, (pod, node, reservation) = self._cluster, assumed
        if reservation.volume_claims:
            async with self._waiting():
                await bind_volumes(cluster, pod, node, reservation.volume_claims)
        written = [await reserve_claim(cluster, claim, pod) for claim in reservation.claims]
        if conditional := [each for each in written if unmet_conditions(each) or failed_conditions(each)]:
            message = f"waiting for binding conditions for device on node {node}"
            self._events.record(PODS, pod.metadata, "BindingConditionsPending", message)
            async with self._waiting():
                await wait_for_devices(cluster, pod, conditional)

    @asynccontextmanager
    async def _waiting(self) -> AsyncIterator[None]:
        """Provisioning a volume or preparing a device takes minutes, and other pods must not wait for it."""
        self.active -= 1
        self._slots.release()
        self._woken.set()
        try:
            yield
        finally:
            self.active += 1
            await self._slots.acquire()

    async def _give_up(self, pods: Sequence[AssumedPod], error: str) -> None:
        """The pods are forgotten all at once, so that no cycle takes some of a gang for its running members."""
        cluster = self._cluster
        deleted = [key for each in pods for key in await self._release_claims(each)]
        async with cluster.lock:
            for key in deleted:
                cluster.cache.assume_cache.discard(kinds.RESOURCE_CLAIM, key)
            for each in pods:
                cluster.cache.forget(each.pod.metadata.uid)
            for each in pods:
                self._failed(each.pod, error)
        self._woken.set()

    async def _release_claims(self, assumed: AssumedPod) -> list[str]:
        """Returns the keys of those that are deleted. One that cannot be released now is found by the next cycle."""
        cluster, pod, deleted = self._cluster, assumed.pod, []
        stored = cluster.stored(pod.key, pod.metadata.uid)
        is_ours = cluster.is_leader() and not (stored and stored.spec.node_name)
        for claim in assumed.reservation.claims if is_ours else ():
            try:
                await release_claim(cluster, claim, pod)
                deleted += [claim.key] if is_extended_resource_claim(claim, pod) else []
            except KubeError as error:
                log.warning("Cannot release a claim", extra={"claim": claim.key, "error": str(error)})
        return deleted
