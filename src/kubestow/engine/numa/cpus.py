"""What counts can tell about the CPU manager's picks, which really go by CPU ids."""

from kubestow.api.resources import CPU
from kubestow.engine.numa.bounds import Bounds, Counts, filled, minus, plus, tightened
from kubestow.engine.numa.masks import nonzero, total, zones_of
from kubestow.engine.numa.state import NumaLayout


def predicted_split(layout: NumaLayout, free: Counts, mask: int, amount: int) -> Counts:
    inside = min(amount, total(free, mask))
    taken = _packed(layout, free, mask, inside)
    return plus(taken, _packed(layout, minus(free, taken), layout.all_zones, amount - inside))


def _packed(layout: NumaLayout, free: Counts, mask: int, amount: int) -> Counts:
    """Whole sockets and zones, then whole cores, then threads, each from the fullest socket and zone first."""
    left = [each if mask >> zone & 1 else 0 for zone, each in enumerate(free)]
    before, capacity = tuple(left), layout.capacity_of[CPU]
    socket_of = [nonzero([other == socket for other in layout.sockets]) for socket in layout.sockets]

    def fullest_first() -> list[int]:
        return sorted(zones_of(mask), key=lambda z: (total(left, socket_of[z]), layout.sockets[z], left[z], z))

    for units in socket_of, [1 << zone for zone in range(layout.size)]:
        for whole in [units[zone] for zone in fullest_first()]:
            if total(left, whole) == total(capacity, whole) <= amount:
                amount -= total(left, whole)
                left = [0 if whole >> zone & 1 else each for zone, each in enumerate(left)]
    for step in layout.threads, 1:
        taken = filled(tuple([each - each % step for each in left]), fullest_first(), amount - amount % step)
        left, amount = list(minus(tuple(left), taken)), amount - sum(taken)
    return minus(before, tuple(left))


def predicted_leftover(layout: NumaLayout, usable: Counts, spare: Counts, share: Counts) -> Counts:
    """The init containers' CPUs that a container leaves. Odd threads come from a broken core if there is one."""
    left = []
    for pool, old, new in zip(usable, spare, share, strict=True):
        broken = pool % layout.threads
        old_odd, new_odd = min(old % layout.threads, broken), min(new % layout.threads, broken)
        reused = min(old - old_odd, new - new_odd) + min(old_odd, new_odd)
        left.append(min(old - reused, pool - new))
    return tuple(left)


def leftover(layout: NumaLayout, usable: Bounds, spare: Bounds, share: Bounds, ragged: bool) -> Bounds:
    """Bounds on the same. The kubelet does not prefer those CPUs: it only tends to pick the same ones again."""
    amount, zones = share.most(), nonzero(share.high)
    low = tuple([max(0, each) for each in minus(spare.low, share.high)])
    high = list(map(min, spare.high, minus(usable.high, share.low)))
    most = min(spare.most(), usable.most() - amount)
    if zones.bit_count() == 1 and nonzero(spare.high) | zones == zones:
        # Within a zone both pick the lowest whole cores, and only the threads of a broken core can differ.
        zone = zones.bit_length() - 1
        high[zone] = min(high[zone], max(0, spare.high[zone] - amount) + (layout.threads - 1 if ragged else 0))
    return tightened(low, tuple(high), [(spare.everywhere, spare.least() - amount, most)]) or spare


def beside_reserved(layout: NumaLayout, allocatable: Counts) -> tuple[int, int]:
    """The fewest and the most allocatable CPUs that share a core with a reserved one."""
    reserved = minus(layout.capacity_of[CPU], allocatable)
    fewest = sum(-each % layout.threads for each in reserved)
    most = sum(min(each * (layout.threads - 1), left) for each, left in zip(reserved, allocatable, strict=True))
    return fewest, max(fewest, most)
