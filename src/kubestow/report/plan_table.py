"""A plan for people, grouped by workload."""

from collections import defaultdict
from typing import TYPE_CHECKING

from kubestow.api.cluster import Cluster
from kubestow.api.text import counted, some
from kubestow.engine.placing import Placement
from kubestow.engine.planning import Plan
from kubestow.engine.scaling.pods import likeness_of
from kubestow.report import phrases
from kubestow.report.departures import show_departures, show_moves
from kubestow.report.page import Cell, Page, Tinted

if TYPE_CHECKING:
    from kubestow.engine.rollouts import RolloutResult

_MOST_GROUPS = 8

Workloads = dict[str, list[Placement]]


def show_plan(page: Page, plan: Plan, cluster: Cluster, *, wide: bool) -> None:
    workloads = by_workload(plan.placements, cluster)
    shown = {each.pod.key: [each] for each in plan.placements} if wide else workloads
    rows = [_row(name, placements, plan) for name, placements in list(shown.items())[: phrases.most_rows(wide)]]
    page.table(["POD" if wide else "WORKLOAD", "PLACED", "NODES", "NUMA", "DEVICES", "CERTAINTY"], rows)
    phrases.note_cut(page, len(shown), "workload", wide)
    _show_rollouts(page, plan)
    _show_preemptions(page, plan, wide)
    for each in plan.repackings or ():
        page.heading(f"Repack {each.placement.node} for {each.placement.pod.key}, instead of adding a node")
        show_moves(page, each.moves, wide)
    _show_purchases(page, plan, workloads)
    _show_failures(page, plan, workloads, wide)
    if plan.departures is not None:
        show_departures(page, plan.departures, wide=wide)
    page.heading(summary(plan), "red" if any(each.failure for each in plan.placements) else "green")
    if cluster.applied is not None:
        page.line(verdict_on_files(plan, cluster))


def by_workload(placements: list[Placement], cluster: Cluster) -> Workloads:
    """Bare pods that are alike count as one workload."""
    groups: defaultdict[object, list[Placement]] = defaultdict(list)
    for each in placements:
        groups[cluster.workload_of(each.pod) if each.pod.metadata.controller else likeness_of(each.pod)].append(each)
    named = {}
    for members in groups.values():
        kind, key = cluster.workload_of(members[0].pod)
        named[f"{kind} {key}" + (f" and {len(members) - 1:,} alike" if kind == "Pod" and members[1:] else "")] = members
    return named


def _row(name: str, placements: list[Placement], plan: Plan) -> list[Cell]:
    placed = [each for each in placements if each.node]
    return [
        name,
        Tinted(f"{len(placed)}/{len(placements)}", None if len(placed) == len(placements) else "red"),
        phrases.tally(f"{each.node}{' (starting)' if each.node in plan.upcoming else ''}" for each in placed) or "-",
        phrases.tally(phrases.numa_text(each.numa) for each in placed),
        phrases.tally(map(phrases.devices_text, placed), 2),
        phrases.certainty_cell(each.certainty for each in placements),
    ]


def _show_rollouts(page: Page, plan: Plan) -> None:
    if plan.rollouts:
        page.heading("Rollouts")
    for each in plan.rollouts:
        page.line(rollout_text(each), indent=2, colour=None if each.complete else "red")


def rollout_text(result: "RolloutResult") -> str:
    rollout = result.rollout
    how = "Recreate" if rollout.recreate else f"maxSurge {rollout.max_surge}, maxUnavailable {rollout.max_unavailable}"
    if result.complete:
        outcome = f"replaces {counted(len(result.removed), 'old pod')} with {result.updated:,} new"
    else:
        outcome = (
            f"stalls at {result.updated:,} of {counted(len(rollout.new), 'new pod')}, "
            f"with {len(result.removed):,} of {counted(len(rollout.old), 'old pod')} deleted"
        )
    return f"{rollout.workload} ({how}) {outcome}"


def _show_preemptions(page: Page, plan: Plan, wide: bool) -> None:
    if preemptors := [each for each in plan.placements if each.victims]:
        page.heading("Preempted", "yellow")
        rows = [
            [victim.key, str(victim.priority), each.node or "", each.pod.key]
            for each in preemptors
            for victim in each.victims
        ]
        page.table(["VICTIM", "PRIORITY", "NODE", "FOR"], rows[: phrases.most_rows(wide)], indent=2)
        phrases.note_cut(page, len(rows), "victim", wide)


def _show_purchases(page: Page, plan: Plan, workloads: Workloads) -> None:
    if not plan.scale_up:
        return
    causes = {
        name: cause for name, each in workloads.items() if (cause := next(filter(None, (p.cause for p in each)), None))
    }
    for name, cause in list(causes.items())[:_MOST_GROUPS]:
        if cause.obstacles:
            page.heading(f"{name} needs new nodes", "yellow")
            page.line(cause.message, indent=2)
            phrases.list_obstacles(page, cause.obstacles[:2])
            phrases.list_advice(page, cause.advice[:1])
    aim = {"cost": "least cost", "waste": "least waste", "priority": "group priority"}[plan.objective or "waste"]
    page.heading(f"Nodes to add, by {aim}")
    rows = [
        [
            each.group,
            str(len(each.nodes)),
            ", ".join(f"{zone} (x{n})" for zone, n in each.zones.items()),
            phrases.price(each.hourly_cost),
        ]
        for each in plan.scale_up
    ]
    page.table(["GROUP", "NODES", "ZONES", "COST/HOUR"], rows, indent=2)


def _show_failures(page: Page, plan: Plan, workloads: Workloads, wide: bool) -> None:
    failing = {name: failed for name, each in workloads.items() if (failed := [p for p in each if p.failure])}
    for name, failed in list(failing.items())[: phrases.most_rows(wide)]:
        failure = failed[0].failure
        assert failure
        page.heading(f"{name}: no place for {counted(len(failed), 'pod')}", "red")
        page.line(failure.message, indent=2)
        phrases.list_obstacles(page, failure.obstacles)
        phrases.list_advice(page, failure.advice)
        reasons = plan.group_reasons.get(failed[0].pod.key, {})
        for group, why in list(reasons.items())[: None if wide else _MOST_GROUPS]:
            page.line(f"A new node of {group}: {'; '.join(why)}", indent=2)
        if not wide and len(reasons) > _MOST_GROUPS:
            page.line(f"Nor would {some(list(reasons)[_MOST_GROUPS:])} help", indent=2)
    phrases.note_cut(page, len(failing), "workload", wide)


def verdict_on_files(plan: Plan, cluster: Cluster) -> str:
    own = [each for each in plan.placements if cluster.is_applied(each.pod)]
    return f"Of the files' pods, {sum(1 for each in own if each.node):,} of {len(own):,} placed."


def summary(plan: Plan) -> str:
    if not plan.placements:
        return "No pods are waiting."
    placed = sum(1 for each in plan.placements if each.node)
    summary = f"{placed:,} of {counted(len(plan.placements), 'pod')} placed"
    if not plan.scale_up:
        return f"{summary}."
    costs = [each.hourly_cost for each in plan.scale_up]
    cost = "" if None in costs else f" at {phrases.price(sum(filter(None, costs)))} an hour"
    return f"{summary}, with {counted(sum(len(each.nodes) for each in plan.scale_up), 'new node')}{cost}."
