"""`kubestow autoscaler`."""

import dataclasses
import gc
import os
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

import click

from kubestow.cli.flags import Duration, Seconds, boolean_flag
from kubestow.cli.options import Decorator, handle_options, with_options
from kubestow.cli.scaling_options import (
    eviction_options,
    limit_options,
    scale_down_options,
    scale_up_options,
)
from kubestow.cli.serving import login_options, serving_options
from kubestow.cli.version_option import version_option


def _time(flag: str, name: str, default: str, text: str) -> Decorator:
    return click.option(flag, name, type=Duration(), help=f"{text}  [default: {default}]")


def _count(flag: str, name: str, default: int, text: str, least: int = 1) -> Decorator:
    return click.option(flag, name, type=click.IntRange(least), metavar="N", help=f"{text}  [default: {default}]")


_provider_options = with_options(
    click.option(
        "--cloud-provider", required=True, metavar="NAME", help="aws, clusterapi, externalgrpc, or a plug-in."
    ),
    click.option(
        "--cloud-config", metavar="FILE", help="externalgrpc: its settings. clusterapi: the management kubeconfig."
    ),
    click.option(
        "--node-group-auto-discovery",
        "discovery",
        multiple=True,
        metavar="FILTER",
        help="Such as asg:tag=KEY,KEY=VALUE or clusterapi:namespace=a,clusterName=b. Repeatable.",
    ),
    boolean_flag(
        "--clusterapi-cloud-config-authoritative",
        "cloud_config_authoritative",
        help="Without --cloud-config, the management cluster is the pod's own.",
    ),
    _time("--provider-settle-time", "settle_time", "90s", "How long an unanswered call may still take effect."),
)

_loop_options = with_options(
    _time("--scan-interval", "scan_interval", "10s", "The longest time between passes."),
    _time("--learn-after", "learn_after", "1m", "How long a node must be unchanged to be stored as the template."),
    _count("--ok-total-unready-count", "ok_unready", 3, "Unready nodes that are always tolerated.", 0),
    click.option(
        "--max-total-unready-percentage",
        "max_unready_percentage",
        type=click.FloatRange(0, 100),
        metavar="PERCENT",
        help="With more unready nodes, autoscaling halts.  [default: 45]",
    ),
    version_option,
    handle_options,
    click.option(
        "--cluster-autoscaler-namespace",
        "cluster_autoscaler_namespace",
        metavar="NAME",
        help="Where to look for a running Cluster Autoscaler.  [default: kube-system]",
    ),
    boolean_flag("--leader-elect", "elect", default=True, help="Act only while holding the Lease."),
    click.option(
        "-n", "--namespace", metavar="NAME", help="Where the Lease goes. Default: the pod's or the context's."
    ),
)

_scale_up_loop_options = with_options(
    _time("--new-pod-scale-up-delay", "pod_delay", "0s", "Younger pods trigger no scale-up."),
    _count("--max-nodes-per-scaleup", "max_nodes_per_scale_up", 1000, "The most nodes added to a group at once."),
    boolean_flag("--enforce-node-group-min-size", "enforce_min_size", help="Scale up a group below its minimum."),
    boolean_flag("--balance-similar-node-groups", "balance_similar_groups", help="Share a scale-up among like groups."),
    click.option(
        "--balancing-ignore-label",
        "balancing_ignored_labels",
        multiple=True,
        metavar="KEY",
        help="Similar groups may differ in this label. Repeatable.",
    ),
    click.option(
        "--balancing-label",
        "balancing_labels",
        multiple=True,
        metavar="KEY",
        help="Groups are similar if they agree on these labels, whatever else differs. Repeatable.",
    ),
    boolean_flag("--enable-provisioning-requests", "provisioning_requests", help="Serve ProvisioningRequests."),
    _time("--provisioning-request-booking-time", "booking_time", "10m", "How long unused room stays booked."),
    _time("--initial-node-group-backoff-duration", "first_back_off", "5m", "After a failed scale-up."),
    _time("--max-node-group-backoff-duration", "longest_back_off", "30m", "It doubles up to this."),
    _time("--node-group-backoff-reset-timeout", "back_off_reset", "3h", "Failures are forgotten after this."),
)

