"""`kubestow scheduler`: takes pods from a queue, decides one at a time, and binds many at once."""

import asyncio
import logging
import time
from collections.abc import Callable
from typing import NoReturn

import numpy as np

from kubestow.api import crane
from kubestow.api.pod import Pod
from kubestow.engine.framework.filter_result import FilterResult
from kubestow.engine.framework.interface import PluginFailure, Unschedulable
from kubestow.engine.framework.runtime import Framework
from kubestow.engine.scheduling.handle import Handle
from kubestow.engine.scheduling.placer import fit_error
from kubestow.engine.snapshot import PodInfo
from kubestow.engine.snapshot.volumes import claims_of
from kubestow.kube.client import Client
from kubestow.kube.errors import KubeError
from kubestow.kube.events import Recorder
from kubestow.kube.leader import Election
from kubestow.kube.login import Login
from kubestow.kube.probes import Probes
from kubestow.kube.resources import PODS
from kubestow.kube.waiting import within
from kubestow.live import SCHEDULING_KINDS, Change
from kubestow.live.assume_cache import Reservation
from kubestow.live.node_topology import TopologyRules
from kubestow.live.scheduler_cache import ClusterEvent
from kubestow.live.topology_cache import HELD
from kubestow.scheduler import metrics
from kubestow.scheduler.binder import Binder
from kubestow.scheduler.standalone.claims import reserve_claim
from kubestow.scheduler.standalone.conditions import Conditions, Waiting
from kubestow.scheduler.standalone.preemption import Preemptor
from kubestow.scheduler.standalone.queue import QueuedPod, SchedulingQueue
from kubestow.scheduler.standalone.volumes import bind_volumes

log = logging.getLogger(__name__)

MOST_BINDS = 48
BATCH_SECONDS = 0.02
QUIET_HOLD_SECONDS = 5.0
"""A hold shorter than this is routine, and is not written into the pod."""
_STUCK_SECONDS = 120
_CYCLE = metrics.DECIDING.labels("cycle")


async def run(
    probes: Probes, *, login: Login, handle: Handle, rules: TopologyRules, lease: str | None, namespace: str
) -> None:
    async with Client(login, name="kubestow-scheduler") as client:
        core = Binder(client, handle, SCHEDULING_KINDS, rules)
        if not lease:
            probes.ready_when("cluster", lambda: core.ready)
            await Scheduler(core).run(probes)
            return
        # The cluster is listed only once the lease is ours, so that the list has all that the last leader did.
        election = Election(client, lease, namespace or client.namespace)
        core.may_act = lambda: election.leading
        probes.ready_when("cluster", lambda: core.ready or not election.leading)
        await election.run(lambda: Scheduler(core).run(probes))


