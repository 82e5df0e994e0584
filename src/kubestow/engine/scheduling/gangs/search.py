"""The scheduling cycle for a gang.

1. Members that are gated are set aside. If too few are left, the gang waits.
2. Counting each node's room rules out the domains that cannot hold the gang, and ranks the others.
3. In each of those in turn the pods are assumed, greedily and else by an exhaustive search, until all fit.
4. If not all fit anywhere, the same is tried for the gang's minimum, and then as many further pods as fit.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from kubestow.api.gang import Gang
from kubestow.api.resources import format_amount
from kubestow.engine.arrays import Mask
from kubestow.engine.scheduling.cycle import ScheduleResult, SchedulingCycle
from kubestow.engine.scheduling.gangs.attempt import Attempt
from kubestow.engine.scheduling.gangs.exhaustive import Exhaustive
from kubestow.engine.scheduling.gangs.greedy import Greedy
from kubestow.engine.scheduling.gangs.groups import Group, GroupBuilder
from kubestow.engine.scheduling.gangs.shapes import shapes_of
from kubestow.engine.snapshot import PodInfo
from kubestow.engine.snapshot.usage import Usage

EFFORT = 10_000
"""In steps, not seconds, so that the same input gives the same answer."""

_TRIES_PER_POD = 8


class GangSearch:
    """One gang's pending `pods`, on the snapshot of the cycle's handle. With `among`, only on those rows."""

    def __init__(
        self,
        cycle: SchedulingCycle,
        gang: Gang,
        pods: Sequence[PodInfo],
        among: Mask | None = None,
        effort: int = EFFORT,
    ) -> None:
        self.gang = gang
        self.pods = pods
        self.attempt = Attempt(cycle)
        self.snapshot = snapshot = cycle.handle.snapshot
        self.nodes = snapshot.alive if among is None else snapshot.alive & among
        self.effort = effort
        self.held_back = {pod.key: reason for pod in pods if (reason := cycle.held_back(pod))}
        """Why each of these pods is not tried."""
        ready = [pod for pod in pods if pod.key not in self.held_back]
        self.root = GroupBuilder(gang, ready, shapes_of(ready, cycle), snapshot).root
        self.cut_short = False
        """Whether the last run gave up, so that a placement may exist though none was found."""

    @property
    def results(self) -> list[ScheduleResult]:
        """The pods that are assumed, in the order in which their kubelets must see them."""
        return self.attempt.results

    @property
    def left(self) -> list[PodInfo]:
        return [pod for pod in self.pods if pod.key not in self.snapshot.pod_rows]

    @property
    def waits_for(self) -> str | None:
        """Why no node is looked at, if so."""
        if self.gang.invalid:
            return f"its declaration is invalid: {self.gang.invalid}"
        if not (short := _short_of_pods(self.root)):
            return None
        if self.held_back:
            key, reason = next(iter(self.held_back.items()))
            return f"pod {key} is held back: {reason}"
        whose = f"its subgroup {short.title}" if short.title else "it"
        if (count := len(short.rows) + short.pending.total()) < short.min_count:
            return f"{whose} needs {short.min_count:,} pods, and only {count:,} exist"
        return f"{whose} needs {short.min_subgroups:,} subgroups, and not so many have their pods"

    @property
    def lacking_resources(self) -> str | None:
        """Which of the gang's `min_resources` the whole cluster does not have free."""
        for name, needed in self.gang.min_resources.items() if not self.root.rows else ():
            if (free := sum(self.snapshot.tracker(Usage).free[name].clip(0).tolist())) < needed:
                return (
                    f"its minResources ask for {format_amount(name, needed)} {name}; {format_amount(name, free)} free"
                )
        return None

    def run(self, *, minimum_only: bool = False, among: Mask | None = None, effort: int | None = None) -> bool:
        """Assume the gang's minimum and whatever fits beyond it, or nothing. Returns whether it has its minimum.

        The minimum is looked for only `among` those rows, if they are given.
        """
        root, snapshot, self.cut_short = self.root, self.snapshot, False
        if self.waits_for or self.lacking_resources:
            return False
        with snapshot.trial():
            tries = self.clear_nominations()
            tries = tries if among is None else [among]
            is_elastic = root.lacking() < root.pending.total()
            whole = root.can_be_whole and not (minimum_only and is_elastic)
            found = whole and any(self._place(nodes, effort, whole=True) for nodes in tries)
            if not found and is_elastic:
                self.cut_short = False
                found = root.is_started or any(self._place(nodes, effort, whole=False) for nodes in tries)
                if found and not minimum_only:
                    self.greedy(whole=False).extend(root, self.nodes, root.pending.total())
            if found:
                snapshot.commit()
        return found

    def may_start(self, nodes: Mask) -> bool:
        """Whether counting leaves it open that the minimum fits. It assumes no pod."""
        root = self.root
        return bool(root.may_hold(root.lacking(), root.within(nodes), root.required, self.snapshot).any())

    @property
    def is_decided_by_counting(self) -> bool:
        """Whether the yes of `may_start` is sure too."""
        is_exact = all(shape.exact for shape in self.root.pending) and not self.attempt.cycle.has_permit
        return self._is_simple and is_exact and not self.gang.min_resources

    def greedy(self, *, whole: bool, by_score: bool = True) -> Greedy:
        return Greedy(
            self.attempt, whole=whole, by_score=by_score, effort=self.effort + _TRIES_PER_POD * len(self.pods)
        )

    def clear_nominations(self) -> list[Mask]:
        """Members must not keep room from each other. Returns the nodes to try: the nominated ones, then all."""
        nominated = np.zeros_like(self.nodes)
        for pod in self.pods:
            if (row := self.snapshot.rows.get(pod.pod.status.nominated_node_name)) is not None:
                nominated[row] = True
                self.snapshot.clear_nomination(pod.key)
        return [nominated & self.nodes, self.nodes] if nominated.any() else [self.nodes]

    @property
    def _is_simple(self) -> bool:
        """Whether filling nodes in any order finds a placement if there is one."""
        return not self.root.subgroups and len(self.root.batches) == 1 and self.root.batches[0].shape.local

    def _place(self, nodes: Mask, effort: int | None, *, whole: bool) -> bool:
        root, snapshot = self.root, self.snapshot
        if not root.pending.total():
            return root.is_started
        greedy, packing = self.greedy(whole=whole), self.greedy(whole=whole, by_score=False)
        exhaustive = Exhaustive(self.attempt, root, whole=whole, effort=effort or self.effort)
        for domain in greedy.domains(root, nodes):
            if greedy.is_spent:
                self.cut_short = True
                return False
            ways: list[Callable[[Mask], bool]] = [partial(greedy.fill, root)]
            if not self._is_simple:
                ways += [] if root.levels else [partial(packing.fill, root)]
                ways += [] if exhaustive.cut_short else [exhaustive.run]
            for way in ways:
                with snapshot.trial():
                    if way(domain):
                        snapshot.commit()
                        return True
            self.cut_short |= exhaustive.cut_short
        return False


def _short_of_pods(group: Group) -> Group | None:
    """The innermost group that keeps this one from starting, as too few of its pods exist."""
    short = list(filter(None, map(_short_of_pods, group.subgroups)))
    if len(group.subgroups) - len(short) < group.min_subgroups:
        return short[0] if short else group
    return group if len(group.rows) + group.pending.total() < group.min_count else None