_scale_down_loop_options = with_options(
    boolean_flag("--scale-down-enabled", "scale_down", default=True, help="With false, no group's opt-in counts."),
    _time("--scale-down-unneeded-time", "unneeded_time", "10m", "How long a node must be unneeded."),
    _time("--scale-down-unready-time", "unready_time", "20m", "The same for an unready node."),
    _time("--scale-down-delay-after-delete", "delay_after_delete", "0s", "After a node is deleted."),
    _time("--scale-down-delay-after-failure", "delay_after_failure", "3m", "After a failed scale-down."),
    _time("--node-delete-delay-after-taint", "delay_after_taint", "5s", "For the scheduler to see the taint."),
    _time("--unremovable-node-recheck-timeout", "recheck_unremovable", "5m", "After its pods fit no other node."),
    _count("--max-scale-down-parallelism", "max_removals", 10, "Nodes removed at once."),
    _count("--max-drain-parallelism", "max_drains", 1, "Non-empty nodes drained at once."),
    _time("--max-pod-eviction-time", "max_eviction_time", "2m", "How long a rejected eviction is tried."),
    click.option(
        "--max-graceful-termination-sec",
        "max_grace_seconds",
        type=Seconds(),
        help="The longest termination grace period of an evicted pod.  [default: 600s]",
    ),
    _time("--repack-interval", "repack_interval", "10m", "The least time between repackings."),
)


@click.command()
@boolean_flag("--dry-run", "dry_run", help="Log and report each decision, and write nothing.")
@_provider_options
@_loop_options
@scale_up_options
@_scale_up_loop_options
@limit_options
@scale_down_options
@_scale_down_loop_options
@eviction_options
@login_options
@serving_options()
def autoscaler(**values: Any) -> None:
    """Add nodes for unschedulable pods, and remove unneeded nodes.

    Acts only on groups whose NodeGroup sets spec.scaleUp, and removes nodes only where it also sets spec.scaleDown.
    """
    if values["scan_interval"] is not None and values["scan_interval"] < timedelta(milliseconds=100):
        raise click.BadParameter("it must be at least 100ms", param_hint="--scan-interval")
    if values["balancing_labels"] and values["balancing_ignored_labels"]:
        raise click.UsageError("--balancing-label and --balancing-ignore-label cannot be used together")
    gc.set_threshold(200_000)  # each pass makes several objects for every pod, and few cycles
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from kubestow.autoscaler import main
    from kubestow.autoscaler.provider import GroupOptions, ProviderSettings, find_provider
    from kubestow.autoscaler.settings import AutoscalerSettings
    from kubestow.engine.scaling.options import ScalingOptions
    from kubestow.kube.service import serve
    from kubestow.scheduler.config import SchedulerFlags, simulation_handle

    def given(kind: Any) -> dict[str, Any]:
        return {each.name: values[each.name] for each in dataclasses.fields(kind) if values.get(each.name) is not None}

    flags = SchedulerFlags(
        values["scheduler_config"] or None,
        values["feature_gates"],
        strategy=values["strategy"],
        kubernetes_version=values["kubernetes_version"],
    )
    defaults = GroupOptions(**given(GroupOptions))
    role = partial(
        main.run,
        connect=find_provider(values["cloud_provider"]),
        cloud=ProviderSettings(defaults=defaults, **given(ProviderSettings)),
        settings=AutoscalerSettings(defaults=defaults, **given(AutoscalerSettings)),
        options=ScalingOptions(now=datetime.now(UTC), **given(ScalingOptions)),
        handle=simulation_handle(flags),
        elect=values["elect"],
        namespace=values["namespace"],
    )
    serve(role, listen=values["listen"], log_level=values["log_level"])
