"""Where a claim can get a volume: the ones that exist, and the ones that its class can make."""

from collections import defaultdict

import numpy as np

from kubestow.api.kinds import CSI_STORAGE_CAPACITY, PERSISTENT_VOLUME
from kubestow.api.selectors import Requirement
from kubestow.api.storage import PersistentVolume, PersistentVolumeClaim, StorageClass
from kubestow.engine.arrays import Integers, Mask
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
        self._by_class: defaultdict[str, list[str]] = defaultdict(list)
        for volume in sorted(snapshot.cluster.volumes.values(), key=lambda each: (_capacity(each), each.name)):
            self._by_class[volume.spec.storage_class_name].append(volume.name)

    def on_node(self, row: int, node: NodeInfo, sign: int) -> None:
        self._reach.clear()
        self._largest.clear()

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
                or _capacity(volume) < size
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
        cluster, storage_class = self.snapshot.cluster, self._class_of(claim)
        driver = cluster.csi_drivers.get(storage_class.provisioner) if storage_class else None
        if not (storage_class and driver and driver.spec.storage_capacity and size_of(claim)):
            return self.snapshot.alive
        if storage_class.name not in self._largest:
            largest = self._largest[storage_class.name] = np.zeros(self.snapshot.size, np.int64)
            for each in cluster.storage_capacities.values():
                limit = each.capacity if each.maximum_volume_size is None else each.maximum_volume_size
                if each.storage_class_name == storage_class.name and limit and each.node_topology:
                    served = self.snapshot.tracker(NodeIndex).satisfying(each.node_topology.requirements)
                    np.maximum(largest, served * limit.value, out=largest)
        return self._largest[storage_class.name] >= size_of(claim)

    def _class_of(self, claim: PersistentVolumeClaim) -> StorageClass | None:
        return self.snapshot.cluster.storage_classes.get(class_name(claim, self.snapshot.cluster))


def _capacity(volume: PersistentVolume) -> int:
    capacity = volume.spec.capacity.get("storage")
    return capacity.value if capacity else 0
