"""A cluster's node groups: their members, their templates, and the nodes that are upcoming."""

import copy
import dataclasses
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cached_property
from itertools import cycle
from operator import eq

from kubestow.api.cluster import Cluster
from kubestow.api.dra import ResourceSlice
from kubestow.api.karpenter import POOL_LABEL, NodeClaim
from kubestow.api.meta import ObjectMeta
from kubestow.api.node import Node
from kubestow.api.node_group import LearnedTemplate, NodeGroup, NodeGroupSpec, NodeTemplate
from kubestow.api.pod import Pod
from kubestow.api.resources import is_extended
from kubestow.api.selectors import only_node
from kubestow.api.taints import Taint, blocking
from kubestow.api.topology import NodeResourceTopology
from kubestow.engine.dra import complete_pools
from kubestow.engine.scaling.catalog.lookup import Price
from kubestow.engine.scaling.custom_resources import default_custom_resources
from kubestow.engine.scaling.groups.autoscaler_state import AutoscalerState
from kubestow.engine.scaling.groups.declarations import declared_groups, with_startup_taints
from kubestow.engine.scaling.groups.discovery import with_inferred_groups
from kubestow.engine.scaling.groups.labels import Variant, variant_of
from kubestow.engine.scaling.groups.launch_options import LaunchOptions
from kubestow.engine.scaling.groups.launchables import Launchables
from kubestow.engine.scaling.groups.members import ObservedMembers, observe, passing_taints
from kubestow.engine.scaling.groups.node_claims import awaited_claims, template_of_claim
from kubestow.engine.scaling.groups.node_pools import of_claim_spec
from kubestow.engine.scaling.groups.node_readiness import is_leaving, is_ready, lasting_taints
from kubestow.engine.scaling.groups.other_nodes import OtherNodes
from kubestow.engine.scaling.groups.prices import Labels, Prices, Product, only_product
from kubestow.engine.scaling.groups.templates import Template, make_template
from kubestow.engine.scaling.options import ScalingOptions
from kubestow.engine.snapshot import NodeInfo, Snapshot

TOPOLOGY = "its topology"


@dataclass(eq=False)
class NodeGroupInfo:
    """A NodeGroup with its members and templates, as NodeInfo is a Node with its pods."""

    name: str
    spec: NodeGroupSpec
    members: list[NodeInfo] = field(default_factory=list)
    templates: dict[Variant, Template] = field(default_factory=dict)
    """One for each zone, instance type and capacity type that its members come in and its declaration leaves open."""
    observed: ObservedMembers | None = None
    """The members to learn from: those with all their devices, made under the present declaration."""
    settled_taints: frozenset[str] | None = None
    """The keys of the taints of its healthy members that are past their provisioning time, if it has any."""
    publishes_topology: bool = False
    launchables: Launchables | None = None
    """If it names or selects instance types: all that it can launch, of which `templates` has only a few."""
    priced_product: Product | None = None
    """What its hourlyCost is the price of. None if it has several instance types or capacity types."""

    def template_for(self, node: Node) -> Template | None:
        """The template that is most like the node, among those that are not of another instance type."""
        if self.launchables and (found := self.launchables.like(node.labels)):
            return self.launchables.template(found)
        own = variant_of(node.labels)
        if own in self.templates:
            return self.templates[own]
        alike = [
            each for each in self.templates if self.spec.template.node or each.instance_type in (own.instance_type, "")
        ]
        return self.templates[max(alike, key=lambda each: sum(map(eq, each, own)))] if alike else None


