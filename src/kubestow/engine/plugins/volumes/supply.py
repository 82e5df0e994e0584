"""Where a claim can get a volume: the ones that exist, and the ones that its class can make."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from kubestow.api.kinds import CSI_STORAGE_CAPACITY, PERSISTENT_VOLUME
from kubestow.api.selectors import Requirement
from kubestow.api.storage import CSIStorageCapacity, PersistentVolume, PersistentVolumeClaim, StorageClass
from kubestow.engine.arrays import Floats, Integers, Mask
from kubestow.engine.snapshot import NodeInfo, Snapshot, Tracker
from kubestow.engine.snapshot.node_index import NodeIndex
from kubestow.engine.snapshot.volumes import class_name

_NO_PROVISIONER = ("", "kubernetes.io/no-provisioner")


def size_of(claim: PersistentVolumeClaim) -> int:
    request = claim.spec.resources.requests.get("storage")
    return request.value if request else 0


def is_reserved_for(volume: PersistentVolume, claim: PersistentVolumeClaim) -> bool:
    reference = volume.spec.claim_ref
    return (
        reference is not None
        and (reference.namespace, reference.name) == (claim.namespace, claim.name)
        and reference.uid in ("", claim.metadata.uid)
    )


class VolumeSupply(Tracker):
    kinds = (PERSISTENT_VOLUME, CSI_STORAGE_CAPACITY)

    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__(snapshot)
        self._reach: dict[str, Integers] = {}
        self._largest: dict[str, Integers] = {}
        self._reported: dict[tuple[str, int], Floats] = {}
        self._by_class: defaultdict[str, list[str]] = defaultdict(list)
        for volume in sorted(snapshot.cluster.volumes.values(), key=lambda each: (capacity_of(each), each.name)):
            self._by_class[volume.spec.storage_class_name].append(volume.name)

    def on_node(self, row: int, node: NodeInfo, sign: int) -> None:
        self._reach.clear()
        self._largest.clear()
        self._reported.clear()

    def waits_for_consumer(self, claim: PersistentVolumeClaim) -> bool:
        storage_class = self._class_of(claim)
        return storage_class is not None and storage_class.volume_binding_mode == "WaitForFirstConsumer"

    def reach(self, volume: PersistentVolume) -> Integers:
        """The rows of the nodes that can mount it. Kubernetes shows a volume's affinity only the node's labels."""
        if volume.name not in self._reach:
            node_index, required = self.snapshot.tracker(NodeIndex), volume.spec.node_affinity.required
            terms = (
                [t for t in required.node_selector_terms if t.match_expressions or t.match_fields] if required else []
            )
            masks = (
                [node_index.satisfying(term.match_expressions) for term in terms] if required else [self.snapshot.alive]
            )
            self._reach[volume.name] = np.flatnonzero(np.logical_or.reduce(masks))
        return self._reach[volume.name]

    def candidates(self, claim: PersistentVolumeClaim) -> list[PersistentVolume]:
        """The volumes that the claim may bind, best first: one that is pre-bound to it, then by size."""
        cluster, wanted, size = self.snapshot.cluster, claim.spec, size_of(claim)
        reserved, free = [], []
        for name in self._by_class[class_name(claim, cluster)]:
            volume = cluster.volumes[name]
            spec = volume.spec
            if (
                (spec.claim_ref and not is_reserved_for(volume, claim))
                or capacity_of(volume) < size
                or spec.volume_mode != wanted.volume_mode
                or spec.volume_attributes_class_name != wanted.volume_attributes_class_name
                or volume.metadata.deletion_timestamp
            ):
                continue
            if spec.claim_ref:
                reserved.append(volume)
            elif (
                volume.status.phase in ("Available", "")
                and (not wanted.selector or wanted.selector.matches(volume.labels))
                and all(mode in spec.access_modes for mode in wanted.access_modes)
            ):
                free.append(volume)
        return reserved + free

    def provisionable(self, claim: PersistentVolumeClaim) -> Mask:
        storage_class, node_index = self._class_of(claim), self.snapshot.tracker(NodeIndex)
        allowed = np.zeros(self.snapshot.size, bool)
        if not storage_class or storage_class.provisioner in _NO_PROVISIONER:
            return allowed
        for term in storage_class.allowed_topologies:
            if labels := term.match_label_expressions:
                allowed |= node_index.satisfying(tuple(Requirement(each.key, "In", each.values) for each in labels))
        return allowed if storage_class.allowed_topologies else self.snapshot.alive

    def has_room(self, claim: PersistentVolumeClaim) -> Mask:
        """Where the class's driver reports enough capacity, if it reports any."""
        if not (name := self._tracked_class(claim)):
            return self.snapshot.alive
        if name not in self._largest:
            largest = self._largest[name] = np.zeros(self.snapshot.size, np.int64)
            for _, limit, served in self._capacities(name):
                np.maximum(largest, served * limit, out=largest)
        return self._largest[name] >= size_of(claim)

    def reported_capacity(self, claim: PersistentVolumeClaim) -> Floats | None:
        """For each node, the capacity of a CSIStorageCapacity that can hold the claim, if its driver reports any.

        Of several, kube-scheduler takes any, and this the largest.
        """
        if not (name := self._tracked_class(claim)):
            return None
        if (key := (name, size_of(claim))) not in self._reported:
            reported = self._reported[key] = np.zeros(self.snapshot.size)
            for each, limit, served in self._capacities(name):
                if each.capacity and limit >= size_of(claim):
                    np.maximum(reported, served * float(each.capacity.value), out=reported)
        return self._reported[key]

    def _tracked_class(self, claim: PersistentVolumeClaim) -> str:
        """The claim's class, if storage capacity counts for it."""
        storage_class = self._class_of(claim)
        driver = self.snapshot.cluster.csi_drivers.get(storage_class.provisioner) if storage_class else None
        return (
            storage_class.name if storage_class and driver and driver.spec.storage_capacity and size_of(claim) else ""
        )

    def _capacities(self, storage_class: str) -> Iterator[tuple[CSIStorageCapacity, int, Mask]]:
        """Each with the largest volume that it allows, and the nodes that it serves."""
        for each in self.snapshot.cluster.storage_capacities.values():
            limit = each.capacity if each.maximum_volume_size is None else each.maximum_volume_size
            if each.storage_class_name == storage_class and limit and each.node_topology:
                yield each, limit.value, self.snapshot.tracker(NodeIndex).satisfying(each.node_topology.requirements)

    def _class_of(self, claim: PersistentVolumeClaim) -> StorageClass | None:
        return self.snapshot.cluster.storage_classes.get(class_name(claim, self.snapshot.cluster))


def capacity_of(volume: PersistentVolume) -> int:
    capacity = volume.spec.capacity.get("storage")
    return capacity.value if capacity else 0
