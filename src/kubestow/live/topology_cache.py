"""The pods that the API server or an exporter has yet to confirm, and which binds are safe meanwhile.

A pod is *assumed* from the decision until the watch shows it bound, and *unreported* from the decision until its
node's topology covers it. Pods that others bind are unreported too. Nothing is stored: after a restart, the bound pods
and the reports tell the same.
"""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np

from kubestow.api.node import Node
from kubestow.api.pod import Pod
from kubestow.api.topology import NodeResourceTopology
from kubestow.engine.arrays import Integers, Mask, Rows
from kubestow.engine.framework.interface import Filter, Invalidates, Plugin, Status
from kubestow.engine.numa import PodRequest, TopologyState, admit
from kubestow.engine.numa.in_flight import surely_admits
from kubestow.engine.plugins.kubelet_admission import KubeletAdmission
from kubestow.engine.snapshot import PodInfo, Snapshot
from kubestow.engine.snapshot.numa_states import ByState
from kubestow.live.node_topology import BindGate, BlockReason, NodeTopology, TopologyRules

log = logging.getLogger(__name__)

HELD = "node(s) may reject the pod, as far as their topology reports tell yet"
_BARS = {
    BlockReason.MISSING: "node(s) had no usable topology report",
    BlockReason.STALE: "node(s) had a stale topology report",
}


@dataclass(slots=True)
class Assumption:
    pod: Pod
    """With its `nodeName`."""
    numa: dict[str, list[int]]
    """The NUMA nodes that each container is predicted to get."""
    expires: float = math.inf
    """Set when the bind is over: one that is under way may yet succeed."""


