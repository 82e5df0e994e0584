"""DynamicResources: a node must have devices for the pod's pending claims, and reach those of its allocated ones.

Upstream: pkg/scheduler/framework/plugins/dynamicresources.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from kubestow.api.dra import ResourceClaim
from kubestow.api.meta import signature
from kubestow.api.selectors import NodeSelector
from kubestow.engine.arrays import Integers, Mask, Rows
from kubestow.engine.dra.allocator import AllocationStatus, Allocator
from kubestow.engine.dra.inventory import Inventory, PartitionedInventory
from kubestow.engine.dra.requests import RequestContext, alternatives, resolve
from kubestow.engine.dra.search import AllocationError, DeviceOrder, Pick, listed_order
from kubestow.engine.dra.shortfall import Shortfall, shortfall
from kubestow.engine.framework.filter_result import FilterResult
from kubestow.engine.framework.interface import (
    BuiltIn,
    Deallocation,
    Filter,
    PluginFailure,
    PluginSettings,
    Status,
    Unschedulable,
)
from kubestow.engine.plugins.arguments import Arguments
from kubestow.engine.snapshot import PodInfo, Snapshot, claims
from kubestow.engine.snapshot.node_index import NodeIndex

MAX_CONSUMERS = 256

_CANNOT_ALLOCATE = "cannot allocate all claims"
_UNAVAILABLE = "resourceclaim not available on the node"
_LATE_ALL = (
    "where `All` is not the first of firstAvailable, Kubernetes 1.34 takes one of its devices "
    "and the rest from the first subrequest, and so does this prediction"
)
_DISTINCT = "distinctAttribute is enforced here, but Kubernetes 1.34 lets devices with equal values through"
_REMEMBERED_FILTERS = 1024

PodClaims = dict[str, ResourceClaim]
"""By the name that the pod has for each."""


class DynamicResourcesArgs(Arguments, frozen=True, forbid_unknown_fields=True):
    """Both are times, and the engine has no clock: its search is bounded by steps."""

    filter_timeout: str | None = None
    binding_timeout: str | None = None


class DynamicResources(BuiltIn):
    name = "DynamicResources"

    def __init__(self, settings: PluginSettings, order: Callable[[Snapshot], DeviceOrder] | None = None) -> None:
        """`order` decides which devices a pod gets, and never whether it gets any."""
        super().__init__(settings)
        DynamicResourcesArgs.of(settings)
        self._order = order or (lambda snapshot: listed_order)
        self._inventory = PartitionedInventory if settings.gates["DRAPartitionableDevices"] else Inventory

    def pre_filter(self, pod: PodInfo, snapshot: Snapshot) -> Filter | None:
        if snapshot.cluster.device_classes:
            _note_extended_resources(pod, snapshot)
        needed = self._claims(pod, snapshot)
        return self._filter(needed, snapshot) if needed else None

    def post_filter(self, filtered: FilterResult) -> Deallocation | None:
        pod, snapshot = filtered.pod, filtered.snapshot
        if not (pod.claims and any(each.reason == _UNAVAILABLE for each in filtered.rejections)):
            return None
        unused = tuple(
            claim
            for claim in self._claims(pod, snapshot).values()
            if claim.status.allocation
            and claim.status.allocation.node_selector
            and not claims.released(claim, pod.pod).status.allocation
        )
        return Deallocation(unused) if unused else None

    def reserve(self, pod: PodInfo, node: str, snapshot: Snapshot) -> None:
        if not (needed := self._claims(pod, snapshot)):
            return
        for claim in needed.values():
            if len(claim.status.reserved_for) >= MAX_CONSUMERS and not claims.is_reserved_for(claim, pod.pod):
                raise Unschedulable(
                    f"resourceclaim {claim.key} already has the most consumers allowed, {MAX_CONSUMERS}"
                )
        for claim in self._filter(needed, snapshot).allocated_on(snapshot.rows[node], self._order(snapshot)):
            snapshot.set_claim(claim)

    def inventory(self, snapshot: Snapshot) -> Inventory:
        return snapshot.tracker(self._inventory)

    def picker(self, pod: PodInfo, snapshot: Snapshot) -> Callable[[int], list[Pick]] | None:
        """The devices that `reserve` would take on a row's node. Equal for pods whose claims differ only by name."""
        try:
            needed = self._claims(pod, snapshot)
            devices = self._filter(needed, snapshot) if needed else None
        except Unschedulable:  # only where a profile has switched the filter off
            return None
        if not devices or not devices.pending:
            return None
        return _Picker(devices.allocator, list(devices.pending.values()), self._order(snapshot))

    def _claims(self, pod: PodInfo, snapshot: Snapshot) -> PodClaims:
        """As they are now, each once."""
        if not pod.spec.resource_claims:
            return {}
        if not self._context(snapshot).gate("DynamicResourceAllocation", "resource claims are ignored", pod.key):
            return {}
        found: dict[str, tuple[str, ResourceClaim]] = {}
        for reference in pod.spec.resource_claims:
            try:
                claim = claims.claim_for(pod.pod, reference, snapshot.cluster, pod.claims)
            except claims.MissingClaim as missing:
                raise Unschedulable(str(missing)) from None
            if claim is None:
                continue
            if claim.metadata.deletion_timestamp:
                raise Unschedulable(f'resourceclaim "{claim.name}" is being deleted')
            if reference.resource_claim_template_name and not claims.is_owned_by(claim, pod.pod):
                raise Unschedulable(f"ResourceClaim {claim.key} was not created for pod {pod.key} (pod is not owner)")
            found.setdefault(claim.key, (reference.name, claim))
        return dict(found.values())

    def _filter(self, needed: PodClaims, snapshot: Snapshot) -> "_Devices":
        """Pods whose claims differ only by name share the allocator, and with it the results for each node."""
        inventory = self.inventory(snapshot)
        pending = {name: claim for name, claim in needed.items() if not claim.status.allocation}
        selectors = {
            name: allocation.node_selector
            for name, claim in needed.items()
            if (allocation := claim.status.allocation) and allocation.node_selector
        }
        key = self, signature(([(name, claim.spec) for name, claim in pending.items()], selectors))
        shared: tuple[Allocator, _Reach] | None = inventory.verdicts.pop(key, None)
        if shared is None:
            context = self._context(snapshot)
            _check_requests(pending, context)
            _note_skipped_slices(snapshot, context)
            requests = resolve(list(pending.values()), context)
            allocator = Allocator(requests, inventory, consumable=context.gates["DRAConsumableCapacity"])
            shared = allocator, _Reach(selectors, snapshot)
            if len(inventory.verdicts) >= _REMEMBERED_FILTERS:
                del inventory.verdicts[next(iter(inventory.verdicts))]
        inventory.verdicts[key] = shared
        return _Devices(pending, *shared, inventory)

    def _context(self, snapshot: Snapshot) -> RequestContext:
        return RequestContext(snapshot.cluster.device_classes, self.settings.gates, snapshot.warn)


