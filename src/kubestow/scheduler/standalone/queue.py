"""Pending pods: active, backing off, or unschedulable until a cluster event. As in pkg/scheduler/backend/queue."""

import heapq
import itertools
import math
from collections import defaultdict
from dataclasses import dataclass

from kubestow.api.pod import Pod
from kubestow.engine.snapshot import PodInfo
from kubestow.live.scheduler_cache import ClusterEvent

INITIAL_BACKOFF, MAX_BACKOFF = 0.25, 5.0
MAX_UNSCHEDULABLE_SECONDS = 60.0
"""After this long an unschedulable pod is tried anyway, in case it waits for something that has no event."""


@dataclass(slots=True, eq=False)
class QueuedPod:
    key: str
    uid: str
    rank: tuple[int, float]
    failures: int = 0
    not_before: float = 0
    waiting_since: float | None = None
    awaits: ClusterEvent | None = None
    ticket: int = 0
    """Heap items with another ticket are void."""


class SchedulingQueue:
    """A popped pod stays known, and is not popped again until it is added back. Times are the caller's."""

    def __init__(self) -> None:
        self._entries: dict[str, QueuedPod] = {}
        self._active: list[tuple[tuple[int, float], int, QueuedPod]] = []
        self._later: list[tuple[float, int, QueuedPod]] = []
        self._unschedulable: defaultdict[ClusterEvent, dict[str, QueuedPod]] = defaultdict(dict)
        self._tickets = itertools.count(1)

    def __len__(self) -> int:
        return len(self._entries)

    def add(self, pod: Pod, *, first: bool = False) -> None:
        """A new pod, or one that has itself changed in a way that may help. `first`: before all of its priority."""
        uid, created = pod.metadata.uid, pod.metadata.creation_timestamp
        if uid not in self._entries:
            rank = -pod.priority, created.timestamp() if created and not first else 0
            entry = self._entries[uid] = QueuedPod(pod.key, uid, rank)
            self._push(entry, entry.not_before)
        self.wake(uid)

    def wake(self, uid: str) -> None:
        """If the pod waits for an event, try it again once its back-off is over."""
        if (entry := self._entries.get(uid)) and entry.awaits is not None:
            self._push(entry, entry.not_before)

    def remove(self, uid: str) -> None:
        if entry := self._entries.pop(uid, None):
            self._leave_unschedulable(entry)
            entry.ticket = 0

    def pop(self, now: float) -> QueuedPod | None:
        while self._later and self._later[0][0] <= now:
            _, ticket, entry = heapq.heappop(self._later)
            if entry.ticket == ticket:
                self._leave_unschedulable(entry)
                heapq.heappush(self._active, (entry.rank, ticket, entry))
        while self._active:
            _, ticket, entry = heapq.heappop(self._active)
            if entry.ticket == ticket:
                return entry
        return None

    def take(self, uid: str) -> QueuedPod:
        """Pop this pod out of turn, as another of its gang has been popped."""
        entry = self._entries[uid]
        self._leave_unschedulable(entry)
        entry.ticket = 0
        return entry

    @property
    def next_due(self) -> float:
        """No pod can be popped before this time."""
        if self._active:
            return -math.inf
        return self._later[0][0] if self._later else math.inf

    def retry(self, uid: str, now: float) -> None:
        """After an error: try again once the back-off is over."""
        if entry := self._entries.get(uid):
            self._push(entry, self._back_off(entry, now))

    def add_unschedulable(self, entry: QueuedPod, awaits: ClusterEvent, now: float, seconds: float = math.inf) -> None:
        self._back_off(entry, now)
        self._add_unschedulable(entry, awaits, now + min(seconds, MAX_UNSCHEDULABLE_SECONDS))

    def add_waiting(self, entry: QueuedPod, awaits: ClusterEvent, now: float, seconds: float) -> None:
        """It is gated, or waits for a topology report, so its back-off does not grow."""
        entry.not_before = now + INITIAL_BACKOFF
        self._add_unschedulable(entry, awaits, now + seconds)

    def requeue(self, events: ClusterEvent) -> None:
        for awaits, entries in self._unschedulable.items():
            for entry in list(entries.values()) if awaits & events else ():
                self._push(entry, entry.not_before)

    def _back_off(self, entry: QueuedPod, now: float) -> float:
        entry.not_before = now + min(MAX_BACKOFF, INITIAL_BACKOFF * (1 << min(entry.failures, 10)))
        entry.failures += 1
        return entry.not_before

    def _add_unschedulable(self, entry: QueuedPod, awaits: ClusterEvent, until: float) -> None:
        self._push(entry, until)
        entry.awaits = awaits
        self._unschedulable[awaits][entry.uid] = entry

    def _push(self, entry: QueuedPod, due: float) -> None:
        self._leave_unschedulable(entry)
        entry.ticket = next(self._tickets)
        heapq.heappush(self._later, (due, entry.ticket, entry))

    def _leave_unschedulable(self, entry: QueuedPod) -> None:
        if entry.awaits is not None:
            del self._unschedulable[entry.awaits][entry.uid]
            entry.awaits = None


def queueing_hints(pod: PodInfo) -> ClusterEvent:
    """The events that may make the pod schedulable."""
    needs = {
        ClusterEvent.TOPOLOGY: pod.resources.pod_request,
        ClusterEvent.DEVICES: pod.spec.resource_claims or any("/" in name for name in pod.resources.requests),
        ClusterEvent.STORAGE: pod.spec.volumes,
    }
    return ClusterEvent(sum(events.value for events, needed in needs.items() if needed)) | ClusterEvent.NODE_RESOURCES
