"""Whether a bind is safe while other pods are on their way to the same kubelet, or leaving it.

The scheduler controls neither the order in which a kubelet admits pods nor when it frees a leaving pod's resources.
Freeing can turn an admission into a rejection too: one pod then gets a lower NUMA node, which another needed.
So every order is tried.
"""

from collections import Counter
from functools import lru_cache
from math import prod

from kubestow.engine.numa.admission import admit, charge, is_surely_admitted, managed
from kubestow.engine.numa.nrt_state import ReportedPod
from kubestow.engine.numa.pod_request import PodRequest, is_memory
from kubestow.engine.numa.release import release
from kubestow.engine.numa.state import UNGROUPED, NumaState, TopologyPolicy, Value

MAX_STEPS = 200
"""Enough for about five different pods at once, and for many more with equal requests."""


class InFlight(Value, frozen=True):
    state: NumaState
    """As it was last reported."""
    arriving: tuple[PodRequest, ...] = ()
    leaving: tuple[ReportedPod, ...] = ()
    """Pods in the report that may have left, or may at any moment."""
    affinity_unknown: bool = False
    """An arriving pod may have been admitted beside one that the report lacks, so its NUMA affinity may be any."""


@lru_cache(maxsize=1 << 14)
def surely_admits(in_flight: InFlight, pod_request: PodRequest) -> bool:
    """Whether this pod and all arriving ones are admitted for certain, in any order. False if it is too hard to say."""
    state = in_flight.state
    if not (pod_request := managed(state.layout, pod_request)).containers:
        return True
    arriving = (*in_flight.arriving, pod_request)
    if _only_totals_matter(state, arriving):
        for each in in_flight.arriving:
            state = charge(state, each)[0]
        return is_surely_admitted(state, pod_request)
    if all(_one_numa_node_fits_all(each, arriving) for each in (state, *state.alternatives)):
        return True
    if not in_flight.arriving and len(pod_request.containers) == 1:
        return is_surely_admitted(state, pod_request)  # freeing resources cannot hurt a single container
    return not in_flight.affinity_unknown and _in_every_order(state, Counter(arriving), Counter(in_flight.leaving))


def _only_totals_matter(state: NumaState, pod_requests: tuple[PodRequest, ...]) -> bool:
    layout = state.layout
    lenient = layout.policy in (TopologyPolicy.NONE, TopologyPolicy.BEST_EFFORT) and not layout.full_pcpus_only
    is_init = any(container.is_init for pod_request in pod_requests for container in pod_request.containers)
    return lenient and not is_init and not any(map(is_memory, layout.managed))


def _one_numa_node_fits_all(state: NumaState, pod_requests: tuple[PodRequest, ...]) -> bool:
    """If so, each container fits on that NUMA node, wherever the others were allocated."""
    totals: dict[str, int] = {}
    for pod_request in pod_requests:
        if any(container.is_init for container in pod_request.containers):
            return False
        for name, amount in pod_request.peak().items():
            totals[name] = totals.get(name, 0) + amount
    return not state.layout.full_pcpus_only and any(
        state.groups[numa_node] <= {UNGROUPED, 1 << numa_node}
        and all(state.account_of[name].free.low[numa_node] >= amount for name, amount in totals.items())
        for numa_node in range(state.layout.size)
    )


def _in_every_order(start: NumaState, arriving: Counter[PodRequest], leaving: Counter[ReportedPod]) -> bool:
    events: list[PodRequest | ReportedPod] = [*arriving, *leaving]
    counts = (*arriving.values(), *leaving.values())
    # A lower bound on the steps of the search. In a backlog, most searches are ruled out here.
    if prod(count + 1 for count in counts) * sum(count / (count + 1) for count in counts) > MAX_STEPS:
        return False
    stack = [(start, counts)]
    seen, steps = set(stack), 0
    while stack:
        state, left = stack.pop()
        for index, event in enumerate(events):
            if not left[index]:
                continue
            if (steps := steps + 1) > MAX_STEPS:
                return False
            if isinstance(event, PodRequest) and not is_surely_admitted(state, event):
                return False
            rest = (*left[:index], left[index] - 1, *left[index + 1 :])
            if not any(rest[: len(arriving)]):
                continue
            after = release(state, *event) if isinstance(event, ReportedPod) else admit(state, event).state
            if (after_step := (after, rest)) not in seen:
                seen.add(after_step)
                stack.append(after_step)
    return True
