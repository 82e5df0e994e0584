"""Karpenter's NodePool and NodeClaim, and the EC2NodeClass of its AWS provider."""

from typing import Annotated, Literal, TypeVar

from msgspec import Meta, field

from kubestow.api.conversion import JsonObject, objects_at
from kubestow.api.kind import Conversion, Kind, ReadBy
from kubestow.api.kubelet_config import KubeletConfiguration
from kubestow.api.meta import Condition, Object, ObjectMeta, Struct
from kubestow.api.node_group import Size
from kubestow.api.quantity import Quantity
from kubestow.api.selectors import Requirement
from kubestow.api.taints import Taint
from kubestow.api.user_data import kubelet_settings

T = TypeVar("T", bound=Object)

POOL_LABEL, CAPACITY_TYPE_LABEL = "karpenter.sh/nodepool", "karpenter.sh/capacity-type"


class PoolRequirement(Struct, frozen=True):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt", "Gte", "Lte"]
    values: tuple[str | int, ...] = ()
    min_values: Size = 0

    def __post_init__(self) -> None:
        numbers = [each for each in self.values if str(each).isdecimal() and len(str(each)) < 19]
        if self.operator.startswith(("Gt", "Lt")) and not len(numbers) == len(self.values) == 1:
            raise ValueError(f"the operator {self.operator} needs one whole number as its value")

    @property
    def requirement(self) -> Requirement:
        """As Kubernetes can say it."""
        if self.operator == "Gte":
            return Requirement(self.key, "Gt", (str(int(self.values[0]) - 1),))
        if self.operator == "Lte":
            return Requirement(self.key, "Lt", (str(int(self.values[0]) + 1),))
        return Requirement(self.key, self.operator, tuple(map(str, self.values)))


class NodeClassReference(Struct, frozen=True):
    name: str = ""
    kind: str = ""
    group: str = ""


class ClaimResources(Struct, frozen=True):
    requests: dict[str, Quantity] = {}


class NodeClaimSpec(Struct, frozen=True):
    requirements: tuple[PoolRequirement, ...] = ()
    taints: tuple[Taint, ...] = ()
    startup_taints: tuple[Taint, ...] = ()
    node_class_ref: NodeClassReference = NodeClassReference()
    resources: ClaimResources = ClaimResources()
    kubelet: KubeletConfiguration = KubeletConfiguration()
    """Only in v1beta1."""


class NodeClaimTemplate(Struct, frozen=True):
    metadata: ObjectMeta = ObjectMeta()
    spec: NodeClaimSpec = NodeClaimSpec()


class NodePoolSpec(Struct, frozen=True):
    template: NodeClaimTemplate = NodeClaimTemplate()
    limits: dict[str, Quantity] = {}
    weight: Annotated[int, Meta(ge=0, le=100)] = 0
    replicas: Size | None = None


class NodePoolStatus(Struct, frozen=True):
    conditions: tuple[Condition, ...] = ()


class NodePool(Object, frozen=True):
    spec: NodePoolSpec = NodePoolSpec()
    status: NodePoolStatus = NodePoolStatus()


class NodeClaimStatus(Struct, frozen=True):
    node_name: str = ""
    provider_id: str = field(default="", name="providerID")
    capacity: dict[str, Quantity] = {}
    allocatable: dict[str, Quantity] = {}
    conditions: tuple[Condition, ...] = ()


class NodeClaim(Object, frozen=True):
    spec: NodeClaimSpec = NodeClaimSpec()
    status: NodeClaimStatus = NodeClaimStatus()


class Ebs(Struct, frozen=True):
    volume_size: Quantity | None = None


class BlockDeviceMapping(Struct, frozen=True):
    device_name: str = ""
    ebs: Ebs = Ebs()
    root_volume: bool = False


class AmiSelectorTerm(Struct, frozen=True):
    alias: str = ""


class NetworkInterface(Struct, frozen=True):
    interface_type: str = ""


class EC2NodeClassSpec(Struct, frozen=True):
    ami_family: str = ""
    ami_selector_terms: tuple[AmiSelectorTerm, ...] = ()
    block_device_mappings: tuple[BlockDeviceMapping, ...] = ()
    instance_store_policy: str = ""
    network_interfaces: tuple[NetworkInterface, ...] = ()
    kubelet: KubeletConfiguration = KubeletConfiguration()
    user_data_kubelet: KubeletConfiguration = KubeletConfiguration()
    """What `userData` sets. The rest of it may hold secrets, and is not kept."""


class SubnetStatus(Struct, frozen=True):
    zone: str = ""
    zone_id: str = field(default="", name="zoneID")


class CapacityReservation(Struct, frozen=True):
    instance_type: str = ""
    availability_zone: str = ""


class EC2NodeClassStatus(Struct, frozen=True):
    subnets: tuple[SubnetStatus, ...] = ()
    capacity_reservations: tuple[CapacityReservation, ...] = ()


class EC2NodeClass(Object, frozen=True):
    spec: EC2NodeClassSpec = EC2NodeClassSpec()
    status: EC2NodeClassStatus = EC2NodeClassStatus()


def _read_user_data(node_class: JsonObject) -> None:
    for spec in objects_at(node_class, "spec"):
        if isinstance(text := spec.get("userData"), str):
            spec["userDataKubelet"] = kubelet_settings(text)


def _kind(group: str, name: str, plural: str, struct: type[T], conversion: Conversion | None = None) -> Kind[T]:
    versions = dict.fromkeys(("v1", "v1beta1"), conversion)
    return Kind(group, name, plural, struct, versions=versions, read_by=ReadBy.PLANNER, optional=True, alpha=True)


NODE_POOL = _kind("karpenter.sh", "NodePool", "nodepools", NodePool)
NODE_CLAIM = _kind("karpenter.sh", "NodeClaim", "nodeclaims", NodeClaim)
EC2_NODE_CLASS = _kind("karpenter.k8s.aws", "EC2NodeClass", "ec2nodeclasses", EC2NodeClass, _read_user_data)

KARPENTER_KINDS: tuple[Kind[Object], ...] = (NODE_POOL, NODE_CLAIM, EC2_NODE_CLASS)
