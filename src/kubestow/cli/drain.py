"""`kubestow drain`."""

from typing import Any

import click

from kubestow.cli.planner_options import PlannerFlags, planner_options
from kubestow.cli.scaling_options import eviction_options


@click.command()
@click.option("--node", "nodes", required=True, multiple=True, metavar="NAME", help="Repeatable, or comma-separated.")
@planner_options
@eviction_options
def drain(nodes: tuple[str, ...], **values: Any) -> None:
    """Check whether all pods of some nodes could move elsewhere.

    Changes nothing. Exits with 1 if a pod may not be evicted or fits no other node.
    """
    flags = PlannerFlags.of(values)
    answer = flags.planner().drain(*(name for each in nodes for name in each.split(",")))
    from kubestow.report.documents import drain_document
    from kubestow.report.scale_down import show_scale_down

    flags.print_result(
        lambda: drain_document(answer.result, answer.warnings),
        lambda page: show_scale_down(page, answer.result, wide=flags.wide),
        answer.warnings,
    )
    certainties = (move.placement.certainty for each in answer.result for move in each.moves)
    flags.exit(not any(each.holds for each in answer.result), certainties)
