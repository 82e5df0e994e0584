"""What counts can tell about the CPUs that the CPU Manager picks, which really depend on CPU ids.

Upstream: pkg/kubelet/cm/cpumanager/cpu_assignment.go.
"""

from collections.abc import Sequence
from itertools import combinations, islice

from kubestow.api.resources import CPU
from kubestow.engine.numa.bounds import Bounds, Counts, filled, minus, plus, tightened
from kubestow.engine.numa.masks import nonzero, numa_nodes_of, total
from kubestow.engine.numa.state import NumaLayout

_MOST_COMBINATIONS = 2000


def predicted_split(layout: NumaLayout, free: Counts, mask: int, amount: int) -> Counts:
    inside = min(amount, total(free, mask))
    take = _distributed if layout.distribute_cpus else _packed
    taken = take(layout, free, mask, inside)
    return plus(taken, take(layout, minus(free, taken), layout.all_numa_nodes, amount - inside))


def _fullest_first(layout: NumaLayout, free: Sequence[int], mask: int) -> list[int]:
    def key(numa_node: int) -> tuple[int, ...]:
        socket = layout.sockets[numa_node]
        in_socket = sum(free[other] for other in numa_nodes_of(mask) if layout.sockets[other] == socket)
        return in_socket, socket, free[numa_node], numa_node

    return sorted(numa_nodes_of(mask), key=key)


def _distributed(layout: NumaLayout, free: Counts, mask: int, amount: int) -> Counts:
    """Equal parts from as few NUMA nodes as will do, and from those that leave the machine most even (KEP-2902)."""
    step = layout.threads if layout.full_pcpus_only else 1
    order = [numa_node for numa_node in _fullest_first(layout, free, mask) if free[numa_node]]
    for width in range(1, len(order) + 1) if amount and not amount % step else ():
        groups = islice(combinations(order, width), _MOST_COMBINATIONS)
        if splits := [split for group in groups if (split := _even_split(free, group, amount, step))]:
            return min(splits, key=lambda split: sum((free[each] - split[each]) ** 2 for each in order))
    return _packed(layout, free, mask, amount)


def _even_split(free: Counts, group: Sequence[int], amount: int, step: int) -> Counts | None:
    part = amount // len(group) // step * step
    taken = [part if numa_node in group else 0 for numa_node in range(len(free))]
    for _ in range((amount - sum(taken)) // step):
        taken[max(group, key=lambda numa_node: free[numa_node] - taken[numa_node])] += step
    return tuple(taken) if all(taken[numa_node] <= free[numa_node] for numa_node in group) else None


def _packed(layout: NumaLayout, free: Counts, mask: int, amount: int) -> Counts:
    """Whole sockets and NUMA nodes, then uncore caches, whole cores and threads; the fullest NUMA node first."""
    left = [each if mask >> numa_node & 1 else 0 for numa_node, each in enumerate(free)]
    before, capacity = tuple(left), layout.capacity_of[CPU]
    socket_of = [nonzero([other == socket for other in layout.sockets]) for socket in layout.sockets]

    def fullest_first() -> list[int]:
        return _fullest_first(layout, left, mask)

    for units in socket_of, [1 << numa_node for numa_node in range(layout.size)]:
        for whole in [units[numa_node] for numa_node in fullest_first()]:
            if total(left, whole) == total(capacity, whole) <= amount:
                amount -= total(left, whole)
                left = [0 if whole >> numa_node & 1 else each for numa_node, each in enumerate(left)]
    # Counts do not show which caches are free. As each is filled before the next, most free CPUs are in whole ones.
    for numa_node in fullest_first() if (cache := layout.uncore_cache) else ():
        part = min(amount, left[numa_node]) // cache * cache
        split = left[numa_node] % cache if left[numa_node] % layout.threads else 0  # a cache with a split core
        if amount - part < cache and amount <= left[numa_node] - split:
            part = amount
        left[numa_node] -= part
        amount -= part
    for step in layout.threads, 1:
        taken = filled(tuple([each - each % step for each in left]), fullest_first(), amount - amount % step)
        left, amount = list(minus(tuple(left), taken)), amount - sum(taken)
    return minus(before, tuple(left))


def predicted_leftover(layout: NumaLayout, usable: Counts, reusable: Counts, share: Counts) -> Counts:
    """The init containers' CPUs that a container leaves. Odd threads come from a split core, if there is one."""
    left = []
    for pool, old, new in zip(usable, reusable, share, strict=True):
        broken = pool % layout.threads
        old_odd, new_odd = min(old % layout.threads, broken), min(new % layout.threads, broken)
        reused = min(old - old_odd, new - new_odd) + min(old_odd, new_odd)
        left.append(min(old - reused, pool - new))
    return tuple(left)


def leftover(layout: NumaLayout, usable: Bounds, reusable: Bounds, share: Bounds, split_core: bool) -> Bounds:
    """Bounds on `predicted_leftover`. The CPU Manager does not prefer reusable CPUs, but tends to pick them again."""
    amount, numa_nodes = share.most(), nonzero(share.high)
    low = tuple([max(0, each) for each in minus(reusable.low, share.high)])
    high = list(map(min, reusable.high, minus(usable.high, share.low)))
    most = min(reusable.most(), usable.most() - amount)
    same_order = layout.complete and not layout.uncore_cache
    if same_order and numa_nodes.bit_count() == 1 and nonzero(reusable.high) | numa_nodes == numa_nodes:
        # Within a NUMA node both pick the lowest whole cores, and only the threads of a split core can differ.
        numa_node = numa_nodes.bit_length() - 1
        high[numa_node] = min(
            high[numa_node], max(0, reusable.high[numa_node] - amount) + (layout.threads - 1 if split_core else 0)
        )
    return tightened(low, tuple(high), [(reusable.everywhere, reusable.least() - amount, most)]) or reusable


def beside_reserved(layout: NumaLayout, allocatable: Counts) -> tuple[int, int]:
    """The fewest and the most allocatable CPUs that share a core with a reserved one."""
    reserved = minus(layout.capacity_of[CPU], allocatable)
    fewest = sum(-each % layout.threads for each in reserved)
    most = sum(min(each * (layout.threads - 1), left) for each, left in zip(reserved, allocatable, strict=True))
    return fewest, max(fewest, most)
