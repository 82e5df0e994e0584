"""eksctl's ClusterConfig, `eksctl.io/v1alpha5`. It is a file for that program, and no API server has it."""

from typing import Annotated

from msgspec import Meta

from kubestow.api.conversion import JsonObject, objects_at
from kubestow.api.kind import Kind, ReadBy
from kubestow.api.kubelet_config import KubeletConfiguration, Setting
from kubestow.api.meta import Object, Struct
from kubestow.api.node_group import Size
from kubestow.api.taints import Taint
from kubestow.api.user_data import bottlerocket_settings, kubelet_settings

_MOST_DESIRED = 10_000


class InstancesDistribution(Struct, frozen=True):
    instance_types: tuple[str, ...] = ()
    on_demand_base_capacity: Size = 0
    on_demand_percentage_above_base_capacity: Annotated[int, Meta(ge=0, le=100)] = 100


class InstanceSelector(Struct, frozen=True, rename={"cpus": "vCPUs", "cpu_architecture": "cpuArchitecture"}):
    cpus: Size = 0
    memory: Setting = ""
    gpus: Size | None = None
    cpu_architecture: str = ""
    allow: str = ""
    deny: str = ""


class LaunchTemplate(Struct, frozen=True):
    id: str = ""


class EksctlGroup(Struct, frozen=True):
    name: str = ""
    instance_type: str = ""
    instance_types: tuple[str, ...] = ()
    instances_distribution: InstancesDistribution | None = None
    instance_selector: InstanceSelector | None = None
    launch_template: LaunchTemplate | None = None
    spot: bool = False
    min_size: Annotated[int, Meta(ge=0, le=_MOST_DESIRED)] | None = None
    max_size: Size | None = None
    desired_capacity: Annotated[int, Meta(ge=0, le=_MOST_DESIRED)] | None = None
    availability_zones: tuple[str, ...] = ()
    local_zones: tuple[str, ...] = ()
    subnets: tuple[str, ...] = ()
    labels: dict[str, str | int | bool] = {}
    taints: tuple[Taint, ...] = ()
    ami_family: str = ""
    max_pods_per_node: Size = 0
    volume_size: Size | None = None
    efa_enabled: bool = False
    kubelet_extra_config: KubeletConfiguration = KubeletConfiguration()
    bootstrap_kubelet: KubeletConfiguration = KubeletConfiguration()
    """What its bootstrap commands and Bottlerocket settings set."""

    def __post_init__(self) -> None:
        sizes = [each for each in (self.min_size, self.desired_capacity, self.max_size) if each is not None]
        if sizes != sorted(sizes):
            raise ValueError("minSize may not exceed desiredCapacity, and neither may exceed maxSize")


class Subnet(Struct, frozen=True):
    id: str = ""
    az: str = ""


class Subnets(Struct, frozen=True):
    private: dict[str, Subnet] = {}
    public: dict[str, Subnet] = {}


class Vpc(Struct, frozen=True):
    subnets: Subnets = Subnets()


class AutoMode(Struct, frozen=True):
    enabled: bool = False


class Named(Struct, frozen=True):
    name: str = ""


class ClusterConfig(Object, frozen=True):
    region: str = ""
    version: str = ""
    """Both are from its metadata."""
    availability_zones: tuple[str, ...] = ()
    vpc: Vpc = Vpc()
    node_groups: tuple[EksctlGroup, ...] = ()
    managed_node_groups: tuple[EksctlGroup, ...] = ()
    fargate_profiles: tuple[Named, ...] = ()
    auto_mode_config: AutoMode = AutoMode()


def _regular(config: JsonObject) -> None:
    for metadata in objects_at(config, "metadata"):
        config |= {key: str(metadata[key]) for key in ("region", "version") if key in metadata}
    for group in objects_at(config, "nodeGroups") + objects_at(config, "managedNodeGroups"):
        if isinstance(taints := group.get("taints"), dict):  # the older form, `key: value:Effect`
            parts = ((key, *str(text).rpartition(":")) for key, text in taints.items())
            group["taints"] = [{"key": key, "value": value, "effect": effect} for key, value, _, effect in parts]
        for taint in objects_at(group, "taints"):
            if isinstance(value := taint.get("value"), int):
                taint["value"] = str(value).lower()
        before = group.get("preBootstrapCommands")
        settings: JsonObject = {}
        for text in [*(before if isinstance(before, list) else ()), group.get("overrideBootstrapCommand")]:
            settings |= kubelet_settings(text) if isinstance(text, str) else {}
        if settings := settings | bottlerocket_settings(objects_at(group, "bottlerocket", "settings")):
            group["bootstrapKubelet"] = settings


CLUSTER_CONFIG = Kind(
    "eksctl.io",
    "ClusterConfig",
    "clusterconfigs",
    ClusterConfig,
    versions={"v1alpha5": _regular},
    read_by=ReadBy.NOBODY,
)