class TopologyCache:
    """Keeps the snapshot's NUMA states. Call `settle` after changes, and before asking."""

    def __init__(self, snapshot: Snapshot, rules: TopologyRules, clock: Callable[[], float] = time.time) -> None:
        self.rules, self.clock = rules, clock
        self.books: defaultdict[str, NodeTopology] = defaultdict(partial(NodeTopology, rules))
        self.plugin: Plugin = _TopologyReports(self)
        self.standings: list[BindGate | None] = [None]
        self.numbers = np.zeros(0, np.int64)
        """For each row, an index into `standings`."""
        self._snapshot = snapshot
        self._assumed: dict[str, Assumption] = {}
        self._number_of: dict[BindGate | None, int] = {None: 0}
        self._changed: set[str] = set()
        self._due: dict[str, float] = {}
        self._topologies = 0
        self._unreported: dict[str, int] = {}
        self._bars: dict[str, BlockReason] = {}
        self._clearances = lru_cache(maxsize=128)(lambda pod_request: ByState(partial(self._clears, pod_request)))

    # Assumed pods

    def assume(self, pod: Pod, node: str, numa: dict[str, list[int]]) -> None:
        if pod.metadata.uid in self._assumed:
            raise ValueError(f"pod {pod.key} is already assumed")
        bound = pod.replace(spec=pod.spec.replace(node_name=node))
        self._assumed[pod.metadata.uid] = Assumption(bound, numa)
        self.put(bound)

    def forget(self, uid: str) -> Assumption | None:
        """The pod was not bound where it was assumed. Safe to repeat."""
        if assumption := self.confirm(uid):
            self.drop(assumption.pod, admitted=False)
        return assumption

    def confirm(self, uid: str) -> Assumption | None:
        """The watch has taken over."""
        return self._assumed.pop(uid, None)

    def lookup(self, uid: str) -> Assumption | None:
        return self._assumed.get(uid)

    def expired(self) -> list[Assumption]:
        now = self.clock()
        return [each for each in self._assumed.values() if each.expires <= now]

    @property
    def assumed(self) -> int:
        return len(self._assumed)

    # Metrics read these while another thread may be settling, so each is one call over a plain map.

    @property
    def unreported(self) -> int:
        return sum(self._unreported.values())

    def barred(self, bar: BlockReason) -> int:
        """How many nodes are barred for this cause."""
        return list(self._bars.values()).count(bar)

    # What the API server says

    def put(self, pod: Pod) -> None:
        self._book_for(pod).put(pod, self.clock())

    def drop(self, pod: Pod, *, admitted: bool = True) -> None:
        self._book_for(pod).drop(pod.metadata.uid, self.clock(), admitted=admitted)

    def set_node(self, name: str, node: Node | None) -> None:
        self.books[name].set_node(node)
        self._changed.add(name)

    def set_topology(self, name: str, topology: NodeResourceTopology | None) -> None:
        book, expected = self.books[name], bool(self._topologies)
        self._topologies += (topology is not None) - (book.topology is not None)
        book.set_topology(topology, self.clock())
        self._changed.update([name] if expected == bool(self._topologies) else self.books)

    def set_distrusted(self, name: str, distrusted: bool) -> None:
        self.books[name].distrusted = distrusted
        self._changed.add(name)

    def due(self) -> list[str]:
        """The nodes for which time has run out."""
        now = self.clock()
        return [name for name, due in self._due.items() if due <= now]

    def mark_due(self) -> None:
        """Have the next `settle` look at them."""
        self._changed.update(self.due())

    def settle(self) -> bool:
        """Work the changes into the snapshot. Returns whether any node's state or standing is another."""
        snapshot, now, events = self._snapshot, self.clock(), False
        if len(self.numbers) < snapshot.size:
            self.numbers = np.pad(self.numbers, (0, snapshot.size - len(self.numbers)))
        while self._changed:
            book = self.books[name := self._changed.pop()]
            for table in (self._due, self._unreported, self._bars):
                table.pop(name, None)
            if not book.node:
                if not (book.pods or book.topology):
                    del self.books[name]
                continue
            row = snapshot.rows[name]
            try:
                reading, standing = book.settle(now, expected=bool(self._topologies))
            except Exception:  # one node's strange report must not stop the whole cluster's scheduling
                log.exception("Cannot reconcile a topology report", extra={"node": name})
                reading, standing = TopologyState(None, {}, []), BindGate(bar=BlockReason.MISSING)
            if book.due < math.inf:
                self._due[name] = book.due
            self._unreported[name], self._bars[name] = book.unreported, standing.bar if standing else BlockReason.NONE
            for warning in reading.warnings:
                snapshot.warn(warning, name)
            before, machine = self.standings[self.numbers[row]], snapshot.numa_states[row]
            if standing and standing.bar is BlockReason.STALE and not (before and before.bar):
                log.warning("The topology report is stale", extra={"node": name})
            events = events or standing != before or reading.machine != machine
            number = self._number(standing)
            self.numbers[row] = number
            snapshot.at(row).topology = book.topology
            snapshot.set_reading(name, reading.machine, reading.holdings)
        return events

    # Questions

    def cleared(self, pod: PodInfo, rows: Integers) -> Mask:
        """For each of these nodes, whether binding the pod there now can make no kubelet reject anything."""
        if not (pod_request := pod.resources.pod_request):
            return np.ones(len(rows), bool)
        return self._clearances(pod_request).of(self.standings, self.numbers[rows]).astype(bool)

    def _clears(self, pod_request: PodRequest, standing: BindGate | None) -> bool:
        if standing is None or not standing.concerns(pod_request):
            return True
        if not (transit := standing.transit):
            return False
        if self.rules.allow_uncertain and not (transit.arriving or transit.leaving):
            return admit(transit.machine, pod_request).admitted
        return surely_admits(transit, pod_request)

    def _book_for(self, pod: Pod) -> NodeTopology:
        book = self.books[name := pod.spec.node_name]
        if book.topology or not book.node:
            self._changed.add(name)
        return book

    def _number(self, standing: BindGate | None) -> int:
        if standing not in self._number_of:
            if len(self.standings) > 2 * len(self.numbers) + 2000:
                current = np.union1d(self.numbers, [0])
                self.numbers = np.searchsorted(current, self.numbers)
                self.standings = [self.standings[number] for number in current]
                self._number_of = {each: number for number, each in enumerate(self.standings)}
            self._number_of[standing] = len(self.standings)
            self.standings.append(standing)
        return self._number_of[standing]


class _TopologyReports(Plugin):
    """Rejects the nodes that the rules bar, and keeps preemption off those whose pods are not all reported."""

    name = "TopologyReports"
    reads = KubeletAdmission.reads

    def __init__(self, topology_cache: TopologyCache) -> None:
        self._topology_cache = topology_cache

    def pre_filter(self, pod: PodInfo, snapshot: Snapshot) -> Filter | None:
        return _Reported(self._topology_cache, pod.resources.pod_request) if pod.resources.pod_request else None


class _Reported(Filter):
    invalidates = Invalidates.NODE

    def __init__(self, topology_cache: TopologyCache, pod_request: PodRequest) -> None:
        self._topology_cache, self._demand = topology_cache, pod_request
        self._bars = ByState[BindGate | None](
            lambda each: each.bar if each and each.bar and each.concerns(pod_request) else 0
        )

    def statuses(self, rows: Rows) -> Iterator[Status]:
        bars = self._bars.of(self._topology_cache.standings, self._topology_cache.numbers[rows])
        for bar, reason in _BARS.items():
            yield Status(reason, bars == bar.value, resolvable=False)

    def doubts(self, row: int) -> bool:
        standing = self._topology_cache.standings[self._topology_cache.numbers[row]]
        if standing is None or not standing.concerns(self._demand):
            return False
        return standing.transit is None or bool(standing.transit.arriving)
