"""Instance types, where they are offered, and their prices."""

import dataclasses
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

Cloud = Literal["", "aws", "gcp", "azure"]

ON_DEMAND, SPOT, RESERVED = "on-demand", "spot", "reserved"
NVIDIA_GPU, AMD_GPU, EFA = "nvidia.com/gpu", "amd.com/gpu", "vpc.amazonaws.com/efa"
NEURON, NEURON_CORE = "aws.amazon.com/neuron", "aws.amazon.com/neuroncore"

_NAMES: dict[Cloud, re.Pattern[str]] = {
    "aws": re.compile(r"[a-z][-a-z0-9]*\.[-a-z0-9]+"),
    "azure": re.compile(r"(Standard|Basic)_\w[-\w]*"),
    "gcp": re.compile(r"[a-z]+\d[a-z]*-(standard|high|ultra|mega|edge|hyper|micro|small|medium|custom)[-a-z0-9]*"),
}
_ARM = re.compile(r"(a1|[a-z]+\d+g[-a-z]*)\..+|(t2a|c4a|n4a|a4x)-.+|Standard_[A-Z]+[-\d]+[a-z]*p[a-z]*_.+")
_REGION_OF_ZONE = re.compile(r"([a-z]{2}(?:-[a-z]+)+-\d)(?:[a-z]|-.+)|([a-z]+-[a-z]+\d+)-[a-z]|([a-z]{6,}\d?)-\d")


class NumaNodes(NamedTuple):
    """How a machine is built. Its CPUs and memory are shared equally among the NUMA nodes."""

    size: int
    """How many there are."""
    devices: Mapping[str, tuple[int, ...]]
    """By resource and NUMA node. The kubelet sees no affinity for a device that is not here."""
    source: str
    sockets: int = 2


@dataclass(frozen=True)
class InstanceType:
    """A field that is None is not known."""

    name: str
    cpus: int
    memory_mib: int
    """As the cloud sells it."""
    arch: str | None = None
    threads_per_core: int | None = None
    devices: Mapping[str, int] | None = None
    """By extended resource."""
    details: Mapping[str, str] = field(default_factory=dict)
    """As Karpenter's labels have them, such as `gpu-name`. One that the type is known to lack is empty."""
    eni_pods: int | None = None
    """On AWS: how many pods the network interfaces of its default card have addresses for."""
    usable_memory_mib: int | None = None
    """As Linux sees it."""
    capacity_types: tuple[str, ...] | None = None
    numa: NumaNodes | None = None

    @property
    def cloud(self) -> Cloud:
        return cloud_of(self.name)

    @property
    def architecture(self) -> str:
        return self.arch or ("arm64" if _ARM.fullmatch(self.name) else "amd64")

    def over(self, other: "InstanceType | None") -> "InstanceType":
        """With what only the other description of the type knows."""
        if not other:
            return self
        known = {name: value for name, value in vars(self).items() if value is not None}
        known["details"] = {**other.details, **self.details}
        if self.devices and other.devices:  # a table has no column for network devices
            known["devices"] = {**other.devices, **self.devices}
        return dataclasses.replace(other, **known)


class Location(NamedTuple):
    """A part that is empty is not given. In a catalogue, the zone may be one of AWS's zone IDs."""

    region: str = ""
    zone: str = ""


class Rate(NamedTuple):
    hourly_cost: float | None
    source: str


@dataclass
class Catalog:
    """Each map is by the name of the instance type."""

    types: dict[str, InstanceType] = field(default_factory=dict)
    locations: dict[str, set[Location]] = field(default_factory=dict)
    """Where it can be launched, for the types of which that is known."""
    rates: dict[str, dict[tuple[Location, str], Rate]] = field(default_factory=dict)
    """By location and capacity type."""
    warnings: list[tuple[str, str]] = field(default_factory=list)
    """Each a message and its subject."""


def cloud_of(instance_type: str) -> Cloud:
    return next((cloud for cloud, pattern in _NAMES.items() if pattern.fullmatch(instance_type)), "")


def region_of(zone: str) -> str:
    """Empty unless the zone is named as on AWS, Google Cloud or AKS."""
    match = _REGION_OF_ZONE.fullmatch(zone)
    return next(filter(None, match.groups())) if match else ""
