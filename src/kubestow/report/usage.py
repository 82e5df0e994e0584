"""`usage` as a document and as text."""

import shlex
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from kubestow.api.resources import CPU, MEMORY, Amounts, format_amount
from kubestow.api.text import counted, some
from kubestow.engine.plan.cluster_usage import ClusterUsage, UsageCost
from kubestow.engine.plan.node_usage import (
    CORDONED,
    NOT_READY,
    NodeUsage,
    ResourceUsage,
    by_group,
    in_base_units,
    total_usage,
)
from kubestow.engine.plan.stranding import MISALIGNED
from kubestow.report import phrases
from kubestow.report.documents import OutputDocument
from kubestow.report.table import Cell, Coloured, TextPage

_AMOUNTS = ["ALLOCATABLE", "REQUESTED", "FREE", "STRANDED"]
_COSTS = ["COST/HOUR", "OF IT FREE", "OF IT STRANDED"]


class StrandedFor(NamedTuple):
    """What one reason strands of one resource."""

    resource: str
    reason: str
    amount: int
    nodes: list[str]

    @property
    def detail(self) -> str:
        fixed = {
            CORDONED: "the node is cordoned",
            NOT_READY: "the node is not ready",
            MISALIGNED: "no pod could get the rest aligned on NUMA nodes",
            f"Insufficient {self.resource}": "less is left than any pod asks for",
        }
        return fixed.get(self.reason) or f"the node runs out of {self.reason.removeprefix('Insufficient ')} first"

    def command(self, source: Sequence[str]) -> str:
        if self.reason in (CORDONED, NOT_READY):
            verb = ["uncordon"] if self.reason == CORDONED else ["describe", "node"]
            return shlex.join(["kubectl", *verb, *self.nodes[: phrases.MOST_ROWS]])
        return _plan(source, "--reschedule", "--strategy", "pack")


def stranded_by_reason(usage: ClusterUsage) -> list[StrandedFor]:
    found: defaultdict[tuple[str, str], dict[str, int]] = defaultdict(dict)
    for node in usage.nodes:
        for name, reason in node.reasons.items():
            found[name, reason][node.name] = node.resources[name].stranded
    causes = (StrandedFor(*key, sum(nodes.values()), list(nodes)) for key, nodes in found.items())
    return sorted(causes, key=lambda each: (each.resource in (CPU, MEMORY), each.resource, -each.amount))


def recoveries(usage: ClusterUsage, source: Sequence[str]) -> dict[str, str]:
    """Commands, each with what it is for. `source` are the arguments that name the input."""
    purposes = {CORDONED: "opens the cordoned nodes", NOT_READY: "shows why nodes are not ready"}
    found = {
        each.command(source): purposes.get(each.reason, "shows how much tighter packing would free")
        for each in stranded_by_reason(usage)
    }
    if usage.pending_pods and usage.largest_gangs:
        found[_plan(source, "--repack")] = "shows whether moving a few pods makes room for pending ones"
    if idle := sum(node.idle for node in usage.nodes):
        found[_plan(source, "--scale-down")] = f"shows which nodes can go; no workload runs on {counted(idle, 'node')}"
    return found


def _plan(source: Sequence[str], *flags: str) -> str:
    return shlex.join(["kubestow", "plan", *source, *flags])


def usage_document(usage: ClusterUsage, warnings: list[str], source: Sequence[str] = ()) -> OutputDocument:
    def totals(nodes: list[NodeUsage]) -> OutputDocument:
        resources = resources_document(total_usage(nodes))
        return {"resources": resources, "hourlyCost": cost._asdict() if (cost := usage.cost(nodes)) else None}

    def unpriced(nodes: list[NodeUsage]) -> OutputDocument:
        return {"unpricedNodes": sum(node.name not in usage.prices for node in nodes)}

    return {
        **totals(usage.nodes),
        **unpriced(usage.nodes),
        "certainty": usage.certainty,
        "groups": [
            {"name": name, "nodes": len(nodes)} | totals(nodes) | unpriced(nodes)
            for name, nodes in by_group(usage.nodes).items()
        ],
        "nodes": [
            {"name": node.name, "group": node.group} | totals([node]) | {"reasons": node.reasons}
            for node in usage.nodes
        ],
        "stranded": [
            each._asdict()
            | {"amount": in_base_units(each.resource, each.amount), "detail": each.detail}
            | {"command": each.command(source)}
            for each in stranded_by_reason(usage)
        ],
        "largestPods": [vars(each) | {"requests": _requests(each.requests)} for each in usage.largest_pods],
        "largestGangs": [vars(each) | {"requests": _requests(each.requests)} for each in usage.largest_gangs],
        "commands": [{"command": command, "purpose": why} for command, why in recoveries(usage, source).items()],
        "warnings": warnings,
    }


