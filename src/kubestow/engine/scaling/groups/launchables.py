"""All that a group can launch, as labels and numbers. There may be thousands, so a template is made only on request."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import NamedTuple

from kubestow.api.catalog import ON_DEMAND, RESERVED, InstanceType, Location, region_of
from kubestow.api.cluster import Cluster
from kubestow.api.karpenter import CAPACITY_TYPE_LABEL
from kubestow.api.meta import ObjectMeta
from kubestow.api.node import INSTANCE_TYPE, REGION, ZONE, Node, NodeSpec, NodeStatus
from kubestow.api.node_group import ARCH, OS, LearnedTemplate, NodeGroup, NodeGroupStatus
from kubestow.api.resources import CPU, MEMORY, Amounts, amounts, quantities
from kubestow.api.selectors import Requirement
from kubestow.api.text import some
from kubestow.api.topology import NodeResourceTopology
from kubestow.engine.scaling.catalog import layouts
from kubestow.engine.scaling.catalog.allocatable import node_resources
from kubestow.engine.scaling.catalog.type_labels import (
    capacity_labels,
    capacity_type_of,
    is_type_label,
    is_unknown,
    type_labels,
)
from kubestow.engine.scaling.groups.custom_labels import label_choices, zones_for_pods
from kubestow.engine.scaling.groups.labels import CAPACITY_TYPES, follows_zone, is_location
from kubestow.engine.scaling.groups.launch_options import LaunchOptions
from kubestow.engine.scaling.groups.members import ObservedMembers
from kubestow.engine.scaling.groups.other_nodes import OtherNodes
from kubestow.engine.scaling.groups.prices import ZONE_ID, Labels, Prices
from kubestow.engine.scaling.groups.templates import Template, make_template
from kubestow.engine.scaling.options import ScalingOptions

_GIVE_CATALOG = "give --catalog"
_BY_FORMULA = "no member shows the allocatable resources, so they follow the platform's formula, for"


@dataclass(frozen=True, eq=False)
class NodeShape:
    """An instance type, as a node of one group."""

    kind: InstanceType
    labels: dict[str, str]
    capacity: Amounts
    allocatable: Amounts
    topology: NodeResourceTopology | None
    observed: ObservedMembers | None
    """The group's members of this type."""
    assumptions: tuple[str, ...] = ()


class Launchable(NamedTuple):
    machine: NodeShape
    labels: dict[str, str]


