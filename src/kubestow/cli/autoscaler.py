"""`kubestow autoscaler`."""

import dataclasses
import gc
import os
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

import click

from kubestow.cli.options import Decorator, strategy_option, with_options
from kubestow.cli.scaling_options import (
    duration,
    eviction_options,
    limit_options,
    scale_down_options,
    scale_up_options,
)
from kubestow.cli.serving import login_options, serving_options


def _time(flag: str, name: str, default: str, text: str) -> Decorator:
    return click.option(flag, name, callback=duration, metavar="DURATION", help=f"{text}  [default: {default}]")


def _count(flag: str, name: str, default: int, text: str, least: int = 1) -> Decorator:
    return click.option(flag, name, type=click.IntRange(least), metavar="N", help=f"{text}  [default: {default}]")


def _switch(flag: str, name: str, default: bool, text: str) -> Decorator:
    """As in Go: alone, or with =true or =false."""
    return click.option(
        flag, name, type=bool, is_flag=False, flag_value=True, default=default, show_default=True, help=text
    )


_provider_options = with_options(
    click.option("--cloud-provider", required=True, metavar="NAME", help="clusterapi, externalgrpc, or a plug-in."),
    click.option(
        "--cloud-config", metavar="FILE", help="externalgrpc: its settings. clusterapi: the management kubeconfig."
    ),
    click.option(
        "--node-group-auto-discovery",
        "discovery",
        multiple=True,
        metavar="FILTER",
        help="Such as clusterapi:namespace=a,clusterName=b. Repeatable.",
    ),
    _switch(
        "--clusterapi-cloud-config-authoritative",
        "cloud_config_authoritative",
        False,
        "Without --cloud-config, the management cluster is the pod's own.",
    ),
    _time("--provider-settle-time", "settle_time", "90s", "How long an unanswered call may still take effect."),
)

_loop_options = with_options(
    _time("--scan-interval", "scan_interval", "10s", "The longest time between passes."),
    _time("--learn-after", "learn_after", "1m", "How long a node must be unchanged to be stored as the template."),
    _count("--ok-total-unready-count", "ok_unready", 3, "So many unready nodes never halt it.", 0),
    click.option(
        "--max-total-unready-percentage",
        "max_unready_percentage",
        type=click.FloatRange(0, 100),
        metavar="PERCENT",
        help="More unready nodes halt it.  [default: 45]",
    ),
    click.option("--startup-taint", "startup_taints", multiple=True, metavar="KEY", help="Of a starting node."),
    click.option("--status-taint", "status_taints", multiple=True, metavar="KEY", help="One that new nodes lack."),
    click.option("--scheduler-config", metavar="FILE", help="The cluster's KubeSchedulerConfiguration."),
    click.option("--feature-gates", default="", metavar="NAME=true,...", help="As given to kube-scheduler."),
    strategy_option,
    click.option(
        "--cluster-autoscaler-namespace",
        "rival_namespace",
        metavar="NAME",
        help="Where to look for signs of one.  [default: kube-system]",
    ),
    _switch("--leader-elect", "elect", True, "Act only while holding the Lease."),
    click.option(
        "-n", "--namespace", metavar="NAME", help="Where the Lease goes. Default: the pod's or the context's."
    ),
)

_growth_options = with_options(
    _time("--new-pod-scale-up-delay", "pod_delay", "0s", "Buy nothing for younger pods."),
    _count("--max-nodes-per-scaleup", "max_nodes_per_scale_up", 1000, "In one group at once."),
    _switch("--enforce-node-group-min-size", "enforce_min_size", False, "Grow a group that is below its minimum."),
    _time("--initial-node-group-backoff-duration", "first_back_off", "5m", "After a group has failed."),
    _time("--max-node-group-backoff-duration", "longest_back_off", "30m", "It doubles up to this."),
    _time("--node-group-backoff-reset-timeout", "back_off_reset", "3h", "Failures are forgotten after this."),
)

_removal_options = with_options(
    _switch("--scale-down-enabled", "scale_down", True, "With false, no group's opt-in counts."),
    _time("--scale-down-unneeded-time", "unneeded_time", "10m", "How long a node must be unneeded."),
    _time("--scale-down-unready-time", "unready_time", "20m", "The same for an unready node."),
    _time("--scale-down-delay-after-delete", "delay_after_delete", "0s", "The pause after a deletion."),
    _time("--scale-down-delay-after-failure", "delay_after_failure", "3m", "The pause after a failed one."),
    _time("--node-delete-delay-after-taint", "delay_after_taint", "5s", "For the scheduler to see the taint."),
    _time("--unremovable-node-recheck-timeout", "recheck_unremovable", "5m", "When pods had nowhere to go."),
    _count("--max-scale-down-parallelism", "max_removals", 10, "Nodes removed at once."),
    _count("--max-drain-parallelism", "max_drains", 1, "Those of them with pods to move."),
    _time("--max-pod-eviction-time", "max_eviction_time", "2m", "How long a rejected eviction is tried."),
    _count("--max-graceful-termination-sec", "max_grace_seconds", 600, "The longest grace that a pod gets."),
    _time("--repack-interval", "repack_interval", "10m", "The least time between repackings."),
)


@click.command()
@_switch("--dry-run", "dry_run", False, "Log and report each decision, and write nothing.")
@_provider_options
@_loop_options
@scale_up_options
@_growth_options
@limit_options
@scale_down_options
@_removal_options
@eviction_options
@login_options
@serving_options()
def autoscaler(**values: Any) -> None:
    """Add nodes for pods that have no place, and remove those that are not needed.

    Acts only on groups whose NodeGroup sets spec.scaleUp, and removes nodes only where it also sets spec.scaleDown.
    """
    if values["scan_interval"] is not None and values["scan_interval"] < timedelta(milliseconds=100):
        raise click.BadParameter("it must be at least 100ms", param_hint="--scan-interval")
    gc.set_threshold(200_000)  # each pass makes several objects for every pod, and few cycles
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from kubestow.api.scheduler_config import parse_gates
    from kubestow.autoscaler import main
    from kubestow.autoscaler.provider import GroupOptions, ProviderSettings, find_provider
    from kubestow.autoscaler.settings import Settings
    from kubestow.engine.scaling.options import ScalingOptions
    from kubestow.engine.scheduling.handle import Handle
    from kubestow.kube.service import serve
    from kubestow.manifests.scheduler_config import load_scheduler_config

    def given(kind: Any) -> dict[str, Any]:
        return {each.name: values[each.name] for each in dataclasses.fields(kind) if values.get(each.name) is not None}

    config = load_scheduler_config(values["scheduler_config"]) if values["scheduler_config"] else None
    defaults = GroupOptions(**given(GroupOptions))
    role = partial(
        main.run,
        connect=find_provider(values["cloud_provider"]),
        cloud=ProviderSettings(defaults=defaults, **given(ProviderSettings)),
        settings=Settings(defaults=defaults, **given(Settings)),
        options=ScalingOptions(now=datetime.now(UTC), **given(ScalingOptions)),
        handle=Handle(config, gates=parse_gates(values["feature_gates"]), strategy=values["strategy"]),
        elect=values["elect"],
        namespace=values["namespace"],
    )
    serve(role, listen=values["listen"], log_level=values["log_level"])
