"""A plan as one web page that needs nothing else. What comes from the cluster reaches the page only as JSON data."""

import base64
import hashlib
from importlib.resources import files
from string import Template
from typing import Any

import msgspec

from kubestow.api.cluster import Cluster
from kubestow.api.text import counted, printable
from kubestow.api.version_messages import version_text
from kubestow.engine.plan.occupancy import NodeOccupancy, ResourceOccupancy
from kubestow.engine.plan.plan import Plan
from kubestow.engine.scaling.up.order import ScaleUpOption
from kubestow.engine.scheduling.placer import Placement
from kubestow.report import digest, not_judged, phrases
from kubestow.report.order import cost_lines, line_text

Data = dict[str, Any]

_PARTS = ("html", "css", "js")


def plan_page(plan: Plan, cluster: Cluster) -> bytes:
    """`plan` must have its `nodes`."""
    page, style, script = (files(__package__).joinpath(f"plan.{end}").read_text("utf-8") for end in _PARTS)
    # Without `<`, no text can end the script element or open a comment in it.
    data = msgspec.json.encode(_data(plan, cluster)).decode().replace("<", "\\u003c")
    parts = {"style": style, "script": script, "style_hash": _hash(style), "script_hash": _hash(script), "data": data}
    return Template(page).substitute(parts).encode()


def _hash(text: str) -> str:
    return f"sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}"


def _data(plan: Plan, cluster: Cluster) -> Data:
    labels: dict[str, int] = {}
    states = dict.fromkeys(plan.upcoming, "starting")
    states |= {each.node: "can go" for each in plan.scale_down_candidates or () if not each.holds}
    states |= {name: "can go" for each in plan.replacements or () for name in each.remove}
    states |= {name: "new" for each in plan.scale_up for name in each.nodes}
    nodes = [_node(each, states.get(each.info.name), labels) for each in plan.nodes or ()]
    return {
        "summary": digest.summary(plan)
        + ("" if cluster.applied is None else f" {digest.verdict_on_files(plan, cluster)}")
        + f" {version_text(cluster.version)}.",
        "placed": sum(1 for each in plan.placements if each.node),
        "waiting": sum(1 for each in plan.placements if not each.node),
        "added": sum(len(each.nodes) for each in plan.scale_up),
        "cost": phrases.price(digest.added_cost(plan)) or "unknown",
        "sections": [
            {"title": title, "tone": tone, "entries": entries}
            for title, tone, entries in _sections(plan, cluster)
            if entries
        ],
        "nodes": nodes,
        "labels": list(map(printable, labels)),
    }


def _node(occupancy: NodeOccupancy, state: str | None, labels: dict[str, int]) -> Data:
    node, numa_state = occupancy.info.node, occupancy.numa_state
    policy = numa_state.policy + (" (assumed)" if numa_state.layout.assumed else "") if numa_state else "NUMA unknown"
    return {
        "name": printable(node.name),
        "state": state or ("cordoned" if node.spec.unschedulable else None),
        "policy": policy,
        "labels": [labels.setdefault(f"{key}={value}", len(labels)) for key, value in node.labels.items()],
        "totals": _resources(occupancy.totals),
        "zones": [[numa_id, _resources(resources)] for numa_id, resources in occupancy.zones.items()],
        "planned": [printable(_placed_text(each)) for each in occupancy.planned],
        "running": list(map(printable, occupancy.gpu_pods)),
    }


def _resources(resources: dict[str, ResourceOccupancy]) -> list[tuple[str, ResourceOccupancy]]:
    return [(printable(name), occupancy) for name, occupancy in resources.items()]


def _placed_text(placement: Placement) -> str:
    numa = phrases.numa_text(placement.numa)
    doubt = "" if placement.certainty == "exact" else placement.certainty
    details = ", ".join(filter(None, [numa and f"NUMA {numa}", phrases.devices_text(placement), doubt]))
    return placement.pod.key + (f" ({details})" if details else "")


