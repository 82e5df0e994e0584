"""One scheduling cycle for a gang, on the scheduler cache. The first of these that applies decides:

1. Its group or too many of its pods are missing: it waits.
2. It fits, and the kubelets admit its pods in whatever order they arrive: they are assumed.
3. It fits, but some of those nodes' reports lag: it is nominated to the nodes, which then get no other pinned pods.
4. It fits only if the kubelets see its pods in a certain order: one pod of each node is assumed, the rest nominated.
5. It fits without some pods of lower priority: it is nominated, and they are its victims.
6. It waits, and may reserve nodes.
"""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from kubestow.api.gang import Gang, GangName
from kubestow.api.pod import Pod
from kubestow.api.text import some
from kubestow.engine.arrays import Mask
from kubestow.engine.plugins.preemption import displaced
from kubestow.engine.scheduling.cycle import Outcome, Permit, ScheduleResult, SchedulingCycle
from kubestow.engine.scheduling.gangs.preemption import GangNomination, preempt_for
from kubestow.engine.scheduling.gangs.rejection import rejection
from kubestow.engine.scheduling.gangs.search import GangSearch
from kubestow.engine.scheduling.handle import Handle
from kubestow.engine.snapshot import PodInfo
from kubestow.live import Change, SchedulerCache
from kubestow.live.assume_cache import AssumedPod
from kubestow.scheduler.standalone.gangs.members import GroupMembers
from kubestow.scheduler.standalone.gangs.reserved_nodes import ReservedNodes, Turn


class GangRules(NamedTuple):
    """In seconds."""

    reserve_after: float = 60
    release_after: float | None = None


@dataclass
class GangDecision:
    outcome: Outcome
    """For the pods that are left, if any."""
    message: str = ""
    assumed: list[AssumedPod] = field(default_factory=list)
    nominated: dict[str, str] = field(default_factory=dict)
    """Nodes, by the keys of pods that are left."""
    victims: list[Pod] = field(default_factory=list)
    retry_in: float = math.inf
    """When time alone will change the decision."""


