"""Moving other pods so that a domain, or whole nodes, become free for a gang."""

from collections.abc import Iterator, Sequence
from itertools import combinations, islice

from kubestow.api.gang import Gang
from kubestow.api.pod import Pod
from kubestow.api.pod_traits import needs_rescheduling
from kubestow.engine.arrays import Mask
from kubestow.engine.numa import Certainty
from kubestow.engine.scaling.down.drain_simulation import Move, evict
from kubestow.engine.scaling.down.drainability import DrainRules
from kubestow.engine.scaling.options import ScalingOptions
from kubestow.engine.scheduling.cycle import SchedulingCycle
from kubestow.engine.scheduling.gangs.evictions import Eviction, EvictionSearch
from kubestow.engine.scheduling.gangs.search import GangSearch
from kubestow.engine.scheduling.handle import Handle
from kubestow.engine.scheduling.placer import Placement, Placer

_MOST_TRIES = 2_000
_MOST_ROUNDS = 8
_ENOUGH_CANDIDATES = 8


class GangRepacking:
    """First a set from which no eviction can be dropped, in each promising domain; then all smaller sets, if few."""

    def __init__(self, gang: Gang, pods: Sequence[Pod], handle: Handle, options: ScalingOptions) -> None:
        self._gang, self._pods, self._handle, self._options = gang, pods, handle, options
        self._snapshot = snapshot = handle.snapshot
        self._rules = DrainRules(snapshot, options)
        self._wants_inexact = False
        self._search = GangSearch(SchedulingCycle(handle), gang, list(map(snapshot.pod_info, pods)))

    def run(self) -> tuple[list[Placement], list[Move]] | None:
        """Find the fewest safe evictions after which the gang and all evicted pods have a place, and carry them out."""
        if self._search.waits_for or self._search.root.is_started:
            return None
        evictions = EvictionSearch(self._search, self._movable(), keep_claims=False)
        domains = list(evictions.by_domain())
        found = filter(None, (self._safe_set(evictions, *each) for each in domains))
        best = min(islice(found, _ENOUGH_CANDIDATES), key=len, default=None)
        smaller = _sets(domains, len(best) - 1 if best else max((len(each) for _, each in domains), default=0))
        for nodes, chosen in islice(smaller, _MOST_TRIES):
            with self._snapshot.trial():
                evictions.remove(chosen)
                fits = evictions.fits(nodes)
            if fits and not self._unsafe(chosen):
                best = chosen
                break
        else:
            if next(smaller, None) or evictions.cut_short:
                other = "fewer evictions" if best else "some evictions"
                self._snapshot.warn(
                    f"the search for a repacking was cut short, so {other} may do for", str(self._gang.name)
                )
        if not best and self._wants_inexact:
            why = "would move pods to nodes whose kubelets' verdicts are not exact; --allow-inexact accepts that"
            self._snapshot.warn(f"repacking for these gangs {why}", str(self._gang.name))
        return self._carry_out(best) if best else None

    def _movable(self) -> list[Eviction]:
        own, rules = set(self._gang.all_members), self._rules
        pods = (pod for node in self._snapshot.nodes for pod in node.pods if pod.spec.node_name and pod.key not in own)
        return [
            Eviction([pod])
            for pod in pods
            if needs_rescheduling(pod.pod) and not rules.gang_of(pod) and not any(rules.blockers([pod]))
        ]

    def _safe_set(self, evictions: EvictionSearch, nodes: Mask, candidates: list[Eviction]) -> list[Eviction] | None:
        for _ in range(_MOST_ROUNDS):
            if not (needed := evictions.needed(nodes, candidates)) or not (unsafe := self._unsafe(needed)):
                return needed
            if len(left := [each for each in candidates if each.pods[0].key not in unsafe]) == len(candidates):
                break
            candidates = left
        return None

    def _unsafe(self, chosen: list[Eviction]) -> set[str | None]:
        """The pods that would break a budget or find no place; None stands for the gang."""
        if blockers := list(self._rules.blockers(each.pods[0] for each in chosen)):
            return {each.pod for each in blockers}
        with self._snapshot.trial():
            placements, moves = self._carry_out(chosen)
        certainties = {each.certainty for each in placements if each.node}
        if not certainties or (Certainty.UNCERTAIN in certainties and not self._options.allow_inexact):
            return {None}
        stuck = [move.placement for move in moves if move.unremovable_reason(self._options)]
        self._wants_inexact |= bool(stuck) and all(each.node for each in stuck)
        return {each.pod.key for each in stuck}

    def _carry_out(self, chosen: list[Eviction]) -> tuple[list[Placement], list[Move]]:
        pods = [each.pods[0] for each in chosen]
        origins = {pod.key: pod.spec.node_name for pod in pods}
        replacements = [evict(pod, self._snapshot) for pod in pods]
        # A replacement of higher priority is ahead in the queue, and may take the freed resources.
        placed = Placer(self._handle, preempt=False, diagnose=False).place_all([*self._pods, *replacements])
        moves = [Move(origins[each.pod.key], each) for each in placed if each.pod.key in origins]
        return [each for each in placed if each.pod.key not in origins], moves


def _sets(domains: list[tuple[Mask, list[Eviction]]], largest: int) -> Iterator[tuple[Mask, list[Eviction]]]:
    for size in range(1, largest + 1):
        for nodes, candidates in domains:
            for chosen in combinations(candidates, size):
                yield nodes, list(chosen)
