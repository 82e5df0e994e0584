"""The output of `az vm list-skus`, which has an entry for each type and region, and for disks and hosts too."""

import re
from typing import Any

import msgspec

from kubestow.api.catalog import AMD_GPU, NVIDIA_GPU, ON_DEMAND, SPOT, Catalog, InstanceType, Location
from kubestow.api.meta import Struct

_AMD = re.compile(r"Standard_(NV\d+as_v4|NG\d+\w*|\w+_(MI\d+\w*|V710_v\d))")


class _Capability(Struct, frozen=True):
    name: str
    value: str | int | float | bool = ""


class _Zones(Struct, frozen=True):
    location: str = ""
    zones: tuple[str | int, ...] = ()


class _Restriction(Struct, frozen=True):
    type: str = ""
    restriction_info: _Zones = _Zones()


class _Sku(Struct, frozen=True):
    name: str
    capabilities: tuple[_Capability, ...] = ()
    locations: tuple[str, ...] = ()
    location_info: tuple[_Zones, ...] = ()
    restrictions: tuple[_Restriction, ...] = ()


def add_sku(entry: Any, catalog: Catalog) -> None:
    found = msgspec.convert(entry, _Sku)
    has = {each.name: str(each.value) for each in found.capabilities}
    gpus, amd = int(_number(has, "GPUs", 0)), _AMD.fullmatch(found.name)
    details = {
        "gpu-manufacturer": ("amd" if amd else "nvidia") if gpus else "",
        "storage-premium-capable": has.get("PremiumIO", "false").lower(),
        "networking-accelerated": has.get("AcceleratedNetworkingEnabled", "false").lower(),
    }
    catalog.types[found.name] = InstanceType(
        found.name,
        int(_number(has, "vCPUsAvailable", 0) or _number(has, "vCPUs")),
        int(_number(has, "MemoryGB") * 1024),  # they are GiB
        {"x64": "amd64", "arm64": "arm64"}.get(has.get("CpuArchitectureType", "").lower()),
        int(_number(has, "vCPUsPerCore", 0)) or None,
        {AMD_GPU if amd else NVIDIA_GPU: gpus} if gpus else {},
        details,
        capacity_types=(ON_DEMAND,) if has.get("LowPriorityCapable", "").lower() == "false" else (ON_DEMAND, SPOT),
    )
    if regions := found.location_info or tuple(map(_Zones, found.locations)):
        catalog.locations.setdefault(found.name, set()).update(_locations(regions, found.restrictions))


def _locations(regions: tuple[_Zones, ...], restrictions: tuple[_Restriction, ...]) -> list[Location]:
    """Where the subscription may launch it. AKS names a zone after its region."""
    if any(each.type == "Location" for each in restrictions):
        return []
    barred = {str(zone) for each in restrictions for zone in each.restriction_info.zones}
    return [
        Location(region := each.location.lower(), zone and f"{region}-{zone}")
        for each in regions
        for zone in {*map(str, each.zones)} - barred or ([] if each.zones else [""])
    ]


def _number(capabilities: dict[str, str], name: str, default: float | None = None) -> float:
    if name not in capabilities and default is not None:
        return default
    if not re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", text := capabilities.get(name, "")):
        raise ValueError(f"the capability {name} is {f'{text[:40]!r}, not a number' if text else 'missing'}")
    return float(text)
