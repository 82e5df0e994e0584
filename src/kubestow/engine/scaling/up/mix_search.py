"""Looks for a cheap mix of nodes for many pods, by estimates in place of replays.

The solver's mix fails because the scheduler does not save a node for the pods that need it: earlier pods take the CPUs
beside a GPU, or the room in a zone. More nodes of the same kind are a costly cure, where a few cheap nodes that draw
the earlier pods away, or a similar kind with more CPUs, may do. Only trying tells, so each round tries a batch of sets,
and goes on from the one whose cost, with a penalty for each pod left, is lowest. The first rounds try whole mixes,
from `margins` or `packed_mixes`, and the later ones small changes.
"""

import random
from collections.abc import Callable, Iterable, Mapping
from itertools import accumulate, chain, islice

import numpy as np

from kubestow.api.resources import CPU
from kubestow.engine.arrays import Floats, Integers
from kubestow.engine.scaling.up.estimator import Estimator
from kubestow.engine.scaling.up.margins import MarginProgram, Margins
from kubestow.engine.scaling.up.offerings import NodeCounts, Offering
from kubestow.engine.scaling.up.packed_mixes import PackedMixes

_BATCH = 16
_FIRST_ROUNDS, _MOST_ROUNDS = 3, 24
_EFFORT = 70_000_000
"""Nodes scored, for each time the solver's cost that may still be saved."""
_LEAST_EFFORT, _MOST_EFFORT = 200_000, 12_000_000
_COMBINED = 4
_MOST_NODES = 3000


