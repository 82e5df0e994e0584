"""Which nodes to add for unschedulable pods.

The solver only proposes node counts. The replay decides: all new nodes are there at once, and the pods are placed in
queue order by the cluster's own profiles, which spread them where the solver would have packed them.

1. Add nodes in waves, each for the pods that the last one left, to learn which pods can be placed at all.
2. Raise the sum of the waves until one replay places as many. Among many pods, bisect the last step.
3. Look for cheaper counts that do so too.

Among many pods replays are dear. There the counts are sought by estimates, and these steps follow only if a replay
shows the estimates to be far off.
"""

import copy
import math
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, field

from kubestow.api.node import HOSTNAME
from kubestow.api.pod import Pod
from kubestow.engine.scaling.groups.limits import Limits, LimitUsage, exceeded
from kubestow.engine.scaling.groups.node_groups import NodeGroups
from kubestow.engine.scaling.up.equivalence_groups import build_equivalence_groups
from kubestow.engine.scaling.up.local_search import LocalSearch, cost_of
from kubestow.engine.scaling.up.offerings import NodeCounts, Offering, add_nodes, needs_of, offerings_of
from kubestow.engine.scaling.up.pricing import Pricing, Tiers
from kubestow.engine.scaling.up.solver import cover
from kubestow.engine.scaling.up.topology import domains_used
from kubestow.engine.scaling.up.unknowns import warn_of_assumptions
from kubestow.engine.scheduling.handle import Handle
from kubestow.engine.scheduling.placer import Placement, Placer

Place = Callable[[Iterable[Pod]], list[Placement]]

# Effort is counted in placements, not seconds, so that the same input gives the same plan.
_LOCAL_SEARCH_EFFORT = 12_000
_BISECTION_EFFORT = 27_000
_EFFORT_PER_REPLAY = 15
_MOST_GROWTH_STEPS = 24
_MAX_FAILED_PROPOSALS = 5
_MOST_SINGLE_NODES = 8
_FEW_PODS = 500
_MOST_MISJUDGED = 0.02
"""The share of the pods that a replay may leave beyond the estimate."""
_WORTH_A_REPLAY = 0.02
"""The share of the cost that a step of bisection must be able to save."""


@dataclass
class ScaleUpResult:
    """One replay: the nodes that were added, and where the pods went."""

    counts: NodeCounts
    placements: list[Placement]
    nodes: dict[str, Offering] = field(default_factory=dict)
    domains: int = 0
    """How many zones and the like the pods that must be spread are in, summed over their constraints."""

    @property
    def left(self) -> list[Pod]:
        return [each.pod for each in self.placements if not each.node]

    @property
    def used(self) -> NodeCounts:
        return NodeCounts(self.nodes[name] for name in {each.node for each in self.placements} if name in self.nodes)

    @property
    def shortfall(self) -> list[int]:
        """The priorities of the pods left out, highest first, so that less is better."""
        return sorted((pod.priority for pod in self.left), reverse=True)


