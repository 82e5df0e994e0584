"""Device requests, resolved against their DeviceClasses and the feature gates: which devices match each."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from kubestow.api.dra import DeviceClaim, DeviceClass, DeviceRequest, DeviceSubRequest, ResourceClaim
from kubestow.api.quantity import Quantity
from kubestow.api.taints import blocking
from kubestow.api.versions import RELEASES
from kubestow.engine.dra.capacity import consumption
from kubestow.engine.dra.cel.errors import SelectorError, Unsupported
from kubestow.engine.dra.counters import counter_bugs
from kubestow.engine.dra.devices import DeviceState, DeviceType
from kubestow.engine.dra.selectors import selects

SELECTOR_FAILED = -(1 << 30)
"""A selector's failure, where a usable device is 1 and an unusable one 0. Any sum that includes it is negative."""

BINDING_GATES = ("DRADeviceBindingConditions", "DRAResourceClaimDeviceStatus")
"""Binding conditions need both."""


class RequestContext(NamedTuple):
    classes: Mapping[str, DeviceClass]
    gates: Mapping[str, bool]
    warn: Callable[[str, str], None]

    def gate(self, name: str, consequence: str, subject: str) -> bool:
        """Whether the gate is on. If not, warn of the consequence."""
        if not self.gates[name]:
            since = [version for version, row in RELEASES.items() if row.get(name)]
            default = f", as it is from --kubernetes-version {since[-1]}" if since else ""
            self.warn(f"{consequence} unless the feature gate {name} is switched on{default}", subject)
        return self.gates[name]


class Constraint(NamedTuple):
    key: tuple[int, int]
    """Its claim's index and its own."""
    attribute: str
    distinct: bool


class Fit(NamedTuple):
    """How a device type matches a subrequest, whether or not the device is allocated."""

    selected: bool = False
    allowed: bool = False
    """Selected, and not excluded by a taint or a feature gate."""
    amounts: dict[str, Quantity] = {}
    """What the device must have left of each capacity."""
    shared: bool = False
    error: str = ""
    """A selector's failure."""
    selector: str = ""
    """The selector that failed. A leading colon stands for the claim's name."""


