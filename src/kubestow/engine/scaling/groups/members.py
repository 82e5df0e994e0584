"""What the members of a group have in common. Nothing here depends on their names or their order."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from kubestow.api.cluster import Cluster
from kubestow.api.dra import ResourceSlice
from kubestow.api.fingerprint import FINGERPRINT
from kubestow.api.meta import ObjectMeta, signature
from kubestow.api.node import HOSTNAME, INSTANCE_TYPE, Node, NodeSpec, NodeStatus
from kubestow.api.node_group import LearnedTemplate
from kubestow.api.nrt_attributes import MEMORY_GROUP, POD_HOLDINGS
from kubestow.api.pod import Pod
from kubestow.api.pod_traits import is_daemon, is_mirror
from kubestow.api.quantity import Quantity
from kubestow.api.resources import is_extended
from kubestow.api.taints import Taint
from kubestow.api.topology import NodeResourceTopology
from kubestow.engine.dra.pools import gather
from kubestow.engine.scaling.groups.kubelets import with_newest_kubelet
from kubestow.engine.scaling.groups.node_readiness import lasting_taints
from kubestow.engine.scaling.options import ScalingOptions
from kubestow.engine.snapshot import NodeInfo

_ABOUT_PODS = (POD_HOLDINGS, MEMORY_GROUP, FINGERPRINT)


@dataclass(frozen=True)
class ObservedMembers:
    """Some members as they were when new, without what changes as they run."""

    common: LearnedTemplate
    members: Sequence[NodeInfo] = ()
    """The one that stands best for the others comes first."""
    varying_labels: Mapping[str, frozenset[str | None]] = field(default_factory=dict)
    """The values of each label on which they differ, with None where it is missing."""


def observe(
    members: Sequence[NodeInfo],
    pods_by_node: Mapping[str, Sequence[Pod]],
    cluster: Cluster,
    options: ScalingOptions,
    passing: frozenset[str] = frozenset(),
) -> ObservedMembers:
    """`passing` are the keys of taints that the rest of the group shows not to last."""
    ranks = {each.name: _rank(each) for each in members}
    best = min(ranks.values())
    # Device plugins and labellers take a while, so the members that have most, and are not new, show most.
    peers = [each for each in members if ranks[each.name] == best]
    if len({each.node.labels.get(INSTANCE_TYPE) for each in members}) > 1:
        peers = list(members)
    peers = [each for each in peers if not options.is_younger(each.node, options.provision_time)] or peers
    peers.sort(key=_hardware)
    model, nodes = peers[0], [each.node for each in peers]
    labels, varying = _labels(nodes)
    taints = tuple(each for each in common_taints(members, options) if each.key not in passing)
    status = NodeStatus(least(each.capacity for each in nodes), least(each.allocatable for each in nodes))
    status = with_newest_kubelet(status, (each.node for each in members))
    common = LearnedTemplate(
        Node(ObjectMeta(model.name, labels=labels), NodeSpec(taints=taints), status),
        unused(model.topology) if model.topology else None,
        tuple(ResourceSlice(spec=each.spec) for pool in gather(model.slices) for each in pool.slices),
        pods=_node_pods(peers, pods_by_node, cluster),
    )
    return ObservedMembers(common, peers, varying)


def common_taints(members: Sequence[NodeInfo], options: ScalingOptions) -> list[Taint]:
    """The lasting taints that all have, be it with different values."""
    found: defaultdict[tuple[str, str], list[Taint]] = defaultdict(list)
    for member in members:
        for taint in lasting_taints(member.node, options):
            found[taint.key, taint.effect].append(taint)
    return [min(each, key=str) for _, each in sorted(found.items()) if len(each) >= len(members)]


def passing_taints(members: Sequence[NodeInfo], group: Sequence[NodeInfo], options: ScalingOptions) -> frozenset[str]:
    """The keys of the taints that these members have by chance, as others of their group lack them.

    A taint may come with a kind of machine: then it is named after one of its resources or labels, or several machines
    of that kind all have it.
    """
    node, kind = members[0].node, members[0].node.labels.get(INSTANCE_TYPE)
    keys = {each.key for each in common_taints(members, options)} - node.allocatable.keys() - node.labels.keys()
    if not keys:
        return frozenset()
    alike = [each for each in group if each.node.labels.get(INSTANCE_TYPE) == kind]
    return frozenset(keys - {each.key for each in common_taints(alike if len(alike) > 1 else group, options)})


def least(sizes: Iterable[Mapping[str, Quantity]]) -> dict[str, Quantity]:
    """The resources that all have, and the least amount of each."""
    first, *others = sizes
    return {
        name: min([amount, *(each[name] for each in others)])
        for name, amount in first.items()
        if all(name in each for each in others)
    }


def unused(topology: NodeResourceTopology) -> NodeResourceTopology:
    zones = [
        zone.replace(
            attributes=tuple(each for each in zone.attributes if each.name not in _ABOUT_PODS),
            resources=tuple(each.replace(available=each.allocatable) for each in zone.resources),
        )
        for zone in topology.zones
    ]
    attributes = tuple(each for each in topology.attributes if each.name not in _ABOUT_PODS)
    return topology.replace(metadata=ObjectMeta(), attributes=attributes, zones=tuple(zones))


def _rank(node: NodeInfo) -> tuple[int, int, int]:
    devices = [amount.value for name, amount in node.node.allocatable.items() if amount and is_extended(name)]
    return -len(devices), -sum(devices), -sum(len(each.spec.devices) for each in node.slices)


def _hardware(node: NodeInfo) -> tuple[object, ...]:
    """The smallest node with a topology comes first. The rest only makes the choice the same under any names."""
    sizes = sorted((name, amount.nano) for name, amount in node.node.allocatable.items())
    topology = node.topology or NodeResourceTopology()
    settings = [(each.name, each.value) for each in topology.attributes if each.name not in _ABOUT_PODS]
    zones = [[(each.name, each.allocatable) for each in zone.resources] for zone in topology.zones]
    devices = sorted(signature((each.spec.driver, [one.capacity for one in each.spec.devices])) for each in node.slices)
    return -len(node.slices), node.topology is None, sizes, settings, signature(zones), devices


def _labels(nodes: Sequence[Node]) -> tuple[dict[str, str], dict[str, frozenset[str | None]]]:
    """Those that are the same on all, and the others. One that repeats the node's name keeps the first one's."""
    common: dict[str, str] = {}
    varying = {}
    for key in sorted({key for node in nodes for key in node.labels} - {HOSTNAME}):
        values = frozenset(node.labels.get(key) for node in nodes)
        if len(values) == 1 or all(is_own_name(key, node) for node in nodes):
            common[key] = nodes[0].labels[key]
        else:
            varying[key] = values
    return common, varying


def is_own_name(key: str, node: Node) -> bool:
    """Whether the label repeats the node's name, as those of drivers for local volumes do."""
    return node.labels.get(key) == node.name and key.lower().endswith(("node", "nodename", "nodeid", "hostname"))


def _node_pods(members: Sequence[NodeInfo], by_node: Mapping[str, Sequence[Pod]], cluster: Cluster) -> tuple[Pod, ...]:
    """The static pods, and those of DaemonSets that are not in the input, that at least half of the members run."""
    found: defaultdict[tuple[str, str], list[Pod]] = defaultdict(list)
    for member in members:
        for pod in by_node.get(member.name, ()):
            if (is_mirror(pod) or is_daemon(pod)) and not pod.terminating:
                owner = pod.metadata.controller
                name = owner.name if owner and not is_mirror(pod) else pod.name.removesuffix(f"-{member.name}")
                if is_mirror(pod) or f"{pod.namespace}/{name}" not in cluster.daemon_sets:
                    found[pod.namespace, name].append(pod)
    newest = (max(pods, key=_revision) for _, pods in sorted(found.items()) if 2 * len(pods) >= len(members))
    return tuple(Pod(pod.metadata.replace(uid="", resource_version=""), pod.spec) for pod in newest)


def _revision(pod: Pod) -> tuple[int, bytes]:
    generation = pod.labels.get("pod-template-generation", "")
    return int(generation) if generation.isdecimal() else 0, signature([each.resources for each in pod.spec.containers])
