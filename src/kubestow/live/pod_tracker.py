"""The state of each pod on one node, relative to the baseline: the last report whose pods are known.

                 START            COVER              RELEASE
    add --> BOUND ----> STARTED --------> REPORTED ----------> RELEASED
              |            |    <--------    |     <----------     |
              |            |     UNCOVER     |        COVER        | END, FORGET
              | END        | END             | END, FORGET         v
              +------------+--> DEPARTED <---+                 untracked

Not drawn: a report can be quicker than the watch, so COVER also leads from BOUND to REPORTED. DISCARD leads from
REPORTED back to BOUND, and FORGET from BOUND and STARTED to untracked. A DEPARTED pod becomes untracked when a baseline
stops covering it or, while none covers it, after the report timeout.

BOUND and STARTED pods are *unreported*: they are charged on top of the baseline, on their predicted NUMA nodes.
"""

import math
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import NamedTuple

from kubestow.api.pod import Pod
from kubestow.engine.numa import PodRequest
from kubestow.engine.numa.nrt_state import Coverage
from kubestow.engine.snapshot.pod_resources import pod_resource
from kubestow.live.report_tracker import ReportTracker


class TrackedState(StrEnum):
    BOUND = auto()
    """Assumed or bound. The kubelet may not have seen it yet."""
    STARTED = auto()
    """The kubelet has admitted it, so a report that covers it is due."""
    REPORTED = auto()
    """The baseline covers it."""
    RELEASED = auto()
    """It is terminating, and a report shows that the kubelet has freed its resources."""
    DEPARTED = auto()
    """It has finished or been deleted, and a report may still count its resources."""


class TrackedEvent(StrEnum):
    START = auto()
    """The pod's status has a start time."""
    COVER = auto()
    """The baseline covers the pod."""
    UNCOVER = auto()
    """A new baseline no longer covers it, though it is not terminating."""
    RELEASE = auto()
    """A new baseline no longer covers it, and it is terminating."""
    DISCARD = auto()
    """The baseline that covered it was dropped, with none to replace it."""
    END = auto()
    """It finished or was deleted."""
    FORGET = auto()
    """It is gone without having held anything: for example, its bind failed or the kubelet rejected it."""


TRANSITIONS: dict[TrackedState, dict[TrackedEvent, TrackedState | None]] = {
    TrackedState.BOUND: {
        TrackedEvent.START: TrackedState.STARTED,
        TrackedEvent.COVER: TrackedState.REPORTED,
        TrackedEvent.END: TrackedState.DEPARTED,
        TrackedEvent.FORGET: None,
    },
    TrackedState.STARTED: {
        TrackedEvent.COVER: TrackedState.REPORTED,
        TrackedEvent.END: TrackedState.DEPARTED,
        TrackedEvent.FORGET: None,
    },
    TrackedState.REPORTED: {
        TrackedEvent.START: TrackedState.REPORTED,
        TrackedEvent.COVER: TrackedState.REPORTED,
        TrackedEvent.UNCOVER: TrackedState.STARTED,
        TrackedEvent.RELEASE: TrackedState.RELEASED,
        TrackedEvent.DISCARD: TrackedState.BOUND,
        TrackedEvent.END: TrackedState.DEPARTED,
        TrackedEvent.FORGET: TrackedState.DEPARTED,
    },
    TrackedState.RELEASED: {
        TrackedEvent.COVER: TrackedState.REPORTED,
        TrackedEvent.END: None,
        TrackedEvent.FORGET: None,
    },
}
"""None is untracked. An event that a state does not list cannot happen in it."""

_UNREPORTED = frozenset((TrackedState.BOUND, TrackedState.STARTED))


@dataclass(slots=True)
class TrackedPod:
    pod_request: PodRequest
    added_at: float
    state: TrackedState = TrackedState.BOUND
    started_at: float | None = None
    """Since when a report could have covered it."""
    affinity_unknown: bool = False
    """It may have been admitted before or after another pod left, so its NUMA affinity cannot be predicted."""

    def apply(self, event: TrackedEvent) -> None:
        state = TRANSITIONS[self.state][event]
        assert state, "`PodTracker.end` handles the events that end the tracking"
        self.state = state


