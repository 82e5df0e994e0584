"""What a new node of an Auto Scaling group will be like. Where AWS has a choice, only what holds for every choice."""

import base64
import dataclasses
import re
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from kubestow.api.catalog import InstanceType
from kubestow.api.kubelet_config import KubeletConfiguration
from kubestow.api.meta import ObjectMeta, convert
from kubestow.api.node import REGION, ZONE, Node, NodeSpec, NodeStatus
from kubestow.api.node_group import OS, NodeTemplate
from kubestow.api.resources import CPU, MEMORY, Amounts, is_extended, quantities
from kubestow.api.taints import Taint
from kubestow.api.topology import NodeResourceTopology
from kubestow.api.user_data import flag_entries, kubelet_settings
from kubestow.autoscaler.providers.aws.launches import Ec2Launch
from kubestow.autoscaler.providers.aws.objects import LaunchData, ManagedNodeGroup
from kubestow.autoscaler.providers.aws.tags import EFFECTS, TemplateTags
from kubestow.engine.scaling.catalog import layouts
from kubestow.engine.scaling.catalog.allocatable import GIB, NodeSetup, node_resources
from kubestow.engine.scaling.catalog.type_labels import type_labels
from kubestow.manifests.apiserver.names import in_labels

_EBS_ZONE = "topology.ebs.csi.aws.com/zone"
_LONGEST_USER_DATA = 1 << 20
_BOTTLEROCKET = re.compile(r"^\s*\[?settings\.kubernetes\b", re.MULTILINE)


class _NewNode(NamedTuple):
    labels: dict[str, str]
    taints: tuple[Taint, ...]
    capacity: Amounts
    allocatable: Amounts
    topology: NodeResourceTopology | None


def template_of(
    launches: Sequence[Ec2Launch],
    managed: ManagedNodeGroup | None,
    tags: TemplateTags,
    zones: Sequence[str],
    region: str,
) -> NodeTemplate:
    first, *others = nodes = [_new_node(each, managed, tags.resources) for each in launches]
    labels = {
        key: value for key, value in first.labels.items() if all(each.labels.get(key) == value for each in others)
    }
    labels |= {REGION: region} | (dict.fromkeys((ZONE, _EBS_ZONE), zones[0]) if len(zones) == 1 else {}) | tags.labels
    taints = [taint for each in nodes for taint in each.taints] + list(tags.taints)
    if managed:
        labels |= managed.labels
        labels |= {"eks.amazonaws.com/nodegroup": managed.nodegroup_name}
        labels |= {"eks.amazonaws.com/capacityType": managed.capacity_type}
        taints += [_taint(each.key, each.value, each.effect.title().replace("_", "")) for each in managed.taints]
    capacity, allocatable = _least([each.capacity for each in nodes]), _least([each.allocatable for each in nodes])
    if not {CPU, MEMORY} <= allocatable.keys():
        return NodeTemplate()
    node = Node(
        ObjectMeta(labels=labels),
        NodeSpec(taints=tuple({(each.key, each.effect): each for each in taints}.values())),
        NodeStatus(quantities(capacity), quantities(allocatable)),
    )
    return NodeTemplate(node, first.topology if all(each.topology == first.topology for each in others) else None)


def _least(choices: Sequence[Amounts]) -> Amounts:
    return {name: least for name in choices[0] if (least := min(each.get(name, 0) for each in choices))}


def _new_node(launch: Ec2Launch, managed: ManagedNodeGroup | None, told: Amounts) -> _NewNode:
    """`told` outranks what follows from the instance type."""
    text = _decoded(launch.data.user_data)
    setup = _setup(launch.data, text, managed)
    labels = {OS: "windows" if setup.image == "windows" else "linux"}
    capacity, allocatable, topology = Amounts(), Amounts(), None
    if launch.kind:
        kind = _with_cpu_options(launch.kind, launch.data)
        capacity, allocatable, _ = node_resources(kind, setup)
        labels |= type_labels(kind, setup.platform)
        devices = {name: amount for name, amount in told.items() if is_extended(name)}
        policies = layouts.configured_policies(setup.kubelet)
        topology = layouts.topology_of(kind, policies, setup.kubelet, capacity | devices, allocatable)
    # An entry that holds a shell variable is no valid label, and is left out.
    pairs = (each.partition("=") for each in flag_entries(text, "node-labels"))
    labels |= {key: value for key, _, value in pairs if not any(in_labels({key: value}, ""))}
    entries = (each.rpartition(":") for each in flag_entries(text, "register-with-taints"))
    taints = tuple(_taint(*rest.partition("=")[::2], effect) for rest, _, effect in entries if effect in EFFECTS)
    return _NewNode(labels, taints, capacity | told, allocatable | told, topology)


def _taint(key: str, value: str, effect: str) -> Taint:
    return convert({"key": key, "value": value, "effect": effect}, Taint)


def _setup(data: LaunchData, text: str, managed: ManagedNodeGroup | None) -> NodeSetup:
    ami = managed.ami_type if managed else ""
    bottlerocket = ami.startswith("BOTTLEROCKET") or _BOTTLEROCKET.search(text)
    volumes = {each.device_name: each.ebs.volume_size for each in data.block_device_mappings}
    # Bottlerocket keeps containers on its second volume.
    gib = volumes.get("/dev/xvdb") if bottlerocket else volumes.get("/dev/xvda") or volumes.get("/dev/sda1")
    return NodeSetup(
        platform="eks-managed" if managed else "eks",
        kubelet=_kubelet(text),
        image="windows"
        if ami.startswith("WINDOWS") or "<powershell>" in text
        else "bottlerocket"
        if bottlerocket
        else "",
        disk_bytes=(gib or (managed.disk_size if managed else 0)) * GIB or None,
        efa=sum(each.interface_type.startswith("efa") for each in data.network_interfaces),
    )


def _kubelet(text: str) -> KubeletConfiguration:
    """Raises ValueError for settings that a kubelet would not start with."""
    try:
        return convert(kubelet_settings(text), KubeletConfiguration)
    except msgspec.ValidationError as error:
        raise ValueError(f"the kubelet's settings in its user data cannot be read: {error}") from None


def _decoded(user_data: str) -> str:
    try:
        raw = base64.b64decode(user_data)
        if raw.startswith(b"\x1f\x8b"):
            raw = zlib.decompressobj(wbits=31).decompress(raw, _LONGEST_USER_DATA)
    except (ValueError, zlib.error):
        raise ValueError("its user data is neither base64 nor gzip in base64") from None
    return raw.decode("utf-8-sig", errors="replace")


def _with_cpu_options(kind: InstanceType, data: LaunchData) -> InstanceType:
    """Which cores are switched off is not documented, so the layout holds only with all of them."""
    usual_threads = kind.threads_per_core or 1
    all_cores = kind.cpus // usual_threads
    cores, threads = data.cpu_options.core_count or all_cores, data.cpu_options.threads_per_core or usual_threads
    numa = kind.numa if cores == all_cores else None
    return dataclasses.replace(kind, cpus=cores * threads, threads_per_core=threads, numa=numa)
