"""Dynamic Resource Allocation, `resource.k8s.io/v1`."""

from typing import Annotated, Any, Literal

from msgspec import Meta, field

from kubestow.api.meta import Condition, Int64, Object, ObjectMeta, Struct, Time
from kubestow.api.quantity import Quantity
from kubestow.api.selectors import NodeSelector
from kubestow.api.taints import Taint, Toleration

CLASS_RESOURCE_PREFIX = "deviceclass.resource.kubernetes.io/"
"""With a class's name, an extended resource that the class always serves."""
EXTENDED_RESOURCE_CLAIM = "resource.kubernetes.io/extended-resource-claim"
"""The annotation of a claim that a scheduler has made for a pod's extended resources."""


class DeviceTaint(Taint, frozen=True):
    effect: str = "NoSchedule"  # type: ignore[assignment]
    """An unknown effect counts as `None`, so that later versions can add some."""


class DeviceToleration(Toleration, frozen=True):
    effect: str = ""  # type: ignore[assignment]


class DeviceAttribute(Struct, frozen=True):
    integer: Int64 | None = field(default=None, name="int")
    boolean: bool | None = field(default=None, name="bool")
    string: str | None = None
    version: str | None = None
    ints: tuple[Int64, ...] = ()
    bools: tuple[bool, ...] = ()
    strings: tuple[str, ...] = ()
    versions: tuple[str, ...] = ()

    @property
    def elements(self) -> frozenset[tuple[str, object]]:
        """Its values with their types. To a constraint, a single value is a list of one."""
        by_type = {
            "int": (self.integer, *self.ints),
            "bool": (self.boolean, *self.bools),
            "string": (self.string, *self.strings),
            "version": (self.version, *self.versions),
        }
        return frozenset((name, each) for name, values in by_type.items() for each in values if each is not None)


class CapacityRange(Struct, frozen=True):
    min: Quantity
    max: Quantity | None = None
    step: Quantity | None = None


class RequestPolicy(Struct, frozen=True):
    default: Quantity | None = None
    valid_values: tuple[Quantity, ...] = ()
    valid_range: CapacityRange | None = None


class DeviceCapacity(Struct, frozen=True):
    value: Quantity
    request_policy: RequestPolicy | None = None


class Counter(Struct, frozen=True):
    value: Quantity


class CounterSet(Struct, frozen=True):
    name: str
    counters: dict[str, Counter] = {}


class CounterConsumption(Struct, frozen=True):
    counter_set: str
    counters: dict[str, Counter] = {}
    compatibility_groups: tuple[str, ...] = ()


class Device(Struct, frozen=True):
    name: str
    attributes: dict[str, DeviceAttribute] = {}
    capacity: dict[str, DeviceCapacity] = {}
    consumes_counters: tuple[CounterConsumption, ...] = ()
    node_name: str = ""
    node_selector: NodeSelector | None = None
    all_nodes: bool = False
    taints: tuple[DeviceTaint, ...] = ()
    binding_conditions: tuple[str, ...] = ()
    binding_failure_conditions: tuple[str, ...] = ()
    binds_to_node: bool = False
    allow_multiple_allocations: bool = False
    node_allocatable_resources: dict[str, Any] = {}
    node_allocatable_resource_mappings: dict[str, Any] = {}
    """The name in Kubernetes 1.36 of the field above."""


class ResourcePool(Struct, frozen=True):
    name: str = ""
    generation: int = 0
    resource_slice_count: int = 1


class ResourceSliceSpec(Struct, frozen=True):
    driver: str
    pool: ResourcePool = ResourcePool()
    node_name: str = ""
    node_selector: NodeSelector | None = None
    all_nodes: bool = False
    per_device_node_selection: bool = False
    devices: tuple[Device, ...] = ()
    shared_counters: tuple[CounterSet, ...] = ()


class ResourceSlice(Object, frozen=True, kw_only=True):
    spec: ResourceSliceSpec


class CELSelector(Struct, frozen=True):
    expression: str


class DeviceSelector(Struct, frozen=True):
    cel: CELSelector


