"""What a new node of a group will be like."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from kubestow.api.cluster import Cluster
from kubestow.api.dra import ResourceSlice
from kubestow.api.fingerprint import FINGERPRINT
from kubestow.api.kind import Kind
from kubestow.api.meta import Object, ObjectMeta
from kubestow.api.node import HOSTNAME, Node, NodeSpec, NodeStatus
from kubestow.api.node_group import DEFAULT_PLATFORM, LearnedTemplate, NodeGroup, NodeTemplate
from kubestow.api.nrt_attributes import MEMORY_GROUP, POD_HOLDINGS
from kubestow.api.pod import Pod
from kubestow.api.pod_traits import is_daemon, is_mirror
from kubestow.api.quantity import quantity
from kubestow.api.resources import PODS
from kubestow.api.topology import NodeResourceTopology
from kubestow.engine.dra.pools import gather, pool_id
from kubestow.engine.scaling.groups.node_readiness import lasting_taints
from kubestow.engine.scaling.options import ScalingOptions
from kubestow.engine.snapshot import NodeInfo

_DEFAULT_ALLOCATABLE = {PODS: quantity(110)}
_ABOUT_PODS = (POD_HOLDINGS, MEMORY_GROUP, FINGERPRINT)


@dataclass(frozen=True, eq=False)
class Template:
    empty: NodeInfo
    node_pods: tuple[Pod, ...] = ()
    """A member's static pods, and its pods of DaemonSets that are not in the input."""
    objects: Mapping[Kind[Object], Object] = field(default_factory=dict)
    """A member's objects of the kinds that are `per_node`, such as its CSINode."""

    def node(self, name: str) -> NodeInfo:
        """A new node, without pods."""
        node = self.empty.node
        metadata = node.metadata.replace(name=name, labels=node.labels | {HOSTNAME: name})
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
    group: NodeGroup, member: NodeInfo | None, pods: Sequence[Pod], cluster: Cluster, options: ScalingOptions
) -> Template | None:
    """Each part from the first that has it: the declaration, a healthy member, what was learned, the provider."""
    declared, learned = group.spec.template, group.learned or LearnedTemplate()
    seen = learn(member, pods, cluster, options) if member else learned
    hinted = group.provider.template if group.provider else NodeTemplate()
    real = seen.node or hinted.node
    if not (source := declared.node or real):
        return None
    platform = {key: real.labels.get(key, value) if real else value for key, value in DEFAULT_PLATFORM.items()}
    allocatable = _DEFAULT_ALLOCATABLE | source.allocatable
    node = Node(
        ObjectMeta(group.name, labels=platform | source.labels | group.spec.node_selector),
        NodeSpec(taints=lasting_taints(source, options)),
        NodeStatus(source.status.capacity or allocatable, allocatable),
    )
    topology = declared.topology or seen.topology or learned.topology
    slices = declared.resource_slices or seen.resource_slices or hinted.resource_slices
    return Template(
        NodeInfo(node, slices, topology=_unused(topology) if topology else None),
        seen.pods,
        cluster.of_node(member.name) if member else {},
    )


def learn(member: NodeInfo, pods: Sequence[Pod], cluster: Cluster, options: ScalingOptions) -> LearnedTemplate:
    """The member as it was when new, without what changes as it runs."""
    node = member.node
    node_pods = [pod for pod in pods if not pod.terminating and (is_mirror(pod) or _is_unlisted_daemon(pod, cluster))]
    return LearnedTemplate(
        Node(
            ObjectMeta(node.name, labels=node.labels),
            NodeSpec(taints=lasting_taints(node, options)),
            NodeStatus(node.status.capacity, node.allocatable),
        ),
        _unused(member.topology) if member.topology else None,
        tuple(ResourceSlice(spec=each.spec) for pool in gather(member.slices) for each in pool.slices),
        tuple(Pod(pod.metadata.replace(uid="", resource_version=""), pod.spec) for pod in node_pods),
    )


def _is_unlisted_daemon(pod: Pod, cluster: Cluster) -> bool:
    owner = pod.metadata.controller
    return is_daemon(pod) and not (owner and f"{pod.namespace}/{owner.name}" in cluster.daemon_sets)


def _unused(topology: NodeResourceTopology) -> NodeResourceTopology:
    zones = [
        zone.replace(
            attributes=tuple(each for each in zone.attributes if each.name not in _ABOUT_PODS),
            resources=tuple(each.replace(available=each.allocatable) for each in zone.resources),
        )
        for zone in topology.zones
    ]
    attributes = tuple(each for each in topology.attributes if each.name not in _ABOUT_PODS)
    return topology.replace(metadata=ObjectMeta(), attributes=attributes, zones=tuple(zones))