class GangDecider:
    """Its methods need the cache's lock. `pre_filter` is the scheduling cycle's."""

    def __init__(
        self,
        cache: SchedulerCache,
        handle: Handle,
        rules: GangRules,
        pre_filter: Callable[[PodInfo], str | None] | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._cache, self._snapshot, self._handle = cache, cache.snapshot, handle
        self.rules, self._pre_filter, self._clock = rules, pre_filter, clock
        self.members = GroupMembers(cache, handle)
        self.reserved = ReservedNodes(cache.snapshot, self.members, clock)

    def observe(self, changes: list[Change]) -> tuple[set[GangName], set[GangName]]:
        """Returns the groups that have changed in any way, and those of them whose pending pods are due a cycle."""
        members = self.members
        changed, due = members.observe(changes)
        lost: dict[GangName, list[Pod]] = {}
        for _, old, new in changes if changed else ():
            has_left = isinstance(old, Pod) and _is_active(old) and not (isinstance(new, Pod) and _is_active(new))
            if isinstance(old, Pod) and has_left and members.is_ours(old) and (name := members.name_of(old)):
                lost.setdefault(name, []).append(old)
        for name in due | lost.keys() | set(filter(self.reserved.of, changed)):
            is_incomplete = members.is_incomplete(name)
            if is_incomplete and (bound := [pod for pod in lost.get(name, ()) if pod.spec.node_name]):
                self.reserved.keep_for_replacement(name, bound)
            if not (members.pending(name) and members.gang(name)):
                self.reserved.release(name, but_for_replacement=is_incomplete)
        return changed | due, due | lost.keys()

    def decide(self, gang: Gang, pending: Sequence[Pod], *, may_preempt: bool = True) -> GangDecision:
        """The cache follows the decision: its pods are assumed or nominated."""
        pods = [self._cache.pending(pod) for pod in pending]
        decision = self._decide(gang, pods, may_preempt)
        assumed = {each.pod.key for each in decision.assumed}
        for pod in pods:
            node = decision.nominated.get(pod.key, "")
            if pod.key not in assumed and (node or pod.pod.status.nominated_node_name):
                self._cache.nominate(pod.pod, node)
        return decision

    def _decide(self, gang: Gang, pods: list[PodInfo], may_preempt: bool) -> GangDecision:
        name, reserved, topologies = gang.name, self.reserved, self._cache.topology_cache
        turn = Turn.of([pod.pod for pod in pods], name.key, is_incomplete=self.members.is_incomplete(name))
        open_nodes = reserved.open_to(pods, name, turn)

        def search(permit: Permit | None) -> GangSearch:
            cycle = SchedulingCycle(self._handle, pre_filter=self._pre_filter, permit=permit)
            return GangSearch(cycle, gang, pods, open_nodes.mask)

        at_once = search(topologies.permit_together())
        if reason := "that object does not exist" if gang.group_missing else at_once.waits_for:
            reserved.release(name, but_for_replacement=True)
            return GangDecision(Outcome.GATED, f"the gang {name} cannot start: {reason}")
        if at_once.run():
            reserved.release(name)
            return self._started(at_once, open_nodes.note)
        if at_once.attempt.not_permitted and (decision := self._in_order(search(topologies.can_bind_later))):
            return decision
        waiting = search(None)
        if at_once.attempt.not_permitted and _placement(waiting):
            reserved.release(name)
            return GangDecision(Outcome.NOT_PERMITTED, _unconfirmed(name))
        waiting.cut_short |= at_once.cut_short
        decision = GangDecision(Outcome.UNSCHEDULABLE)
        if not may_preempt:
            decision.nominated = {pod.key: pod.pod.status.nominated_node_name for pod in pods}
        elif nomination := preempt_for(waiting):
            self._nominate(nomination, pods, decision)
        starves_in = turn.created + self.rules.reserve_after - self._clock() if turn.is_new else 0
        if any(decision.nominated.values()):
            reserved.release(name)
        elif starves_in > 0:
            reserved.release(name)
            decision.retry_in = starves_in
        else:
            reserved.reserve(waiting, turn)
        if open_nodes.is_empty(self._snapshot):
            decision.message = f"the gang {name} cannot start: no node is available.{open_nodes.note}"
        else:
            decision.message = rejection(waiting, diagnose=False).message + open_nodes.note
        if nodes := reserved.of(name):
            decision.message += f" It has reserved {some(sorted(nodes))}, and waits for pods there to end."
        return decision

    def _started(self, search: GangSearch, note: str) -> GangDecision:
        decision = GangDecision(Outcome.SCHEDULED)
        if search.held_back and len(search.left) == len(search.held_back):
            decision = GangDecision(Outcome.GATED, next(iter(search.held_back.values())))
        elif search.left and search.attempt.not_permitted:
            decision = GangDecision(Outcome.NOT_PERMITTED, _unconfirmed(search.gang.name))
        elif search.left:
            decision = GangDecision(Outcome.UNSCHEDULABLE, rejection(search, diagnose=False).message + note)
        pods = {pod.key: pod for pod in search.pods}
        decision.assumed = [self._assume(pods[each.pod.key], each) for each in search.results]
        return decision

    def _in_order(self, search: GangSearch) -> GangDecision | None:
        if not (placement := _placement(search)):
            return None
        snapshot, topologies = self._snapshot, self._cache.topology_cache
        decision = GangDecision(Outcome.NOT_PERMITTED, _unconfirmed(search.gang.name), nominated=placement)
        self.reserved.release(search.gang.name)
        if all(topologies.is_settled(snapshot.rows[node]) for node in placement.values()):
            search.clear_nominations()
            pods = {pod.key: pod for pod in search.pods}
            first = {node: key for key, node in reversed(placement.items())}
            for key, node in [(key, node) for key, node in placement.items() if first[node] == key]:
                only: Mask = np.arange(snapshot.size) == snapshot.rows[node]
                if (result := search.attempt.cycle.schedule([pods[key]], only)[0]).assignment:
                    decision.assumed.append(self._assume(pods[key], result))
                    del placement[key]
        return decision

    def _nominate(self, nomination: GangNomination, pods: list[PodInfo], decision: GangDecision) -> None:
        snapshot, nodes = self._snapshot, set(nomination.nodes.values())
        for other in (each for node in nodes for each in displaced(min(pods, key=_priority), node, snapshot)):
            self._cache.nominate(other.pod, "")
        decision.nominated = nomination.nodes
        unreported = (self._cache.topology_cache.has_unreported_pods(snapshot.rows[node]) for node in nodes)
        # Which NUMA nodes an unreported pod holds is only predicted, so the victims might be the wrong ones.
        if any(pod.resources.pod_request for pod in pods) and any(unreported):
            decision.retry_in = 1
        else:
            decision.victims = [each.pod for each in nomination.victims]

    def _assume(self, pod: PodInfo, result: ScheduleResult) -> AssumedPod:
        assert result.assignment
        return AssumedPod(pod.pod, result.assignment.node, self._cache.assume(result))


def _placement(search: GangSearch) -> dict[str, str]:
    """The node of each pod of the minimum, in the order in which the kubelets must see them. It changes nothing."""
    with search.snapshot.trial():
        search.run(minimum_only=True)
        return {each.pod.key: each.assignment.node for each in search.results if each.assignment}


def _is_active(pod: Pod) -> bool:
    return not (pod.finished or pod.terminating)


def _priority(pod: PodInfo) -> int:
    return pod.priority


def _unconfirmed(name: GangName) -> str:
    return f"the gang {name} has room, but no topology report confirms yet that the kubelets would admit its pods"
