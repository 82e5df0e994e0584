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
from kubestow.engine.framework.interface import Filter, Invalidates, Plugin, Refusal
from kubestow.engine.numa import Demand, Reading, admit
from kubestow.engine.numa.in_flight import surely_admits
from kubestow.engine.plugins.kubelet_admission import KubeletAdmission
from kubestow.engine.snapshot import PodInfo, Snapshot
from kubestow.engine.snapshot.numa_states import ByState
from kubestow.live.node_topology import Bar, Book, Rules, Standing

log = logging.getLogger(__name__)

HELD = "node(s) may refuse the pod, as far as their topology reports tell yet"
_BARS = {Bar.MISSING: "node(s) had no usable topology report", Bar.STALE: "node(s) had a stale topology report"}


@dataclass(slots=True)
class Assumption:
    pod: Pod
    """With its `nodeName`."""
    numa: dict[str, list[int]]
    """The NUMA nodes that each container is predicted to get."""
    expires: float = math.inf
    """Set when the bind is over: one that is under way may yet succeed."""


class Ledger:
    """Keeps the snapshot's NUMA states. Call `settle` after changes, and before asking."""

    def __init__(self, snapshot: Snapshot, rules: Rules, clock: Callable[[], float] = time.time) -> None:
        self.rules, self.clock = rules, clock
        self.books: defaultdict[str, Book] = defaultdict(partial(Book, rules))
        self.plugin: Plugin = _TopologyReports(self)
        self.standings: list[Standing | None] = [None]
        self.numbers = np.zeros(0, np.int64)
        """For each row, an index into `standings`."""
        self._snapshot = snapshot
        self._assumed: dict[str, Assumption] = {}
        self._number_of: dict[Standing | None, int] = {None: 0}
        self._changed: set[str] = set()
        self._due: dict[str, float] = {}
        self._topologies = 0
        self._unreported: dict[str, int] = {}
        self._bars: dict[str, Bar] = {}
        self._clearances = lru_cache(maxsize=128)(lambda demand: ByState(partial(self._clears, demand)))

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

    def barred(self, bar: Bar) -> int:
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
        snapshot, now, news = self._snapshot, self.clock(), False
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
                reading, standing = Reading(None, {}, []), Standing(bar=Bar.MISSING)
            if book.due < math.inf:
                self._due[name] = book.due
            self._unreported[name], self._bars[name] = book.unreported, standing.bar if standing else Bar.NONE
            for warning in reading.warnings:
                snapshot.warn(warning, name)
            before, machine = self.standings[self.numbers[row]], snapshot.machines[row]
            if standing and standing.bar is Bar.STALE and not (before and before.bar):
                log.warning("The topology report is stale", extra={"node": name})
            news = news or standing != before or reading.machine != machine
            number = self._number(standing)
            self.numbers[row] = number
            snapshot.at(row).topology = book.topology
            snapshot.set_reading(name, reading.machine, reading.holdings)
        return news

    # Questions

    def cleared(self, pod: PodInfo, rows: Integers) -> Mask:
        """For each of these nodes, whether binding the pod there now can make no kubelet refuse anything."""
        if not (demand := pod.footprint.demand):
            return np.ones(len(rows), bool)
        return self._clearances(demand).of(self.standings, self.numbers[rows]).astype(bool)

    def _clears(self, demand: Demand, standing: Standing | None) -> bool:
        if standing is None or not standing.concerns(demand):
            return True
        if not (transit := standing.transit):
            return False
        if self.rules.allow_uncertain and not (transit.arriving or transit.leaving):
            return admit(transit.machine, demand).admitted
        return surely_admits(transit, demand)

    def _book_for(self, pod: Pod) -> Book:
        book = self.books[name := pod.spec.node_name]
        if book.topology or not book.node:
            self._changed.add(name)
        return book

    def _number(self, standing: Standing | None) -> int:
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
    """Refuses the nodes that the rules bar, and keeps preemption off those whose pods are not all reported."""

    name = "TopologyReports"
    reads = KubeletAdmission.reads

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    def pre_filter(self, pod: PodInfo, snapshot: Snapshot) -> Filter | None:
        return _Reported(self._ledger, pod.footprint.demand) if pod.footprint.demand else None


class _Reported(Filter):
    invalidates = Invalidates.NODE

    def __init__(self, ledger: Ledger, demand: Demand) -> None:
        self._ledger, self._demand = ledger, demand
        self._bars = ByState[Standing | None](
            lambda each: each.bar if each and each.bar and each.concerns(demand) else 0
        )

    def refusals(self, rows: Rows) -> Iterator[Refusal]:
        bars = self._bars.of(self._ledger.standings, self._ledger.numbers[rows])
        for bar, reason in _BARS.items():
            yield Refusal(reason, bars == bar.value, resolvable=False)

    def doubts(self, row: int) -> bool:
        standing = self._ledger.standings[self._ledger.numbers[row]]
        if standing is None or not standing.concerns(self._demand):
            return False
        return standing.transit is None or bool(standing.transit.arriving)
