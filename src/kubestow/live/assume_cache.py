"""Claims and volumes as a scheduler has decided them, until the watch shows the same."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from kubestow.api.dra import ResourceClaim
from kubestow.api.kinds import KINDS
from kubestow.api.meta import Object
from kubestow.api.storage import PersistentVolume, PersistentVolumeClaim
from kubestow.engine.plugins.volumes.binding import SELECTED_NODE
from kubestow.engine.snapshot import PodInfo, Snapshot
from kubestow.engine.snapshot.volumes import claims_of
from kubestow.live.informers import LiveCache

ASSUMED_KINDS = ("ResourceClaim", "PersistentVolume", "PersistentVolumeClaim")

# A write whose answer was lost may still land, and devices that looked free meanwhile would be given out twice.
LINGER_SECONDS = 60


class Reservation(NamedTuple):
    """What a pod needs besides its node, as the snapshot has it after the decision."""

    claims: tuple[ResourceClaim, ...] = ()
    volume_claims: tuple[PersistentVolumeClaim, ...] = ()


@dataclass(slots=True)
class _Assumed:
    promised: Object
    pods: set[str] = field(default_factory=set)
    expires: float = math.inf


class AssumeCache:
    def __init__(self, cache: LiveCache, snapshot: Snapshot) -> None:
        self._cache, self._snapshot = cache, snapshot
        self._open: dict[tuple[str, str], _Assumed] = {}
        self._of_pod: dict[str, list[tuple[str, str]]] = {}

    def __len__(self) -> int:
        return len(self._open)

    def is_open(self, kind: str, key: str) -> bool:
        return (kind, key) in self._open

    def make(self, pod: PodInfo) -> Reservation:
        """Note what placing the pod has changed in the snapshot. `pod` is as it sits on its node."""
        if not (pod.claims or pod.spec.volumes):
            return Reservation()
        cluster, uid = self._snapshot.cluster, pod.pod.metadata.uid
        volume_claims = tuple(claim for _, claim in claims_of(pod.pod, cluster) if claim)
        needed: list[tuple[str, Object | None]] = [("ResourceClaim", claim) for claim in pod.claims]
        for claim in volume_claims:
            needed += [("PersistentVolumeClaim", claim)]
            needed += [("PersistentVolume", cluster.volumes.get(claim.spec.volume_name))]
        self._of_pod[uid] = [(kind, each.key) for kind, each in needed if each]
        for kind, each in needed:
            if each and _is_taken(each) and not _is_taken(self._stored(kind, each.key)):
                promise = self._open.setdefault((kind, each.key), _Assumed(each))
                promise.pods.add(uid)
                promise.expires = math.inf
        return Reservation(pod.claims, volume_claims)

    def end(self, uid: str, now: float, *, bound: bool) -> None:
        """The pod is no longer assumed."""
        for kind, key in self._of_pod.pop(uid, ()):
            if promise := self._open.get((kind, key)):
                promise.pods.discard(uid)
                if not promise.pods:
                    promise.expires = now + LINGER_SECONDS
                    if kind != "ResourceClaim":  # the server guards a volume against a second claim
                        del self._open[kind, key]
            if not bound or kind != "ResourceClaim":
                self.show(kind, key)

    def expire(self, now: float) -> bool:
        expired = [subject for subject, promise in self._open.items() if promise.expires <= now]
        for subject in expired:
            del self._open[subject]
            self.show(*subject)
        return bool(expired)

    def show(self, kind: str, key: str) -> None:
        """Put the stored object in the snapshot, unless the promised one is still ahead of it."""
        shown = self._stored(kind, key)
        if promise := self._open.get((kind, key)):
            if shown and shown.metadata.uid == promise.promised.metadata.uid and not _is_taken(shown):
                shown = promise.promised
            else:
                del self._open[kind, key]
        if isinstance(shown, ResourceClaim):
            self._snapshot.set_claim(shown)
        elif kind == "ResourceClaim":
            self._snapshot.drop_claim(key)
        elif (table := getattr(self._snapshot.cluster, KINDS[kind].field)).get(key) is not shown:
            self._snapshot.journal.put(table, key, shown)
            self._snapshot.forget(KINDS[kind].field)

    def _stored(self, kind: str, key: str) -> Object | None:
        return self._cache.objects(kind, Object).get(key)


def _is_taken(found: Object | None) -> bool:
    match found:
        case ResourceClaim():
            return found.status.allocation is not None
        case PersistentVolume():
            return found.spec.claim_ref is not None
        case PersistentVolumeClaim():
            return bool(found.spec.volume_name) or SELECTED_NODE in found.metadata.annotations
    return False
