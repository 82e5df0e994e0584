"""Carries out the decision on a gang. Its pending pods are all in the queue, and leave it and come back together."""

import asyncio
import time

from kubestow.api.gang import Gang, GangName
from kubestow.api.pod import Pod
from kubestow.api.text import counted
from kubestow.engine.scheduling.cycle import Outcome
from kubestow.kube.events import Recorder
from kubestow.kube.resources import PODS
from kubestow.live import Change
from kubestow.live.assume_cache import AssumedPod
from kubestow.live.scheduler_cache import ClusterEvent
from kubestow.scheduler import metrics
from kubestow.scheduler.live_cluster import LiveCluster
from kubestow.scheduler.standalone.binding import BindingCycle
from kubestow.scheduler.standalone.conditions import QUIET_WAIT_SECONDS, Conditions, Waiting
from kubestow.scheduler.standalone.gangs.decision import GangDecider, GangDecision
from kubestow.scheduler.standalone.gangs.release import GangRelease
from kubestow.scheduler.standalone.gangs.status import GroupStatuses
from kubestow.scheduler.standalone.preemption import Preemptor
from kubestow.scheduler.standalone.queue import QueuedPod, SchedulingQueue, queueing_hints

_REASONS = {
    Outcome.GATED: "WaitingForPodGroup",
    Outcome.NOT_PERMITTED: "WaitingForTopology",
    Outcome.UNSCHEDULABLE: "Unschedulable",
}
_PAUSE_FACTOR = 10
"""A gang's cycle is followed by a pause of so many times its length, so that waiting gangs leave time for others."""


class GangScheduler:
    def __init__(
        self,
        cluster: LiveCluster,
        decider: GangDecider,
        queue: SchedulingQueue,
        binding: BindingCycle,
        preemptor: Preemptor,
        conditions: Conditions,
        events: Recorder,
    ) -> None:
        self._cluster, self._decider, self._members, self._queue = cluster, decider, decider.members, queue
        self._binding, self._preemptor, self._conditions, self._events = binding, preemptor, conditions, events
        self._statuses = GroupStatuses(cluster, decider.members)
        seconds = decider.rules.release_after
        self._release = GangRelease(cluster, decider.members, events, seconds) if seconds else None
        metrics.RESERVED_NODES.set_function(decider.reserved.count)

    async def run(self) -> None:
        await asyncio.gather(self._statuses.run(), *([self._release.run()] if self._release else []))

    def observe(self, changes: list[Change]) -> set[GangName]:
        """Returns the incomplete gangs that have new pods. The caller holds the lock, and then enqueues those."""
        members = self._members
        changed, due = self._decider.observe(changes)
        if not changed:
            return set()
        self._note_changes(changed)
        for pod in (pod for name in due for pod in members.pending(name)):
            self._queue.wake(pod.metadata.uid)
        new = (new for _, old, new in changes if isinstance(new, Pod) and not (old or new.spec.node_name))
        return {name for name in set(map(members.name_of, new)) if name and members.is_incomplete(name)}

    def schedule(self, gang: Gang) -> Outcome:
        """Runs on the worker thread, when one of the gang's pods has been popped."""
        began, pods = time.thread_time(), self._members.pending(gang.name)
        decision = self._decider.decide(gang, pods, may_preempt=not self._preemptor.is_deleting_victims(pods[0]))
        entries = {pod.key: self._queue.take(pod.metadata.uid) for pod in pods}
        if decision.victims:
            self._preemptor.preempt(pods, decision.victims)
        if decision.assumed:
            self._cluster.lock.defer(self._start_binding, gang.name, decision.assumed)
        assumed = {each.pod.key for each in decision.assumed}
        if left := [pod for pod in pods if pod.key not in assumed]:
            self._wait(gang.name, left, [entries[pod.key] for pod in left], decision, time.thread_time() - began)
        return Outcome.SCHEDULED if assumed else decision.outcome

    def _wait(self, name: GangName, pods: list[Pod], entries: list[QueuedPod], why: GangDecision, spent: float) -> None:
        now, events = time.monotonic(), ClusterEvent.NONE
        for pod in pods:
            events |= queueing_hints(self._cluster.cache.pending(pod))
            if pod.spec.affinity.pod_affinity.required or pod.spec.topology_spread_constraints:
                events |= ClusterEvent.ASSIGNED_POD
        rested, is_quiet = now + _PAUSE_FACTOR * spent, False
        if why.outcome is Outcome.UNSCHEDULABLE:
            self._preemptor.deallocate_for(pods)
            for entry in entries:
                entry.waiting_since = None
                if why.nominated or self._decider.reserved.of(name):  # nodes would stand idle during a long back-off
                    entry.failures = 0
                self._queue.add_unschedulable(entry, events, rested, why.retry_in)
        else:
            since = min(entry.waiting_since or now for entry in entries)
            is_quiet = now - since < QUIET_WAIT_SECONDS
            for entry in entries:
                entry.waiting_since = since
                self._queue.add_waiting(entry, events, rested, since + QUIET_WAIT_SECONDS - now if is_quiet else 60)
        # The server's nominations must follow ours at once, as a restart would go by them.
        if not is_quiet or why.assumed or any(pod.status.nominated_node_name for pod in pods):
            self._cluster.lock.defer(self._report, name, pods, why)

    def _start_binding(self, name: GangName, members: list[AssumedPod]) -> None:
        for each in members:
            self._conditions.discard(each.pod.metadata.uid)
            self._preemptor.discard(each.pod.metadata.uid)
        self._binding.start_together(members)
        self._note_changes({name})
        nodes = counted(len({each.node for each in members}), "node")
        self._record(name, "Scheduled", f"Assigned {counted(len(members), 'pod')} to {nodes}")

    def _report(self, name: GangName, pods: list[Pod], why: GangDecision) -> None:
        """The numbers change often, so only the group and the first pod are told of each change at once."""
        pods = sorted((pod for pod in pods if not pod.spec.scheduling_gates), key=lambda pod: pod.key)
        reason = _REASONS[why.outcome]
        for pod in pods:
            if pod is pods[0] or not any(each.reason == reason for each in pod.status.conditions):
                self._events.record(PODS, pod.metadata, "FailedScheduling", why.message, warning=True)
            self._conditions.set(
                pod, Waiting(reason, why.message, why.nominated.get(pod.key, "")), lazily=pod is not pods[0]
            )
        self._statuses.set_message(name, why.message)
        self._record(name, "FailedScheduling", why.message, warning=True)

    def _record(self, name: GangName, reason: str, message: str, *, warning: bool = False) -> None:
        if found := self._members.declaration(name):
            resource = self._cluster.informers.resource(found[0])
            self._events.record(resource, found[1].metadata, reason, message, warning=warning)

    def _note_changes(self, names: set[GangName]) -> None:
        self._statuses.note_changes(names)
        if self._release:
            self._release.note_changes(names)
