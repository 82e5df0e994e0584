"""`kubestow drain`."""

from typing import Any

import click

from kubestow.cli.planner_options import Question, question_options
from kubestow.cli.scaling_options import eviction_options


@click.command()
@click.option("--node", "nodes", required=True, multiple=True, metavar="NAME", help="Repeatable, or comma-separated.")
@question_options
@eviction_options
def drain(nodes: tuple[str, ...], **values: Any) -> None:
    """Check whether all pods of some nodes could move elsewhere.

    Changes nothing. Exits with 1 if a pod may not be evicted or has nowhere to go.
    """
    question = Question.of(values)
    answer = question.planner().drain(*(name for each in nodes for name in each.split(",")))
    from kubestow.report.documents import drain_document
    from kubestow.report.scale_down import show_departures

    question.answer(
        lambda: drain_document(answer.result, answer.warnings),
        lambda page: show_departures(page, answer.result, wide=question.wide),
        answer.warnings,
    )
    certainties = (move.placement.certainty for each in answer.result for move in each.moves)
    question.conclude(not any(each.holds for each in answer.result), certainties)