class MixSearch:
    """It is seeded, so that the same input gives the same plan. `allowed` says whether counts keep the limits."""

    def __init__(
        self, estimator: Estimator, prices: Mapping[Offering, float], allowed: Callable[[NodeCounts], bool]
    ) -> None:
        self._estimator, self._allowed, self._found = estimator, allowed, estimator.found
        self._random = random.Random(0)
        self._prices = np.array([prices[each] for each in self._found.offerings])
        self._per_node = np.array([each.per_node for each in self._found.groups])
        self._pod_prices = (self._prices / self._per_node.clip(1e-9)).min(axis=1) * self._per_node.any(axis=1)
        unit_prices = (self._prices[:, None] / self._found.free.clip(1e-9)).min(axis=0)
        self._main_resource = (self._found.free * unit_prices).argmax(axis=1)
        """By offering: the resource that most of its price is paid for."""
        self._packed = None if estimator.spreads else PackedMixes(estimator, self._prices)
        self._tried: set[bytes] = set()
        self._sets: list[Integers] = []
        self._left: list[Integers] = []
        """By set and step: how many pods are estimated to be left."""
        self._least = 0.0

    def run(self, start: NodeCounts) -> NodeCounts | None:
        """The cheapest counts found that are estimated to leave no pod."""
        first = np.array([start[offering] for offering in self._found.offerings])
        self._least = first @ self._prices
        self._try([first, *(self._scaled(first, each) for each in (1.01, 1.02, 1.04, 1.1))])
        if self._packed:
            likely = iter(self._packed.likely())
            for _ in range(_FIRST_ROUNDS):
                self._try(likely)
        else:
            self._try_margins()
        weight, combined = 2.0, list[Integers]()
        for done in range(_MOST_ROUNDS):
            if self._is_done():
                break
            losses = self._losses(weight)
            parent, left = self._sets[at := int(losses.argmin())], self._left[at]
            missed, size = left @ self._pod_prices / (parent @ self._prices), 0.04 * 0.3 ** (done / _MOST_ROUNDS)
            larger = [self._scaled(parent, 1 + 0.01 * done + each * missed) for each in (1, 3)] if missed else []
            changes = (self._changed(parent, left, size) for _ in range(10 * _BATCH))
            tried = self._try(chain(combined, larger, changes))
            gains = losses[at] - self._losses(weight)[tried]
            better = [self._sets[tried[e]] - parent for e in np.argsort(-gains)[:_COMBINED] if gains[e] > 0]
            combined = [parent + each for each in accumulate(better)] + [parent + 2 * each for each in better[:2]]
            weight *= 1.3 if missed else 0.7
        return None if (best := self._best()) is None else self._counts(best)

    def _try_margins(self) -> None:
        program, centre, width = MarginProgram(self._estimator, self._prices), Margins(0.5, 0.45, 0.5, 0.6), 0.45
        for _ in range(_FIRST_ROUNDS):
            if self._is_done():
                return
            near = [
                Margins(*(min(1, abs(each + self._random.uniform(-width, width))) for each in centre))
                for _ in range(_BATCH)
            ]
            by_counts = {program.counts(each).tobytes(): each for each in near}
            self._try(np.frombuffer(each, np.int64) for each in by_counts)
            ranked = (self._sets[at].tobytes() for at in self._losses(2).argsort())
            centre, width = next((by_counts[each] for each in ranked if each in by_counts), centre), 0.6 * width

    def _try(self, sets: Iterable[Integers]) -> list[int]:
        """Estimate a batch of those that are new and allowed. Returns their indexes."""
        if not (batch := list(islice(filter(self._is_new, (each.clip(0) for each in sets)), _BATCH))):
            return []
        batch = list(map(self._with_spare, batch))
        used, left = self._estimator.estimate(np.array(batch))
        self._sets += list(used) if self._packed else batch
        self._left += list(left)
        return list(range(len(self._sets) - len(batch), len(self._sets)))

    def _with_spare(self, counts: Integers) -> Integers:
        if self._packed and self._allowed(self._counts(ample := self._packed.with_spare(counts))):
            return ample
        return counts

    def _is_new(self, counts: Integers) -> bool:
        if (key := counts.tobytes()) in self._tried or (self._tried and not 0 < counts.sum() <= _MOST_NODES):
            return False
        self._tried.add(key)
        return self._allowed(self._counts(counts))

    def _losses(self, weight: float) -> Floats:
        """The last few pods are the dearest to place, however small they are."""
        missed = np.array(self._left) @ (self._pod_prices + self._pod_prices.mean() * (self._pod_prices > 0))
        return np.asarray(np.array(self._sets) @ self._prices + weight * (missed + np.sqrt(missed * self._least / 100)))

    def _best(self) -> Integers | None:
        holding = (each for each, left in zip(self._sets, self._left, strict=True) if not left @ self._pod_prices)
        return min(holding, key=lambda each: float(each @ self._prices), default=None)

    def _is_done(self) -> bool:
        if (best := self._best()) is None:
            return self._estimator.effort > 2 * _MOST_EFFORT
        worth = _EFFORT * (best @ self._prices / self._least - 1.02)
        return bool(self._estimator.effort > np.clip(worth, _LEAST_EFFORT, _MOST_EFFORT))

    def _scaled(self, counts: Integers, factor: float) -> Integers:
        return np.floor(counts * factor + 0.7).astype(np.int64)

    def _changed(self, parent: Integers, left: Integers, size: float) -> Integers:
        """Add, remove or exchange nodes. `size` is the usual share of the cost that is added or removed."""
        counts, choice, free = parent.copy(), self._random.random(), self._found.free
        budget = size * (parent @ self._prices) * self._random.choice([0.25, 0.5, 1])
        old = self._weighted(np.sqrt(parent * self._prices))
        if self._random.random() < 0.15:  # small nodes draw small pods away from where large ones must go
            new = self._cheap(free[:, self._found.resources.index(CPU)] ** 0.6)
            counts[new] += max(1, round(budget / self._prices[new]))
        elif choice < 0.15 and (missed := left * self._pod_prices).any():
            new = self._cheap(self._per_node[self._weighted(missed)])
            counts[new] += max(1, round(budget / self._prices[new]))
        elif choice < (0.35 if left.any() else 0.1):
            new = self._cheap(free[:, self._main_resource[old]])
            counts[new] += max(1, round(budget / self._prices[new]))
        elif choice < 0.5:
            counts[old] -= max(1, round(budget / self._prices[old] / 2))
        else:
            supply = free[:, self._main_resource[old]]
            new, removed = self._cheap(supply), max(1, round(parent[old] * self._random.choice([0.1, 0.25, 0.5, 1])))
            counts[old] -= removed
            counts[new] += int(removed * supply[old] / max(supply[new], 1) + self._random.random())
        return counts

    def _cheap(self, supply: Floats) -> int:
        """An offering, and most likely one that has much of this for its price."""
        value = supply / self._prices
        return self._weighted((value / value.max()) ** 8) if value.any() else 0

    def _weighted(self, weights: Floats) -> int:
        return self._random.choices(range(len(weights)), weights.tolist())[0]

    def _counts(self, counts: Integers) -> NodeCounts:
        return NodeCounts({self._found.offerings[at]: int(counts[at]) for at in np.flatnonzero(counts).tolist()})
