"""Allocates one set of claim specs on any node. Nodes in the same device state share one result."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh128_hexdigest

from kubestow.api.dra import AllocatedDevice, AllocatedDevices, AllocationResult, ResourceClaim
from kubestow.api.selectors import NodeSelector, NodeSelectorTerm, only_node
from kubestow.engine.arrays import Integers, Rows
from kubestow.engine.dra.devices import DeviceLocation
from kubestow.engine.dra.inventory import Inventory
from kubestow.engine.dra.requests import SELECTOR_FAILED, Alternatives
from kubestow.engine.dra.search import MAX_RESULTS, AllocationError, DeviceOrder, GaveUp, Pick, Search, listed_order
from kubestow.engine.dra.upstream_bugs import upstream_bugs

_UNKNOWN = -1


class AllocationStatus(IntEnum):
    FITS = 0
    REJECTED = 1
    GAVE_UP = 2
    INVALID_POOLS = 3
    """Rejected, on a node that has such a pool."""


class Allocator:
    """Its methods raise AllocationError. They take the claims, whose names alone may differ from call to call."""

    def __init__(self, requests: list[Alternatives], inventory: Inventory, gates: Mapping[str, bool]) -> None:
        self.requests = requests
        self._inventory = inventory
        self._gates = gates
        self._order: DeviceOrder = listed_order
        self._preferred: dict[int, list[Pick]] = {}
        """The picks under `_order`, by state number. The order never changes whether the claims fit."""
        self._states: object = None
        self._outcomes = np.zeros(0, np.int8)
        self._picks: dict[int, list[Pick]] = {}
        self._lacking: dict[int, int] = {}
        subrequests = [subrequest for request in requests for subrequest in request]
        single = len(subrequests) == 1 and not subrequests[0].takes_all and subrequests[0].count <= MAX_RESULTS
        single = single and not subrequests[0].forbidden
        self._only_subrequest = subrequests[0] if single else None

    def outcomes(self, rows: Rows, claims: Sequence[ResourceClaim]) -> NDArray[np.int8]:
        numbers = self._numbers()[rows]
        outcomes = self._outcomes.take(numbers)
        if (unknown := (outcomes == _UNKNOWN).nonzero()[0]).size:
            their_rows = np.arange(self._inventory.snapshot.size)[rows] if isinstance(rows, slice) else rows
            examples = dict(zip(numbers[unknown].tolist(), their_rows[unknown].tolist(), strict=True))
            if self._gates["DRAConsumableCapacity"] or self._gates["DRAPartitionableDevices"]:
                self._warn_of_bugs(examples.values())
            for number in self._by_counting(list(examples)):
                self._outcomes[number] = self._by_searching(number, examples[number], claims)
            for number in self._inventory.with_invalid_pools.intersection(examples):
                if self._outcomes[number] == AllocationStatus.REJECTED:
                    self._outcomes[number] = AllocationStatus.INVALID_POOLS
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

    def subrequests_met(self, row: int, claims: Sequence[ResourceClaim]) -> set[tuple[int, str]]:
        """Each by its claim's index and its name. They are the same under any order."""
        picks = self.picks(row, claims, self._order) or ()
        return {(subrequest.claim, subrequest.name) for subrequest, _ in picks}

    def lacking(self, row: int, count: Callable[[], int]) -> int:
        """For diagnoses: how many devices the node lacks, counted once for each state."""
        if (number := self._numbers().item(row)) not in self._lacking:
            self._lacking[number] = count()
        return self._lacking[number]

    def allocate(self, row: int, claims: Sequence[ResourceClaim], order: DeviceOrder) -> list[AllocationResult] | None:
        """An allocation for each claim, or None if the node cannot meet them all."""
        if (picks := self.picks(row, claims, order)) is None:
            return None
        devices, node = self._inventory.node_devices(row), self._inventory.snapshot.at(row).name
        allocations = []
        for index, claim in enumerate(claims):
            results = []
            entries: list[DeviceLocation] = []
            for subrequest, position in picks:
                if subrequest.claim == index:
                    entry, fit = devices.entries[position], subrequest.fit(devices.device_states[position].device_type)
                    share = (_share_id(claim, len(entries)), fit.amounts) if fit.shared else ("", {})
                    conditions = entry.device.binding_conditions, entry.device.binding_failure_conditions
                    admin = subrequest.spec.admin_access
                    results.append(AllocatedDevice(subrequest.name, *entry.id, admin, *share, *conditions))
                    entries.append(entry)
            allocations.append(AllocationResult(AllocatedDevices(tuple(results)), _where_usable(entries, node)))
        return allocations

    def _numbers(self) -> Integers:
        numbers, states = self._inventory.numbers(), self._inventory.states
        if self._states is not states:
            self._states, self._outcomes, self._picks, self._preferred = states, np.zeros(0, np.int8), {}, {}
            self._lacking = {}
        if len(self._outcomes) < len(states):
            self._outcomes = np.concatenate([self._outcomes, np.full(len(states), _UNKNOWN, np.int8)])
        return numbers

    def _warn_of_bugs(self, rows: Iterable[int]) -> None:
        snapshot = self._inventory.snapshot
        for row in rows:
            for bug in (
                upstream_bugs(self.requests, self._inventory.node_devices(row), self._gates)
                if snapshot.alive[row]
                else ()
            ):
                snapshot.warn(*bug)

    def _by_counting(self, numbers: list[int]) -> list[int]:
        """Most claims are one request, for which a count is enough. Returns the states that need a search."""
        if (subrequest := self._only_subrequest) is None:
            return numbers
        states, usable = self._inventory.states, subrequest.__getitem__
        counts = np.array(
            [
                SELECTOR_FAILED if (device_states := states[each]) is None else sum(map(usable, device_states))
                for each in numbers
            ]
        )
        decided = counts == 0
        if not subrequest.constraints and not subrequest.uses_counters:
            decided |= counts >= subrequest.count
        asked = np.array(numbers)
        self._outcomes[asked[decided]] = np.where(
            counts[decided], AllocationStatus.FITS.value, AllocationStatus.REJECTED.value
        )
        undecided: list[int] = asked[~decided].tolist()
        return undecided

    def _first_in_order(self, number: int) -> list[Pick] | None:
        """A request for one device, without constraints or counters, needs no search."""
        subrequest, device_states = self._only_subrequest, self._inventory.states[number]
        if subrequest is None or subrequest.count > 1 or subrequest.constraints or not device_states:
            return None
        usable = list(map(subrequest.__getitem__, device_states))
        if sum(usable) <= 0 or subrequest.uses_counters:
            return None
        return [
            Pick(
                subrequest,
                self._order(subrequest, device_states, [position for position, each in enumerate(usable) if each])[0],
            )
        ]

    def _reordered(self, listed: list[Pick], row: int, claims: Sequence[ResourceClaim]) -> list[Pick]:
        """The picks under `_order`, or `listed` if that search fails or ends at other subrequests."""
        try:
            picks = Search(
                self.requests, self._inventory.node_devices(row), [each.key for each in claims], self._order
            ).run()
        except (AllocationError, GaveUp, RecursionError):
            return listed
        return (
            picks
            if picks and [id(each.subrequest) for each in picks] == [id(each.subrequest) for each in listed]
            else listed
        )

    def _by_searching(self, number: int, row: int, claims: Sequence[ResourceClaim]) -> AllocationStatus:
        snapshot = self._inventory.snapshot
        if not snapshot.alive[row]:
            return AllocationStatus.REJECTED
        try:
            picks = Search(self.requests, self._inventory.node_devices(row), [each.key for each in claims]).run()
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
    for _, device, resource_slice, _ in entries:
        listed = device if resource_slice.spec.per_device_node_selection else resource_slice.spec
        if listed.node_name or device.binds_to_node:
            return only_node(node)
        if listed.node_selector:
            terms += listed.node_selector.node_selector_terms
    expressions = tuple(dict.fromkeys(each for term in terms for each in term.match_expressions))
    fields = tuple(dict.fromkeys(each for term in terms for each in term.match_fields))
    return NodeSelector((NodeSelectorTerm(expressions, fields),)) if terms else None
