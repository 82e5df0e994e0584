"""VolumeBinding: bound volumes must reach the node, and waiting claims must find a volume there or get one made.

Upstream: pkg/scheduler/framework/plugins/volumebinding.
"""

from collections.abc import Iterator
from itertools import chain
from typing import Annotated

import numpy as np
from msgspec import Meta

from kubestow.api.storage import PersistentVolume, PersistentVolumeClaim, Phase
from kubestow.engine.arrays import Integers, Mask, Rows
from kubestow.engine.framework.interface import (
    BuiltIn,
    Constant,
    Filter,
    Invalidates,
    PluginSettings,
    Scorer,
    Status,
    Unschedulable,
)
from kubestow.engine.plugins.arguments import Arguments
from kubestow.engine.plugins.shape import ShapePoint, tabulate
from kubestow.engine.plugins.volumes.capacity_score import CapacityScorer, StorageUse
from kubestow.engine.plugins.volumes.restrictions import missing_claim
from kubestow.engine.plugins.volumes.static import NO_VOLUME, StaticVolumes, size_of
from kubestow.engine.plugins.volumes.supply import VolumeSupply
from kubestow.engine.snapshot import PodInfo, Snapshot
from kubestow.engine.snapshot.claims import is_owned_by
from kubestow.engine.snapshot.volumes import claims_of, class_name

_BIND_COMPLETED = "pv.kubernetes.io/bind-completed"
SELECTED_NODE = "volume.kubernetes.io/selected-node"

_OUT_OF_REACH = "node(s) didn't match PersistentVolume's node affinity"
_NO_VOLUME = "node(s) didn't find available persistent volumes to bind"
_NO_STORAGE = "node(s) did not have enough free storage"
_VOLUME_GONE = "node(s) unavailable due to one or more pvc(s) bound to non-existent pv(s)"
_REACH_UNKNOWN = (
    "pods are kept to the node for which these claims' volumes are to be made, though the volumes may reach others too"
)
_WORDING = {
    _OUT_OF_REACH: ("cannot reach the volume of {}", "move the volume of {}"),
    _NO_VOLUME: ("has no free volume for {} and cannot get one made", "add a volume for {}"),
    _NO_STORAGE: ("has too little storage for {}", "ask for less storage in {}"),
    _VOLUME_GONE: ("the volume of {} does not exist", "restore the volume of {}"),
}


_MOST_ROOM_FIRST = (ShapePoint(0, 10), ShapePoint(100, 0))


class VolumeBindingArgs(Arguments, frozen=True):
    bind_timeout_seconds: Annotated[int, Meta(ge=0)] = 600
    shape: tuple[ShapePoint, ...] = ()


class VolumeBinding(BuiltIn):
    name = "VolumeBinding"
    triggers = "spec.volumes"

    def __init__(self, settings: PluginSettings) -> None:
        self._shape = VolumeBindingArgs.of(settings).shape
        self._curve = tabulate(self._shape or _MOST_ROOM_FIRST, "shape")
        self._scores_capacity = settings.gates["StorageCapacityScoring"]

    def pre_filter(self, pod: PodInfo, snapshot: Snapshot) -> Filter | None:
        claims = _usable_claims(pod, snapshot)
        if claims and self._shape and not self._scores_capacity:
            snapshot.warn("VolumeBinding's `shape` is ignored, as the feature gate StorageCapacityScoring is off")
        return _Bindings(claims, snapshot) if claims else None

    def pre_score(self, pod: PodInfo, snapshot: Snapshot) -> Scorer | None:
        if not self._scores_capacity:
            return None
        try:
            waiting = [claim for claim in _usable_claims(pod, snapshot) if not is_bound(claim)]
            return CapacityScorer(*_Bindings(waiting, snapshot).storage_use(), self._curve) if waiting else Constant(0)
        except Unschedulable:  # only in a profile that has the filter off
            return Constant(0)

    def reserve(self, pod: PodInfo, node: str, snapshot: Snapshot) -> None:
        if not pod.spec.volumes or not (claims := _usable_claims(pod, snapshot)):
            return
        for claim, volume in _Bindings(claims, snapshot).on(snapshot.rows[node]):
            if volume:
                snapshot.tracker(StaticVolumes).bind(volume, claim)
                claim = claim.replace(spec=claim.spec.replace(volume_name=volume.name), status=Phase("Bound"))
            else:
                annotations = claim.metadata.annotations | {SELECTED_NODE: node}
                claim = claim.replace(metadata=claim.metadata.replace(annotations=annotations))
            snapshot.journal.put(snapshot.cluster.volume_claims, claim.key, claim)


