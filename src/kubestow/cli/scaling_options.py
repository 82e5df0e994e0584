"""The flags that set ScalingOptions, under Cluster Autoscaler's names where it has them."""

import re

import click

from kubestow.cli.flags import Duration, boolean_flag
from kubestow.cli.options import Decorator, with_options
from kubestow.engine.scaling.options import Range


def _range(context: click.Context, parameter: click.Parameter, text: str | None) -> Range | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"(\d{1,12}):(\d{1,12})", text)) or int(match[1]) > int(match[2]):
        raise click.BadParameter(f"{text!r} is not MIN:MAX, in whole numbers with MIN at most MAX")
    return Range(int(match[1]), int(match[2]))


def _gpu_ranges(context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> dict[str, Range | None]:
    if wrong := [text for text in texts if text.count(":") != 2]:
        raise click.BadParameter(f"{wrong[0]!r} is not TYPE:MIN:MAX")
    return {kind: _range(context, parameter, rest) for kind, _, rest in (text.partition(":") for text in texts)}


_FRACTION = click.FloatRange(0, 1)

limit_options = with_options(
    click.option(
        "--max-nodes-total",
        "max_nodes",
        type=click.IntRange(0),
        callback=lambda _, __, n: n or None,
        metavar="N",
        help="0 for no limit.",
    ),
    click.option("--cores-total", "cores", callback=_range, metavar="MIN:MAX"),
    click.option("--memory-total", "memory_gib", callback=_range, metavar="MIN:MAX", help="In GiB."),
    click.option(
        "--gpu-total",
        "gpus",
        multiple=True,
        callback=_gpu_ranges,
        metavar="TYPE:MIN:MAX",
        help="By the value of the nodes' GPU label; repeatable.",
    ),
)

scale_up_options = with_options(
    click.option(
        "--objective",
        type=click.Choice(["cost", "waste", "priority"]),
        help="How to choose between groups.  [default: priority if set, else cost, else waste]",
    ),
    click.option(
        "--max-node-provision-time",
        "provision_time",
        type=Duration(),
        help="How long a new node is waited for.  [default: 15m]",
    ),
    click.option(
        "--startup-taint",
        "--ignore-taint",
        "startup_taints",
        multiple=True,
        metavar="KEY",
        help="A starting node has it. Repeatable.",
    ),
    click.option("--status-taint", "status_taints", multiple=True, metavar="KEY", help="Templates leave it out."),
    click.option(
        "--expendable-pods-priority-cutoff",
        "expendable_below",
        type=int,
        metavar="N",
        help="Pods of lower priority trigger no scale-up and hold no node.  [default: -10]",
    ),
)

scale_down_options = with_options(
    click.option(
        "--scale-down-utilization-threshold",
        "utilization_threshold",
        type=_FRACTION,
        metavar="FRACTION",
        help="A node with higher utilization is not removed.  [default: 0.5]",
    ),
    click.option(
        "--scale-down-gpu-utilization-threshold",
        "gpu_utilization_threshold",
        type=_FRACTION,
        metavar="FRACTION",
        help="The same for a GPU node's GPUs.  [default: 0.5]",
    ),
    click.option(
        "--scale-down-delay-after-add",
        "delay_after_add",
        type=Duration(),
        help="A younger node is not removed.  [default: 10m]",
    ),
)


def _skip(what: str, name: str, pods: str) -> Decorator:
    text = f"Never drain a node with {pods}."
    return boolean_flag(f"--skip-nodes-with-{what}", name, default=True, separate_value=True, help=text)


eviction_options = with_options(
    boolean_flag("--allow-inexact", help="Move pods even if admission is uncertain or unverified."),
    _skip("system-pods", "skip_system_pods", "new kube-system pods that have no PodDisruptionBudget"),
    _skip("local-storage", "skip_local_storage", "pods that use hostPath or emptyDir volumes"),
    _skip("custom-controller-pods", "skip_custom_controllers", "pods of a custom controller"),
)
