"""What the page adds to the tables of `drain` and `usage`: the nodes as they are today."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from kubestow.engine.plan.occupancy import NodeOccupancy
from kubestow.engine.scaling.down.drain_simulation import Move
from kubestow.engine.scheduling.placer import Placement
from kubestow.report.web.nodes import move_text, nodes_data
from kubestow.report.web.page import WebPage, count


def draw_today(
    page: WebPage, nodes: Sequence[NodeOccupancy], states: Mapping[str, str] = {}, moves: Sequence[Move] = ()
) -> None:
    """`states` say what happens to each node that loses its pods."""
    arriving = defaultdict[str | None, list[Placement]](list)
    for each in moves:
        arriving[each.placement.node].append(each.placement)
    nodes = [replace(each, planned=arriving[each.info.name]) for each in nodes]
    page.nodes = nodes_data(nodes, states, map(move_text, moves)) | {"today": True}
    page.figures["Nodes"] = count(len(nodes))
    if states:
        page.figures |= {
            "Nodes affected": count(len(states)),
            "Pods displaced": count(len(moves), "yellow"),
            "Pods unschedulable": count(len(arriving[None]), "red"),
        }
