"""Looks for cheaper node counts than ones that are known to work."""

import heapq
from collections import Counter
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from kubestow.engine.scaling.up.equivalence_groups import EquivalenceGroups
from kubestow.engine.scaling.up.offerings import NodeCounts, Offering

_MOST_VISITS = 5_000


def cost_of(counts: NodeCounts, prices: Mapping[Offering, float]) -> float:
    return sum(prices[offering] * count for offering, count in counts.items())


class LocalSearch:
    """`works` replays node counts, and `may_go_on` says whether there is time for another replay."""

    def __init__(
        self,
        found: EquivalenceGroups,
        prices: Mapping[Offering, float],
        works: Callable[[NodeCounts], bool],
        may_go_on: Callable[[], bool],
    ) -> None:
        self._offerings = sorted(found.offerings, key=prices.__getitem__)
        self._prices = prices
        self._works = works
        self._may_go_on = may_go_on
        self._tried: set[frozenset[tuple[Offering, int]]] = set()
        # Counts are replayed only if the nodes' free resources and pod slots add up to what the pods need.
        groups = found.groups
        sizes = np.array([len(each.pods) for each in groups])
        self._pods = int(sizes.sum())
        self._needed = np.hstack([sizes @ np.array([each.needs for each in groups]), sizes])
        places = np.array([each.per_node for each in groups]).T
        self._supply = dict(zip(found.offerings, np.hstack([found.free, places]), strict=True))

    def improve(self, counts: NodeCounts) -> NodeCounts:
        """Trim, swap single nodes, and then, as far as time allows, go through all cheaper counts."""
        while better := next(filter(self._accepts, self._neighbours(counts)), None):
            counts = better
        return next(filter(self._accepts, self._cheapest_first(cost_of(counts, self._prices))), counts)

    def _accepts(self, counts: NodeCounts) -> bool:
        key = frozenset(counts.items())
        if key in self._tried or not self._may_go_on() or not self._adds_up(counts):
            return False
        self._tried.add(key)
        return self._works(counts)

    def _adds_up(self, counts: NodeCounts) -> bool:
        if not counts.keys() <= self._supply.keys():
            return True
        return bool(
            np.all(sum(self._supply[offering] * count for offering, count in counts.items()) >= self._needed * 0.9999)
        )

    def _neighbours(self, counts: NodeCounts) -> Iterator[NodeCounts]:
        prices, cost = self._prices, cost_of(counts, self._prices)
        costliest_first = sorted(counts, key=lambda offering: -prices[offering] * counts[offering])
        for share in (16, 64, None):
            for offering in costliest_first:
                yield counts - NodeCounts({offering: max(1, counts[offering] // share) if share else 1})
        for offering in self._offerings:
            yield +NodeCounts({offering: int(np.ceil(cost / prices[offering] - 1e-9)) - 1})
        for offering in costliest_first:
            for other in self._offerings:
                if prices[other] < prices[offering]:
                    yield counts - NodeCounts([offering]) + NodeCounts([other])

    def _cheapest_first(self, below: float) -> Iterator[NodeCounts]:
        """Each multiset is reached once: by adding its costliest offering again, or by swapping that for the next."""
        prices = [self._prices[offering] for offering in self._offerings]
        heap: list[tuple[float, tuple[int, ...]]] = [(prices[0], (0,))] if prices else []
        for _ in range(_MOST_VISITS):
            if not heap or not self._may_go_on():
                return
            cost, chosen = heapq.heappop(heap)
            if cost >= below * (1 - 1e-9):
                return
            yield NodeCounts({self._offerings[index]: count for index, count in Counter(chosen).items()})
            last = chosen[-1]
            # Thousands of nodes of a higher priority cost less than one of a lower, and no pod needs two.
            if len(chosen) < self._pods:
                heapq.heappush(heap, (cost + prices[last], (*chosen, last)))
            if last + 1 < len(prices):
                heapq.heappush(heap, (cost - prices[last] + prices[last + 1], (*chosen[:-1], last + 1)))
