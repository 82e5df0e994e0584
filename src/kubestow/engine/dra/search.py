"""The allocator: a depth-first search for devices that meet all of a pod's requests on one node.

It finds the solution that kube-scheduler finds, the first in the order of requests and devices, and meets the same
selector errors on the way. It gets there sooner:

- A request's devices are tried as sets, not in every order.
- A branch ends as soon as too few candidates are left for it.
- Once a device has led nowhere, those that no request can tell from it are passed over.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from itertools import groupby
from typing import NamedTuple

from kubestow.engine.dra.counters import Counters
from kubestow.engine.dra.devices import DeviceState, NodeDevices
from kubestow.engine.dra.requests import BROKEN, Alternatives, SubRequest, has_room

MAX_RESULTS = 32
"""Devices in one claim."""
MAX_STEPS = 20_000
"""Devices tried for one pod on one node."""

DeviceOrder = Callable[[SubRequest, Sequence[DeviceState], list[int]], list[int]]
"""Puts a wish's candidates, as positions in the slots, in the order in which they are tried."""


def listed_order(wish: SubRequest, slots: Sequence[DeviceState], candidates: list[int]) -> list[int]:
    """kube-scheduler's: as the slices list them."""
    return candidates


class AllocationError(Exception):
    """It ends the pod's whole attempt."""


class GaveUp(Exception):
    """The search took MAX_STEPS."""


class Pick(NamedTuple):
    wish: SubRequest
    position: int


