"""The allocator: a depth-first search for devices that meet all of a pod's requests on one node.

It finds the solution that kube-scheduler finds, the first in the order of requests and devices, and meets the same
selector errors on the way. It gets there sooner:

- A request's devices are tried as sets, not in every order.
- A branch ends as soon as too few candidates are left for it.
- Once a device has failed, those that are equivalent to it for all requests are skipped.

Mirrors the results of internal/experimental/allocator_experimental.go.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from itertools import groupby
from typing import NamedTuple

from kubestow.api.versions import features_of
from kubestow.engine.dra.counters import Counters
from kubestow.engine.dra.devices import DeviceState, NodeDevices
from kubestow.engine.dra.requests import SELECTOR_FAILED, Alternatives, SubRequest, has_capacity

MAX_RESULTS = 32
"""Devices in one claim."""
MAX_STEPS = 20_000
"""Devices tried for one pod on one node."""

_OPTIONAL_HINT = (
    ". consider using CEL optional chaining (.? followed by orValue()) or guarding the check with has() "
    "for optional fields"
)

DeviceOrder = Callable[[SubRequest, Sequence[DeviceState], list[int]], list[int]]
"""Sorts a subrequest's candidates, given as positions among the node's devices, into the order to try them in."""


def listed_order(subrequest: SubRequest, device_states: Sequence[DeviceState], candidates: list[int]) -> list[int]:
    """kube-scheduler's: as the slices list them."""
    return candidates


class AllocationError(Exception):
    """An error that ends the pod's scheduling cycle, on all nodes."""


class GaveUp(Exception):
    """The search took MAX_STEPS."""


class Pick(NamedTuple):
    subrequest: SubRequest
    position: int


