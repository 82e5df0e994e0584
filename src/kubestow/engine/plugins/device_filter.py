"""The filter and the scorer of DynamicResources, for one pod."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kubestow.api.dra import ResourceClaim
from kubestow.api.selectors import NodeSelector
from kubestow.engine.arrays import Integers, Mask, Rows
from kubestow.engine.dra.allocator import AllocationStatus, Allocator
from kubestow.engine.dra.doubts import Doubts
from kubestow.engine.dra.inventory import Inventory
from kubestow.engine.dra.requests import alternatives
from kubestow.engine.dra.search import AllocationError, DeviceOrder
from kubestow.engine.dra.shortfall import Shortfall, shortfall
from kubestow.engine.framework.interface import (
    Filter,
    PluginFailure,
    Scorer,
    Scores,
    Status,
    Unschedulable,
    scale_to_highest,
)
from kubestow.engine.snapshot import Snapshot
from kubestow.engine.snapshot.node_index import NodeIndex

UNAVAILABLE = "resourceclaim not available on the node"
_CANNOT_ALLOCATE = "cannot allocate all claims"
_TIMED_OUT = "timed out trying to allocate devices"
_MOST_SUBREQUESTS = 8
_REJECTED, _GAVE_UP = AllocationStatus.REJECTED.value, AllocationStatus.GAVE_UP.value

PodClaims = dict[str, ResourceClaim]
"""By the name that the pod has for each."""


class Pending(NamedTuple):
    """The claims to allocate on some of the nodes."""

    claims: PodClaims
    allocator: Allocator


class Reach:
    """The nodes that can use the pod's allocated claims."""

    def __init__(self, selectors: dict[str, NodeSelector], snapshot: Snapshot) -> None:
        self.selectors = selectors
        self._snapshot = snapshot
        self._epoch: object = None
        self._excluded = np.zeros(0, bool)

    def excluded(self) -> Mask:
        if self._epoch is not self._snapshot.epoch:
            matching = map(self._snapshot.tracker(NodeIndex).matching, self.selectors.values())
            self._epoch, self._excluded = self._snapshot.epoch, ~np.logical_and.reduce(list(matching))
        return self._excluded

    def unavailable_claim(self, row: int) -> str | None:
        node = self._snapshot.at(row).node
        return next((name for name, each in self.selectors.items() if not each.matches(node.name, node.labels)), None)


