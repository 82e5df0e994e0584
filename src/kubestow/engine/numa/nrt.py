"""Parses the settings, zones and attributes of a NodeResourceTopology. Each zone of type Node is a NUMA node.

Upstream: pkg/apis/topology/v1alpha2/types.go in k8stopologyawareschedwg/noderesourcetopology-api.
"""

import re
from collections.abc import Iterable
from functools import lru_cache, reduce
from operator import or_
from typing import NamedTuple

import msgspec

from kubestow.api import nrt_attributes
from kubestow.api.meta import decode_hook
from kubestow.api.quantity import Quantity
from kubestow.api.resources import CPU, MEMORY, is_extended
from kubestow.api.topology import Attribute, Zone
from kubestow.engine.numa.bounds import Counts, minus
from kubestow.engine.numa.masks import MAX_NUMA_NODES
from kubestow.engine.numa.pod_request import is_memory
from kubestow.engine.numa.state import UNGROUPED, NumaLayout, TopologyPolicy

_OLD_POLICY = re.compile(r"(None|BestEffort|Restricted|SingleNUMANode)(ContainerLevel|PodLevel)?")
_OLD_NAMES = dict(zip(["None", "BestEffort", "Restricted", "SingleNUMANode"], TopologyPolicy, strict=True))
_NUMBER = re.compile(r"[0-9]{1,9}")
_CLOSEST = "prefer-closest-numa-nodes"
_FULL_CORES = "full-pcpus-only"
_HARMLESS_OPTIONS = {"max-allowable-numa-nodes", "strict-cpu-reservation"}
_HOLDINGS = msgspec.json.Decoder(dict[str, dict[int, dict[str, Quantity]]], dec_hook=decode_hook)


class UnusableError(Exception):
    """The object does not tell how the kubelet decides."""


class ParsedTopology(NamedTuple):
    layout: NumaLayout
    allocatable: dict[str, Counts]
    used: dict[str, Counts]
    groups: tuple[int, ...]
    warnings: tuple[str, ...]

    @property
    def spans(self) -> tuple[int, ...]:
        """The NUMA nodes that each one's memory blocks may span: more than its group, if that was broken up."""
        return _spans(self.groups)


@lru_cache(maxsize=1 << 10)
def _spans(groups: tuple[int, ...]) -> tuple[int, ...]:
    return tuple([reduce(or_, [g for g in groups if g >> zone & 1], UNGROUPED) for zone in range(len(groups))])


@lru_cache(maxsize=1 << 12)
def parse(
    attributes: tuple[Attribute, ...],
    old_policies: tuple[str, ...],
    all_zones: tuple[Zone, ...],
    offered: tuple[tuple[str, int], ...],
) -> ParsedTopology:
    """Read an object. `offered` has the node's allocatable devices and huge pages. Raises UnusableError."""
    settings, warnings = _by_name(attributes), list[str]()
    policy, pod_scope = _policy(settings, old_policies)
    if unlocated := settings.get(nrt_attributes.UNLOCATED_RESOURCES):
        raise UnusableError(f"the exporter does not know the NUMA nodes of {unlocated[:200]}")
    ids, zones = _numa_zones(all_zones)
    capacity, allocatable, used = _counts(zones, {n: amount for n, amount in offered if is_extended(n)}, warnings)

    managed = {name for name in capacity if is_extended(name)}
    if _is_static(settings, nrt_attributes.CPU_MANAGER_POLICY, CPU, allocatable):
        managed.add(CPU)
    if _is_static(settings, nrt_attributes.MEMORY_MANAGER_POLICY, MEMORY, allocatable):
        managed.update(filter(is_memory, capacity))
        unlisted = [name for name, amount in offered if amount and name not in managed]
        warnings += [f"no zone lists the node's {name}, so its alignment is not checked" for name in unlisted]
    full_pcpus_only = CPU in managed and _has_option(
        settings, nrt_attributes.CPU_MANAGER_POLICY_OPTIONS, _FULL_CORES, warnings
    )
    closest = policy != TopologyPolicy.NONE and _has_option(
        settings, nrt_attributes.TOPOLOGY_MANAGER_POLICY_OPTIONS, _CLOSEST, warnings
    )
    zone_settings = [_by_name(zone.attributes) for zone in zones]
    layout = NumaLayout(
        ids=ids,
        sockets=tuple(
            [_number(each, nrt_attributes.SOCKET, id_, warnings) for id_, each in zip(ids, zone_settings, strict=True)]
        ),
        capacity=tuple(capacity.items()),
        managed=frozenset(managed),
        policy=policy,
        pod_scope=pod_scope,
        threads=max(1, _number(settings, nrt_attributes.THREADS_PER_CORE, 1, warnings)),
        full_pcpus_only=full_pcpus_only,
        distances=_distances(zones, warnings) if closest and policy != TopologyPolicy.SINGLE_NUMA_NODE else (),
    )
    in_use = [any(used[name][zone] for name in managed if is_memory(name)) for zone in range(len(ids))]
    groups = [_group(each, zone, ids, in_use[zone], warnings) for zone, each in enumerate(zone_settings)]
    if MEMORY not in managed:
        groups = [UNGROUPED] * len(ids)
    return ParsedTopology(_interned(layout), allocatable, used, tuple(groups), tuple(dict.fromkeys(warnings)))


