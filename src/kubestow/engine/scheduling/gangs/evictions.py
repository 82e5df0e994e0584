"""Sets of pods whose leaving lets a gang start, for preemption and for repacking.

1. By node totals, estimate what each further place for a pod costs on each node, and from that rank the domains.
2. In the best domains, take pods away, the cheapest first, until the search finds the gang's minimum.
3. Give back every pod that need not go, the dearest first.

A running gang goes whole or not at all, so the unit of eviction is a list of pods.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from kubestow.api.resources import PODS
from kubestow.engine.arrays import Mask
from kubestow.engine.framework.interface import Invalidates
from kubestow.engine.numa import Certainty
from kubestow.engine.scheduling.gangs.search import GangSearch
from kubestow.engine.scheduling.gangs.shapes import MemberShape
from kubestow.engine.snapshot import PodInfo
from kubestow.engine.snapshot.claims import released
from kubestow.engine.snapshot.usage import Usage

_MOST_DOMAINS = 32
_CHECKS_PER_SEARCH = 20
"""One check may take this share of a search's effort."""
_SEARCHES = 5
"""All checks together may take the effort of so many."""


class Eviction(NamedTuple):
    """Pods that can only go together."""

    pods: Sequence[PodInfo]
    rank: tuple[int, ...] = ()
    """No eviction of a higher rank is made where those of lower ranks will do."""


class _Cost(NamedTuple):
    rank: tuple[int, ...]
    pods: float


