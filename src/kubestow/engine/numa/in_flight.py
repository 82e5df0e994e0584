"""Whether a bind is safe while other pods are on their way to the same kubelet, or leaving it.

A kubelet admits pods in an order of its own, and frees a leaving pod's share at a moment of its own. More room can turn
an admission into a refusal too: it moves one pod to a lower zone, which another needed. So every order is tried.
"""

from collections import Counter
from functools import lru_cache
from math import prod

from kubestow.engine.numa.admission import admit, charge, is_sure, managed
from kubestow.engine.numa.nrt_state import Stay
from kubestow.engine.numa.pod_request import Demand, is_memory
from kubestow.engine.numa.release import release
from kubestow.engine.numa.state import UNGROUPED, Machine, Policy, Value

MOST_STEPS = 200
"""Enough for about five unlike pods at once, and for many more that are alike."""


class Transit(Value, frozen=True):
    machine: Machine
    """As it was last reported."""
    arriving: tuple[Demand, ...] = ()
    leaving: tuple[Stay, ...] = ()
    """Pods in the report that may have left, or may at any moment."""
    blind: bool = False
    """An arriving pod may have been admitted beside one that the report does not show, so it may be anywhere."""


@lru_cache(maxsize=1 << 14)
def surely_admits(transit: Transit, demand: Demand) -> bool:
    """Whether this pod and all arriving ones are admitted for certain, in any order. False if it is too hard to say."""
    machine = transit.machine
    if not (demand := managed(machine.layout, demand)).asks:
        return True
    arriving = (*transit.arriving, demand)
    if _only_totals_matter(machine, arriving):
        for each in transit.arriving:
            machine = charge(machine, each)[0]
        return is_sure(machine, demand)
    if _one_zone_holds_all(machine, arriving):
        return True
    if not transit.arriving and len(demand.asks) == 1:
        return is_sure(machine, demand)  # one container alone can only gain by more room
    return not transit.blind and _in_every_order(machine, Counter(arriving), Counter(transit.leaving))


def _only_totals_matter(machine: Machine, demands: tuple[Demand, ...]) -> bool:
    layout = machine.layout
    lenient = layout.policy in (Policy.NONE, Policy.BEST_EFFORT) and not layout.full_cores
    passing = any(ask.passing for demand in demands for ask in demand.asks)
    return lenient and not passing and not any(map(is_memory, layout.managed))


def _one_zone_holds_all(machine: Machine, demands: tuple[Demand, ...]) -> bool:
    """Then that zone has room for each container, wherever the others have gone."""
    totals: dict[str, int] = {}
    for demand in demands:
        if any(ask.passing for ask in demand.asks):
            return False
        for name, amount in demand.peak().items():
            totals[name] = totals.get(name, 0) + amount
    return not machine.layout.full_cores and any(
        machine.groups[zone] <= {UNGROUPED, 1 << zone}
        and all(machine.account_of[name].free.low[zone] >= amount for name, amount in totals.items())
        for zone in range(machine.layout.size)
    )


def _in_every_order(start: Machine, arriving: Counter[Demand], leaving: Counter[Stay]) -> bool:
    events: list[Demand | Stay] = [*arriving, *leaving]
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
            if isinstance(event, Demand) and not is_sure(machine, event):
                return False
            rest = (*left[:index], left[index] - 1, *left[index + 1 :])
            if not any(rest[: len(arriving)]):
                continue
            after = release(machine, *event) if isinstance(event, Stay) else admit(machine, event).machine
            if (state := (after, rest)) not in seen:
                seen.add(state)
                stack.append(state)
    return True
