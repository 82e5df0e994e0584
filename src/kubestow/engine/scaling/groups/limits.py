"""The limits on each group's size, and on the cluster's nodes, cores, memory and GPUs."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from kubestow.api.gpus import gpu_type
from kubestow.api.resources import CPU, MEMORY
from kubestow.engine.scaling.custom_resources import UnknownTarget
from kubestow.engine.scaling.groups.node_groups import Group, NodeGroups
from kubestow.engine.scaling.options import Range
from kubestow.engine.snapshot import NodeInfo


class Limit(NamedTuple):
    kind: str
    name: str = ""

    def __str__(self) -> str:
        return "size of its group" if self.kind == "group" else f"cluster's {self.name} {self.kind}".replace("  ", " ")


LimitUsage = dict[Limit, int]
"""What one node counts for, against the limits that are set."""

_NODES, _CORES, _MEMORY = Limit("nodes"), Limit("cores"), Limit("memory")


class Limits:
    def __init__(self, fleet: NodeGroups) -> None:
        options = fleet.options
        least, most = options.memory_gib
        ranges = {
            _NODES: Range(0, options.max_nodes),
            _CORES: options.cores,
            _MEMORY: Range(least << 30, None if most is None else most << 30),
            **{Limit("GPUs", kind): limit for kind, limit in options.gpus.items()},
            **{Limit("group", name): Range(g.spec.min_size, g.spec.max_size) for name, g in fleet.groups.items()},
        }
        self._fleet = fleet
        self._ranges = {limit: each for limit, each in ranges.items() if each != Range()}
        self._unknown: set[Limit] = set()
        """A total that cannot be worked out may not be raised."""
        self.totals = Counter[Limit]()
        for node in fleet.nodes.values() if self._ranges else ():
            self.totals.update(self.draw_of_member(node))

    def draw_of_member(self, node: NodeInfo) -> LimitUsage:
        template = self._fleet.template_of(node)
        return self.draw(node, self._fleet.group_of.get(node.name), template.empty if template else None)

    def draw(self, node: NodeInfo, group: Group | None, template: NodeInfo | None = None) -> LimitUsage:
        size = node.node.capacity
        draw = {_NODES: 1, Limit("group", group.name if group else ""): 1}
        draw |= {limit: size[name].value for limit, name in ((_CORES, CPU), (_MEMORY, MEMORY)) if name in size}
        try:
            draw |= {Limit("GPUs", kind): count for kind, count in self._fleet.resources.targets(node, template)}
        except UnknownTarget:
            self._unknown.add(Limit("GPUs", gpu_type(node.node) or ""))
        return {limit: amount for limit, amount in draw.items() if limit in self._ranges}

    def headroom(self, bought: Iterable[tuple[LimitUsage, int]] = ()) -> LimitUsage:
        """What is left under each upper limit, after buying these numbers of nodes."""
        room = {
            limit: 0 if limit in self._unknown else max(0, most - self.totals[limit])
            for limit, (_, most) in self._ranges.items()
            if most is not None
        }
        for draw, count in bought:
            for limit in draw.keys() & room.keys():
                room[limit] -= count * draw[limit]
        return room

    def undercut_by_removing(self, draw: LimitUsage) -> Limit | None:
        return next((each for each, n in draw.items() if self.totals[each] - n < self._ranges[each].least), None)


def exceeded(draw: LimitUsage, headroom: LimitUsage) -> Limit | None:
    """A limit that one more such node would break."""
    return next((limit for limit, amount in draw.items() if amount > headroom.get(limit, amount)), None)