class EvictionSearch:
    """It changes nothing. With `keep_claims`, an eviction frees no DRA device, as in kube-scheduler's preemption."""

    def __init__(self, search: GangSearch, candidates: Sequence[Eviction], *, keep_claims: bool) -> None:
        self._search = search
        self._snapshot = search.snapshot
        self._keep_claims = keep_claims
        self._limit = search.attempt.spent + _SEARCHES * search.effort
        self.nodes = suitable_nodes(search, search.nodes)
        self.cut_short = False
        self._on_row: defaultdict[int, list[Eviction]] = defaultdict(list)
        for each in candidates:
            for row in {self._snapshot.pod_rows[pod.key] for pod in each.pods}:
                if self.nodes[row]:
                    self._on_row[row].append(each)

    def by_domain(self) -> Iterator[tuple[Mask, list[Eviction]]]:
        """The domains that evictions may open, the most promising first, each with its candidates, cheapest first."""
        root, level = self._search.root, self._search.root.required
        shape = root.main_shape(self.nodes)
        needed = root.lacking() - (root.pending.total() - root.pending[shape])
        room, rows_of = shape.room() * self.nodes, defaultdict(list)
        costs = {row: self._costs(shape, row, room.item(row), max(needed, 1)) for row in self._on_row}
        for row in costs:
            rows_of[level.codes.item(row) if level else 0].append(row)
        have, ranked = level.sums(room) if level else room.sum(keepdims=True), []
        for code, rows in rows_of.items():
            places = sorted(cost for row in rows for cost in costs[row])
            if len(places) >= (lacking := needed - have.item(code)):
                places = places[: max(lacking, 1)]
                ranked.append((places[-1].rank if places else (), sum(each.pods for each in places), code))
        for *_, code in sorted(ranked)[:_MOST_DOMAINS]:
            rows = sorted(rows_of[code], key=lambda row: (not costs[row], costs[row][:1], row))
            candidates = {id(each): each for row in rows for each in self._on_row[row]}.values()
            yield self.nodes & (level.codes == code) if level else self.nodes, sorted(candidates, key=lambda e: e.rank)
        self.cut_short |= len(ranked) > _MOST_DOMAINS

    def needed(self, nodes: Mask, candidates: list[Eviction]) -> list[Eviction] | None:
        """Those that must go, sparing later ones where earlier ones will do. None if even all do not help."""
        count = 0
        with self._snapshot.trial():
            while not (count and self.fits(nodes)):
                if count >= len(candidates):
                    return None
                self.remove(candidates[count : 2 * count + 1])
                count = 2 * count + 1
        return self._reduced(candidates[:count], lambda: self.fits(nodes), changed=False)

    def placement(self, nodes: Mask, evictions: Sequence[Eviction]) -> dict[str, str] | None:
        """Each pod's node once these have gone. None too where a kubelet is only likely to admit it."""
        search, states = self._search, self._snapshot.numa_states
        with self._snapshot.trial():
            self.remove(evictions)
            if not search.run(minimum_only=True, among=nodes):
                return None
            found = {each.pod.key: each.assignment for each in search.results if each.assignment}
            for each in found.values():
                state = states[self._snapshot.rows[each.node]]
                if each.certainty is Certainty.UNCERTAIN and state and not state.layout.assumed:
                    return None
        return {key: each.node for key, each in found.items()}

    def remove(self, evictions: Sequence[Eviction]) -> None:
        for each in evictions:
            for pod in each.pods:
                self._snapshot.remove_pod(pod.key, keep_claims=self._keep_claims)
                # In a live cache, bound pods come without their claims.
                has_claims = pod.spec.resource_claims or pod.pod.status.extended_resource_claim_status
                if has_claims and not (self._keep_claims or pod.claims):
                    for claim in self._snapshot.pod_info(pod.pod).claims:
                        self._snapshot.set_claim(released(claim, pod.pod))

    def fits(self, nodes: Mask) -> bool:
        search = self._search
        with self._snapshot.trial():
            search.clear_nominations()
            if not (may_start := search.may_start(nodes)) or search.is_decided_by_counting:
                return may_start
            found = search.run(minimum_only=True, among=nodes, effort=search.effort // _CHECKS_PER_SEARCH)
        self.cut_short |= not found and search.cut_short
        return found

    def _reduced(self, evictions: list[Eviction], fits: Callable[[], bool], *, changed: bool) -> list[Eviction]:
        """Of evictions that suffice together, a set from which none can be dropped: Junker's QuickXplain."""
        if self._search.attempt.spent > self._limit:
            self.cut_short = True
            return evictions
        if changed and fits():
            return []
        if len(evictions) == 1:
            return evictions
        cheap, dear = evictions[: len(evictions) // 2], evictions[len(evictions) // 2 :]
        with self._snapshot.trial():
            self.remove(cheap)
            dear = self._reduced(dear, fits, changed=True)
        with self._snapshot.trial():
            self.remove(dear)
            return self._reduced(cheap, fits, changed=bool(dear)) + dear

    def _costs(self, shape: MemberShape, row: int, room: int, most: int) -> list[_Cost]:
        """What each further place on the node costs, by its totals. It also puts the node's candidates in order."""
        needs = {name: amount for name, amount in shape.requests.items() if amount} | {PODS: 1}
        free = {name: self._snapshot.tracker(Usage).free[name].item(row) for name in needs}
        held = {}
        for each in self._on_row[row]:
            pods = [pod for pod in each.pods if self._snapshot.pod_rows[pod.key] == row]
            amounts = {name: sum(pod.resources.requests.get(name, 0) for pod in pods) for name in needs}
            held[id(each)] = amounts | {PODS: len(pods)}
        scarcest = min(needs, key=lambda name: free[name] / needs[name])
        self._on_row[row].sort(key=lambda each: (each.rank, -held[id(each)][scarcest] / len(each.pods)))
        costs: list[_Cost] = []
        evicted = 0
        for each in self._on_row[row]:
            evicted += len(each.pods)
            free = {name: amount + held[id(each)][name] for name, amount in free.items()}
            if (gained := min(most, min(free[name] // needs[name] for name in needs) - room) - len(costs)) > 0:
                costs += [_Cost(each.rank, evicted / gained)] * gained
                evicted = 0
        return costs


def suitable_nodes(search: GangSearch, among: Mask) -> Mask:
    """Those nodes that some pod of the gang could use if they were empty, as far as labels and taints tell."""
    suitable = np.zeros_like(search.nodes)
    for shape in +search.root.pending:
        shape.room()
        nodes = among & (not shape.filtered.general_reason)
        for each in shape.filtered.filters:
            if each.filter.invalidates is Invalidates.NOTHING and (rejected := each.rejected(nodes)) is not None:
                nodes &= ~rejected
        suitable |= nodes
    return search.root.within(suitable)
