"""The scheduling cycle, which the planner, the standalone scheduler and the extender all run.

It mirrors kube-scheduler's pkg/scheduler/schedule_one.go:

1. PreEnqueue: a gated pod is not tried.
2. PreFilter and Filter find the feasible nodes.
3. Score selects one, among those that the caller permits binding to now.
4. Reserve and PreBind put the pod on that node in the snapshot: it is assumed.
5. If no node is feasible, PostFilter may name victims to preempt, or claims to deallocate.

`gangs.search` runs these steps for a gang.

Acting on the result is up to the caller: the planner changes its snapshot, and a live role writes to the API server.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

import numpy as np

from kubestow.engine.arrays import Integers, Mask
from kubestow.engine.dra.doubts import has_doubtful_devices
from kubestow.engine.framework.filter_result import FilterResult
from kubestow.engine.framework.interface import PluginFailure, PostFilterResult, Unschedulable
from kubestow.engine.framework.runtime import Framework
from kubestow.engine.numa import Certainty
from kubestow.engine.plugins.kubelet_admission import admission
from kubestow.engine.plugins.preemption import loses_nomination
from kubestow.engine.scheduling.handle import Handle
from kubestow.engine.snapshot import PodInfo, Snapshot

Permit = Callable[[PodInfo, Integers], Mask]
"""For each of these feasible rows, whether the pod may be bound there now."""


class Outcome(Enum):
    """The values are those of the metrics' `result` label."""

    SCHEDULED = "placed"
    GATED = "gated"
    UNSCHEDULABLE = "unschedulable"
    NOT_PERMITTED = "held"
    """Some nodes are feasible, but none may be bound to yet."""
    ERROR = "error"


@dataclass(slots=True)
class NodeAssignment:
    """What a pod gets on one node."""

    node: str
    certainty: Certainty
    numa: dict[str, list[int]]
    results: dict[str, Any] = field(default_factory=dict)
    """The plugins' own, by their keys in the JSON output."""


@dataclass(slots=True)
class ScheduleResult:
    """Reasons come from the snapshot as it is when they are asked for, so ask before changing it."""

    pod: PodInfo
    """Once assumed, as it is on its node: with its allocated claims and the plugins' annotations."""
    framework: Framework
    outcome: Outcome
    filtered: FilterResult
    assignment: NodeAssignment | None = None
    reason: str = ""
    """Set if it was not the filters that stopped the pod."""

    @property
    def message(self) -> str:
        return self.reason or self.filtered.message

    def post_filter(self) -> PostFilterResult | None:
        """What would let an unschedulable pod fit. It changes nothing."""
        return self.framework.post_filter(self.filtered)

    def loses_nomination(self) -> bool:
        """Whether an unschedulable pod's `nominatedNodeName` is cleared if `post_filter` finds nothing."""
        return loses_nomination(self.filtered, self.framework)