class SubRequest(dict[DeviceState, int]):
    """A request or subrequest. Maps a device's state to 1 if it can be allocated, else to 0 or SELECTOR_FAILED."""

    def __init__(
        self, claim: int, name: str, spec: DeviceSubRequest, constraints: list[Constraint], context: RequestContext
    ):
        self.claim = claim
        self.name = name
        self.spec = spec
        self.constraints = constraints
        self.takes_all = spec.allocation_mode == "All"
        self.count = spec.count or 1
        self.forbidden = _forbidden(name, spec, context)
        self.uses_counters = False
        """Whether any device that it has matched so far consumes counters."""
        self.uncertain = False
        """Whether it, or a device that it has matched so far, uses a feature that is not modelled."""
        self.gates = context.gates
        self._context = context
        if spec.derived_attributes:
            self._not_modelled("derived attributes", spec.device_class_name)
        self._fits: dict[DeviceType, Fit] = {}

    def __missing__(self, state: DeviceState) -> int:
        usable = 0
        if not self.is_taken(state):
            fit = self.fit(state.device_type)
            usable = SELECTOR_FAILED if fit.error else int(fit.allowed and has_capacity(state, fit.amounts))
        self[state] = usable
        return usable

    def is_taken(self, state: DeviceState) -> bool:
        owners, shares, _ = state.use
        return not self.spec.admin_access and bool(
            owners or (shares and not self._context.gates["DRAConsumableCapacity"])
        )

    def fit(self, device_type: DeviceType) -> Fit:
        if (fit := self._fits.get(device_type)) is None:
            fit = self._fits[device_type] = self._evaluate(device_type)
            self.uses_counters |= fit.allowed and bool(device_type.device.consumes_counters)
        return fit

    def _not_modelled(self, feature: str, subject: str) -> None:
        self.uncertain = True
        self._context.warn(f"{feature} are not modelled, so the answer is uncertain for pods that use", subject)

    def _evaluate(self, device_type: DeviceType) -> Fit:
        device, driver, (classes, gates, warn), gate = (
            device_type.device,
            device_type.driver,
            self._context,
            self._context.gate,
        )
        class_name = self.spec.device_class_name
        if not device_type.offered:
            return Fit()
        if device.binding_conditions and not all(
            gate(name, "devices with binding conditions are left out", driver) for name in BINDING_GATES
        ):
            return Fit()
        for owner, selectors in (f"class {class_name}", classes[class_name].spec.selectors), ("", self.spec.selectors):
            for index, selector in enumerate(selectors):
                try:
                    if not selects(selector.cel.expression, driver, device):
                        return Fit()
                except SelectorError as error:
                    if isinstance(error, Unsupported):
                        warn("device selectors use CEL that is not modelled, so their pods get no place", error.name)
                        self.uncertain = True
                    return Fit(error=str(error), selector=f"{owner}: selector #{index}")
        requests, fractions = self.spec.capacity.requests, gates["dra_capacity_steps_may_be_fractions"]
        amounts = consumption(device, requests, fractions=fractions) if gates["DRAConsumableCapacity"] else {}
        if amounts is None or not device_type.reachable:
            return Fit()
        shared = device.allow_multiple_allocations and gate(
            "DRAConsumableCapacity", "shareable devices are given out whole", driver
        )
        if device.consumes_counters and not gate(
            "DRAPartitionableDevices", "devices that consume counters are left out", driver
        ):
            return Fit(True, False, amounts)
        tainted = blocking(device.taints, self.spec.tolerations) and gate(
            "DRADeviceTaints", "device taints are ignored", driver
        )
        if device.consumes_counters:
            for bug in counter_bugs(gates, skipped=bool(tainted or self.constraints), shared=shared):
                warn(bug, driver)
        if any(each.compatibility_groups for each in device.consumes_counters):
            self._not_modelled("compatibility groups", driver)
        if device.node_allocatable_resources or device.node_allocatable_resource_mappings:
            self._not_modelled("devices that use up a node's allocatable resources", driver)
        return Fit(True, not tainted, amounts, shared)


def _forbidden(name: str, spec: DeviceSubRequest, context: RequestContext) -> str | None:
    """The error for a feature whose gate is off."""
    subject = f"request {name.partition('/')[0]}"
    if spec.capacity.requests and not context.gate(
        "DRAConsumableCapacity", "capacity requests for these classes are rejected", spec.device_class_name
    ):
        return f"{subject}: has capacity requests, but the DRAConsumableCapacity feature is disabled"
    if spec.admin_access and not context.gate(
        "DRAAdminAccess", "admin access to these classes is rejected", spec.device_class_name
    ):
        return f"{subject}: admin access is requested, but the feature is disabled"
    return None


def has_capacity(state: DeviceState, amounts: Mapping[str, Quantity]) -> bool:
    return not amounts or all(amount.nano <= state.left[name] for name, amount in amounts.items())


Alternatives = list[SubRequest]
"""The alternatives of one request, best first."""


def alternatives(request: DeviceRequest) -> Iterator[tuple[str, DeviceSubRequest]]:
    """Each with the name that its results get."""
    if request.exactly:
        yield request.name, request.exactly
    for each in request.first_available:
        yield f"{request.name}/{each.name}", each


def resolve(claims: Sequence[ResourceClaim], context: RequestContext) -> list[Alternatives]:
    """The requests of all claims in order. Their classes must exist."""
    return [
        [
            SubRequest(index, name, spec, _constraints(index, claim.spec.devices, {request.name, name}), context)
            for name, spec in alternatives(request)
        ]
        for index, claim in enumerate(claims)
        for request in claim.spec.devices.requests
    ]


def _constraints(claim: int, spec: DeviceClaim, names: set[str]) -> list[Constraint]:
    return [
        Constraint((claim, index), each.match_attribute or each.distinct_attribute, not each.match_attribute)
        for index, each in enumerate(spec.constraints)
        if not each.requests or not names.isdisjoint(each.requests)
    ]
