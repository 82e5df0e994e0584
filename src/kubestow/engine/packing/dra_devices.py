"""GPUs that pods claim through DRA, whole or in shares. The scheduler chooses among them."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from kubestow.api.gpus import is_gpu_driver
from kubestow.api.meta import signature
from kubestow.engine.arrays import Integers, Mask
from kubestow.engine.dra.devices import DeviceState, DeviceType
from kubestow.engine.dra.inventory import Inventory
from kubestow.engine.dra.requests import RequestContext, SubRequest, alternatives, resolve
from kubestow.engine.dra.search import Pick
from kubestow.engine.packing.extended_resources import PodShape
from kubestow.engine.packing.fragmentation import PARTS, by_size, parts
from kubestow.engine.packing.tables import FragmentationTable, FreeGpus, Shape
from kubestow.engine.packing.workload_mix import Sample
from kubestow.engine.snapshot import PodInfo

Picker = Callable[[int], Sequence[Pick]]
"""The devices that a pod would get on the node of a row."""


class _Device(NamedTuple):
    free: float
    leftovers: list[float]
    """What will stay empty of it, by the parts that are free."""
    group: Hashable


def is_packed(kind: DeviceType) -> bool:
    """Partitions overlap, so they cannot be counted as GPUs."""
    return is_gpu_driver(kind.driver) and kind.reachable and not kind.device.consumes_counters


class DraGpus:
    """Those of one driver. `layouts` has the kinds of device that nodes have, and `layout_of` indexes it by row."""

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
        self._layouts = [[kind for kind in kinds if self._is_ours(kind)] for kinds in layouts]
        self._layout_of = layout_of
        self.installed: Integers = np.array([len(kinds) for kinds in self._layouts])[layout_of]
        self._wishes: list[tuple[SubRequest, int]] = []
        self._attribute = ""
        """What the mix most often wants its devices to have in common."""
        self._device = cache(self._describe)
        self._leftovers = cache(self._tabulate)
        self._shares: dict[tuple[int, DeviceType], tuple[SubRequest, float]] = {}

    def customers(self, sample: Sample) -> Iterator[PodShape]:
        """Call it once, before all else."""
        by_claims: dict[bytes, Sample] = {}
        for pod, count in sample:
            by_claims.setdefault(signature([claim.spec for claim in pod.claims]), []).append((pod, count))
        attributes = Counter[str]()
        for pods in by_claims.values():
            total, gpus, matched = sum(count for _, count in pods), 0.0, set[str]()
            rows = self.installed > 0
            for wish in self._first_wishes(pods[0][0]):
                suited, kinds = self._suited(wish)
                if kinds:
                    count = len(kinds) if wish.takes_all else wish.count
                    gpus += count * self._share(wish, kinds[0])
                    rows = rows & suited
                    matched |= {each.attribute for each in wish.constraints if not each.distinct}
                    self._wishes.append((wish, total * count))
            if gpus > 1:
                attributes.update(dict.fromkeys(sorted(matched), total))
            for pod, count in pods if gpus else ():
                yield PodShape(
                    pod, count, Shape.of(pod, round(gpus) if gpus > 1 else gpus, together=bool(matched)), rows
                )
        self._attribute = max(attributes, key=attributes.__getitem__, default="")

    def states(self, rows: Integers) -> Integers:
        return self._inventory.numbers()[rows]

    def room(self, row: int, forecast: FragmentationTable, picker: Picker | None) -> FreeGpus:
        slots = self._inventory.states[self._inventory.numbers().item(row)] or ()
        taken: dict[int, float] = {}
        for wish, position in picker(row) if picker else ():
            if not wish.spec.admin_access:
                taken[position] = taken.get(position, 0) + self._share(wish, slots[position].kind)
        stranded = usable = 0.0
        whole: dict[Hashable, int] = {}
        for position, device in enumerate(map(self._device, slots)):
            if device and (free := device.free - taken.get(position, 0)) > 0:
                left = device.leftovers[parts(free)]
                stranded += left
                if free < 1:
                    usable += free - left
                else:
                    whole[device.group] = whole.get(device.group, 0) + 1
        count = sum(whole.values())
        if not self._attribute:
            return FreeGpus(stranded, usable + count, count)
        groups = tuple(sorted(whole.values()))
        return FreeGpus(stranded + sum(map(forecast.stranded_among, groups)), usable + count, count, groups)

    def ranks(
        self, wish: SubRequest, slots: Sequence[DeviceState], candidates: list[int]
    ) -> dict[int, tuple[float, ...]]:
        """Lowest for the device that strands least, then for the fullest, then by its free neighbours."""
        devices = list(map(self._device, slots))
        groups = [each.group for each in devices if each and each.free == 1] if self._attribute else []
        ranks: dict[int, tuple[float, ...]] = {}
        for position in candidates:
            if device := devices[position]:
                free, leftovers, group = device
                after = max(free - self._share(wish, slots[position].kind), 0)
                ranks[position] = round(leftovers[parts(after)] - leftovers[parts(free)], 9), free, groups.count(group)
        return ranks

    def _is_ours(self, kind: DeviceType) -> bool:
        return kind.driver == self.driver and is_packed(kind)

    def _first_wishes(self, pod: PodInfo) -> list[SubRequest]:
        requests = [request for claim in pod.claims for request in claim.spec.devices.requests]
        if any(wish.device_class_name not in self._context.classes for r in requests for _, wish in alternatives(r)):
            return []
        return [first for first, *_ in resolve(pod.claims, self._context) if not first.spec.admin_access]

    def _suited(self, wish: SubRequest) -> tuple[Mask, list[DeviceType]]:
        """The nodes with a device that would do when free, and those devices on one of them."""

        def suits(kind: DeviceType) -> bool:
            return wish.fit(kind).allowed and self._share(wish, kind) <= 1

        suited = np.array([any(map(suits, kinds)) for kinds in self._layouts])
        return suited[self._layout_of], list(filter(suits, self._layouts[suited.argmax()]))

    def _share(self, wish: SubRequest, kind: DeviceType) -> float:
        """Of the capacity of which it takes most."""
        if (known := self._shares.get((id(wish), kind))) is None:
            fit, capacity = wish.fit(kind), kind.device.capacity
            shares = [amount.nano / size for name, amount in fit.amounts.items() if (size := capacity[name].value.nano)]
            share = max(shares, default=0)
            known = self._shares[id(wish), kind] = wish, share if fit.shared else max(share, 1)
        return known[1]

    def _describe(self, slot: DeviceState) -> _Device | None:
        kind = slot.kind
        if slot.use.owners or not self._is_ours(kind):
            return None
        sizes = {name: capacity.value.nano for name, capacity in kind.device.capacity.items()}
        free = min((slot.left[name] / size for name, size in sizes.items() if size), default=1)
        group = kind.attribute(self._attribute) if self._attribute else None
        return _Device(max(free, 0), self._leftovers(kind), group)

    def _tabulate(self, kind: DeviceType) -> list[float]:
        counts = Counter[int]()
        for wish, count in self._wishes if kind.device.allow_multiple_allocations else ():
            if wish.fit(kind).allowed and 0 < (share := self._share(wish, kind)) <= 1:
                counts[max(parts(share), 1)] += count
        return _leftovers_of(tuple(sorted(counts.items())) or ((PARTS, 1),))


@lru_cache(maxsize=64)
def _leftovers_of(counts: tuple[tuple[int, int], ...]) -> list[float]:
    sizes, weights = np.array(counts).T
    leftovers: list[float] = (by_size(sizes, weights.astype(float), PARTS) / PARTS).tolist()
    return leftovers


def claimed_gpus(inventory: Inventory, context: RequestContext) -> list[DraGpus]:
    numbers, number_of = np.unique(inventory.numbers(), return_inverse=True)
    layouts: dict[tuple[DeviceType, ...], int] = {}
    found = [tuple([slot.kind for slot in inventory.states[number] or ()]) for number in numbers.tolist()]
    layout_of = np.array([layouts.setdefault(kinds, len(layouts)) for kinds in found], np.int64)[number_of]
    kinds = {kind for each in layouts for kind in each}
    partitioned = {kind.driver for kind in kinds if kind.device.consumes_counters}
    for driver in sorted(filter(is_gpu_driver, partitioned)):
        inventory.snapshot.warn("the pack strategy leaves partitionable devices to the default order", driver)
    drivers = sorted({kind.driver for kind in kinds if is_packed(kind)})
    return [DraGpus(driver, inventory, list(layouts), layout_of, context) for driver in drivers]