class DepartedPod(NamedTuple):
    key: str
    departed_at: float


class PodTracker:
    """Turns the watch's events and changes of the baseline into transitions. All maps are by pod UID."""

    def __init__(self, report: ReportTracker) -> None:
        self.pods: dict[str, Pod] = {}
        """Assumed, bound and finished pods."""
        self.tracked: dict[str, TrackedPod] = {}
        """The unfinished pods that request something which a kubelet may allocate by NUMA node."""
        self.departed: dict[str, DepartedPod] = {}
        self.changed_at = -math.inf
        """When a pod that changes the report last came or went."""
        self._report = report

    def state(self, uid: str) -> TrackedState | None:
        if tracked := self.tracked.get(uid):
            return tracked.state
        return TrackedState.DEPARTED if uid in self.departed else None

    def unreported(self) -> dict[str, TrackedPod]:
        may_manage = self._report.may_manage
        return {
            u: each for u, each in self.tracked.items() if each.state in _UNREPORTED and may_manage(each.pod_request)
        }

    # The watch's events

    def update(self, pod: Pod, now: float) -> None:
        """An unfinished pod was assumed, added or updated."""
        uid, start_time = pod.metadata.uid, pod.status.start_time
        is_new, self.pods[uid] = uid not in self.pods, pod
        if is_new and (pod_request := pod_resource(pod).pod_request):
            # After a restart of the scheduler, a pod that has long been running is not a recent change.
            now = min(now, start_time.timestamp()) if start_time and not pod.terminating else now
            added = self.tracked[uid] = TrackedPod(pod_request, now)
            if self._report.may_manage(pod_request):
                self.changed_at = max(self.changed_at, now)
            if self._report.covers(uid):
                added.apply(TrackedEvent.COVER)
                self._report.unmatch()  # it was matched without this pod's spec
        if start_time and (tracked := self.tracked.get(uid)) and tracked.started_at is None:
            tracked.started_at = now
            tracked.apply(TrackedEvent.START)

    def end(self, pod: Pod, now: float, *, admitted: bool) -> None:
        """A pod finished, was deleted, or was forgotten."""
        uid, report = pod.metadata.uid, self._report
        tracked = self.tracked.pop(uid, None)
        if not (tracked or report.covers(uid)):
            return
        state = tracked.state if tracked else TrackedState.REPORTED
        held = admitted and tracked and report.layout and report.may_manage(tracked.pod_request)
        if TRANSITIONS[state][TrackedEvent.END if held else TrackedEvent.FORGET] is None:
            return
        self.changed_at = now
        if state is TrackedState.REPORTED:
            self.departed.setdefault(uid, DepartedPod(pod.key, now))
        else:
            self.departed[uid] = DepartedPod(pod.key, now)
            for other in self.unreported().values():
                other.affinity_unknown = True

    # Changes of the baseline, and time

    def baseline_replaced(self, old: Coverage | None, new: Coverage, now: float) -> None:
        last_departure = math.inf if old is None else -math.inf
        for uid in old.pods.keys() - new.pods.keys() if old else ():
            departed = self.departed.pop(uid, None)
            last_departure = max(last_departure, departed.departed_at if departed else math.inf)
            if tracked := self.tracked.get(uid):  # a report can be quicker than the pod's status
                tracked.started_at = now
                tracked.apply(TrackedEvent.RELEASE if self.pods[uid].terminating else TrackedEvent.UNCOVER)
        for uid in new.pods.keys() & self.tracked.keys():
            self.tracked[uid].apply(TrackedEvent.COVER)
        # A pod that was added before a departure may have been admitted before it, or after.
        for tracked in self.unreported().values():
            tracked.affinity_unknown |= tracked.added_at <= last_departure

    def baseline_discarded(self) -> None:
        for tracked in self.tracked.values():
            if tracked.state is TrackedState.REPORTED:
                tracked.apply(TrackedEvent.DISCARD)
                if tracked.started_at is not None:
                    tracked.apply(TrackedEvent.START)

    def expire_departed(self, now: float, timeout: float) -> None:
        covers = self._report.covers
        self.departed = {u: each for u, each in self.departed.items() if covers(u) or now < each.departed_at + timeout}
