"""Cluster API's objects, v1beta1 and v1beta2, reduced to what scaling reads."""

from typing import Any

from msgspec import field

from kubestow.api.meta import Condition, Object, ObjectMeta, Struct
from kubestow.api.quantity import Quantity
from kubestow.api.taints import Taint


class Reference(Struct, frozen=True):
    kind: str = ""
    name: str = ""
    api_version: str = ""
    api_group: str = ""


class Bootstrap(Struct, frozen=True):
    config_ref: Reference = Reference()


class MachineSpec(Struct, frozen=True):
    provider_id: str = field(default="", name="providerID")
    infrastructure_ref: Reference = Reference()
    bootstrap: Bootstrap = Bootstrap()
    version: str = ""
    failure_domain: str = ""
    taints: tuple[Taint, ...] = ()


class MachineFailure(Struct, frozen=True):
    failure_message: str = ""


class Deprecated(Struct, frozen=True):
    v1beta1: MachineFailure = MachineFailure()


class MachineStatus(MachineFailure, frozen=True):
    phase: str = ""
    node_ref: Reference = Reference()
    deprecated: Deprecated = Deprecated()

    @property
    def failure(self) -> str:
        told = self.failure_message or self.deprecated.v1beta1.failure_message
        return told or ("the Machine has failed" if self.phase == "Failed" else "")


class MachineObject(Object, frozen=True):
    spec: MachineSpec = MachineSpec()
    status: MachineStatus = MachineStatus()


class MachineTemplate(Struct, frozen=True):
    metadata: ObjectMeta = ObjectMeta()
    spec: MachineSpec = MachineSpec()


class ScalableSpec(Struct, frozen=True):
    cluster_name: str = ""
    replicas: int | None = None
    paused: bool = False
    template: MachineTemplate = MachineTemplate()
    provider_ids: tuple[str, ...] = field(default=(), name="providerIDList")
    failure_domains: tuple[str, ...] = ()


class ConditionList(Struct, frozen=True):
    conditions: tuple[Condition, ...] = ()


class ScalableStatus(ConditionList, frozen=True):
    v1beta2: ConditionList = ConditionList()
    """Where v1beta1 has the newer conditions."""


class ManagedFields(Struct, frozen=True):
    manager: str = ""
    fields_v1: dict[str, dict[str, Any]] = {}


class ScalableMeta(ObjectMeta, frozen=True):
    managed_fields: tuple[ManagedFields, ...] = ()


class Scalable(Object, frozen=True):
    """A MachineDeployment, MachineSet or MachinePool."""

    metadata: ScalableMeta = ScalableMeta()
    spec: ScalableSpec = ScalableSpec()
    status: ScalableStatus = ScalableStatus()

    @property
    def paused(self) -> bool:
        """The condition also shows that its Cluster is paused, as during `clusterctl move`."""
        conditions = self.status.conditions + self.status.v1beta2.conditions
        return self.spec.paused or any((each.type, each.status) == ("Paused", "True") for each in conditions)

    @property
    def sized_by_topology(self) -> bool:
        """Whether the Cluster's spec.topology sets `replicas`, so that its controller would undo a change."""
        own = (each.fields_v1 for each in self.metadata.managed_fields if each.manager == "capi-topology")
        return any("f:replicas" in each.get("f:spec", ()) for each in own)


class Platform(Struct, frozen=True):
    architecture: str = ""
    operating_system: str = ""


class InfrastructureStatus(Struct, frozen=True):
    capacity: dict[str, Quantity] = {}
    node_info: Platform = Platform()


class Infrastructure(Struct, frozen=True):
    """The template of an infrastructure provider, such as an AWSMachineTemplate."""

    spec: dict[str, Any] = {}
    status: InfrastructureStatus = InfrastructureStatus()


def owner(found: Object, kind: str) -> str | None:
    """The key of the object's owner of that kind."""
    names = (each.name for each in found.metadata.owner_references if each.kind == kind)
    return next((f"{found.namespace}/{name}" for name in names), None)
