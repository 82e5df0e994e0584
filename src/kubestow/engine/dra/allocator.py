"""One set of claim specifications against all nodes: a verdict for each device state, and the allocation itself."""

from collections.abc import Sequence
from enum import IntEnum

import numpy as np
from xxhash import xxh128_hexdigest

from kubestow.api.dra import AllocatedDevice, AllocatedDevices, Allocation, ResourceClaim
from kubestow.api.selectors import NodeSelector, NodeSelectorTerm, only_node
from kubestow.engine.arrays import Integers, Rows
from kubestow.engine.dra.inventory import Inventory
from kubestow.engine.dra.search import MAX_RESULTS, MAX_STEPS, GaveUp, Order, Pick, Search
from kubestow.engine.dra.stock import Entry, Slot
from kubestow.engine.dra.wishes import Request

_UNASKED = -1


class Outcome(IntEnum):
    FITS = 0
    REFUSED = 1
    GAVE_UP = 2


class Allocator:
    """Its methods raise AllocationError. They take the claims, whose names alone may differ from call to call."""

    def __init__(self, requests: list[Request], inventory: Inventory, order: Order) -> None:
        self.requests = requests
        self._inventory = inventory
        self._order = order
        self._states: object = None
        self._outcomes = np.zeros(0, np.int8)
        self._picks: dict[int, list[Pick]] = {}
        wishes = [wish for request in requests for wish in request]
        lone = len(wishes) == 1 and not wishes[0].takes_all and wishes[0].count <= MAX_RESULTS
        self._lone_wish = wishes[0] if lone else None

    def outcomes(self, rows: Rows, claims: Sequence[ResourceClaim]) -> Integers:
        numbers = self._numbers()[rows]
        outcomes = self._outcomes.take(numbers)
        if (unasked := (outcomes == _UNASKED).nonzero()[0]).size:
            their_rows = np.arange(self._inventory.snapshot.size)[rows] if isinstance(rows, slice) else rows
            examples = dict(zip(numbers[unasked].tolist(), their_rows[unasked].tolist(), strict=True))
            states = self._inventory.states
            for number, row in examples.items():
                outcome = self._by_counting(states[number])
                self._outcomes[number] = self._by_searching(number, row, claims) if outcome is None else outcome
            outcomes = self._outcomes.take(numbers)
        return outcomes  # type: ignore[return-value]

    def allocate(self, row: int, claims: Sequence[ResourceClaim]) -> list[Allocation] | None:
        """An allocation for each claim, or None if the node cannot meet them all."""
        number = self._numbers().item(row)
        if number not in self._picks and self._by_searching(number, row, claims) != Outcome.FITS:
            return None
        shelf, node = self._inventory.shelf(row), self._inventory.snapshot.at(row).name
        allocations = []
        for index, claim in enumerate(claims):
            results = []
            entries: list[Entry] = []
            for wish, position in self._picks[number]:
                if wish.claim == index:
                    entry, fit = shelf.entries[position], wish.fit(shelf.slots[position].kind)
                    share = (_share_id(claim, len(entries)), fit.amounts) if fit.shared else ("", {})
                    results.append(AllocatedDevice(wish.name, *entry.id, wish.spec.admin_access, *share))
                    entries.append(entry)
            allocations.append(Allocation(AllocatedDevices(tuple(results)), _where_usable(entries, node)))
        return allocations

    def _numbers(self) -> Integers:
        numbers, states = self._inventory.numbers(), self._inventory.states
        if self._states is not states:
            self._states, self._outcomes, self._picks = states, np.zeros(0, np.int8), {}
        if len(self._outcomes) < len(states):
            self._outcomes = np.concatenate([self._outcomes, np.full(len(states), _UNASKED, np.int8)])
        return numbers

    def _by_counting(self, slots: tuple[Slot, ...] | None) -> int | None:
        """Most claims are one request, and most of those need no search to be judged."""
        if (wish := self._lone_wish) is None or slots is None:
            return None
        usable = sum(map(wish.__getitem__, slots))
        if usable == 0:
            return 1
        return 0 if usable >= wish.count and not wish.constraints and not wish.meets_counters else None

    def _by_searching(self, number: int, row: int, claims: Sequence[ResourceClaim]) -> Outcome:
        snapshot = self._inventory.snapshot
        if not snapshot.alive[row]:
            return Outcome.REFUSED
        try:
            picks = Search(self.requests, self._inventory.shelf(row), [each.key for each in claims], self._order).run()
        except GaveUp:
            doubt = f"the search for devices was given up after {MAX_STEPS:,} steps, though these claims might fit"
            snapshot.warn(doubt, ", ".join(each.key for each in claims))
            return Outcome.GAVE_UP
        if picks is None:
            return Outcome.REFUSED
        self._picks[number] = picks
        return Outcome.FITS


def _share_id(claim: ResourceClaim, index: int) -> str:
    """In the form of a UUID, but the same in every run."""
    digits = xxh128_hexdigest(f"{claim.key} {claim.metadata.uid} {index}".encode())
    return "-".join((digits[:8], digits[8:12], digits[12:16], digits[16:20], digits[20:]))


def _where_usable(entries: list[Entry], node: str) -> NodeSelector | None:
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
