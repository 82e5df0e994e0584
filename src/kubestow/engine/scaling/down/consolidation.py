"""Replacing nodes by cheaper ones, which Karpenter calls consolidation.

A set of nodes is judged as scale-down judges its own, and together with those: the new nodes are there, all the old
ones are drained at once, and their pods meet the scheduler in one queue. Scale-up's search chooses the new nodes.

1. Rank the nodes by what their pods would cost on full new nodes, as a share of what they cost now.
2. Try the leading nodes together. Then add and leave out nodes while that saves more.
3. Split the best set into the parts that share no new node.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np

from kubestow.api.node import ZONE
from kubestow.api.pod import Pod
from kubestow.api.pod_traits import needs_rescheduling, replacement_pod
from kubestow.engine.scaling.down.drain_simulation import Drain, Move, evict, finish_drain, start_drain, warn_of_moves
from kubestow.engine.scaling.down.drainability import DrainRules, UnremovableReason
from kubestow.engine.scaling.down.scale_down import ScaleDownCandidate, cordon_unusable_nodes, own_pods, stall
from kubestow.engine.scaling.groups.limits import Limits, LimitUsage
from kubestow.engine.scaling.groups.node_groups import NodeGroups
from kubestow.engine.scaling.groups.node_readiness import is_leaving
from kubestow.engine.scaling.groups.prices import Labels, product_of
from kubestow.engine.scaling.request import ScaleRequest
from kubestow.engine.scaling.up.equivalence_groups import as_given
from kubestow.engine.scaling.up.gangs import GangScaleUp
from kubestow.engine.scaling.up.lower_bound import lower_bound
from kubestow.engine.scaling.up.offerings import NodeCounts, Offering, add_nodes, offerings_of
from kubestow.engine.scaling.up.order import ScaleUpOption, order_of, warn_of_order
from kubestow.engine.scaling.up.scale_up import ScaleUp
from kubestow.engine.scaling.up.template_mismatch import needs_digest
from kubestow.engine.scaling.up.unknowns import warn_of_assumptions
from kubestow.engine.scheduling.handle import Handle
from kubestow.engine.scheduling.placer import Placer
from kubestow.engine.snapshot.disruption_budgets import DisruptionBudgets

_EFFORT = 60_000
"""In changes to the snapshot, not seconds, so that the same input gives the same plan."""
_EFFORT_PER_TRY = 150
_MANY_PODS = 2_000
_WASTEFUL = 0.85
"""New nodes are never quite full, so a node whose pods would cost more than this share is tried later."""
_NEW_NODES_MAY_HELP = {"NoPlaceToMovePods", "PlaceNotExact", "NotExamined"}
_UNSURE = "the kubelet's verdict is not exact, so without --allow-inexact some pods are not moved to new nodes of"
_REPLACED = UnremovableReason("Replaced", "it goes only as part of a replacement")


@dataclass(frozen=True)
class Replacement:
    remove: list[str]
    add: list[ScaleUpOption]
    hourly_saving: float
    moves: list[Move]


@dataclass
class _Outcome:
    names: frozenset[str] = frozenset()
    nodes: dict[str, Offering] = field(default_factory=dict)
    moves: list[Move] = field(default_factory=list)
    saving: float = 0.0

    @property
    def rank(self) -> tuple[float, int]:
        return self.saving, -len(self.names)


class Consolidation:
    """`candidates` are scale-down's, and `planned` the nodes that scale-up adds. The snapshot stays as it was."""

    def __init__(
        self,
        candidates: Sequence[ScaleDownCandidate],
        planned: Iterable[LimitUsage],
        node_groups: NodeGroups,
        request: ScaleRequest,
        handle: Handle,
    ) -> None:
        self._node_groups, self._request, self._handle, self._snapshot = node_groups, request, handle, handle.snapshot
        self._candidates = {each.node: each for each in candidates}
        self._unneeded = [each.node for each in candidates if not each.holds]
        self._rules = DrainRules(handle.snapshot, node_groups.options, scale_down=True)
        self._limits = Limits(node_groups, planned)
        """The new nodes come before the old ones go, so the maximums must allow for both."""
        self._best, self._tried = _Outcome(), {frozenset[str]()}
        self._spent_at = 0

    @property
    def added(self) -> dict[str, Offering]:
        return self._best.nodes

    def run(self) -> list[Replacement]:
        """Also brings the candidates' reasons and moves up to date."""
        with self._snapshot.trial():
            cordon_unusable_nodes(self._node_groups, self._snapshot)
            if shares := self._cost_shares(self._replaceable()):
                self._search(shares)
        if not (best := self._best).names:
            return []
        for name in self._unneeded:
            self._candidates[name].moves = []
        for move in best.moves:
            if move.origin not in best.names:
                self._candidates[move.origin].moves.append(move)
        for name in best.names:
            self._candidates[name].holds = [_REPLACED]
        warn_of_moves(best.moves, self._rules, self._snapshot)
        warn_of_order(best.nodes.values(), self._snapshot)
        return sorted(self._parts(best), key=lambda each: (-each.hourly_saving, each.remove))

    def _replaceable(self) -> list[str]:
        waived = _NEW_NODES_MAY_HELP | ({"NotUnderutilized"} if self._node_groups.options.replace_full_nodes else set())
        names = []
        for name, each in self._candidates.items():
            if not (each.holds and {hold.reason for hold in each.holds} <= waived):
                continue
            if blockers := list(self._rules.blockers(self._snapshot.node(name).pods, sequentially=True)):
                each.holds += blockers
            elif each.hourly_cost is None:
                self._snapshot.warn("these nodes are not replaced, as they have no price; give --catalog", name)
            elif each.hourly_cost:
                names.append(name)
        return names

    def _cost_shares(self, names: Sequence[str]) -> dict[str, float]:
        """By node, least first. It is only an estimate, from totals."""
        kinds: dict[str, Pod] = {}
        held = {name: Counter[str]() for name in names}
        for name in names:
            for pod in self._snapshot.node(name).pods:
                if needs_rescheduling(pod.pod) and not self._rules.is_expendable(pod.pod):
                    kinds.setdefault(kind := needs_digest(again := replacement_pod(pod.pod)), again)
                    held[name][kind] += 1
        pods = list(kinds.values())
        offered = offerings_of(self._node_groups, self._limits, self._request.closed, pods)
        if not (kinds and (offerings := list(filter(_is_priced, offered)))):
            return dict.fromkeys(names, 1.0)
        with self._snapshot.trial():
            for sample in pods:
                self._snapshot.remove_pod(sample.key)
            found = as_given([[self._snapshot.pod_info(pod)] for pod in pods], offerings, self._handle)
        groups, free = dict(zip(kinds, found.groups, strict=True)), found.free.clip(1e-9)
        prices = np.array([each.price.hourly_cost for each in found.offerings], float)
        costs = {kind: np.where(each.per_node > 0, prices, np.inf) for kind, each in groups.items()}
        alone = {kind: (costs[kind] * (each.needs / free).max(axis=1)).min() for kind, each in groups.items()}

        def share(name: str) -> float:
            if not (own := held[name]):
                return 0.0
            needs = sum(groups[kind].needs * count for kind, count in own.items())
            together = (np.max([costs[kind] for kind in own], axis=0) * (needs / free).max(axis=1)).min()
            return float(min(together, sum(alone[kind] * count for kind, count in own.items())) / self._cost([name]))

        return dict(sorted(((name, share(name)) for name in names), key=lambda each: each[1]))

    def _search(self, shares: Mapping[str, float]) -> None:
        self._spent_at = self._snapshot.version + _EFFORT
        before = None
        while self._best is not before:
            before = self._best
            for names in self._neighbours(shares):
                if self._is_spent:
                    self._snapshot.warn("the search for replacements was cut short, so a later plan may find more")
                    return
                if len(names) <= (self._request.max_replaced or len(names)) and names not in self._tried:
                    self._try([name for name in shares if name in names])

    @property
    def _is_spent(self) -> bool:
        return self._snapshot.version > self._spent_at

    def _neighbours(self, shares: Mapping[str, float]) -> Iterator[frozenset[str]]:
        """Each is made from the set that is best by then."""
        ranked = list(shares)
        wasteful = [name for name in ranked if shares[name] < _WASTEFUL][: self._request.max_replaced]
        yield self._best.names.union(wasteful)
        yield self._without_bought_again(ranked)
        for leading in (ranked, wasteful):
            while len(leading) > len(self._best.names):
                yield self._best.names.union(leading)
                yield self._without_bought_again(ranked)
                leading = leading[: len(leading) // 2]
        for name in ranked:
            yield self._best.names ^ {name}
        alike = defaultdict[Hashable, list[str]](list)
        for name in ranked:
            alike[self._kind_of(name)].append(name)
        yield from (self._best.names.union(names) for names in alike.values())
        for pair in combinations([name for name in ranked if name not in self._best.names], 2):
            yield self._best.names.union(pair)

    def _kind_of(self, name: str) -> Hashable:
        return _kind(self._candidates[name].group, self._node_groups.nodes[name].node.labels)

    def _bought_again(self, ranked: Sequence[str], counts: NodeCounts) -> dict[str, Offering]:
        """The fullest of the nodes that would be replaced by their like."""
        bought = defaultdict[Hashable, list[Offering]](list)
        for each in counts.elements():
            bought[_kind(each.group.name, each.template.empty.node.labels)].append(each)
        return {name: alike.pop() for name in reversed(ranked) if (alike := bought[self._kind_of(name)])}

    def _without_bought_again(self, ranked: Sequence[str]) -> frozenset[str]:
        names = [name for name in ranked if name in self._best.names]
        return self._best.names.difference(self._bought_again(names, NodeCounts(self.added.values())))

    def _try(self, names: list[str]) -> None:
        """Where a pod finds no place, try again without its node, or without an offering whose kubelet is in doubt."""
        doubtful: set[Hashable] = set()
        while names:
            self._spent_at -= _EFFORT_PER_TRY
            asked, names = frozenset(names), self._allowed_together(names)
            known = frozenset(names) in self._tried and not doubtful
            self._tried |= {asked, frozenset(names)}
            if known or self._cost(names) < self._best.saving or not (proposal := self._proposal(names, doubtful)):
                return
            origins, unsure = self._replay(*proposal, doubtful)
            if (self._is_spent and self._best.names) or not (unsure or origins.intersection(names)):
                return
            doubtful |= unsure
            names = names if unsure else [name for name in names if name not in origins]

    def _allowed_together(self, names: Sequence[str]) -> list[str]:
        """Those that the minimums and the disruption budgets let go, after the unneeded nodes and each other."""
        snapshot, node_groups = self._snapshot, self._node_groups
        limits, budgets, allowed = Limits(node_groups), snapshot.tracker(DisruptionBudgets), []
        for name, node in node_groups.nodes.items():
            if name in node_groups.awaited or is_leaving(node.node):
                limits.totals.subtract(limits.usage_of_member(node))
        with snapshot.trial():
            for name in (*self._unneeded, *names):
                usage = limits.usage_of_member(node_groups.nodes[name])
                pods = [pod for pod in own_pods([name], snapshot) if budgets.selecting(pod)]
                if self._candidates[name].holds:
                    if limits.minimum_broken_by_removing(usage) or any(self._rules.blockers(pods, sequentially=True)):
                        continue
                    allowed.append(name)
                limits.totals.subtract(usage)
                for pod in pods:
                    if needs_rescheduling(pod.pod):
                        evict(pod, snapshot)
        return allowed

    def _proposal(self, names: list[str], doubtful: Collection[Hashable]) -> tuple[list[str], NodeCounts] | None:
        """The nodes to remove and those to add, or None if those cannot be cheap enough."""
        handle, snapshot = self._handle, self._snapshot
        with snapshot.trial():
            pods = self._start_drain(names).pods
            with snapshot.trial():
                placements = Placer(handle, preempt=False, diagnose=False).place_all(pods)
                if not (left := [each.pod for each in placements if not each.node]):
                    return names, NodeCounts()
                search = self._scale_up(left, doubtful)
                if self._cost(names) - lower_bound(left, search.offerings, handle) < max(self._best.saving, 1e-6):
                    return None
                if any(each.gang for each in placements if not each.node):
                    return names, GangScaleUp(search, left, handle).run().counts
                if len(pods) > _MANY_PODS:  # there is no time to try again, so what would be bought again stays
                    counts = found[0] if (found := search.estimate(left)) else search.counts_for_evicted(left, left)
                    kept = self._bought_again(names, counts)
                    return [name for name in names if name not in kept], counts - NodeCounts(kept.values())
            search = self._scale_up(pods, doubtful) if len(left) < len(pods) else search
            return names, search.counts_for_evicted(pods, left)

    def _start_drain(self, names: Iterable[str]) -> Drain:
        return start_drain(dict.fromkeys([*self._unneeded, *names]), self._rules, self._snapshot, grouped=True)

    def _scale_up(
        self, pods: Sequence[Pod], doubtful: Collection[Hashable], counts: Iterable[Offering] = ()
    ) -> ScaleUp:
        """Its offerings include those of `counts`."""

        def only(offering: Offering) -> bool:
            return _is_priced(offering) and offering.template not in doubtful

        search = ScaleUp(self._node_groups, self._limits, self._request.closed, self._handle, pods, only)
        offerings = {each.template: each for each in (*search.offerings, *counts)}
        return search.narrowed(list(offerings.values()), NodeCounts()) if counts else search

    def _replay(
        self, names: Sequence[str], counts: NodeCounts, doubtful: Collection[Hashable]
    ) -> tuple[set[str], set[Hashable]]:
        """Keep the outcome if it is the best. Returns the nodes that cannot go, and the templates that are in doubt."""
        handle, snapshot, options, rules = self._handle, self._snapshot, self._node_groups.options, self._rules
        with snapshot.trial():
            drain = self._start_drain(names)
            result = self._scale_up(drain.pods, doubtful, counts).run_from(counts, drain.pods)
            nodes, moves = result.nodes, finish_drain(drain, result.placements, rules, handle)
            stuck = [each for each in moves if each.unremovable_reason(options)]
            outcome = _Outcome(frozenset(names), nodes, moves, self._saving(names, nodes.values()))
            if is_best := not stuck and outcome.rank > self._best.rank:
                warn_of_assumptions({name: each.template for name, each in nodes.items()}, snapshot)
        if is_best:
            with snapshot.trial():
                add_nodes(result.counts, handle)
                if stalled := {name for name in names if stall([name], rules, handle)}:
                    return stalled, set()
            self._best = outcome
        unsure = [nodes[each.placement.node] for each in stuck if each.placement.node in nodes]
        for each in unsure:
            snapshot.warn(_UNSURE, each.group.name)
        return {each.origin for each in stuck}, {each.template for each in unsure}

    def _cost(self, names: Iterable[str]) -> float:
        return round(sum(self._candidates[name].hourly_cost or 0 for name in names), 6)

    def _saving(self, names: Iterable[str], added: Iterable[Offering]) -> float:
        return round(self._cost(names) - sum(each.price.hourly_cost or 0 for each in added), 6)

    def _parts(self, outcome: _Outcome) -> list[Replacement]:
        """All in one, if some part saves nothing by itself."""
        part_of = {name: {name} for name in (*outcome.names, *outcome.nodes)}
        for move in outcome.moves:
            one, other = part_of.get(move.origin), part_of.get(move.placement.node or "")
            if one and other and one is not other:
                smaller, larger = sorted((one, other), key=len)
                larger |= smaller
                part_of |= dict.fromkeys(smaller, larger)
        moves = defaultdict[str, list[Move]](list)
        for move in outcome.moves:
            moves[move.origin].append(move)

        def replacement(part: Collection[str]) -> Replacement:
            remove = sorted(outcome.names.intersection(part))
            nodes = {name: each for name, each in outcome.nodes.items() if name in part}
            own = [move for name in remove for move in moves[name]]
            return Replacement(remove, order_of(nodes), self._saving(remove, nodes.values()), own)

        parts = list(map(replacement, {id(each): each for each in part_of.values()}.values()))
        return parts if all(each.hourly_saving > 0 for each in parts) else [replacement(part_of)]


def _is_priced(offering: Offering) -> bool:
    return offering.price.hourly_cost is not None


def _kind(group: str | None, labels: Labels) -> Hashable:
    return group, product_of(labels), labels.get(ZONE)
