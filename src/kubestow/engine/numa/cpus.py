"""What counts can tell about the CPUs that the CPU Manager picks, which really depend on CPU ids.

Upstream: pkg/kubelet/cm/cpumanager/cpu_assignment.go.
"""

from kubestow.api.resources import CPU
from kubestow.engine.numa.bounds import Bounds, Counts, filled, minus, plus, tightened
from kubestow.engine.numa.masks import nonzero, numa_nodes_of, total
from kubestow.engine.numa.state import NumaLayout


def predicted_split(layout: NumaLayout, free: Counts, mask: int, amount: int) -> Counts:
    inside = min(amount, total(free, mask))
    taken = _packed(layout, free, mask, inside)
    return plus(taken, _packed(layout, minus(free, taken), layout.all_numa_nodes, amount - inside))


def _packed(layout: NumaLayout, free: Counts, mask: int, amount: int) -> Counts:
    """Whole sockets and NUMA nodes, then whole cores, then threads; the fullest socket and NUMA node first."""
    left = [each if mask >> numa_node & 1 else 0 for numa_node, each in enumerate(free)]
    before, capacity = tuple(left), layout.capacity_of[CPU]
    socket_of = [nonzero([other == socket for other in layout.sockets]) for socket in layout.sockets]

    def fullest_first() -> list[int]:
        return sorted(
            numa_nodes_of(mask),
            key=lambda numa_node: (
                total(left, socket_of[numa_node]),
                layout.sockets[numa_node],
                left[numa_node],
                numa_node,
            ),
        )

    for units in socket_of, [1 << numa_node for numa_node in range(layout.size)]:
        for whole in [units[numa_node] for numa_node in fullest_first()]:
            if total(left, whole) == total(capacity, whole) <= amount:
                amount -= total(left, whole)
                left = [0 if whole >> numa_node & 1 else each for numa_node, each in enumerate(left)]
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
    if numa_nodes.bit_count() == 1 and nonzero(reusable.high) | numa_nodes == numa_nodes:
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
