"""`kubestow capacity`."""

from typing import Any

import click

from kubestow.cli.planner_options import Question, question_options
from kubestow.cli.progress import progress_bar


@click.command()
@click.option("--pod", required=True, metavar="NS/NAME", help="The pod to copy, or a workload.")
@question_options
def capacity(pod: str, **values: Any) -> None:
    """Count how many more copies of a pod fit, and what runs out first.

    Only running pods take up room. Exits with 1 if no copy fits.
    """
    question = Question.of(values)
    planner = question.planner()
    from kubestow.report.documents import capacity_document
    from kubestow.report.pod_tables import show_capacity

    with progress_bar("Placing") as progress:
        answer = planner.capacity(question.pod_key(pod), progress=progress)
    question.answer(
        lambda: capacity_document(answer.result, answer.warnings),
        lambda page: show_capacity(page, answer.result, wide=question.wide),
        answer.warnings,
    )
    question.conclude(bool(answer.result.copies), [answer.result.certainty])