class Search:
    """`claims` are the names for error messages."""

    def __init__(
        self, requests: list[Alternatives], shelf: NodeDevices, claims: Sequence[str], order: DeviceOrder = listed_order
    ):
        self._requests, self._claims, self._order = requests, claims, order
        self._shelf, self._slots = shelf, shelf.slots
        self._wishes = [wish for request in requests for wish in request]
        self._picks: list[Pick] = []
        self._holders: dict[int, list[SubRequest]] = {}
        self._values: defaultdict[tuple[int, int], list[Hashable]] = defaultdict(list)
        self._counters = Counters(shelf)
        self._everything: dict[int, list[int]] = {}
        self._likenesses: dict[int, Hashable] = {}
        self.steps = 0

    def run(self) -> list[Pick] | None:
        self._validate()
        return self._picks if not self._is_hopeless() and self._meet(0) else None

    def _validate(self) -> None:
        least = Counter[int]()
        for request in self._requests:
            for wish in request:
                if wish.forbidden:
                    raise AllocationError(f"claim {self._claims[wish.claim]}, {wish.forbidden}")
            for wish in request:
                if wish.takes_all:
                    self._everything[id(wish)] = self._all_for(wish)
            least[request[0].claim] += min(map(self._size, request))
        for claim, count in least.items():
            if count > MAX_RESULTS:
                limit = f"exceeds the claim limit of {MAX_RESULTS}"
                raise AllocationError(f"claim {self._claims[claim]}: number of requested devices {count} {limit}")

    def _all_for(self, wish: SubRequest) -> list[int]:
        for pool in self._shelf.pools:
            if state := "being updated" if not pool.complete else "invalid" if pool.duplicate else "":
                problem = f"asks for all devices, but resource pool {pool.driver}/{pool.name} is currently {state}"
                raise self._error(wish, problem)
        found = []
        for position, slot in enumerate(self._slots):
            if (fit := wish.fit(slot.kind)).error:
                raise self._selector_error(wish, position)
            if fit.selected and has_room(slot, fit.amounts):
                found.append(position)
        return found

    def _size(self, wish: SubRequest) -> int:
        return len(self._everything[id(wish)]) if wish.takes_all else wish.count

    def _is_hopeless(self) -> bool:
        """Whether some request fails even alone, with no error that the search would meet before it."""
        if len(self._requests) < 2 or not self._shelf.sound:
            return False
        for request in self._requests:
            if any(
                wish.constraints if wish.takes_all else BROKEN in map(wish.__getitem__, self._slots) for wish in request
            ):
                return False
            if not any(map(self._could_be_met, request)):
                return True
        return False

    def _could_be_met(self, wish: SubRequest) -> bool:
        if wish.takes_all:
            return any(wish[self._slots[each]] for each in self._everything[id(wish)][:1])
        usable = [position for position, slot in enumerate(self._slots) if wish[slot]]
        return self._are_enough(wish, usable, wish.count)

    def _meet(self, index: int) -> bool:
        """Meet this request and all later ones. On failure the picks are left as they were."""
        return index == len(self._requests) or any(self._take(wish, index) for wish in self._requests[index])

    def _take(self, wish: SubRequest, index: int, done: int = 0) -> bool:
        """Take the wish's devices but for the first `done`, and meet the later requests."""
        size = self._size(wish)
        if size and size == done:
            return self._meet(index + 1)
        if not size or sum(pick.wish.claim == wish.claim for pick in self._picks) + size - done > MAX_RESULTS:
            return False
        return self._take_all(wish, index, done) if wish.takes_all else self._take_some(wish, index, size - done)

    def _take_all(self, wish: SubRequest, index: int, done: int) -> bool:
        """kube-scheduler takes only one device of a later subrequest for all, and goes on with the first subrequest."""
        before, first = len(self._picks), self._requests[index][0]
        for position in self._everything[id(wish)][done : None if wish is first else 1]:
            if not (wish[self._slots[position]] and self._is_free(wish, position) and self._fits(wish, position)):
                break
            if not self._agrees(wish, position):
                device = "/".join(self._shelf.entries[position].id)
                raise self._error(wish, f"cannot add device {device} because a claim constraint would not be satisfied")
            self._push(wish, position)
        else:
            if self._meet(index + 1) if wish is first else self._take(first, index, done=1):
                return True
        while len(self._picks) > before:
            self._pop()
        return False

    def _take_some(self, wish: SubRequest, index: int, wanted: int) -> bool:
        if not self._shelf.sound:
            pool = next(pool for pool in self._shelf.pools if pool.duplicate)
            raise AllocationError(f"pool {pool.name} is invalid: duplicate device name {pool.duplicate}")
        candidates, broken = [], None
        for position, slot in enumerate(self._slots):
            if (usable := wish[slot]) and self._is_free(wish, position):
                if usable == BROKEN:
                    broken = position
                    break
                candidates.append(position)
        return self._choose(wish, self._order(wish, self._slots, candidates), wanted, index, broken)

    def _choose(self, wish: SubRequest, candidates: list[int], wanted: int, index: int, broken: int | None) -> bool:
        """`broken` is a device behind the candidates on which a selector fails: running out of them reaches it."""
        if not wanted:
            return self._meet(index + 1)
        candidates = [each for each in candidates if self._fits(wish, each) and self._agrees(wish, each)]
        futile: set[Hashable] = set()
        for rank, position in enumerate(candidates):
            if futile and self._likeness(position) in futile:
                continue
            if wanted > 1 and not self._are_enough(wish, candidates[rank:], wanted):
                break
            self._push(wish, position)
            again = self._is_free(wish, position)
            if self._choose(wish, candidates[rank + (not again) :], wanted - 1, index, broken):
                return True
            self._pop()
            futile.add(self._likeness(position))
        if broken is not None:
            raise self._selector_error(wish, broken)
        return False

    def _are_enough(self, wish: SubRequest, candidates: list[int], wanted: int) -> bool:
        """False only if `wanted` devices certainly cannot be found among these."""
        kinds = [self._slots[position].kind for position in candidates]
        repeatable = any(wish.fit(kind).shared for kind in kinds)
        for constraint in wish.constraints:
            counts = Counter(kind.attribute(constraint.attribute) for kind in kinds)
            del counts[None]
            if constraint.distinct and len(counts) < wanted:
                return False
            if not constraint.distinct and max(counts.values(), default=0) < (1 if repeatable else wanted):
                return False
        return repeatable or len(kinds) >= wanted

    def _is_free(self, wish: SubRequest, position: int) -> bool:
        """As far as this search goes. Admin access minds only what its own claim holds."""
        if not (holders := self._holders.get(position)) or holders[0].fit(self._slots[position].kind).shared:
            return True
        return wish.spec.admin_access and all(holder.claim != wish.claim for holder in holders)

    def _fits(self, wish: SubRequest, position: int) -> bool:
        slot = self._slots[position]
        if slot.kind.device.consumes_counters and not self._counters.allow(position):
            return False
        if (holders := self._holders.get(position)) and (fit := wish.fit(slot.kind)).shared:
            shares = [each.fit(slot.kind).amounts for each in holders] + [fit.amounts]
            return all(sum(share[name].nano for share in shares) <= slot.left[name] for name in fit.amounts)
        return True

    def _agrees(self, wish: SubRequest, position: int) -> bool:
        for key, attribute, distinct in wish.constraints:
            value, values = self._slots[position].kind.attribute(attribute), self._values[key]
            if value is None or (value in values if distinct else values and value != values[0]):
                return False
        return True

    def _push(self, wish: SubRequest, position: int) -> None:
        self.steps += 1
        if self.steps > MAX_STEPS:
            raise GaveUp
        kind = self._slots[position].kind
        self._picks.append(Pick(wish, position))
        self._holders.setdefault(position, []).append(wish)
        for constraint in wish.constraints:
            self._values[constraint.key].append(kind.attribute(constraint.attribute))
        if kind.device.consumes_counters:
            self._counters.consume(position, 1)

    def _pop(self) -> None:
        wish, position = self._picks.pop()
        self._holders[position].pop()
        for constraint in wish.constraints:
            self._values[constraint.key].pop()
        if self._slots[position].kind.device.consumes_counters:
            self._counters.consume(position, -1)

    def _likeness(self, position: int) -> Hashable:
        """Equal for devices that can swap places in any solution."""
        if position not in self._likenesses:
            slot = self._slots[position]
            self._likenesses[position] = (
                slot if slot.kind.device.allow_multiple_allocations else None,
                self._counters.needs(position),
                *(wish[slot] for wish in self._wishes),
                *(self._turn(wish, position) for wish in self._wishes if wish.takes_all),
                *(slot.kind.attribute(each.attribute) for wish in self._wishes for each in wish.constraints),
            )
        return self._likenesses[position], *map(id, self._holders.get(position, ()))

    def _turn(self, wish: SubRequest, position: int) -> Hashable:
        """`All` stops at its first device that is taken or breaks a constraint, and only the latter is an error.

        So its devices are alike only within a run of equal values, and the first of a run is like no other.
        """
        everything = self._everything[id(wish)]
        if position not in everything:
            return None
        # After a later subrequest for all, the first subrequest begins at its second device.
        if position in everything[:2] or any(each.distinct for each in wish.constraints):
            return position
        values = [
            [self._slots[each].kind.attribute(constraint.attribute) for constraint in wish.constraints]
            for each in everything[: everything.index(position) + 1]
        ]
        runs = [len(list(run)) for _, run in groupby(values)]
        return len(runs), runs[-1] == 1

    def _error(self, wish: SubRequest, problem: str) -> AllocationError:
        return AllocationError(f"claim {self._claims[wish.claim]}, request {wish.spec.name or wish.name}: {problem}")

    def _selector_error(self, wish: SubRequest, position: int) -> AllocationError:
        error = wish.fit(self._slots[position].kind).error
        return AllocationError(f"claim {self._claims[wish.claim]}{error}" if error.startswith(":") else error)
