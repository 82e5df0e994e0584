"""The limits on each group's size, and on the cluster's nodes, cores, memory and GPUs."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from kubestow.api.gpus import gpu_type, is_gpu
from kubestow.api.karpenter import POOL_LABEL
from kubestow.api.resources import CPU, MEMORY, amounts
from kubestow.engine.scaling.custom_resources import UnknownTarget
from kubestow.engine.scaling.groups.node_groups import NodeGroupInfo, NodeGroups
from kubestow.engine.scaling.options import Range
from kubestow.engine.snapshot import NodeInfo


class Limit(NamedTuple):
    kind: str
    name: str = ""
    pool: str = ""

    def __str__(self) -> str:
        if self.pool:
            return f"{self.name} of the NodePool {self.pool}"
        return "size of its group" if self.kind == "group" else f"cluster's {self.name} {self.kind}".replace("  ", " ")


LimitUsage = dict[Limit, int]
"""What one node counts for, against the limits that are set."""

NODES = "nodes"

_NODES, _CORES, _MEMORY = Limit(NODES), Limit("cores"), Limit("memory")


class Limits:
    def __init__(self, node_groups: NodeGroups, planned: Iterable[LimitUsage] = ()) -> None:
        """`planned` are nodes that count besides those of the cluster."""
        options = node_groups.options
        least, most = options.memory_gib
        ranges = {
            _NODES: Range(0, options.max_nodes),
            _CORES: options.cores,
            _MEMORY: Range(least << 30, None if most is None else most << 30),
            **{Limit("GPUs", kind): limit for kind, limit in options.gpus.items()},
            **{Limit("group", name): Range(g.spec.min_size, g.spec.max_size) for name, g in node_groups.groups.items()},
        }
        self._pool_limits = {
            name: amounts(group.launchables.options.limits)
            for name, group in node_groups.groups.items()
            if group.launchables
        }
        for pool, limits in self._pool_limits.items():
            ranges |= {Limit("resource", name, pool): Range(0, amount) for name, amount in limits.items()}
        self._node_groups = node_groups
        self._ranges = {limit: each for limit, each in ranges.items() if each != Range()}
        self._unknown: set[Limit] = set()
        """A total that cannot be worked out may not be raised."""
        self.totals = Counter[Limit]()
        for node in node_groups.nodes.values() if self._ranges else ():
            self.totals.update(self.usage_of_member(node))
        for usage in planned:
            self.totals.update(usage)

    def usage_of_member(self, node: NodeInfo) -> LimitUsage:
        template = self._node_groups.template_of(node)
        return self.usage(node, self._node_groups.group_of.get(node.name), template.empty if template else None)

    def usage(self, node: NodeInfo, group: NodeGroupInfo | None, template: NodeInfo | None = None) -> LimitUsage:
        size = node.node.capacity
        usage = {_NODES: 1, Limit("group", group.name if group else ""): 1}
        usage |= {limit: size[name].value for limit, name in ((_CORES, CPU), (_MEMORY, MEMORY)) if name in size}
        if limited := self._pool_limits.get(pool := node.node.labels.get(POOL_LABEL, "")):
            # A node that is starting may not show its devices yet.
            have = amounts(template.node.capacity if template else {}) | {NODES: 1}
            have |= {name: amount for name, amount in amounts(size).items() if amount}
            usage |= {Limit("resource", name, pool): have.get(name, 0) for name in limited}
        try:
            usage |= {Limit("GPUs", kind): count for kind, count in self._node_groups.resources.targets(node, template)}
        except UnknownTarget:
            self._unknown.add(Limit("GPUs", gpu_type(node.node) or ""))
        return {limit: amount for limit, amount in usage.items() if limit in self._ranges}

    def limited_resources(self, group: NodeGroupInfo, offered: Iterable[str]) -> list[str]:
        """Those of the offered resources, and NODES, of which the group may add only so much."""
        limited = {each for each, (_, most) in self._ranges.items() if most is not None}
        names = {name for limit, name in ((_NODES, NODES), (_CORES, CPU), (_MEMORY, MEMORY)) if limit in limited}
        names |= {NODES} if Limit("group", group.name) in limited else set()
        names |= set(filter(is_gpu, offered)) if any(each.kind == "GPUs" for each in limited) else set()
        return sorted(names.union(self._pool_limits.get(group.name, ())))

    def headroom(self, added: Iterable[tuple[LimitUsage, int]] = ()) -> LimitUsage:
        """What is left under each upper limit, after adding these numbers of nodes."""
        free = {
            limit: 0 if limit in self._unknown else max(0, most - self.totals[limit])
            for limit, (_, most) in self._ranges.items()
            if most is not None
        }
        for usage, count in added:
            for limit in usage.keys() & free.keys():
                free[limit] -= count * usage[limit]
        return free

    def minimum_broken_by_removing(self, usage: LimitUsage) -> Limit | None:
        return next((each for each, n in usage.items() if self.totals[each] - n < self._ranges[each].least), None)


def exceeded(usage: LimitUsage, headroom: LimitUsage) -> Limit | None:
    """A limit that one more such node would break."""
    return next((limit for limit, amount in usage.items() if amount > headroom.get(limit, amount)), None)
