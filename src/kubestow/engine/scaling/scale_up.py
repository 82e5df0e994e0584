"""Which nodes to add for the pods that have no place.

The optimiser only proposes. What counts is the replay: all new nodes are there at once, and the pods are placed in
queue order by the cluster's own profiles, which spread them where the optimiser would have packed them.

1. Buy in waves, each for the pods that the last one left, to learn which pods can be placed at all.
2. Grow the sum of the waves until one replay places as many.
3. Look for cheaper orders that do so too.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from kubestow.api.pod import Pod
from kubestow.engine.handle import Handle
from kubestow.engine.placing import Placement, Placer
from kubestow.engine.scaling.covering import cover
from kubestow.engine.scaling.fleet import Fleet
from kubestow.engine.scaling.limits import Draw, Limits, exceeded
from kubestow.engine.scaling.offers import Offer, Order, deliver, offers_of
from kubestow.engine.scaling.pricing import Pricing
from kubestow.engine.scaling.survey import survey
from kubestow.engine.scaling.thrift import Thrift, cost_of

# Effort is counted in placements, not seconds, so that the same input gives the same plan.
_THRIFT_EFFORT = 12_000
_EFFORT_PER_REPLAY = 15
_MOST_GROWTH_STEPS = 24


@dataclass
class Outcome:
    """Of replaying the waiting pods."""

    order: Order
    placements: list[Placement]
    nodes: dict[str, Offer] = field(default_factory=dict)

    @property
    def left(self) -> list[Pod]:
        return [each.pod for each in self.placements if not each.node]

    @property
    def used(self) -> Order:
        return Order(self.nodes[name] for name in {each.node for each in self.placements} if name in self.nodes)

    @property
    def shortfall(self) -> list[int]:
        """The priorities of the pods left out, highest first, so that less is better."""
        return sorted((pod.priority for pod in self.left), reverse=True)


class ScaleUp:
    def __init__(self, fleet: Fleet, limits: Limits, handle: Handle) -> None:
        self._fleet = fleet
        self._limits = limits
        self._handle = handle
        self._effort = 0
        self.offers = offers_of(fleet, limits)
        self.pricing = Pricing(self.offers, fleet.options.objective, handle.snapshot.warn)

    def buy(self, pods: Sequence[Pod]) -> Outcome:
        """Add the chosen nodes to the snapshot, and place the pods on them."""
        return self.replay(self._decide(pods), pods)

    def _decide(self, pods: Sequence[Pod]) -> Order:
        if not pods or not self.offers:
            return Order()
        with self._handle.snapshot.trial():
            waves = self._buy_in_waves(pods)
        if not waves:
            return Order()
        staged = sum((wave.used for wave in waves), Order())
        at_once = len(waves) == 1 and waves[0].order == staged
        best = waves[0] if at_once else self._grow(pods, staged, waves[-1].shortfall)
        best = self._economise(pods, best)
        prices = self.pricing.prices
        if cost_of(best.order, prices) > 1.5 * cost_of(staged, prices):
            self._handle.snapshot.warn(
                f"{staged.total()} new nodes would hold the pods if they came one after another, but the scheduler "
                f"spreads small pods over them first; a higher priority for the large pods, or MostAllocated scoring, "
                f"would make the plan cheaper"
            )
        return best.order

    def replay(self, order: Order, pods: Iterable[Pod]) -> Outcome:
        """Add the nodes to the snapshot and place the pods."""
        nodes = deliver(order, self._handle)
        placements = Placer(self._handle, preempt=False, diagnose=False).place_all(pods)
        self._effort += len(placements) + len(nodes) + _EFFORT_PER_REPLAY
        return Outcome(order, placements, nodes)

    def _try(self, order: Order, pods: Iterable[Pod]) -> Outcome:
        with self._handle.snapshot.trial():
            return self.replay(order, pods)

    def _buy_in_waves(self, pods: Sequence[Pod]) -> list[Outcome]:
        waves: list[Outcome] = []
        bought = Order()
        while pods and (wave := self._next_wave(pods, bought)):
            waves.append(wave)
            bought += wave.used
            pods = wave.left
        return waves

    def _next_wave(self, pods: Sequence[Pod], bought: Order) -> Outcome | None:
        """Add nodes for these pods, from the highest tier that helps, and keep those that get a pod."""
        snapshot, options = self._handle.snapshot, self._fleet.options
        headroom = self.headroom(bought)
        infos = [snapshot.pod_info(pod) for pod in pods]
        for tier in self.pricing.tiers:
            prices = {offer: price for offer, price in tier.items() if not exceeded(offer.draw, headroom)}
            while prices:
                order, timed_out = cover(survey(infos, prices, self._handle), prices, headroom, options.solver_seconds)
                if timed_out:
                    snapshot.warn("the optimiser ran out of time, so a cheaper mix of nodes may exist")
                if not order:
                    break
                snapshot.fork()
                wave = self.replay(order, pods)
                if wave.used:
                    for name in wave.nodes.keys() - {each.node for each in wave.placements}:
                        snapshot.remove_node(name)
                    snapshot.commit()
                    return wave
                snapshot.revert()
                prices = {offer: price for offer, price in prices.items() if offer not in order}
        return None

    def _grow(self, pods: Sequence[Pod], order: Order, goal: list[int]) -> Outcome:
        """Nodes added for the pods that are left draw earlier pods too, so each step adds more boldly."""
        best: Outcome | None = None
        for step in range(_MOST_GROWTH_STEPS):
            with self._handle.snapshot.trial():
                outcome = self.replay(order, pods)
                if best is None or outcome.shortfall < best.shortfall:
                    best = outcome
                more = self._next_wave(outcome.left, order) if outcome.shortfall > goal else None
            if not more:
                break
            order = order + self._within_limits(more.used, 2.0 ** (step / 2), order)
        assert best is not None
        return best

    def _within_limits(self, more: Order, factor: float, bought: Order) -> Order:
        scaled = Order({offer: math.floor(count * factor) for offer, count in more.items()})
        return scaled if self._keeps_limits(bought + scaled) else more

    def _economise(self, pods: Sequence[Pod], best: Outcome) -> Outcome:
        snapshot, prices = self._handle.snapshot, self.pricing.prices
        self._effort = 0

        def works(order: Order) -> bool:
            nonlocal best
            if self._keeps_limits(order) and (outcome := self._try(order, pods)).shortfall <= best.shortfall:
                best = outcome
            return best.order is order

        def may_go_on() -> bool:
            return self._effort + 3 * len(pods) < _THRIFT_EFFORT

        if may_go_on():
            placed = [snapshot.pod_info(each.pod) for each in best.placements if each.node]
            Thrift(survey(placed, prices, self._handle), prices, works, may_go_on).improve(best.order)
        while best.used != best.order:
            best = self._try(best.used, pods)
        return best

    def headroom(self, bought: Order) -> Draw:
        return self._limits.headroom((offer.draw, count) for offer, count in bought.items())

    def _keeps_limits(self, order: Order) -> bool:
        return all(left >= 0 for left in self.headroom(order).values())
