"""The command line. Each command is a module here, and imports its role only when it runs."""

import importlib
from typing import Any

import click

from kubestow.cli.accidents import accidents
from kubestow.cli.flags import without_boolean_values

COMMANDS = [
    "plan",
    "explain",
    "capacity",
    "drain",
    "snapshot",
    "topology",
    "agent",
    "scheduler",
    "extender",
    "autoscaler",
]


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return COMMANDS

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = getattr(importlib.import_module(f"{__name__}.{cmd_name}"), cmd_name)
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, arguments = super().resolve_command(ctx, args)
        return name, command, without_boolean_values(command, arguments) if command else arguments

    def invoke(self, ctx: click.Context) -> Any:
        with accidents():
            return super().invoke(ctx)

    def make_context(self, *args: Any, **kwargs: Any) -> click.Context:
        with accidents():
            return super().make_context(*args, **kwargs)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="kubestow", prog_name="kubestow")
def main() -> None:
    """Hardware-aware placement for Kubernetes."""
