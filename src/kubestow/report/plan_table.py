"""A plan as text, grouped by workload."""

from kubestow.api.cluster import Cluster
from kubestow.api.text import counted, some
from kubestow.engine.plan.plan import Plan
from kubestow.engine.scheduling.placer import Placement
from kubestow.report import digest, phrases
from kubestow.report.order import cost_lines, show_order
from kubestow.report.scale_down import show_moves, show_scale_down
from kubestow.report.table import Cell, Coloured, TextPage

_MOST_GROUPS = 8
_NOTABLE_GAP = 0.01


def show_plan(page: TextPage, plan: Plan, cluster: Cluster, *, wide: bool) -> None:
    pods, by_pod = plan.placements, wide and not page.interactive
    shown = {each.pod.key: [each] for each in pods} if by_pod else digest.by_workload(pods, cluster)
    rows = [_row(name, placements, plan) for name, placements in list(shown.items())[: phrases.most_rows(wide)]]
    page.table(["POD" if by_pod else "WORKLOAD", "PLACED", "NODES", "NUMA", "DEVICES", "CERTAINTY"], rows)
    phrases.note_cut(page, len(shown), "workload", wide)
    _show_queues(page, plan, wide)
    _show_gangs(page, plan, wide)
    _show_rollouts(page, plan)
    _show_preemptions(page, plan, wide)
    for each in plan.repackings or ():
        page.heading(f"Repack {each.placement.node} for {each.placement.pod.key}, instead of adding a node")
        show_moves(page, each.moves, wide)
    if plan.cost and plan.cost.awaited:
        page.heading("Nodes that are asked for already")
        show_order(page, plan.cost.awaited)
    _show_scale_up(page, plan, cluster)
    _show_failures(page, plan, cluster, wide)
    if plan.scale_down_candidates is not None:
        replaced = {name for each in plan.replacements or () for name in each.remove}
        show_scale_down(page, [each for each in plan.scale_down_candidates if each.node not in replaced], wide=wide)
    _show_replacements(page, plan, wide)
    _show_cost(page, plan)
    page.conclusion(digest.summary(plan), "red" if any(each.failure for each in plan.placements) else "green")
    if cluster.applied is not None:
        page.line(digest.verdict_on_files(plan, cluster))


def _row(name: str, placements: list[Placement], plan: Plan) -> list[Cell]:
    placed = [each for each in placements if each.node]
    return [
        name,
        Coloured(f"{len(placed)}/{len(placements)}", None if len(placed) == len(placements) else "red"),
        phrases.tally(f"{each.node}{' (starting)' if each.node in plan.upcoming else ''}" for each in placed) or "-",
        phrases.tally(phrases.numa_text(each.numa) for each in placed),
        phrases.tally(map(phrases.devices_text, placed), 2),
        phrases.certainty_cell(each.certainty for each in placements),
    ]


def _show_queues(page: TextPage, plan: Plan, wide: bool) -> None:
    if not (queued := [each for each in plan.workloads if each.queue]):
        return
    page.heading("Kueue")
    verdicts: dict[bool | None, Cell] = {True: "yes", False: Coloured("no", "red"), None: Coloured("unknown", "yellow")}
    rows: list[list[Cell]] = [
        [
            f"{each.kind} {each.key}",
            each.queue,
            Coloured("in part", "red") if each.admitted is False and each.flavors else verdicts[each.admitted],
            ", ".join(dict.fromkeys(name for own in each.flavors.values() for name in own.values())) or "-",
        ]
        for each in queued[: phrases.most_rows(wide)]
    ]
    page.table(["WORKLOAD", "QUEUE", "ADMITTED", "FLAVORS"], rows, indent=2)
    phrases.note_cut(page, len(queued), "workload", wide)


def _show_gangs(page: TextPage, plan: Plan, wide: bool) -> None:
    if not (gangs := [each for each in plan.workloads if each.gang]):
        return
    page.heading("Gangs")
    rows: list[list[Cell]] = [
        [
            f"{each.kind} {each.key}",
            Coloured(f"{each.placed}/{len(each.placements)}", "red" if each.message else None),
            "; ".join(f"{level}: {some(domains)}" for level, domains in each.domains.items() if domains) or "-",
        ]
        for each in gangs[: phrases.most_rows(wide)]
    ]
    page.table(["WORKLOAD", "PLACED", "DOMAINS"], rows, indent=2)
    phrases.note_cut(page, len(gangs), "gang", wide)


