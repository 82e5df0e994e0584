"""Node counts for a scheduler that packs pods, as under MostAllocated.

Such a scheduler opens the smallest empty node that fits, and fills it. So a node with devices is kept for the pods that
need them only while there are smaller nodes without. And a node too many stays empty and changes nothing, so a set may
be tried with spare nodes, and then be cut to those that were used.
"""

import numpy as np

from kubestow.api.resources import CPU, MEMORY, PODS
from kubestow.engine.arrays import Floats, Integers
from kubestow.engine.scaling.up.estimator import Estimator

_SPARE = 0.1
_SAMPLES = 300
_PRICE_NOISE = 0.03
_TILT = 0.04
"""Towards larger nodes, as many small ones take long to estimate."""


class PackedMixes:
    """Its tables are by group of pods and offering. A filler is a node without devices."""

    def __init__(self, estimator: Estimator, prices: Floats) -> None:
        found, self._prices, self._random = estimator.found, prices, np.random.default_rng(0)
        counts, needs, per_node = (np.array(each, float) for each in zip(*estimator.groups_by_domain(), strict=True))
        shared = [found.resources.index(each) for each in (CPU, MEMORY)]
        devices = [at for at, name in enumerate(found.resources) if name not in (CPU, MEMORY, PODS)]
        totals = (counts @ needs).clip(1)[shared]
        self._supply, self._demand = found.free[:, shared] / totals, counts[:, None] * needs[:, shared] / totals
        self._sizes, self._useful = self._supply.max(axis=1), self._supply.min(axis=1).clip(1e-12)
        self._devices = found.free[:, devices].max(axis=1, initial=0)
        self._has_devices, self._wants_devices = self._devices > 0, needs[:, devices].sum(axis=1) > 0
        self._allowed, self._nodes_needed = per_node > 0, counts[:, None] / per_node.clip(1)
        self._suited = self._allowed & (self._has_devices == self._wants_devices[:, None])

    def likely(self) -> list[Integers]:
        """Random mixes, those first that should cost least."""
        ranked = sorted((self._sample() for _ in range(_SAMPLES)), key=lambda each: each[0])
        by_devices: dict[bytes, Integers] = {}
        for _, counts in ranked:
            by_devices.setdefault(counts[self._has_devices].tobytes() or counts.tobytes(), counts)
        return list(by_devices.values())

    def _sample(self) -> tuple[float, Integers]:
        chosen = self._choose()
        needed, wants = self._nodes_needed[np.arange(len(chosen)), chosen], self._wants_devices
        # Once a pod has opened a node with devices, later pods use the rest of it, and need no filler.
        lacking = (self._demand - (needed * wants)[:, None] * self._supply[chosen]).cumsum(axis=0).max()
        share = max(lacking, 0) / self._demand[~wants].sum(axis=0).max().clip(1e-12)
        cost = (needed * np.where(wants, 1, share / 1.25)) @ self._prices[chosen]
        return cost, np.ceil(np.bincount(chosen, needed, len(self._sizes))).astype(np.int64)

    def _choose(self) -> Integers:
        """For each group a cheap offering, such that nodes are opened in order: fillers, early devices, late ones."""
        chance, supply, wants = self._random, self._supply, self._wants_devices[:, None]
        first, second = supply[chance.integers(len(supply), size=2)]
        late = np.arange(len(wants))[:, None] >= chance.integers(-len(wants), len(wants))
        above = (supply >= (np.maximum(first, second) if not late.all() else first)).all(axis=1)
        early_ones = (supply >= first).all(axis=1) & (supply < second).all(axis=1)
        late_ones = above & (self._devices <= chance.choice(self._devices.clip(1)))
        in_order = np.where(wants, np.where(late, late_ones, early_ones), (supply < first).all(axis=1))
        prices = self._prices * chance.lognormal(0, _PRICE_NOISE, len(supply))
        # Other pods use some of the CPUs and memory beside devices, and so pay for them.
        for_devices = prices - chance.random() * (prices / self._useful).min() * self._useful
        costs = np.where(wants, for_devices / self._devices.clip(1), prices / self._useful / self._sizes**_TILT)
        costs /= costs.max(axis=1, keepdims=True)
        return np.asarray((costs + ~in_order + 2 * ~self._suited + 4 * ~self._allowed).argmin(axis=1))

    def with_spare(self, counts: Integers) -> Integers:
        """More of the offerings in it that each group would open last."""
        present = self._allowed & (counts > 0)
        last = ((self._sizes + self._suited * self._sizes.max()) * present).argmax(axis=1)
        spare, groups = np.zeros(len(counts)), np.flatnonzero(present.any(axis=1))
        np.maximum.at(spare, last[groups], self._nodes_needed[groups, last[groups]])
        return counts + np.ceil(spare + _SPARE * counts * (spare > 0)).astype(np.int64)
