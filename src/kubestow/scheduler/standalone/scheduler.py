"""`kubestow scheduler`: takes pods from a queue, decides one at a time, and binds many at once."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NoReturn

from kubestow.api import kinds
from kubestow.api.kind import ReadBy
from kubestow.api.pod import Pod
from kubestow.engine.dra.binding_conditions import failed_conditions, unmet_conditions
from kubestow.engine.framework.filter_result import FilterResult
from kubestow.engine.framework.interface import Unschedulable
from kubestow.engine.scheduling.cycle import Outcome, ScheduleResult, SchedulingCycle
from kubestow.engine.scheduling.handle import Handle
from kubestow.engine.scheduling.placer import fit_error
from kubestow.engine.snapshot import PodInfo
from kubestow.engine.snapshot.claims import is_extended_resource_claim
from kubestow.engine.snapshot.volumes import claims_of
from kubestow.kube.client import Client
from kubestow.kube.errors import KubeError
from kubestow.kube.events import Recorder
from kubestow.kube.leader import Election
from kubestow.kube.login import Login
from kubestow.kube.probes import Probes
from kubestow.kube.resources import PODS
from kubestow.kube.waiting import within
from kubestow.live import Change
from kubestow.live.assume_cache import Reservation
from kubestow.live.node_topology import TopologyRules
from kubestow.live.scheduler_cache import ClusterEvent
from kubestow.live.topology_cache import ADMISSION_UNCONFIRMED
from kubestow.manifests.registry import read_by
from kubestow.scheduler import metrics
from kubestow.scheduler.binder import bind
from kubestow.scheduler.live_cluster import EventHandler, LiveCluster
from kubestow.scheduler.standalone.binding_conditions import wait_for_devices
from kubestow.scheduler.standalone.claims import release_claim, reserve_claim
from kubestow.scheduler.standalone.conditions import Conditions, Waiting
from kubestow.scheduler.standalone.preemption import Preemptor
from kubestow.scheduler.standalone.queue import QueuedPod, SchedulingQueue
from kubestow.scheduler.standalone.volumes import bind_volumes

log = logging.getLogger(__name__)

MAX_BINDS = 48
BATCH_SECONDS = 0.02
QUIET_WAIT_SECONDS = 5.0
"""A shorter wait for a topology report is routine, and is not written into the pod's status."""
_STUCK_SECONDS = 120
_CYCLE = metrics.DECIDING.labels("cycle")


async def run(
    probes: Probes, *, login: Login, handle: Handle, rules: TopologyRules, lease: str | None, namespace: str
) -> None:
    async with Client(login, name="kubestow-scheduler") as client:
        election = Election(client, lease, namespace or client.namespace) if lease else None

        def is_leader() -> bool:
            return not election or election.leading

        cluster = LiveCluster(client, handle, read_by(ReadBy.SCHEDULER), rules, is_leader)
        probes.ready_when("cluster", lambda: cluster.ready or not is_leader())
        # The cluster is listed only once the lease is ours, so that the list has all that the last leader did.
        await (election.run(lambda: Scheduler(cluster).run(probes)) if election else Scheduler(cluster).run(probes))


