"""Cheaper orders than one that works, for the replay to try."""

import heapq
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from kubestow.engine.scaling.up.equivalence_groups import Survey
from kubestow.engine.scaling.up.offerings import Offer, Order

_MOST_VISITS = 5_000


def cost_of(order: Order, prices: Mapping[Offer, float]) -> float:
    return sum(prices[offer] * count for offer, count in order.items())


class Thrift:
    """`works` replays an order, and `may_go_on` says whether there is time for another replay."""

    def __init__(
        self,
        found: Survey,
        prices: Mapping[Offer, float],
        works: Callable[[Order], bool],
        may_go_on: Callable[[], bool],
    ) -> None:
        self._offers = sorted(found.offers, key=prices.__getitem__)
        self._prices = prices
        self._works = works
        self._may_go_on = may_go_on
        self._tried: set[frozenset[tuple[Offer, int]]] = set()
        # An order is not worth a replay unless its room and its places add up to what the pods need.
        batches = found.batches
        counts = np.array([len(each.pods) for each in batches])
        self._needed = np.hstack([counts @ np.array([each.needs for each in batches]), counts])
        places = np.array([each.per_node for each in batches]).T
        self._supply = dict(zip(found.offers, np.hstack([found.room, places]), strict=True))

    def improve(self, order: Order) -> Order:
        """Trim, swap single nodes, and then, as far as time allows, go through all cheaper orders."""
        while better := next(filter(self._accepts, self._neighbours(order)), None):
            order = better
        return next(filter(self._accepts, self._cheapest_first(cost_of(order, self._prices))), order)

    def _accepts(self, order: Order) -> bool:
        key = frozenset(order.items())
        if key in self._tried or not self._may_go_on() or not self._adds_up(order):
            return False
        self._tried.add(key)
        return self._works(order)

    def _adds_up(self, order: Order) -> bool:
        if not order.keys() <= self._supply.keys():
            return True
        return bool(np.all(sum(self._supply[offer] * count for offer, count in order.items()) >= self._needed * 0.9999))

    def _neighbours(self, order: Order) -> Iterator[Order]:
        prices, cost = self._prices, cost_of(order, self._prices)
        dearest_first = sorted(order, key=lambda offer: -prices[offer] * order[offer])
        for share in (16, 64, None):
            for offer in dearest_first:
                yield order - Order({offer: max(1, order[offer] // share) if share else 1})
        for offer in self._offers:
            yield +Order({offer: int(np.ceil(cost / prices[offer] - 1e-9)) - 1})
        for offer in dearest_first:
            for other in self._offers:
                if prices[other] < prices[offer]:
                    yield order - Order([offer]) + Order([other])

    def _cheapest_first(self, below: float) -> Iterator[Order]:
        """Each multiset of offers is reached once: by adding its dearest offer again, or by making one dearer."""
        prices = [self._prices[offer] for offer in self._offers]
        heap: list[tuple[float, tuple[int, ...]]] = [(prices[0], (0,))] if prices else []
        for _ in range(_MOST_VISITS):
            if not heap or not self._may_go_on():
                return
            cost, chosen = heapq.heappop(heap)
            if cost >= below * (1 - 1e-9):
                return
            yield Order(self._offers[index] for index in chosen)
            last = chosen[-1]
            heapq.heappush(heap, (cost + prices[last], (*chosen, last)))
            if last + 1 < len(prices):
                heapq.heappush(heap, (cost - prices[last] + prices[last + 1], (*chosen[:-1], last + 1)))