def parse_holdings(text: str, layout: NumaLayout) -> dict[str, dict[str, Counts]]:
    """Pod UID -> resource -> amount in each zone. Raises ValueError."""
    try:
        pods = _HOLDINGS.decode(text)
    except msgspec.DecodeError as error:
        raise ValueError("it is not JSON of the form pod UID -> NUMA id -> resource -> quantity") from error
    holdings = {}
    for uid, zones in pods.items():
        if not zones.keys() <= set(layout.ids):
            raise ValueError("it names a NUMA node that has no zone")
        held = [zones.get(numa_id, {}) for numa_id in layout.ids]
        holdings[uid] = {
            name: (*[max(0, each[name].value) if name in each else 0 for each in held], 0)
            for name in sorted(layout.managed.intersection(name for each in held for name in each))
        }
    return holdings


@lru_cache(maxsize=1 << 10)
def _interned(layout: NumaLayout) -> NumaLayout:
    return layout


def _by_name(attributes: Iterable[Attribute]) -> dict[str, str]:
    return {attribute.name: attribute.value.strip() for attribute in attributes}


def _policy(settings: dict[str, str], old_policies: tuple[str, ...]) -> tuple[TopologyPolicy, bool]:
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


def _is_static(settings: dict[str, str], attribute: str, resource: str, allocatable: dict[str, Counts]) -> bool:
    listed = any(allocatable.get(resource, ()))
    value = settings.get(attribute) or ("static" if listed else "none")
    if value.lower() not in ("static", "none"):
        raise UnusableError(f"{attribute} {value[:40]!r} is not modelled")
    if value.lower() == "static" and not listed:
        raise UnusableError(f"{attribute} is {value}, but no zone has allocatable {resource}")
    return value.lower() == "static"


def _has_option(settings: dict[str, str], attribute: str, modelled: str, warnings: list[str]) -> bool:
    found = False
    for option in filter(None, map(str.strip, settings.get(attribute, "").split(","))):
        name, _, value = (part.strip() for part in option.partition("="))
        if name in _HARMLESS_OPTIONS or value.lower() in ("false", "f", "0"):
            continue
        if name == modelled and value.lower() in ("true", "t", "1"):
            found = True
        else:
            warnings.append(f"{attribute}: {option[:80]!r} is not modelled and is ignored")
    return found


def _number(settings: dict[str, str], attribute: str, default: int, warnings: list[str]) -> int:
    text = settings.get(attribute)
    if text is not None and not _NUMBER.fullmatch(text):
        warnings.append(f"{attribute} {text[:40]!r} is not a whole number and is ignored")
        return default
    return default if text is None else int(text)


def _numa_zones(all_zones: tuple[Zone, ...]) -> tuple[tuple[int, ...], list[Zone]]:
    zones: dict[int, Zone] = {}
    for zone in all_zones:
        if zone.type == "Node":
            number = zone.name.removeprefix("node-")
            if number == zone.name or not _NUMBER.fullmatch(number):
                raise UnusableError(f"the zone {zone.name[:40]!r} is not named node-<NUMA id>")
            if zones.setdefault(int(number), zone) is not zone:
                raise UnusableError(f"the zone {zone.name!r} is listed twice")
    if not zones:
        raise UnusableError("it has no zone of type Node")
    if len(zones) > MAX_NUMA_NODES:
        raise UnusableError(f"more than {MAX_NUMA_NODES} NUMA nodes are not modelled")
    ids = tuple(sorted(zones))
    return ids, [zones[numa_id] for numa_id in ids]


def _counts(
    zones: list[Zone], devices: dict[str, int], warnings: list[str]
) -> tuple[dict[str, Counts], dict[str, Counts], dict[str, Counts]]:
    """Capacity, allocatable and used. Devices that the node has and no zone lists have no NUMA affinity."""
    listed = [{resource.name: resource for resource in zone.resources} for zone in zones]
    capacity, allocatable, used = {}, {}, {}
    for name in sorted({name for each in listed for name in each} | devices.keys()):
        rows = []
        for resource in (each.get(name) for each in listed):
            given = (resource.capacity, resource.allocatable, resource.available) if resource else ()
            whole, offered, free = [each.milli // 1000 for each in given] or [0, 0, 0]
            if not 0 <= free <= offered:
                warnings.append(f"a zone's available {name} is not between 0 and its allocatable, and is cut to that")
            offered = max(0, offered)
            rows.append((max(whole, offered), offered, min(max(0, free), offered)))
        without_affinity = max(0, devices.get(name, 0) - sum(offered for _, offered, _ in rows))
        capacity[name], allocatable[name], available = zip(
            *rows, (without_affinity, without_affinity, without_affinity), strict=True
        )
        used[name] = minus(allocatable[name], available)
    return capacity, allocatable, used


def _distances(zones: list[Zone], warnings: list[str]) -> tuple[tuple[int, ...], ...]:
    costs = [{cost.name: cost.value for cost in zone.costs} for zone in zones]
    if all(zone.name in row for row in costs for zone in zones):
        return tuple([tuple([row[zone.name] for zone in zones]) for row in costs])
    warnings.append(f"{_CLOSEST} is ignored, because the zones' costs do not give every distance")
    return ()


def _group(settings: dict[str, str], zone: int, ids: tuple[int, ...], in_use: bool, warnings: list[str]) -> int:
    if text := settings.get(nrt_attributes.MEMORY_GROUP):
        members = [int(part) if _NUMBER.fullmatch(part.strip()) else -1 for part in text.split(",")]
        if ids[zone] in members and set(members) <= set(ids):
            return sum(1 << ids.index(member) for member in set(members))
        warnings.append(f"memoryGroup {text[:40]!r} is not a list of NUMA ids with the zone's own, and is ignored")
    return 1 << zone if in_use else UNGROUPED
