"""Whether a bind is safe while other pods are on their way to the same kubelet, or leaving it.

A kubelet admits pods in an order of its own, and frees a leaving pod's share at a moment of its own. More room can turn
an admission into a rejection too: it moves one pod to a lower zone, which another needed. So every order is tried.
"""

from collections import Counter
from functools import lru_cache
from math import prod

from kubestow.engine.numa.admission import admit, charge, is_sure, managed
from kubestow.engine.numa.nrt_state import ReportedPod
from kubestow.engine.numa.pod_request import PodRequest, is_memory
from kubestow.engine.numa.release import release
from kubestow.engine.numa.state import UNGROUPED, NumaState, TopologyPolicy, Value

MOST_STEPS = 200
"""Enough for about five unlike pods at once, and for many more that are alike."""


class InFlight(Value, frozen=True):
    machine: NumaState
    """As it was last reported."""
    arriving: tuple[PodRequest, ...] = ()
    leaving: tuple[ReportedPod, ...] = ()
    """Pods in the report that may have left, or may at any moment."""
    blind: bool = False
    """An arriving pod may have been admitted beside one that the report does not show, so it may be anywhere."""


@lru_cache(maxsize=1 << 14)
def surely_admits(transit: InFlight, pod_request: PodRequest) -> bool:
    """Whether this pod and all arriving ones are admitted for certain, in any order. False if it is too hard to say."""
    machine = transit.machine
    if not (pod_request := managed(machine.layout, pod_request)).asks:
        return True
    arriving = (*transit.arriving, pod_request)
    if _only_totals_matter(machine, arriving):
        for each in transit.arriving:
            machine = charge(machine, each)[0]
        return is_sure(machine, pod_request)
    if _one_zone_holds_all(machine, arriving):
        return True
    if not transit.arriving and len(pod_request.asks) == 1:
        return is_sure(machine, pod_request)  # one container alone can only gain by more room
    return not transit.blind and _in_every_order(machine, Counter(arriving), Counter(transit.leaving))


def _only_totals_matter(machine: NumaState, demands: tuple[PodRequest, ...]) -> bool:
    layout = machine.layout
    lenient = layout.policy in (TopologyPolicy.NONE, TopologyPolicy.BEST_EFFORT) and not layout.full_cores
    passing = any(ask.passing for pod_request in demands for ask in pod_request.asks)
    return lenient and not passing and not any(map(is_memory, layout.managed))


def _one_zone_holds_all(machine: NumaState, demands: tuple[PodRequest, ...]) -> bool:
    """Then that zone has room for each container, wherever the others have gone."""
    totals: dict[str, int] = {}
    for pod_request in demands:
        if any(ask.passing for ask in pod_request.asks):
            return False
        for name, amount in pod_request.peak().items():
            totals[name] = totals.get(name, 0) + amount
    return not machine.layout.full_cores and any(
        machine.groups[zone] <= {UNGROUPED, 1 << zone}
        and all(machine.account_of[name].free.low[zone] >= amount for name, amount in totals.items())
        for zone in range(machine.layout.size)
    )


def _in_every_order(start: NumaState, arriving: Counter[PodRequest], leaving: Counter[ReportedPod]) -> bool:
    events: list[PodRequest | ReportedPod] = [*arriving, *leaving]
    counts = (*arriving.values(), *leaving.values())
    # Most searches in a backlog are too long, and this many steps is what the shortest of them would take.
    if prod(count + 1 for count in counts) * sum(count / (count + 1) for count in counts) > MOST_STEPS:
        return False
    stack = [(start, counts)]
    seen, steps = set(stack), 0
    while stack:
        machine, left = stack.pop()
        for index, event in enumerate(events):
            if not left[index]:
                continue
            if (steps := steps + 1) > MOST_STEPS:
                return False
            if isinstance(event, PodRequest) and not is_sure(machine, event):
                return False
            rest = (*left[:index], left[index] - 1, *left[index + 1 :])
            if not any(rest[: len(arriving)]):
                continue
            after = release(machine, *event) if isinstance(event, ReportedPod) else admit(machine, event).machine
            if (state := (after, rest)) not in seen:
                seen.add(state)
                stack.append(state)
    return True
