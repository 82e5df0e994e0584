"""Node counts with spare room where the scheduler will need it. Each is the answer to a small linear program.

A scheduler that spreads pods fills all nodes at the same rate. So when a pod's turn comes, the nodes that it may use
are about as full as the others, and what is left of them must hold it and all later pods that may go nowhere else.
"""

from typing import NamedTuple

import numpy as np

from kubestow.api.resources import CPU, MEMORY, PODS
from kubestow.engine.arrays import Floats, Integers
from kubestow.engine.scaling.up.estimator import Estimator
from kubestow.engine.scaling.up.solver import cheapest_counts

_MOST_REQUIREMENTS = 24


class Margins(NamedTuple):
    """Each is from 0 to 1."""

    spare: float
    """Of CPUs and memory."""
    spare_devices: float
    beside_devices: float
    """A device counts only if its node has the more CPUs and memory for it."""
    size: float
    """How much large nodes are preferred."""


class MarginProgram:
    def __init__(self, estimator: Estimator, prices: Floats) -> None:
        found, groups = estimator.found, list(estimator.groups_by_domain())
        self._prices, self._free = prices, found.free
        self._counts, self._needs, self._per_node = (np.array(each, float) for each in zip(*groups, strict=True))
        self._shared = [found.resources.index(each) for each in (CPU, MEMORY)]
        self._devices = [at for at, name in enumerate(found.resources) if name not in (CPU, MEMORY, PODS)]
        self._demand = demand = self._counts[:, None] * self._needs
        self._earlier = ((demand.cumsum(axis=0) - demand) / demand.sum(axis=0).clip(1))[:, self._shared]
        """By group: the share of all CPUs and memory that is asked for before its turn."""
        allowed = self._per_node > 0
        masks = {each.tobytes(): each for each in (allowed.any(axis=0), *allowed[::-1])}
        self._masks = np.array(list(masks.values())[:_MOST_REQUIREMENTS])
        confined = np.array([~allowed[:, ~mask].any(axis=1) for mask in self._masks])
        self._later = (confined[..., None] * demand)[:, ::-1].cumsum(axis=1)[:, ::-1]
        """By mask, group and resource: what is still to come of the pods that may use no other offerings."""

    def counts(self, margins: Margins) -> Integers:
        shared, factor = self._shared, 1 + 0.6 * margins.spare**2
        room = 1 - self._earlier / factor
        needed, supply = self._later[:, 0].copy(), self._free.copy()
        needed[:, shared] = (self._later[..., shared] / room.clip(1e-3)).max(axis=1)
        needed[0, shared] *= factor
        for at in self._devices:
            needed[:, at] *= 1 + 0.15 * margins.spare_devices**2
            beside = self._demand[self._needs[:, at] > 0][:, shared].sum(axis=0) / self._demand[:, at].sum().clip(1)
            usable = (self._free[:, shared] / (beside.clip(1) * 16**margins.beside_devices)).min(axis=1)
            supply[:, at] = np.minimum(supply[:, at], usable)
        rows = [supply[:, at] * self._masks[mask] / needed[mask, at] for mask, at in np.argwhere(needed > 0)]
        fitting = (self._free[:, shared] * room[:, None] / self._needs[:, None, shared].clip(1)).min(axis=2)
        places = np.minimum(self._per_node, np.floor(fitting + 0.75)) / self._counts[:, None]
        rows += list(places[np.argsort((places / self._prices).max(axis=1))[:_MOST_REQUIREMENTS]])
        cores = self._free[:, shared[0]].clip(1) / self._free[:, shared[0]].max().clip(1)
        tilt = np.where(self._free[:, self._devices].any(axis=1), 1, cores ** (0.4 * (0.3 - margins.size)))
        counts = cheapest_counts(self._prices * tilt, [each for each in rows if each.any()], whole=False)
        return np.ceil(counts - 0.2).astype(np.int64)
