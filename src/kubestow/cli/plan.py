"""`kubestow plan`."""

from typing import TYPE_CHECKING, Any

import click

from kubestow.cli import gate
from kubestow.cli.flags import boolean_flag
from kubestow.cli.planner_options import PlannerFlags, planner_options_with
from kubestow.cli.progress import progress_bar
from kubestow.cli.scaling_options import eviction_options, limit_options, scale_down_options, scale_up_options

if TYPE_CHECKING:
    from kubestow.report.table import TextPage


@click.command()
@planner_options_with("html")
@boolean_flag("--repack", help="Before adding nodes, move pods off fragmented NUMA nodes.")
@boolean_flag("--scale-down", help="Also find the nodes that can be removed.")
@boolean_flag("--consolidate", help="As --scale-down, and also replace nodes by cheaper ones.")
@boolean_flag("--reschedule", help="Also place the running pods anew, and show the difference from today.")
@click.option(
    "--kubelet-set",
    multiple=True,
    metavar="NAME=VALUE",
    help="Override a KubeletConfiguration field, such as topologyManagerPolicy. Repeatable.",
)
@click.option("-l", "--selector", metavar="SELECTOR", help="The nodes that --kubelet-set is for.  [default: all]")
@gate.gate_options
@scale_up_options
@limit_options
@scale_down_options
@eviction_options
def plan(
    repack: bool,
    scale_down: bool,
    consolidate: bool,
    reschedule: bool,
    kubelet_set: tuple[str, ...],
    selector: str | None,
    max_hourly_cost: float | None,
    **values: Any,
) -> None:
    """Show where each pending or new pod goes, and which nodes to add.

    A PATH is a file or folder of Kubernetes objects, cluster state and new workloads mixed; - is standard input.
    Without a PATH the live cluster is read. Exits with 1 if some pod is unschedulable, and 3 if the cluster cannot be
    reached.

    A verdict is unverified if the pod has pinned CPUs, huge pages or devices and its node's NUMA topology or kubelet
    policy is unknown, so the kubelet may still reject it. To verify it, run `kubestow agent` or another topology
    exporter and add `kubectl get noderesourcetopologies -o json` to the input, or give a NodeGroup a topology.
    """
    values["replace_full_nodes"] = values["utilization_threshold"] is values["gpu_utilization_threshold"] is None
    if selector is not None and not kubelet_set:
        raise click.UsageError("-l chooses the nodes for --kubelet-set; to move some nodes' pods, use drain -l")
    flags = PlannerFlags.of(values)
    today = flags.planner()
    from kubestow.report.documents import plan_document

    planner, rejected = today.what_if(kubelet_set, selector, reschedule=reschedule)
    flags.cluster = planner.cluster
    with progress_bar("Placing", len(planner.cluster.pending)) as progress:
        result = planner.plan(
            repack=repack,
            scale_down=scale_down,
            consolidate=consolidate,
            nodes=reschedule or flags.output == "html",
            progress=progress,
        )
    planner.cluster.ignored += result.ignored
    if flags.web_page:
        from kubestow.report.web.plan import draw_plan

        draw_plan(flags.web_page, result, planner.cluster)
    if reschedule:
        from kubestow.engine.plan.rescheduling import difference
        from kubestow.report.rescheduling import show_rescheduling, with_difference

        change = difference(today.cluster, today.plan(nodes=True), result, rejected)
        flags.print_result(
            lambda: with_difference(plan_document(result), change),
            lambda page: show_rescheduling(page, result, planner.cluster, change, wide=flags.wide),
            result.warnings,
        )
    else:

        def show(page: "TextPage") -> None:
            from kubestow.report.plan_table import show_plan

            show_plan(page, result, planner.cluster, wide=flags.wide)

        flags.print_result(lambda: plan_document(result), show, result.warnings)
    own = gate.own_placements(result, planner.cluster)
    flags.exit(
        all(each.node for each in own),
        (each.certainty for each in own),
        gate.plan_findings(result, planner.cluster, own),
        gate.cost_failure(result, max_hourly_cost),
    )