class Scheduler:
    def __init__(self, core: Binder) -> None:
        self._core = core
        self._queue = SchedulingQueue()
        self._events = Recorder(core.client, next(iter(core.handle.frameworks)), writers=MOST_BINDS)
        self._conditions = Conditions(core)
        self._room = Preemptor(core, self._events)
        self._woken = asyncio.Event()
        self._binds = 0
        core.on_change = self._changed
        core.on_expiry = lambda pod: self._queue.retry(pod.metadata.uid, time.monotonic())
        metrics.WAITING.set_function(lambda: len(self._queue))

    async def run(self, probes: Probes) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._events.run())
            tasks.create_task(self._conditions.run())
            await self._core.start(tasks)
            await self._serve(probes.watchdog("scheduling", _STUCK_SECONDS))

    async def _serve(self, beat: Callable[[], None]) -> NoReturn:
        core = self._core
        while True:
            beat()
            async with core.writer.turn:
                await core.catch_up()
                self._woken.clear()
                self._queue.wake(core.mirror.take_events())
                if (pause := self._pause()) <= 0:
                    await core.writer.to_thread(self._decide_some, MOST_BINDS - self._binds)
            if pause > 0:
                await within(pause, self._woken.wait())

    def _pause(self) -> float:
        """How long there is nothing to do, unless something happens."""
        if self._binds >= MOST_BINDS or not self._core.ready:
            return 1.0
        return min(1.0, self._queue.next_due - time.monotonic())

    def _changed(self, changes: list[Change]) -> None:
        for kind, old, new in changes:
            if kind != "Pod":
                continue
            if isinstance(new, Pod) and self._is_ours(new):
                if not isinstance(old, Pod) or _asks(old) != _asks(new):
                    self._queue.add(new)
                    for fault in crane.invalid_annotations(new) if self._core.cpu_policies else ():
                        self._events.record(PODS, new.metadata, crane.INVALID_REASON, fault, warning=True)
            elif old and isinstance(old, Pod) and not old.spec.node_name:
                for keeper in (self._queue.remove, self._conditions.discard, self._room.discard):
                    keeper(old.metadata.uid)
        self._woken.set()

    def _is_ours(self, pod: Pod) -> bool:
        waiting = not (pod.spec.node_name or pod.terminating or pod.finished)
        return waiting and pod.spec.scheduler_name in self._core.handle.frameworks

    # Deciding, which runs aside.

    def _decide_some(self, most_binds: int) -> None:
        began = now = time.monotonic()
        while now - began < BATCH_SECONDS and most_binds:
            self._queue.wake(self._core.mirror.take_events())
            if not (entry := self._queue.pop(now)):
                return
            try:
                result = self._decide(entry, now)
            except Exception:  # one strange pod must not stop all others
                log.exception("Cannot schedule a pod", extra={"pod": entry.key})
                self._queue.retry(entry.uid, now)
                result = "error"
            before, now = now, time.monotonic()
            metrics.ATTEMPTS.labels(result).inc()
            _CYCLE.observe(now - before)
            most_binds -= result == "placed"

    def _decide(self, entry: QueuedPod, now: float) -> str:
        core = self._core
        pod = core.mirror.pending(core.pods[entry.key])
        framework = core.handle.framework(pod)
        if framework.gate(pod):
            self._queue.hold(entry, ClusterEvent.NONE, now, 3600)
            return "gated"
        if reason := self._awaited_claim(pod):
            verdict = FilterResult.stopped(pod, core.snapshot, reason)
        else:
            verdict = framework.filter(pod, core.snapshot)
        if (row := framework.choose(verdict)) is None:
            return self._fits_nowhere(entry, verdict, framework, now)
        if not core.topology_cache.cleared(pod, np.array([row]))[0]:
            cleared = verdict.feasible.copy()
            cleared[verdict.feasible] = core.topology_cache.cleared(pod, verdict.feasible.nonzero()[0])
            if (row := framework.choose(verdict, cleared)) is None:
                return self._hold(entry, verdict, now)
        node = core.snapshot.at(row).name
        try:
            reservation = core.mirror.assume(pod, node, framework)
        except (Unschedulable, PluginFailure) as error:
            core.writer.afterwards(self._failed, pod.pod, error)
            return "error"
        core.writer.afterwards(self._start_binding, pod.pod, node, reservation)
        return "placed"

    def _awaited_claim(self, pod: PodInfo) -> str | None:
        """The engine would go ahead with the claims that controllers are about to make. A real bind cannot."""
        made = {each.name for each in pod.pod.status.resource_claim_statuses}
        for reference in pod.spec.resource_claims:
            if reference.resource_claim_template_name and reference.name not in made:
                return f'the ResourceClaim for "{reference.name}" is not created yet'
        for _, claim in claims_of(pod.pod, self._core.snapshot.cluster):
            if claim and not claim.metadata.uid:
                return f'waiting for ephemeral volume controller to create the persistentvolumeclaim "{claim.name}"'
        return None

    def _hold(self, entry: QueuedPod, verdict: FilterResult, now: float) -> str:
        if entry.held_since is None:
            entry.held_since = now
        long = now - entry.held_since >= QUIET_HOLD_SECONDS
        if long:
            message = f"0/{len(verdict.snapshot.rows)} nodes are available: {verdict.feasible.sum()} {HELD}."
            waiting = Waiting("WaitingForTopology", message, verdict.pod.pod.status.nominated_node_name)
            self._core.writer.afterwards(self._tell, verdict.pod.pod, waiting)
        self._queue.hold(entry, _may_help(verdict.pod), now, 60 if long else QUIET_HOLD_SECONDS)
        return "held"

    def _fits_nowhere(self, entry: QueuedPod, verdict: FilterResult, framework: Framework, now: float) -> str:
        if verdict.failed:
            self._core.writer.afterwards(self._failed, verdict.pod.pod, PluginFailure(verdict.message))
            return "error"
        failure, entry.held_since = fit_error(verdict, diagnose=False), None
        waiting = Waiting("Unschedulable", failure.message, self._room.help(verdict, framework))
        self._core.writer.afterwards(self._tell, verdict.pod.pod, waiting)
        self._queue.add_unschedulable(
            entry,
            _may_help(verdict.pod) | (ClusterEvent.NEIGHBOURS if failure.may_pass_later else ClusterEvent.NONE),
            now,
        )
        return "unschedulable"

    # Acting, on the event loop.

    def _start_binding(self, pod: Pod, node: str, reservation: Reservation) -> None:
        self._conditions.discard(pod.metadata.uid)
        self._binds += 1
        self._core.spawn(self._bind(pod, node, reservation))

    async def _bind(self, pod: Pod, node: str, reservation: Reservation) -> None:
        core = self._core
        try:
            await self._prepare(pod, node, reservation)
            await core.bind(pod, node)
        except (Unschedulable, KubeError) as error:
            async with core.writer.turn:
                self._failed(pod, error)
        else:
            self._events.record(PODS, pod.metadata, "Scheduled", f"Successfully assigned {pod.key} to {node}")
        finally:
            self._binds -= 1
            self._woken.set()

    async def _prepare(self, pod: Pod, node: str, reservation: Reservation) -> None:
        core = self._core
        try:
            if reservation.volume_claims:
                self._binds -= 1  # provisioning takes minutes, and other pods must not wait for it
                self._woken.set()
                try:
                    await bind_volumes(core, pod, node, reservation.volume_claims)
                finally:
                    self._binds += 1
            for claim in reservation.claims:
                await reserve_claim(core, claim, pod)
        except (Unschedulable, KubeError):
            await core.forget(pod.metadata.uid)
            raise

    def _failed(self, pod: Pod, error: Exception) -> None:
        core, uid = self._core, pod.metadata.uid
        if (stored := core.stored(pod.key, uid)) and self._is_ours(stored):
            log.info("Cannot bind a pod", extra={"pod": pod.key, "error": str(error)})
            if not core.topology_cache.lookup(uid):
                self._tell(pod, Waiting("SchedulerError", str(error), pod.status.nominated_node_name))
                self._queue.retry(uid, time.monotonic())

    def _tell(self, pod: Pod, waiting: Waiting) -> None:
        self._conditions.set(pod, waiting)
        self._events.record(PODS, pod.metadata, "FailedScheduling", waiting.message, warning=True)


def _asks(pod: Pod) -> object:
    return pod.spec, pod.labels, pod.status.resource_claim_statuses, crane.wording(pod)


def _may_help(pod: PodInfo) -> ClusterEvent:
    needs = {
        ClusterEvent.TOPOLOGY: pod.resources.pod_request,
        ClusterEvent.DEVICES: pod.spec.resource_claims,
        ClusterEvent.STORAGE: pod.spec.volumes,
    }
    return ClusterEvent(sum(events.value for events, needed in needs.items() if needed)) | ClusterEvent.ROOM
