"""Overriding fields of the KubeletConfiguration, by rewriting what the nodes and their groups publish."""

import dataclasses
import difflib
from collections.abc import Iterable, Mapping

from kubestow.api import nrt_attributes as fields
from kubestow.api.cluster import Cluster
from kubestow.api.errors import InputError
from kubestow.api.node import Node
from kubestow.api.node_group import NodeGroup
from kubestow.api.quantity import quantity
from kubestow.api.resources import CPU, MEMORY, PODS
from kubestow.api.selector_text import parse_selector
from kubestow.api.selectors import satisfies
from kubestow.api.text import some
from kubestow.api.topology import Attribute, NodeResourceTopology, Zone
from kubestow.engine.numa import nrt_settings, read_topology
from kubestow.engine.numa.state import TopologyPolicy
from kubestow.engine.plan.node_selection import select_nodes
from kubestow.engine.scaling.groups.members import unused
from kubestow.engine.scaling.groups.node_groups import NodeGroups

KubeletSettings = Mapping[str, str]
"""By the name of a field, which is also that of a NodeResourceTopology's attribute."""

MAX_PODS = "maxPods"
_NO_TOPOLOGY = "no NodeResourceTopology or NodeGroup shows which NUMA nodes have the resources"
_CHOICES = {
    fields.TOPOLOGY_MANAGER_POLICY: tuple(each.value for each in TopologyPolicy),
    fields.TOPOLOGY_MANAGER_SCOPE: ("container", "pod"),
    fields.CPU_MANAGER_POLICY: ("none", "static"),
    fields.MEMORY_MANAGER_POLICY: ("None", "Static"),
}
_OPTIONS = (fields.TOPOLOGY_MANAGER_POLICY_OPTIONS, fields.CPU_MANAGER_POLICY_OPTIONS)
_MANAGERS = {fields.CPU_MANAGER_POLICY: CPU, fields.MEMORY_MANAGER_POLICY: MEMORY}


def parse_kubelet_settings(texts: Iterable[str]) -> KubeletSettings:
    """Each is NAME=VALUE. An option is FIELD=OPTION=VALUE, or FIELD.OPTION=VALUE."""
    settings: dict[str, str] = {}
    for text in texts:
        name, equals, value = (part.strip() for part in text.partition("="))
        if (field := name.partition("."))[0] in _OPTIONS and field[2]:
            name, value = field[0], f"{field[2]}={value}"
        if problem := _problem(name, value) if equals else "write NAME=VALUE":
            raise InputError(f"--kubelet-set {text[:80]}: {problem}")
        settings[name] = f"{settings[name]},{value}" if name in _OPTIONS and name in settings else value
    return settings


def _problem(name: str, value: str) -> str | None:
    if name in _CHOICES:
        return None if value in _CHOICES[name] else f"choose one of {', '.join(_CHOICES[name])}"
    if name in _OPTIONS:
        return next(iter(nrt_settings.options({name: value}, name)[1]), None)
    if name == MAX_PODS:
        return None if nrt_settings.NUMBER.fullmatch(value) and int(value) else "write a whole number above 0"
    known = [*_CHOICES, *_OPTIONS, MAX_PODS]
    close = difflib.get_close_matches(name, known, 1, 0.8)
    return f"did you mean {close[0]}?" if close else f"only these fields are modelled: {', '.join(known)}"


