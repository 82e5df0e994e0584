"""A short cut for the commonest case: a pod that is aligned in one piece, on one zone.

It answers only where `Course` would answer the same, and in a fraction of the time.
"""

from collections.abc import Sequence
from functools import lru_cache

from kubestow.engine.numa.bounds import exactly
from kubestow.engine.numa.pod_request import PodRequest, is_memory
from kubestow.engine.numa.state import UNGROUPED, Holding, NumaLayout, NumaState, Share, TopologyPolicy, shared

NO_ZONE = -1


def plain_zone(machine: NumaState, pod_request: PodRequest) -> int | None:
    """The zone that the pod is predicted to get, NO_ZONE if the merge fails, or None if the case is not plain."""
    layout = machine.layout
    plain, has_memory, needs_one_zone = _kind(layout, pod_request)
    if not plain:
        return None
    zones: Sequence[int] = range(layout.size)
    for name, amount in pod_request.peak().items():
        free = machine.account_of[name].predicted
        zones = [zone for zone in zones if free[zone] >= amount]
    for zone in zones:
        if not has_memory or machine.predicted_groups[zone] in (UNGROUPED, 1 << zone):
            return zone
    # A memory manager with nothing to offer drops out of the merge, which may then succeed.
    return NO_ZONE if needs_one_zone and not has_memory else None


@lru_cache(maxsize=1 << 12)
def _kind(layout: NumaLayout, pod_request: PodRequest) -> tuple[bool, bool, bool]:
    """Whether the case is plain, whether it has memory, and whether nothing but a single zone would be admitted."""
    one_piece = not any(ask.passing or ask.sidecar for ask in pod_request.asks) and (
        layout.pod_scope or len(pod_request.asks) == 1
    )
    largest = {name: max(layout.capacity_of[name][:-1]) for name in pod_request.peak()}
    zoned = all(largest[name] and not layout.capacity_of[name][-1] for name in largest)
    plain = one_piece and zoned and layout.policy != TopologyPolicy.NONE
    narrow = layout.policy == TopologyPolicy.RESTRICTED and any(
        amount <= largest[n] for n, amount in pod_request.peak().items()
    )
    return (
        plain and not layout.full_cores and not layout.distances,
        any(map(is_memory, pod_request.peak())),
        narrow or layout.policy == TopologyPolicy.SINGLE_NUMA_NODE,
    )


def in_zone(machine: NumaState, pod_request: PodRequest, zone: int) -> tuple[NumaState, Holding]:
    """The state with the whole pod in one zone."""
    holding = _holding(pod_request, zone, machine.layout.size + 1)
    after = machine.posted(holding, +1)
    if holding.pins:
        groups = tuple([1 << zone if at == zone else group for at, group in enumerate(machine.predicted_groups)])
        after = after.replace(groups=tuple([frozenset((group,)) for group in groups]), predicted_groups=groups)
    return shared(after), holding


@lru_cache(maxsize=1 << 12)
def _holding(pod_request: PodRequest, zone: int, slots: int) -> Holding:
    def share(amount: int) -> Share:
        bounds = exactly([amount if at == zone else 0 for at in range(slots)])
        return Share(bounds, bounds.low)

    shares = tuple([(name, share(amount)) for name, amount in pod_request.peak().items()])
    return Holding(shares, share(1) if any(map(is_memory, pod_request.peak())) else None)
