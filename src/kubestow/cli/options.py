"""Groups of options, and those that commands of several roles have."""

from collections.abc import Callable

import click

Decorator = Callable[[Callable[..., None]], Callable[..., None]]


def with_options(*options: Decorator) -> Decorator:
    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


handle_options = with_options(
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
