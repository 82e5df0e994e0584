"""Groups of options, and those that commands of several roles have."""

import re
from collections.abc import Callable

import click

Decorator = Callable[[Callable[..., None]], Callable[..., None]]


def with_options(*options: Decorator) -> Decorator:
    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _accelerators(context: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> None:
    from kubestow.api.gpus import set_accelerators

    names = [name for each in values for name in each.split(",")]
    for name in names:
        if not re.fullmatch(r"[-\w.*]+/[-\w.*]+|[-\w*]+(\.[-\w*]+)+", name):
            raise click.BadParameter(f"{name!r} is neither a resource, like example.com/npu, nor a DRA driver")
    set_accelerators(names)


handle_options = with_options(
    click.option(
        "--accelerator",
        multiple=True,
        callback=_accelerators,
        metavar="NAME",
        help="A further resource or DRA driver that counts as a GPU; * matches any text. Repeatable.",
    ),
    click.option("--scheduler-config", metavar="FILE", help="A KubeSchedulerConfiguration, for its profiles."),
    click.option("--feature-gates", default="", metavar="NAME=true,...", help="As given to kube-scheduler."),
    click.option(
        "--strategy",
        type=click.Choice(["default", "pack"]),
        default="default",
        help="Score nodes as kube-scheduler does, or so as to strand the fewest GPUs.",
    ),
)
"""Adds `scheduler_config`, `feature_gates` and `strategy`, for `scheduler.config.SchedulerFlags`."""
