"""Boolean flags, `-f` and durations, which every command reads alike, and as Go programs write them."""

import re
from collections import deque
from contextlib import suppress
from datetime import timedelta
from math import ceil
from typing import Any

import click

from kubestow.api.duration import parse_duration
from kubestow.cli.options import Decorator


class BooleanFlag(click.Option):
    def __init__(self, *args: Any, separate_value: bool, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.separate_value = separate_value


def boolean_flag(flag: str, *name: str, default: bool = False, separate_value: bool = False, help: str) -> Decorator:
    """`--flag`, `--no-flag` and `--flag=BOOL`.

    `--flag BOOL` works too in a command without arguments, and with `separate_value` also where BOOL could be a PATH.
    """
    return click.option(
        f"{flag}/--no-{flag.removeprefix('--')}",
        *name,
        cls=BooleanFlag,
        default=default,
        separate_value=separate_value,
        help=f"{help}  [default: true]" if default else help,
    )


filename_option = click.option(
    "-f", "--filename", multiple=True, expose_value=False, type=click.Path(), help="The same as a PATH."
)


def rewritten_arguments(command: click.Command, arguments: list[str]) -> list[str]:
    """Rewrite what click cannot read.

    `--flag=false` becomes `--no-flag`, since an option that may have a value would swallow a PATH. `-f PATH` becomes
    `PATH`, so that files keep their order however they are given.
    """
    options = {flag: each for each in command.params if isinstance(each, click.Option) for flag in each.opts}
    has_arguments = any(isinstance(each, click.Argument) for each in command.params)
    rest, rewritten = deque(arguments), []
    while rest and rest[0] != "--":
        rewritten.append(rest.popleft())
        flag, equals, value = rewritten[-1].partition("=")
        option = options.get(flag)
        if "--filename" in options and (match := re.fullmatch(r"(?s)(?:--filename(?:=|$)|-f=?)(.*)", rewritten[-1])):
            if match[1] or rest:
                path = match[1] or rest.popleft()
                rewritten[-1] = f"./{path}" if path.startswith("-") and path != "-" else path
        elif isinstance(option, BooleanFlag):
            if equals:
                rewritten[-1] = _spelling(option, value)
            elif rest and (option.separate_value or not has_arguments):
                with suppress(click.BadParameter):
                    rewritten[-1] = _spelling(option, rest[0])
                    rest.popleft()
        elif option and not option.is_flag and not equals and rest:
            rewritten.append(rest.popleft())  # its value, even if that looks like a flag
    return [*rewritten, *rest]


def _spelling(option: BooleanFlag, value: str) -> str:
    try:
        return option.opts[0] if click.BOOL.convert(value, option, None) else option.secondary_opts[0]
    except click.BadParameter:
        raise click.BadParameter(f"{value!r} is neither true nor false", param_hint=option.opts[:1]) from None


class Duration(click.ParamType):  # type: ignore[type-arg]
    name = "duration"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> timedelta:
        try:
            return value if isinstance(value, timedelta) else parse_duration(value)
        except ValueError as error:
            self.fail(str(error), param, ctx)


class Seconds(click.ParamType):  # type: ignore[type-arg]
    """A positive number of seconds, or a duration, which is rounded up to one."""

    name = "duration"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        try:
            seconds = int(value)
        except ValueError:
            seconds = ceil(Duration().convert(value, param, ctx).total_seconds())
        if seconds < 1:
            self.fail("it must be at least 1s", param, ctx)
        return seconds
