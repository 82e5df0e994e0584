"""`kubestow explain`."""

from typing import Any

import click

from kubestow.cli.planner_options import PlannerFlags, planner_options
from kubestow.cli.progress import progress_bar


@click.command()
@click.option(
    "--pod", "pods", multiple=True, metavar="NS/NAME", help="A pod or workload, or KIND/NAME.  [default: all pending]"
)
@planner_options
def explain(pods: tuple[str, ...], **values: Any) -> None:
    """Show which nodes are feasible for a pod, why the others reject it, and what would help.

    Each pod is evaluated alone, against the unchanged cluster. Exits with 1 if some pod fits no node, or its
    gang does not start. A workload stands for one pod of each shape.

    Of a pod that a kubelet has rejected, it also shows the reason and that node's numbers. Without --pod, it lists
    such pods.
    """
    flags = PlannerFlags.of(values)
    planner = flags.planner()
    from kubestow.report.documents import explain_document
    from kubestow.report.pod_tables import show_explanations

    with progress_bar("Filtering", len(pods or planner.cluster.pending)) as progress:
        answer = planner.explain(*map(flags.pod_key, pods), namespace=flags.namespace or "default", progress=progress)
    rejected = [] if pods else planner.rejected_pods()
    flags.print_result(
        lambda: explain_document(answer.result, answer.warnings, rejected),
        lambda page: show_explanations(page, answer.result, rejected, wide=flags.wide),
        answer.warnings,
    )
    flags.exit(all(each.best for each in answer.result), (each.certainty for each in answer.result))
