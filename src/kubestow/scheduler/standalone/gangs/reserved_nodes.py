"""Nodes that are closed to other pods for the sake of a gang.

- A gang that has waited too long, or that is incomplete, reserves the nodes on which it will fit once pods have ended.
- A gang that has just lost a member reserves that node for the replacement.
- A nomination keeps only a pod's share of the node's totals. So a gang's nominated nodes are closed to the pods that
  could take its NUMA nodes or its devices.

Nothing is stored. After a restart the gangs' next cycles, which come in queue order, reserve again.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kubestow.api.gang import GangName
from kubestow.api.pod import Pod
from kubestow.api.text import counted, some
from kubestow.engine.arrays import Mask
from kubestow.engine.scheduling.gangs.evictions import suitable_nodes
from kubestow.engine.scheduling.gangs.search import GangSearch
from kubestow.engine.scheduling.gangs.starvation import nodes_to_wait_for
from kubestow.engine.snapshot import PodInfo, Snapshot
from kubestow.scheduler.standalone.gangs.members import GroupMembers

REPLACEMENT_SECONDS = 15
"""A Job's controller waits 10 s before it replaces a pod that has failed."""


class Turn(NamedTuple):
    """The lesser comes first. An incomplete gang never waits for a reservation that may be waiting for it to end."""

    is_new: bool
    negative_priority: int
    created: float
    key: str

    @classmethod
    def of(cls, pods: Sequence[Pod], key: str, *, is_incomplete: bool = False) -> "Turn":
        stamps = (pod.metadata.creation_timestamp for pod in pods)
        created = min((each.timestamp() for each in stamps if each), default=0)
        return cls(not is_incomplete, -min(pod.priority for pod in pods), created, key)

    def outranks(self, other: "Turn") -> bool:
        return self < other and self.negative_priority <= other.negative_priority


class OpenNodes(NamedTuple):
    mask: Mask | None = None
    """None if all are."""
    note: str = ""
    """A sentence on the others, to follow a message."""

    def is_empty(self, snapshot: Snapshot) -> bool:
        return self.mask is not None and not (self.mask & snapshot.alive).any()


@dataclass
class _Reservation:
    turn: Turn
    nodes: set[str]
    until: float = math.inf


class ReservedNodes:
    def __init__(self, snapshot: Snapshot, members: GroupMembers, clock: Callable[[], float]) -> None:
        self._snapshot, self._members, self._clock = snapshot, members, clock
        self._reservations: dict[GangName, _Reservation] = {}
        self._reopened = False

    def of(self, name: GangName) -> set[str]:
        return found.nodes if (found := self._reservations.get(name)) else set()

    def count(self) -> int:
        """Metrics call this without the lock."""
        return len({node for each in list(self._reservations.values()) for node in each.nodes})

    def open_to(self, pods: Sequence[PodInfo], name: GangName | None = None, turn: Turn | None = None) -> OpenNodes:
        """For one pod, or for the pending pods of the gang of this name."""
        if not (self._reservations or self._snapshot.nominated):
            return OpenNodes()
        turn = turn or Turn.of([pods[0].pod], pods[0].key)
        closed = {
            node: other
            for other, each in self._reservations.items()
            if other != name and each.turn.outranks(turn) and not self._is_awaited(pods[0], each)
            for node in each.nodes
        }
        if any(pod.resources.pod_request or pod.claims for pod in pods):
            for each in self._snapshot.nominated.values():
                other = self._members.name_of(each.pod)
                if other and other != name and -each.priority <= turn.negative_priority:
                    closed[each.pod.status.nominated_node_name] = other
        own = {pod.pod.status.nominated_node_name for pod in pods}
        if not (nodes := closed.keys() & self._snapshot.rows.keys() - own):
            return OpenNodes()
        gangs = some(sorted({str(closed[node]) for node in nodes}))
        return OpenNodes(~self._mask(nodes), f" Reserved for the gang {gangs}: {counted(len(nodes), 'node')}.")

    def reserve(self, search: GangSearch, turn: Turn) -> None:
        """For a gang that does not fit. Of the gangs that could use the same nodes, only the first gets any."""
        name, members = search.gang.name, self._members
        incomplete: dict[GangName, bool] = {}

        def stays(pod: PodInfo) -> bool:
            if (other := members.name_of(pod.pod)) and other not in incomplete:
                incomplete[other] = members.is_incomplete(other)
            return bool(other and incomplete[other])

        usable, nodes = suitable_nodes(search, self._snapshot.alive), set[str]()
        earlier = (each for each in self._reservations.values() if each.turn < turn and each.until == math.inf)
        if not turn.is_new or not any((usable & self._mask(each.nodes)).any() for each in earlier if each.turn.is_new):
            # It keeps its nodes while they will do, or it could move on for ever just before they are free.
            if kept := self.of(name):
                among = search.nodes & self._mask(kept)
                nodes = nodes_to_wait_for(GangSearch(search.attempt.cycle, search.gang, search.pods, among), stays)
            nodes = nodes or nodes_to_wait_for(search, stays)
        self._set(name, _Reservation(turn, nodes) if nodes else None)

    def keep_for_replacement(self, name: GangName, lost: Sequence[Pod]) -> None:
        before = self._reservations.get(name)
        if not before or before.until < math.inf:
            turn = Turn.of(lost, name.key, is_incomplete=True)
            nodes = self.of(name) | {pod.spec.node_name for pod in lost}
            self._set(name, _Reservation(turn, nodes, self._clock() + REPLACEMENT_SECONDS))

    def release(self, name: GangName, *, but_for_replacement: bool = False) -> None:
        if (found := self._reservations.get(name)) and not (but_for_replacement and found.until < math.inf):
            self._set(name, None)

    def take_reopened(self) -> bool:
        """Whether any node has been opened since the last call."""
        for name in [name for name, each in self._reservations.items() if each.until <= self._clock()]:
            self.release(name)
        reopened, self._reopened = self._reopened, False
        return reopened

    def _is_awaited(self, pod: PodInfo, reservation: _Reservation) -> bool:
        """A driver on a reserved node cannot end without the pods that it owns."""
        if not pod.owner or pod.owner[0] != "Pod":
            return False
        row = self._snapshot.pod_rows.get(f"{pod.namespace}/{pod.owner[1]}")
        return row is not None and self._snapshot.at(row).name in reservation.nodes

    def _set(self, name: GangName, reservation: _Reservation | None) -> None:
        self._reopened |= bool(self.of(name) - (reservation.nodes if reservation else set()))
        if reservation:
            self._reservations[name] = reservation
        else:
            self._reservations.pop(name, None)

    def _mask(self, nodes: Iterable[str]) -> Mask:
        mask, rows = np.zeros(self._snapshot.size, bool), self._snapshot.rows
        mask[[rows[node] for node in nodes if node in rows]] = True
        return mask
