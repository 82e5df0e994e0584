"""Sets of NUMA nodes, and sets of such sets.

A *mask* is a NUMA affinity, as in pkg/kubelet/cm/topologymanager/bitmask: bit n is set for the NUMA node at position n.
Its *width* is its number of NUMA nodes. A *mask set* has bit m set for each mask m in it, so it is an integer of
2**size bits, and one `&` does the work of a loop over every subset of the NUMA nodes.
"""

from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from itertools import accumulate

MAX_NUMA_NODES = 20
"""A mask set takes 128 KiB at this size, and twice as much for each further NUMA node."""


def bits(number: int) -> Iterator[int]:
    """The NUMA nodes of a mask, or the masks of a mask set, lowest first."""
    while number:
        lowest = number & -number
        yield lowest.bit_length() - 1
        number ^= lowest


@lru_cache(maxsize=1 << 12)
def numa_nodes_of(mask: int) -> tuple[int, ...]:
    return tuple(bits(mask))


def total(amounts: Sequence[int], mask: int) -> int:
    result = 0
    for numa_node in numa_nodes_of(mask):
        result += amounts[numa_node]
    return result


def nonzero(amounts: Sequence[int]) -> int:
    return sum(1 << numa_node for numa_node, amount in enumerate(amounts) if amount)


@lru_cache(maxsize=1 << 8)
def subsets(mask: int) -> int:
    mask_set = 1
    for numa_node in bits(mask):
        mask_set |= mask_set << (1 << numa_node)
    return mask_set


def between(inner: int, outer: int) -> int:
    """The masks that hold all of `inner` and nothing beyond `outer`."""
    return 0 if inner & ~outer else subsets(outer & ~inner) << inner


@cache
def of_width(size: int, width: int) -> int:
    if not 0 < width <= size:
        return int(width == 0)
    return of_width(size - 1, width) | of_width(size - 1, width - 1) << (1 << size - 1)


def narrowest(mask_set: int, size: int) -> int:
    """The least width in a mask set; `size` for an empty one."""
    return next((width for width in range(1, size) if mask_set & of_width(size, width)), size)


@lru_cache(maxsize=1 << 11)
def masks_with(amounts: tuple[int, ...], need: int) -> int:
    """The masks whose amounts add up to `need` or more."""
    reach = [0, *accumulate(amounts)]
    known: dict[tuple[int, int], int] = {}

    def among(size: int, need: int) -> int:
        if need <= 0:
            return (1 << (1 << size)) - 1
        if need > reach[size]:
            return 0
        if (size, need) not in known:
            last = size - 1
            known[size, need] = among(last, need) | among(last, need - amounts[last]) << (1 << last)
        return known[size, need]

    found = among(len(amounts), need)
    known.clear()  # a recursive function is a reference cycle, and would hold it until the next collection
    return found


@lru_cache(maxsize=1 << 8)
def intersections(one: int, other: int, size: int) -> int:
    """Every `a & b` of a mask from each mask set. Halves repeat, so few of the 4**size pairs are ever looked at."""
    known: dict[tuple[int, int], int] = {}

    def meet(one: int, other: int, size: int) -> int:
        if not one or not other:
            return 0
        if one == 1 or other == 1:
            return 1
        if (one, other) not in known:
            half = 1 << size - 1
            lower = (1 << half) - 1
            one_with, other_with = one >> half, other >> half
            without = meet(one & lower, other & lower | other_with, size - 1)
            without |= meet(one_with, other & lower, size - 1)
            known[one, other] = without | meet(one_with, other_with, size - 1) << half
        return known[one, other]

    found = meet(one, other, size)
    known.clear()  # as above
    return found
