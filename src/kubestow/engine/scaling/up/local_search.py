"""Cheaper orders than one that works, for the replay to try."""

import heapq
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from kubestow.engine.scaling.up.equivalence_groups import EquivalenceGroups
from kubestow.engine.scaling.up.offerings import NodeCounts, Offering

_MOST_VISITS = 5_000


def cost_of(order: NodeCounts, prices: Mapping[Offering, float]) -> float:
    return sum(prices[offering] * count for offering, count in order.items())


class LocalSearch:
    """`works` replays an order, and `may_go_on` says whether there is time for another replay."""

    def __init__(
        self,
        found: EquivalenceGroups,
        prices: Mapping[Offering, float],
        works: Callable[[NodeCounts], bool],
        may_go_on: Callable[[], bool],
    ) -> None:
        self._offers = sorted(found.offerings, key=prices.__getitem__)
        self._prices = prices
        self._works = works
        self._may_go_on = may_go_on
        self._tried: set[frozenset[tuple[Offering, int]]] = set()
        # An order is not worth a replay unless its room and its places add up to what the pods need.
        batches = found.batches
        counts = np.array([len(each.pods) for each in batches])
        self._needed = np.hstack([counts @ np.array([each.needs for each in batches]), counts])
        places = np.array([each.per_node for each in batches]).T
        self._supply = dict(zip(found.offerings, np.hstack([found.room, places]), strict=True))

    def improve(self, order: NodeCounts) -> NodeCounts:
        """Trim, swap single nodes, and then, as far as time allows, go through all cheaper orders."""
        while better := next(filter(self._accepts, self._neighbours(order)), None):
            order = better
        return next(filter(self._accepts, self._cheapest_first(cost_of(order, self._prices))), order)

    def _accepts(self, order: NodeCounts) -> bool:
        key = frozenset(order.items())
        if key in self._tried or not self._may_go_on() or not self._adds_up(order):
            return False
        self._tried.add(key)
        return self._works(order)

    def _adds_up(self, order: NodeCounts) -> bool:
        if not order.keys() <= self._supply.keys():
            return True
        return bool(
            np.all(sum(self._supply[offering] * count for offering, count in order.items()) >= self._needed * 0.9999)
        )

    def _neighbours(self, order: NodeCounts) -> Iterator[NodeCounts]:
        prices, cost = self._prices, cost_of(order, self._prices)
        dearest_first = sorted(order, key=lambda offering: -prices[offering] * order[offering])
        for share in (16, 64, None):
            for offering in dearest_first:
                yield order - NodeCounts({offering: max(1, order[offering] // share) if share else 1})
        for offering in self._offers:
            yield +NodeCounts({offering: int(np.ceil(cost / prices[offering] - 1e-9)) - 1})
        for offering in dearest_first:
            for other in self._offers:
                if prices[other] < prices[offering]:
                    yield order - NodeCounts([offering]) + NodeCounts([other])

    def _cheapest_first(self, below: float) -> Iterator[NodeCounts]:
        """Each multiset of offers is reached once: by adding its dearest offer again, or by making one dearer."""
        prices = [self._prices[offering] for offering in self._offers]
        heap: list[tuple[float, tuple[int, ...]]] = [(prices[0], (0,))] if prices else []
        for _ in range(_MOST_VISITS):
            if not heap or not self._may_go_on():
                return
            cost, chosen = heapq.heappop(heap)
            if cost >= below * (1 - 1e-9):
                return
            yield NodeCounts(self._offers[index] for index in chosen)
            last = chosen[-1]
            heapq.heappush(heap, (cost + prices[last], (*chosen, last)))
            if last + 1 < len(prices):
                heapq.heappush(heap, (cost - prices[last] + prices[last + 1], (*chosen[:-1], last + 1)))
