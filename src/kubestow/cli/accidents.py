"""Exit statuses 0 and 1 are answers, so nothing else may end with them, as it would under Python and click."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

import click

from kubestow.api.errors import InputError
from kubestow.api.text import printable
from kubestow.cli.output import SIGPIPE_STATUS

_NO_ANSWER = 2
_INTERRUPTED = 130


@contextmanager
def accidents() -> Iterator[None]:
    try:
        yield
    except click.exceptions.Exit:
        raise
    except click.ClickException as error:
        with suppress(OSError):
            error.show()
        _end(error.exit_code)
    except (KeyboardInterrupt, click.Abort):
        _end(_INTERRUPTED, "Interrupted")
    except BrokenPipeError:
        _end(SIGPIPE_STATUS)
    except InputError as error:
        _end(_NO_ANSWER, "Error: " + "\n".join(map(printable, str(error).split("\n"))))
    except MemoryError as error:
        error.__traceback__ = None  # frees what the frames hold
        _end(_NO_ANSWER, "Error: out of memory")
    except OSError as error:
        _end(_NO_ANSWER, f"Error: {printable(str(error))}")
    except Exception:
        details = ""
        with suppress(Exception):  # short of memory, a library can fail in any way
            import traceback

            details = traceback.format_exc()
        _end(_NO_ANSWER, f"{details}Error: kubestow has failed, and has no answer")


def _end(status: int, message: str = "") -> NoReturn:
    if message:
        with suppress(OSError, MemoryError):
            click.echo(message, err=True)
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:  # or Python would try again as it exits, and change the status
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    sys.exit(status)
