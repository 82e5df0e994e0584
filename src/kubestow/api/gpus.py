"""How clouds and vendors mark GPUs."""

import re
from collections.abc import Iterable, Mapping

from kubestow.api.dra import ResourceSlice
from kubestow.api.node import Node
from kubestow.api.quantity import Quantity

_TYPE_LABELS = (
    "cloud.google.com/gke-accelerator",
    "k8s.amazonaws.com/accelerator",
    "kubernetes.azure.com/accelerator",
    "cluster-api/accelerator",
    "aliyun.accelerator/nvidia_name",
    "magnum.openstack.org/gpu",
    "karpenter.k8s.aws/instance-gpu-name",
    "eks.amazonaws.com/instance-gpu-name",
    "karpenter.azure.com/sku-gpu-name",
    "accelerator",
    "nvidia.com/gpu.product",
    "amd.com/gpu.product-name",
)
_VIA_DRA = "cloud.google.com/gke-gpu-dra-driver"
_WHOLE = (
    "nvidia.com/gpu",
    "habana.ai/gaudi",
    "amd.com/gpu",
    "microsoft.com/directx",
    "gpu.intel.com/xe",
    "gpu.intel.com/i915",
)
_PARTS = re.compile(r"nvidia\.com/(mig-.+|gpu\.shared)|amd\.com/[cdqst]px_nps\d|aliyun\.com/gpu-(mem|count)")


def is_gpu(resource: str) -> bool:
    """Whole GPUs, MIG partitions and shares."""
    return resource in _WHOLE or bool(_PARTS.fullmatch(resource))


def is_gpu_driver(driver: str) -> bool:
    """Whether the devices of a DRA driver are GPUs."""
    return "gpu" in driver


def gpu_type(node: Node) -> str | None:
    """The value of the node's GPU label, which counts even when it is empty."""
    return next((node.labels[key] for key in _TYPE_LABELS if key in node.labels), None)


def gpus_come_by_dra(node: Node) -> bool:
    return node.labels.get(_VIA_DRA) == "true"


def gpu_count(resources: Mapping[str, Quantity]) -> int:
    """Whole GPUs, or where there are none, partitions and shares."""
    whole = next((resources[name].value for name in _WHOLE if resources.get(name)), 0)
    return whole or sum(amount.value for name, amount in resources.items() if _PARTS.fullmatch(name))


def dra_gpu_count(slices: Iterable[ResourceSlice]) -> int:
    """A partitionable GPU is one set of counters, however many devices it can be cut into."""
    specs = [each.spec for each in slices if is_gpu_driver(each.spec.driver)]
    return sum(len(spec.shared_counters or spec.devices) for spec in specs)
