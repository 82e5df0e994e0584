"""Where a claim's class can make a volume for it."""

from collections.abc import Iterator

import numpy as np

from kubestow.api.kinds import CSI_STORAGE_CAPACITY
from kubestow.api.selectors import Requirement
from kubestow.api.storage import CSIStorageCapacity, PersistentVolumeClaim, StorageClass
from kubestow.engine.arrays import Floats, Integers, Mask
from kubestow.engine.plugins.volumes.static import size_of
from kubestow.engine.snapshot import NodeInfo, Snapshot, Tracker
from kubestow.engine.snapshot.node_index import NodeIndex
from kubestow.engine.snapshot.volumes import class_name

_NO_PROVISIONER = ("", "kubernetes.io/no-provisioner")


class VolumeSupply(Tracker):
    kinds = (CSI_STORAGE_CAPACITY,)

    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__(snapshot)
        self._largest: dict[str, Integers] = {}
        self._reported: dict[tuple[str, int], Floats] = {}

    def on_node(self, row: int, node: NodeInfo, sign: int) -> None:
        self._largest.clear()
        self._reported.clear()

    def waits_for_consumer(self, claim: PersistentVolumeClaim) -> bool:
        storage_class = self._class_of(claim)
        return storage_class is not None and storage_class.volume_binding_mode == "WaitForFirstConsumer"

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
