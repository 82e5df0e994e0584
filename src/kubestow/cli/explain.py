"""`kubestow explain`."""

from typing import TYPE_CHECKING, Any

import click

from kubestow.cli.planner_options import PlannerFlags, planner_options
from kubestow.cli.progress import progress_bar

if TYPE_CHECKING:
    from kubestow.engine.scheduling.explain import Explanation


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
    from kubestow.api.pod_traits import replacement_pod
    from kubestow.report.documents import explain_document
    from kubestow.report.pod_tables import show_explanations

    chosen = planner.pods_to_explain(map(flags.pod_key, pods), flags.namespace or "default")
    rejected = [] if pods else planner.rejected_pods()
    verdicts = set()

    def noted(explanation: "Explanation") -> "Explanation":
        verdicts.add((bool(explanation.best), explanation.certainty))
        return explanation

    with progress_bar("Filtering", len(chosen)) as progress:
        answer = planner.explain_each(chosen, progress)
        explanations = map(noted, answer.result)
        judged = [replacement_pod(pod) if pod.key in planner.cluster.bound else pod for pod in chosen]
        flags.print_result(
            lambda: explain_document(explanations, answer.warnings, rejected),
            lambda page: show_explanations(page, judged, explanations, rejected, wide=flags.wide),
            answer.warnings,
        )
    flags.exit(all(fits for fits, _ in verdicts), (certainty for _, certainty in verdicts))
