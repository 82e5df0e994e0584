"""The device state of each node. States are numbered, so that nodes in the same state share one result."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from kubestow.api.dra import ResourceClaim, ResourceSlice
from kubestow.api.kinds import DEVICE_CLASS, DEVICE_TAINT_RULE, RESOURCE_SLICE
from kubestow.engine.arrays import Integers
from kubestow.engine.dra.allocated import AllocatedState, held_by
from kubestow.engine.dra.attributes import AttributesRead
from kubestow.engine.dra.devices import DeviceInterner, DeviceSet, DeviceState, NodeDevices, PoolRules
from kubestow.engine.dra.pools import DeviceId, Pool, PoolId, gather, pool_id
from kubestow.engine.dra.requests import alternatives
from kubestow.engine.dra.selectors import reaches
from kubestow.engine.snapshot import NodeInfo, Snapshot, Tracker
from kubestow.engine.snapshot.claims import are_allocated

_SPARE_STATES = 50_000
_OLD_FORM = (
    "from Kubernetes 1.35 a slice has devices or sharedCounters, so devices beside counters are left out of these pools"
)


class _NodeSets(NamedTuple):
    own: DeviceSet
    common: DeviceSet
    order: tuple[int, ...]
    """The order in which the devices of the two are tried. Empty if it is the node's own first."""


