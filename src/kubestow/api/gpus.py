"""The one definition of an accelerator, and how clouds and vendors mark them. "GPU" stands for all of them."""

import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from functools import lru_cache

from kubestow.api.dra import ResourceSlice
from kubestow.api.node import Node
from kubestow.api.quantity import Quantity

_TYPE_LABELS = (
    "cloud.google.com/gke-accelerator",
    "cloud.google.com/gke-tpu-accelerator",
    "k8s.amazonaws.com/accelerator",
    "kubernetes.azure.com/accelerator",
    "cluster-api/accelerator",
    "aliyun.accelerator/nvidia_name",
    "magnum.openstack.org/gpu",
    "karpenter.k8s.aws/instance-gpu-name",
    "eks.amazonaws.com/instance-gpu-name",
    "karpenter.k8s.aws/instance-accelerator-name",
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
    "nvidia.com/pgpu",
    "google.com/tpu",
    "aws.amazon.com/neuron",
    "aws.amazon.com/neurondevice",
)
"""A node may offer the same devices under several of these names."""
# NVIDIA names a GPU that is passed through to a virtual machine after its model, in capitals. So it does an NVSwitch.
_MODELS = re.compile(r".+/gpu|nvidia\.com/(?!(?i:.*nvswitch))[A-Z].+|cloud-tpus\.google\.com/.+|huawei\.com/Ascend\w+")
_PARTS = re.compile(
    r"nvidia\.com/(mig-.+|gpu\.shared)|amd\.com/[cdqst]px_nps\d|aliyun\.com/gpu-(mem|count)|aws\.amazon\.com/neuroncore"
)
_DRIVERS = ("tpu.google.com", "neuron.aws.com", "gaudi.intel.com")

_user_patterns: list[str] = []


def set_accelerators(patterns: Iterable[str]) -> None:
    """Name further resources and DRA drivers, with `*` for any text. It holds for the process, so call it first."""
    _user_patterns[:] = patterns
    is_gpu.cache_clear()


def _named_by_user(name: str) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in _user_patterns)


@lru_cache(maxsize=1 << 10)
def is_gpu(resource: str) -> bool:
    """Whole devices, partitions and shares."""
    known = resource in _WHOLE or _MODELS.fullmatch(resource) or _PARTS.fullmatch(resource)
    return bool(known) or ("/" in resource and _named_by_user(resource))


def is_gpu_driver(driver: str) -> bool:
    """Whether the devices of a DRA driver are GPUs."""
    return "gpu" in driver or driver in _DRIVERS or _named_by_user(driver)


def gpu_type(node: Node) -> str | None:
    """The value of the node's GPU label, which counts even when it is empty."""
    return next((node.labels[key] for key in _TYPE_LABELS if key in node.labels), None)


def gpus_come_by_dra(node: Node) -> bool:
    return node.labels.get(_VIA_DRA) == "true"


def gpu_count(resources: Mapping[str, Quantity]) -> int:
    """Whole GPUs, or where there are none, partitions and shares."""
    whole = next((resources[name].value for name in _WHOLE if resources.get(name)), 0)
    others = {name: amount.value for name, amount in resources.items() if is_gpu(name)}
    return whole or sum(count for name, count in others.items() if not _PARTS.fullmatch(name)) or sum(others.values())


def dra_gpu_count(slices: Iterable[ResourceSlice]) -> int:
    """A partitionable GPU is one set of counters, however many devices it can be cut into, in whichever slices."""
    specs = [each.spec for each in slices if is_gpu_driver(each.spec.driver)]
    newest = {
        (spec.driver, spec.pool.name): spec.pool.generation
        for spec in sorted(specs, key=lambda each: each.pool.generation)
    }
    return sum(
        len(spec.shared_counters) + sum(not device.consumes_counters for device in spec.devices)
        for spec in specs
        if spec.pool.generation == newest[spec.driver, spec.pool.name]
    )
