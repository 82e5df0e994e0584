"""`kubestow completion`."""

import click
from click.shell_completion import BashComplete, FishComplete, ZshComplete

from kubestow.cli.output import show

_SHELLS = {each.name: each for each in (BashComplete, ZshComplete, FishComplete)}


@click.command()
@click.argument("shell", type=click.Choice(list(_SHELLS)))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script with which a shell completes commands and flags."""
    show(_SHELLS[shell](context.find_root().command, {}, "kubestow", "_KUBESTOW_COMPLETE").source() + "\n", ())
