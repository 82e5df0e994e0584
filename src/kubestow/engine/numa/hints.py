"""The Topology Manager's merge: which NUMA affinity it picks from the providers' hints.

Upstream: pkg/kubelet/cm/topologymanager/policy.go, which tries every combination of hints. This works on mask sets.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache, reduce
from itertools import combinations, product
from typing import NamedTuple

from kubestow.engine.numa.masks import bits, intersections, narrowest, numa_nodes_of, of_width
from kubestow.engine.numa.state import NumaLayout


class TopologyHints(NamedTuple):
    """The hints of one manager for one request, as mask sets."""

    sure: int
    possible: int
    width: int
    """The width of its preferred hints."""
    lists: int = 1
    """The Memory Manager provides its hints once for each type of memory."""


def ranked(mask_set: int, width: int, size: int, distances: tuple[tuple[int, ...], ...] = ()) -> Iterator[int]:
    """The masks of one width, best first."""
    mask_set &= of_width(size, width)
    if not distances or not mask_set:
        return bits(mask_set)
    table = mask_set.to_bytes((1 << size) // 8 + 1, "little")
    return (mask for mask in _by_distance(distances, width) if table[mask >> 3] >> (mask & 7) & 1)


@lru_cache(maxsize=64)
def _by_distance(distances: tuple[tuple[int, ...], ...], width: int) -> list[int]:
    masks = [sum(1 << numa_node for numa_node in size) for size in combinations(range(len(distances)), width)]
    return sorted(
        masks, key=lambda mask: (sum(distances[a][b] for a, b in product(numa_nodes_of(mask), repeat=2)), mask)
    )


def preferred(all_hints: Sequence[TopologyHints], layout: NumaLayout) -> Iterator[int]:
    """The masks that every resource may prefer, best first."""
    width, mask_set = all_hints[0].width, -1
    for hints in all_hints:
        mask_set &= hints.possible if hints.width == width else 0
    return ranked(mask_set, width, layout.size, layout.distances)


def fallbacks(all_hints: Sequence[TopologyHints], layout: NumaLayout) -> Iterator[int]:
    """The masks that the merge may pick when none is preferred. There is one if the hints are certain."""
    # The merge ignores a resource without hints, so one that may have none is tried both ways.
    choices = [[hints] if hints.sure else [hints, None] for hints in all_hints if hints.possible]
    for chosen in product(*choices):
        yield from _fallbacks([hints for hints in chosen if hints], layout)


def _fallbacks(all_hints: Sequence[TopologyHints], layout: NumaLayout) -> Iterator[int]:
    size = layout.size

    def merged(mask_sets: list[int]) -> int:
        return reduce(lambda one, other: intersections(one, other, size), mask_sets, 1 << layout.all_numa_nodes)

    sure = merged([hints.sure for hints in all_hints for _ in range(hints.lists)])
    possible = merged([hints.possible for hints in all_hints for _ in range(hints.lists)])
    least = max((narrowest(hints.possible, size) for hints in all_hints), default=size)
    most = max((narrowest(hints.sure, size) for hints in all_hints), default=size)
    for target in range(least, most + 1):
        widths = *range(target, 0, -1), *range(target + 1, size + 1)
        for mask in (mask for width in widths for mask in ranked(possible, width, size, layout.distances)):
            yield mask
            if sure >> mask & 1:
                break
        else:
            yield layout.all_numa_nodes