class Launchables:
    def __init__(
        self,
        group: NodeGroup,
        launch: LaunchOptions,
        observed: Sequence[ObservedMembers],
        context: tuple[Cluster, ScalingOptions, OtherNodes, Prices],
        warn: Callable[[str, str], None],
    ) -> None:
        """`observed` has the members of each variant."""
        self._group, self.options, self._observed, self._warn = group, launch, observed, warn
        self._cluster, self._scaling, self._others, self._prices = context
        self._members = [each.common.node.labels for each in observed if each.common.node]
        self._machines: dict[str, NodeShape | None] = {}
        self._templates: dict[frozenset[tuple[str, str]], Template] = {}
        self._excluded = Counter[str]()
        """How often each cause has ruled something out."""
        self._unknown: set[str] = set()
        self.all = list(self._enumerate())
        if self._unknown:
            message = f"the catalogue does not tell {some(sorted(self._unknown))} of some types, which are left out of"
            warn(message, group.name)
        self.closed = launch.closed or self._why_none() or self._too_few_values()
        """Why the group launches nothing, if so."""

    @property
    def is_from_built_in(self) -> bool:
        """Whether it could launch any type, and only the few built-in ones are known."""
        return not (self.options.instance_types or self._prices.catalog.has_types(self.options.cloud))

    def is_assumed(self, zone: str) -> bool:
        """Whether nothing shows that the cluster has a subnet there."""
        return not (self.options.zones or ZONE in self.options.labels) and zone not in self._zones_of_nodes

    def first_in_each_zone(self) -> list[Launchable]:
        """What the group starts with: the first type that it names, or the cheapest where Karpenter chooses."""
        if self.closed:
            return []
        found = self.all
        if self.options.by_karpenter and self.options.desired_size:
            found = sorted(found, key=lambda each: self._prices.of(each.labels).guide or math.inf)
        alike = (each for each in reversed(found) if each.machine is found[0].machine)
        return sorted(
            {each.labels.get(ZONE): each for each in alike}.values(), key=lambda each: each.labels.get(ZONE, "")
        )

    def usual_labels(self) -> list[Labels]:
        """Of all that it can launch on demand, or else at all."""
        labels: list[Labels] = [each.labels for each in self.all]
        return [each for each in labels if capacity_type_of(each) in ("", ON_DEMAND)] or labels

    def template(self, launchable: Launchable) -> Template:
        if (key := frozenset(launchable.labels.items())) not in self._templates:
            self._templates[key] = self.make_template(*launchable)
        return self._templates[key]

    def like(self, labels: Labels) -> Launchable | None:
        """The group's node of that type, zone and capacity type, even if it would not launch one now."""
        if not (INSTANCE_TYPE in labels and (machine := self.machine(labels[INSTANCE_TYPE]))):
            return None
        own = self._labels(machine, labels.get(ZONE, ""), capacity_type_of(labels) or ON_DEMAND)
        return Launchable(machine, own | {key: labels[key] for key in self._custom_keys if key in labels})

    def machine(self, name: str) -> NodeShape | None:
        if name not in self._machines:
            self._machines[name] = self._make_machine(name)
        return self._machines[name]

    # Which there are

    def _enumerate(self) -> Iterator[Launchable]:
        launch, catalog = self.options, self._prices.catalog
        of_members = sorted({each[INSTANCE_TYPE] for each in self._members if INSTANCE_TYPE in each})
        seen = {(each.get(INSTANCE_TYPE), each.get(ZONE, "")) for each in self._members}
        capacity_types = launch.capacity_types or sorted(
            {capacity_type_of(each) or ON_DEMAND for each in self._members}
        )
        places = list(product(self._zones, capacity_types or [ON_DEMAND]))
        choices = label_choices(self._custom_keys, launch.requirements, self._cluster, self._members)
        of_type = [each for each in launch.requirements if _is_of_type(each.key)]
        others = [each for each in launch.requirements if not _is_of_type(each.key)]
        for name in launch.instance_types or dict.fromkeys([*catalog.names(launch.cloud), *of_members]):
            if not (machine := self.machine(name)):
                self._warn(f"these instance types are not in the catalogue, and are left out; {_GIVE_CATALOG}", name)
                self._excluded[f"the catalogue has no {name}; {_GIVE_CATALOG}"] += 1
                continue
            if not self._accepts(machine, of_type):
                continue
            for (zone, capacity_type), custom in product(places, choices):
                labels = self._labels(machine, zone, capacity_type) | custom
                place = Location(labels.get(REGION, ""), zone)
                if unmet := next((each for each in others if not each.accepts(labels.get(each.key))), None):
                    self._excluded[f"no known zone or capacity type meets its requirement on {unmet.key}"] += 1
                elif not ((name, zone) in seen or catalog.is_offered(name, place)):
                    self._excluded["the catalogue does not offer its instance types in its zones"] += 1
                elif self._is_sold(machine.kind, zone, capacity_type):
                    yield Launchable(machine, labels)
                else:
                    self._excluded[f"its instance types are not to be had as {capacity_type}"] += 1

    def _accepts(self, machine: NodeShape, requirements: Sequence[Requirement]) -> bool:
        launch, kind = self.options, machine.kind
        if kind.architecture not in (("amd64",) if launch.setup.image == "windows" else ("amd64", "arm64")):
            return False
        if launch.selects and not launch.selects(kind):
            self._excluded[f"no type in the catalogue meets its instanceSelector; {_GIVE_CATALOG}"] += 1
            return False
        unknown = set()
        for each in requirements:
            if each.key not in machine.labels and is_unknown(each.key, kind, launch.setup.platform):
                unknown.add(each.key)
            elif not each.accepts(machine.labels.get(each.key)):
                self._excluded[f"no type in the catalogue meets its requirements; {_GIVE_CATALOG}"] += 1
                return False
        if machine.observed:  # the group has launched it
            return True
        self._unknown |= unknown
        return not unknown

    def _is_sold(self, kind: InstanceType, zone: str, capacity_type: str) -> bool:
        if capacity_type == RESERVED:
            return not self.options.reservations or (kind.name, zone) in self.options.reservations
        return kind.capacity_types is None or capacity_type in kind.capacity_types

    def _why_none(self) -> str:
        if self.all:
            return ""
        if self._unknown:
            keys = some(sorted(self._unknown))
            return f"the catalogue does not tell {keys}; {_GIVE_CATALOG} with the cloud's own list of instance types"
        # What has passed the requirements on the type comes closest.
        causes = sorted(self._excluded, key=lambda each: each.startswith("no type"))
        return causes[0] if causes else f"no instance type is known for it; {_GIVE_CATALOG}"

    def _too_few_values(self) -> str:
        for key, least in () if self.is_from_built_in else self.options.min_values.items():
            if (count := len({each.labels.get(key) for each in self.all})) < least:
                return f"its minValues asks for {least} values of {key}, and the catalogue has {count} for it"
        return ""

    @cached_property
    def _custom_keys(self) -> list[str]:
        """The labels that Karpenter sets to whichever allowed value a pod asks for."""
        known = {ZONE, CAPACITY_TYPE_LABEL, *self.options.labels, *([ZONE_ID] if self._prices.zone_ids else [])}
        keys = {each.key for each in self.options.requirements if not _is_of_type(each.key)}
        return sorted(keys - known - {REGION})

    @cached_property
    def _zones_of_nodes(self) -> set[str]:
        return {each.labels[ZONE] for each in self._cluster.nodes.values() if ZONE in each.labels}

    @cached_property
    def _region(self) -> str:
        return self.options.region or next(map(region_of, self.options.zones), "") or self._prices.region

    @cached_property
    def _zones(self) -> Sequence[str]:
        launch, region = self.options, self._region
        if ZONE in launch.labels:
            return [launch.labels[ZONE]]
        of_members = {each[ZONE] for each in self._members if ZONE in each and not launch.by_karpenter}
        around = {each for each in self._zones_of_nodes if region_of(each) in ("", region) or not region}
        known = launch.zones or sorted(of_members or around.union(self._prices.catalog.zones(region)))
        if known or not launch.cloud:
            return known or [""]
        if region and launch.cloud == "aws":
            return [region + letter for letter in "abc"]
        return [each for each in zones_for_pods(self._cluster) if not region or region_of(each) in ("", region)] or [""]

    # What they are like

    def _labels(self, machine: NodeShape, zone: str, capacity_type: str) -> dict[str, str]:
        launch = self.options
        sold = capacity_labels(capacity_type, machine.kind, launch.setup.platform)
        if launch.by_karpenter or not sold:
            sold = {CAPACITY_TYPE_LABEL: capacity_type} if launch.by_karpenter or capacity_type != ON_DEMAND else {}
        return {**machine.labels, **self._labels_of_zone(zone), **sold, **launch.labels}

    def _labels_of_zone(self, zone: str) -> dict[str, str]:
        if zone not in self._by_zone:
            labels = {ZONE: zone, REGION: region_of(zone) or self._region, ZONE_ID: self._prices.zone_ids.get(zone, "")}
            self._by_zone[zone] = {key: value for key, value in labels.items() if value}
            self._by_zone[zone] |= self._others.labels_of_zone(zone) if zone else {}
        return self._by_zone[zone]

    @cached_property
    def _by_zone(self) -> dict[str, dict[str, str]]:
        return {}

    @cached_property
    def _policies(self) -> layouts.Policies:
        """From the declaration, else from the members, whatever their type. Never from the type."""
        declared = filter(None, [self._group.spec.template.topology])
        members = filter(None, (each.common.topology for each in self._observed))
        configured = layouts.configured_policies(self.options.setup.kubelet)
        return layouts.published_policies(declared) or configured or layouts.published_policies(members)

    def _make_machine(self, name: str) -> NodeShape | None:
        setup, kind = self.options.setup, self._prices.catalog.instance_type(name)
        alike = [
            each
            for each, labels in zip(self._observed, self._members, strict=True)
            if labels.get(INSTANCE_TYPE) == name
        ]
        observed = max(alike, key=lambda each: (bool(each.common.topology), len(each.members)), default=None)
        notes: tuple[str, ...] = ()
        labels = {OS: "windows" if setup.image == "windows" else "linux"}
        if observed and (node := observed.common.node):
            capacity, allocatable = amounts(node.capacity), amounts(node.allocatable)
            kind = kind or InstanceType(name, capacity.get(CPU, 0) // 1000, capacity.get(MEMORY, 0) >> 20)
            labels |= type_labels(kind, setup.platform) | {
                key: value
                for key, value in node.labels.items()
                if not (follows_zone(key) or is_location(key) or key in (*CAPACITY_TYPES, *self._custom_keys))
            }
        elif kind:
            capacity, allocatable, notes = node_resources(kind, setup)
            labels |= type_labels(kind, setup.platform)
            notes = (_BY_FORMULA, *notes)
        else:
            return None
        declared = self._group.spec.template
        own = declared.node or Node()
        capacity, allocatable = capacity | amounts(own.capacity), allocatable | amounts(own.allocatable)
        topology = declared.topology if declared.topology and declared.topology.zones else None
        topology = topology or (observed.common.topology if observed else None)
        topology = topology or layouts.topology_of(kind, self._policies, setup.kubelet, capacity, allocatable)
        return NodeShape(kind, labels, capacity, allocatable, topology, observed, notes)

    def make_template(self, machine: NodeShape, labels: dict[str, str]) -> Template:
        status = NodeStatus(quantities(machine.capacity), quantities(machine.allocatable))
        node = Node(ObjectMeta(labels=labels), NodeSpec(taints=self.options.taints), status)
        declared = self._group.spec.template.replace(node=node, topology=machine.topology)
        group = self._group.replace(spec=self._group.spec.replace(template=declared), status=NodeGroupStatus())
        pods = max((each.common.pods for each in self._observed), key=len, default=())
        observed = machine.observed or ObservedMembers(LearnedTemplate(pods=pods))
        if self.options.by_karpenter and (member := observed.common.node):  # the NodePool has all of its taints
            common = observed.common.replace(node=member.replace(spec=NodeSpec()))
            observed = ObservedMembers(common, observed.members, observed.varying_labels)
        template = make_template(group, observed, self._others, self._cluster, self._scaling)
        assert template, "its node is declared"
        return template


def _is_of_type(key: str) -> bool:
    return key in (INSTANCE_TYPE, ARCH, OS) or is_type_label(key)
