"""The output of `aws ec2 describe-instance-types` and `describe-instance-type-offerings`."""

from collections import Counter
from typing import Annotated, Any

import msgspec

from kubestow.api.catalog import (
    AMD_GPU,
    EFA,
    NEURON,
    NEURON_CORE,
    NVIDIA_GPU,
    Catalog,
    InstanceType,
    Location,
    region_of,
)

Whole = Annotated[int, msgspec.Meta(ge=0, le=10**9)]
PositiveWhole = Annotated[int, msgspec.Meta(ge=1, le=10**9)]

GPU_RESOURCES = {"nvidia": NVIDIA_GPU, "amd": AMD_GPU, "habana": "habana.ai/gaudi"}
"""By manufacturer."""

_ARCHITECTURES = {"x86_64": "amd64", "arm64": "arm64"}


class _Struct(msgspec.Struct, frozen=True, rename="pascal"):
    pass


class _Cpus(_Struct, frozen=True):
    default_v_cpus: PositiveWhole
    default_threads_per_core: PositiveWhole | None = None


class _Memory(_Struct, frozen=True):
    size_in_mi_b: Whole


class _Cores(_Struct, frozen=True):
    count: Whole = 0


class _Device(_Struct, frozen=True):
    name: str = ""
    manufacturer: str = ""
    count: Whole = 0
    memory_info: _Memory | None = None
    core_info: _Cores = _Cores()


class _DeviceInfo(_Struct, frozen=True):
    gpus: tuple[_Device, ...] = ()
    neuron_devices: tuple[_Device, ...] = ()
    accelerators: tuple[_Device, ...] = ()


class _Card(_Struct, frozen=True):
    network_card_index: Whole = 0
    maximum_network_interfaces: Whole = 0
    baseline_bandwidth_in_gbps: Annotated[float, msgspec.Meta(ge=0, le=1e9)] = 0


class _Efa(_Struct, frozen=True):
    maximum_efa_interfaces: Whole = 0


class _Network(_Struct, frozen=True):
    network_cards: tuple[_Card, ...] = ()
    default_network_card_index: Whole = 0
    maximum_network_interfaces: Whole = 0
    ipv4_addresses_per_interface: Whole = 0
    efa_info: _Efa = _Efa()
    encryption_in_transit_supported: bool | None = None


class _Processor(_Struct, frozen=True):
    supported_architectures: tuple[str, ...] = ()
    manufacturer: str = ""
    sustained_clock_speed_in_ghz: Annotated[float, msgspec.Meta(ge=0, le=1e3)] = 0


class _Storage(_Struct, frozen=True):
    total_size_in_g_b: Whole = 0
    nvme_support: str = ""


class _Bandwidth(_Struct, frozen=True):
    maximum_bandwidth_in_mbps: Whole = 0


class _Ebs(_Struct, frozen=True):
    ebs_optimized_support: str = ""
    ebs_optimized_info: _Bandwidth = _Bandwidth()


class _Type(_Struct, frozen=True):
    instance_type: str
    v_cpu_info: _Cpus
    memory_info: _Memory
    processor_info: _Processor = _Processor()
    gpu_info: _DeviceInfo = _DeviceInfo()
    neuron_info: _DeviceInfo = _DeviceInfo()
    inference_accelerator_info: _DeviceInfo = _DeviceInfo()
    network_info: _Network = _Network()
    instance_storage_info: _Storage = _Storage()
    ebs_info: _Ebs | None = None
    hypervisor: str | None = None
    bare_metal: bool = False
    supported_usage_classes: tuple[str, ...] | None = None


class _Offering(_Struct, frozen=True):
    instance_type: str
    location: str
    location_type: str = "availability-zone"


def add_type(entry: Any, catalog: Catalog) -> None:
    kind = instance_type(entry)
    catalog.types[kind.name] = kind


def add_offering(entry: Any, catalog: Catalog) -> None:
    found = msgspec.convert(entry, _Offering)
    whole = found.location_type == "region"
    place = Location(found.location) if whole else Location(region_of(found.location), found.location)
    catalog.locations.setdefault(found.instance_type, set()).add(place)


def instance_type(entry: Any) -> InstanceType:
    """From one item of `InstanceTypes`, as the API or boto3 gives it. Raises ValueError."""
    found = msgspec.convert(entry, _Type)
    network, supported = found.network_info, found.processor_info.supported_architectures
    devices = Counter({EFA: network.efa_info.maximum_efa_interfaces})
    for gpu in found.gpu_info.gpus:
        if resource := GPU_RESOURCES.get(gpu.manufacturer.lower() or "nvidia"):
            devices[resource] += gpu.count
    for each in found.neuron_info.neuron_devices:
        devices.update({NEURON: each.count, NEURON_CORE: each.count * each.core_info.count})
    default = (each for each in network.network_cards if each.network_card_index == network.default_network_card_index)
    interfaces = next((each.maximum_network_interfaces for each in default), network.maximum_network_interfaces)
    addresses = network.ipv4_addresses_per_interface
    return InstanceType(
        found.instance_type,
        found.v_cpu_info.default_v_cpus,
        found.memory_info.size_in_mi_b,
        next((_ARCHITECTURES[each] for each in supported if each in _ARCHITECTURES), next(iter(supported), None)),
        found.v_cpu_info.default_threads_per_core,
        dict(+devices),
        _details(found),
        interfaces * (addresses - 1) + 2 if interfaces and addresses else None,
        capacity_types=found.supported_usage_classes,
    )


def label_value(name: str) -> str:
    return name.lower().replace(" ", "-")


def _details(found: _Type) -> dict[str, str]:
    processor, storage, network = found.processor_info, found.instance_storage_info, found.network_info
    known: dict[str, object] = {
        "cpu-manufacturer": processor.manufacturer,
        "cpu-sustained-clock-speed-mhz": round(processor.sustained_clock_speed_in_ghz * 1000),
        "network-bandwidth": round(sum(each.baseline_bandwidth_in_gbps for each in network.network_cards) * 1000),
    }
    details = {name: value for name, value in known.items() if value}
    details["local-nvme"] = (storage.nvme_support != "unsupported" and storage.total_size_in_g_b) or ""
    if found.hypervisor or found.bare_metal:
        details["hypervisor"] = found.hypervisor or ""
    if network.encryption_in_transit_supported is not None:
        details["encryption-in-transit-supported"] = network.encryption_in_transit_supported
    if ebs := found.ebs_info:
        by_default = ebs.ebs_optimized_support == "default"
        details["ebs-bandwidth"] = ebs.ebs_optimized_info.maximum_bandwidth_in_mbps if by_default else ""
    for gpu in found.gpu_info.gpus[:1]:
        details |= {"gpu-name": gpu.name, "gpu-manufacturer": gpu.manufacturer or "nvidia", "gpu-count": gpu.count}
        details |= {"gpu-memory": gpu.memory_info.size_in_mi_b} if gpu.memory_info else {}
    for each in (found.neuron_info.neuron_devices or found.inference_accelerator_info.accelerators)[:1]:
        details |= {"accelerator-name": each.name, "accelerator-count": each.count}
        details["accelerator-manufacturer"] = each.manufacturer or "aws"
    return {name: label_value(str(value)) for name, value in details.items()}
