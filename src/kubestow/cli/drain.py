"""`kubestow drain`."""

from typing import TYPE_CHECKING, Any

import click

from kubestow.cli.flags import boolean_flag
from kubestow.cli.planner_options import PlannerFlags, planner_options_with
from kubestow.cli.progress import progress_bar
from kubestow.cli.scaling_options import eviction_options, limit_options, scale_up_options

if TYPE_CHECKING:
    from kubestow.engine.scaling.down.drain_simulation import Move
    from kubestow.questions import Questions


@click.command()
@click.option("--node", "nodes", multiple=True, metavar="NAME", help="Repeatable, or comma-separated.")
@click.option("-l", "--selector", metavar="SELECTOR", help="Nodes by label, as in kubectl.")
@boolean_flag("--outage", help="Lose the nodes at once. With -l KEY, try each of that label's values in turn.")
@boolean_flag("--waves", help="Drain the nodes, by default all, in turns. They come back empty.")
@planner_options_with("html")
@eviction_options
@scale_up_options
@limit_options
def drain(nodes: tuple[str, ...], selector: str | None, outage: bool, waves: bool, **values: Any) -> None:
    """Check whether all pods of some nodes could move elsewhere.

    Changes nothing. Exits with 1 if a pod may not be evicted or fits no other node.

    In an outage no eviction rule holds, pods may preempt, and node groups outside the failed domain may grow. Waves
    keep every PodDisruptionBudget.
    """
    if outage and waves:
        raise click.UsageError("give only one of --outage and --waves")
    if not (nodes or selector is not None or waves):
        raise click.UsageError("name the nodes with --node or -l")
    names = [name for each in nodes for name in each.split(",")]
    (_outage if outage else _waves if waves else _drain)(PlannerFlags.of(values), names, selector)


def _drain(flags: PlannerFlags, names: list[str], selector: str | None) -> None:
    planner = flags.planner()
    from kubestow.engine.plan.node_selection import select_nodes
    from kubestow.report.documents import drain_document
    from kubestow.report.scale_down import show_scale_down

    answer = planner.drain(*select_nodes(planner.cluster.nodes, names, selector))
    flags.print_result(
        lambda: drain_document(answer.result, answer.warnings),
        lambda page: show_scale_down(page, answer.result, wide=flags.wide),
        answer.warnings,
    )
    moves = [move for each in answer.result for move in each.moves]
    _draw(flags, planner, {each.node: "must stay" if each.holds else "drained" for each in answer.result}, moves)
    flags.exit(not any(each.holds for each in answer.result), (each.placement.certainty for each in moves))


def _outage(flags: PlannerFlags, names: list[str], selector: str | None) -> None:
    planner = flags.planner()
    from kubestow.report.outage import outage_document, show_outages

    with progress_bar("Simulating", unit="outages") as progress:
        answer = planner.outage(*names, selector=selector, progress=progress)
    flags.print_result(
        lambda: outage_document(answer.result, answer.warnings),
        lambda page: show_outages(page, answer.result, flags.cluster, wide=flags.wide),
        answer.warnings,
    )
    for worst in answer.result[:1]:
        _draw(flags, planner, dict.fromkeys(worst.nodes, "lost"), worst.moves)
    certainties = (each.certainty for outage in answer.result for each in outage.plan.placements)
    flags.exit(not any(each.short for each in answer.result), certainties)


def _waves(flags: PlannerFlags, names: list[str], selector: str | None) -> None:
    planner = flags.planner()
    from kubestow.report.waves import show_waves, waves_document

    with progress_bar("Draining", None if names or selector else len(planner.cluster.nodes), "nodes") as progress:
        answer = planner.waves(*names, selector=selector, progress=progress)
    flags.print_result(
        lambda: waves_document(answer.result, answer.warnings),
        lambda page: show_waves(page, answer.result, wide=flags.wide),
        answer.warnings,
    )
    waves = answer.result.waves
    moves = [move for each in waves for move in each.moves]
    _draw(flags, planner, {name: f"wave {n}" for n, each in enumerate(waves, 1) for name in each.nodes}, moves)
    flags.exit(not answer.result.blocked, (each.placement.certainty for each in moves))


def _draw(flags: PlannerFlags, planner: "Questions", states: dict[str, str], moves: "list[Move]") -> None:
    if flags.web_page:
        from kubestow.report.web.today import draw_today

        draw_today(flags.web_page, planner.occupancy(), states, moves)
