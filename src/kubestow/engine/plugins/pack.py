"""Pack: ranks nodes, and orders DRA devices, by how few GPUs the placement strands. It rejects nothing."""

from collections.abc import Mapping

import numpy as np

from kubestow.api.meta import signature
from kubestow.engine.arrays import Mask, Rows
from kubestow.engine.dra.requests import RequestContext
from kubestow.engine.dra.search import DeviceOrder, listed_order
from kubestow.engine.framework.interface import MAX_SCORE, Plugin, PluginSettings, Scorer, Scores
from kubestow.engine.packing.cost import CostModel, Costs
from kubestow.engine.packing.dra_devices import Picker
from kubestow.engine.packing.workload_mix import WorkloadMix
from kubestow.engine.plugins.dynamic_resources import DynamicResources
from kubestow.engine.snapshot import PodInfo, Snapshot

_TIE = 1e-6
"""In GPUs."""
_SECOND_BEST = 90
"""Below the top score on an extender's scale of 10 too."""
_CACHED_FIGURES = 1 << 22


class Pack(Plugin):
    """`devices` must take the place of the profile's DynamicResources."""

    name = "Pack"

    def __init__(self, gates: Mapping[str, bool], *, choose_devices: bool, cached: bool) -> None:
        self.devices = DynamicResources(PluginSettings(gates=gates), self._order if choose_devices else None)
        self._gates = gates
        self._cached = cached
        self._model: CostModel | None = None
        self._costs: dict[object, Costs] = {}

    def pre_score(self, pod: PodInfo, snapshot: Snapshot) -> Scorer | None:
        snapshot.tracker(WorkloadMix).note(pod)
        model = self._model_for(snapshot)
        if not model.gpu_types:
            return None
        picker = self.devices.picker(pod, snapshot)
        key = signature(pod.resources.requests), pod.resources.pod_request, picker
        costs = self._costs.pop(key, None) or Costs(model)
        if len(self._costs) * sum(gpu_type.figures.size for gpu_type in model.gpu_types) > _CACHED_FIGURES:
            del self._costs[next(iter(self._costs))]
        self._costs[key] = costs
        return _Cheapest(costs, pod, picker, snapshot.size)

    def _order(self, snapshot: Snapshot) -> DeviceOrder:
        model = self._model_for(snapshot)
        return model.order if model.gpu_types else listed_order

    def _model_for(self, snapshot: Snapshot) -> CostModel:
        sample = snapshot.tracker(WorkloadMix).sample()
        if not (self._cached and self._model and self._model.is_current(snapshot, sample)):
            classes = snapshot.cluster.device_classes
            inventory = self.devices.inventory(snapshot, (pod for pod, _ in sample)) if classes else None
            # A pod's claims get their warnings when that pod is placed.
            context = RequestContext(classes, self._gates, lambda message, subject: None)
            self._model, self._costs = CostModel(snapshot, sample, inventory, context), {}
        return self._model


class _Cheapest(Scorer):
    """Only the cheapest nodes get the top score. The work is in `normalize`, which knows the feasible ones."""

    def __init__(self, costs: Costs, pod: PodInfo, picker: Picker | None, size: int) -> None:
        self._costs, self._pod, self._picker, self._size = costs, pod, picker, size

    def raw(self, rows: Rows) -> Scores:
        return np.zeros(self._size, np.int64)[rows]

    def replica_step(self, nodes: Mask) -> int | None:
        """A pod strands nothing on nodes without GPUs."""
        return None if any((each.present & nodes).any() for each in self._costs.model.gpu_types) else 0

    def normalize(self, raw: Scores, feasible: Mask) -> Scores:
        scores = np.zeros_like(raw)
        if feasible.any():
            costs = self._costs.of(self._pod, self._picker, feasible)[feasible]
            excess = costs - costs.min()
            graded = _SECOND_BEST * (1 - excess / max(excess.max(), _TIE))
            scores[feasible] = np.where(excess < _TIE, MAX_SCORE, graded)
        return scores