class Search:
    """`claims` are the names for error messages."""

    def __init__(
        self,
        requests: list[Alternatives],
        devices: NodeDevices,
        claims: Sequence[str],
        order: DeviceOrder = listed_order,
    ):
        self._requests, self._claims, self._order = requests, claims, order
        self._devices, self._device_states = devices, devices.device_states
        self._subrequests = [subrequest for request in requests for subrequest in request]
        self._gates = self._subrequests[0].gates if requests else features_of(None)
        self._fatal = {} if self._gates["dra_validates_pools"] else devices.invalid
        """The invalid pools, where they are an error."""
        self._picks: list[Pick] = []
        self._holders: dict[int, list[SubRequest]] = {}
        self._values: defaultdict[tuple[int, int], list[frozenset[Hashable]]] = defaultdict(list)
        self._counters = Counters(devices)
        self._all_devices: dict[int, list[int]] = {}
        self._equivalence_keys: dict[int, Hashable] = {}
        self.steps = 0

    def run(self) -> list[Pick] | None:
        self._validate()
        return self._picks if not self._fails_early() and self._allocate_from(0) else None

    def _validate(self) -> None:
        least = Counter[int]()
        for request in self._requests:
            for subrequest in request:
                if subrequest.forbidden:
                    raise AllocationError(f"claim {self._claims[subrequest.claim]}, {subrequest.forbidden}")
            for subrequest in request:
                if subrequest.takes_all:
                    self._all_devices[id(subrequest)] = self._all_for(subrequest)
            least[request[0].claim] += min(map(self._size, request))
        for claim, count in least.items():
            if count > MAX_RESULTS:
                limit = f"exceeds the claim limit of {MAX_RESULTS}"
                raise AllocationError(f"claim {self._claims[claim]}: number of requested devices {count} {limit}")

    def _all_for(self, subrequest: SubRequest) -> list[int]:
        for pool in self._devices.pools:
            if (
                condition := "being updated"
                if not pool.complete
                else "invalid"
                if pool[:2] in self._devices.invalid
                else ""
            ):
                problem = f"asks for all devices, but resource pool {pool.driver}/{pool.name} is currently {condition}"
                raise self._error(subrequest, problem)
        found = []
        for position, state in enumerate(self._device_states):
            if (fit := subrequest.fit(state.device_type)).error:
                raise self._selector_error(subrequest, position)
            if self._gates["dra_all_includes_full_devices"]:
                enough = all(
                    amount <= state.device_type.device.capacity[name].value for name, amount in fit.amounts.items()
                )
            else:
                enough = has_capacity(state, fit.amounts)
            if fit.selected and enough:
                found.append(position)
        return found

    def _size(self, subrequest: SubRequest) -> int:
        return len(self._all_devices[id(subrequest)]) if subrequest.takes_all else subrequest.count

    def _fails_early(self) -> bool:
        """Whether some request fails even alone, with no error that the search would meet before it."""
        if len(self._requests) < 2 or self._fatal or not self._gates["dra_all_needs_a_device"]:
            return False
        for request in self._requests:
            if any(
                subrequest.constraints
                if subrequest.takes_all
                else SELECTOR_FAILED in map(subrequest.__getitem__, self._device_states)
                for subrequest in request
            ):
                return False
            if not any(map(self._could_be_met, request)):
                return True
        return False

    def _could_be_met(self, subrequest: SubRequest) -> bool:
        if subrequest.takes_all:
            return any(subrequest[self._device_states[each]] for each in self._all_devices[id(subrequest)][:1])
        usable = [position for position, state in enumerate(self._device_states) if subrequest[state]]
        return self._are_enough(subrequest, usable, subrequest.count)

    def _allocate_from(self, index: int) -> bool:
        """Allocate this request and all later ones. On failure the picks are left as they were."""
        return index == len(self._requests) or any(
            self._take(subrequest, index) for subrequest in self._requests[index]
        )

    def _take(self, subrequest: SubRequest, index: int, done: int = 0) -> bool:
        """Allocate the subrequest's devices after the first `done`, and then the later requests."""
        size = self._size(subrequest)
        if size == done and (size or not self._gates["dra_all_needs_a_device"]):
            return self._allocate_from(index + 1)
        if (
            not size
            or sum(pick.subrequest.claim == subrequest.claim for pick in self._picks) + size - done > MAX_RESULTS
        ):
            return False
        return (
            self._take_all(subrequest, index, done)
            if subrequest.takes_all
            else self._take_some(subrequest, index, size - done)
        )

    def _take_all(self, subrequest: SubRequest, index: int, done: int) -> bool:
        """Mode `All`. Before 1.36, kube-scheduler takes one device for a later subrequest, then serves the first."""
        before = len(self._picks)
        first = subrequest if self._gates["dra_all_works_in_any_subrequest"] else self._requests[index][0]
        for position in self._all_devices[id(subrequest)][done : None if subrequest is first else 1]:
            if not (
                subrequest[self._device_states[position]]
                and self._is_free(subrequest, position)
                and self._fits(subrequest, position)
            ):
                break
            if not self._meets_constraints(subrequest, position):
                device = "/".join(self._devices.entries[position].id)
                raise self._error(
                    subrequest, f"cannot add device {device} because a claim constraint would not be satisfied"
                )
            self._push(subrequest, position)
        else:
            if self._allocate_from(index + 1) if subrequest is first else self._take(first, index, done=1):
                return True
        while len(self._picks) > before:
            self._pop()
        return False

    def _take_some(self, subrequest: SubRequest, index: int, wanted: int) -> bool:
        for (_, pool), fault in self._fatal.items():
            raise AllocationError(f"pool {pool} is invalid: {fault}")
        candidates, broken = [], None
        for position, state in enumerate(self._device_states):
            if (usable := subrequest[state]) and self._is_free(subrequest, position):
                if usable == SELECTOR_FAILED:
                    broken = position
                    break
                candidates.append(position)
        return self._choose(subrequest, self._order(subrequest, self._device_states, candidates), wanted, index, broken)

    def _choose(
        self, subrequest: SubRequest, candidates: list[int], wanted: int, index: int, broken: int | None
    ) -> bool:
        """`broken` is a later device on which a selector fails. Its error is raised if the candidates run out."""
        if not wanted:
            return self._allocate_from(index + 1)
        candidates = [
            each for each in candidates if self._fits(subrequest, each) and self._meets_constraints(subrequest, each)
        ]
        failed: set[Hashable] = set()
        for rank, position in enumerate(candidates):
            if failed and self._equivalence_key(position) in failed:
                continue
            if wanted > 1 and not self._are_enough(subrequest, candidates[rank:], wanted):
                break
            self._push(subrequest, position)
            again = self._is_free(subrequest, position) and not self._gates["dra_request_takes_a_device_once"]
            if self._choose(subrequest, candidates[rank + (not again) :], wanted - 1, index, broken):
                return True
            self._pop()
            failed.add(self._equivalence_key(position))
        if broken is not None:
            raise self._selector_error(subrequest, broken)
        return False

    def _are_enough(self, subrequest: SubRequest, candidates: list[int], wanted: int) -> bool:
        """False only if `wanted` devices certainly cannot be found among these."""
        device_types = [self._device_states[position].device_type for position in candidates]
        repeatable = not self._gates["dra_request_takes_a_device_once"] and any(
            subrequest.fit(device_type).shared for device_type in device_types
        )
        for constraint in subrequest.constraints:
            counts = Counter(
                each for device_type in device_types for each in device_type.attribute(constraint.attribute)
            )
            if constraint.distinct and len(counts) < wanted:
                return False
            if not constraint.distinct and max(counts.values(), default=0) < (1 if repeatable else wanted):
                return False
        return repeatable or len(device_types) >= wanted

    def _is_free(self, subrequest: SubRequest, position: int) -> bool:
        """Whether this search's picks leave the device available. Admin access conflicts only within its own claim."""
        if (
            not (holders := self._holders.get(position))
            or holders[0].fit(self._device_states[position].device_type).shared
        ):
            return True
        return subrequest.spec.admin_access and all(holder.claim != subrequest.claim for holder in holders)

    def _fits(self, subrequest: SubRequest, position: int) -> bool:
        state = self._device_states[position]
        if state.device_type.device.consumes_counters and not self._counters.allow(position):
            return False
        if (holders := self._holders.get(position)) and (fit := subrequest.fit(state.device_type)).shared:
            shares = [each.fit(state.device_type).amounts for each in holders] + [fit.amounts]
            return all(sum(share[name].nano for share in shares) <= state.left[name] for name in fit.amounts)
        return True

    def _meets_constraints(self, subrequest: SubRequest, position: int) -> bool:
        for key, attribute, distinct in subrequest.constraints:
            value, values = self._device_states[position].device_type.attribute(attribute), self._values[key]
            if not (value and all(map(value.isdisjoint, values)) if distinct else value.intersection(*values)):
                return False
        return True

    def _push(self, subrequest: SubRequest, position: int) -> None:
        self.steps += 1
        if self.steps > MAX_STEPS:
            raise GaveUp
        device_type = self._device_states[position].device_type
        self._picks.append(Pick(subrequest, position))
        self._holders.setdefault(position, []).append(subrequest)
        for constraint in subrequest.constraints:
            self._values[constraint.key].append(device_type.attribute(constraint.attribute))
        if device_type.device.consumes_counters:
            self._counters.consume(position, 1)

    def _pop(self) -> None:
        subrequest, position = self._picks.pop()
        self._holders[position].pop()
        for constraint in subrequest.constraints:
            self._values[constraint.key].pop()
        if self._device_states[position].device_type.device.consumes_counters:
            self._counters.consume(position, -1)

    def _equivalence_key(self, position: int) -> Hashable:
        """Equal for devices that can swap places in any solution."""
        if position not in self._equivalence_keys:
            state = self._device_states[position]
            self._equivalence_keys[position] = (
                state if state.device_type.device.allow_multiple_allocations else None,
                self._counters.needs(position),
                *(subrequest[state] for subrequest in self._subrequests),
                *(self._rank_in_all(subrequest, position) for subrequest in self._subrequests if subrequest.takes_all),
                *(
                    state.device_type.attribute(each.attribute)
                    for subrequest in self._subrequests
                    for each in subrequest.constraints
                ),
            )
        return self._equivalence_keys[position], *map(id, self._holders.get(position, ()))

    def _rank_in_all(self, subrequest: SubRequest, position: int) -> Hashable:
        """`All` stops at its first device that is taken or breaks a constraint, and only the latter is an error.

        So its devices are alike only within a run of equal values, and the first of a run is like no other.
        """
        all_devices = self._all_devices[id(subrequest)]
        if position not in all_devices:
            return None
        # After a later subrequest in mode `All`, the first subrequest begins at its second device.
        if position in all_devices[:2] or any(each.distinct for each in subrequest.constraints):
            return position
        values = [
            [
                self._device_states[each].device_type.attribute(constraint.attribute)
                for constraint in subrequest.constraints
            ]
            for each in all_devices[: all_devices.index(position) + 1]
        ]
        runs = [len(list(run)) for _, run in groupby(values)]
        return len(runs), runs[-1] == 1

    def _error(self, subrequest: SubRequest, problem: str) -> AllocationError:
        return AllocationError(
            f"claim {self._claims[subrequest.claim]}, request {subrequest.spec.name or subrequest.name}: {problem}"
        )

    def _selector_error(self, subrequest: SubRequest, position: int) -> AllocationError:
        fit = subrequest.fit(self._device_states[position].device_type)
        where, error = fit.selector, fit.error
        if self._gates["dra_selector_errors_name_the_device"] and error.startswith("CEL runtime"):
            where += f" on device {'/'.join(self._devices.entries[position].id)}"
            error += _OPTIONAL_HINT if "no such key:" in error else ""
        return AllocationError(
            f"{f'claim {self._claims[subrequest.claim]}' if where[0] == ':' else ''}{where}: {error}"
        )