def _usable_claims(pod: PodInfo, snapshot: Snapshot) -> list[PersistentVolumeClaim]:
    claims = {}
    for volume, claim in claims_of(pod.pod, snapshot.cluster):
        if not claim:
            raise missing_claim(
                volume.persistent_volume_claim.claim_name if volume.persistent_volume_claim else "", snapshot
            )
        if claim.status.phase == "Lost":
            gone = claim.spec.volume_name
            raise Unschedulable(f'persistentvolumeclaim "{claim.name}" bound to non-existent persistentvolume "{gone}"')
        if claim.metadata.deletion_timestamp:
            raise Unschedulable(f'persistentvolumeclaim "{claim.name}" is being deleted')
        if volume.ephemeral and not is_owned_by(claim, pod.pod):
            raise Unschedulable(f"PVC {claim.key} was not created for pod {pod.key} (pod is not owner)")
        claims[claim.key] = claim
    return list(claims.values())


def _is_new(claim: PersistentVolumeClaim) -> bool:
    """It comes from a manifest, so the volume controller has not seen it yet."""
    return not claim.metadata.uid and not claim.status.phase


def is_bound(claim: PersistentVolumeClaim) -> bool:
    completed = _BIND_COMPLETED in claim.metadata.annotations or claim.status.phase == "Bound"
    return bool(claim.spec.volume_name) and (completed or _is_new(claim))


