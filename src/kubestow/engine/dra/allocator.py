"""One set of claim specifications against all nodes: a verdict for each device state, and the allocation itself."""

from collections.abc import Iterable, Sequence
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh128_hexdigest

from kubestow.api.dra import AllocatedDevice, AllocatedDevices, AllocationResult, ResourceClaim
from kubestow.api.selectors import NodeSelector, NodeSelectorTerm, only_node
from kubestow.engine.arrays import Integers, Rows
from kubestow.engine.dra.devices import DeviceLocation
from kubestow.engine.dra.inventory import Inventory
from kubestow.engine.dra.requests import BROKEN, Alternatives
from kubestow.engine.dra.search import MAX_RESULTS, AllocationError, DeviceOrder, GaveUp, Pick, Search, listed_order
from kubestow.engine.dra.upstream_bugs import capacity_faults

_UNASKED = -1


class AllocationStatus(IntEnum):
    FITS = 0
    REJECTED = 1
    GAVE_UP = 2


class Allocator:
    """Its methods raise AllocationError. They take the claims, whose names alone may differ from call to call."""

    def __init__(self, requests: list[Alternatives], inventory: Inventory, *, consumable: bool) -> None:
        self.requests = requests
        self._inventory = inventory
        self._consumable = consumable
        self._order: DeviceOrder = listed_order
        self._preferred: dict[int, list[Pick]] = {}
        """The picks in that order. Verdicts never depend on it."""
        self._states: object = None
        self._outcomes = np.zeros(0, np.int8)
        self._picks: dict[int, list[Pick]] = {}
        wishes = [wish for request in requests for wish in request]
        lone = len(wishes) == 1 and not wishes[0].takes_all and wishes[0].count <= MAX_RESULTS
        lone = lone and not wishes[0].forbidden
        self._lone_wish = wishes[0] if lone else None

    def outcomes(self, rows: Rows, claims: Sequence[ResourceClaim]) -> NDArray[np.int8]:
        numbers = self._numbers()[rows]
        outcomes = self._outcomes.take(numbers)
        if (unasked := (outcomes == _UNASKED).nonzero()[0]).size:
            their_rows = np.arange(self._inventory.snapshot.size)[rows] if isinstance(rows, slice) else rows
            examples = dict(zip(numbers[unasked].tolist(), their_rows[unasked].tolist(), strict=True))
            if self._consumable:
                self._note_faults(examples.values())
            for number in self._by_counting(list(examples)):
                self._outcomes[number] = self._by_searching(number, examples[number], claims)
            outcomes = self._outcomes.take(numbers)
        return outcomes

    def picks(self, row: int, claims: Sequence[ResourceClaim], order: DeviceOrder = listed_order) -> list[Pick] | None:
        """The devices that come first in this order, or None if the node cannot meet all claims."""
        number = self._numbers().item(row)
        if order != self._order:
            self._order, self._preferred = order, {}
        if (picks := self._preferred.get(number) or self._first_in_order(number)) is None:
            if number not in self._picks and self._by_searching(number, row, claims) != AllocationStatus.FITS:
                return None
            picks = self._picks[number] if order is listed_order else self._reordered(self._picks[number], row, claims)
        self._preferred[number] = picks
        return picks

    def allocate(self, row: int, claims: Sequence[ResourceClaim], order: DeviceOrder) -> list[AllocationResult] | None:
        """An allocation for each claim, or None if the node cannot meet them all."""
        if (picks := self.picks(row, claims, order)) is None:
            return None
        shelf, node = self._inventory.shelf(row), self._inventory.snapshot.at(row).name
        allocations = []
        for index, claim in enumerate(claims):
            results = []
            entries: list[DeviceLocation] = []
            for wish, position in picks:
                if wish.claim == index:
                    entry, fit = shelf.entries[position], wish.fit(shelf.slots[position].kind)
                    share = (_share_id(claim, len(entries)), fit.amounts) if fit.shared else ("", {})
                    results.append(AllocatedDevice(wish.name, *entry.id, wish.spec.admin_access, *share))
                    entries.append(entry)
            allocations.append(AllocationResult(AllocatedDevices(tuple(results)), _where_usable(entries, node)))
        return allocations

    def _numbers(self) -> Integers:
        numbers, states = self._inventory.numbers(), self._inventory.states
        if self._states is not states:
            self._states, self._outcomes, self._picks, self._preferred = states, np.zeros(0, np.int8), {}, {}
        if len(self._outcomes) < len(states):
            self._outcomes = np.concatenate([self._outcomes, np.full(len(states), _UNASKED, np.int8)])
        return numbers

    def _note_faults(self, rows: Iterable[int]) -> None:
        snapshot = self._inventory.snapshot
        for row in rows:
            for fault in capacity_faults(self.requests, self._inventory.shelf(row)) if snapshot.alive[row] else ():
                snapshot.warn(*fault)

    def _by_counting(self, numbers: list[int]) -> list[int]:
        """Most claims are one request, for which a count is enough. Returns the states that need a search."""
        if (wish := self._lone_wish) is None:
            return numbers
        states, usable = self._inventory.states, wish.__getitem__
        counts = np.array([BROKEN if (slots := states[each]) is None else sum(map(usable, slots)) for each in numbers])
        decided = counts == 0
        if not wish.constraints and not wish.meets_counters:
            decided |= counts >= wish.count
        asked = np.array(numbers)
        self._outcomes[asked[decided]] = np.where(
            counts[decided], AllocationStatus.FITS.value, AllocationStatus.REJECTED.value
        )
        undecided: list[int] = asked[~decided].tolist()
        return undecided

    def _first_in_order(self, number: int) -> list[Pick] | None:
        """One device with no strings attached needs no search."""
        wish, slots = self._lone_wish, self._inventory.states[number]
        if wish is None or wish.count > 1 or wish.constraints or not slots:
            return None
        usable = list(map(wish.__getitem__, slots))
        if sum(usable) <= 0 or wish.meets_counters:
            return None
        return [Pick(wish, self._order(wish, slots, [position for position, each in enumerate(usable) if each])[0])]

    def _reordered(self, listed: list[Pick], row: int, claims: Sequence[ResourceClaim]) -> list[Pick]:
        """An order must cost the claims neither their allocation nor a preferred subrequest."""
        try:
            picks = Search(self.requests, self._inventory.shelf(row), [each.key for each in claims], self._order).run()
        except (AllocationError, GaveUp, RecursionError):
            return listed
        return picks if picks and [id(each.wish) for each in picks] == [id(each.wish) for each in listed] else listed

    def _by_searching(self, number: int, row: int, claims: Sequence[ResourceClaim]) -> AllocationStatus:
        snapshot = self._inventory.snapshot
        if not snapshot.alive[row]:
            return AllocationStatus.REJECTED
        try:
            picks = Search(self.requests, self._inventory.shelf(row), [each.key for each in claims]).run()
        except (GaveUp, RecursionError):
            doubt = "the search for devices was given up at its bound, though these claims might fit"
            snapshot.warn(doubt, ", ".join(each.key for each in claims))
            return AllocationStatus.GAVE_UP
        if picks is None:
            return AllocationStatus.REJECTED
        self._picks[number] = picks
        return AllocationStatus.FITS


def _share_id(claim: ResourceClaim, index: int) -> str:
    """In the form of a UUID, but the same in every run."""
    digits = xxh128_hexdigest(f"{claim.key} {claim.metadata.uid} {index}".encode())
    return "-".join((digits[:8], digits[8:12], digits[12:16], digits[16:20], digits[20:]))


def _where_usable(entries: list[DeviceLocation], node: str) -> NodeSelector | None:
    terms: list[NodeSelectorTerm] = []
    for _, device, home in entries:
        listed = device if home.spec.per_device_node_selection else home.spec
        if listed.node_name or device.binds_to_node:
            return only_node(node)
        if listed.node_selector:
            terms += listed.node_selector.node_selector_terms
    expressions = tuple(dict.fromkeys(each for term in terms for each in term.match_expressions))
    fields = tuple(dict.fromkeys(each for term in terms for each in term.match_fields))
    return NodeSelector((NodeSelectorTerm(expressions, fields),)) if terms else None
