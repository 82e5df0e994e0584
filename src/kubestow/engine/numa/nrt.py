"""Parses the settings, zones and attributes of a NodeResourceTopology. Each zone of type Node is a NUMA node.

Upstream: pkg/apis/topology/v1alpha2/types.go in k8stopologyawareschedwg/noderesourcetopology-api.
"""

from functools import lru_cache, reduce
from operator import or_
from typing import NamedTuple

import msgspec

from kubestow.api import nrt_attributes
from kubestow.api.meta import decode_hook
from kubestow.api.quantity import Quantity
from kubestow.api.resources import CPU, MEMORY, is_extended
from kubestow.api.topology import Attribute, Zone
from kubestow.api.versions import features_of
from kubestow.engine.numa import nrt_settings
from kubestow.engine.numa.bounds import Counts, minus
from kubestow.engine.numa.doubts import AboutResources
from kubestow.engine.numa.masks import MAX_NUMA_NODES
from kubestow.engine.numa.nrt_settings import NUMBER, NodeFacts, UnusableError, by_name, is_static, number, options
from kubestow.engine.numa.pod_request import is_memory
from kubestow.engine.numa.state import UNGROUPED, Doubt, NumaLayout, TopologyPolicy
from kubestow.engine.numa.unpublished import device_doubts, size_doubts

_HOLDINGS = msgspec.json.Decoder(dict[str, dict[int, dict[str, Quantity]]], dec_hook=decode_hook)


class ParsedTopology(NamedTuple):
    layout: NumaLayout
    allocatable: dict[str, Counts]
    used: dict[str, Counts]
    groups: tuple[int, ...]
    warnings: tuple[str, ...]
    doubts: tuple[Doubt, ...]
    lists_groups: bool
    unhealthy: dict[str, tuple[int, int]]
    """How many devices on unknown NUMA nodes are unhealthy: of those that the zones list, and beside them."""
    possible_threads: tuple[int, ...]
    charges_each: bool = False
    """The exporter is known to charge a memory block in full to each of its NUMA nodes."""

    @property
    def spans(self) -> tuple[int, ...]:
        """The NUMA nodes that each one's memory blocks may span: more than its group, if that was broken up."""
        return _spans(self.groups)


@lru_cache(maxsize=1 << 10)
def _spans(groups: tuple[int, ...]) -> tuple[int, ...]:
    return tuple([reduce(or_, [g for g in groups if g >> zone & 1], UNGROUPED) for zone in range(len(groups))])


@lru_cache(maxsize=1 << 12)
def parse(
    attributes: tuple[Attribute, ...], old_policies: tuple[str, ...], all_zones: tuple[Zone, ...], node: NodeFacts
) -> ParsedTopology:
    """Raises UnusableError."""
    settings, warnings = by_name(attributes), list[str]()
    policy, pod_scope = nrt_settings.policy_and_scope(settings, old_policies)
    if unlocated := settings.get(nrt_attributes.UNLOCATED_RESOURCES):
        raise UnusableError(f"the exporter does not know the NUMA nodes of {unlocated[:200]}")
    every_zone = _numa_zones(all_zones)
    ids, zones = _modelled_zones(every_zone, settings)
    devices = {name: healthy for name, healthy, _ in node.offered if is_extended(name)}
    capacity, allocatable, used = _counts(zones, devices, warnings)
    managed = _managed(settings, allocatable, node, warnings)
    zone_settings = [by_name(zone.attributes) for zone in zones]
    layout = NumaLayout(
        ids=ids,
        sockets=tuple(
            [number(each, nrt_attributes.SOCKET, id_, warnings) for id_, each in zip(ids, zone_settings, strict=True)]
        ),
        capacity=tuple(capacity.items()),
        managed=managed,
        policy=policy,
        pod_scope=pod_scope,
        threads=max(1, number(settings, nrt_attributes.THREADS_PER_CORE, 1, warnings)),
        assumed=nrt_attributes.ASSUMED in settings,
        complete=nrt_settings.is_complete(settings),
        narrow_device_hints=features_of(node.version)["device_hints_from_own_numa_nodes"],
        pod_level=nrt_settings.pod_level(settings, node.version, pod_scope and policy != TopologyPolicy.NONE),
    )
    layout, doubts = _with_options(layout, settings, zones, warnings)
    if not (old_policies or settings.get(nrt_attributes.TOPOLOGY_MANAGER_POLICY)) and layout.size > 1:
        doubts.append(AboutResources("the NodeResourceTopology does not name the topology policy", managed))
    doubts += [*device_doubts(layout, allocatable, node), *size_doubts(layout, len(every_zone), node)]
    in_use = [any(used[name][zone] for name in managed if is_memory(name)) for zone in range(len(ids))]
    groups = [_group(each, zone, ids, in_use[zone], warnings) for zone, each in enumerate(zone_settings)]
    return ParsedTopology(
        _interned(layout),
        allocatable,
        used,
        tuple(groups) if MEMORY in managed else (UNGROUPED,) * len(ids),
        tuple(dict.fromkeys(warnings)),
        tuple(doubts),
        any(nrt_attributes.MEMORY_GROUP in each for each in zone_settings),
        {} if layout.complete else _unhealthy(allocatable, node),
        node.possible_threads,
    )