class _Bindings(Filter):
    """Worked out for all nodes at once, and good for one scheduling cycle."""

    invalidates = Invalidates.NOTHING
    lists_all_reasons = True

    def __init__(self, claims: list[PersistentVolumeClaim], snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._supply = snapshot.tracker(VolumeSupply)
        self._static = snapshot.tracker(StaticVolumes)
        self._faults: list[tuple[str, str, Mask]] = []
        self._choices: list[tuple[PersistentVolumeClaim, Integers]] = []
        """For each claim to be bound: each node's static volume, or none if one is to be made."""
        self._to_provision: list[tuple[PersistentVolumeClaim, Mask]] = []
        waiting = []
        unhurt = snapshot.alive.copy()
        for claim in claims:
            if is_bound(claim):
                self._check_bound(claim, snapshot.cluster.volumes.get(claim.spec.volume_name), unhurt)
            elif self._supply.waits_for_consumer(claim) and not claim.spec.volume_name:
                waiting.append(claim)
            elif not (_is_new(claim) and self._bind_at_once(claim, unhurt)):
                raise Unschedulable("pod has unbound immediate PersistentVolumeClaims")
        self._check_waiting(waiting)

    def statuses(self, rows: Rows) -> Iterator[Status]:
        for reason in _WORDING:
            if masks := [nodes[rows] for why, _, nodes in self._faults if why == reason]:
                if (
                    reason == _OUT_OF_REACH
                    and not self._snapshot.cluster.features["volume_affinity_message_names_volume"]
                ):
                    reason = "node(s) had volume node affinity conflict"
                yield Status(reason, np.logical_or.reduce(masks), resolvable=False)

    def max_pods(self) -> None:
        return None

    def detail(self, row: int) -> str:
        return "; ".join(_WORDING[reason][0].format(claim) for reason, claim, nodes in self._faults if nodes[row])

    def remedy(self, row: int) -> str:
        return " and ".join(_WORDING[reason][1].format(claim) for reason, claim, nodes in self._faults if nodes[row])

    def on(self, row: int) -> Iterator[tuple[PersistentVolumeClaim, PersistentVolume | None]]:
        """What binding the pod here binds; None for a volume that is to be made."""
        for claim, chosen in self._choices:
            yield claim, self._static[chosen[row]] if chosen[row] >= 0 else None

    def storage_use(self) -> tuple[StorageUse, StorageUse]:
        """What the claims that wait for the pod take of static volumes, and of the capacity that drivers report."""
        snapshot, supply = self._snapshot, self._supply
        static, provisioned = StorageUse(snapshot.size), StorageUse(snapshot.size)
        for claim, chosen in self._choices:
            if chosen.max(initial=NO_VOLUME) >= 0 and supply.waits_for_consumer(claim):
                sizes = self._static.capacities[chosen]
                static.add(class_name(claim, snapshot.cluster), chosen >= 0, size_of(claim), sizes, shared=False)
        for claim, nodes in self._to_provision:
            if (capacity := supply.reported_capacity(claim)) is not None:
                provisioned.add(class_name(claim, snapshot.cluster), nodes, size_of(claim), capacity, shared=True)
        return static, provisioned

    def _fault(self, reason: str, claim: PersistentVolumeClaim, nodes: Mask, unhurt: Mask) -> None:
        """A node gets only its first conflict among the bound claims, and its first among the unbound ones."""
        self._faults.append((reason, f"claim {claim.name}", nodes & unhurt))
        unhurt &= ~nodes

    def _check_bound(self, claim: PersistentVolumeClaim, volume: PersistentVolume | None, unhurt: Mask) -> None:
        rejected = np.ones(self._snapshot.size, bool)
        if volume:
            rejected[self._static.reach(volume)] = False
        self._fault(_OUT_OF_REACH if volume else _VOLUME_GONE, claim, rejected, unhurt)

    def _bind_at_once(self, claim: PersistentVolumeClaim, unhurt: Mask) -> bool:
        """Do what the volume controller will do for a new claim, before the scheduler sees its pod."""
        taken = {chosen[0] for _, chosen in self._choices}
        candidates = chain(self._static.reserved(claim), self._static.free(claim))
        if (first := next((each for each in candidates if each not in taken), None)) is not None:
            self._choices.append((claim, np.full(max(self._snapshot.size, 1), first)))
            self._check_bound(claim, self._static[first], unhurt)
            return True
        if not self._snapshot.cluster.storage_classes and claim.spec.storage_class_name != "":
            self._snapshot.warn("the input has no StorageClasses, so these claims are taken to fit any node", claim.key)
            return True
        if (allowed := self._supply.provisionable(claim)).any():
            self._snapshot.warn("these claims are provisioned at once, in a zone that cannot be foreseen", claim.key)
            self._fault(_OUT_OF_REACH, claim, ~allowed, unhurt)
        return bool(allowed.any())

    def _check_waiting(self, claims: list[PersistentVolumeClaim]) -> None:
        snapshot, supply = self._snapshot, self._supply
        unhurt = snapshot.alive.copy()
        to_provision = self._to_provision
        for claim in claims:
            if (selected := claim.metadata.annotations.get(SELECTED_NODE)) is not None:
                self._fault(_NO_VOLUME, claim, np.arange(snapshot.size) != snapshot.rows.get(selected), unhurt)
                to_provision.append((claim, snapshot.alive))
                snapshot.warn(_REACH_UNKNOWN, claim.key)
        # Small claims choose first, and each takes the smallest volume that will do.
        for claim in sorted((each for each in claims if SELECTED_NODE not in each.metadata.annotations), key=size_of):
            to_provision.append((claim, self._match(claim) < 0))
        for claim, unmatched in to_provision:
            self._fault(_NO_VOLUME, claim, unmatched & ~supply.provisionable(claim), unhurt)
            self._fault(_NO_STORAGE, claim, unmatched & ~supply.has_room(claim), unhurt)

    def _match(self, claim: PersistentVolumeClaim) -> Integers:
        reserved = self._static.reserved(claim)
        volumes = np.array(reserved[:1]) if reserved else self._static.free(claim)
        chosen = self._static.first_by_node(volumes, [taken for _, taken in self._choices])
        self._choices.append((claim, chosen))
        return chosen
