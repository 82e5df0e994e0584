"""The pods that a preemption may evict, as arrays over the nodes."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import compress
from operator import is_not

import numpy as np

from kubestow.api.kinds import POD_DISRUPTION_BUDGET
from kubestow.api.resources import PODS
from kubestow.engine.arrays import Floats, Integers, Mask
from kubestow.engine.snapshot.disruption_budgets import DisruptionBudgets
from kubestow.engine.snapshot.gang_index import GangIndex
from kubestow.engine.snapshot.infos import NodeInfo, PodInfo
from kubestow.engine.snapshot.snapshot import Snapshot, Tracker
from kubestow.engine.snapshot.usage import HUGE

_REMEMBERED_TABLES = 4
_PRIORITY_OFFSET = 2**31
"""It makes every victim add to the sum of priorities, even one of negative priority."""

Harm = tuple[float, ...]


def _started(pod: PodInfo) -> float:
    started = pod.pod.status.start_time
    return started.timestamp() if started else float("inf")


def most_important_first(pod: PodInfo) -> tuple[int, float, str]:
    return -pod.priority, _started(pod), pod.key


def harm(victims: Sequence[PodInfo], budget_violations: int) -> Harm:
    """Less is better. The most important victim comes first."""
    total = sum(each.priority + _PRIORITY_OFFSET for each in victims)
    return budget_violations, victims[0].priority, total, len(victims), -_started(victims[0])


def potential_victims(node: NodeInfo, priority: int) -> list[PodInfo]:
    """For a preemptor of this priority."""
    return sorted((each for each in node.by_key.values() if each.priority < priority), key=most_important_first)


class VictimTable:
    """Each node's pods below one priority, in the order in which they are reprieved.

    An array has a line for each place in that order, and a column for each row of the snapshot.
    """

    def __init__(self, snapshot: Snapshot, priority: int) -> None:
        self._snapshot, self._priority = snapshot, priority
        size = snapshot.size
        self.stale: Mask = np.ones(size, bool)
        self.revision = np.zeros(size, np.int64)
        """Rises when a row is read again."""
        self.count = np.zeros(size, np.int64)
        self.in_gang: Mask = np.zeros(size, bool)
        """Some pod may take others with it, on other nodes too."""
        self.huge: Mask = np.zeros(size, bool)
        """Some request is too large to be added up here."""
        self.unknown_zones: Mask = np.zeros(size, bool)
        self._pods: dict[int, list[PodInfo]] = {}
        self._protected: Mask = np.zeros((0, size), bool)
        self._priorities: Floats = np.zeros((0, size))
        self._started: Floats = np.zeros((0, size))
        self._requests: dict[str, Integers] = {}
        self._totals: dict[str, Integers] = {}
        self._budgets = list(snapshot.cluster.pdbs.values())
        self._rows_by_budget: defaultdict[str, set[int]] = defaultdict(set)

    def refresh(self, among: Mask) -> None:
        """Read again those of these rows whose pods or budgets have changed."""
        before, self._budgets = self._budgets, list(self._snapshot.cluster.pdbs.values())
        for budget in compress(before, map(is_not, before, self._budgets)):
            self.stale[list(self._rows_by_budget.pop(budget.key, ()))] = True
        for row in (self.stale & among).nonzero()[0].tolist():
            self._read(row)

    def can_free(self, lacking: Mapping[str, Integers]) -> Mask:
        """Where the pods together hold what is lacking."""
        enough = self.count > 0
        for name, amounts in lacking.items():
            enough &= self._total(name) >= amounts
        return enough

    def victims(self, rows: Integers, lacking: Mapping[str, Integers]) -> Mask:
        """On nodes that can free what is lacking: the pods that are not reprieved."""
        chosen = np.zeros((self.count[rows].max(), len(rows)), bool)
        names = [name for name, amounts in lacking.items() if amounts[rows].any()]
        spare = np.array([self._totals[name][rows] - lacking[name][rows] for name in names])
        requests = np.array([self._requests[name][: len(chosen)].take(rows, axis=1) for name in names])
        for place, is_victim in enumerate(chosen):
            (requests[:, place] > spare).any(axis=0, out=is_victim)
            spare -= requests[:, place] * ~is_victim
        return chosen

    def harms(self, rows: Integers, victims: Mask) -> Floats:
        """`harm` with a line for each of its parts."""
        protected = self._protected[: len(victims)].take(rows, axis=1)
        priorities, started = (each[: len(victims)].take(rows, axis=1) for each in (self._priorities, self._started))
        highest = np.where(victims, priorities, -np.inf).max(axis=0)
        earliest = np.where(victims & (priorities == highest), started, np.inf).min(axis=0)
        total = ((priorities + _PRIORITY_OFFSET) * victims).sum(axis=0)
        return np.array([(protected & victims).sum(axis=0), highest, total, victims.sum(axis=0), -earliest])

    def pods(self, row: int, chosen: Mask) -> Iterator[PodInfo]:
        return compress(self._pods[row], chosen.tolist())

    def _total(self, name: str) -> Integers:
        if name not in self._totals:
            self._totals[name] = np.zeros(self._snapshot.size, np.int64)
            self._requests[name] = np.zeros(self._protected.shape, np.int64)
        return self._totals[name]

    def _read(self, row: int) -> None:
        snapshot = self._snapshot
        budgets, gangs = snapshot.tracker(DisruptionBudgets), snapshot.tracker(GangIndex)
        pods = potential_victims(snapshot.at(row), self._priority)
        for pod in pods:
            for key in budgets.keys_selecting(pod):
                self._rows_by_budget[key].add(row)
        protected = budgets.beyond_budget(pods)
        pods.sort(key=lambda each: each.key not in protected)
        self._pods[row], count = pods, len(pods)
        self.stale[row], self.count[row] = False, count
        self.revision[row] += 1
        self.in_gang[row] = bool(gangs) and any(map(gangs.is_member, pods))
        self.unknown_zones[row] = any(snapshot.numa_states.holds_unknown_zones(row, each) for each in pods)
        self._make_room(count)
        self._protected[:count, row] = [each.key in protected for each in pods]
        self._priorities[:count, row] = [each.priority for each in pods]
        self._started[:count, row] = list(map(_started, pods))
        self.huge[row] = False
        for name in {PODS, *self._totals}.union(*(each.resources.requests for each in pods)):
            amounts = [each.resources.requests.get(name, 0) + (name == PODS) for each in pods]
            if max(amounts, default=0) >= HUGE:
                self.huge[row] = True
                continue
            self._total(name)[row] = sum(amounts)
            self._requests[name][:, row] = amounts + [0] * (len(self._protected) - count)

    def _make_room(self, count: int) -> None:
        if (missing := count - len(self._protected)) > 0:
            lines = (0, missing + count // 4), (0, 0)
            self._protected, self._priorities = np.pad(self._protected, lines), np.pad(self._priorities, lines)
            self._started = np.pad(self._started, lines)
            self._requests = {name: np.pad(each, lines) for name, each in self._requests.items()}


class PotentialVictims(Tracker):
    kinds = (POD_DISRUPTION_BUDGET, *GangIndex.kinds)

    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__(snapshot)
        self._priorities = Counter[int]()
        self._tables: dict[int, VictimTable] = {}

    def on_node(self, row: int, node: NodeInfo, sign: int) -> None:
        self._touch(row)

    def on_pod(self, row: int, pod: PodInfo, sign: int) -> None:
        self._priorities[pod.priority] += sign
        if not self._priorities[pod.priority]:
            del self._priorities[pod.priority]
        self._touch(row)

    def on_numa_state(self, row: int) -> None:
        self._touch(row)

    def lowest_priority(self) -> float:
        return min(self._priorities, default=float("inf"))

    def table(self, priority: int) -> VictimTable:
        """Preemptors share a table if no pod's priority lies between theirs."""
        least = max((each + 1 for each in self._priorities if each < priority), default=priority)
        table = self._tables.pop(least, None) or VictimTable(self.snapshot, least)
        if len(self._tables) >= _REMEMBERED_TABLES:
            del self._tables[next(iter(self._tables))]
        self._tables[least] = table
        return table

    def _touch(self, row: int) -> None:
        for table in self._tables.values():
            table.stale[row] = True
