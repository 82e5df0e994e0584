"""The command line. Each command is a module here, and imports its role only when it runs."""

import importlib
from typing import Any

import click

from kubestow.cli.accidents import accidents
from kubestow.cli.environment import read_from_environment
from kubestow.cli.flags import rewritten_arguments

COMMANDS = {
    "plan": "cluster.json -f deployment.yaml",
    "explain": "cluster.json --pod ml/chat",
    "capacity": "cluster.json --pod ml/chat",
    "drain": "cluster.json --node gpu-1",
    "usage": "cluster.json",
    "snapshot": "cluster.json",
    "topology": "-o json",
    "agent": "--topology --node-name gpu-1",
    "scheduler": "--strategy pack",
    "extender": "--print-config",
    "autoscaler": "--cloud-provider=clusterapi --dry-run",
    "version": "-o json",
    "completion": "bash",
}
"""Each with the arguments of the example in its help."""


class Commands(click.Group):
    def __init__(self, **kwargs: Any) -> None:
        # click takes its suggestions for a mistyped command from these names.
        super().__init__(commands={name: click.Command(name) for name in COMMANDS}, **kwargs)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = getattr(importlib.import_module(f"{__name__}.{cmd_name}"), cmd_name)
        command.short_help = " ".join((command.help or "").partition("\n\n")[0].split())  # or click would cut it
        command.epilog = f"\b\nExample:\n  kubestow {cmd_name} {COMMANDS[cmd_name]}"
        if any(each.name == "paths" for each in command.params):
            read_from_environment(command)
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, arguments = super().resolve_command(ctx, args)
        return name, command, rewritten_arguments(command, arguments) if command else arguments

    def invoke(self, ctx: click.Context) -> Any:
        with accidents():
            return super().invoke(ctx)

    def make_context(self, *args: Any, **kwargs: Any) -> click.Context:
        with accidents():
            return super().make_context(*args, **kwargs)


@click.group(
    cls=Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="\b\nExample:\n  kubestow plan --live -f deployment.yaml",
)
@click.version_option(package_name="kubestow", prog_name="kubestow")
def main() -> None:
    """Hardware-aware placement for Kubernetes."""
