"""The capacity and allocatable resources of a new node, as each platform sets up its kubelet.

Upstream: nodeadm/internal/kubelet in awslabs/amazon-eks-ami; pkg/providers/instancetype in Karpenter's AWS and Azure
providers; GKE's "Plan node sizes"; AKS's "Node resource reservations".
"""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from kubestow.api.catalog import EFA, InstanceType
from kubestow.api.cpuset import parse_list
from kubestow.api.kubelet_config import KubeletConfiguration, Setting
from kubestow.api.quantity import quantity
from kubestow.api.resources import CPU, MEMORY, PODS, STORAGE, Amounts, amount_of
from kubestow.api.versions import DEFAULT_VERSION, Version, required_version

NodePlatform = Literal["", "eks", "eks-managed", "eks-auto", "karpenter-aws", "gke", "aks", "karpenter-azure"]

MIB, GIB = 1 << 20, 1 << 30
DEFAULT_PODS = 110

_BY_CLOUD: dict[str, NodePlatform] = {"aws": "eks", "gcp": "gke", "azure": "aks"}
_ON_AWS = ("eks", "eks-managed", "eks-auto", "karpenter-aws")
# The share of memory that Linux does not see: Karpenter's default, and else the most that was seen on such machines.
_KARPENTER_OVERHEAD, _OVERHEAD = 0.075, 0.052

Brackets = tuple[tuple[float, float], ...]
"""The width of each bracket, and the share of it that is reserved."""

_CPU: Brackets = ((1000, 0.06), (1000, 0.01), (2000, 0.005), (math.inf, 0.0025))
_AZURE_CPU: Brackets = ((1000, 0.06), (1000, 0.04), (2000, 0.02), (math.inf, 0.01))
_MEMORY: Brackets = ((4 * GIB, 0.25), (4 * GIB, 0.2), (8 * GIB, 0.1), (112 * GIB, 0.06), (math.inf, 0.02))
_SHARED_CORE = ("e2-micro", "e2-small", "e2-medium")
_SIGNALS = {MEMORY: "memory.available", STORAGE: "nodefs.available"}
_PERCENT = re.compile(r"[0-9]{1,3}(\.[0-9]+)?%")
_NEW_GKE, _NEW_AKS = required_version("1.37"), required_version("1.29")


@dataclass(frozen=True, kw_only=True)
class NodeSetup:
    """What, besides its instance type, decides a node's resources."""

    platform: NodePlatform = ""
    """If empty, that of the type's cloud."""
    kubelet: KubeletConfiguration = field(default_factory=KubeletConfiguration)
    version: Version | None = None
    image: Literal["", "bottlerocket", "windows"] = ""
    disk_bytes: int | None = None
    instance_store: bool = False
    """The machine's local disks hold its ephemeral storage."""
    efa: int | None = None
    """How many EFA interfaces it gets, if not all that the type can have."""


class NodeResources(NamedTuple):
    capacity: Amounts
    allocatable: Amounts
    assumptions: tuple[str, ...]
    """What had to be assumed, each as a sentence about "these instance types"."""


