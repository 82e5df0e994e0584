"""DynamicResources: a node must have devices for the pod's pending claims, and reach those of its allocated ones.

Upstream: pkg/scheduler/framework/plugins/dynamicresources.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import compress
from typing import TypeVar

import numpy as np

from kubestow.api.dra import ResourceClaim
from kubestow.api.duration import parse_duration
from kubestow.api.errors import InputError
from kubestow.api.meta import signature
from kubestow.api.selectors import NodeSelector
from kubestow.engine.arrays import Integers, Mask
from kubestow.engine.dra.allocator import Allocator
from kubestow.engine.dra.binding_conditions import failed_conditions
from kubestow.engine.dra.doubts import Doubts
from kubestow.engine.dra.extended_resources import (
    ExtendedResources,
    extended_resource_claim,
    requested_classes,
    served_resources,
)
from kubestow.engine.dra.inventory import Inventory, inventory_of
from kubestow.engine.dra.requests import BINDING_GATES, RequestContext, alternatives, resolve
from kubestow.engine.dra.search import AllocationError, DeviceOrder, Pick, listed_order
from kubestow.engine.framework.filter_result import FilterResult
from kubestow.engine.framework.interface import (
    BuiltIn,
    Constant,
    Deallocation,
    Filter,
    PluginSettings,
    Scorer,
    Unschedulable,
)
from kubestow.engine.plugins.arguments import Arguments
from kubestow.engine.plugins.device_filter import (
    UNAVAILABLE,
    DeviceFilter,
    FirstAvailableScorer,
    Pending,
    PodClaims,
    Reach,
)
from kubestow.engine.plugins.fixed import Fixed
from kubestow.engine.snapshot import PodInfo, Snapshot, claims
from kubestow.engine.snapshot.usage import Usage

T = TypeVar("T")

MAX_CONSUMERS = 256

_LEFT_BEHIND = "cannot schedule extended resource claim"
_LATE_ALL = (
    "where `All` is not the first of firstAvailable, Kubernetes before 1.36 takes one of its devices "
    "and the rest from the first subrequest, and so does this prediction"
)
_DISTINCT = "distinctAttribute is enforced here, but Kubernetes before 1.37 lets some devices with equal values through"
_NO_NODE = NodeSelector(())
_REMEMBERED_FILTERS = 1024


class DynamicResourcesArgs(Arguments, frozen=True, forbid_unknown_fields=True):
    """The engine has no clock: its search is bounded by steps, and only a live scheduler waits for a binding."""

    filter_timeout: str | None = None
    binding_timeout: str | None = None

    @property
    def binding_seconds(self) -> float:
        try:
            return parse_duration(self.binding_timeout or "600s").total_seconds()
        except ValueError as error:
            raise InputError(f"bindingTimeout: {error}") from None


class DynamicResources(BuiltIn):
    name = "DynamicResources"
    weight = 2
    score_triggers = "claims"

    def __init__(self, settings: PluginSettings, order: Callable[[Snapshot], DeviceOrder] | None = None) -> None:
        """`order` decides which devices a pod gets, and never whether it gets any."""
        super().__init__(settings)
        self.binding_seconds = DynamicResourcesArgs.of(settings).binding_seconds
        self._order = order or (lambda snapshot: listed_order)

    def pre_filter(self, pod: PodInfo, snapshot: Snapshot) -> Filter | None:
        if not (pod.spec.resource_claims or snapshot.cluster.device_classes):
            return None
        needed, classes = self._claims(pod, snapshot), self._extended_resources(pod, snapshot)
        if classes and (left := claims.extended_resource_claim_of(pod.pod, snapshot.cluster)):
            why = f"claim {left.name} is left from an earlier attempt", "wait for the scheduler to delete it"
            return Fixed({_LEFT_BEHIND: snapshot.alive}, lambda row: why)
        if needed and self.settings.gates["DRAWorkloadResourceClaims"] and pod.spec.scheduling_group:
            snapshot.warn(
                "claims that a PodGroup makes for its pods are not modelled, so the answer is uncertain", pod.key
            )
            snapshot.tracker(Doubts).pods.add(pod.key)
        return self._filter(pod, needed, classes, snapshot)

    def post_filter(self, filtered: FilterResult) -> Deallocation | None:
        pod, snapshot = filtered.pod, filtered.snapshot
        if not (pod.claims or snapshot.cluster.device_classes):
            return None
        if left := claims.extended_resource_claim_of(pod.pod, snapshot.cluster):
            return Deallocation((left,))
        if not (pod.claims and any(each.reason == UNAVAILABLE for each in filtered.rejections)):
            return None
        unused = tuple(
            claim
            for claim in self._claims(pod, snapshot).values()
            if self._usable_on(claim) and not claims.released(claim, pod.pod).status.allocation
        )
        return Deallocation(unused) if unused else None

    def pre_score(self, pod: PodInfo, snapshot: Snapshot) -> Scorer | None:
        if not self.settings.gates["dra_scores"]:
            return None
        ranked = any(request.first_available for claim in pod.claims for request in claim.spec.devices.requests)
        devices = self._filter_if_any(pod, snapshot) if ranked else None
        if not devices:
            return Constant(0)
        return FirstAvailableScorer(
            devices, [each for each in self._claims(pod, snapshot).values() if each.status.allocation]
        )

    def reserve(self, pod: PodInfo, node: str, snapshot: Snapshot) -> None:
        if not (pod.spec.resource_claims or snapshot.cluster.device_classes):
            return
        needed = self._claims(pod, snapshot)
        for claim in needed.values():
            if len(claim.status.reserved_for) >= MAX_CONSUMERS and not claims.is_reserved_for(claim, pod.pod):
                raise Unschedulable(
                    f"resourceclaim {claim.key} already has the most consumers allowed, {MAX_CONSUMERS}"
                )
        if devices := self._filter(pod, needed, self._extended_resources(pod, snapshot), snapshot):
            for claim in devices.allocated_on(snapshot.rows[node], self._order(snapshot)):
                snapshot.set_claim(claims.reserved(claim, pod.pod))

    def inventory(self, snapshot: Snapshot, pods: Iterable[PodInfo] = ()) -> Inventory:
        """It tells devices apart by all that these pods' claims read."""
        gates = self.settings.gates
        inventory = inventory_of(snapshot, gates)
        for pod in pods:
            classes = requested_classes(pod, served_resources(snapshot, gates))
            made = [extended_resource_claim(pod.pod, classes, gates)] if classes else []
            inventory.prepare_for([*pod.claims, *made])
        return inventory

    def picker(self, pod: PodInfo, snapshot: Snapshot) -> Callable[[int], list[Pick]] | None:
        """The devices that `reserve` would take on a row's node. Equal for pods whose claims differ only by name."""
        if not (devices := self._filter_if_any(pod, snapshot)):
            return None
        return _Picker(tuple(each.allocator for each in devices.variants), devices, self._order(snapshot))

    def _filter_if_any(self, pod: PodInfo, snapshot: Snapshot) -> DeviceFilter | None:
        """None unless the pod has something to allocate."""
        try:
            devices = self._filter(pod, self._claims(pod, snapshot), self._extended_resources(pod, snapshot), snapshot)
        except Unschedulable:  # only where a profile has switched the filter off
            return None
        return devices if devices and any(each.claims for each in devices.variants) else None

    def _extended_resources(self, pod: PodInfo, snapshot: Snapshot) -> dict[str, str]:
        """The class of each resource that the pod requests, and that DRA serves on some node."""
        if not (snapshot.cluster.device_classes and any("/" in name for name in pod.resources.requests)):
            return {}
        if not (classes := requested_classes(pod, snapshot.tracker(ExtendedResources).classes)):
            return {}
        allocatable, gate = snapshot.tracker(Usage).allocatable, self._context(snapshot).gate
        return {
            resource: name
            for resource, name in classes.items()
            if not allocatable[resource][snapshot.alive].all()
            and gate(
                "DRAExtendedResource",
                "only nodes' allocatable counts, and no DeviceClass's extendedResourceName,",
                resource,
            )
        }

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
            owner = claim.metadata.controller
            owned = claims.is_owned_by(claim, pod.pod) or (owner and owner.kind == "PodGroup")
            if reference.resource_claim_template_name and not owned:
                raise Unschedulable(f"ResourceClaim {claim.key} was not created for pod {pod.key} (pod is not owner)")
            found.setdefault(claim.key, (reference.name, claim))
        return dict(found.values())

    def _filter(
        self, pod: PodInfo, needed: PodClaims, classes: dict[str, str], snapshot: Snapshot
    ) -> DeviceFilter | None:
        if not (needed or classes):
            return None
        gates, inventory = self.settings.gates, self.inventory(snapshot)
        pending = {name: claim for name, claim in needed.items() if not claim.status.allocation}
        variants, variant_of = [pending], None
        if classes:
            allocatable = snapshot.tracker(Usage).allocatable
            subsets, variant_of = _subsets([allocatable[each] == 0 for each in classes], snapshot.alive)
            variants = []
            for subset in subsets:
                served = dict(compress(classes.items(), subset))
                made = {f"for {', '.join(served)}": extended_resource_claim(pod.pod, served, gates)} if served else {}
                variants.append(pending | made)
        selectors = {name: selector for name, claim in needed.items() if (selector := self._usable_on(claim))}
        return DeviceFilter(
            [Pending(each, self._allocator(each, inventory)) for each in variants],
            variant_of,
            _remembered(inventory, ("reach", signature(selectors)), lambda: Reach(selectors, snapshot)),
            inventory,
            pod=pod.key,
            timeout_is_error=gates["dra_timeout_is_an_error"],
        )

    def _allocator(self, pending: PodClaims, inventory: Inventory) -> Allocator:
        """Pods whose claims differ only by name share it, and with it the results for each node."""

        def make() -> Allocator:
            context = self._context(inventory.snapshot)
            _check_requests(pending, context)
            _note_skipped(inventory.snapshot, context)
            inventory.prepare_for(pending.values())
            return Allocator(resolve(list(pending.values()), context), inventory, context.gates)

        return _remembered(inventory, (self, signature([(name, claim.spec) for name, claim in pending.items()])), make)

    def _usable_on(self, claim: ResourceClaim) -> NodeSelector | None:
        """None if the claim rules out no node. A device whose preparation has failed rules out all."""
        if not claim.status.allocation:
            return None
        if failed_conditions(claim) and all(self.settings.gates[name] for name in BINDING_GATES):
            return _NO_NODE
        return claim.status.allocation.node_selector

    def _context(self, snapshot: Snapshot) -> RequestContext:
        return RequestContext(snapshot.cluster.device_classes, self.settings.gates, snapshot.warn)


