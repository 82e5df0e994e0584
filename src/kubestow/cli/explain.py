"""`kubestow explain`."""

from typing import Any

import click

from kubestow.cli.planner_options import Question, question_options
from kubestow.cli.progress import progress_bar


@click.command()
@click.option("--pod", "pods", multiple=True, metavar="NS/NAME", help="A pod or workload.  [default: all pending pods]")
@question_options
def explain(pods: tuple[str, ...], **values: Any) -> None:
    """Show which nodes take a pod, why the others reject, and what would help.

    Each pod is judged alone, against the unchanged cluster. Exits with 1 if some pod fits no node.
    """
    question = Question.of(values)
    planner = question.planner()
    from kubestow.report.documents import explain_document
    from kubestow.report.pod_tables import show_explanations

    with progress_bar("Judging", len(pods or planner.cluster.pending)) as progress:
        answer = planner.explain(*map(question.pod_key, pods), progress=progress)
    question.answer(
        lambda: explain_document(answer.result, answer.warnings),
        lambda page: show_explanations(page, answer.result, wide=question.wide),
        answer.warnings,
    )
    question.conclude(all(each.feasible for each in answer.result), (each.certainty for each in answer.result))
