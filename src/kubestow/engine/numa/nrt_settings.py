"""The kubelet's settings, from the attributes of a NodeResourceTopology and from its Node."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from kubestow.api import nrt_attributes
from kubestow.api.device_resources import may_be_device_on
from kubestow.api.node import Node
from kubestow.api.resources import is_huge_pages
from kubestow.api.topology import Attribute
from kubestow.api.versions import Version, features_of
from kubestow.engine.numa.state import PodLevel, TopologyPolicy

NUMBER = re.compile(r"[0-9]{1,9}")

CLOSEST = "prefer-closest-numa-nodes"
FULL_CORES = "full-pcpus-only"
ACROSS_NUMA = "distribute-cpus-across-numa"
BY_UNCORE_CACHE = "prefer-align-cpus-by-uncorecache"
# The CPU Manager never gives out a reserved CPU, so a strict reservation changes only the shared pool.
_MODELLED = {
    nrt_attributes.CPU_MANAGER_POLICY_OPTIONS: {FULL_CORES, ACROSS_NUMA, BY_UNCORE_CACHE, "strict-cpu-reservation"},
    nrt_attributes.TOPOLOGY_MANAGER_POLICY_OPTIONS: {CLOSEST},
}
_BEYOND_POD_RESOURCES_API = frozenset(
    {
        nrt_attributes.CPU_MANAGER_POLICY,
        nrt_attributes.CPU_MANAGER_POLICY_OPTIONS,
        nrt_attributes.MEMORY_MANAGER_POLICY,
        nrt_attributes.THREADS_PER_CORE,
    }
)
_OLD_POLICY = re.compile(r"(None|BestEffort|Restricted|SingleNUMANode)(ContainerLevel|PodLevel)?")
_OLD_NAMES = dict(zip(["None", "BestEffort", "Restricted", "SingleNUMANode"], TopologyPolicy, strict=True))
_MULTITHREADING = "feature.node.kubernetes.io/cpu-hardware_multithreading"


class UnusableError(Exception):
    """The object does not tell how the kubelet decides."""


class NodeFacts(NamedTuple):
    """What a Node says that bears on its topology."""

    offered: tuple[tuple[str, int, int], ...]
    """The name, allocatable and capacity of its devices and huge pages."""
    version: Version | None
    possible_threads: tuple[int, ...]
    """The threads that a core may have, if it has several."""


def facts_of(node: Node) -> NodeFacts:
    offered = [
        (name, each.value, node.capacity.get(name, each).value)
        for name, each in node.allocatable.items()
        if is_huge_pages(name) or may_be_device_on(node, name)
    ]
    threads = (2, 4, 8) if node.labels.get("kubernetes.io/arch") == "ppc64le" else (2,)
    return NodeFacts(
        tuple(offered), node.kubelet_version, () if node.labels.get(_MULTITHREADING) == "false" else threads
    )


def by_name(attributes: Iterable[Attribute]) -> dict[str, str]:
    return {attribute.name: attribute.value.strip() for attribute in attributes}


def is_complete(settings: dict[str, str]) -> bool:
    """Whether the exporter knows more than the pod-resources API tells, so that what it leaves out is off."""
    return not _BEYOND_POD_RESOURCES_API.isdisjoint(settings)


def policy_and_scope(settings: dict[str, str], old_policies: tuple[str, ...]) -> tuple[TopologyPolicy, bool]:
    policy, scope = "none", "container"
    if old_policies:
        old = _OLD_POLICY.fullmatch(old_policies[0])
        policy = _OLD_NAMES[old[1]].value if old else old_policies[0]
        scope = "pod" if old and old[2] == "PodLevel" else scope
    policy, scope = (
        settings.get(nrt_attributes.TOPOLOGY_MANAGER_POLICY) or policy,
        settings.get(nrt_attributes.TOPOLOGY_MANAGER_SCOPE) or scope,
    )
    if policy == "unknown":
        raise UnusableError("the kubelet's topology policy is unknown")
    if policy not in list(TopologyPolicy):
        raise UnusableError(f"the topology policy {policy[:40]!r} is not modelled")
    if scope not in ("container", "pod") and policy != TopologyPolicy.NONE:
        raise UnusableError(f"the topology scope {scope[:40]!r} is not modelled")
    return TopologyPolicy(policy), scope == "pod"


def is_static(settings: dict[str, str], attribute: str, resource: str, listed: bool) -> bool:
    value = settings.get(attribute) or ("static" if listed else "none")
    if value.lower() not in ("static", "none"):
        raise UnusableError(f"{attribute} {value[:40]!r} is not modelled")
    if value.lower() == "static" and not listed:
        raise UnusableError(f"{attribute} is {value}, but no zone has allocatable {resource}")
    return value.lower() == "static"


def options(settings: dict[str, str], attribute: str) -> tuple[set[str], list[str]]:
    """The modelled options that are on, and a warning for each of the others."""
    found, warnings = set(), []
    for option in filter(None, map(str.strip, settings.get(attribute, "").split(","))):
        name, _, value = (part.strip() for part in option.partition("="))
        if name == "max-allowable-numa-nodes" or value.lower() in ("false", "f", "0"):
            continue
        if name in _MODELLED[attribute] and value.lower() in ("true", "t", "1"):
            found.add(name)
        else:
            warnings.append(f"{attribute}: {option[:80]!r} is not modelled")
    return found, warnings


def number(settings: dict[str, str], attribute: str, default: int, warnings: list[str]) -> int:
    text = settings.get(attribute)
    if text is not None and not NUMBER.fullmatch(text):
        warnings.append(f"{attribute} {text[:40]!r} is not a whole number and is ignored")
        return default
    return default if text is None else int(text)


def pod_level(settings: dict[str, str], version: Version | None, pod_scope: bool) -> PodLevel:
    features = features_of(version)
    if settings.get(nrt_attributes.POD_LEVEL_RESOURCE_MANAGERS, "").lower() == "true":
        return PodLevel.POD if pod_scope else PodLevel.CONTAINERS
    if not features["PodLevelResources"]:
        return PodLevel.CONTAINERS
    unknown = features["kubelet_has_pod_level_managers"] and not is_complete(settings)
    return PodLevel.UNKNOWN if unknown else PodLevel.UNPINNED
