"""Where Kubernetes 1.34 may trip over consumable capacity. The fault is not copied, so it gets a warning."""

from collections.abc import Iterator

from kubestow.api.dra import ResourceSlice
from kubestow.engine.dra.capacity import consumption
from kubestow.engine.dra.devices import DeviceState, NodeDevices
from kubestow.engine.dra.requests import Alternatives, SubRequest, has_room

_NTH_DEVICE = (
    "for a request's nth device, Kubernetes 1.34 also wants capacity on the nth device of the slice, "
    "so it may reject claims that are predicted to fit on devices of these drivers"
)
_SHORT_SLICE = (
    "with consumable capacity, kube-scheduler 1.34 crashes if a request's nth device is in a slice of fewer than n "
    "devices, which can happen with these drivers"
)


def capacity_faults(requests: list[Alternatives], shelf: NodeDevices) -> Iterator[tuple[str, str]]:
    """Warnings, each with a driver. They err towards caution, since kube-scheduler tries pools in random order."""
    for wish in (wish for request in requests for wish in request):
        usable = [position for position, slot in enumerate(shelf.slots) if wish[slot] > 0]
        most = len(usable) if wish.takes_all else wish.count
        if not any(wish.fit(shelf.slots[each].kind).shared for each in usable):
            most = min(most, len(usable))
        for home in {id(shelf.entries[each].slice): shelf.entries[each].slice for each in usable}.values():
            first = _slots_of(home, shelf)[:most]
            if len(first) < most:
                yield _SHORT_SLICE, home.spec.driver
            if not all(_surely_has_room(slot, wish, len(requests) > 1 or most > 1) for slot in first):
                yield _NTH_DEVICE, home.spec.driver


def _slots_of(home: ResourceSlice, shelf: NodeDevices) -> list[DeviceState]:
    return [slot for slot, entry in zip(shelf.slots, shelf.entries, strict=True) if entry.slice is home]


def _surely_has_room(slot: DeviceState, wish: SubRequest, with_others: bool) -> bool:
    """The pod's other picks may have filled a shareable device by the time that it is checked."""
    device = slot.kind.device
    amounts = consumption(device, wish.spec.capacity.requests)
    return (
        amounts is not None
        and has_room(slot, amounts)
        and not (with_others and amounts and device.allow_multiple_allocations)
    )
