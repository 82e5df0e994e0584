"""Kubernetes objects from files, as the cluster would hold them once they were applied.

Three stages, each usable alone: `decode` turns bytes into typed objects, `store` keeps the latest of each name, and
`assemble` adds what the API server and the controllers would.
"""

import gc
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from os import PathLike
from typing import TYPE_CHECKING, Any

from kubestow.api.cluster import Cluster
from kubestow.manifests.apiserver.store import Store
from kubestow.manifests.assemble import assemble
from kubestow.manifests.read.sources import Source
from kubestow.manifests.reader import Reader
from kubestow.manifests.warnings import Warnings

if TYPE_CHECKING:
    from kubestow.manifests.snapshot_file import SnapshotFile

__all__ = ["from_objects", "load"]

_LIVE = "the cluster"


def load(
    paths: Source | Iterable[Source],
    *,
    namespace: str = "default",
    progress: Callable[[int], None] | None = None,
    over: "SnapshotFile | None" = None,
) -> Cluster:
    """Read files, folders and standard input (`-`), or raise InputError.

    `namespace` is for objects that name none. `progress` is called with the total of bytes read so far.
    The files are laid `over` a live cluster, if one is given.
    """
    paths = [paths] if isinstance(paths, str | PathLike) else list(paths)
    store, notes = Store(), Warnings()
    with _collector_paused():
        if over:
            notes.carry(over.warnings)
            for kind, found in over.objects:
                store.put(kind, found, _LIVE)
        reader = Reader(store, notes, namespace, progress)
        reader.read_paths(paths)
        cluster = assemble(store, notes)
    cluster.time = over.time if over else reader.time
    if over and paths:
        cluster.applied = {(kind.name, key) for kind, key, _ in store if store.source(kind, key) is not _LIVE}
    return cluster


def from_objects(objects: dict[str, Any] | Iterable[dict[str, Any]], *, namespace: str = "default") -> Cluster:
    """As `load`, from objects or lists as `json.load` gives them."""
    store, notes = Store(), Warnings()
    with _collector_paused():
        reader = Reader(store, notes, namespace)
        reader.read_values([objects] if isinstance(objects, dict) else objects)
        cluster = assemble(store, notes)
    cluster.time = reader.time
    return cluster


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Loading makes many containers and no cycles, so collecting would only cost time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
