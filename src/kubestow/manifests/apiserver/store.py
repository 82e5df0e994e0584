"""The objects by kind and name, where a later one replaces an earlier one."""

from collections import defaultdict
from collections.abc import Iterator
from typing import TypeVar

from kubestow.api.daemons import DaemonSet
from kubestow.api.dra import ResourceClaim
from kubestow.api.kind import Kind
from kubestow.api.kueue.objects import ClusterQueue
from kubestow.api.meta import Object, Struct
from kubestow.api.node import Node, NodeStatus
from kubestow.api.quota import ResourceQuota
from kubestow.api.storage import PersistentVolume, PersistentVolumeClaim
from kubestow.api.workloads import Replicated

T = TypeVar("T", bound=Object)


class Store:
    def __init__(self) -> None:
        self._objects: dict[Kind[Object], dict[str, Object]] = defaultdict(dict)
        self._sources: dict[tuple[Kind[Object], str], str] = {}
        self._replaced: dict[tuple[Kind[Object], str], Object] = {}

    def put(self, kind: Kind[Object], new: Object, source: str) -> None:
        objects, key = self._objects[kind], new.key
        old = objects.get(key)
        stored = old if old and old.metadata.uid else self._replaced.get((kind, key))
        if stored and _is_edited(new, stored):
            new = new.replace(metadata=new.metadata.replace(uid=""))
        if stored and not new.metadata.uid:
            self._replaced[kind, key] = stored
            new = _applied(new, stored)
        objects[key] = new
        self._sources[kind, key] = source

    def all(self, kind: Kind[T]) -> dict[str, T]:
        """The objects of one kind by key, not to be changed."""
        return self._objects[kind]  # type: ignore[return-value]

    def replaced(self, kind: Kind[Object], key: str) -> Object | None:
        """The stored object that a manifest has taken the place of."""
        return self._replaced.get((kind, key))

    def __iter__(self) -> Iterator[tuple[Kind[Object], str, Object]]:
        """Every object with its kind and key, in order of first appearance."""
        objects = self._objects
        return ((kind, key, objects[kind][key]) for kind, key in self._sources)

    def source(self, kind: Kind[Object], key: str) -> str:
        return self._sources[kind, key]


def _is_edited(new: Object, stored: Object) -> bool:
    """A workload that was fetched with `kubectl get` and then changed is a manifest, although it has a uid."""
    rolling = Replicated | DaemonSet
    return isinstance(new, rolling) and isinstance(stored, rolling) and new.spec.template != stored.spec.template


def _applied(manifest: Object, stored: Object) -> Object:
    """Applying a manifest does not undo what the cluster has bound, allocated, scaled or reported."""
    match manifest, stored:
        case PersistentVolumeClaim() as claim, PersistentVolumeClaim() as old if old.spec.volume_name:
            return old if claim.spec.volume_name in ("", old.spec.volume_name) else claim
        case PersistentVolume() as volume, PersistentVolume() as held if not volume.spec.claim_ref:
            return volume.replace(spec=volume.spec.replace(claim_ref=held.spec.claim_ref), status=held.status)
        case ResourceClaim() as wanted, ResourceClaim() as allocated if wanted.spec == allocated.spec:
            return wanted if wanted.status.allocation else allocated
        case Node() as node, Node() as running if node.status == NodeStatus():
            return node.replace(status=running.status)
        case ClusterQueue() as queue, ClusterQueue() as used:
            return queue.replace(status=used.status.replace(conditions=()))
        case ResourceQuota() as quota, ResourceQuota() as counted:
            return quota.replace(status=counted.status)
        case object(spec=Struct(written_replicas=None) as spec), object(spec=Struct(written_replicas=replicas)):  # type: ignore[misc]
            return manifest.replace(spec=spec.replace(written_replicas=replicas))
    return manifest
