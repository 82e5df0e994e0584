"""The fields that are read of AWS's answers."""

from datetime import datetime
from typing import Literal

import msgspec


class _Pascal(msgspec.Struct, frozen=True, rename="pascal"):
    pass


class _Tag(_Pascal, frozen=True):
    key: str
    value: str = ""


class Ec2Instance(_Pascal, frozen=True):
    instance_id: str
    availability_zone: str = ""
    lifecycle_state: str = ""
    protected_from_scale_in: bool = False
    weighted_capacity: str = "1"
    auto_scaling_group_name: str = ""

    @property
    def provider_id(self) -> str:
        return f"aws:///{self.availability_zone}/{self.instance_id}"

    @property
    def is_staying(self) -> bool:
        """Whether it counts towards the desired capacity."""
        return not self.lifecycle_state.startswith(("Terminat", "Detach", "EnteringStandby", "Standby", "Warmed"))


class LaunchTemplateReference(_Pascal, frozen=True):
    launch_template_id: str = ""
    launch_template_name: str = ""
    version: str = ""


class _Override(_Pascal, frozen=True):
    instance_type: str = ""
    weighted_capacity: str = "1"
    launch_template_specification: LaunchTemplateReference | None = None
    instance_requirements: dict[str, object] | None = None


class _MixedTemplate(_Pascal, frozen=True):
    launch_template_specification: LaunchTemplateReference | None = None
    overrides: tuple[_Override, ...] = ()


class _MixedPolicy(_Pascal, frozen=True):
    launch_template: _MixedTemplate = _MixedTemplate()


class _SuspendedProcess(_Pascal, frozen=True):
    process_name: str = ""


class AutoScalingGroup(_Pascal, frozen=True):
    name: str = msgspec.field(name="AutoScalingGroupName")
    min_size: int
    max_size: int
    desired_capacity: int
    desired_capacity_type: str = "units"
    availability_zones: tuple[str, ...] = ()
    instances: tuple[Ec2Instance, ...] = ()
    launch_configuration_name: str = ""
    launch_template: LaunchTemplateReference | None = None
    mixed_instances_policy: _MixedPolicy = _MixedPolicy()
    suspended_processes: tuple[_SuspendedProcess, ...] = ()
    tag_list: tuple[_Tag, ...] = msgspec.field(default=(), name="Tags")
    status: str = ""
    """Set only while the group is being deleted."""

    @property
    def tags(self) -> dict[str, str]:
        return {each.key: each.value for each in self.tag_list}

    @property
    def staying(self) -> list[Ec2Instance]:
        return [each for each in self.instances if each.is_staying]

    @property
    def overrides(self) -> tuple[_Override, ...]:
        return self.mixed_instances_policy.launch_template.overrides

    def has_suspended(self, process: str) -> bool:
        return any(each.process_name == process for each in self.suspended_processes)


class ScalingActivity(_Pascal, frozen=True):
    start_time: datetime
    status_code: str
    description: str = ""
    status_message: str = ""


class _Volume(_Pascal, frozen=True):
    volume_size: int = 0


class _BlockDevice(_Pascal, frozen=True):
    device_name: str = ""
    ebs: _Volume = _Volume()


class _Interface(_Pascal, frozen=True):
    interface_type: str = ""


class _CpuOptions(_Pascal, frozen=True):
    core_count: int = 0
    threads_per_core: int = 0


class LaunchData(_Pascal, frozen=True):
    """Of a launch template's version, or of a launch configuration."""

    instance_type: str = ""
    image_id: str = ""
    user_data: str = ""
    block_device_mappings: tuple[_BlockDevice, ...] = ()
    network_interfaces: tuple[_Interface, ...] = ()
    cpu_options: _CpuOptions = _CpuOptions()


class LaunchTemplateVersion(_Pascal, frozen=True):
    launch_template_data: LaunchData


class _EksTaint(msgspec.Struct, frozen=True):
    key: str
    effect: Literal["NO_SCHEDULE", "NO_EXECUTE", "PREFER_NO_SCHEDULE"]
    value: str = ""


class ManagedNodeGroup(msgspec.Struct, frozen=True, rename="camel"):
    nodegroup_name: str
    status: str = "ACTIVE"
    ami_type: str = ""
    capacity_type: str = "ON_DEMAND"
    disk_size: int = 0
    labels: dict[str, str] = {}
    taints: tuple[_EksTaint, ...] = ()
    tags: dict[str, str] = {}
