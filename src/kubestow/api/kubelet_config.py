"""The fields of a KubeletConfiguration that decide a node's allocatable resources and its admission of pods."""

from typing import Annotated

from msgspec import Meta, field

from kubestow.api.meta import Struct
from kubestow.api.quantity import Quantity

Setting = str | int | float
"""As it is written: Karpenter allows expressions, and eviction thresholds may be percentages."""


class MemoryReservation(Struct, frozen=True):
    numa_node: int = 0
    limits: dict[str, Quantity] = {}


class KubeletConfiguration(Struct, frozen=True):
    max_pods: Annotated[int, Meta(ge=0, lt=2**31)] | str | None = None
    pods_per_core: Annotated[int, Meta(ge=0, lt=2**31)] = 0
    kube_reserved: dict[str, Setting] = {}
    system_reserved: dict[str, Setting] = {}
    eviction_hard: dict[str, Setting] = {}
    reserved_system_cpus: Setting = field(default="", name="reservedSystemCPUs")
    reserved_memory: tuple[MemoryReservation, ...] = ()
    topology_manager_policy: str = ""
    topology_manager_scope: str = ""
    topology_manager_policy_options: dict[str, Setting | bool] = {}
    cpu_manager_policy: str = ""
    cpu_manager_policy_options: dict[str, Setting | bool] = {}
    memory_manager_policy: str = ""

    @property
    def names_a_policy(self) -> bool:
        return bool(self.topology_manager_policy or self.cpu_manager_policy or self.memory_manager_policy)

    def over(self, other: "KubeletConfiguration") -> "KubeletConfiguration":
        """With the other's values where this one has none."""
        return other.replace(**{name: value for name in self.__struct_fields__ if (value := getattr(self, name))})
