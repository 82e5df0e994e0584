"""The levels of a network: which domain each node is in."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from kubestow.api.gang import HYPER_NODE_TIER, Gang
from kubestow.api.gangs.kinds import HYPER_NODE, KAI_TOPOLOGY, KUEUE_TOPOLOGY, TOPOLOGY_KINDS
from kubestow.api.gangs.objects import HyperNode, MemberSelector
from kubestow.api.meta import Object
from kubestow.api.node import HOSTNAME, Node
from kubestow.engine.arrays import Integers
from kubestow.engine.snapshot import NodeInfo, Snapshot, Tracker
from kubestow.engine.snapshot.node_index import NodeAttribute

_PUBLISHED = (
    tuple(f"cloud.google.com/gce-topology-{each}" for each in ("block", "subblock", "host")),
    tuple(f"topology.k8s.aws/network-node-layer-{each}" for each in (1, 2, 3)),
    tuple(f"oci.oraclecloud.com/rdma.{each}_id" for each in ("hpc_island", "network_block", "local_block", "host")),
    tuple(f"fabric.topograph.run/tier-{each}" for each in (3, 2, 1, 0)),
    tuple(f"accelerator.topograph.run/{each}" for each in ("domain", "sub-domain")),
    tuple(f"network.topology.nvidia.com/{each}" for each in ("core", "spine", "leaf")),
)
"""The labels that clouds and Topograph put on nodes, the widest first."""

Domain = tuple[str | None, ...] | None
"""The values of a node's labels from the widest level down, since racks of two blocks may have one name."""


@dataclass(frozen=True, eq=False)
class Level:
    key: str
    attribute: NodeAttribute[Domain]

    @property
    def codes(self) -> Integers:
        """Each row's domain; 0 for none."""
        return self.attribute.codes

    @property
    def noun(self) -> str:
        if self.key.startswith(HYPER_NODE_TIER):
            return f"HyperNode of tier {self.key.removeprefix(HYPER_NODE_TIER)}"
        return "node" if self.key == HOSTNAME else self.key.rpartition("/")[2]

    @property
    def domain_count(self) -> int:
        return int(np.count_nonzero(np.bincount(self.codes)[1:]))

    def name(self, code: int) -> str:
        return (self.attribute.values[code] or ("",))[-1] or ""

    def sums(self, values: Integers) -> Integers:
        """By domain. The nodes that are in none count for nothing."""
        sums = np.bincount(self.codes, values, len(self.attribute.values)).astype(np.int64)
        sums[0] = 0
        return sums


class Levels(Tracker):
    kinds = TOPOLOGY_KINDS

    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__(snapshot)
        self._levels: dict[tuple[str, ...], Level] = {}
        self._hyper_nodes: _HyperNodes | None = None

    def on_node(self, row: int, node: NodeInfo, sign: int) -> None:
        for level in self._levels.values():
            level.attribute.update(row, node.node, sign)

    def of(self, gang: Gang) -> list[Level]:
        """Those that the gang names, and those that are known to lie above, between or below, the widest first."""
        named = gang.levels
        known = self._known(named, next(filter(None, (each.topology.topology_name for each in gang.walk())), ""))
        found = [self._level(known[: index + 1]) for index in range(len(known))]
        found = [level for level in found if level.domain_count or level.key in named]
        for level in (self._level((key,)) for key in named if key not in known):
            found.insert(sum(each.domain_count <= level.domain_count for each in found), level)
        return found

    def network(self) -> list[Level]:
        """Those that Topology objects, HyperNodes and clouds give the nodes, and any label named `rack`."""
        cluster = self.snapshot.cluster
        topologies = [*cluster.objects(KUEUE_TOPOLOGY).values(), *cluster.objects(KAI_TOPOLOGY).values()]
        orders = [*(tuple(each.levels) for each in topologies), self._known([HYPER_NODE_TIER], ""), *_PUBLISHED]
        labels = {key for node in self.snapshot.nodes for key in node.node.labels}
        orders += [(key,) for key in sorted(labels) if key.rpartition("/")[2] == "rack"]
        paths: dict[str, tuple[str, ...]] = {}
        for order in orders:
            for index, key in enumerate(order):
                if key != HOSTNAME and (key in labels or key.startswith(HYPER_NODE_TIER)):
                    paths.setdefault(key, order[: index + 1])
        return [level for level in map(self._level, paths.values()) if level.domain_count]

    def _known(self, named: Sequence[str], topology_name: str) -> tuple[str, ...]:
        cluster = self.snapshot.cluster
        if any(key.startswith(HYPER_NODE_TIER) for key in named):
            tiers = {each.spec.tier for each in cluster.objects(HYPER_NODE).values()}
            return tuple(f"{HYPER_NODE_TIER}{tier}" for tier in sorted(tiers, reverse=True))
        topologies = [*cluster.objects(KUEUE_TOPOLOGY).values(), *cluster.objects(KAI_TOPOLOGY).values()]
        orders = [each.levels for each in sorted(topologies, key=lambda each: each.name != topology_name)]
        wanted = set(named) - {HOSTNAME}
        best = max([(), *orders, *_PUBLISHED], key=lambda order: len(wanted.intersection(order)))
        return tuple(key for key in best if key != HOSTNAME)

    def _level(self, path: tuple[str, ...]) -> Level:
        if path not in self._levels:
            attribute = NodeAttribute[Domain](self.snapshot.size, lambda node: self._domain(node, path), None)
            for row in self.snapshot.rows.values():
                attribute.update(row, self.snapshot.at(row).node, 1)
            self._levels[path] = Level(path[-1], attribute)
        return self._levels[path]

    def _domain(self, node: Node, path: tuple[str, ...]) -> Domain:
        tier = path[-1].removeprefix(HYPER_NODE_TIER)
        if tier != path[-1] and tier.isdecimal():
            self._hyper_nodes = self._hyper_nodes or _HyperNodes(self.snapshot.cluster.objects(HYPER_NODE).values())
            within = [each.name for each in self._hyper_nodes.above(node) if each.spec.tier <= int(tier)]
            return (within[-1],) if within else None
        return tuple(map(node.labels.get, path)) if path[-1] in node.labels else None


class _HyperNodes:
    def __init__(self, hyper_nodes: Iterable[HyperNode]) -> None:
        self._by_name: dict[tuple[str, str], HyperNode] = {}
        self._by_selector: list[tuple[str, MemberSelector, HyperNode]] = []
        self._parents: dict[tuple[str, str], HyperNode | None] = {}
        for each in hyper_nodes:
            for member in each.spec.members:
                if member.selector.exact_match:
                    self._by_name[member.type, member.selector.exact_match.name] = each
                else:
                    self._by_selector.append((member.type, member.selector, each))

    def above(self, node: Node) -> list[HyperNode]:
        """From the lowest tier up."""
        found: list[HyperNode] = []
        parent = self._parent("Node", node)
        while parent and (not found or parent.spec.tier > found[-1].spec.tier):
            found.append(parent)
            parent = self._parent("HyperNode", parent)
        return found

    def _parent(self, kind: str, member: Object) -> HyperNode | None:
        if (key := (kind, member.name)) not in self._parents:
            selecting = (each for of, selector, each in self._by_selector if of == kind and _selects(selector, member))
            self._parents[key] = self._by_name.get(key) or next(selecting, None)
        return self._parents[key]


def _selects(selector: MemberSelector, member: Object) -> bool:
    if selector.regex_match:
        return bool(re.search(selector.regex_match.pattern, member.name))
    return bool(selector.label_match and selector.label_match.matches(member.labels))
