"""NodeResourceTopology, `topology.node.k8s.io/v1alpha2`."""

from kubestow.api.meta import Object, Struct
from kubestow.api.quantity import Quantity


class Attribute(Struct, frozen=True):
    name: str
    value: str


class Cost(Struct, frozen=True):
    name: str
    value: int


class ZoneResource(Struct, frozen=True):
    name: str
    capacity: Quantity
    allocatable: Quantity
    available: Quantity


class Zone(Struct, frozen=True):
    name: str
    type: str
    parent: str = ""
    costs: tuple[Cost, ...] = ()
    attributes: tuple[Attribute, ...] = ()
    resources: tuple[ZoneResource, ...] = ()


class NodeResourceTopology(Object, frozen=True):
    attributes: tuple[Attribute, ...] = ()
    topology_policies: tuple[str, ...] = ()
    zones: tuple[Zone, ...] = ()
