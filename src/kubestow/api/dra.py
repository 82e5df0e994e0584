"""Dynamic Resource Allocation, `resource.k8s.io/v1`."""

from typing import Annotated, Literal

from msgspec import Meta, field

from kubestow.api.meta import Int64, Object, ObjectMeta, Struct
from kubestow.api.quantity import Quantity
from kubestow.api.selectors import NodeSelector
from kubestow.api.taints import Taint, Toleration


class DeviceAttribute(Struct, frozen=True):
    integer: Int64 | None = field(default=None, name="int")
    boolean: bool | None = field(default=None, name="bool")
    string: str | None = None
    version: str | None = None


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


class Device(Struct, frozen=True):
    name: str
    attributes: dict[str, DeviceAttribute] = {}
    capacity: dict[str, DeviceCapacity] = {}
    consumes_counters: tuple[CounterConsumption, ...] = ()
    node_name: str = ""
    node_selector: NodeSelector | None = None
    all_nodes: bool = False
    taints: tuple[Taint, ...] = ()
    binding_conditions: tuple[str, ...] = ()
    binds_to_node: bool = False
    allow_multiple_allocations: bool = False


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
    tolerations: tuple[Toleration, ...] = ()
    capacity: CapacityRequirements = CapacityRequirements()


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


class AllocatedDevices(Struct, frozen=True):
    results: tuple[AllocatedDevice, ...] = ()


class AllocationResult(Struct, frozen=True):
    devices: AllocatedDevices = AllocatedDevices()
    node_selector: NodeSelector | None = None


class Consumer(Struct, frozen=True):
    name: str
    resource: str = "pods"
    uid: str = ""


class ResourceClaimStatus(Struct, frozen=True):
    allocation: AllocationResult | None = None
    reserved_for: tuple[Consumer, ...] = ()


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
    taint: Taint
    device_selector: TaintedDevices | None = None


class DeviceTaintRule(Object, frozen=True, kw_only=True):
    spec: DeviceTaintRuleSpec
