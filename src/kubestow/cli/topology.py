"""`kubestow topology`."""

import json
import socket
from pathlib import Path

import click

from kubestow.cli.output import show_warnings


@click.command()
@click.option(
    "--sysfs",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    default="/sys",
    show_default=True,
    metavar="DIR",
    help="The sys folder itself, or a copy of it.",
)
@click.option("--node-name", metavar="NAME", help="What to call the machine.  [default: the host's name]")
@click.option(
    "-o",
    "--output",
    type=click.Choice(["table", "json", "yaml"]),
    default="table",
    help="json and yaml give a NodeResourceTopology.",
)
def topology(sysfs: Path, node_name: str | None, output: str) -> None:
    """Show this machine's sockets, NUMA nodes and devices.

    Needs no cluster, and does not ask the kubelet.
    """
    from kubestow.agent.sysfs import SYS, read_machine
    from kubestow.agent.topology.formats import node_resource_topology
    from kubestow.agent.topology.model import Topology
    from kubestow.kube.resources import TOPOLOGIES

    machine = read_machine(sysfs)
    name = node_name or (socket.gethostname().lower() if sysfs.resolve() == SYS else "machine")
    show_warnings(machine.warnings)
    if output == "table":
        from rich.console import Console

        from kubestow.agent.tree import draw

        Console().print(draw(name, Topology.of_hardware(machine)))
        return
    body = node_resource_topology(Topology.of_hardware(machine), with_pods=False)
    body = {"apiVersion": TOPOLOGIES.api_version, "kind": TOPOLOGIES.kind, "metadata": {"name": name}} | body
    if output == "json":
        click.echo(json.dumps(body, indent=2))
    else:
        import yaml

        click.echo(yaml.safe_dump(body, sort_keys=False), nl=False)
