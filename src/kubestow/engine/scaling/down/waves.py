"""Draining nodes in turns, as in an upgrade: each wave is cordoned and drained at once, and comes back empty.

`wave_choice` proposes the largest wave that it can, and a simulated drain decides. If that fails, a small wave is built
again with a simulation for each node, and a large one drops the nodes whose pods found no place.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace

from kubestow.api.pod_traits import without_pod_affinity
from kubestow.engine.scaling.down.drain_simulation import Move, simulate_removal, stalled_drain, warn_of_moves
from kubestow.engine.scaling.down.drainability import DrainRules, UnremovableReason
from kubestow.engine.scaling.down.scale_down import annotation_blockers
from kubestow.engine.scaling.down.surge import add_surge_node, bring_back
from kubestow.engine.scaling.down.wave_choice import WaveBudgets, WaveRoom, choose_wave
from kubestow.engine.scaling.options import ScalingOptions
from kubestow.engine.scheduling.handle import Handle

Holds = dict[str, list[UnremovableReason]]
"""By node."""

# Effort is counted in placements, not seconds, so that the same input gives the same plan.
_EFFORT = 30_000
_EFFORT_PER_NODE = 3
_MOST_FAILURES = 2
"""A node that has been dropped from so many waves waits for the last ones."""
_MOST_SURGE_FOR_ONE_NODE = 16


@dataclass(frozen=True)
class Wave:
    nodes: list[str]
    moves: list[Move]
    waiting: list[str]
    """The pods that a budget lets go only once the replacements of others on their node are ready."""


@dataclass(frozen=True)
class SurgePlan:
    like: list[str]
    """For each surge node, the node whose copy it is."""
    waves: int
    blocked: int
    """How many nodes could not be drained even so."""


@dataclass
class WavePlan:
    waves: list[Wave] = field(default_factory=list)
    blocked: Holds = field(default_factory=dict)
    unblocking: SurgePlan | None = None
    """Few surge nodes with which more nodes can be drained."""
    shortening: SurgePlan | None = None
    """Enough of them that only the budgets set the number of waves."""


def plan_waves(
    names: Sequence[str],
    options: ScalingOptions,
    handle: Handle,
    afresh: Callable[[], AbstractContextManager[Handle]],
    progress: Callable[[int], None] | None = None,
) -> WavePlan:
    """It uses up the handle's snapshot. `afresh` gives another like it, for the plan with surge nodes.

    `progress` is called with the number of nodes drained.
    """
    # As in a plan, and unlike a removal, an inexact place counts: the node comes back.
    snapshot, options = handle.snapshot, replace(options, allow_inexact=True)
    rules = DrainRules(snapshot, options)
    refused = {
        name: holds
        for name, node in zip(names, map(snapshot.node, names), strict=True)
        if (holds := [*annotation_blockers(node), *rules.blockers(node.pods, sequentially=True)])
    }
    names = [name for name in names if name not in refused]
    drains = _Drains(names, options, handle)
    stuck = drains.run(names, progress=progress)
    plan = WavePlan(list(drains.waves), dict(sorted((refused | stuck).items())))
    for wave in plan.waves:
        warn_of_moves(wave.moves, rules, snapshot)
    if stuck:
        stuck = drains.run(list(stuck), surge_when_stuck=True)
        if drains.surge:
            plan.unblocking = SurgePlan(drains.surge, len(drains.waves), len(refused) + len(stuck))
    if drains.lacked_room and len(drains.waves) > 1:
        names = [name for name in names if name not in stuck]
        with afresh() as handle:
            ample = _Drains(names, options, handle, surge_for_each_wave=True)
            if not ample.run(names, surge_when_stuck=True) and ample.surge and len(ample.waves) < len(drains.waves):
                plan.shortening = SurgePlan(ample.surge, len(ample.waves), len(refused) + len(stuck))
    return plan


class _Drains:
    """Carries waves out on the handle's snapshot."""

    def __init__(
        self, names: Sequence[str], options: ScalingOptions, handle: Handle, *, surge_for_each_wave: bool = False
    ) -> None:
        self._options, self._handle, self._snapshot = options, handle, handle.snapshot
        self._rules = DrainRules(self._snapshot, options)
        self._budgets, self._room = WaveBudgets(names, self._snapshot), WaveRoom(names, self._snapshot)
        self._surge_for_each_wave = surge_for_each_wave
        self._failures, self._effort = Counter[str](), _EFFORT
        self.waves: list[Wave] = []
        self.surge: list[str] = []
        self.lacked_room = False

    def run(
        self, names: list[str], *, surge_when_stuck: bool = False, progress: Callable[[int], None] | None = None
    ) -> Holds:
        """Returns the nodes that cannot be drained even alone, and even after all the others."""
        while True:
            stuck: Holds = {}
            left, sorted_at, first_stuck = names, float("inf"), None
            while left:
                if len(left) < 0.95 * sorted_at:
                    left, sorted_at = self._budgets.most_constrained_first(left), len(left)
                if not (
                    done := self._next_wave([name for name in left if self._failures[name] < _MOST_FAILURES] or left)
                ):
                    before = len(self.waves)
                    done = self._first_alone(left, stuck, surge_when_stuck)
                    first_stuck = before if stuck and first_stuck is None else first_stuck
                gone = {*done, *stuck}
                left = [name for name in left if name not in gone]
                if progress:
                    progress(sum(len(each.nodes) for each in self.waves))
            if first_stuck in (None, len(self.waves)):
                return stuck
            names = list(stuck)

    def _next_wave(self, names: list[str]) -> list[str]:
        budgets, snapshot = self._budgets, self._snapshot
        if self._surge_for_each_wave and self._drain_with_surge(wave := choose_wave(names, budgets, None, snapshot)):
            return wave
        wave = choose_wave(names, budgets, self._room, snapshot)
        self.lacked_room = self.lacked_room or wave != choose_wave(names, budgets, None, snapshot)
        if not (wave and (stuck := self._drain(wave))):
            return wave
        self.lacked_room = True
        if len(names) * self._effort_of(wave) // 2 < self._effort:
            wave = choose_wave(names, budgets, self._room, snapshot, self._works)
            stuck = self._drain(wave) if wave else {}
        gently = True
        while stuck:
            dropped = self._enough_of(stuck)[: 1 + len(stuck) // 2] if gently else list(stuck)
            self._failures.update(dropped)
            wave, gently = sorted(set(wave).difference(dropped), key=snapshot.rows.__getitem__), len(wave) == len(stuck)
            stuck = self._drain(wave) if wave else {}
        return wave

    def _first_alone(self, names: list[str], stuck: Holds, surge: bool) -> list[str]:
        """Drain the first node that can be. Those before it go into `stuck`."""
        for name in names:
            if not (holds := self._drain([name])) or (surge and self._unblock(name, len(holds[name]))):
                return [name]
            stuck |= holds
        return []

    def _unblock(self, name: str, pods: int) -> bool:
        with self._snapshot.trial():
            for count in range(1, min(pods, _MOST_SURGE_FOR_ONE_NODE) + 1):
                add_surge_node(name, self._options, self._handle)
                if not self._drain([name]):
                    self._snapshot.commit()
                    self.surge += [name] * count
                    return True
        return False

    def _drain_with_surge(self, wave: list[str]) -> bool:
        """First copies of nodes until the totals suffice, and then of those whose pods find no place."""
        takes, spare = self._room.measure()
        rows, copied = self._snapshot.rows, dict[str, None]()
        lacking = takes[[rows[name] for name in wave]].sum(axis=0) - spare
        moving = self._room.moving()
        busy = sorted((name for name in wave if moving[rows[name]].any()), key=lambda n: (-moving[rows[n]]).tolist())
        for name in busy:
            if ((lacking > 0) & (moving[rows[name]] > 0)).any():
                copied[name], lacking = None, lacking - takes[rows[name]]
        more = list(copied)
        with self._snapshot.trial():
            while True:
                for name in more:
                    add_surge_node(name, self._options, self._handle)
                if not (stuck := self._drain(wave)):
                    self._snapshot.commit()
                    self.surge += copied
                    return True
                # Pods from other nodes may have taken the copies of the stuck ones.
                more = self._enough_of({name: each for name, each in stuck.items() if name not in copied})
                if not (more := more or [name for name in busy if name not in copied][: 1 + len(copied) // 4]):
                    return False
                copied |= dict.fromkeys(more)

    def _enough_of(self, stuck: Holds) -> list[str]:
        """The nodes with the most pods that found no place, until they have as many pods as found none in all."""
        failed, chosen = sum(map(len, stuck.values())), []
        for name in sorted(stuck, key=lambda name: -len(stuck[name])):
            if failed > 0:
                chosen.append(name)
                failed -= len(self._snapshot.node(name).by_key)
        return chosen

    def _effort_of(self, wave: list[str]) -> int:
        return sum(len(self._snapshot.node(name).by_key) + _EFFORT_PER_NODE for name in wave)

    def _works(self, wave: list[str]) -> bool:
        self._effort -= self._effort_of(wave)
        return not self._drain(wave, keep=False)

    def _drain(self, names: list[str], *, keep: bool = True) -> Holds:
        """Carry the wave out, or say why it cannot be."""
        snapshot, names = self._snapshot, sorted(names)
        before = [node.with_pods(node.pods) for node in map(snapshot.node, names)]
        waiting = {name: late for name in names if (late := self._budgets.waiting(name))}
        stuck: Holds = {}
        with snapshot.trial():
            for name, late in waiting.items():
                # Only where pods go by other pods can the order of the evictions matter.
                constrained = any(without_pod_affinity(pod.pod) != pod.pod for pod in late)
                if constrained and (hold := stalled_drain([name], late, self._rules, self._handle)):
                    stuck[name] = [hold]
            moves = simulate_removal(dict.fromkeys(names), self._rules, self._handle, grouped=True)
            for move in moves:
                if hold := move.unremovable_reason(self._options):
                    stuck.setdefault(move.origin, []).append(hold)
            if keep and not stuck:
                self._budgets.follow(moves, names)
                for node in before:
                    bring_back(node, snapshot)
                self.waves.append(Wave(names, moves, [pod.key for late in waiting.values() for pod in late]))
                snapshot.commit()
        return stuck