def node_resources(kind: InstanceType, setup: NodeSetup) -> NodeResources:
    platform, kubelet, notes = setup.platform or _BY_CLOUD.get(kind.cloud, ""), setup.kubelet, list[str]()
    pods = _max_pods(kind, platform, setup, notes)
    capacity = {CPU: kind.cpus * 1000, MEMORY: _memory(kind, platform), PODS: pods, **(kind.devices or {})}
    if setup.efa is not None and EFA in capacity:
        capacity[EFA] = min(setup.efa, capacity[EFA])
    local = int(kind.details.get("local-nvme") or 0) * 10**9 if setup.instance_store else 0
    if disk := local or setup.disk_bytes:
        capacity[STORAGE] = disk
    if not platform:
        notes.append("the platform of these instance types is unknown, so only what `kubelet` sets is reserved")

    reserved = _reserved(kind, platform, setup, pods) | _amounts(kubelet.kube_reserved, capacity, notes)
    system = _amounts(kubelet.system_reserved, capacity, notes)
    if cpus := reserved_cpus(kubelet):
        reserved[CPU], system[CPU] = len(cpus) * 1000, 0
    thresholds = {name: kubelet.eviction_hard[key] for name, key in _SIGNALS.items() if key in kubelet.eviction_hard}
    eviction = {MEMORY: (750 if _is_old_azure(platform, setup) else 100) * MIB, STORAGE: -(-(disk or 0) // 10)}
    eviction |= _amounts(thresholds, capacity, notes)
    capacity = {name: amount for name, amount in capacity.items() if amount or name == PODS}
    allocatable = {
        name: max(0, amount - reserved.get(name, 0) - system.get(name, 0) - eviction.get(name, 0))
        for name, amount in capacity.items()
    }
    return NodeResources(capacity, allocatable, tuple(notes))


def reserved_cpus(kubelet: KubeletConfiguration) -> frozenset[int]:
    """Empty unless `reservedSystemCPUs` is a list."""
    try:
        return parse_list(str(kubelet.reserved_system_cpus))
    except ValueError:
        return frozenset()


def _memory(kind: InstanceType, platform: NodePlatform) -> int:
    if platform.startswith("karpenter") or platform == "eks-auto":
        mib = kind.memory_mib - 64 * (kind.architecture == "arm64" and platform in _ON_AWS)
        return (mib - math.ceil(mib * _KARPENTER_OVERHEAD)) * MIB
    return (kind.usable_memory_mib or math.floor(kind.memory_mib * (1 - _OVERHEAD * bool(platform)))) * MIB


def _max_pods(kind: InstanceType, platform: NodePlatform, setup: NodeSetup, notes: list[str]) -> int:
    kubelet = setup.kubelet
    if isinstance(kubelet.max_pods, str) and not re.fullmatch("[0-9]{1,9}", kubelet.max_pods):
        notes.append(f"maxPods {kubelet.max_pods[:60]!r} is not evaluated, so the default is assumed for")
        pods = 0
    else:
        pods = int(kubelet.max_pods or 0)
    if not pods and platform in _ON_AWS and setup.image != "windows":
        if not kind.eni_pods:
            notes.append(
                f"{DEFAULT_PODS} pods a node are assumed, as only the JSON of `aws ec2 describe-instance-types` tells "
                "the network interfaces of these instance types"
            )
        most = {"eks-managed": DEFAULT_PODS if kind.cpus < 30 else 250, "eks-auto": DEFAULT_PODS}
        pods = min(kind.eni_pods or DEFAULT_PODS, most.get(platform, 2**31))
    elif not pods and platform in ("aks", "karpenter-azure"):
        notes.append(f"maxPods depends on AKS's network plugin, and {DEFAULT_PODS} is assumed for")
    per_core = kubelet.pods_per_core * kind.cpus if setup.image != "bottlerocket" else 0
    return min(pods or DEFAULT_PODS, per_core or 2**31)


def _reserved(kind: InstanceType, platform: NodePlatform, setup: NodeSetup, pods: int) -> Amounts:
    """The platform's own `kubeReserved`."""
    cpu, memory = kind.cpus * 1000, kind.memory_mib * MIB
    if platform in _ON_AWS:
        # Amazon Linux reserves for the pods that the network allows, whatever maxPods says.
        by_network = platform in ("eks", "karpenter-aws") and not setup.image and kind.eni_pods
        return {CPU: _taxed(cpu, _CPU), MEMORY: (255 + 11 * (by_network or pods)) * MIB, STORAGE: GIB}
    if platform == "gke":
        cpu = 1060 if kind.name in _SHARED_CORE else _taxed(cpu, _CPU)
        memory = 255 * MIB if memory < GIB else _taxed(memory, _MEMORY)
        if (setup.version or DEFAULT_VERSION) >= _NEW_GKE:
            return {
                CPU: cpu if kind.name in _SHARED_CORE else min(cpu, 1000),
                MEMORY: min(memory, (15 * pods + 500) * MIB),
            }
        return {CPU: cpu, MEMORY: memory}
    if _is_old_azure(platform, setup):
        return {CPU: _taxed(cpu, _AZURE_CPU), MEMORY: _taxed(memory, _MEMORY)}
    return {CPU: _taxed(cpu, _AZURE_CPU), MEMORY: min((20 * pods + 50) * MIB, memory // 4)} if platform else {}


def _is_old_azure(platform: NodePlatform, setup: NodeSetup) -> bool:
    return platform == "karpenter-azure" or (platform == "aks" and (setup.version or DEFAULT_VERSION) < _NEW_AKS)


def _taxed(amount: float, brackets: Brackets) -> int:
    total = 0
    for width, share in brackets:
        total += int(min(amount, width) * share)
        amount = max(0, amount - width)
    return total


def _amounts(settings: Mapping[str, Setting], capacity: Amounts, notes: list[str]) -> Amounts:
    found = {}
    for name, written in settings.items():
        if _PERCENT.fullmatch(text := str(written)):
            found[name] = math.ceil(capacity.get(name, 0) * (float(text[:-1]) % 100) / 100)  # 100% turns it off
            continue
        try:
            found[name] = max(0, amount_of(name, quantity(written)))
        except ValueError:
            notes.append(f"the kubelet's {name} setting {text[:60]!r} is not evaluated, so the default is assumed for")
    return found
