"""The command line. Each command is a module here, and imports its role only when it runs."""

import importlib
from typing import Any

import click

from kubestow.api.errors import InputError
from kubestow.api.text import printable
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


class BadInput(click.ClickException):
    exit_code = 2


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
        try:
            return super().invoke(ctx)
        except InputError as error:
            raise BadInput("\n".join(map(printable, str(error).split("\n")))) from None


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="kubestow", prog_name="kubestow")
def main() -> None:
    """Hardware-aware placement for Kubernetes."""
