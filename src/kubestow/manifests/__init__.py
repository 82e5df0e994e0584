"""Kubernetes objects from files, as the cluster would hold them once they were applied.

`read` splits files into JSON documents, `decode` turns them into typed objects, `apiserver.store` keeps the latest of
each name, and `assemble` adds what the API server and the controllers would.
"""

import gc
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from typing import TYPE_CHECKING, Any

from kubestow.api.cluster import Cluster
from kubestow.api.kind import Kind
from kubestow.api.meta import Object
from kubestow.api.versions import Version, required_version
from kubestow.manifests.apiserver.enabled_plugins import AdmissionFlags
from kubestow.manifests.apiserver.store import Store
from kubestow.manifests.assemble import assemble
from kubestow.manifests.read.sources import Source
from kubestow.manifests.reader import Reader
from kubestow.manifests.registry import Registry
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
    kinds: Iterable[Kind[Object]] = (),
    kubernetes_version: str | None = None,
    feature_gates: Mapping[str, bool] | None = None,
    enable_admission_plugins: Iterable[str] = (),
    disable_admission_plugins: Iterable[str] = (),
    at_max_replicas: bool = False,
) -> Cluster:
    """Read files, folders and standard input (`-`), or raise InputError.

    `namespace` is for objects that name none. `progress` is called with the total of bytes read so far.
    The files are applied `over` a live cluster, if one is given. `kinds` are the `reads_kinds` of your own plugins.
    `kubernetes_version`, such as "1.36", overrides that of the live cluster, the snapshot or the newest kubelet.
    The admission plugins are switched on and off beyond what the input shows of the platform.
    With `at_max_replicas`, each workload has the most replicas that its autoscaler allows.
    """
    paths = [paths] if isinstance(paths, str | PathLike) else list(paths)
    flags = AdmissionFlags(frozenset(enable_admission_plugins), frozenset(disable_admission_plugins))
    store, warnings = Store(), Warnings()
    registry = Registry((*kinds, *(over.further_kinds if over else ())))
    with _gc_paused():
        if over:
            warnings.carry(over.warnings, over.ignored)
            for kind, found in over.objects:
                store.put(kind, found, _LIVE)
        reader = Reader(store, warnings, registry, namespace, progress)
        reader.read_paths(paths)
        version = _version(kubernetes_version, (over.version if over else None) or reader.version)
        cluster = assemble(
            store, warnings, registry, version, feature_gates or {}, flags, at_max_replicas=at_max_replicas
        )
    cluster.time = over.time if over else reader.time
    cluster.kept_annotations = _common([*reader.kept_annotations, *([over.kept_annotations] if over else [])])
    if over and paths:
        cluster.applied = {(kind.qualified_name, key) for kind, key, _ in store if store.source(kind, key) is not _LIVE}
    return cluster


def from_objects(
    objects: dict[str, Any] | Iterable[dict[str, Any]],
    *,
    namespace: str = "default",
    kinds: Iterable[Kind[Object]] = (),
    kubernetes_version: str | None = None,
    feature_gates: Mapping[str, bool] | None = None,
    enable_admission_plugins: Iterable[str] = (),
    disable_admission_plugins: Iterable[str] = (),
    at_max_replicas: bool = False,
) -> Cluster:
    """As `load`, from objects or lists as `json.load` gives them."""
    flags = AdmissionFlags(frozenset(enable_admission_plugins), frozenset(disable_admission_plugins))
    store, warnings, registry = Store(), Warnings(), Registry(kinds)
    with _gc_paused():
        reader = Reader(store, warnings, registry, namespace)
        reader.read_values([objects] if isinstance(objects, dict) else objects)
        cluster = assemble(
            store,
            warnings,
            registry,
            _version(kubernetes_version, reader.version),
            feature_gates or {},
            flags,
            at_max_replicas=at_max_replicas,
        )
    cluster.time = reader.time
    cluster.kept_annotations = _common(reader.kept_annotations)
    return cluster


def _version(given: str | None, served: Version | None) -> Version | None:
    return required_version(str(given)) if given else served


def _common(kept: list[frozenset[str]]) -> frozenset[str] | None:
    return frozenset.intersection(*kept) if kept else None


@contextmanager
def _gc_paused() -> Iterator[None]:
    """Loading makes many containers and no cycles, so collecting would only cost time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
