"""Options shared by the commands that talk to a cluster, and by the long-running roles."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])


class Address(click.ParamType):  # type: ignore[type-arg]
    """`HOST:PORT` as a pair. An empty host is every interface; an empty address is None."""

    name = "[host]:port"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> tuple[str, int] | None:
        if not value or isinstance(value, tuple):
            return value or None
        host, colon, port = value.rpartition(":")
        if not (colon and port.isdecimal() and len(port) <= 5 and int(port) <= 65535):
            self.fail(f"{value!r} is not an address such as :8080 or 127.0.0.1:8080", param, ctx)
        return host.removeprefix("[").removesuffix("]"), int(port)


def _together(*options: Callable[[F], F]) -> Callable[[F], F]:
    def decorate(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def login_options(command: F) -> F:
    """Adds `kubeconfig` and `context`, for `kube.login.log_in`."""
    return _together(
        click.option(
            "--kubeconfig", metavar="FILE", help="Default: $KUBECONFIG, ~/.kube/config, or the pod's account."
        ),
        click.option("--context", metavar="NAME", help="The kubeconfig context to use."),
    )(command)


def serving_options(log_level: str = "info") -> Callable[[F], F]:
    """Adds `listen` and `log_level`, for `kube.service.serve`."""
    from kubestow.kube.logs import LEVELS  # the planner starts faster without `logging`

    return _together(
        click.option(
            "--listen",
            type=Address(),
            default=":8080",
            show_default=True,
            help="Where to serve probes and metrics; empty for nowhere.",
        ),
        click.option(
            "--log-level", type=click.Choice(list(LEVELS)), default=log_level, show_default=True, help="What to log."
        ),
    )
