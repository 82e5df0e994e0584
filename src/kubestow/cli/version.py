"""`kubestow version`."""

import importlib.metadata
import json

import click

from kubestow.api.versions import RELEASES
from kubestow.cli.output import show


@click.command()
@click.option("-o", "--output", type=click.Choice(["json"]))
def version(output: str | None) -> None:
    """Show kubestow's version, and the Kubernetes versions that it models."""
    own, modelled = importlib.metadata.version("kubestow"), list(map(str, RELEASES))
    if output:
        show(json.dumps({"version": own, "kubernetesVersions": modelled}) + "\n", ())
    else:
        show(f"kubestow {own}, for Kubernetes {modelled[0]} to {modelled[-1]}\n", ())
