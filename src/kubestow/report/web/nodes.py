"""The nodes and racks that the page draws."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from kubestow.api.text import printable
from kubestow.engine.plan.node_usage import why_closed
from kubestow.engine.plan.occupancy import NodeOccupancy, ResourceOccupancy
from kubestow.engine.scaling.down.drain_simulation import Move
from kubestow.engine.scheduling.placer import Placement
from kubestow.report import phrases
from kubestow.report.web.page import Data

NEW, STARTING = "new", "starting"


def nodes_data(
    nodes: Sequence[NodeOccupancy], states: Mapping[str, str], evictions: Iterable[tuple[str, str]] = ()
) -> Data:
    """`evictions` has a node and what to say of a pod that leaves it."""
    labels: dict[str, int] = {}
    evicted = defaultdict[str, list[str]](list)
    for node, text in evictions:
        evicted[node].append(printable(text))
    drawn = [_node(each, states.get(each.info.name), labels) | {"evicted": evicted[each.info.name]} for each in nodes]
    levels = dict.fromkeys(key for each in nodes for key in each.domains)
    return {"nodes": drawn, "labels": list(map(printable, labels)), "levels": list(map(printable, levels))}


def move_text(move: Move) -> tuple[str, str]:
    return move.origin, f"{move.placement.pod.key} (to {phrases.destination(move)})"


def _node(occupancy: NodeOccupancy, state: str | None, labels: dict[str, int]) -> Data:
    node, numa_state = occupancy.info.node, occupancy.numa_state
    policy = numa_state.policy + (" (assumed)" if numa_state.layout.assumed else "") if numa_state else "NUMA unknown"
    closed = "" if state in (NEW, STARTING) else why_closed(node)
    available = not closed
    return {
        "name": printable(node.name),
        "states": list(filter(None, [state, closed])),
        "available": available,
        "policy": printable(policy),
        "labels": [labels.setdefault(f"{key}={value}", len(labels)) for key, value in node.labels.items()],
        "domains": [(printable(key), printable(name)) for key, name in occupancy.domains.items()],
        "gangs": [(printable(str(name)), *pods) for name, pods in occupancy.gangs.items()],
        "totals": _resources(occupancy.totals, available),
        "zones": [[numa_id, _resources(resources, available)] for numa_id, resources in occupancy.zones.items()],
        "planned": [printable(_placed_text(each)) for each in occupancy.planned],
        "running": list(map(printable, occupancy.gpu_pods)),
    }


def _resources(resources: dict[str, ResourceOccupancy], available: bool) -> list[tuple[str, tuple[int, ...]]]:
    """A fifth part has what is left on a node that takes no pods."""
    return [
        (printable(name), (*each, 0) if available else (each.used, each.planned, 0, 0, each.free + each.stranded))
        for name, each in resources.items()
    ]


def _placed_text(placement: Placement) -> str:
    numa = phrases.numa_text(placement.numa)
    doubt = "" if placement.certainty == "exact" else placement.certainty
    details = ", ".join(filter(None, [numa and f"NUMA {numa}", phrases.devices_text(placement), doubt]))
    return placement.pod.key + (f" ({details})" if details else "")