def _entry(title: str, aside: str = "", lines: list[str] | None = None, pods: list[Placement] | None = None) -> Data:
    """A search finds an entry by the names of its `pods` too."""
    return {
        "title": printable(title),
        "aside": printable(aside),
        "lines": [printable(each) for each in lines or () if each],
        "pods": " ".join(each.pod.key for each in pods or ()),
    }


def _ordered(option: ScaleUpOption) -> Data:
    cost = "" if option.hourly_cost is None else f"{phrases.price(option.hourly_cost)} an hour"
    return _entry(f"{len(option.nodes):,} x {option.group}", cost, list(map(line_text, option.offerings)))


def _sections(plan: Plan, cluster: Cluster) -> list[tuple[str, str, list[Data]]]:
    workloads = digest.by_workload(plan.placements, cluster)
    placed = [(name, done) for name, pods in workloads.items() if (done := [each for each in pods if each.node])]
    totals = cost_lines(plan.cost)
    moves = [move for each in plan.repackings or () for move in each.moves]
    evictions = [
        *(
            _entry(pod.key, pod.spec.node_name or each.node or "", [f"Preempted for {each.pod.key}"])
            for each in plan.placements
            for pod in each.victims
        ),
        *(_entry(each.placement.pod.key, each.origin, [f"Moved to {each.placement.node}"]) for each in moves),
    ]
    removable = [
        _entry(each.node, phrases.price(each.hourly_cost), [f"{counted(len(each.moves), 'pod')} to move"])
        for each in plan.scale_down_candidates or ()
        if not each.holds
    ]
    replacements = [
        _entry(
            ", ".join(each.remove),
            f"saves {phrases.price(each.hourly_saving)} an hour",
            [f"Add to {option.group}: {line_text(line)}" for option in each.add for line in option.offerings]
            + [f"{counted(len(each.moves), 'pod')} to move"],
        )
        for each in plan.replacements or ()
    ]
    return [
        ("Pods that wait", "bad", [_waiting(name, pods, plan) for name, pods in digest.failures(workloads).items()]),
        ("Not judged", "doubt", [_entry("", lines=[text]) for text, colour in not_judged.lines(cluster) if colour]),
        ("Nodes to add", "plan", list(map(_ordered, plan.scale_up))),
        ("Nodes that are asked for already", "", list(map(_ordered, plan.cost.awaited if plan.cost else ()))),
        ("Cost of the cluster", "", [_entry("", lines=totals)] if totals else []),
        ("Rollouts", "", [_entry("", lines=[digest.rollout_text(each)]) for each in plan.rollouts]),
        ("Pods placed", "", [_placed(name, pods) for name, pods in placed]),
        ("Pods evicted", "doubt", evictions),
        ("Nodes that can go", "", removable),
        ("Nodes that can be replaced", "", replacements),
        ("Warnings", "doubt", [_entry("", lines=[each]) for each in plan.warnings]),
    ]


def _waiting(name: str, pods: list[Placement], plan: Plan) -> Data:
    failure = pods[0].failure
    assert failure
    groups = plan.group_reasons.get(pods[0].pod.key, {})
    lines = [
        failure.message,
        *map(phrases.obstacle_text, failure.obstacles),
        *map(phrases.advice_text, failure.advice),
        *(digest.group_text(group, why) for group, why in groups.items()),
        *digest.other_reasons(pods),
    ]
    return _entry(name, counted(len(pods), "pod"), lines, pods)


def _placed(name: str, pods: list[Placement]) -> Data:
    lines = [f"On {phrases.tally(each.node or '' for each in pods)}"]
    if cause := digest.scale_up_cause(pods):
        lines += [f"Needs a new node. {phrases.obstacle_text(each)}" for each in cause.obstacles[:1]]
    certainty = phrases.certainty_cell(each.certainty for each in pods).text
    return _entry(name, f"{counted(len(pods), 'pod')}, {certainty}", lines, pods)
