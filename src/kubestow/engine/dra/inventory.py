"""The device state of each node. States are numbered, so that nodes in the same state share one result."""

from collections import defaultdict
from typing import Any

import numpy as np

from kubestow.api.dra import Device, ResourceClaim, ResourceSlice, ResourceSliceSpec
from kubestow.api.kinds import DEVICE_CLASS, DEVICE_TAINT_RULE, RESOURCE_SLICE
from kubestow.api.node import Node
from kubestow.engine.arrays import Integers
from kubestow.engine.dra.allocated import AllocatedState, held_by
from kubestow.engine.dra.devices import DeviceInterner, DeviceSet, DeviceState, NodeDevices
from kubestow.engine.dra.pools import DeviceId, PoolId, pool_id
from kubestow.engine.snapshot import NodeInfo, Snapshot, Tracker
from kubestow.engine.snapshot.claims import are_allocated

_SPARE_STATES = 50_000


class Inventory(Tracker):
    """Changes are recorded as they come, and applied when `numbers` is next called."""

    kinds = (RESOURCE_SLICE, DEVICE_CLASS, DEVICE_TAINT_RULE)
    per_device_selection = False

    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__(snapshot)
        self.states: list[tuple[DeviceState, ...] | None] = [()]
        """By number: the states of a node's devices, or None with an invalid pool. Renumbering starts a new list."""
        self.verdicts: dict[Any, Any] = {}
        """For callers' caches that are keyed by state number. Cleared on renumbering."""
        self._interner = DeviceInterner(snapshot)
        self._numbers = np.zeros(snapshot.size, np.int64)
        self._number_of: dict[object, int] = {}
        self._device_sets: dict[int, tuple[DeviceSet, DeviceSet]] = {}
        self._common: dict[object, DeviceSet] = {}
        self._listing: defaultdict[PoolId, set[DeviceSet]] = defaultdict(set)
        self._arrived: set[int] = set()
        self._changed: set[DeviceSet] = set()
        self._shared_slices = [
            each
            for each in snapshot.shared_slices
            if self.per_device_selection or not each.spec.per_device_node_selection
        ]
        _warn_of_unallocated_claims(snapshot)

    def on_node(self, row: int, node: NodeInfo, sign: int) -> None:
        if sign > 0:
            self._arrived.add(row)
            return
        self._arrived.discard(row)
        self._numbers[row] = 0
        if row in self._device_sets:
            own, common = self._device_sets.pop(row)
            common.rows.remove(row)
            self._changed.discard(own)
            for pool in own.pools:
                self._listing[pool.driver, pool.name].remove(own)
                if not self._listing[pool.driver, pool.name]:
                    del self._listing[pool.driver, pool.name]

    def on_claim(self, claim: ResourceClaim, sign: int) -> None:
        for held in held_by(claim):
            self._changed.update(self._listing.get((held.driver, held.pool), ()))

    def numbers(self) -> Integers:
        """The number of each row's state."""
        if self._arrived or self._changed:
            self._apply_changes()
        return self._numbers

    def node_devices(self, row: int) -> NodeDevices:
        self.numbers()
        own, common = self._device_sets[row]
        if not common.pools:
            return NodeDevices(own.pools, own.entries, own.device_states, own.valid)
        return NodeDevices(
            own.pools + common.pools,
            own.entries + common.entries,
            own.device_states + common.device_states,
            own.valid and common.valid,
        )

    def _apply_changes(self) -> None:
        for row in self._arrived:
            self._add_node(row)
        self._arrived.clear()
        uses = self.snapshot.tracker(AllocatedState).uses
        rows: set[int] = set()
        for device_set in self._changed:
            device_set.count(uses, self._interner)
            rows |= device_set.rows
        self._changed.clear()
        if len(self.states) > 4 * len(self._numbers) + _SPARE_STATES:
            self.states, self._number_of, self._interner = [()], {}, DeviceInterner(self.snapshot)
            self.verdicts.clear()
            rows = set(self._device_sets)
        for row in rows:
            own, common = self._device_sets[row]
            key = own.shape, own.device_states, common.shape, common.device_states
            if (number := self._number_of.get(key)) is None:
                number = self._number_of[key] = len(self.states)
                self.states.append(own.device_states + common.device_states if own.valid and common.valid else None)
            self._numbers[row] = number

    def _add_node(self, row: int) -> None:
        info = self.snapshot.at(row)
        own_pools = {pool_id(each) for each in info.slices}
        own_slices = list(info.slices)
        common_slices: list[ResourceSlice] = []
        unreachable: set[DeviceId] = set()
        for each in self._shared_slices:
            spec = each.spec
            if spec.per_device_node_selection:
                elsewhere = [
                    (*pool_id(each), device.name) for device in spec.devices if not _reaches(device, info.node)
                ]
                if len(elsewhere) == len(spec.devices):
                    continue
                unreachable.update(elsewhere)
            elif not _reaches(spec, info.node):
                continue
            # A pool must be seen whole, for its generation and its completeness.
            (own_slices if pool_id(each) in own_pools else common_slices).append(each)
        hidden = frozenset(unreachable)
        key = tuple(map(id, common_slices)), hidden
        if key not in self._common:
            self._common[key] = self._listed(DeviceSet(common_slices, hidden, self._interner))
        self._device_sets[row] = self._listed(DeviceSet(own_slices, hidden, self._interner)), self._common[key]
        for device_set in self._device_sets[row]:
            device_set.rows.add(row)

    def _listed(self, device_set: DeviceSet) -> DeviceSet:
        for pool in device_set.pools:
            self._listing[pool.driver, pool.name].add(device_set)
        self._changed.add(device_set)
        return device_set


class PartitionedInventory(Inventory):
    """With DRAPartitionableDevices, slices that select nodes device by device count too."""

    per_device_selection = True


def _warn_of_unallocated_claims(snapshot: Snapshot) -> None:
    for node in snapshot.nodes:
        for pod in node.by_key.values():
            if pod.spec.resource_claims and pod.spec.node_name and not are_allocated(pod.claims, pod.pod):
                snapshot.warn(
                    "bound pods' claims are missing or not allocated, so their devices count as free", pod.key
                )


def _reaches(listed: Device | ResourceSliceSpec, node: Node) -> bool:
    if listed.node_name:
        return listed.node_name == node.name
    return listed.all_nodes or bool(listed.node_selector and listed.node_selector.matches(node.name, node.labels))
