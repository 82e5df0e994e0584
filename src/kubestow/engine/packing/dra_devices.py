"""GPUs that pods claim through DRA, whole or in shares. The scheduler chooses among them."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from kubestow.api.dra import ResourceClaim
from kubestow.api.gpus import is_gpu_driver
from kubestow.api.meta import signature
from kubestow.engine.arrays import Integers, Mask
from kubestow.engine.dra.devices import DeviceState, DeviceType
from kubestow.engine.dra.extended_resources import extended_resource_claim, requested_classes, served_resources
from kubestow.engine.dra.inventory import Inventory
from kubestow.engine.dra.requests import RequestContext, SubRequest, alternatives, resolve
from kubestow.engine.dra.search import Pick
from kubestow.engine.packing.extended_resources import PodShape
from kubestow.engine.packing.fragmentation import PARTS, by_size, parts
from kubestow.engine.packing.tables import FragmentationTable, FreeGpus, Shape
from kubestow.engine.packing.workload_mix import Sample
from kubestow.engine.snapshot import PodInfo
from kubestow.engine.snapshot.claims import is_extended_resource_claim

Picker = Callable[[int], Sequence[Pick]]
"""The devices that a pod would get on the node of a row."""


class _FreeDevice(NamedTuple):
    free: float
    unused: list[float]
    """The fraction that is expected to stay unused, indexed by the number of free parts."""
    group: Hashable


def is_packed(device_type: DeviceType) -> bool:
    """Partitions overlap, so they cannot be counted as GPUs."""
    return is_gpu_driver(device_type.driver) and device_type.reachable and not device_type.device.consumes_counters


class DraGpus:
    """The GPUs of one driver. `layouts` has the device types that nodes have, and `layout_of` indexes it by row."""

    def __init__(
        self,
        driver: str,
        inventory: Inventory,
        layouts: list[tuple[DeviceType, ...]],
        layout_of: Integers,
        context: RequestContext,
    ) -> None:
        self.driver = driver
        self._inventory = inventory
        self._context = context
        self._layouts = [
            [device_type for device_type in device_types if self._is_ours(device_type)] for device_types in layouts
        ]
        self._layout_of = layout_of
        self.installed: Integers = np.array([len(device_types) for device_types in self._layouts])[layout_of]
        self._subrequests: list[tuple[SubRequest, int]] = []
        self._attribute = ""
        """The `matchAttribute` that is most common in the workload mix."""
        self._device = cache(self._describe)
        self._unused = cache(self._tabulate)
        self._shares: dict[tuple[int, DeviceType], tuple[SubRequest, float]] = {}

    def pod_shapes(self, sample: Sample) -> Iterator[PodShape]:
        """Call it once, before any other method: it records the requests that they use."""
        by_claims: dict[bytes, Sample] = {}
        for pod, count in sample:
            by_claims.setdefault(signature([claim.spec for claim in self._claims(pod)]), []).append((pod, count))
        attributes = Counter[str]()
        for pods in by_claims.values():
            total, gpus, matched = sum(count for _, count in pods), 0.0, set[str]()
            rows = self.installed > 0
            for subrequest in self._first_subrequests(pods[0][0]):
                suited, device_types = self._suited(subrequest)
                if device_types:
                    count = len(device_types) if subrequest.takes_all else subrequest.count
                    gpus += count * self._share(subrequest, device_types[0])
                    rows = rows & suited
                    matched |= {each.attribute for each in subrequest.constraints if not each.distinct}
                    self._subrequests.append((subrequest, total * count))
            if gpus > 1:
                attributes.update(dict.fromkeys(sorted(matched), total))
            for pod, count in pods if gpus else ():
                yield PodShape(
                    pod, count, Shape.of(pod, round(gpus) if gpus > 1 else gpus, together=bool(matched)), rows
                )
        self._attribute = max(attributes, key=attributes.__getitem__, default="")

    def state(self, row: int) -> Hashable:
        return self._inventory.numbers().item(row)

    def states(self, rows: Integers) -> Integers:
        return self._inventory.numbers()[rows]

    def free_gpus(self, row: int, table: FragmentationTable, picker: Picker | None) -> FreeGpus:
        device_states = self._inventory.states[self._inventory.numbers().item(row)] or ()
        taken: dict[int, float] = {}
        for subrequest, position in picker(row) if picker else ():
            if not subrequest.spec.admin_access:
                taken[position] = taken.get(position, 0) + self._share(subrequest, device_states[position].device_type)
        stranded = usable = 0.0
        whole: dict[Hashable, int] = {}
        for position, device in enumerate(map(self._device, device_states)):
            if device and (free := device.free - taken.get(position, 0)) > 0:
                left = device.unused[parts(free)]
                stranded += left
                if free < 1:
                    usable += free - left
                else:
                    whole[device.group] = whole.get(device.group, 0) + 1
        count = sum(whole.values())
        if not self._attribute:
            return FreeGpus(stranded, usable + count, count)
        groups = tuple(sorted(whole.values()))
        return FreeGpus(stranded + sum(map(table.stranded_among, groups)), usable + count, count, groups)

    def ranks(
        self, subrequest: SubRequest, device_states: Sequence[DeviceState], candidates: list[int]
    ) -> dict[int, tuple[float, ...]]:
        """Lowest for the device that strands least, then for the fullest, then by its free neighbours."""
        devices = list(map(self._device, device_states))
        groups = [each.group for each in devices if each and each.free == 1] if self._attribute else []
        ranks: dict[int, tuple[float, ...]] = {}
        for position in candidates:
            if device := devices[position]:
                free, unused, group = device
                after = max(free - self._share(subrequest, device_states[position].device_type), 0)
                ranks[position] = round(unused[parts(after)] - unused[parts(free)], 9), free, groups.count(group)
        return ranks

    def _is_ours(self, device_type: DeviceType) -> bool:
        return device_type.driver == self.driver and is_packed(device_type)

    def _claims(self, pod: PodInfo) -> list[ResourceClaim]:
        """With the one that it gets where DRA serves its extended resources."""
        gates = self._context.gates
        classes = requested_classes(pod, served_resources(self._inventory.snapshot, gates))
        own = [each for each in pod.claims if not is_extended_resource_claim(each, pod.pod)]
        return [*own, extended_resource_claim(pod.pod, classes, gates)] if classes else list(pod.claims)

    def _first_subrequests(self, pod: PodInfo) -> list[SubRequest]:
        claims = self._claims(pod)
        requests = [request for claim in claims for request in claim.spec.devices.requests]
        if any(
            subrequest.device_class_name not in self._context.classes
            for r in requests
            for _, subrequest in alternatives(r)
        ):
            return []
        return [first for first, *_ in resolve(claims, self._context) if not first.spec.admin_access]

    def _suited(self, subrequest: SubRequest) -> tuple[Mask, list[DeviceType]]:
        """The nodes with a matching device, allocated or not, and those devices on one of them."""

        def suits(device_type: DeviceType) -> bool:
            return subrequest.fit(device_type).allowed and self._share(subrequest, device_type) <= 1

        suited = np.array([any(map(suits, device_types)) for device_types in self._layouts])
        return suited[self._layout_of], list(filter(suits, self._layouts[suited.argmax()]))

    def _share(self, subrequest: SubRequest, device_type: DeviceType) -> float:
        """The fraction of the device that the subrequest takes: the largest over its capacities."""
        if (known := self._shares.get((id(subrequest), device_type))) is None:
            fit, capacity = subrequest.fit(device_type), device_type.device.capacity
            shares = [amount.nano / size for name, amount in fit.amounts.items() if (size := capacity[name].value.nano)]
            share = max(shares, default=0)
            known = self._shares[id(subrequest), device_type] = subrequest, share if fit.shared else max(share, 1)
        return known[1]

    def _describe(self, state: DeviceState) -> _FreeDevice | None:
        device_type = state.device_type
        if state.use.owners or not self._is_ours(device_type):
            return None
        sizes = {name: capacity.value.nano for name, capacity in device_type.device.capacity.items()}
        free = min((state.left[name] / size for name, size in sizes.items() if size), default=1)
        group = device_type.attribute(self._attribute) if self._attribute else None
        return _FreeDevice(max(free, 0), self._unused(device_type), group)

    def _tabulate(self, device_type: DeviceType) -> list[float]:
        counts = Counter[int]()
        for subrequest, count in self._subrequests if device_type.device.allow_multiple_allocations else ():
            if subrequest.fit(device_type).allowed and 0 < (share := self._share(subrequest, device_type)) <= 1:
                counts[max(parts(share), 1)] += count
        return _unused_of(tuple(sorted(counts.items())) or ((PARTS, 1),))


@lru_cache(maxsize=64)
def _unused_of(counts: tuple[tuple[int, int], ...]) -> list[float]:
    sizes, weights = np.array(counts).T
    unused: list[float] = (by_size(sizes, weights.astype(float), PARTS) / PARTS).tolist()
    return unused


def dra_gpus(inventory: Inventory, context: RequestContext) -> list[DraGpus]:
    numbers, number_of = np.unique(inventory.numbers(), return_inverse=True)
    layouts: dict[tuple[DeviceType, ...], int] = {}
    found = [tuple([state.device_type for state in inventory.states[number] or ()]) for number in numbers.tolist()]
    layout_of = np.array([layouts.setdefault(device_types, len(layouts)) for device_types in found], np.int64)[
        number_of
    ]
    device_types = {device_type for each in layouts for device_type in each}
    partitioned = {device_type.driver for device_type in device_types if device_type.device.consumes_counters}
    for driver in sorted(filter(is_gpu_driver, partitioned)):
        inventory.snapshot.warn("the pack strategy leaves partitionable devices to the default order", driver)
    drivers = sorted({device_type.driver for device_type in device_types if is_packed(device_type)})
    return [DraGpus(driver, inventory, list(layouts), layout_of, context) for driver in drivers]
