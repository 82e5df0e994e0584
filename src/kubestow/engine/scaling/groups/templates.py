"""What a new node of a group will be like."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from kubestow.api.cluster import Cluster
from kubestow.api.dra import ResourceSlice
from kubestow.api.kind import Kind
from kubestow.api.kinds import CSI_NODE
from kubestow.api.meta import Object, ObjectMeta
from kubestow.api.node import HOSTNAME, INSTANCE_TYPE, ZONE, Node, NodeSpec, NodeStatus
from kubestow.api.node_group import ARCH, DEFAULT_PLATFORM, OS, LearnedTemplate, NodeGroup, NodeTemplate
from kubestow.api.pod import Pod
from kubestow.api.quantity import quantity
from kubestow.api.resources import CPU, PODS, STORAGE
from kubestow.engine.dra.pools import pool_id
from kubestow.engine.scaling.groups.kubelets import with_expected_kubelet
from kubestow.engine.scaling.groups.labels import CAPACITY_TYPES, follows_zone, is_location
from kubestow.engine.scaling.groups.members import ObservedMembers, is_own_name, unused
from kubestow.engine.scaling.groups.node_readiness import lasting_taints
from kubestow.engine.scaling.groups.other_nodes import OtherNodes, lowest_limits
from kubestow.engine.scaling.options import ScalingOptions
from kubestow.engine.snapshot import NodeInfo

_DEFAULT_ALLOCATABLE = {PODS: quantity(110)}

UnknownLabels = Mapping[str, frozenset[str | None]]
"""For each label, the values that it may have, with None if it may be missing. With none at all, it may have any."""


@dataclass(frozen=True, eq=False)
class Template:
    empty: NodeInfo
    node_pods: tuple[Pod, ...] = ()
    """A member's static pods, and its pods of DaemonSets that are not in the input."""
    objects: Mapping[Kind[Object], Object] = field(default_factory=dict)
    """A member's objects of the kinds that are `per_node`, such as its CSINode."""
    members: int = 0
    """How many members it was made from."""
    unknown_labels: UnknownLabels = field(default_factory=dict)
    """`empty` lacks these."""
    name_labels: tuple[str, ...] = ()
    """The labels besides the host name whose value is the node's name."""
    inherited_taints: frozenset[str] = frozenset()
    """The keys of the taints that are not declared."""
    borrowed: frozenset[str] = frozenset()
    """The resources and kinds that are taken from nodes outside the group."""

    def node(self, name: str) -> NodeInfo:
        """A new node, without pods."""
        node = self.empty.node
        metadata = node.metadata.replace(
            name=name, labels=node.labels | dict.fromkeys((HOSTNAME, *self.name_labels), name)
        )
        return NodeInfo(node.replace(metadata=metadata), self.slices(name), topology=self.empty.topology)

    def slices(self, name: str) -> list[ResourceSlice]:
        """Each pool is renamed for the node, as pool names are unique in the cluster."""
        pools = list(dict.fromkeys(pool_id(each) for each in self.empty.slices))
        slices = []
        for index, each in enumerate(self.empty.slices):
            number = [pool for pool in pools if pool[0] == each.spec.driver].index(pool_id(each))
            count = sum(pool_id(other) == pool_id(each) for other in self.empty.slices)
            pool = each.spec.pool.replace(name=f"{name}-{number}" if number else name, resource_slice_count=count)
            spec = each.spec.replace(node_name=name, pool=pool, node_selector=None, all_nodes=False)
            slices.append(ResourceSlice(ObjectMeta(f"{name}-{index}"), spec=spec))
        return slices

    def first_pods(self, node: Node, cluster: Cluster) -> Iterator[Pod]:
        """What runs on the node before any other pod does."""
        for daemon_set in cluster.daemon_sets.values():
            if pod := daemon_set.pod_for(node):
                yield pod
        for pod in self.node_pods:
            yield Pod(pod.metadata.replace(name=f"{pod.name}-{node.name}", uid=""), pod.spec.replace(node_name=""))