def _remembered(inventory: Inventory, key: object, make: Callable[[], T]) -> T:
    """The least recently used is dropped first."""
    value: T = inventory.verdicts.pop(key, None) or make()
    if len(inventory.verdicts) >= _REMEMBERED_FILTERS:
        del inventory.verdicts[next(iter(inventory.verdicts))]
    inventory.verdicts[key] = value
    return value


def _subsets(masks: list[Mask], alive: Mask) -> tuple[list[list[bool]], Integers | None]:
    """The combinations of the masks that nodes have and, if there are several, the index of each row's."""
    if all(mask[alive].all() for mask in masks):
        return [[True] * len(masks)], None
    if len(masks) == 1:
        return [[False], [True]], masks[0].astype(np.int64)
    subsets, index = np.unique(np.array(masks).T, axis=0, return_inverse=True)
    return subsets.tolist(), index.ravel()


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
            late = any(each.allocation_mode == "All" for each in request.first_available[1:])
            if late and not context.gates["dra_all_works_in_any_subrequest"]:
                context.warn(_LATE_ALL, claim.key)
            for name, subrequest in alternatives(request):
                if subrequest.device_class_name not in context.classes:
                    raise Unschedulable(f"request {name}: device class {subrequest.device_class_name} does not exist")
        if any(each.distinct_attribute for each in claim.spec.devices.constraints):
            if not context.gates["dra_distinct_attribute_is_exact"]:
                context.warn(_DISTINCT, claim.key)
            context.gate("DRAConsumableCapacity", "the API server accepts no distinctAttribute", claim.key)


def _note_skipped(snapshot: Snapshot, context: RequestContext) -> None:
    for each in snapshot.shared_slices:
        if each.spec.per_device_node_selection:
            context.gate("DRAPartitionableDevices", "slices with perDeviceNodeSelection are left out", each.name)
    for name in snapshot.cluster.device_taint_rules:
        context.gate("DRADeviceTaintRules", "DeviceTaintRules are ignored", name)


@dataclass(frozen=True)
class _Picker:
    allocators: tuple[Allocator, ...]
    devices: DeviceFilter = field(compare=False)
    order: DeviceOrder = field(compare=False)

    def __call__(self, row: int) -> list[Pick]:
        pending, allocator = self.devices.pending(row)
        try:
            return allocator.picks(row, list(pending.values()), self.order) or []
        except AllocationError:
            return []
