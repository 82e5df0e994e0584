"""Nodes."""

from msgspec import field

from kubestow.api.meta import Condition, Int64, Object, Struct
from kubestow.api.quantity import Quantity
from kubestow.api.taints import Taint
from kubestow.api.versions import Version, parse_version

HOSTNAME = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
REGION = "topology.kubernetes.io/region"
INSTANCE_TYPE = "node.kubernetes.io/instance-type"


class ContainerImage(Struct, frozen=True):
    names: tuple[str, ...] = ()
    size_bytes: Int64 = 0


class NodeSpec(Struct, frozen=True):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()
    provider_id: str = field(default="", name="providerID")


class NodeSystemInfo(Struct, frozen=True):
    kubelet_version: str = ""


class NodeStatus(Struct, frozen=True):
    capacity: dict[str, Quantity] = {}
    allocatable: dict[str, Quantity] = {}
    conditions: tuple[Condition, ...] = ()
    images: tuple[ContainerImage, ...] = ()
    node_info: NodeSystemInfo = NodeSystemInfo()
    declared_features: tuple[str, ...] = ()


class Node(Object, frozen=True):
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()

    @property
    def kubelet_version(self) -> Version | None:
        return parse_version(self.status.node_info.kubelet_version)

    @property
    def capacity(self) -> dict[str, Quantity]:
        """A template may give only `allocatable`."""
        return self.status.capacity or self.status.allocatable

    @property
    def allocatable(self) -> dict[str, Quantity]:
        """The API server fills in a missing `allocatable` from `capacity`."""
        return self.status.allocatable or self.status.capacity
