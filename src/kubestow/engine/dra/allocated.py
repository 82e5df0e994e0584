"""What the allocated claims use of each device. Mirrors internal/allocatedstate.go."""

from typing import NamedTuple

from kubestow.api.dra import AllocatedDevice, CounterSet, Device, ResourceClaim
from kubestow.engine.dra.pools import DeviceId, gather
from kubestow.engine.snapshot import Snapshot, Tracker


class Use(NamedTuple):
    owners: int = 0
    """Allocations of the whole device."""
    shares: int = 0
    consumed: tuple[tuple[str, int], ...] = ()
    """What the shares take of each capacity, in billionths."""


UNUSED = Use()


def held_by(claim: ResourceClaim) -> list[AllocatedDevice]:
    """The devices allocated to the claim, except those with admin access, which stay available to others."""
    allocation = claim.status.allocation
    return [each for each in allocation.devices.results if not each.admin_access] if allocation else []


class AllocatedState(Tracker):
    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__(snapshot)
        self.uses: dict[DeviceId, Use] = {}

    def on_claim(self, claim: ResourceClaim, sign: int) -> None:
        for held in held_by(claim):
            device = held.driver, held.pool, held.device
            owners, shares, consumed = self.uses.pop(device, UNUSED)
            if held.share_id:
                amounts = dict(consumed)
                for name, amount in held.consumed_capacity.items():
                    amounts[name] = amounts.get(name, 0) + sign * amount.nano
                use = Use(owners, shares + sign, tuple(sorted(each for each in amounts.items() if each[1])))
            else:
                use = Use(owners + sign, shares, consumed)
            if use != UNUSED:
                self.uses[device] = use


class PoolUse(NamedTuple):
    driver: str
    pool: str
    allocated: float
    """A shared device counts as the fraction that is taken of its fullest capacity."""
    total: int
    """A partitionable device is one set of counters, and is as full as its fullest counter."""
    complete: bool


def device_use(snapshot: Snapshot, row: int) -> list[PoolUse]:
    """How full each of a node's own pools is."""
    found = []
    for pool in gather(snapshot.at(row).slices):
        uses = snapshot.tracker(AllocatedState).uses
        devices = [device for each in pool.slices for device in each.spec.devices]
        used = [
            (device, _fraction(device, uses.get((pool.driver, pool.name, device.name), UNUSED))) for device in devices
        ]
        whole = [fraction for device, fraction in used if not device.consumes_counters]
        partitions = [device for device, fraction in used if fraction]
        whole += [_consumed(counters, partitions) for each in pool.slices for counters in each.spec.shared_counters]
        found.append(PoolUse(pool.driver, pool.name, sum(whole), len(whole), pool.complete))
    return found


def _consumed(counter_set: CounterSet, allocated: list[Device]) -> float:
    taken = [
        each.counters
        for device in allocated
        for each in device.consumes_counters
        if each.counter_set == counter_set.name
    ]
    fractions = (
        sum(each[name].value.nano for each in taken if name in each) / counter.value.nano
        for name, counter in counter_set.counters.items()
        if counter.value.nano
    )
    return min(1.0, max(fractions, default=0.0))


def _fraction(device: Device, use: Use) -> float:
    if use.owners or not use.shares:
        return float(use.owners > 0)
    sizes = {name: capacity.value.nano for name, capacity in device.capacity.items()}
    return min(1.0, max((amount / sizes[name] for name, amount in use.consumed if sizes.get(name)), default=1.0))
