"""Options shared by `scheduler` and `extender`."""

import os
from typing import TYPE_CHECKING, Any

import click

from kubestow.cli.flags import Seconds
from kubestow.cli.options import handle_options, with_options
from kubestow.cli.version_option import version_option

if TYPE_CHECKING:
    from kubestow.live.node_topology import TopologyRules
    from kubestow.scheduler.config import SchedulerFlags

_RULE = click.Choice(["wait", "allow"])

binding_options = with_options(
    version_option,
    handle_options,
    click.option(
        "--numa-scoring",
        type=click.Choice(["fewest", "least-allocated", "most-allocated", "balanced", "none"]),
        help="How to rank nodes by the NUMA nodes that a pod would get.  [default: fewest]",
    ),
    click.option(
        "--report-timeout",
        type=Seconds(),
        default="90s",
        show_default=True,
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
    flags = SchedulerFlags(
        values["scheduler_config"] or None,
        values["feature_gates"],
        values["numa_scoring"],
        values["strategy"],
        values["kubernetes_version"],
    )
    return flags, TopologyRules(values["report_timeout"], *allowed)
