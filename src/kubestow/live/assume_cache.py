"""Claims and volumes as a scheduler has decided them, until the watch shows the same.

It does the job of kube-scheduler's pkg/scheduler/util/assumecache.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from kubestow.api import kinds
from kubestow.api.dra import ResourceClaim
from kubestow.api.kind import Kind
from kubestow.api.meta import Object
from kubestow.api.pod import Pod
from kubestow.api.storage import PersistentVolume, PersistentVolumeClaim
from kubestow.engine.plugins.volumes.binding import SELECTED_NODE
from kubestow.engine.snapshot import PodInfo, Snapshot
from kubestow.engine.snapshot.volumes import claims_of
from kubestow.live.informers import LiveCache

ASSUMED_KINDS = (kinds.RESOURCE_CLAIM, kinds.PERSISTENT_VOLUME, kinds.PERSISTENT_VOLUME_CLAIM)

# A write whose answer was lost may still land, and devices that looked free meanwhile would be given out twice.
LINGER_SECONDS = 60


class Reservation(NamedTuple):
    """What a pod needs besides its node, as the snapshot has it after the decision."""

    claims: tuple[ResourceClaim, ...] = ()
    volume_claims: tuple[PersistentVolumeClaim, ...] = ()


class AssumedPod(NamedTuple):
    pod: Pod
    """As it was before the decision."""
    node: str
    reservation: Reservation


@dataclass(slots=True)
class _Assumed:
    object: Object
    pods: set[str] = field(default_factory=set)
    expires: float = math.inf


class AssumeCache:
    def __init__(self, cache: LiveCache, snapshot: Snapshot) -> None:
        self._cache, self._snapshot = cache, snapshot
        self._assumed: dict[tuple[Kind[Object], str], _Assumed] = {}
        self._of_pod: dict[str, list[tuple[Kind[Object], str]]] = {}

    def __len__(self) -> int:
        return len(self._assumed)

    def is_assumed(self, kind: Kind[Object], key: str) -> bool:
        return (kind, key) in self._assumed

    def assume(self, pod: PodInfo) -> Reservation:
        """Note what placing the pod has changed in the snapshot. `pod` is as it is on its node."""
        if not (pod.claims or pod.spec.volumes):
            return Reservation()
        cluster, uid = self._snapshot.cluster, pod.pod.metadata.uid
        volume_claims = tuple(claim for _, claim in claims_of(pod.pod, cluster) if claim)
        needed: list[tuple[Kind[Object], Object | None]] = [(kinds.RESOURCE_CLAIM, claim) for claim in pod.claims]
        for claim in volume_claims:
            needed += [(kinds.PERSISTENT_VOLUME_CLAIM, claim)]
            needed += [(kinds.PERSISTENT_VOLUME, cluster.volumes.get(claim.spec.volume_name))]
        self._of_pod[uid] = [(kind, each.key) for kind, each in needed if each]
        for kind, each in needed:
            if each and _is_taken(each) and not _is_taken(self._stored(kind, each.key)):
                assumed = self._assumed.setdefault((kind, each.key), _Assumed(each))
                assumed.pods.add(uid)
                assumed.expires = math.inf
        return Reservation(pod.claims, volume_claims)

    def end(self, uid: str, now: float, *, bound: bool) -> None:
        """The pod is no longer assumed."""
        for kind, key in self._of_pod.pop(uid, ()):
            if assumed := self._assumed.get((kind, key)):
                assumed.pods.discard(uid)
                if not assumed.pods:
                    assumed.expires = now + LINGER_SECONDS
                    if kind is not kinds.RESOURCE_CLAIM:  # the server guards a volume against a second claim
                        del self._assumed[kind, key]
            if not bound or kind is not kinds.RESOURCE_CLAIM:
                self.refresh(kind, key)

    def discard(self, kind: Kind[Object], key: str) -> None:
        """The server has confirmed that what was assumed is undone."""
        self._assumed.pop((kind, key), None)
        self.refresh(kind, key)

    def expire(self, now: float) -> bool:
        expired = [subject for subject, assumed in self._assumed.items() if assumed.expires <= now]
        for subject in expired:
            del self._assumed[subject]
            self.refresh(*subject)
        return bool(expired)

    def refresh(self, kind: Kind[Object], key: str) -> None:
        """Put the stored object in the snapshot, unless the assumed one is newer."""
        current = self._stored(kind, key)
        if assumed := self._assumed.get((kind, key)):
            # A claim for extended resources is assumed before it is created, and so has no UID.
            uid = assumed.object.metadata.uid
            if (not uid or (current and current.metadata.uid == uid)) and not _is_taken(current):
                current = assumed.object
            else:
                del self._assumed[kind, key]
        if isinstance(current, ResourceClaim):
            self._snapshot.set_claim(current)
        elif kind is kinds.RESOURCE_CLAIM:
            self._snapshot.drop_claim(key)
        elif self._snapshot.cluster.objects(kind).get(key) is not current:
            self._snapshot.put_object(kind, key, current)
            self._snapshot.invalidate(kind)

    def _stored(self, kind: Kind[Object], key: str) -> Object | None:
        return self._cache.objects(kind).get(key)


def _is_taken(found: Object | None) -> bool:
    match found:
        case ResourceClaim():
            return found.status.allocation is not None
        case PersistentVolume():
            return found.spec.claim_ref is not None
        case PersistentVolumeClaim():
            return bool(found.spec.volume_name) or SELECTED_NODE in found.metadata.annotations
    return False
