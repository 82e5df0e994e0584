"""Crane's NodeResourceTopology, `topology.crane.io/v1alpha1`, and the annotations of its per-pod CPU policies."""

import re
from collections.abc import Mapping
from enum import StrEnum
from functools import lru_cache, reduce
from typing import NamedTuple

import msgspec

from kubestow.api.kind import Kind, ReadBy
from kubestow.api.meta import Object, Struct, decode_hook
from kubestow.api.pod import Container, Pod
from kubestow.api.quantity import Quantity
from kubestow.api.resources import CPU, Amounts, added, amounts, format_amount

POLICY = "topology.crane.io/cpu-policy"
AWARENESS = "topology.crane.io/topology-awareness"
EXCLUDE_RESERVED = "topology.crane.io/exclude-reserved-cpus"
RESULT = "topology.crane.io/topology-result"

INVALID_REASON = "InvalidCPUPolicy"
UNKNOWN_POLICY = f"{POLICY} is not none, exclusive, numa or immovable, and counts as unset"
MALFORMED_RESULT = f"{RESULT} is not a list of zones, and counts as unset"

_NUMA_NODE = "Node"
_BOOLEANS = dict.fromkeys(("1", "t", "T", "true", "True", "TRUE"), True)
_BOOLEANS |= dict.fromkeys(("0", "f", "F", "false", "False", "FALSE"), False)

Shares = dict[str, Amounts]
"""By the name of a NUMA node's zone."""


class Policy(StrEnum):
    NONE = "none"
    EXCLUSIVE = "exclusive"
    NUMA = "numa"
    IMMOVABLE = "immovable"


_POLICIES = {each.value: each for each in Policy}


class ZoneResources(Struct, frozen=True):
    capacity: dict[str, Quantity] = {}
    allocatable: dict[str, Quantity] = {}


class CraneZone(Struct, frozen=True):
    name: str = ""
    type: str = ""
    resources: ZoneResources = ZoneResources()


class ManagerPolicy(Struct, frozen=True):
    cpu_manager_policy: str = ""
    topology_manager_policy: str = "SingleNUMANodePodLevel"


class CraneTopology(Object, frozen=True):
    crane_manager_policy: ManagerPolicy = ManagerPolicy()
    zones: tuple[CraneZone, ...] = ()

    @property
    def pins(self) -> bool:
        """Whether CPUs are pinned by per-pod policies, and so not by the kubelet."""
        return self.crane_manager_policy.cpu_manager_policy == "Static"

    @property
    def aware(self) -> bool:
        return self.crane_manager_policy.topology_manager_policy == "SingleNUMANodePodLevel"

    @property
    def allocatable(self) -> Shares:
        return {zone.name: amounts(zone.resources.allocatable) for zone in self.zones if zone.type == _NUMA_NODE}


KIND = Kind(
    "topology.crane.io",
    "NodeResourceTopology",
    "noderesourcetopologies",
    CraneTopology,
    versions={"v1alpha1": None},
    read_by=ReadBy.PLANNER,  # a snapshot may be asked with the plugin on; the live roles know whether it is
    optional=True,
    per_node=True,
)


class PinningRequest(NamedTuple):
    """What a pod's target containers ask for together."""

    requests: Amounts
    aware: bool | None
    """Whether it must all be in one zone. None leaves that to the node."""


def cpu_policy(annotations: Mapping[str, str]) -> Policy | None:
    return _POLICIES.get(annotations.get(POLICY, ""))


def awareness(annotations: Mapping[str, str]) -> bool | None:
    """Of a pod's annotations or a node's labels."""
    return _BOOLEANS.get(annotations.get(AWARENESS, ""))


def guaranteed_cpus(container: Container) -> int:
    """0 unless the request is a whole number, and equals the limit."""
    request, limit = container.resources.requests.get(CPU), container.resources.limits.get(CPU)
    return request.value if request and limit and request.milli == limit.milli and request.milli % 1000 == 0 else 0


def target_containers(pod: Pod) -> dict[int, Container]:
    """The app containers that a policy applies to, by index."""
    if cpu_policy(pod.metadata.annotations) is Policy.NONE:
        return {}
    return {index: each for index, each in enumerate(pod.spec.containers) if guaranteed_cpus(each) > 0}


def topology_request(pod: Pod) -> PinningRequest | None:
    """None for a pod that is given no zones."""
    if not (targets := target_containers(pod)) or any(o.kind == "DaemonSet" for o in pod.metadata.owner_references):
        return None
    requests = reduce(added, (amounts(each.resources.requests) for each in targets.values()))
    return PinningRequest(requests, awareness(pod.metadata.annotations))


def topology_result(pod: Pod) -> tuple[CraneZone, ...]:
    """Empty if it is absent or malformed."""
    return _zones(pod.metadata.annotations.get(RESULT, "")) or ()


def numa_result(pod: Pod) -> Shares:
    shares: Shares = {}
    for zone in topology_result(pod):
        if zone.type == _NUMA_NODE:
            shares[zone.name] = added(shares.get(zone.name, {}), amounts(zone.resources.capacity))
    return shares


def invalid_annotations(pod: Pod) -> list[str]:
    """The annotations that are ignored."""
    annotations = pod.metadata.annotations
    found = {
        UNKNOWN_POLICY: POLICY in annotations and not cpu_policy(annotations),
        MALFORMED_RESULT: _zones(annotations.get(RESULT, "")) is None,
    }
    return [message for message, present in found.items() if present]


def encode_result(shares: Shares) -> str:
    zones = [
        {"name": name, "type": _NUMA_NODE, "resources": {"capacity": resource_list(share)}}
        for name, share in sorted(shares.items())
    ]
    return msgspec.json.encode(zones).decode()


def resource_list(share: Amounts) -> dict[str, str]:
    """Exact quantities, without the zeros."""
    return {name: format_amount(CPU, n) if name == CPU else str(n) for name, n in sorted(share.items()) if n}


def numa_id(zone: str) -> int | None:
    return int(match[1]) if (match := re.fullmatch(r"node([0-9]{1,5})", zone)) else None


@lru_cache(maxsize=1024)
def _zones(text: str) -> tuple[CraneZone, ...] | None:
    """None if it is malformed. A Binding cannot remove an annotation, so an empty one stands for none."""
    try:
        zones = msgspec.json.decode(text or "[]", type=tuple[CraneZone, ...], dec_hook=decode_hook)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None
    return None if any(each.milli < 0 for zone in zones for each in zone.resources.capacity.values()) else zones
