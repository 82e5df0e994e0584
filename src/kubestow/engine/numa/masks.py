"""Sets of zones, and sets of such sets.

A mask has bit z set for the zone at position z. A family has bit m set for each mask m in it, so it is an integer of
2**zones bits, and one `&` does the work of a loop over every subset of the machine.
"""

from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from itertools import accumulate

MOST_ZONES = 20
"""A family takes 128 KiB at this size, and twice as much for each further zone."""


def bits(number: int) -> Iterator[int]:
    """The zones of a mask, or the masks of a family, lowest first."""
    while number:
        lowest = number & -number
        yield lowest.bit_length() - 1
        number ^= lowest


@lru_cache(maxsize=1 << 12)
def zones_of(mask: int) -> tuple[int, ...]:
    return tuple(bits(mask))


def total(amounts: Sequence[int], mask: int) -> int:
    result = 0
    for zone in zones_of(mask):
        result += amounts[zone]
    return result


def nonzero(amounts: Sequence[int]) -> int:
    return sum(1 << zone for zone, amount in enumerate(amounts) if amount)


@lru_cache(maxsize=1 << 8)
def subsets(mask: int) -> int:
    family = 1
    for zone in bits(mask):
        family |= family << (1 << zone)
    return family


def between(inner: int, outer: int) -> int:
    """The masks that hold all of `inner` and nothing beyond `outer`."""
    return 0 if inner & ~outer else subsets(outer & ~inner) << inner


@cache
def of_width(zones: int, width: int) -> int:
    if not 0 < width <= zones:
        return int(width == 0)
    return of_width(zones - 1, width) | of_width(zones - 1, width - 1) << (1 << zones - 1)


def narrowest(family: int, zones: int) -> int:
    """The least width in a family; that of the whole machine for an empty one."""
    return next((width for width in range(1, zones) if family & of_width(zones, width)), zones)


@lru_cache(maxsize=1 << 11)
def holding(amounts: tuple[int, ...], need: int) -> int:
    """The masks whose amounts add up to `need` or more."""
    reach = [0, *accumulate(amounts)]
    known: dict[tuple[int, int], int] = {}

    def among(zones: int, need: int) -> int:
        if need <= 0:
            return (1 << (1 << zones)) - 1
        if need > reach[zones]:
            return 0
        if (zones, need) not in known:
            last = zones - 1
            known[zones, need] = among(last, need) | among(last, need - amounts[last]) << (1 << last)
        return known[zones, need]

    return among(len(amounts), need)


@lru_cache(maxsize=1 << 8)
def intersections(one: int, other: int, zones: int) -> int:
    """Every `a & b` of a mask from each family. Halves repeat, so few of the 4**zones pairs are ever looked at."""
    known: dict[tuple[int, int], int] = {}

    def meet(one: int, other: int, zones: int) -> int:
        if not one or not other:
            return 0
        if one == 1 or other == 1:
            return 1
        if (one, other) not in known:
            half = 1 << zones - 1
            lower = (1 << half) - 1
            one_with, other_with = one >> half, other >> half
            without = meet(one & lower, other & lower | other_with, zones - 1)
            without |= meet(one_with, other & lower, zones - 1)
            known[one, other] = without | meet(one_with, other_with, zones - 1) << half
        return known[one, other]

    return meet(one, other, zones)