def _show_rollouts(page: TextPage, plan: Plan) -> None:
    if plan.rollouts:
        page.heading("Rollouts")
    for each in plan.rollouts:
        page.line(digest.rollout_text(each), indent=2, colour=None if each.complete else "red")


def _show_preemptions(page: TextPage, plan: Plan, wide: bool) -> None:
    if preemptors := [each for each in plan.placements if each.victims]:
        page.heading("Preempted", "yellow")
        rows = [
            [victim.key, str(victim.priority), victim.spec.node_name or each.node or "", each.pod.key]
            for each in preemptors
            for victim in each.victims
        ]
        page.table(["VICTIM", "PRIORITY", "NODE", "FOR"], rows[: phrases.most_rows(wide)], indent=2)
        phrases.note_cut(page, len(rows), "victim", wide)
        for budget in plan.broken_budgets:
            page.line(str(budget), indent=2, colour="red")


def _show_scale_up(page: TextPage, plan: Plan, cluster: Cluster) -> None:
    if not plan.scale_up:
        return
    causes = digest.scale_up_causes(plan.placements, cluster)
    for name, cause in list(causes.items())[:_MOST_GROUPS]:
        if cause.obstacles:
            page.heading(f"{name} needs new nodes", "yellow")
            page.line(cause.message, indent=2)
            phrases.list_obstacles(page, cause.obstacles[:2])
            phrases.list_advice(page, cause.advice[:1])
    aim = {"cost": "least cost", "waste": "least waste", "priority": "group priority"}[plan.objective or "waste"]
    page.heading(f"Nodes to add, by {aim}")
    show_order(page, plan.scale_up)
    if plan.gap and plan.gap >= _NOTABLE_GAP:
        least = f"{phrases.price(plan.lower_bound)} an hour"
        page.line(f"That is {plan.gap:.0%} above the lower bound of {least}, for pods packed perfectly", indent=2)


def _show_replacements(page: TextPage, plan: Plan, wide: bool) -> None:
    if not plan.replacements:
        if plan.replacements is not None:
            page.heading("No cheaper replacement was found")
        return
    count, saving = (
        sum(len(each.remove) for each in plan.replacements),
        sum(each.hourly_saving for each in plan.replacements),
    )
    page.heading(f"{counted(count, 'node')} can be replaced, saving {phrases.price(saving)} an hour", "green")
    rows: list[list[Cell]] = [
        [
            ", ".join(each.remove) if wide else some(each.remove),
            phrases.tally(option.group for option in each.add for _ in option.nodes) or "no new node",
            phrases.price(each.hourly_saving),
            str(len(each.moves)),
        ]
        for each in plan.replacements[: phrases.most_rows(wide)]
    ]
    page.table(["REMOVE", "ADD", "SAVING/HOUR", "PODS TO MOVE"], rows, indent=2)
    phrases.note_cut(page, len(plan.replacements), "replacement", wide)
    if plan.replacement_order:
        page.heading("Nodes to add before those are drained")
        show_order(page, plan.replacement_order)
    if moves := [move for each in plan.replacements for move in each.moves]:
        page.heading("Where the pods of the replaced nodes would land")
        show_moves(page, moves, wide)


def _show_cost(page: TextPage, plan: Plan) -> None:
    if plan.cost and (plan.cost.awaited or plan.cost.before != plan.cost.after) and (lines := cost_lines(plan.cost)):
        page.heading("Cost of the cluster")
        for line in lines:
            page.line(line, indent=2)


def _show_failures(page: TextPage, plan: Plan, cluster: Cluster, wide: bool) -> None:
    failing = digest.failures(plan.placements, cluster)
    for name, failed in list(failing.items())[: phrases.most_rows(wide)]:
        failure = failed[0].failure
        assert failure
        page.heading(f"{name}: no place for {counted(len(failed), 'pod')}", "red")
        page.line(failure.message, indent=2)
        if failure.diagnosed_later:
            page.line("Once the plan's other pods are placed:", indent=2)
        phrases.list_obstacles(page, failure.obstacles)
        phrases.list_advice(page, failure.advice)
        reasons = plan.group_reasons.get(failed[0].pod.key, {})
        for group, why in list(reasons.items())[: None if wide else _MOST_GROUPS]:
            page.line(digest.group_text(group, why), indent=2)
        if not wide and len(reasons) > _MOST_GROUPS:
            page.line(f"Nor would {some(list(reasons)[_MOST_GROUPS:])} help", indent=2)
        for line in digest.other_reasons(failed):
            page.line(line, indent=2)
    phrases.note_cut(page, len(failing), "workload", wide)