def with_kubelet_settings(
    cluster: Cluster, node_groups: NodeGroups, settings: KubeletSettings, selector: str | None
) -> tuple[Cluster, set[str]]:
    """The changed cluster, and the names of the nodes that the settings are for.

    They also hold for the new nodes of a group if the selector matches all its members, or its template if it has none.
    """
    requirements = () if selector is None else parse_selector(selector)
    matching = [
        name
        for name, group in node_groups.groups.items()
        if (models := group.members or [each.empty for each in group.templates.values()])
        and all(satisfies(each.node.labels, requirements) for each in models)
    ]
    groups = {name: _group(cluster.node_groups[name], settings) for name in matching if name in cluster.node_groups}
    names = {name for name, node in cluster.nodes.items() if satisfies(node.labels, requirements)}
    if not (names or groups):
        select_nodes(cluster.nodes, selector=selector)  # says which labels there are
    nodes, topologies, assumed = dict(cluster.nodes), dict(cluster.topologies), node_groups.assumed_topologies(cluster)
    unknown = []
    for name in sorted(names):
        nodes[name] = _node(nodes[name], settings)
        if topology := _assumed(without_pods(assumed[name])) if name in assumed else topologies.get(name):
            topologies[name] = _topology(topology, nodes[name], settings)
        if not (topology and read_topology(topologies[name], nodes[name], []).state) and settings.keys() - {MAX_PODS}:
            unknown.append(name)
    if len(unknown) == len(names) > 0 and not any(each.spec.template.topology for each in groups.values()):
        raise InputError(f"--kubelet-set cannot be judged, since {_NO_TOPOLOGY}: {some(unknown)}")
    notes = [f"--kubelet-set is not judged where {_NO_TOPOLOGY}: {some(unknown)}"] if unknown else []
    if guessed := [name for name in sorted(names - assumed.keys()) if _is_assumed(topologies.get(name))]:
        notes.append(f"uncertain, as --kubelet-set needs facts that these nodes do not publish: {some(guessed)}")
    if pools := [name for name in matching if name not in groups and node_groups.groups[name].launchables]:
        notes.append(f"--kubelet-set does not override what these groups declare for their new nodes: {some(pools)}")
    changed = dataclasses.replace(
        cluster,
        nodes=nodes,
        topologies=topologies,
        node_groups=cluster.node_groups | groups,
        # What a kubelet has rejected says nothing of its new settings.
        rejected={key: pod for key, pod in cluster.rejected.items() if pod.spec.node_name not in names},
        warnings=cluster.warnings + notes,
    )
    return changed, names


def without_pods(topology: NodeResourceTopology) -> NodeResourceTopology:
    """A report that covers no pod, so that those which are bound to its node are admitted anew."""
    empty = unused(topology)
    return empty.replace(attributes=(*empty.attributes, Attribute(fields.POD_HOLDINGS, "{}")))


def _assumed(topology: NodeResourceTopology) -> NodeResourceTopology:
    return topology.replace(attributes=(*topology.attributes, Attribute(fields.ASSUMED, "true")))


def _is_assumed(topology: NodeResourceTopology | None) -> bool:
    return topology is not None and any(each.name == fields.ASSUMED for each in topology.attributes)


def _node(node: Node, settings: KubeletSettings) -> Node:
    if MAX_PODS not in settings:
        return node
    pods = {PODS: quantity(settings[MAX_PODS])}
    return node.replace(status=node.status.replace(capacity=node.capacity | pods, allocatable=node.allocatable | pods))


def _group(group: NodeGroup, settings: KubeletSettings) -> NodeGroup:
    template = group.spec.template
    node = _node(template.node, settings) if template.node else None
    topology = _topology(template.topology, node or Node(), settings) if template.topology else None
    return group.replace(spec=group.spec.replace(template=template.replace(node=node, topology=topology)))


def _topology(topology: NodeResourceTopology, node: Node, settings: KubeletSettings) -> NodeResourceTopology:
    """Where the new settings need a fact that is not published, it is assumed, and no verdict is exact."""
    old = nrt_settings.by_name(topology.attributes)
    new = {name: value for name, value in settings.items() if name != MAX_PODS and value != old.get(name)}
    guessed = nrt_settings.is_complete(new) and not nrt_settings.is_complete(old)
    guessed |= fields.CPU_MANAGER_POLICY_OPTIONS in new and fields.THREADS_PER_CORE not in old
    for name in _MANAGERS.keys() & new.keys():
        topology = without_pods(topology)
        if new[name].lower() == "static" and (zones := _with_reserved(topology.zones, _MANAGERS[name], node)):
            topology, guessed = topology.replace(zones=zones), True
    kept = (each for each in topology.attributes if each.name not in new)
    topology = topology.replace(attributes=(*kept, *(Attribute(*each) for each in new.items())))
    return _assumed(topology) if guessed else topology


def _with_reserved(zones: tuple[Zone, ...], name: str, node: Node) -> tuple[Zone, ...] | None:
    """If the zones offer more than the node does, the rest is taken to be reserved on the first of them."""
    listed = [each for zone in zones if zone.type == "Node" for each in zone.resources if each.name == name]
    if not listed or name not in node.allocatable:
        return None
    if (excess := sum(each.allocatable.value for each in listed) - node.allocatable[name].milli // 1000) <= 0:
        return None
    left = quantity(max(0, listed[0].allocatable.value - excess))
    first = next(zone for zone in zones if any(each is listed[0] for each in zone.resources))
    resources = tuple(e.replace(allocatable=left, available=left) if e.name == name else e for e in first.resources)
    return tuple(zone.replace(resources=resources) if zone is first else zone for zone in zones)