def _managed(
    settings: dict[str, str], allocatable: dict[str, Counts], node: NodeFacts, warnings: list[str]
) -> frozenset[str]:
    managed = {name for name in allocatable if is_extended(name)}
    if is_static(settings, nrt_attributes.CPU_MANAGER_POLICY, CPU, any(allocatable.get(CPU, ()))):
        managed.add(CPU)
    if is_static(settings, nrt_attributes.MEMORY_MANAGER_POLICY, MEMORY, any(allocatable.get(MEMORY, ()))):
        managed.update(filter(is_memory, allocatable))
        unlisted = [name for name, amount, _ in node.offered if amount and name not in managed]
        warnings += [f"no zone lists the node's {name}, so its alignment is not checked" for name in unlisted]
    return frozenset(managed)


def _with_options(
    layout: NumaLayout, settings: dict[str, str], zones: list[Zone], warnings: list[str]
) -> tuple[NumaLayout, list[Doubt]]:
    doubts: list[Doubt] = []
    if CPU in layout.managed:
        found, unmodelled = options(settings, nrt_attributes.CPU_MANAGER_POLICY_OPTIONS)
        doubts += [AboutResources(each, frozenset((CPU,))) for each in unmodelled]
        cache = number(settings, nrt_attributes.CPUS_PER_UNCORE_CACHE, 0, warnings) or max(layout.capacity_of[CPU])
        layout = layout.replace(
            full_pcpus_only=nrt_settings.FULL_CORES in found,
            distribute_cpus=nrt_settings.ACROSS_NUMA in found,
            uncore_cache=cache if nrt_settings.BY_UNCORE_CACHE in found else 0,
        )
    if layout.policy != TopologyPolicy.NONE:
        found, unmodelled = options(settings, nrt_attributes.TOPOLOGY_MANAGER_POLICY_OPTIONS)
        doubts += [AboutResources(each, layout.managed) for each in unmodelled]
        distances = () if layout.policy == TopologyPolicy.SINGLE_NUMA_NODE else _distances(zones)
        if nrt_settings.CLOSEST in found:
            layout = layout.replace(distances=distances)
            if not distances and layout.policy != TopologyPolicy.SINGLE_NUMA_NODE:
                warnings.append(
                    f"{nrt_settings.CLOSEST} is ignored, because the zones' costs do not give every distance"
                )
        elif not layout.complete and layout.size > 2:
            layout = layout.replace(possible_distances=distances)
    warnings += [doubt.cause for doubt in doubts]
    return layout, doubts


def _unhealthy(allocatable: dict[str, Counts], node: NodeFacts) -> dict[str, tuple[int, int]]:
    listed = {name: sum(counts[:-1]) for name, counts in allocatable.items() if is_extended(name)}
    return {
        name: (listed[name] - healthy, capacity - listed[name])
        for name, healthy, capacity in node.offered
        if healthy <= listed.get(name, -1) <= capacity
    }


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


def _numa_zones(all_zones: tuple[Zone, ...]) -> dict[int, Zone]:
    zones: dict[int, Zone] = {}
    for zone in all_zones:
        if zone.type == "Node":
            numa_id = zone.name.removeprefix("node-")
            if numa_id == zone.name or not NUMBER.fullmatch(numa_id):
                raise UnusableError(f"the zone {zone.name[:40]!r} is not named node-<NUMA id>")
            if zones.setdefault(int(numa_id), zone) is not zone:
                raise UnusableError(f"the zone {zone.name!r} is listed twice")
    if not zones:
        raise UnusableError("it has no zone of type Node")
    return zones


def _modelled_zones(zones: dict[int, Zone], settings: dict[str, str]) -> tuple[tuple[int, ...], list[Zone]]:
    """On a machine such as a GB200, most NUMA nodes stand for GPU memory. No preferred hint has one that is empty."""
    if len(zones) > MAX_NUMA_NODES:
        pins_memory = settings.get(nrt_attributes.MEMORY_MANAGER_POLICY, "").lower() != "none"
        offering = {
            numa_id: zone
            for numa_id, zone in zones.items()
            if any(
                (each.capacity.milli or each.allocatable.milli) and (pins_memory or not is_memory(each.name))
                for each in zone.resources
            )
        }
        zones = offering or zones
    if len(zones) > MAX_NUMA_NODES:
        raise UnusableError(
            f"more than {MAX_NUMA_NODES} NUMA nodes with CPUs, devices or pinned memory are not modelled"
        )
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


def _distances(zones: list[Zone]) -> tuple[tuple[int, ...], ...]:
    costs = [{cost.name: cost.value for cost in zone.costs} for zone in zones]
    if all(zone.name in row for row in costs for zone in zones):
        return tuple([tuple([row[zone.name] for zone in zones]) for row in costs])
    return ()


def _group(settings: dict[str, str], zone: int, ids: tuple[int, ...], in_use: bool, warnings: list[str]) -> int:
    if text := settings.get(nrt_attributes.MEMORY_GROUP):
        members = [int(part) if NUMBER.fullmatch(part.strip()) else -1 for part in text.split(",")]
        if ids[zone] in members and set(members) <= set(ids):
            return sum(1 << ids.index(member) for member in set(members))
        warnings.append(f"memoryGroup {text[:40]!r} is not a list of NUMA ids with the zone's own, and is ignored")
    return 1 << zone if in_use else UNGROUPED
