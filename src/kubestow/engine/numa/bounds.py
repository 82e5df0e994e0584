"""An amount of one resource in each NUMA node, as far as it is known."""

from collections.abc import Iterable, Sequence
from operator import add, sub
from typing import NamedTuple

from kubestow.engine.numa.masks import masks_with, nonzero, numa_nodes_of, total

Counts = tuple[int, ...]
"""One number for each NUMA node, and a last one for devices without NUMA affinity."""


class Bounds(NamedTuple):
    """Limits for each NUMA node, and for sums over several: "6 GPUs in these two" says more than "2 to 4 each"."""

    low: Counts
    high: Counts
    sums: tuple[tuple[int, int, int], ...] = ()
    """(mask, least, most)"""

    @property
    def everywhere(self) -> int:
        return (1 << len(self.low)) - 1

    @property
    def uncertain(self) -> int:
        """The NUMA nodes whose amount is not known exactly."""
        return 0 if self.low == self.high else nonzero(minus(self.high, self.low))

    def least(self, mask: int = -1) -> int:
        mask &= (1 << len(self.low)) - 1
        best = simple = total(self.low, mask)
        for over, least, _ in self.sums:
            best = max(best, simple - total(self.low, mask & over) + least - total(self.high, over & ~mask))
        return best

    def most(self, mask: int = -1) -> int:
        mask &= (1 << len(self.low)) - 1
        best = simple = total(self.high, mask)
        for over, _, most in self.sums:
            best = min(best, simple - total(self.high, mask & over) + most - total(self.low, over & ~mask))
        return best

    def enough(self, need: int) -> tuple[int, int]:
        """Two mask sets: the masks that surely have `need`, and those that possibly do."""
        sure, possible = masks_with(self.low[:-1], need), masks_with(self.high[:-1], need)
        for over, least, most in self.sums:
            sure |= masks_with(_mixed(self.high, over, self.low), need - least + total(self.high, over))
            possible &= masks_with(_mixed(self.low, over, self.high), need - most + total(self.low, over))
        return sure, possible

    def given(self, mask: int, least: int = 0, most: int | None = None) -> "Bounds | None":
        """What is known once the sum over `mask` is in this range. None if it cannot be."""
        mask &= self.everywhere
        old_least, old_most = self.least(mask), self.most(mask)
        least, most = max(least, old_least), old_most if most is None else min(most, old_most)
        if least > most:
            return None
        if (least, most) == (old_least, old_most):
            return self
        return tightened(self.low, self.high, (*self.sums, (mask, least, most)))

    def plus(self, other: "Bounds") -> "Bounds":
        return summed((self, other))

    def less(self, *parts: "Bounds") -> "Bounds":
        """What is left when these are taken away. Nothing falls below zero."""
        taken = parts[0] if len(parts) == 1 else summed(parts)
        low = tuple([max(0, left) for left in map(sub, self.low, taken.high)])
        if self.low == self.high and taken.low == taken.high:
            return Bounds(low, low)
        high = tuple([max(0, left) for left in map(sub, self.high, taken.low)])
        sums = [(m, self.least(m) - taken.most(m), self.most(m) - taken.least(m)) for m in _masks((self, taken))]
        return tightened(low, high, sums) or Bounds(low, high)

    def capped(self, limit: Counts) -> "Bounds":
        return tightened(self.low, tuple(map(min, self.high, limit)), self.sums) or self

    def nearest(self, wanted: Counts) -> Counts:
        """Amounts within the bounds that are close to the wanted ones."""
        if self.low == self.high:
            return self.low
        counts = [min(max(each, low), high) for each, low, high in zip(wanted, self.low, self.high, strict=True)]
        for mask, least, most in self.sums:
            for numa_node in numa_nodes_of(mask):
                now = total(counts, mask)
                moved = counts[numa_node] + min(max(now, least), most) - now
                counts[numa_node] = min(max(moved, self.low[numa_node]), self.high[numa_node])
        return tuple(counts)


def plus(one: Counts, other: Counts) -> Counts:
    return tuple(map(add, one, other))


def minus(one: Counts, other: Counts) -> Counts:
    return tuple(map(sub, one, other))


def exactly(counts: Iterable[int]) -> Bounds:
    fixed = tuple(counts)
    return Bounds(fixed, fixed)


def nothing(slots: int) -> Bounds:
    return exactly((0,) * slots)


