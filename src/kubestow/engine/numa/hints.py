"""The topology manager: which masks each resource offers, and which one their merge picks."""

from collections.abc import Iterator, Sequence
from functools import lru_cache, reduce
from itertools import combinations, product
from typing import NamedTuple

from kubestow.engine.numa.masks import bits, intersections, narrowest, of_width, zones_of
from kubestow.engine.numa.state import NumaLayout


class TopologyHints(NamedTuple):
    """The hints of one manager for one request, as families of masks."""

    sure: int
    possible: int
    width: int
    """The width of its preferred hints."""
    lists: int = 1
    """The memory manager hands in its hints once for each type of memory."""


def ranked(family: int, width: int, zones: int, distances: tuple[tuple[int, ...], ...] = ()) -> Iterator[int]:
    """The masks of one width, best first."""
    family &= of_width(zones, width)
    if not distances or not family:
        return bits(family)
    table = family.to_bytes((1 << zones) // 8 + 1, "little")
    return (mask for mask in _by_distance(distances, width) if table[mask >> 3] >> (mask & 7) & 1)


@lru_cache(maxsize=64)
def _by_distance(distances: tuple[tuple[int, ...], ...], width: int) -> list[int]:
    masks = [sum(1 << zone for zone in zones) for zones in combinations(range(len(distances)), width)]
    return sorted(masks, key=lambda mask: (sum(distances[a][b] for a, b in product(zones_of(mask), repeat=2)), mask))


def preferred(offers: Sequence[TopologyHints], layout: NumaLayout) -> Iterator[int]:
    """The masks that every resource may prefer, best first."""
    width, family = offers[0].width, -1
    for offer in offers:
        family &= offer.possible if offer.width == width else 0
    return ranked(family, width, layout.size, layout.distances)


def fallbacks(offers: Sequence[TopologyHints], layout: NumaLayout) -> Iterator[int]:
    """The masks that the merge may pick when none is preferred. There is one if the offers are certain."""
    # A resource that offers nothing takes no part, so one that may offer nothing is tried both ways.
    choices = [[offer] if offer.sure else [offer, None] for offer in offers if offer.possible]
    for chosen in product(*choices):
        yield from _fallbacks([offer for offer in chosen if offer], layout)


def _fallbacks(offers: Sequence[TopologyHints], layout: NumaLayout) -> Iterator[int]:
    zones = layout.size

    def merged(families: list[int]) -> int:
        return reduce(lambda one, other: intersections(one, other, zones), families, 1 << layout.all_zones)

    sure = merged([offer.sure for offer in offers for _ in range(offer.lists)])
    possible = merged([offer.possible for offer in offers for _ in range(offer.lists)])
    least = max((narrowest(offer.possible, zones) for offer in offers), default=zones)
    most = max((narrowest(offer.sure, zones) for offer in offers), default=zones)
    for target in range(least, most + 1):
        widths = *range(target, 0, -1), *range(target + 1, zones + 1)
        for mask in (mask for width in widths for mask in ranked(possible, width, zones, layout.distances)):
            yield mask
            if sure >> mask & 1:
                break
        else:
            yield layout.all_zones
