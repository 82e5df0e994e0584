"""The price of each offering, by the objective: cost, least waste or priority."""

from collections.abc import Callable, Sequence

import numpy as np

from kubestow.api.errors import InputError
from kubestow.api.resources import CPU, MEMORY, Amounts, amounts
from kubestow.api.text import some
from kubestow.engine.scaling.options import Objective
from kubestow.engine.scaling.up.offerings import Offering, comparable_costs, size_in_cores

# At equal cost fewer nodes are better, and a node that costs nothing is still added only if it is needed.
_PER_NODE = 1e-5
_PER_TIER = 1e4

Tiers = list[dict[Offering, float]]
"""Prices by offering, the groups of the highest priority first."""


class Pricing:
    def __init__(
        self, offerings: Sequence[Offering], objective: Objective | None, warn: Callable[[str, str], None]
    ) -> None:
        unpriced = list(dict.fromkeys(each.group.name for each in offerings if each.price.guide is None))
        any_priced = any(each.price.guide is not None for each in offerings)
        # Among a catalogue's many types some always lack a price, which is no reason to disregard the others'.
        by_cost = not unpriced or (any_priced and any(each.group.launchables for each in offerings))
        if objective == "cost" and not by_cost:
            raise InputError(f"the objective is cost, but these NodeGroups have no spec.hourlyCost: {some(unpriced)}")
        if objective != "waste" and any_priced and not by_cost:
            for name in unpriced:
                warn("nodes are chosen by least waste, not cost, since these groups have no hourlyCost", name)
        by_cost &= objective != "waste"
        ranked = objective in (None, "priority")
        levels = sorted({each.group.spec.priority * ranked for each in offerings}, reverse=True)
        sizes = [size_in_cores(each.template.empty) for each in offerings]
        weights = comparable_costs([each.price for each in offerings], sizes) if by_cost else sizes
        base = dict(zip(offerings, weights, strict=True))
        least = _PER_NODE * (min(filter(None, base.values()), default=1))

        self.objective: Objective = "priority" if len(levels) > 1 else "cost" if by_cost else "waste"
        self.tiers = [
            {each: base[each] + least for each in offerings if each.group.spec.priority * ranked == level}
            for level in levels
        ]
        self.prices = {
            offering: price * _PER_TIER ** min(rank, 50)
            for rank, tier in enumerate(self.tiers)
            for offering, price in tier.items()
        }
        """On one scale, on which a node of a lower priority outweighs many of a higher one."""

    def tiers_with_fragmentation(self, needs: Sequence[Amounts]) -> Tiers:
        """With a surcharge on nodes that are small beside the difference between large pods and small ones.

        The scheduler fills nodes evenly, so each ends up with about that much left over that no large pod can use.
        """
        sizes = np.array([[each.get(name, 0) for name in (CPU, MEMORY)] for each in needs])
        gaps = np.quantile(sizes, 0.9, axis=0) - np.quantile(sizes, 0.1, axis=0)

        def waste(offering: Offering) -> float:
            free = amounts(offering.template.empty.node.allocatable)
            return min(
                1.0, float(max(gap / (free.get(name) or 1) for gap, name in zip(gaps, (CPU, MEMORY), strict=True)))
            )

        return [{offering: price * (1 + waste(offering)) for offering, price in tier.items()} for tier in self.tiers]
