"""`kubestow capacity`."""

from typing import Any

import click

from kubestow.cli.planner_options import PlannerFlags, planner_options
from kubestow.cli.progress import progress_bar


@click.command()
@click.option("--pod", required=True, metavar="NS/NAME", help="The pod or workload to copy, or KIND/NAME.")
@planner_options
def capacity(pod: str, **values: Any) -> None:
    """Count how many more copies of a pod or a job fit, and what runs out first.

    A gang or an operator's job counts only if all its pods fit. Pending pods are ignored. Exits with 1 if no copy fits.
    """
    flags = PlannerFlags.of(values)
    planner = flags.planner()
    from kubestow.report.documents import capacity_document
    from kubestow.report.pod_tables import show_capacity

    with progress_bar("Placing") as progress:
        answer = planner.capacity(flags.pod_key(pod), namespace=flags.namespace or "default", progress=progress)
    flags.print_result(
        lambda: capacity_document(answer.result, answer.warnings),
        lambda page: show_capacity(page, answer.result, wide=flags.wide),
        answer.warnings,
    )
    flags.exit(bool(answer.result.copies), [answer.result.certainty])
