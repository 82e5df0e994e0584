"""Options shared by the commands that talk to a cluster, and by the long-running roles."""

from typing import Any

import click

from kubestow.cli.options import Decorator, with_options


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


login_options = with_options(
    click.option("--kubeconfig", metavar="FILE", help="Default: $KUBECONFIG, ~/.kube/config, or the pod's account."),
    click.option("--context", metavar="NAME", help="The kubeconfig context to use."),
)
"""Adds `kubeconfig` and `context`, for `kube.login.log_in`."""


def serving_options(log_level: str = "info") -> Decorator:
    """Adds `listen` and `log_level`, for `kube.service.serve`."""
    from kubestow.kube.logs import LEVELS  # the planner starts faster without `logging`

    return with_options(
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
