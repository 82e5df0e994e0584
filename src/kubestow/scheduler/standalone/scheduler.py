"""`kubestow scheduler`: takes pods from a queue, decides one at a time, and binds many at once."""

import asyncio
import logging
import time
from collections.abc import Callable
from functools import partial
from typing import NoReturn

from kubestow.api import kinds
from kubestow.api.gangs.annotations import LEVEL_ANNOTATIONS
from kubestow.api.kind import ReadBy
from kubestow.api.pod import Pod
from kubestow.engine.framework.filter_result import FilterResult
from kubestow.engine.scheduling.cycle import Outcome, ScheduleResult, SchedulingCycle
from kubestow.engine.scheduling.handle import Handle
from kubestow.engine.scheduling.placer import fit_error
from kubestow.engine.snapshot import PodInfo
from kubestow.engine.snapshot.volumes import claims_of
from kubestow.kube.client import Client
from kubestow.kube.events import Recorder
from kubestow.kube.leader import Election
from kubestow.kube.login import Login
from kubestow.kube.probes import Probes
from kubestow.kube.resources import PODS
from kubestow.kube.waiting import within
from kubestow.live import Change
from kubestow.live.assume_cache import AssumedPod
from kubestow.live.node_topology import TopologyRules
from kubestow.live.scheduler_cache import ClusterEvent
from kubestow.live.topology_cache import ADMISSION_UNCONFIRMED
from kubestow.manifests.registry import read_by
from kubestow.scheduler import metrics
from kubestow.scheduler.live_cluster import EventHandler, LiveCluster
from kubestow.scheduler.standalone.binding import MAX_BINDS, BindingCycle
from kubestow.scheduler.standalone.conditions import QUIET_WAIT_SECONDS, Conditions, Waiting
from kubestow.scheduler.standalone.gangs.decision import GangDecider, GangRules
from kubestow.scheduler.standalone.gangs.reserved_nodes import OpenNodes
from kubestow.scheduler.standalone.gangs.scheduler import GangScheduler
from kubestow.scheduler.standalone.preemption import Preemptor
from kubestow.scheduler.standalone.queue import QueuedPod, SchedulingQueue, queueing_hints

log = logging.getLogger(__name__)

BATCH_SECONDS = 0.02
_STUCK_SECONDS = 120
_KUEUE_POD_SET = "kueue.x-k8s.io/podset"
_CYCLE = metrics.DECIDING.labels("cycle")


async def run(
    probes: Probes,
    *,
    login: Login,
    handle: Handle,
    rules: TopologyRules,
    gang_rules: GangRules,
    lease: str | None,
    namespace: str,
) -> None:
    async with Client(login, name="kubestow-scheduler") as client:
        election = Election(client, lease, namespace or client.namespace) if lease else None

        def is_leader() -> bool:
            return not election or election.leading

        cluster = LiveCluster(client, handle, read_by(ReadBy.SCHEDULER), rules, is_leader)
        probes.ready_when("cluster", lambda: cluster.ready or not is_leader())
        # The cluster is listed only once the lease is ours, so that the list has all that the last leader did.
        lead = partial(Scheduler(cluster, gang_rules).run, probes)
        await (election.run(lead) if election else lead())


