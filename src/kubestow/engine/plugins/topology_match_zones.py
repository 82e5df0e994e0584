"""What is free in the zones of Crane's topologies, and which of them a pod is given."""

from collections import defaultdict
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from kubestow.api import crane
from kubestow.api.crane import PinningRequest, Shares
from kubestow.api.resources import CPU, Amounts, added
from kubestow.engine.snapshot import NodeInfo, PodInfo, Snapshot, Tracker

_BOTH_PIN = "Crane's topology says Static, but the kubelet pins CPUs too, so the kubelet decides"


class Unmanaged(Enum):
    """A node whose CPUs this plugin does not assign."""

    UNKNOWN = auto()
    KUBELETS = auto()


class FreeZones(NamedTuple):
    aware: bool
    free: tuple[tuple[str, tuple[tuple[str, int], ...]], ...]

    def zones(self) -> list[tuple[str, Amounts]]:
        """From the most free CPU to the least; equals stay in the node's order."""
        return sorted(((name, dict(free)) for name, free in self.free), key=lambda zone: -zone[1].get(CPU, 0))

    def keeps_together(self, request: PinningRequest) -> bool:
        return self.aware if request.aware is None else request.aware

    def assign(self, request: PinningRequest) -> Shares:
        """Empty if the zones cannot hold all of it."""
        if self.keeps_together(request):
            for name, free in self.zones():
                if all(amount <= free.get(resource, 0) for resource, amount in request.requests.items()):
                    return {name: request.requests}
            return {}
        left, shares = dict(request.requests), {}
        for name, free in self.zones():
            taken = {resource: min(amount, usable(free, resource)) for resource, amount in left.items()}
            if any(taken.values()):
                shares[name] = taken
                left = {resource: amount - taken[resource] for resource, amount in left.items()}
        return {} if any(left.values()) else shares


ZoneState = FreeZones | Unmanaged


def usable(free: Amounts, resource: str) -> int:
    amount = max(0, free.get(resource, 0))
    return amount - amount % 1000 if resource == CPU else amount


class Zones(Tracker):
    """Each node's state, numbered so that nodes in the same state share one verdict.

    What a pod holds is its result annotation and nothing else, so it is given back whenever the pod leaves.
    """

    kinds = (crane.KIND,)

    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__(snapshot)
        self.states: list[ZoneState] = [Unmanaged.UNKNOWN]
        self.numbers = np.zeros(snapshot.size, np.int64)
        self._number_of: dict[ZoneState, int] = {Unmanaged.UNKNOWN: 0}
        self._topologies: dict[int, crane.CraneTopology | None] = {}
        self._used: defaultdict[int, Shares] = defaultdict(dict)
        self._changed: set[int] = set()

    def on_node(self, row: int, node: NodeInfo, sign: int) -> None:
        self._topologies[row] = self.snapshot.cluster.objects(crane.KIND).get(node.name)
        self._changed.add(row)

    def on_pod(self, row: int, pod: PodInfo, sign: int) -> None:
        if crane.RESULT not in pod.pod.metadata.annotations:
            return
        if crane.MALFORMED_RESULT in crane.invalid_annotations(pod.pod):
            self.snapshot.warn(crane.MALFORMED_RESULT, pod.key)
        used = self._used[row]
        for zone, share in crane.numa_result(pod.pod).items():
            used[zone] = added(used.get(zone, {}), {resource: sign * amount for resource, amount in share.items()})
        self._changed.add(row)

    def on_numa_state(self, row: int) -> None:
        self._changed.add(row)

    def settle(self) -> None:
        """Call this before reading `numbers`. It is put off because a node's kubelet is read after it has come."""
        while self._changed:
            state = self._state(row := self._changed.pop())
            if state not in self._number_of:
                self._number_of[state] = len(self.states)
                self.states.append(state)
            self.numbers[row] = self._number_of[state]

    def __getitem__(self, row: int) -> ZoneState:
        self.settle()
        return self.states[self.numbers.item(row)]

    def _state(self, row: int) -> ZoneState:
        topology, state = self._topologies.get(row), self.snapshot.numa_states[row]
        if state and CPU in state.layout.managed:
            if topology and topology.pins:
                self.snapshot.warn(_BOTH_PIN, self.snapshot.at(row).name)
            return Unmanaged.KUBELETS
        if not topology:
            return Unmanaged.UNKNOWN
        if not topology.pins:
            return Unmanaged.KUBELETS
        used = self._used[row]
        free = (
            (zone, tuple((name, amount - used.get(zone, {}).get(name, 0)) for name, amount in allocatable.items()))
            for zone, allocatable in topology.allocatable.items()
        )
        return FreeZones(topology.aware, tuple(free))