def _check_requests(pending: PodClaims, context: RequestContext) -> None:
    for claim in pending.values():
        for request in claim.spec.devices.requests:
            where = f"claim {claim.key}, request {request.name}"
            if request.first_available and not context.gate(
                "DRAPrioritizedList", "claims with firstAvailable are rejected", claim.key
            ):
                raise Unschedulable(
                    f"resource {where}: has subrequests, but the DRAPrioritizedList feature is disabled"
                )
            if any(each.allocation_mode == "All" for each in request.first_available[1:]):
                context.warn(_LATE_ALL, claim.key)
            for name, subrequest in alternatives(request):
                if subrequest.device_class_name not in context.classes:
                    raise Unschedulable(f"request {name}: device class {subrequest.device_class_name} does not exist")
        if any(each.distinct_attribute for each in claim.spec.devices.constraints):
            context.warn(_DISTINCT, claim.key)
            context.gate("DRAConsumableCapacity", "the API server accepts no distinctAttribute", claim.key)


def _note_skipped_slices(snapshot: Snapshot, context: RequestContext) -> None:
    for each in snapshot.shared_slices:
        if each.spec.per_device_node_selection:
            context.gate("DRAPartitionableDevices", "slices with perDeviceNodeSelection are left out", each.name)


def _note_extended_resources(pod: PodInfo, snapshot: Snapshot) -> None:
    for device_class in snapshot.cluster.device_classes.values():
        if (name := device_class.spec.extended_resource_name) and any(
            name in each.resources.requests or name in each.resources.limits
            for each in (*pod.spec.init_containers, *pod.spec.containers)
        ):
            snapshot.warn(
                "a DeviceClass's extendedResourceName is not modelled, so only nodes' allocatable counts", name
            )