class SchedulingCycle:
    """Works on the handle's snapshot. The hooks are for what only a live role knows.

    `framework_for` picks a pod's profile, and `pre_filter` may give a reason why the pod is unschedulable.
    """

    def __init__(
        self,
        handle: Handle,
        *,
        framework_for: Callable[[PodInfo], Framework] | None = None,
        pre_filter: Callable[[PodInfo], str | None] | None = None,
        permit: Permit | None = None,
    ) -> None:
        self.handle = handle
        self.framework = framework_for or handle.framework
        self.has_permit = permit is not None
        self._pre_filter = pre_filter
        self._permit = permit

    def schedule(self, pods: Sequence[PodInfo], among: Mask | None = None) -> list[ScheduleResult]:
        """Assume all of the pods, in this order, or none. With `among`, only on those rows."""
        snapshot = self.handle.snapshot
        if len(pods) == 1:  # a pod that fails has changed nothing, so no fork is needed
            return [self._assume(self.select(pods[0], among), snapshot)]
        results: list[ScheduleResult] = []
        with snapshot.trial():
            for pod in pods:
                results.append(result := self._assume(self.select(pod, among), snapshot))
                if not result.assignment:
                    result.reason = result.message  # the revert changes what the filters would say
                    break
            else:
                snapshot.commit()
                return results
        return [result if each is pod else self._dropped_with(result, each) for each in pods]

    def select(self, pod: PodInfo, among: Mask | None = None) -> ScheduleResult:
        """Steps 1 to 3, which change nothing."""
        snapshot, framework = self.handle.snapshot, self.framework(pod)
        if reason := framework.pre_enqueue(pod):
            return ScheduleResult(
                pod, framework, Outcome.GATED, FilterResult.stopped(pod, snapshot, reason), None, reason
            )
        filtered = self._filter(pod, framework, snapshot)
        if (row := framework.select_host(filtered, among)) is None:
            return ScheduleResult(pod, framework, Outcome.ERROR if filtered.failed else Outcome.UNSCHEDULABLE, filtered)
        # The best node is nearly always permitted, and asking about all of them is slow.
        blocked = self._permit and not self._permit(pod, np.array([row]))[0]
        if blocked and (row := framework.select_host(filtered, self.permitted(filtered, among))) is None:
            return ScheduleResult(pod, framework, Outcome.NOT_PERMITTED, filtered)
        return _selected(pod, row, framework, filtered)

    def held_back(self, pod: PodInfo) -> str | None:
        """Why no node would be looked at for the pod, if so."""
        return self.framework(pod).pre_enqueue(pod) or (self._pre_filter(pod) if self._pre_filter else None)

    def filter(self, pod: PodInfo, among: Mask | None = None) -> FilterResult:
        """Step 2 alone, for when kube-scheduler or a gang's search chooses the node."""
        return self._filter(pod, self.framework(pod), self.handle.snapshot, among)

    def assume_on(self, pod: PodInfo, row: int, filtered: FilterResult) -> ScheduleResult:
        """Step 4 alone, on a node that is known to be feasible."""
        snapshot = self.handle.snapshot
        return self._assume(_selected(pod, row, self.framework(pod), filtered), snapshot)

    def permitted(self, filtered: FilterResult, among: Mask | None = None) -> Mask:
        """The feasible nodes that the pod may be bound to now."""
        nodes = filtered.feasible.copy() if among is None else filtered.feasible & among
        if self._permit:
            rows = nodes.nonzero()[0]
            nodes[rows] = self._permit(filtered.pod, rows)
        return nodes

    def _filter(
        self, pod: PodInfo, framework: Framework, snapshot: Snapshot, among: Mask | None = None
    ) -> FilterResult:
        if self._pre_filter and (reason := self._pre_filter(pod)):
            return FilterResult.stopped(pod, snapshot, reason)
        return framework.filter(pod, snapshot, among)

    def _assume(self, result: ScheduleResult, snapshot: Snapshot) -> ScheduleResult:
        if result.assignment:
            try:
                result.pod = result.framework.assume(result.pod, result.assignment.node, snapshot)
            except (Unschedulable, PluginFailure) as error:
                result.outcome, result.assignment, result.reason = Outcome.ERROR, None, str(error)
        return result

    def _dropped_with(self, failed: ScheduleResult, pod: PodInfo) -> ScheduleResult:
        reason = f"it is scheduled only together with {failed.pod.key}: {failed.message}"
        filtered = FilterResult.stopped(pod, self.handle.snapshot, reason)
        return ScheduleResult(pod, self.framework(pod), failed.outcome, filtered, None, reason)


def _selected(pod: PodInfo, row: int, framework: Framework, filtered: FilterResult) -> ScheduleResult:
    try:
        found = assignment(pod, row, framework, filtered.snapshot)
    except (Unschedulable, PluginFailure) as error:
        return ScheduleResult(pod, framework, Outcome.ERROR, filtered, None, str(error))
    return ScheduleResult(pod, framework, Outcome.SCHEDULED, filtered, found)


def assignment(pod: PodInfo, row: int, framework: Framework, snapshot: Snapshot) -> NodeAssignment:
    """What the kubelet and the plugins would give the pod on a feasible node."""
    found = NodeAssignment(snapshot.at(row).name, *admission(pod, snapshot, row))
    if has_doubtful_devices(pod, snapshot):
        found.certainty = Certainty.UNCERTAIN
    for numa, values in framework.results(pod, found.node, snapshot) if framework.has_results else ():
        found.numa = found.numa | {name: sorted({*ids, *found.numa.get(name, ())}) for name, ids in numa.items()}
        found.results |= values
    return found
