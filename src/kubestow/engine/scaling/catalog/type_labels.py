"""The labels that a node gets from its instance type and its capacity type."""

import re
from collections.abc import Mapping

from kubestow.api.catalog import NVIDIA_GPU, ON_DEMAND, RESERVED, SPOT, InstanceType
from kubestow.api.gpus import gpu_count
from kubestow.api.karpenter import CAPACITY_TYPE_LABEL
from kubestow.api.node import INSTANCE_TYPE
from kubestow.api.node_group import ARCH
from kubestow.api.resources import quantities
from kubestow.engine.scaling.catalog.allocatable import NodePlatform

_PREFIXES: dict[NodePlatform, str] = {
    "karpenter-aws": "karpenter.k8s.aws/instance-",
    "eks-auto": "eks.amazonaws.com/instance-",
    "karpenter-azure": "karpenter.azure.com/sku-",
}
_AWS_NAME = re.compile(r"(([a-z]+)(?:-\d+tb)?(\d*)[^.]*)\.(.+)")
_AZURE_NAME = re.compile(r"Standard_([A-Z])([A-Z]*)[-\d]+([a-z]*)(?:_([A-Z]\w*?))?(?:_v(\d+))?")
_ABOUT_ACCELERATORS = ("gpu-", "accelerator-")
_EKS_CAPACITY = "eks.amazonaws.com/capacityType"
_SPOT_FLAGS = ("cloud.google.com/gke-spot", "cloud.google.com/gke-preemptible")
_NAMED_CAPACITY = (
    CAPACITY_TYPE_LABEL,
    _EKS_CAPACITY,
    "cloud.google.com/gke-provisioning",
    "kubernetes.azure.com/scalesetpriority",
    "node.kubernetes.io/lifecycle",
    "node-lifecycle",
)
_SPELLINGS = {
    **dict.fromkeys(("on_demand", "ondemand", "standard", "regular", "normal"), ON_DEMAND),
    **dict.fromkeys(("ec2spot", "preemptible"), SPOT),
    "capacity_block": RESERVED,
}


def type_labels(kind: InstanceType, platform: NodePlatform) -> dict[str, str]:
    labels = {INSTANCE_TYPE: kind.name, f"beta.{INSTANCE_TYPE[5:]}": kind.name, ARCH: kind.architecture}
    if prefix := _PREFIXES.get(platform):
        labels |= {prefix + key: value for key, value in _details(kind).items() if value}
    elif kind.cloud == "gcp":
        labels["cloud.google.com/machine-family"] = kind.name.partition("-")[0]
        if (kind.devices or {}).get(NVIDIA_GPU) and (name := kind.details.get("gke-accelerator")):
            labels["cloud.google.com/gke-accelerator"] = name
    return labels


def is_type_label(key: str) -> bool:
    """Whether the label describes the instance type, on some platform."""
    return key.startswith(tuple(_PREFIXES.values()))


def is_unknown(key: str, kind: InstanceType, platform: NodePlatform) -> bool:
    """Whether nodes of this type may have the label, and the catalogue does not tell."""
    if not ((prefix := _PREFIXES.get(platform)) and key.startswith(prefix)):
        return False
    name, details = key.removeprefix(prefix), _details(kind)
    lacks = name.startswith(_ABOUT_ACCELERATORS) and not details.get(f"{name.partition('-')[0]}-name")
    return name not in details and not lacks


def capacity_labels(capacity_type: str, kind: InstanceType, platform: NodePlatform) -> dict[str, str]:
    spot = capacity_type == SPOT
    if platform in _PREFIXES:
        return {CAPACITY_TYPE_LABEL: capacity_type}
    if platform == "eks":
        return {"node-lifecycle": capacity_type}
    if kind.cloud == "gcp":
        return {"cloud.google.com/gke-provisioning": SPOT if spot else "standard"} | (
            {_SPOT_FLAGS[0]: "true"} if spot else {}
        )
    if kind.cloud == "azure":
        return {"kubernetes.azure.com/scalesetpriority": SPOT} if spot else {}
    return {_EKS_CAPACITY: capacity_type.upper().replace("-", "_")} if kind.cloud or platform else {}


def capacity_type_of(labels: Mapping[str, str]) -> str:
    """In Karpenter's words, and empty if no label tells."""
    if any(labels.get(key) == "true" for key in _SPOT_FLAGS):
        return SPOT
    written = next((labels[key] for key in _NAMED_CAPACITY if key in labels), "").lower()
    return _SPELLINGS.get(written, written)


def _details(kind: InstanceType) -> dict[str, str]:
    details = {"cpu": str(kind.cpus), "memory": str(kind.memory_mib)}
    if aws := _AWS_NAME.fullmatch(kind.name):
        details |= dict(zip(("family", "category", "generation", "size"), aws.groups(), strict=True))
        details |= {"capability-flex": str("-flex" in aws[1]).lower(), "tenancy": "default"}
    elif azure := _AZURE_NAME.fullmatch(kind.name):
        family, sub_family, features, gpu, version = azure.groups("")
        series = family + sub_family + features + (f"_v{version}" if version else "")
        count = gpu_count(quantities(dict(kind.devices or {})))
        details |= {"name": kind.name, "family": family, "series": series, "version": version or "1"}
        return {**kind.details, **details, "gpu-name": gpu, "gpu-count": str(count)}
    return details | dict(kind.details)
