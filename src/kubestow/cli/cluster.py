"""Reading the live cluster, for the commands that ask about it."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import click

from kubestow.api.text import printable
from kubestow.cli.progress import progress_bar

if TYPE_CHECKING:
    from kubestow.api.kind import Kind
    from kubestow.api.meta import Object
    from kubestow.manifests.snapshot_file import SnapshotFile


workload_kinds_option = click.option(
    "--workload-kinds",
    multiple=True,
    type=click.Path(readable=False),
    metavar="PATH",
    help="A file that declares further kinds of workloads. Repeatable.",
)


def read_kinds(paths: tuple[str, ...]) -> "Sequence[Kind[Object]]":
    """Those of `--workload-kinds`."""
    if not paths:
        return ()
    from kubestow.manifests.operators.declared import declared_kinds

    return declared_kinds(paths)


class NoCluster(click.ClickException):
    exit_code = 3


def read_cluster(
    kubeconfig: str | None, context: str | None, annotations: Iterable[str] = (), kinds: "Iterable[Kind[Object]]" = ()
) -> "tuple[SnapshotFile, str]":
    """The cluster, with these further annotations kept and kinds listed, and the context's namespace."""
    from kubestow.kube.errors import Forbidden, KubeError, Unauthorized
    from kubestow.kube.login import log_in
    from kubestow.live.list_once import list_cluster

    try:
        login = log_in(kubeconfig, context)
        with progress_bar("Reading the cluster", unit="objects") as progress:
            return list_cluster(login, progress, annotations=annotations, kinds=kinds), login.namespace
    except Forbidden as error:
        raise NoCluster(printable(f"{error}; no answer is possible without all nodes and pods")) from None
    except Unauthorized as error:
        raise NoCluster(printable(f"{login.url} does not accept the credentials: {error}")) from None
    except KubeError as error:
        raise NoCluster("\n".join(map(printable, str(error).splitlines()))) from None