def somewhere(slots: int, mask: int, least: int, most: int) -> Bounds:
    """An amount that is split over the NUMA nodes of `mask` in an unknown way."""
    high = tuple([most if mask >> numa_node & 1 else 0 for numa_node in range(slots)])
    return tightened((0,) * slots, high, [(mask, least, most)]) or nothing(slots)


def summed(parts: Sequence[Bounds]) -> Bounds:
    low = tuple(map(sum, zip(*[part.low for part in parts], strict=True)))
    high = tuple(map(sum, zip(*[part.high for part in parts], strict=True)))
    if low == high:
        return Bounds(low, low)
    sums = [(m, sum(part.least(m) for part in parts), sum(part.most(m) for part in parts)) for m in _masks(parts)]
    return tightened(low, high, sums) or Bounds(low, high)


def either(options: Sequence[Bounds]) -> Bounds:
    """Bounds that cover every option. Their one sum is over the uncertain NUMA nodes, as `ShareSum` needs."""
    if len(options) == 1 and options[0].low == options[0].high:
        return options[0]
    low = tuple(map(min, zip(*[option.low for option in options], strict=True)))
    high = tuple(map(max, zip(*[option.high for option in options], strict=True)))
    if low == high:
        return Bounds(low, low)
    mask = nonzero(minus(high, low))
    return Bounds(low, high, ((mask, min(o.least(mask) for o in options), max(o.most(mask) for o in options)),))


def tightened(low: Counts, high: Counts, sums: Iterable[tuple[int, int, int]]) -> Bounds | None:
    """Narrow the limits by the sums, and drop the sums that add nothing. None if they contradict each other."""
    lows, highs = list(low), list(high)
    ranges: dict[int, tuple[int, int]] = {}
    for mask, least, most in sums:
        before = ranges.get(mask, (least, most))
        ranges[mask] = max(least, before[0]), min(most, before[1])
    for _ in range(min(len(ranges), 3)):
        for mask, (least, most) in ranges.items():
            floor, ceiling = total(lows, mask), total(highs, mask)
            if max(least, floor) > min(most, ceiling):
                return None
            for numa_node in numa_nodes_of(mask):
                lowest, highest = least - ceiling + highs[numa_node], most - floor + lows[numa_node]
                lows[numa_node], highs[numa_node] = max(lows[numa_node], lowest), min(highs[numa_node], highest)
    if any(lowest > highest for lowest, highest in zip(lows, highs, strict=True)):
        return None
    kept = []
    for mask, (least, most) in sorted(ranges.items()):
        floor, ceiling = total(lows, mask), total(highs, mask)
        if max(least, floor) > min(most, ceiling):
            return None
        if least > floor or most < ceiling:
            kept.append((mask, max(least, floor), min(most, ceiling)))
    return Bounds(tuple(lows), tuple(highs), tuple(kept))


def drawn(pool: Bounds, tiers: Iterable[int], amount: int) -> Bounds:
    """Where `amount` may come from when each tier (a mask) is used up before the next. The pool must have enough."""
    low, high = [0] * len(pool.low), [0] * len(pool.low)
    sums = []
    reached = least_before = most_before = 0
    for tier in tiers:
        tier &= pool.everywhere & ~reached
        reached |= tier
        least, most = min(amount, pool.least(reached)), min(amount, pool.most(reached))
        for numa_node in numa_nodes_of(tier):
            high[numa_node] = min(pool.high[numa_node], most - least_before)
            low[numa_node] = max(0, min(pool.low[numa_node], amount - pool.most(reached & ~(1 << numa_node))))
        if low == high and sum(low) == amount:
            return exactly(low)
        sums.append((reached, least, most))
        least_before, most_before = least, most
        if least == amount:
            break
    sums.append((reached, most_before, most_before))
    return tightened(tuple(low), tuple(high), sums) or Bounds(tuple(low), tuple(high))


def filled(free: Counts, order: Iterable[int], amount: int) -> Counts:
    """`amount` taken from the NUMA nodes in this order, each as far as it goes."""
    taken = [0] * len(free)
    for numa_node in order:
        part = min(amount, free[numa_node] - taken[numa_node])
        taken[numa_node] += part
        amount -= part
    return tuple(taken)


def _masks(parts: Sequence[Bounds]) -> set[int]:
    return {parts[0].everywhere, *[mask for part in parts for mask, _, _ in part.sums]}


def _mixed(inside: Counts, mask: int, outside: Counts) -> Counts:
    return tuple([(inside if mask >> numa_node & 1 else outside)[numa_node] for numa_node in range(len(inside) - 1)])