class Inventory(Tracker):
    """Changes are recorded as they come, and applied when `numbers` is next called. Get one with `inventory_of`."""

    kinds = (RESOURCE_SLICE, DEVICE_CLASS, DEVICE_TAINT_RULE)
    rules = PoolRules()

    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__(snapshot)
        self.states: list[tuple[DeviceState, ...] | None] = [()]
        """By number: the states of a node's devices, or None if an invalid pool makes allocating an error.

        Renumbering starts a new list.
        """
        self.with_invalid_pools: set[int] = set()
        """State numbers."""
        self.verdicts: dict[Any, Any] = {}
        """For callers' caches that are keyed by state number. Cleared on renumbering."""
        self._read = AttributesRead()
        self._interner = DeviceInterner(snapshot, self.rules, self._read)
        self._numbers = np.zeros(snapshot.size, np.int64)
        self._number_of: dict[object, int] = {}
        self._device_sets: dict[int, _NodeSets] = {}
        self._common: dict[object, DeviceSet] = {}
        self._listing: defaultdict[PoolId, set[DeviceSet]] = defaultdict(set)
        self._arrived: set[int] = set()
        self._changed: set[DeviceSet] = set()
        self._shared_slices = [
            each for each in snapshot.shared_slices if self.rules.partitions or not each.spec.per_device_node_selection
        ]
        self._slices: defaultdict[PoolId, dict[str, list[ResourceSlice]]] = defaultdict(dict)
        """By the name of their node, which is empty for shared ones."""
        self._changed_pools: set[PoolId] = set()
        self._faulty_counters: dict[PoolId, list[ResourceSlice]] = {}
        """The slices with counters of each incomplete or invalid pool, where those count for every node."""
        cluster = snapshot.cluster
        absent = [each for each in cluster.slices.values() if each.spec.node_name]
        self._index(
            (*snapshot.shared_slices, *(each for each in absent if each.spec.node_name not in cluster.nodes)), 1
        )
        _warn_of_unallocated_claims(snapshot)

    def on_node(self, row: int, node: NodeInfo, sign: int) -> None:
        self._drop_node(row)
        if sign > 0:
            self._arrived.add(row)
        self._index(node.slices, sign)

    def on_claim(self, claim: ResourceClaim, sign: int) -> None:
        for held in held_by(claim):
            self._changed.update(self._listing.get((held.driver, held.pool), ()))

    def prepare_for(self, claims: Iterable[ResourceClaim]) -> None:
        """Tell devices apart by what these claims read, before their requests meet any. It may renumber the states."""
        classes, specs = self.snapshot.cluster.device_classes, [claim.spec.devices for claim in claims]
        asked = [each for spec in specs for request in spec.requests for _, each in alternatives(request)]
        used = filter(None, (classes.get(each.device_class_name) for each in asked))
        selectors = [selector for each in asked for selector in each.selectors]
        selectors += [selector for each in used for selector in each.spec.selectors]
        compared = [each.match_attribute or each.distinct_attribute for spec in specs for each in spec.constraints]
        if self._read.add(selectors, compared) and self._device_sets:
            self._arrived.update(self._device_sets)
            self._device_sets, self._common = {}, {}
            self._listing.clear()
            self._changed.clear()
            self._renumber()

    def numbers(self) -> Integers:
        """The number of each row's state."""
        if self._arrived or self._changed or self._changed_pools:
            self._apply_changes()
        return self._numbers

    def node_devices(self, row: int) -> NodeDevices:
        self.numbers()
        own, common, order = self._device_sets[row]
        if not common.pools:
            return NodeDevices(own.pools, own.entries, own.device_states, own.invalid)
        entries = own.entries + common.entries
        return NodeDevices(
            own.pools + common.pools,
            [entries[each] for each in order] or entries,
            self._device_states(row),
            own.invalid | common.invalid,
        )

    def _device_states(self, row: int) -> tuple[DeviceState, ...]:
        own, common, order = self._device_sets[row]
        device_states = own.device_states + common.device_states
        return tuple([device_states[each] for each in order]) or device_states

    def _index(self, slices: Iterable[ResourceSlice], sign: int) -> None:
        grouped: defaultdict[tuple[PoolId, str], list[ResourceSlice]] = defaultdict(list)
        for each in slices if self.rules.validates else ():
            grouped[pool_id(each), each.spec.node_name].append(each)
        for (pool, node), members in grouped.items():
            self._changed_pools.add(pool)
            if sign > 0:
                self._slices[pool][node] = members
            else:
                self._slices[pool].pop(node, None)

    def _slices_of(self, pool: PoolId) -> list[ResourceSlice]:
        return [each for members in self._slices.get(pool, {}).values() for each in members]

    def _apply_changes(self) -> None:
        for row in self._rows_of_changed_pools():
            self._drop_node(row)
            self._arrived.add(row)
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
            self._renumber()
            rows = set(self._device_sets)
        for row in rows:
            own, common, order = self._device_sets[row]
            key = own.shape, own.device_states, common.shape, common.device_states, order
            if (number := self._number_of.get(key)) is None:
                number = self._number_of[key] = len(self.states)
                if invalid := own.invalid or common.invalid:
                    self.with_invalid_pools.add(number)
                self.states.append(None if invalid and not self.rules.validates else self._device_states(row))
            self._numbers[row] = number

    def _renumber(self) -> None:
        self.states, self._number_of = [()], {}
        self._interner = DeviceInterner(self.snapshot, self.rules, self._read)
        self.verdicts.clear()
        self.with_invalid_pools.clear()

    def _rows_of_changed_pools(self) -> set[int]:
        """A slice that comes or goes with its node changes the pool for the other nodes that see it."""
        rows: set[int] = set()
        for changed in self._changed_pools:
            rows.update(*(each.rows for each in self._listing.get(changed, ())))
            if not (slices := self._slices_of(changed)):
                self._slices.pop(changed, None)
            counters = [each for each in slices if each.spec.shared_counters and self.rules.counters_reach_all_nodes]
            faulty = counters and any(not each.complete or self.rules.fault(each) for each in self._pools(counters))
            if self._faulty_counters.pop(changed, None) or faulty:
                rows.update(self._device_sets)
            if faulty:
                self._faulty_counters[changed] = counters
        self._changed_pools.clear()
        return rows

    def _pools(self, slices: Iterable[ResourceSlice]) -> list[Pool]:
        whole = (pool.with_others(self._slices_of((pool.driver, pool.name))) for pool in gather(slices))
        return [pool for pool in whole if pool]

    def _add_node(self, row: int) -> None:
        info = self.snapshot.at(row)
        own_pools = {pool_id(each) for each in info.slices}
        own_slices = {id(each): each for each in info.slices}
        common_slices: list[ResourceSlice] = []
        unreachable: set[DeviceId] = set()
        for each in self._shared_slices:
            spec, pool = each.spec, pool_id(each)
            if spec.per_device_node_selection:
                elsewhere = [(*pool, device.name) for device in spec.devices if not reaches(device, info.node)]
                if len(elsewhere) == len(spec.devices):
                    continue
                unreachable.update(elsewhere)
            elif not reaches(spec, info.node):
                continue
            # A pool must be seen whole, and one with slices on nodes changes as they come and go.
            if pool in own_pools or len(self._slices.get(pool, ())) > 1 or pool in self._faulty_counters:
                own_slices[id(each)] = each
            else:
                common_slices.append(each)
        own_slices |= {id(each): each for counters in self._faulty_counters.values() for each in counters}
        hidden = frozenset(unreachable)
        key = tuple(map(id, common_slices)), hidden
        if key not in self._common:
            self._common[key] = self._device_set(common_slices, hidden)
        own, common = self._device_set(own_slices.values(), hidden), self._common[key]
        self._device_sets[row] = _NodeSets(own, common, self._order(own, common))
        own.rows.add(row)
        common.rows.add(row)

    def _drop_node(self, row: int) -> None:
        self._arrived.discard(row)
        self._numbers[row] = 0
        if row in self._device_sets:
            own, common, _ = self._device_sets.pop(row)
            common.rows.remove(row)
            self._changed.discard(own)
            for pool in own.pools:
                self._listing[pool.driver, pool.name].remove(own)
                if not self._listing[pool.driver, pool.name]:
                    del self._listing[pool.driver, pool.name]

    def _device_set(self, slices: Iterable[ResourceSlice], hidden: frozenset[DeviceId]) -> DeviceSet:
        device_set = DeviceSet(self._pools(slices), hidden, self._interner, self.rules)
        for pool in device_set.pools:
            if self.rules.validates and any(each.spec.devices and each.spec.shared_counters for each in pool.slices):
                self.snapshot.warn(_OLD_FORM, f"{pool.driver}/{pool.name}")
            self._listing[pool.driver, pool.name].add(device_set)
        self._changed.add(device_set)
        return device_set

    def _order(self, own: DeviceSet, common: DeviceSet) -> tuple[int, ...]:
        """Pools with binding conditions come last."""
        if not (own.entries and common.entries):
            return ()
        rank = {
            id(pool): (pool.has_binding_conditions, (pool.driver, pool.name) if self.rules.sorts else ())
            for pool in own.pools + common.pools
        }
        ranks = [rank[id(entry.pool)] for entry in own.entries + common.entries]
        return () if ranks == sorted(ranks) else tuple(sorted(range(len(ranks)), key=ranks.__getitem__))


def inventory_of(snapshot: Snapshot, gates: Mapping[str, bool]) -> Inventory:
    return snapshot.tracker(_inventory_type(PoolRules.of(gates)))


@cache
def _inventory_type(rules: PoolRules) -> type[Inventory]:
    """A snapshot has one tracker of each type."""
    return type("Inventory", (Inventory,), {"rules": rules})


def _warn_of_unallocated_claims(snapshot: Snapshot) -> None:
    for node in snapshot.nodes:
        for pod in node.by_key.values():
            claiming = pod.spec.resource_claims or pod.pod.status.extended_resource_claim_status
            if claiming and pod.spec.node_name and not are_allocated(pod.claims, pod.pod):
                snapshot.warn(
                    "bound pods' claims are missing or not allocated, so their devices count as free", pod.key
                )