@dataclass(frozen=True)
class _Picker:
    allocator: Allocator
    claims: list[ResourceClaim] = field(compare=False)
    order: DeviceOrder = field(compare=False)

    def __call__(self, row: int) -> list[Pick]:
        try:
            return self.allocator.picks(row, self.claims, self.order) or []
        except AllocationError:
            return []


class _Reach:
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


class _Devices(Filter):
    """One pod's. No rejection is resolvable, since kube-scheduler does not preempt for devices."""

    costly = True

    def __init__(self, pending: PodClaims, allocator: Allocator, reach: _Reach, inventory: Inventory) -> None:
        self.pending = pending
        self.allocator = allocator
        self._reach = reach
        self._inventory = inventory

    def statuses(self, rows: Rows) -> Iterator[Status]:
        if self.pending:
            try:
                outcomes = self.allocator.outcomes(rows, list(self.pending.values()))
            except AllocationError as error:
                raise PluginFailure(str(error)) from None
            yield Status(_CANNOT_ALLOCATE, outcomes == AllocationStatus.REJECTED.value, resolvable=False)
            yield Status(
                "timed out trying to allocate devices", outcomes == AllocationStatus.GAVE_UP.value, resolvable=False
            )
        if self._reach.selectors:
            yield Status(_UNAVAILABLE, self._reach.excluded()[rows], resolvable=False)

    def allocated_on(self, row: int, order: DeviceOrder) -> list[ResourceClaim]:
        """The pending claims with this node's devices."""
        pending = list(self.pending.values())
        try:
            allocations = self.allocator.allocate(row, pending, order) if pending else []
        except AllocationError as error:
            raise PluginFailure(str(error)) from None
        if allocations is None or self._reach.unavailable_claim(row):
            raise Unschedulable(_CANNOT_ALLOCATE if allocations is None else _UNAVAILABLE)
        return [
            claim.replace(status=claim.status.replace(allocation=allocation))
            for claim, allocation in zip(pending, allocations, strict=True)
        ]

    def detail(self, row: int) -> str | None:
        return self._shortfall(row).detail

    def remedy(self, row: int) -> str | None:
        return self._shortfall(row).remedy

    def nearest(self, rows: Integers) -> int:
        _, first_of_state = np.unique(self._inventory.numbers()[rows], return_index=True)
        examples: list[int] = rows[np.sort(first_of_state)].tolist()
        return min(examples, key=lambda row: self._shortfall(row).lacking)

    def _shortfall(self, row: int) -> Shortfall:
        outcome = self.allocator.outcomes(np.array([row]), list(self.pending.values()))[0]
        if outcome == AllocationStatus.GAVE_UP:
            return Shortfall(0, "there are too many ways to combine the devices", "narrow the claims' selectors")
        if outcome == AllocationStatus.FITS and (name := self._reach.unavailable_claim(row)):
            detail = f"claim {name} is already allocated, on devices that this node cannot reach"
            return Shortfall(0, detail, f"give the pod a claim of its own in place of {name}")
        return shortfall(self.allocator.requests, self._inventory.node_devices(row), list(self.pending))