def resources_document(resources: dict[str, ResourceUsage]) -> OutputDocument:
    return {
        name: {part: in_base_units(name, amount) for part, amount in usage._asdict().items()}
        for name, usage in resources.items()
    }


def _requests(requests: Amounts) -> dict[str, float]:
    return {name: in_base_units(name, amount) for name, amount in requests.items()}


def show_usage(page: TextPage, usage: ClusterUsage, source: Sequence[str] = (), *, wide: bool) -> None:
    page.table(["RESOURCE", *_AMOUNTS], [_amounts(*each) for each in total_usage(usage.nodes).items()])
    if cost := usage.cost(usage.nodes):
        total, free, stranded = map(phrases.price, cost)
        page.gap()
        page.line(f"The nodes cost {total} an hour, of which {free} is free and {stranded} stranded.")
        if unpriced := len(usage.nodes) - len(usage.prices):
            page.line(f"That leaves out {counted(unpriced, 'node')} without a price.")
    groups = by_group(usage.nodes)
    if any(groups):
        page.heading("By group")
        _show_parts(page, "group", {name or "(none)": nodes for name, nodes in groups.items()}, usage, wide)
    if shown := sorted(usage.nodes, key=_most_wasted_first):
        page.heading("By node")
        _show_parts(page, "node", {node.name: [node] for node in shown}, usage, wide)
    if causes := stranded_by_reason(usage):
        page.heading("Why it is stranded", "yellow")
        rows = [[e.resource, amount_text(e.resource, e.amount), e.detail, some(e.nodes)] for e in causes]
        page.table(["RESOURCE", "STRANDED", "BECAUSE", "ON"], rows, indent=2)
    _show_largest(page, usage)
    if commands := recoveries(usage, source):
        page.heading("To recover it")
        page.table(["COMMAND", "WHAT IT DOES"], [list(each) for each in commands.items()], indent=2)


def _most_wasted_first(node: NodeUsage) -> tuple[int, bool, int]:
    accelerators = [each for name, each in node.resources.items() if name not in (CPU, MEMORY)]
    return -sum(each.stranded for each in accelerators), not node.reasons, -sum(each.free for each in accelerators)


def _show_parts(page: TextPage, noun: str, parts: dict[str, list[NodeUsage]], usage: ClusterUsage, wide: bool) -> None:
    most, rows = phrases.MOST_ROWS // 4, list[list[Cell]]()
    for title, nodes in list(parts.items())[: None if wide else most]:
        cost: UsageCost | None = usage.cost(nodes)
        for name, each in total_usage(nodes).items():
            rows.append([title, *_amounts(name, each), *map(phrases.price, cost or (None,) * 3)])
            title, cost = "", None
    page.table([noun.upper(), "RESOURCE", *_AMOUNTS, *_COSTS], rows, indent=2)
    phrases.note_cut(page, len(parts), noun, wide, shown=most, indent=2)


def _amounts(name: str, usage: ResourceUsage) -> list[Cell]:
    *others, stranded = (amount_text(name, each) for each in usage)
    return [name, *others, Coloured(stranded, "yellow" if usage.stranded else None)]


def _show_largest(page: TextPage, usage: ClusterUsage) -> None:
    page.heading("The largest that could start now" if usage.largest_pods else "No pod could start now")
    for pod in usage.largest_pods:
        page.line(f"A pod with {_size(pod.resource, pod.requests)}, on {pod.node} ({pod.certainty})", indent=2)
        for gang in (each for each in usage.largest_gangs if each.resource == pod.resource):
            where = f"within one {gang.level}, {gang.domain}" if gang.level else "across the cluster"
            each = f"{gang.requests[gang.resource]:,} {gang.resource}"
            page.line(f"A gang of {counted(gang.pods, 'pod')} with {each} each, {where}", indent=2)


def amount_text(name: str, amount: int) -> str:
    """Thousands of CPUs are hard to read in millicores."""
    return f"{amount / 1000:,.3f}".rstrip("0").rstrip(".") if name == CPU else format_amount(name, amount)


def _size(first: str, requests: Amounts) -> str:
    return ", ".join(f"{amount_text(name, requests[name])} {name}" for name in dict.fromkeys((first, *requests)))