class ScaleUp:
    """`run` opens one fork and closes it. In between, the fork has the last replay, which the next wave builds on."""

    def __init__(
        self,
        node_groups: NodeGroups,
        limits: Limits,
        closed: Container[str],
        handle: Handle,
        pods: Sequence[Pod] | None = None,
        only: Callable[[Offering], bool] | None = None,
    ) -> None:
        """`pods` are all that it will be run for, if that is known. `only` says which offerings it may use."""
        self._node_groups = node_groups
        self._limits = limits
        self._handle = handle
        self._effort = 0
        self._added = NodeCounts()
        self._place: Place = lambda pods: Placer(handle, preempt=False, diagnose=False).place_all(pods)
        self._applied: ScaleUpResult | None = None
        """The result that the fork has, if it has exactly one."""
        self._unschedulable: Sequence[Pod] | None = None
        """Where only some of the pods need new nodes: those."""
        self.offerings = list(filter(only, offerings_of(node_groups, limits, closed, pods)))
        self.pricing = Pricing(self.offerings, node_groups.options.objective, handle.snapshot.warn)

    def narrowed(self, offerings: list[Offering], added: NodeCounts, place: Place | None = None) -> "ScaleUp":
        """A search among these offerings, once other nodes have been `added`."""
        other = copy.copy(self)
        other.offerings, other._added, other._place = offerings, added, place or self._place
        other.pricing = Pricing(offerings, self.pricing.objective, self._handle.snapshot.warn)
        return other

    def run(self, pods: Sequence[Pod]) -> ScaleUpResult:
        """Add the chosen nodes to the snapshot, and place the pods on them."""
        snapshot = self._handle.snapshot
        snapshot.fork()
        best = self._keep(self._by_estimates(pods) or self._decide(pods) if pods and self.offerings else None, pods)
        warn_of_assumptions({name: offering.template for name, offering in best.nodes.items()}, snapshot)
        return best

    def run_from(self, counts: NodeCounts, pods: Sequence[Pod]) -> ScaleUpResult:
        """As `run`, with these nodes and as few more as it takes."""
        self._handle.snapshot.fork()
        return self._keep(self._completed(pods, counts), pods)

    def estimate(self, pods: Sequence[Pod]) -> tuple[NodeCounts, int] | None:
        """Counts for many pods, without a replay, and how many pods they should hold. None if it cannot tell."""
        if len(pods) <= _FEW_PODS or len(self.pricing.tiers) != 1 or any(map(_has_domain_affinity, pods)):
            return None
        from kubestow.engine.scaling.up.estimator import Estimator, steps_of
        from kubestow.engine.scaling.up.mix_search import MixSearch

        handle, headroom = self._handle, self.headroom(NodeCounts())
        infos = list(map(handle.snapshot.pod_info, pods))
        [tier] = self.pricing.tiers_with_fragmentation(list(map(needs_of, infos)))
        if not (prices := {each: price for each, price in tier.items() if not exceeded(each.usage, headroom)}):
            return None
        found = build_equivalence_groups(infos, prices, handle)
        if not (first := cover(found, prices, headroom, self._node_groups.options.solver_seconds).counts):
            return None
        # What NUMA nodes and devices admit is found by trying, which is too slow for all offerings.
        by_totals = not any(each.template.empty.topology or each.template.empty.slices for each in prices)
        estimator = Estimator(steps_of(infos, handle), prices.keys() if by_totals else found.offerings, handle)
        counts = MixSearch(estimator, self.pricing.prices, self._keeps_limits).run(first)
        placeable = sum(len(each.pods) for each in estimator.found.groups if each.per_node.any())
        return (counts, placeable) if counts else None

    def _keep(self, best: ScaleUpResult | None, pods: Sequence[Pod]) -> ScaleUpResult:
        if best is None or best is not self._applied:
            best = self._replay(best.counts if best else NodeCounts(), pods)
        self._handle.snapshot.commit()
        self._applied = None
        return best

    def _by_estimates(self, pods: Sequence[Pod]) -> ScaleUpResult | None:
        if not (found := self.estimate(pods)):
            return None
        counts, placeable = found
        if len(pods) - len(self._replay(counts, pods).left) < placeable * (1 - _MOST_MISJUDGED):
            return None
        return self._reduce_cost(pods, self._completed(pods, counts))

    def _completed(self, pods: Sequence[Pod], counts: NodeCounts) -> ScaleUpResult:
        best, short = self._grow(pods, counts, [], self.pricing.tiers)
        best = self._bisect(pods, short, best) if short else best
        while best.used != best.counts:
            best = self._replay(best.used, pods)
        return best

    def counts_for_evicted(self, pods: Sequence[Pod], unschedulable: Sequence[Pod]) -> NodeCounts:
        """The new nodes are there before the pods are evicted, so they also draw those that would fit elsewhere."""
        self._unschedulable = unschedulable if len(unschedulable) < len(pods) else None
        with self._handle.snapshot.trial():
            best = self._decide(pods, advise=False) if self.offerings else None
        self._applied = self._unschedulable = None
        return best.counts if best else NodeCounts()

    def _decide(self, pods: Sequence[Pod], *, advise: bool = True) -> ScaleUpResult | None:
        prices = self.pricing.prices
        sizes = [needs_of(self._handle.snapshot.pod_info(pod)) for pod in pods]
        tries = [self.pricing.tiers_with_fragmentation(sizes)]
        if len(pods) <= _FEW_PODS and tries[0] != self.pricing.tiers:
            tries.append(self.pricing.tiers)
        if not (found := [each for tiers in tries if (each := self._propose(pods, tiers))]):
            return None
        best = min((result for result, _ in found), key=lambda each: (each.shortfall, cost_of(each.counts, prices)))
        best = self._reduce_cost(pods, best)
        while best.left and len(pods) <= _FEW_PODS and (more := self._place_more(pods, best)):
            best = self._reduce_cost(pods, more)
        staged = min((counts for _, counts in found), key=lambda each: cost_of(each, prices))
        if advise and cost_of(best.counts, prices) > 1.5 * cost_of(staged, prices):
            self._handle.snapshot.warn(
                f"{staged.total()} new nodes would hold the pods if they came one after another, but the scheduler "
                "spreads small pods over them first; a higher priority for the large pods, or MostAllocated scoring, "
                "would make the plan cheaper"
            )
        return best

    def _place_more(self, pods: Sequence[Pod], best: ScaleUpResult) -> ScaleUpResult | None:
        """Use what the limits still allow.

        Growing takes the cheapest nodes for the pods that are left. Where earlier pods take those too, or the nodes
        open a zone that spreading must then fill, one node of another kind may do.
        """
        grown, _ = self._grow(pods, best.counts, [], self.pricing.tiers)
        if grown.shortfall < best.shortfall:
            return grown
        headroom = self.headroom(best.counts)
        prices = {
            offering: price for offering, price in self.pricing.prices.items() if not exceeded(offering.usage, headroom)
        }
        if not prices:
            return None
        self._start_over()
        left = [self._handle.snapshot.pod_info(pod) for pod in best.left]
        useful = sorted(
            build_equivalence_groups(left, prices, self._handle, zoned=False).offerings, key=prices.__getitem__
        )
        results = (self._replay(best.counts + NodeCounts([offering]), pods) for offering in useful[:_MOST_SINGLE_NODES])
        return next((each for each in results if each.shortfall < best.shortfall), None)

    def _propose(self, pods: Sequence[Pod], tiers: Tiers) -> tuple[ScaleUpResult, NodeCounts] | None:
        """A result with all nodes added at once, and the counts that would do in waves."""
        self._start_over()
        waves: list[ScaleUpResult] = []
        staged, left = NodeCounts(), self._add(NodeCounts(), pods).left if self._unschedulable else pods
        while left and (wave := self._next_wave(left, staged, tiers)):
            waves.append(wave)
            staged, left = staged + wave.used, wave.left
        if len(waves) == 1 and waves[0].counts == staged and not self._unschedulable:
            self._applied = waves[0]
            return waves[0], staged
        if not waves:
            return None
        first = waves[0].used
        start = self._topped_up(first, staged - first, _first_factor(pods))
        best, short = self._grow(pods, start, waves[-1].shortfall, tiers)
        return best if len(pods) <= _FEW_PODS else self._bisect(pods, short or first, best), staged

    def _start_over(self) -> None:
        self._handle.snapshot.revert()
        self._handle.snapshot.fork()
        self._applied = None

    def _replay(self, counts: NodeCounts, pods: Iterable[Pod]) -> ScaleUpResult:
        """The result stays in the snapshot, so that the last one tried need not be replayed again."""
        self._start_over()
        self._applied = self._add(counts, pods)
        return self._applied

    def _add(self, counts: NodeCounts, pods: Iterable[Pod]) -> ScaleUpResult:
        nodes = add_nodes(counts, self._handle)
        placements = self._place(pods)
        self._effort += len(placements) + len(nodes) + _EFFORT_PER_REPLAY
        return ScaleUpResult(counts, placements, nodes, domains_used(placements, self._handle.snapshot))

    def _next_wave(self, pods: Sequence[Pod], added: NodeCounts, tiers: Tiers) -> ScaleUpResult | None:
        """Add nodes for these pods, from the highest tier that helps, and keep those that get a pod."""
        snapshot, options = self._handle.snapshot, self._node_groups.options
        headroom = self.headroom(added)
        infos = [snapshot.pod_info(pod) for pod in pods]
        for tier in tiers:
            prices = {offering: price for offering, price in tier.items() if not exceeded(offering.usage, headroom)}
            for _ in range(_MAX_FAILED_PROPOSALS):
                if not prices:
                    break
                counts, timed_out = cover(
                    build_equivalence_groups(infos, prices, self._handle), prices, headroom, options.solver_seconds
                )
                if timed_out:
                    snapshot.warn("the solver ran out of time, so a cheaper mix of nodes may exist")
                if not counts:
                    break
                snapshot.fork()
                wave = self._add(counts, pods)
                if wave.used:
                    for name in sorted(wave.nodes.keys() - {each.node for each in wave.placements}):
                        snapshot.remove_node(name)
                    snapshot.commit()
                    self._applied = None
                    return wave
                snapshot.revert()
                prices = {offering: price for offering, price in prices.items() if offering not in counts}
        return None

    def _grow(
        self, pods: Sequence[Pod], counts: NodeCounts, goal: list[int], tiers: Tiers
    ) -> tuple[ScaleUpResult, NodeCounts | None]:
        """The best result, and the counts of the step before it.

        Nodes added for the pods that are left attract earlier pods too, so each step is larger than the last.
        """
        result = best = (
            self._applied if self._applied and self._applied.counts is counts else self._replay(counts, pods)
        )
        factor, short = _first_factor(pods), None
        for _ in range(_MOST_GROWTH_STEPS):
            if result.shortfall <= goal or not (wave := self._next_wave(result.left, counts, tiers)):
                break
            before, counts = counts, self._topped_up(counts, wave.used, factor)
            factor *= 1.5
            result = self._replay(counts, pods)
            if result.shortfall < best.shortfall:
                best, short = result, before
        return best, short

    def _bisect(self, pods: Sequence[Pod], short: NodeCounts, best: ScaleUpResult) -> ScaleUpResult:
        """Take back some of a large step. A try that fails costs two replays, as the best one must be replayed."""
        prices = self.pricing.prices
        while self._effort + 2 * len(pods) < _BISECTION_EFFORT:
            middle = best.counts - NodeCounts(
                {offering: count // 2 for offering, count in (best.counts - short).items()}
            )
            if cost_of(middle, prices) > (1 - _WORTH_A_REPLAY) * cost_of(best.counts, prices):
                break
            if self._is_as_good(result := self._replay(middle, pods), best):
                best = result
            else:
                short = middle
        return best

    def _topped_up(self, counts: NodeCounts, more: NodeCounts, factor: float) -> NodeCounts:
        larger = counts + NodeCounts({offering: math.floor(count * factor) for offering, count in more.items()})
        return larger if self._keeps_limits(larger) else counts + more

    def _reduce_cost(self, pods: Sequence[Pod], best: ScaleUpResult) -> ScaleUpResult:
        snapshot, prices = self._handle.snapshot, self.pricing.prices
        self._effort = 0

        def works(counts: NodeCounts) -> bool:
            nonlocal best
            if self._keeps_limits(counts) and self._is_as_good(result := self._replay(counts, pods), best):
                best = result
            return best.counts is counts

        def may_go_on() -> bool:
            return self._effort + 3 * len(pods) < _LOCAL_SEARCH_EFFORT

        if may_go_on():
            self._start_over()
            placed = self._unschedulable or [each.pod for each in best.placements if each.node]
            found = build_equivalence_groups(list(map(snapshot.pod_info, placed)), prices, self._handle, zoned=False)
            if found.groups:
                LocalSearch(found, prices, works, may_go_on).improve(best.counts)
        while best.used != best.counts:
            best = self._replay(best.used, pods)
        return best

    def _is_as_good(self, result: ScaleUpResult, best: ScaleUpResult) -> bool:
        """A zone without nodes is no domain, so the scheduler would not mind spread pods all being in one."""
        return result.shortfall <= best.shortfall and result.domains >= best.domains

    def headroom(self, added: NodeCounts) -> LimitUsage:
        return self._limits.headroom((offering.usage, count) for offering, count in (added + self._added).items())

    def _keeps_limits(self, counts: NodeCounts) -> bool:
        return all(left >= 0 for left in self.headroom(counts).values())


def _has_domain_affinity(pod: Pod) -> bool:
    """Estimates know only of the anti-affinity that keeps pods on different hosts."""
    affinity = pod.spec.affinity
    wide = (term.topology_key != HOSTNAME for term in affinity.pod_anti_affinity.required)
    return bool(affinity.pod_affinity.required) or any(wide)


def _first_factor(pods: Sequence[Pod]) -> float:
    """Among many pods a replay costs more than a few spare nodes."""
    return 1.0 if len(pods) <= _FEW_PODS else 2.0