def make_template(
    group: NodeGroup, observed: ObservedMembers | None, others: OtherNodes, cluster: Cluster, options: ScalingOptions
) -> Template | None:
    """Each fact from the first that has it: the declaration, members or what was learned, the provider, other nodes."""
    declared, learned = group.spec.template, group.learned or LearnedTemplate()
    observed = observed or ObservedMembers(learned)
    seen, hinted = observed.common, group.provider.template if group.provider else NodeTemplate()
    if not (declared.node or seen.node or hinted.node):
        return None
    own, real = declared.node or Node(), seen.node or hinted.node or Node()
    located = {key: value for key, value in hinted.node.labels.items() if is_location(key)} if hinted.node else {}
    pinned = located | own.labels | group.spec.node_selector
    same_type = not _contradicts(pinned, real, (INSTANCE_TYPE, OS, ARCH))
    labels = DEFAULT_PLATFORM | _inherited_labels(real, pinned, same_type=same_type) | pinned
    if ZONE in labels and not (observed.members and real.labels.get(ZONE) == labels[ZONE]):
        labels = others.labels_of_zone(labels[ZONE]) | labels
    inherited = real if same_type else Node()
    allocatable = _DEFAULT_ALLOCATABLE | inherited.allocatable | own.allocatable
    members = observed.members if same_type else ()
    objects, borrowed = cluster.of_node(observed.members[0].name) if observed.members else {}, set()
    if not members and STORAGE not in allocatable and (size := others.ephemeral_storage(labels.get(INSTANCE_TYPE, ""))):
        allocatable[STORAGE] = size
        borrowed.add(STORAGE)
    if csi_node := lowest_limits(cluster.csi_nodes.get(each.name) for each in members) or hinted.csi_node:
        objects[CSI_NODE] = csi_node
    elif cluster.csi_nodes and (csi_node := others.csi_node(labels.get(INSTANCE_TYPE, ""))):
        objects[CSI_NODE] = csi_node
        borrowed.add(CSI_NODE.name)
    declared_taints = {each.key for each in own.spec.taints}
    taints = tuple(each for each in lasting_taints(inherited, options) if each.key not in declared_taints)
    node = Node(
        ObjectMeta(group.name, labels=labels),
        NodeSpec(taints=lasting_taints(own, options) + taints),
        with_expected_kubelet(
            NodeStatus(allocatable | inherited.capacity | own.capacity, allocatable), own, real, cluster.version
        ),
    )
    topology = declared.topology or seen.topology or learned.topology
    # The provider's follows from its instance type, so it holds only for a node with as many CPUs.
    if not topology and hinted.node and hinted.node.capacity.get(CPU) == node.capacity.get(CPU):
        topology = hinted.topology
    slices = declared.resource_slices or seen.resource_slices or hinted.resource_slices
    locations = {key for key in (*real.labels, *observed.varying_labels) if is_location(key)}
    unknown = {
        **observed.varying_labels,
        **dict.fromkeys(locations if members else locations | others.location_labels, frozenset[str | None]()),
    }
    return Template(
        NodeInfo(node, slices, topology=unused(topology) if topology else None),
        seen.pods,
        objects,
        members=len(members),
        unknown_labels={key: values for key, values in unknown.items() if key not in labels},
        name_labels=tuple(key for key in labels if key not in pinned and is_own_name(key, real)),
        inherited_taints=frozenset(each.key for each in taints),
        borrowed=frozenset(borrowed),
    )


def _contradicts(pinned: Mapping[str, str], node: Node, keys: Iterable[str]) -> bool:
    return any(pinned[key] != node.labels[key] for key in keys if key in pinned and key in node.labels)


def _inherited_labels(real: Node, pinned: Mapping[str, str], *, same_type: bool) -> dict[str, str]:
    """Without its rack, and without what belongs to another zone or kind of machine than the group declares."""
    other_zone, other_capacity = _contradicts(pinned, real, [ZONE]), _contradicts(pinned, real, CAPACITY_TYPES)
    return {
        key: value
        for key, value in real.labels.items()
        if not (is_location(key) or (other_zone and follows_zone(key)) or (other_capacity and key in CAPACITY_TYPES))
        and (same_type or follows_zone(key) or key in (OS, ARCH, *CAPACITY_TYPES))
    }