class Scheduler(EventHandler):
    def __init__(self, cluster: LiveCluster) -> None:
        self._cluster = cluster
        self._queue = SchedulingQueue()
        self._events = Recorder(cluster.client, next(iter(cluster.handle.frameworks)), writers=MAX_BINDS)
        self._conditions = Conditions(cluster)
        self._preemptor = Preemptor(cluster, self._events)
        self._woken = asyncio.Event()
        self._binds = 0
        self._cycle = SchedulingCycle(cluster.handle, pre_filter=self._awaited_claim, permit=cluster.permit)
        metrics.WAITING.set_function(lambda: len(self._queue))

    async def run(self, probes: Probes) -> None:
        async with self._cluster.following(self):
            self._cluster.spawn(self._events.run())
            self._cluster.spawn(self._conditions.run())
            await self._serve(probes.watchdog("scheduling", _STUCK_SECONDS))

    async def _serve(self, beat: Callable[[], None]) -> NoReturn:
        cluster = self._cluster
        while True:
            beat()
            async with cluster.lock:
                await cluster.catch_up()
                self._woken.clear()
                self._queue.requeue(cluster.cache.take_events())
                if (pause := self._pause()) <= 0:
                    await cluster.lock.to_thread(self._schedule_some, MAX_BINDS - self._binds)
            if pause > 0:
                await within(pause, self._woken.wait())

    def _pause(self) -> float:
        """How long there is nothing to do, unless something happens."""
        if self._binds >= MAX_BINDS or not self._cluster.ready:
            return 1.0
        return min(1.0, self._queue.next_due - time.monotonic())

    # Hearing of changes, with the lock held.

    def on_change(self, changes: list[Change]) -> None:
        for kind, old, new in changes:
            if kind is not kinds.POD:
                continue
            if isinstance(new, Pod) and self._is_ours(new):
                if not isinstance(old, Pod) or self._inputs(old) != self._inputs(new):
                    self._enqueue(new)
            elif old and isinstance(old, Pod) and not old.spec.node_name:
                for discard in (self._queue.remove, self._conditions.discard, self._preemptor.discard):
                    discard(old.metadata.uid)
        self._woken.set()

    def on_expiry(self, pod: Pod) -> None:
        self._queue.retry(pod.metadata.uid, time.monotonic())

    def _enqueue(self, pod: Pod) -> None:
        self._queue.add(pod)
        for plugin in self._cluster.handle.frameworks[pod.spec.scheduler_name].plugins:
            for reason, message in plugin.warning_events(pod):
                self._events.record(PODS, pod.metadata, reason, message, warning=True)

    def _inputs(self, pod: Pod) -> object:
        """What a cycle reads of the pod."""
        annotations = pod.annotation_values(self._cluster.handle.annotations)
        return pod.spec, pod.labels, pod.status.resource_claim_statuses, annotations

    def _is_ours(self, pod: Pod) -> bool:
        waiting = not (pod.spec.node_name or pod.terminating or pod.finished)
        return waiting and pod.spec.scheduler_name in self._cluster.handle.frameworks

    # The scheduling cycle, on the worker thread.

    def _schedule_some(self, max_binds: int) -> None:
        began = now = time.monotonic()
        while now - began < BATCH_SECONDS and max_binds:
            self._queue.requeue(self._cluster.cache.take_events())
            if not (entry := self._queue.pop(now)):
                return
            try:
                outcome = self._schedule_one(entry, now)
            except Exception:  # one strange pod must not stop all others
                log.exception("Cannot schedule a pod", extra={"pod": entry.key})
                self._queue.retry(entry.uid, now)
                outcome = Outcome.ERROR
            before, now = now, time.monotonic()
            metrics.ATTEMPTS.labels(outcome.value).inc()
            _CYCLE.observe(now - before)
            max_binds -= outcome is Outcome.SCHEDULED

    def _schedule_one(self, entry: QueuedPod, now: float) -> Outcome:
        cluster = self._cluster
        pod = cluster.cache.pending(cluster.pods[entry.key])
        [result] = self._cycle.schedule([pod])
        if result.assignment:
            cluster.lock.defer(self._start_binding, pod.pod, result.assignment.node, cluster.cache.assume(result))
        elif result.outcome is Outcome.GATED:
            self._queue.add_waiting(entry, ClusterEvent.NONE, now, 3600)
        elif result.outcome is Outcome.NOT_PERMITTED:
            self._wait_for_topology(entry, result.filtered, now)
        elif result.outcome is Outcome.UNSCHEDULABLE:
            self._unschedulable(entry, result, now)
        else:
            cluster.lock.defer(self._failed, pod.pod, result.message)
        return result.outcome

    def _awaited_claim(self, pod: PodInfo) -> str | None:
        """The engine would go ahead with the claims that controllers are about to make. A real bind cannot."""
        made = {each.name for each in pod.pod.status.resource_claim_statuses}
        for reference in pod.spec.resource_claims:
            if reference.resource_claim_template_name and reference.name not in made:
                return f'the ResourceClaim for "{reference.name}" is not created yet'
        for _, claim in claims_of(pod.pod, self._cluster.snapshot.cluster):
            if claim and not claim.metadata.uid:
                return f'waiting for ephemeral volume controller to create the persistentvolumeclaim "{claim.name}"'
        return None

    def _wait_for_topology(self, entry: QueuedPod, filtered: FilterResult, now: float) -> None:
        if entry.waiting_since is None:
            entry.waiting_since = now
        long = now - entry.waiting_since >= QUIET_WAIT_SECONDS
        if long:
            reason = f"{filtered.feasible.sum()} {ADMISSION_UNCONFIRMED}"
            message = f"0/{len(filtered.snapshot.rows)} nodes are available: {reason}."
            waiting = Waiting("WaitingForTopology", message, filtered.pod.pod.status.nominated_node_name)
            self._cluster.lock.defer(self._report, filtered.pod.pod, waiting)
        self._queue.add_waiting(entry, _queueing_hints(filtered.pod), now, 60 if long else QUIET_WAIT_SECONDS)

    def _unschedulable(self, entry: QueuedPod, result: ScheduleResult, now: float) -> None:
        error, entry.waiting_since = fit_error(result.filtered, diagnose=False), None
        waiting = Waiting("Unschedulable", error.message, self._preemptor.post_filter(result))
        self._cluster.lock.defer(self._report, result.pod.pod, waiting)
        events = _queueing_hints(result.pod) | (
            ClusterEvent.ASSIGNED_POD if error.may_pass_later else ClusterEvent.NONE
        )
        self._queue.add_unschedulable(entry, events, now)

    # The binding cycle, on the event loop.

    def _start_binding(self, pod: Pod, node: str, reservation: Reservation) -> None:
        self._conditions.discard(pod.metadata.uid)
        self._binds += 1
        self._cluster.spawn(self._bind(pod, node, reservation))

    async def _bind(self, pod: Pod, node: str, reservation: Reservation) -> None:
        cluster = self._cluster
        try:
            await self._pre_bind(pod, node, reservation)
            await bind(cluster, pod, node)
        except (Unschedulable, KubeError) as error:
            async with cluster.lock:
                self._failed(pod, str(error))
        else:
            self._events.record(PODS, pod.metadata, "Scheduled", f"Successfully assigned {pod.key} to {node}")
        finally:
            self._binds -= 1
            self._woken.set()

    async def _pre_bind(self, pod: Pod, node: str, reservation: Reservation) -> None:
        cluster = self._cluster
        try:
            if reservation.volume_claims:
                with self._waiting():
                    await bind_volumes(cluster, pod, node, reservation.volume_claims)
            written = [await reserve_claim(cluster, claim, pod) for claim in reservation.claims]
            if conditional := [each for each in written if unmet_conditions(each) or failed_conditions(each)]:
                message = f"waiting for binding conditions for device on node {node}"
                self._events.record(PODS, pod.metadata, "BindingConditionsPending", message)
                with self._waiting():
                    await wait_for_devices(cluster, pod, conditional)
        except (Unschedulable, KubeError):
            await self._release(pod, reservation)
            raise

    @contextmanager
    def _waiting(self) -> Iterator[None]:
        """Provisioning a volume or preparing a device takes minutes, and other pods must not wait for it."""
        self._binds -= 1
        self._woken.set()
        try:
            yield
        finally:
            self._binds += 1

    async def _release(self, pod: Pod, reservation: Reservation) -> None:
        """A claim that cannot be released now is found by the pod's next cycle."""
        cluster, deleted = self._cluster, []
        stored = cluster.stored(pod.key, pod.metadata.uid)
        for claim in reservation.claims if cluster.is_leader() and not (stored and stored.spec.node_name) else ():
            try:
                await release_claim(cluster, claim, pod)
                deleted += [claim.key] if is_extended_resource_claim(claim, pod) else []
            except KubeError as error:
                log.warning("Cannot release a claim", extra={"claim": claim.key, "error": str(error)})
        async with cluster.lock:
            for key in deleted:
                cluster.cache.assume_cache.discard(kinds.RESOURCE_CLAIM, key)
        await cluster.forget(pod.metadata.uid)

    def _failed(self, pod: Pod, error: str) -> None:
        cluster, uid = self._cluster, pod.metadata.uid
        if (stored := cluster.stored(pod.key, uid)) and self._is_ours(stored):
            log.info("Cannot bind a pod", extra={"pod": pod.key, "error": error})
            if not cluster.cache.assumed_pod(uid):
                self._report(pod, Waiting("SchedulerError", error, pod.status.nominated_node_name))
                self._queue.retry(uid, time.monotonic())

    def _report(self, pod: Pod, waiting: Waiting) -> None:
        self._conditions.set(pod, waiting)
        self._events.record(PODS, pod.metadata, "FailedScheduling", waiting.message, warning=True)


def _queueing_hints(pod: PodInfo) -> ClusterEvent:
    needs = {
        ClusterEvent.TOPOLOGY: pod.resources.pod_request,
        ClusterEvent.DEVICES: pod.spec.resource_claims or any("/" in name for name in pod.resources.requests),
        ClusterEvent.STORAGE: pod.spec.volumes,
    }
    return ClusterEvent(sum(events.value for events, needed in needs.items() if needed)) | ClusterEvent.NODE_RESOURCES
