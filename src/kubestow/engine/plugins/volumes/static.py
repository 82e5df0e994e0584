"""The PersistentVolumes that exist, as arrays: which of them a claim may bind, and which one on each node."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from kubestow.api.kinds import PERSISTENT_VOLUME
from kubestow.api.meta import signature
from kubestow.api.storage import ClaimReference, PersistentVolume, PersistentVolumeClaim
from kubestow.engine.arrays import Integers, Mask
from kubestow.engine.snapshot import NodeInfo, Snapshot, Tracker
from kubestow.engine.snapshot.node_index import NodeIndex
from kubestow.engine.snapshot.volumes import class_name

NO_VOLUME = -1
_REMEMBERED_CLAIMS = 256


def size_of(claim: PersistentVolumeClaim) -> int:
    request = claim.spec.resources.requests.get("storage")
    return request.value if request else 0


def capacity_of(volume: PersistentVolume) -> int:
    capacity = volume.spec.capacity.get("storage")
    return capacity.value if capacity else 0


class StaticVolumes(Tracker):
    """A volume is known by its index. Of two that will do, a claim takes the one with the lower index."""

    kinds = (PERSISTENT_VOLUME,)

    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__(snapshot)
        volumes = sorted(snapshot.cluster.volumes.values(), key=lambda each: (capacity_of(each), each.name))
        self._names = [each.name for each in volumes]
        self._indexes = {name: index for index, name in enumerate(self._names)}
        self._sizes = list(map(capacity_of, volumes))
        self.capacities = np.array([*self._sizes, 0], float)
        """With 0 for NO_VOLUME."""
        self._unclaimed: Mask = np.zeros(len(volumes), bool)
        self._claimed_by: defaultdict[tuple[str, str], set[int]] = defaultdict(set)
        for name in self._names:
            self._note_claim(name)
        self._suited: dict[bytes, Mask] = {}
        affinities: dict[bytes, int] = {}
        self._affinity_of = np.array(
            [affinities.setdefault(signature(each.spec.node_affinity), len(affinities)) for each in volumes], np.int64
        )
        self._reach: dict[int, Integers] = {}
        """By affinity."""
        self._has_reach: Mask = np.zeros(len(affinities), bool)
        self._pairs = np.zeros((2, 0), np.int64)
        """Each affinity that `_has_reach`, with each row that it selects."""

    def on_node(self, row: int, node: NodeInfo, sign: int) -> None:
        self._reach.clear()
        if self._has_reach.any():
            self._has_reach[:], self._pairs = False, self._pairs[:, :0]

    def __getitem__(self, index: int) -> PersistentVolume:
        return self.snapshot.cluster.volumes[self._names[index]]

    def bind(self, volume: PersistentVolume, claim: PersistentVolumeClaim) -> None:
        snapshot, reference = self.snapshot, ClaimReference(claim.namespace, claim.name, claim.metadata.uid)
        # By the time of a revert, another tracker may have taken the place of this one.
        snapshot.journal.record(lambda: snapshot.tracker(StaticVolumes)._note_claim(volume.name))
        snapshot.put_object(
            PERSISTENT_VOLUME, volume.key, volume.replace(spec=volume.spec.replace(claim_ref=reference))
        )
        self._note_claim(volume.name)

    def reach(self, volume: PersistentVolume) -> Integers:
        """The rows of the nodes that can mount it. Kubernetes shows a volume's affinity only the node's labels."""
        if (affinity := self._affinity_of.item(self._indexes[volume.name])) not in self._reach:
            node_index, required = self.snapshot.tracker(NodeIndex), volume.spec.node_affinity.required
            nodes = np.zeros(self.snapshot.size, bool) if required else self.snapshot.alive
            for term in required.node_selector_terms if required else ():
                if term.match_expressions or term.match_fields:
                    nodes |= node_index.satisfying(term.match_expressions)
            self._reach[affinity] = nodes.nonzero()[0]
        return self._reach[affinity]

    def reserved(self, claim: PersistentVolumeClaim) -> list[int]:
        """The volumes that are pre-bound to the claim, and that it may bind."""
        return [
            index
            for index in sorted(self._claimed_by.get((claim.namespace, claim.name), ()))
            if is_reserved_for(volume := self[index], claim)
            and capacity_of(volume) >= size_of(claim)
            and _is_of_kind(volume, claim, class_name(claim, self.snapshot.cluster))
        ]

    def free(self, claim: PersistentVolumeClaim) -> Integers:
        """The volumes without a claim that this one may bind."""
        wanted, storage_class = claim.spec, class_name(claim, self.snapshot.cluster)
        read = wanted.volume_mode, wanted.volume_attributes_class_name, wanted.selector, wanted.access_modes
        if (suited := self._suited.get(key := signature((storage_class, read)))) is None:
            if len(self._suited) >= _REMEMBERED_CLAIMS:
                self._suited.clear()
            volumes = map(self.snapshot.cluster.volumes.__getitem__, self._names)
            suited = self._suited[key] = np.array([_suits(each, claim, storage_class) for each in volumes], bool)
        smallest = bisect_left(self._sizes, size_of(claim))
        return (suited & self._unclaimed)[smallest:].nonzero()[0] + smallest

    def first_by_node(self, volumes: Integers, taken: Sequence[Integers]) -> Integers:
        """For each row, the first of these volumes that the node can mount and that is not `taken` for that row."""
        beyond = len(self._names)
        chosen = np.full(self.snapshot.size, beyond)
        affinities, rows = self._pairs_for(volumes)
        # Among volumes of one affinity, only the first counts, and a further one for each that may be taken.
        for turn in range(len(taken) + 1 if len(volumes) else 0):
            first = np.full(len(self._has_reach), beyond)
            np.minimum.at(first, self._affinity_of[volumes], volumes)
            offered = first[affinities]
            for each in taken:
                offered[offered == each[rows]] = beyond
            np.minimum.at(chosen, rows, offered)
            if turn < len(taken):
                volumes = volumes[first[self._affinity_of[volumes]] != volumes]
        return np.where(chosen < beyond, chosen, NO_VOLUME)

    def _pairs_for(self, volumes: Integers) -> Integers:
        if len(new := volumes[~self._has_reach[self._affinity_of[volumes]]]):
            affinities, first = np.unique(self._affinity_of[new], return_index=True)
            rows = [self.reach(self[index]) for index in new[first].tolist()]
            added = np.array([np.repeat(affinities, list(map(len, rows))), np.concatenate(rows)])
            self._has_reach[affinities], self._pairs = True, np.concatenate([self._pairs, added], axis=1)
        return self._pairs

    def _note_claim(self, name: str) -> None:
        index, reference = self._indexes[name], self.snapshot.cluster.volumes[name].spec.claim_ref
        self._unclaimed[index] = not reference
        if reference:
            self._claimed_by[reference.namespace, reference.name].add(index)


def is_reserved_for(volume: PersistentVolume, claim: PersistentVolumeClaim) -> bool:
    reference = volume.spec.claim_ref
    return (
        reference is not None
        and (reference.namespace, reference.name) == (claim.namespace, claim.name)
        and reference.uid in ("", claim.metadata.uid)
    )


def _is_of_kind(volume: PersistentVolume, claim: PersistentVolumeClaim, storage_class: str) -> bool:
    """What even a pre-bound volume must meet, besides the size."""
    return (
        volume.spec.storage_class_name == storage_class
        and volume.spec.volume_mode == claim.spec.volume_mode
        and volume.spec.volume_attributes_class_name == claim.spec.volume_attributes_class_name
        and not volume.metadata.deletion_timestamp
    )


def _suits(volume: PersistentVolume, claim: PersistentVolumeClaim, storage_class: str) -> bool:
    return (
        _is_of_kind(volume, claim, storage_class)
        and volume.status.phase in ("Available", "")
        and (not claim.spec.selector or claim.spec.selector.matches(volume.labels))
        and all(mode in volume.spec.access_modes for mode in claim.spec.access_modes)
    )
