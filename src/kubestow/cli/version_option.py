"""`--kubernetes-version`, which the planner and the live roles share."""

import click

from kubestow.api.errors import InputError
from kubestow.api.versions import DEFAULT_VERSION, Version, required_version


def _version(context: click.Context, parameter: click.Parameter, text: str | None) -> Version | None:
    try:
        return required_version(text) if text else None
    except InputError as error:
        raise click.BadParameter(str(error)) from None


version_option = click.option(
    "--kubernetes-version",
    callback=_version,
    metavar="1.36",
    help=f"Of the control plane.  [default: the server's, snapshot's or newest kubelet's, else {DEFAULT_VERSION}]",
)
