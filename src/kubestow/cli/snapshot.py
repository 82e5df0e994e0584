"""`kubestow snapshot`."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import click

from kubestow.api.text import counted, printable
from kubestow.cli.cluster import read_cluster
from kubestow.cli.output import show_warnings, writing
from kubestow.cli.serving import login_options


@click.command()
@click.argument("file", default="-")
@login_options
def snapshot(file: str, kubeconfig: str | None, context: str | None) -> None:
    """Save what planning needs of the live cluster to one file.

    The other commands take the FILE as a PATH. A name that ends in .gz is compressed; without a name it goes to
    standard output. Environment values, commands and Secrets are left out.
    """
    if file == "-" and sys.stdout and sys.stdout.isatty():
        raise click.UsageError("name a FILE to write, or redirect standard output")
    import gzip

    from kubestow.manifests.snapshot_file import encoded

    with writing(file), _replacing(file) as output:
        capture, _ = read_cluster(kubeconfig, context)
        if file.endswith(".gz"):
            with gzip.GzipFile("", "wb", 6, output) as packed:
                packed.writelines(encoded(capture))
        else:
            output.writelines(encoded(capture))
    show_warnings(capture.warnings)
    if file != "-":
        click.echo(f"Saved {counted(len(capture.objects), 'object')} to {printable(file)}", err=True)


@contextmanager
def _replacing(file: str) -> Iterator[IO[bytes]]:
    """A file that only its owner can read, and that takes the old one's place whole or not at all."""
    import tempfile

    path = Path(file)
    if file == "-":
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
    elif path.exists() and not path.is_file():
        with path.open("wb") as stream:
            yield stream
    else:
        path = path.resolve()
        descriptor, draft = tempfile.mkstemp(prefix=".kubestow-", dir=path.parent)
        try:
            with os.fdopen(descriptor, "wb") as output:
                yield output
                output.flush()
                os.fsync(descriptor)
            Path(draft).replace(path)
        finally:
            Path(draft).unlink(missing_ok=True)
