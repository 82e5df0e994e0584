"""Options shared by `scheduler` and `extender`."""

import os
from typing import TYPE_CHECKING, Any

import click

from kubestow.cli.options import strategy_option, with_options

if TYPE_CHECKING:
    from kubestow.live.node_topology import TopologyRules
    from kubestow.scheduler.config import SchedulerFlags

_RULE = click.Choice(["wait", "allow"])

binding_options = with_options(
    click.option("--scheduler-config", metavar="FILE", help="A KubeSchedulerConfiguration, for its profiles."),
    click.option("--feature-gates", default="", metavar="NAME=true,...", help="As given to kube-scheduler."),
    strategy_option,
    click.option(
        "--numa-scoring",
        type=click.Choice(["fewest", "least-allocated", "most-allocated", "balanced", "none"]),
        help="How to rank nodes by the NUMA nodes that a pod would get.  [default: fewest]",
    ),
    click.option(
        "--report-timeout",
        type=click.IntRange(min=1),
        default=90,
        show_default=True,
        metavar="SECONDS",
        help="How long a topology exporter may take to report a change.",
    ),
    click.option(
        "--missing-topology",
        type=_RULE,
        default="allow",
        show_default=True,
        help="Pinned pods, on a node without a usable report.",
    ),
    click.option(
        "--stale-topology",
        type=_RULE,
        default="wait",
        show_default=True,
        help="Pinned pods, on a node whose report has fallen behind.",
    ),
    click.option(
        "--uncertain",
        type=_RULE,
        default="wait",
        show_default=True,
        help="Pods whose admission is likely, but not certain even by an up-to-date report.",
    ),
)


def read_binding_options(values: dict[str, Any]) -> "tuple[SchedulerFlags, TopologyRules]":
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the engine multiplies no matrices
    from kubestow.live.node_topology import TopologyRules
    from kubestow.scheduler.config import SchedulerFlags

    allowed = [values[name] == "allow" for name in ("missing_topology", "stale_topology", "uncertain")]
    choices = SchedulerFlags(
        values["scheduler_config"], values["feature_gates"], values["numa_scoring"], values["strategy"]
    )
    return choices, TopologyRules(values["report_timeout"], *allowed)