class DeviceFilter(Filter):
    """No rejection is resolvable, since kube-scheduler does not preempt for devices.

    Nodes differ in which extended resources DRA serves, and so in the claims. `variant_of` has each row's index in
    `variants`, unless there is only one.
    """

    costly = True

    def __init__(
        self,
        variants: list[Pending],
        variant_of: Integers | None,
        reach: Reach,
        inventory: Inventory,
        *,
        pod: str,
        timeout_is_error: bool,
    ) -> None:
        self.variants = variants
        self.variant_of = variant_of
        self.inventory = inventory
        self._pod = pod
        self._reach = reach
        self._timeout_is_error = timeout_is_error

    def pending(self, row: int) -> Pending:
        return self.variants[0 if self.variant_of is None else self.variant_of[row]]

    def statuses(self, rows: Rows) -> Iterator[Status]:
        if any(each.claims for each in self.variants):
            try:
                outcomes = self._outcomes(rows)
            finally:
                if any(
                    each.uncertain
                    for pending in self.variants
                    for request in pending.allocator.requests
                    for each in request
                ):
                    self.note_doubt()
            gave_up = outcomes == _GAVE_UP
            if timed_out := np.count_nonzero(gave_up):
                self.note_doubt()
            if self._timeout_is_error and timed_out:
                snapshot = self.inventory.snapshot
                raise PluginFailure(
                    f"node {snapshot.at(np.arange(snapshot.size)[rows][gave_up][0]).name}: {_TIMED_OUT}"
                )
            yield Status(_CANNOT_ALLOCATE, outcomes == _REJECTED, resolvable=False)
            if timed_out:
                yield Status(_TIMED_OUT, gave_up, resolvable=False)
            if self.inventory.with_invalid_pools:
                invalid = outcomes == AllocationStatus.INVALID_POOLS.value
                yield Status("invalid resource pools were encountered", invalid, resolvable=False)
        if self._reach.selectors:
            yield Status(UNAVAILABLE, self._reach.excluded()[rows], resolvable=False)

    def _outcomes(self, rows: Rows) -> Integers:
        if self.variant_of is None:
            return _outcomes(self.variants[0], rows)
        asked = np.arange(len(self.variant_of))[rows]
        outcomes = np.full(len(asked), AllocationStatus.FITS.value)
        for index, pending in enumerate(self.variants):
            if pending.claims and (alike := self.variant_of[asked] == index).any():
                outcomes[alike] = _outcomes(pending, asked[alike])
        return outcomes

    def note_doubt(self) -> None:
        self.inventory.snapshot.tracker(Doubts).pods.add(self._pod)

    def allocated_on(self, row: int, order: DeviceOrder) -> list[ResourceClaim]:
        """The pending claims with this node's devices."""
        claims, allocator = self.pending(row)
        pending = list(claims.values())
        try:
            allocations = allocator.allocate(row, pending, order) if pending else []
        except AllocationError as error:
            raise PluginFailure(str(error)) from None
        if allocations is None or self._reach.unavailable_claim(row):
            raise Unschedulable(_CANNOT_ALLOCATE if allocations is None else UNAVAILABLE)
        return [
            claim.replace(status=claim.status.replace(allocation=allocation))
            for claim, allocation in zip(pending, allocations, strict=True)
        ]

    def detail(self, row: int) -> str | None:
        return self._shortfall(row).detail

    def remedy(self, row: int) -> str | None:
        return self._shortfall(row).remedy

    def nearest(self, rows: Integers) -> int:
        _, first_of_state = np.unique(self.states(rows), return_index=True)
        examples: list[int] = rows[np.sort(first_of_state)].tolist()
        return min(
            examples, key=lambda row: self._shortfall(row).lacking if self._reach.selectors else self._lacking(row)
        )

    def _lacking(self, row: int) -> int:
        return self.pending(row).allocator.lacking(row, lambda: self._shortfall(row).lacking)

    def states(self, rows: Integers) -> Integers:
        """Equal for nodes on which the pod would get equal devices."""
        numbers: Integers = self.inventory.numbers()[rows]
        return numbers if self.variant_of is None else numbers * len(self.variants) + self.variant_of[rows]

    def _shortfall(self, row: int) -> Shortfall:
        pending = self.pending(row)
        outcome = _outcomes(pending, np.array([row]))[0]
        if outcome == AllocationStatus.GAVE_UP:
            return Shortfall(0, "there are too many ways to combine the devices", "narrow the claims' selectors")
        if outcome == AllocationStatus.FITS and (name := self._reach.unavailable_claim(row)):
            detail = f"claim {name} is already allocated, on devices that this node cannot reach"
            return Shortfall(0, detail, f"give the pod a claim of its own in place of {name}")
        return shortfall(pending.allocator.requests, self.inventory.node_devices(row), list(pending.claims))


def _outcomes(pending: Pending, rows: Rows) -> Integers:
    try:
        return pending.allocator.outcomes(rows, list(pending.claims.values())).astype(np.int64)
    except AllocationError as error:
        raise PluginFailure(str(error)) from None


class FirstAvailableScorer(Scorer):
    """Prefers the nodes that meet earlier subrequests. The work is in `normalize`, which knows the feasible ones."""

    def __init__(self, devices: DeviceFilter, allocated: list[ResourceClaim]) -> None:
        self._devices = devices
        results = [each.status.allocation.devices.results if each.status.allocation else () for each in allocated]
        self._settled = _points(
            allocated, {(index, each.request) for index, given in enumerate(results) for each in given}
        )

    def raw(self, rows: Rows) -> Scores:
        return np.zeros(self._devices.inventory.snapshot.size, np.int64)[rows]

    def normalize(self, raw: Scores, feasible: Mask) -> Scores:
        rows, points = feasible.nonzero()[0], np.zeros_like(raw)
        _, examples, state_of = np.unique(self._devices.states(rows), return_index=True, return_inverse=True)
        points[rows] = np.array([self._points_on(row) for row in rows[examples].tolist()], np.int64)[state_of]
        return scale_to_highest(points, feasible)

    def _points_on(self, row: int) -> int:
        claims, allocator = self._devices.pending(row)
        pending = list(claims.values())
        try:
            return self._settled + _points(pending, allocator.subrequests_met(row, pending))
        except AllocationError:  # only where a profile has switched the filter off
            return 0


def _points(claims: list[ResourceClaim], met: set[tuple[int, str]]) -> int:
    return sum(
        _MOST_SUBREQUESTS - rank
        for index, claim in enumerate(claims)
        for request in claim.spec.devices.requests
        if request.first_available
        for rank, (name, _) in enumerate(alternatives(request))
        if (index, name) in met
    )