class DeviceClassSpec(Struct, frozen=True):
    selectors: tuple[DeviceSelector, ...] = ()
    extended_resource_name: str = ""


class DeviceClass(Object, frozen=True):
    spec: DeviceClassSpec = DeviceClassSpec()


class CapacityRequirements(Struct, frozen=True):
    requests: dict[str, Quantity] = {}


class DeviceSubRequest(Struct, frozen=True):
    """A request's `exactly`, or (with a name) one of its `firstAvailable`."""

    device_class_name: str
    name: str = ""
    selectors: tuple[DeviceSelector, ...] = ()
    allocation_mode: Literal["ExactCount", "All"] = "ExactCount"
    count: Annotated[int, Meta(ge=0, le=2**63 - 1)] = 1
    admin_access: bool = False
    tolerations: tuple[DeviceToleration, ...] = ()
    capacity: CapacityRequirements = CapacityRequirements()
    derived_attributes: tuple[dict[str, Any], ...] = ()


class DeviceRequest(Struct, frozen=True):
    name: str
    exactly: DeviceSubRequest | None = None
    first_available: tuple[DeviceSubRequest, ...] = ()

    def __post_init__(self) -> None:
        if bool(self.exactly) == bool(self.first_available):
            raise ValueError("a device request needs one of `exactly` and `firstAvailable`")


class DeviceConstraint(Struct, frozen=True):
    requests: tuple[str, ...] = ()
    match_attribute: str = ""
    distinct_attribute: str = ""

    def __post_init__(self) -> None:
        if bool(self.match_attribute) == bool(self.distinct_attribute):
            raise ValueError("a device constraint needs one of `matchAttribute` and `distinctAttribute`")


class DeviceClaim(Struct, frozen=True):
    requests: tuple[DeviceRequest, ...] = ()
    constraints: tuple[DeviceConstraint, ...] = ()


class ResourceClaimSpec(Struct, frozen=True):
    devices: DeviceClaim = DeviceClaim()


class AllocatedDevice(Struct, frozen=True):
    request: str
    driver: str
    pool: str
    device: str
    admin_access: bool = False
    share_id: str = field(default="", name="shareID")
    consumed_capacity: dict[str, Quantity] = {}
    binding_conditions: tuple[str, ...] = ()
    binding_failure_conditions: tuple[str, ...] = ()


class AllocatedDevices(Struct, frozen=True):
    results: tuple[AllocatedDevice, ...] = ()


class AllocationResult(Struct, frozen=True):
    devices: AllocatedDevices = AllocatedDevices()
    node_selector: NodeSelector | None = None
    allocation_timestamp: Time | None = None


class AllocatedDeviceStatus(Struct, frozen=True):
    driver: str = ""
    pool: str = ""
    device: str = ""
    conditions: tuple[Condition, ...] = ()


class Consumer(Struct, frozen=True):
    name: str
    resource: str = "pods"
    uid: str = ""


class ResourceClaimStatus(Struct, frozen=True):
    allocation: AllocationResult | None = None
    reserved_for: tuple[Consumer, ...] = ()
    devices: tuple[AllocatedDeviceStatus, ...] = ()


class ResourceClaim(Object, frozen=True):
    spec: ResourceClaimSpec = ResourceClaimSpec()
    status: ResourceClaimStatus = ResourceClaimStatus()


class ResourceClaimTemplateSpec(Struct, frozen=True):
    metadata: ObjectMeta = ObjectMeta()
    spec: ResourceClaimSpec = ResourceClaimSpec()


class ResourceClaimTemplate(Object, frozen=True):
    spec: ResourceClaimTemplateSpec = ResourceClaimTemplateSpec()


class TaintedDevices(Struct, frozen=True):
    device_class_name: str = ""
    driver: str = ""
    pool: str = ""
    device: str = ""
    selectors: tuple[DeviceSelector, ...] = ()


class DeviceTaintRuleSpec(Struct, frozen=True):
    taint: DeviceTaint
    device_selector: TaintedDevices | None = None


class DeviceTaintRule(Object, frozen=True, kw_only=True):
    spec: DeviceTaintRuleSpec
