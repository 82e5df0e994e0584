"""Which nodes may share a wave, by disruption budgets and by total resources. Nothing here places a pod."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from kubestow.api.pod_traits import needs_rescheduling
from kubestow.api.resources import PODS
from kubestow.engine.arrays import Floats, Integers
from kubestow.engine.scaling.down.drain_simulation import Move
from kubestow.engine.snapshot import PodInfo, Snapshot
from kubestow.engine.snapshot.disruption_budgets import DisruptionBudgets, allowed, is_exempt
from kubestow.engine.snapshot.usage import Usage

_CONTROL_PLANE = ("node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master")
_QUORUM = "the control plane"
"""Its nodes go one at a time, as if they had a budget."""
_LARGE_WAVE = 20
_FILL = 0.9
"""Many pods never pack without a gap, so a large wave counts on only this share of what is free."""


class WaveBudgets:
    """How many disruptions each node's drain takes. A budget has recovered by the time that the next wave begins."""

    def __init__(self, names: Iterable[str], snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        # A budget that allows none blocks a node outright, unless its pods are exempt.
        self._allowed = {key: max(1, allowed(each)) for key, each in snapshot.cluster.pdbs.items()} | {_QUORUM: 1}
        self._takes = {
            name: Counter(key for pod in snapshot.node(name).pods for key in self._of(pod)) for name in names
        }
        for name, takes in self._takes.items():
            if any(label in snapshot.node(name).node.labels for label in _CONTROL_PLANE):
                takes[_QUORUM] = 1

    def _of(self, pod: PodInfo) -> list[str]:
        """A replacement is taken to become ready."""
        budgets = self._snapshot.tracker(DisruptionBudgets).selecting(pod) if needs_rescheduling(pod.pod) else []
        return [each.key for each in budgets if not (pod.spec.node_name and is_exempt(pod.pod, each))]

    def follow(self, moves: Iterable[Move], drained: Iterable[str]) -> None:
        """A pod that moves to a node of a later wave is evicted again."""
        for name in drained:
            del self._takes[name]
        for each in (move.placement for move in moves if self._snapshot.cluster.pdbs):
            if each.node and each.node in self._takes:
                self._takes[each.node].update(self._of(self._snapshot.node(each.node).by_key[each.pod.key]))

    def most_constrained_first(self, names: Sequence[str]) -> list[str]:
        """By the number of waves that their budgets still need."""
        left = Counter[str]()
        for name in names:
            left.update(self._takes[name])
        waves = {key: count / self._allowed[key] for key, count in left.items()}

        def pressure(name: str) -> tuple[float, float]:
            own = [waves[key] for key in self._takes[name]]
            return -max(own, default=0), -sum(own)

        return sorted(names, key=pressure)

    def allow(self, name: str, spent: Counter[str]) -> bool:
        """A node with more of a budget's pods than that allows has the budget to itself, and evicts them in turn."""
        return all(key not in spent or spent[key] + n <= self._allowed[key] for key, n in self._takes[name].items())

    def spend(self, name: str, spent: Counter[str]) -> None:
        spent.update(self._takes[name])

    def waiting(self, name: str) -> list[PodInfo]:
        """The node's pods that can be evicted only once the replacements of others are ready."""
        if all(count <= self._allowed[key] for key, count in self._takes[name].items()):
            return []
        seen, late = Counter[str](), []
        for pod in self._snapshot.node(name).pods:
            seen.update(keys := self._of(pod))
            late += [pod] if any(seen[key] > self._allowed[key] for key in keys) else []
        return late


class WaveRoom:
    """A wave's pods must fit in what the other nodes have free. That is needed, and not enough."""

    def __init__(self, names: Iterable[str], snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._resources = [name for name, column in snapshot.tracker(Usage).allocatable.items() if column.any()]
        self._cordoned = [each.name for each in snapshot.nodes if each.node.spec.unschedulable]
        self._staying: Floats = np.zeros((snapshot.size, len(self._resources)))
        for name in names:
            for pod in snapshot.node(name).pods:
                if not needs_rescheduling(pod.pod):
                    needs = pod.resources.requests | {PODS: 1}
                    self._staying[snapshot.rows[name]] += [needs.get(each, 0) for each in self._resources]

    def moving(self) -> Floats:
        """By row, what the pods that would move request."""
        usage = self._snapshot.tracker(Usage)
        moving = self._table(usage.allocatable) - self._table(usage.free)
        moving[: len(self._staying)] -= self._staying
        return moving.clip(0)

    def measure(self) -> tuple[Floats, Floats]:
        """By row, what a node's drain takes from the cluster's free resources; and what those are."""
        free = self._table(self._snapshot.tracker(Usage).free)
        free[[self._snapshot.rows[name] for name in self._cordoned]] = 0
        return self.moving() + free, free.sum(axis=0)

    def _table(self, columns: Mapping[str, Integers]) -> Floats:
        table: Floats = np.array([columns[name] for name in self._resources], float)
        return table.reshape(-1, self._snapshot.size).T.clip(0)


def choose_wave(
    names: Iterable[str],
    budgets: WaveBudgets,
    room: WaveRoom | None,
    snapshot: Snapshot,
    works: Callable[[list[str]], bool] | None = None,
) -> list[str]:
    """Take each node in turn if the budgets and the room allow it, and if the wave then still `works`."""
    wave, spent = list[str](), Counter[str]()
    takes, spare = room.measure() if room else (np.zeros((snapshot.size, 0)), np.zeros(0))
    fits = set(np.flatnonzero((takes <= spare).all(axis=1)).tolist())
    for name in names:
        if not ((row := snapshot.rows[name]) in fits and budgets.allow(name, spent)):
            continue
        if (takes[row] > spare).any():
            fits = set(np.flatnonzero((takes <= spare).all(axis=1)).tolist())
        elif not works or works([*wave, name]):
            wave.append(name)
            budgets.spend(name, spent)
            spare = (spare - takes[row]) * (_FILL if len(wave) == _LARGE_WAVE else 1)
    return wave