class NodeGroups:
    """Read-only once it is made."""

    def __init__(self, cluster: Cluster, options: ScalingOptions, state: AutoscalerState | None = None) -> None:
        self._given, self._state = cluster, state or AutoscalerState()
        self.cluster = self._state.assume(cluster)
        self.resources = default_custom_resources()
        self.groups: dict[str, NodeGroupInfo] = {}
        self.group_of: dict[str, NodeGroupInfo] = {}
        self.awaited: set[str] = set()
        """Made-up nodes that stand for machines that have been asked for and have not registered."""
        self.warnings: list[tuple[str, str]] = list(options.catalog.warnings) if options.catalog else []
        self.other_nodes = OtherNodes(self.cluster)
        self.prices = Prices(self.cluster, options)
        self._claimed: dict[str, Template] = {}
        self._declared, launches = declared_groups(cluster, self._warn)
        self.options = with_startup_taints(options, launches.values())
        groups = list(self._declared.values())
        for each in (
            with_inferred_groups(groups, cluster.nodes.values(), self._warn) if options.infer_groups else groups
        ):
            self._add(each, launches.get(each.name))
        for claim in awaited_claims(cluster, options, self._warn):
            self._await_claim(claim)
        for name, declared in self._declared.items():
            group, launch = self.groups[name], launches.get(name)
            if declared.provider:
                self._await(group, declared.provider.awaited)
            elif launch and launch.desired_size and not (group.members and not launch.by_karpenter):
                if not group.templates:
                    self._warn("the nodes that these groups start with are not known, and are left out", name)
                self._await(group, launch.desired_size - sum(each is group for each in self.group_of.values()))

    @cached_property
    def nodes(self) -> dict[str, NodeInfo]:
        """The nodes as they are, without their pods."""
        slices: defaultdict[str, list[ResourceSlice]] = defaultdict(list)
        for each in self.cluster.slices.values():
            slices[each.spec.node_name].append(each)
        topologies = self.cluster.topologies
        nodes = sorted(self.cluster.nodes.items())
        return {name: NodeInfo(node, slices[name], topology=topologies.get(name)) for name, node in nodes}

    def without_pods(self, keys: Collection[str]) -> "NodeGroups":
        bound = {key: pod for key, pod in self._given.bound.items() if key not in keys}
        return NodeGroups(dataclasses.replace(self._given, bound=bound), self.options, self._state)

    def with_headroom(self, counts: Mapping[str, int]) -> "NodeGroups":
        """Each group may grow by no more than its count, and the others not at all."""
        sizes = Counter(group.name for group in self.group_of.values())
        most = {name: max(each.spec.min_size, sizes[name] + counts.get(name, 0)) for name, each in self.groups.items()}
        return NodeGroups(self._given, self.options, dataclasses.replace(self._state, max_sizes=most))

    def template_of(self, node: NodeInfo) -> Template | None:
        group = self.group_of.get(node.name)
        return self._claimed.get(node.name) or (group.template_for(node.node) if group else None)

    @property
    def closed(self) -> dict[str, str]:
        """The groups that have nothing to launch, each with the reason."""
        found = ((name, group.launchables) for name, group in self.groups.items())
        return {name: each.closed for name, each in found if each and each.closed}

    def price_of(self, node: NodeInfo) -> Price:
        return self.price_in(self.group_of.get(node.name), node.node.labels)

    def price_in(self, group: NodeGroupInfo | None, labels: Labels) -> Price:
        """Of a node of that group with these labels."""
        return self.prices.of(labels, group.spec.hourly_cost, group.priced_product) if group else self.prices.of(labels)

    def options_for(self, node: str) -> ScalingOptions:
        group = self.group_of.get(node)
        return self._state.options.get(group.name, self.options) if group else self.options

    def observed_template(self, group: NodeGroupInfo) -> LearnedTemplate | None:
        """The template to store, for when the group has no members."""
        return group.observed.common if group.observed else None

    def lacks(self, node: NodeInfo) -> list[str]:
        """What the node still needs to be ready for pods."""
        template = self.template_of(node)
        missing = self.resources.missing(node, template.empty if template else None)
        group = self.group_of.get(node.name)
        if group and group.publishes_topology and not node.topology:
            missing = [TOPOLOGY, *missing]
        ready = is_ready(node.node, self.options) and not self._startup_taints(node)
        return missing if ready else ["readiness", *missing]

    def _startup_taints(self, node: NodeInfo) -> list[Taint]:
        """The taints of a new member that no older one has. They are taken to go once it has started."""
        group = self.group_of.get(node.name)
        if not (node.node.spec.taints and group and group.settled_taints is not None):
            return []
        template = group.template_for(node.node)
        if not (template and self.is_younger(node.node, self.options_for(node.name).provision_time)):
            return []
        expected = group.settled_taints.union(each.key for each in template.empty.node.spec.taints)
        return [each for each in blocking(lasting_taints(node.node, self.options), ()) if each.key not in expected]

    def is_younger(self, node: Node, age: timedelta) -> bool:
        return self.options.is_younger(node, age)

    @cached_property
    def upcoming(self) -> set[str]:
        """The nodes that still lack something, and are within their provisioning time."""
        upcoming = set(self.awaited)
        for name, node in self.nodes.items() if self.groups or self._any_young() else ():
            if name in upcoming or not (lacking := self.lacks(node)) or is_leaving(node.node):
                continue
            if not self.is_younger(node.node, self.options_for(name).provision_time):
                self._warn(f"past the provisioning time-out, and not counted on to get {lacking[-1]}", name)
            elif self.template_of(node) or lacking == ["readiness"]:
                upcoming.add(name)
                for taint in self._startup_taints(node):
                    self._warn(f"{taint.key} is taken for a startup taint, as only new members have it", name)
            else:
                self._warn(f"new nodes still lack {lacking[-1]}, and no node group says what they will have", name)
        return upcoming

    def assumed_topologies(self, cluster: Cluster) -> dict[str, NodeResourceTopology]:
        """For the members that publish no topology: their template's."""
        assumed = {}
        for name in self.group_of.keys() & cluster.nodes.keys():
            template = self.template_of(self.nodes[name])
            if template and template.empty.topology and name not in cluster.topologies:
                assumed[name] = template.empty.topology
        return assumed

    def snapshot_with_upcoming(self) -> Snapshot:
        """The cluster with its upcoming nodes as they will be once they are ready."""
        cluster = self._completed() if self.upcoming else self.cluster
        snapshot = Snapshot(cluster, self.assumed_topologies(cluster))
        for name in self.upcoming:
            template = self.template_of(self.nodes[name])
            for kind, each in template.objects.items() if template else ():
                snapshot.cluster.objects(kind).setdefault(name, each)
        for message, subject in self.warnings:
            snapshot.warn(message, subject)
        return snapshot

    def _any_young(self) -> bool:
        return any(self.is_younger(node, self.options.provision_time) for node in self.cluster.nodes.values())

    def _warn(self, message: str, subject: str = "") -> None:
        self.warnings.append((message, subject))

    def _add(self, declared: NodeGroup, launch: LaunchOptions | None) -> None:
        spec = declared.bounded_spec
        spec = spec.replace(max_size=self._state.max_sizes.get(declared.name, spec.max_size))
        group = self.groups[declared.name] = NodeGroupInfo(declared.name, spec)
        for node in self._matching(declared):
            if node.name not in self.group_of:
                self.group_of[node.name] = group
                group.members.append(node)
            elif declared.name in self._declared:
                self._warn("nodes match several node groups, and count for the first", node.name)
        healthy = list(filter(self._is_healthy, group.members))
        whole = declared
        if launch:  # a declared node is then only a part of each of its nodes
            declared = declared.replace(spec=declared.spec.replace(template=NodeTemplate()))
        expected = make_template(declared, None, self.other_nodes, self.cluster, self.options)
        complete = [
            each for each in healthy if declared.is_current(each.node) and self._has_all_devices(each, expected)
        ]
        group.publishes_topology = bool(declared.provider and declared.learned and declared.learned.topology)
        models = complete if expected else healthy
        if settled := [each.node for each in models if not self.is_younger(each.node, self.options.provision_time)]:
            group.settled_taints = frozenset(taint.key for node in settled for taint in node.spec.taints)
        variants = []
        for members in _by_variant(declared, models):
            passing = passing_taints(members, models, self.options)
            observed = observe(members, self._pods_by_node, self.cluster, self.options, passing)
            variants.append(observed)
            if template := make_template(declared, observed, self.other_nodes, self.cluster, self.options):
                group.templates.setdefault(variant_of(template.empty.node.labels), template)
            if not group.observed and observed.members[0] in complete:
                group.observed = observed
        if expected and not models:
            group.templates[variant_of(expected.empty.node.labels)] = expected
        labels: list[Labels] = [each.empty.node.labels for each in group.templates.values()]
        if launch:
            launchables = group.launchables = self._launchables(whole, launch, variants)
            first = map(launchables.template, launchables.first_in_each_zone())
            group.templates = group.templates or {variant_of(each.empty.node.labels): each for each in first}
            labels = labels or launchables.usual_labels()
            if launchables.closed:
                self._warn(f"{group.name} cannot grow: {launchables.closed}")
        elif not group.templates:
            self._warn("node groups have neither a template nor a healthy member, so they cannot grow", group.name)
        group.priced_product = only_product(labels) if spec.hourly_cost is not None else None

    def _launchables(self, group: NodeGroup, launch: LaunchOptions, observed: list[ObservedMembers]) -> Launchables:
        return Launchables(
            group, launch, observed, (self.cluster, self.options, self.other_nodes, self.prices), self._warn
        )

    def _await_claim(self, claim: NodeClaim) -> None:
        group = self.groups.get(pool := claim.labels.get(POOL_LABEL, ""))
        launchables = (group.launchables if group else None) or self._launchables(
            NodeGroup(ObjectMeta(pool)), of_claim_spec(claim.spec, claim.labels, self.cluster), []
        )
        if not (template := template_of_claim(claim, launchables, self.prices)):
            self._warn("the instance types of these NodeClaims are not known, so they are not counted on", claim.name)
            return
        self._claimed[claim.name], self.nodes[claim.name] = template, NodeInfo(template.node(claim.name).node)
        self.awaited.add(claim.name)
        if group:
            self.group_of[claim.name] = group

    def _await(self, group: NodeGroupInfo, count: int) -> None:
        for number, template in zip(range(1, count + 1), cycle(group.templates.values())):
            node = template.node(f"{group.name}-awaited-{number}")
            self.nodes[node.name], self.group_of[node.name] = NodeInfo(node.node), group
            self.awaited.add(node.name)

    def _matching(self, group: NodeGroup) -> list[NodeInfo]:
        if group.provider:
            return [self.nodes[name] for name in group.provider.nodes if name in self.nodes]
        label = next(iter(group.spec.node_selector.items()), None)
        return [node for node in self._nodes_by_label.get(label, ()) if group.owns(node.node)] if label else []

    @cached_property
    def _nodes_by_label(self) -> dict[tuple[str, str], list[NodeInfo]]:
        index = defaultdict(list)
        for node in self.nodes.values():
            for label in node.node.labels.items():
                index[label].append(node)
        return index

    @cached_property
    def _pods_by_node(self) -> dict[str, list[Pod]]:
        pods = defaultdict(list)
        for pod in self.cluster.bound.values():
            pods[pod.spec.node_name].append(pod)
        return pods

    def _is_healthy(self, node: NodeInfo) -> bool:
        ready = is_ready(node.node, self.options)
        return ready and not is_leaving(node.node) and not self.resources.missing(node, None)

    def _has_all_devices(self, node: NodeInfo, expected: Template | None) -> bool:
        """Whether it has all the kinds of device that are expected of it, and none of them is unhealthy."""
        have = node.node.allocatable
        unhealthy = any(is_extended(name) and have.get(name) != n for name, n in node.node.status.capacity.items() if n)
        return not unhealthy and not self.resources.missing(node, expected.empty if expected else None)

    def _completed(self) -> Cluster:
        cluster = copy.copy(self.cluster)
        for table in ("nodes", "slices", "topologies", "bound"):
            setattr(cluster, table, dict(getattr(cluster, table)))
        for name in sorted(self.upcoming):
            info = self.nodes[name]
            starting = self._startup_taints(info)
            taints = tuple(each for each in lasting_taints(info.node, self.options) if each not in starting)
            node = info.node.replace(spec=info.node.spec.replace(taints=taints))
            if template := self.template_of(info):
                node = self._complete(node, info, template, cluster)
            cluster.nodes[name] = node
        return cluster

    def _complete(self, node: Node, info: NodeInfo, template: Template, cluster: Cluster) -> Node:
        model = template.empty
        allocatable = model.node.allocatable | {name: amount for name, amount in node.allocatable.items() if amount}
        if allocatable.keys() - {name for name, amount in node.allocatable.items() if amount} and model.topology:
            cluster.topologies.pop(node.name, None)  # it was made without the devices
        node = node.replace(
            metadata=node.metadata.replace(labels=template.node(node.name).node.labels | node.labels),
            status=node.status.replace(allocatable=allocatable),
        )
        # A driver that is starting may have published an empty slice, or only a part of its pool.
        present = complete_pools(info.slices)
        awaited = complete_pools(template.empty.slices).keys() - present.keys()
        for each in info.slices:
            if each.spec.driver in awaited:
                cluster.slices.pop(each.key, None)
        cluster.slices |= {each.key: each for each in template.slices(node.name) if each.spec.driver in awaited}
        pinned = only_node(node.name)
        waiting = [pod for pod in cluster.pending.values() if pod.spec.affinity.node_affinity.required == pinned]
        running = {_origin(pod) for pod in self._pods_by_node.get(node.name, []) + waiting}
        for pod in template.first_pods(node, cluster):
            if _origin(pod) not in running:
                cluster.bound[pod.key] = pod.replace(spec=pod.spec.replace(node_name=node.name))
        return node


def _origin(pod: Pod) -> tuple[str, str]:
    """The DaemonSet that a pod is of; all static pods of a namespace count as one."""
    owner = pod.metadata.controller
    return pod.namespace, owner.name if owner and owner.kind != "Node" else ""


def _by_variant(group: NodeGroup, members: Iterable[NodeInfo]) -> list[list[NodeInfo]]:
    """The members of each variant. A declared node is of one instance type, so only members of that type count."""
    declared = group.spec.template.node
    pinned = (declared.labels if declared else {}) | group.spec.node_selector
    found: defaultdict[Variant, list[NodeInfo]] = defaultdict(list)
    for member in members:
        variant = variant_of(member.node.labels | pinned)
        found[variant._replace(instance_type="", platform=("", "")) if declared else variant].append(member)
    kind = variant_of(pinned).instance_type
    return [
        [each for each in alike if variant_of(each.node.labels).instance_type == kind] or alike if kind else alike
        for _, alike in sorted(found.items())
    ]
