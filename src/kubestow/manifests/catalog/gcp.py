"""The output of `gcloud compute machine-types list --format=json`, which has an entry for each type and zone."""

from collections import Counter
from typing import Any

import msgspec

from kubestow.api.catalog import NVIDIA_GPU, Catalog, InstanceType, Location, region_of
from kubestow.api.meta import Struct
from kubestow.manifests.catalog.aws import PositiveWhole, Whole


class _Accelerator(Struct, frozen=True):
    guest_accelerator_type: str
    guest_accelerator_count: Whole


class _Deprecation(Struct, frozen=True):
    state: str = ""


class _MachineType(Struct, frozen=True):
    name: str
    guest_cpus: PositiveWhole
    memory_mb: PositiveWhole
    zone: str = ""
    architecture: str = ""
    accelerators: tuple[_Accelerator, ...] = ()
    deprecated: _Deprecation = _Deprecation()


def add_type(entry: Any, catalog: Catalog) -> None:
    found = msgspec.convert(entry, _MachineType, strict=False)
    if found.deprecated.state in ("OBSOLETE", "DELETED"):
        return
    devices, details = Counter[str](), {}
    for each in found.accelerators:
        model = details["gke-accelerator"] = each.guest_accelerator_type
        devices[NVIDIA_GPU if model.startswith("nvidia") else "google.com/tpu"] += each.guest_accelerator_count
    arch = {"X86_64": "amd64", "ARM64": "arm64"}.get(found.architecture)
    catalog.types[found.name] = InstanceType(
        found.name, found.guest_cpus, found.memory_mb, arch, devices=dict(devices), details=details
    )
    if zone := found.zone.rpartition("/")[2]:
        catalog.locations.setdefault(found.name, set()).add(Location(region_of(zone), zone))
