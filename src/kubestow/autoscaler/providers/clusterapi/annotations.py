"""What Cluster Autoscaler's annotations and flags say of a Cluster API group."""

import os
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeVar

from kubestow.api.dra import Device, DeviceAttribute, ResourceSlice, ResourceSliceSpec
from kubestow.api.errors import InputError
from kubestow.api.meta import ObjectMeta, convert
from kubestow.api.node import Node, NodeSpec, NodeStatus
from kubestow.api.node_group import ARCH, DEFAULT_PLATFORM, OS, NodeTemplate
from kubestow.api.quantity import quantity
from kubestow.api.resources import CPU, MEMORY, PODS
from kubestow.api.storage import AttachLimit, CSINode, CSINodeDriver, CSINodeSpec
from kubestow.api.taints import Taint
from kubestow.autoscaler.provider import GroupOptions
from kubestow.autoscaler.providers.clusterapi.objects import InfrastructureStatus, Scalable
from kubestow.autoscaler.providers.options import group_options

T = TypeVar("T")

_CAPACITY = "capacity.cluster-autoscaler.kubernetes.io/"
_RESOURCES = {"cpu": CPU, "memory": MEMORY, "ephemeral-disk": "ephemeral-storage", "maxPods": PODS}
_MOST_DEVICES = 128
# Cluster API copies a Machine's labels of these domains to its Node.
_COPIED_DOMAINS = ("node-role.kubernetes.io", "node-restriction.kubernetes.io", "node.cluster.x-k8s.io")


class AutoDiscovery(NamedTuple):
    """One --node-group-auto-discovery."""

    namespace: str = ""
    cluster: str = ""
    labels: Mapping[str, str] = {}

    @classmethod
    def parse(cls, text: str) -> "AutoDiscovery":
        prefix, _, rest = text.partition(":")
        try:
            if prefix != "clusterapi":
                raise ValueError("it must begin with clusterapi:")
            labels = _pairs(rest)
        except ValueError as error:
            raise InputError(f"--node-group-auto-discovery={text}: {error}") from None
        return cls(labels.pop("namespace", ""), labels.pop("clusterName", ""), labels)

    def matches(self, found: Scalable) -> bool:
        return (
            self.namespace in ("", found.namespace)
            and self.cluster in ("", found.spec.cluster_name)
            and self.labels.items() <= found.labels.items()
        )


class Annotations:
    """Reading raises ValueError, which names the annotation."""

    def __init__(self, found: Scalable, api_group: str) -> None:
        self._found, self._prefix = found, f"{api_group}/"

    def _read(self, key: str, parse: Callable[[str], T]) -> T | None:
        text = self._found.metadata.annotations.get(key)
        try:
            return parse(text) if text else None
        except ValueError as error:
            raise ValueError(f"annotation {key}: {error}") from None

    def sizes(self) -> tuple[int, int]:
        key = f"{self._prefix}cluster-api-autoscaler-node-group"
        least, most = (self._read(f"{key}-{end}-size", _count) or 0 for end in ("min", "max"))
        if most < least:
            raise ValueError(f"annotation {key}-max-size is below the minimum")
        return least, most

    def options(self, defaults: GroupOptions) -> GroupOptions:
        key = f"{self._prefix}autoscaling-options-"
        return group_options(defaults, lambda name, parse: self._read(key + name, parse))

    def template(self, infrastructure: InfrastructureStatus) -> NodeTemplate:
        told = {name: self._read(_CAPACITY + key, quantity) for key, name in _RESOURCES.items()}
        capacity = infrastructure.capacity | {name: amount for name, amount in told.items() if amount}
        gpus = self._read(f"{_CAPACITY}gpu-count", _count)
        resource, driver = (self._read(_CAPACITY + key, str) for key in ("gpu-type", "dra-driver"))
        if gpus and resource:
            capacity[resource] = quantity(gpus)
        platform = infrastructure.node_info
        labels = {
            OS: platform.operating_system or DEFAULT_PLATFORM[OS],
            ARCH: platform.architecture or os.environ.get("CAPI_SCALE_ZERO_DEFAULT_ARCH") or DEFAULT_PLATFORM[ARCH],
            **{key: value for key, value in self._found.spec.template.metadata.labels.items() if _is_copied(key)},
            **(self._read(f"{_CAPACITY}labels", _pairs) or {}),
        }
        given = self._found.spec.template.spec.taints + (self._read(f"{_CAPACITY}taints", _taints) or ())
        taints = tuple({(each.key, each.effect): each for each in given}.values())
        node = Node(ObjectMeta(labels=labels), NodeSpec(taints=taints), NodeStatus(capacity))
        slices = (_slice(driver, gpus),) if driver and gpus else ()
        csi_node = self._read(f"{_CAPACITY}csi-driver", _csi_node)
        return NodeTemplate(node if CPU in capacity and MEMORY in capacity else None, None, slices, csi_node)


def _is_copied(label: str) -> bool:
    domain = label.partition("/")[0]
    return any(domain == each or domain.endswith(f".{each}") for each in _COPIED_DOMAINS)


def _slice(driver: str, count: int) -> ResourceSlice:
    if count > _MOST_DEVICES:
        raise ValueError(f"annotation {_CAPACITY}gpu-count: a slice holds at most {_MOST_DEVICES} devices")
    devices = tuple(Device(f"gpu-{number}", {"type": DeviceAttribute(string="gpu")}) for number in range(count))
    return ResourceSlice(spec=ResourceSliceSpec(driver, devices=devices))


def _csi_node(text: str) -> CSINode:
    """As in Cluster Autoscaler, a limit of 0 is none."""
    limits = {name: _count(limit) for name, limit in _pairs(text).items()}
    drivers = (CSINodeDriver(name, AttachLimit(limit or None)) for name, limit in limits.items())
    return CSINode(spec=CSINodeSpec(tuple(drivers)))


def _count(text: str) -> int:
    if not (text.isascii() and text.isdecimal() and len(text) < 10):
        raise ValueError(f"{text!r} is not a whole number")
    return int(text)


def _entries(text: str) -> list[str]:
    return [each.strip() for each in text.split(",") if each.strip()]


def _pairs(text: str) -> dict[str, str]:
    parts = [each.partition("=") for each in _entries(text)]
    if not all(key and equals for key, equals, _ in parts):
        raise ValueError("write KEY=VALUE,KEY=VALUE")
    return {key: value for key, _, value in parts}


def _taints(text: str) -> tuple[Taint, ...]:
    """A bad entry is an error: without its taint the template would attract pods that the nodes reject."""
    parts = [(*rest.partition("="), effect) for rest, _, effect in (each.rpartition(":") for each in _entries(text))]
    if not all(key and effect in ("NoSchedule", "PreferNoSchedule", "NoExecute") for key, _, _, effect in parts):
        raise ValueError("write KEY=VALUE:EFFECT,KEY:EFFECT")
    return tuple(convert({"key": key, "value": value, "effect": effect}, Taint) for key, _, value, effect in parts)
