"""`kubestow snapshot`."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import click

from kubestow.api.text import counted, printable
from kubestow.cli.cluster import read_cluster, read_kinds, workload_kinds_option
from kubestow.cli.flags import boolean_flag
from kubestow.cli.output import show_warnings, writing
from kubestow.cli.serving import login_options


def _annotation_keys(context: click.Context, parameter: click.Parameter, keys: tuple[str, ...]) -> tuple[str, ...]:
    for key in keys:
        if not re.fullmatch(r"([A-Za-z0-9.-]+/)?[A-Za-z0-9._-]+", key):
            raise click.BadParameter(f"{key!r} is not an annotation key; repeat the flag for each key")
        if key == "kubectl.kubernetes.io/last-applied-configuration":
            raise click.BadParameter(f"{key} is never kept")
    return keys


@click.command()
@click.argument("file", default="-")
@click.option(
    "--keep-annotation",
    multiple=True,
    metavar="KEY",
    callback=_annotation_keys,
    help="Keep this annotation too, for a plugin. Repeatable.",
)
@workload_kinds_option
@boolean_flag("--print-rbac", help="Print the ClusterRole that reading a cluster needs, and exit.")
@login_options
def snapshot(
    file: str,
    keep_annotation: tuple[str, ...],
    workload_kinds: tuple[str, ...],
    print_rbac: bool,
    kubeconfig: str | None,
    context: str | None,
) -> None:
    """Save what planning needs of the live cluster to one file.

    The other commands take the FILE as a PATH. A name that ends in .gz is compressed; without a name it goes to
    standard output. Environment values, commands and Secrets are left out.
    """
    if print_rbac:
        if file != "-":
            raise click.UsageError("--print-rbac writes to standard output, and takes no FILE")
        _print_rbac(workload_kinds)
        return
    if file == "-" and sys.stdout and sys.stdout.isatty():
        raise click.UsageError("name a FILE to write, or redirect standard output")
    import gzip

    from kubestow.manifests.snapshot_file import encoded

    with writing(file), _replacing(file) as output:
        snapshot, _ = read_cluster(kubeconfig, context, keep_annotation, read_kinds(workload_kinds))
        if file.endswith(".gz"):
            with gzip.GzipFile("", "wb", 6, output) as packed:
                packed.writelines(encoded(snapshot))
        else:
            output.writelines(encoded(snapshot))
    show_warnings(snapshot.warnings)
    if file != "-":
        click.echo(f"Saved {counted(len(snapshot.objects), 'object')} to {printable(file)}", err=True)


def _print_rbac(workload_kinds: tuple[str, ...]) -> None:
    import yaml

    from kubestow.manifests.registry import planner_role

    role = planner_role(read_kinds(workload_kinds))
    with writing("-"):
        click.echo(yaml.safe_dump(role, sort_keys=False, default_flow_style=None), nl=False)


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
