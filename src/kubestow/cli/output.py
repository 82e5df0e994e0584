"""Standard output, and warnings on standard error."""

import io
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import click

from kubestow.api.errors import InputError
from kubestow.api.text import printable
from kubestow.cli.progress import hide_progress

SIGPIPE_STATUS = 141


@contextmanager
def writing(file: str = "-") -> Iterator[None]:
    """A failure to write must not end with status 1, which says that a pod is unschedulable."""
    if file == "-" and not sys.stdout:
        raise InputError("standard output is closed")
    if file == "-":
        _buffer_standard_output()
    try:
        yield
    except UnicodeEncodeError as error:
        text = ascii(error.object[error.start : error.end][:20])
        raise InputError(f"standard output: {error.encoding} has no {text}; use a UTF-8 locale, or -o json") from None
    except OSError as error:
        if file == "-":  # or Python would try what is left once more as it exits
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            sys.exit(SIGPIPE_STATUS)
        raise InputError(f"{'standard output' if file == '-' else file}: {error.strerror or error}") from None


def _buffer_standard_output() -> None:
    """Under PYTHONUNBUFFERED, a write that the system cuts short would lose the rest without an error."""
    old = sys.stdout
    if isinstance(raw := getattr(old, "buffer", None), io.FileIO):
        own = io.FileIO(raw.fileno(), "w", closefd=False)
        sys.stdout = io.TextIOWrapper(io.BufferedWriter(own), old.encoding, old.errors)


def show(result: str | bytes, warnings: Iterable[str]) -> None:
    stream([result], warnings)


def stream(pieces: Iterable[str | bytes], warnings: Iterable[str]) -> None:
    for piece in pieces:
        with writing():
            if not _is_redirected_to_file():
                hide_progress()
            click.echo(piece, nl=False, color=_colour())
    show_warnings(warnings)


def _is_redirected_to_file() -> bool:
    """A pipe may end on the terminal too."""
    return sys.stdout.seekable() and not sys.stdout.isatty()


def show_warnings(warnings: Iterable[str]) -> None:
    hide_progress()
    for warning in warnings:
        click.echo(f"{click.style('warning:', fg='yellow')} {printable(warning)}", err=True, color=_colour())


def _colour() -> bool | None:
    return False if os.environ.get("NO_COLOR") else None