class Scheduler(EventHandler):
    def __init__(self, cluster: LiveCluster, gang_rules: GangRules) -> None:
        self._cluster = cluster
        self._queue = SchedulingQueue()
        self._events = Recorder(cluster.client, next(iter(cluster.handle.frameworks)), writers=MAX_BINDS)
        self._conditions = Conditions(cluster)
        self._preemptor = Preemptor(cluster, self._events)
        self._woken = asyncio.Event()
        self._binding = BindingCycle(cluster, self._events, self._failed, self._woken)
        decider = GangDecider(cluster.cache, cluster.handle, gang_rules, self._awaited_claim)
        self._members, self._reserved = decider.members, decider.reserved
        self._gangs = GangScheduler(
            cluster, decider, self._queue, self._binding, self._preemptor, self._conditions, self._events
        )
        self._cycle = SchedulingCycle(cluster.handle, pre_filter=self._awaited_claim, permit=cluster.permit)
        metrics.WAITING.set_function(lambda: len(self._queue))

    async def run(self, probes: Probes) -> None:
        async with self._cluster.following(self):
            self._cluster.spawn(self._events.run())
            self._cluster.spawn(self._conditions.run())
            self._cluster.spawn(self._gangs.run())
            await self._serve(probes.watchdog("scheduling", _STUCK_SECONDS))

    async def _serve(self, beat: Callable[[], None]) -> NoReturn:
        cluster = self._cluster
        while True:
            beat()
            async with cluster.lock:
                await cluster.catch_up()
                self._woken.clear()
                self._requeue()
                if (pause := self._pause()) <= 0:
                    await cluster.lock.to_thread(self._schedule_some, MAX_BINDS - self._binding.active)
            if pause > 0:
                await within(pause, self._woken.wait())

    def _requeue(self) -> None:
        reopened = ClusterEvent.NODE_RESOURCES if self._reserved.take_reopened() else ClusterEvent.NONE
        self._queue.requeue(self._cluster.cache.take_events() | reopened)

    def _pause(self) -> float:
        """How long there is nothing to do, unless something happens."""
        if self._binding.active >= MAX_BINDS or not self._cluster.ready:
            return 1.0
        return min(1.0, self._queue.next_due - time.monotonic())

    # Hearing of changes, with the lock held.

    def on_change(self, changes: list[Change]) -> None:
        incomplete = self._gangs.observe(changes)
        for kind, old, new in changes:
            if kind is not kinds.POD:
                continue
            if isinstance(new, Pod) and self._is_ours(new):
                if not isinstance(old, Pod) or self._inputs(old) != self._inputs(new):
                    self._enqueue(new, first=bool(incomplete) and self._members.name_of(new) in incomplete)
            elif old and isinstance(old, Pod) and not old.spec.node_name:
                for discard in (self._queue.remove, self._conditions.discard, self._preemptor.discard):
                    discard(old.metadata.uid)
        self._woken.set()

    def on_expiry(self, pod: Pod) -> None:
        self._queue.retry(pod.metadata.uid, time.monotonic())

    def _enqueue(self, pod: Pod, *, first: bool) -> None:
        self._queue.add(pod, first=first)
        asks_for_topology = not LEVEL_ANNOTATIONS.isdisjoint(pod.metadata.annotations)
        if asks_for_topology and not (self._members.name_of(pod) or _KUEUE_POD_SET in pod.labels):
            message = "The pod is in no group and no queue, so its topology annotations have no effect"
            self._events.record(PODS, pod.metadata, "TopologyIgnored", message, warning=True)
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
            self._requeue()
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
        cluster, stored = self._cluster, self._cluster.pods[entry.key]
        if (name := self._members.name_of(stored)) and (gang := self._members.gang(name)):
            return self._gangs.schedule(gang)
        pod = cluster.cache.pending(stored)
        open_nodes = self._reserved.open_to([pod])
        [result] = self._cycle.schedule([pod], open_nodes.mask)
        if result.assignment:
            assumed = AssumedPod(pod.pod, result.assignment.node, cluster.cache.assume(result))
            cluster.lock.defer(self._start_binding, assumed)
        elif result.outcome is Outcome.GATED:
            self._queue.add_waiting(entry, ClusterEvent.NONE, now, 3600)
        elif result.outcome is Outcome.NOT_PERMITTED:
            self._wait_for_topology(entry, result.filtered, now)
        elif result.outcome is Outcome.UNSCHEDULABLE:
            self._unschedulable(entry, result, open_nodes, now)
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
        self._queue.add_waiting(entry, queueing_hints(filtered.pod), now, 60 if long else QUIET_WAIT_SECONDS)

    def _unschedulable(self, entry: QueuedPod, result: ScheduleResult, open_nodes: OpenNodes, now: float) -> None:
        if open_nodes.mask is not None:
            result.filtered = self._cycle.filter(result.pod, open_nodes.mask)
        error, entry.waiting_since = fit_error(result.filtered, diagnose=False), None
        message = "no node is available." if open_nodes.is_empty(self._cluster.snapshot) else error.message
        waiting = Waiting("Unschedulable", message + open_nodes.note, self._preemptor.post_filter(result))
        self._cluster.lock.defer(self._report, result.pod.pod, waiting)
        events = queueing_hints(result.pod) | (ClusterEvent.ASSIGNED_POD if error.may_pass_later else ClusterEvent.NONE)
        self._queue.add_unschedulable(entry, events, now)

    # On the event loop.

    def _start_binding(self, assumed: AssumedPod) -> None:
        self._conditions.discard(assumed.pod.metadata.uid)
        self._binding.start(assumed)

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
