"""How many pods a node's DRA devices serve, found by trying it on one node of each state."""

from collections.abc import Iterator, Sequence
from itertools import count, islice

import numpy as np

from kubestow.api.pod_traits import replacement_pod
from kubestow.engine.arrays import Integers
from kubestow.engine.framework.interface import PluginFailure, Unschedulable
from kubestow.engine.plugins.dynamic_resources import DynamicResources
from kubestow.engine.snapshot import PodInfo, Snapshot

_MOST_TRIED = 64


class DeviceRoom:
    """For `pods` with equal claims, each its own, on devices that no two nodes share."""

    def __init__(self, plugin: DynamicResources, pods: Sequence[PodInfo], snapshot: Snapshot) -> None:
        self._plugin, self._pods, self._snapshot = plugin, pods, snapshot
        self._states: object = None
        self._counts: dict[int, float] = {}

    def limit(self, room: Integers) -> Integers:
        """The room that is left once the devices are counted."""
        inventory, rows = self._plugin.inventory(self._snapshot, self._pods[:1]), room.nonzero()[0]
        numbers, first, inverse = np.unique(inventory.numbers()[rows], return_index=True, return_inverse=True)
        if self._states is not (states := inventory.states):
            self._states, self._counts = states, {}
        for number, row in zip(numbers.tolist(), rows[first].tolist(), strict=True):
            if number not in self._counts:
                self._counts[number] = self._served(self._snapshot.at(row).name)
        limited = room.copy()
        limited[rows] = np.minimum(room[rows], np.array([self._counts[each] for each in numbers.tolist()])[inverse])
        return limited

    def _served(self, node: str) -> float:
        with self._snapshot.trial():
            for served, pod in enumerate(islice(self._spare_pods(), _MOST_TRIED)):
                try:
                    self._plugin.reserve(pod, node, self._snapshot)
                except (Unschedulable, PluginFailure):
                    return served
        return np.inf

    def _spare_pods(self) -> Iterator[PodInfo]:
        snapshot, model = self._snapshot, self._pods[0].pod
        # Further pods would need a template, which is not always at hand for claims that are made already.
        if any(
            each.resource_claim_name for each in (*model.spec.resource_claims, *model.status.resource_claim_statuses)
        ):
            return (pod for pod in self._pods if pod.key not in snapshot.pod_rows)
        return (snapshot.pod_info(replacement_pod(model, f"{model.name}:{number}")) for number in count())
