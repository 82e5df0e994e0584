"""Bugs of kube-scheduler's allocator. They are not reproduced, so claims that may hit one get a warning."""

from collections.abc import Iterator, Mapping

from kubestow.api.dra import ResourceSlice
from kubestow.api.scheduler_config import repeated
from kubestow.engine.dra.capacity import consumption
from kubestow.engine.dra.devices import DeviceState, NodeDevices
from kubestow.engine.dra.requests import Alternatives, SubRequest, has_capacity

_NTH_DEVICE = (
    "for a request's nth device, Kubernetes 1.34 also wants capacity on the nth device of the slice, "
    "so it may reject claims that are predicted to fit on devices of these drivers"
)
_POOLS_OF_ONE_NAME = (
    "before 1.37, Kubernetes mixes up the counters of two drivers' pools of one name, "
    "so it may overcommit or refuse the partitions of these pools"
)
_SHORT_SLICE = (
    "with consumable capacity, kube-scheduler 1.34 crashes if a request's nth device is in a slice of fewer than n "
    "devices, which can happen with these drivers"
)


def upstream_bugs(
    requests: list[Alternatives], devices: NodeDevices, gates: Mapping[str, bool]
) -> Iterator[tuple[str, str]]:
    """Warnings for one node, each with its subject."""
    if gates["DRAConsumableCapacity"] and not gates["dra_checks_capacity_of_chosen_device"]:
        yield from _capacity_bugs(requests, devices)
    if gates["DRAPartitionableDevices"] and gates["dra_validates_pools"] and not gates["dra_counters_are_exact"]:
        counted = (pool.name for pool in devices.pools if any(each.spec.shared_counters for each in pool.slices))
        if len(devices.pools) > 1 and (name := repeated(counted)):
            yield _POOLS_OF_ONE_NAME, name


def _capacity_bugs(requests: list[Alternatives], devices: NodeDevices) -> Iterator[tuple[str, str]]:
    """They err towards caution, since kube-scheduler tries pools in random order."""
    for subrequest in (subrequest for request in requests for subrequest in request):
        usable = [position for position, state in enumerate(devices.device_states) if subrequest[state] > 0]
        most = len(usable) if subrequest.takes_all else subrequest.count
        if not any(subrequest.fit(devices.device_states[each].device_type).shared for each in usable):
            most = min(most, len(usable))
        for resource_slice in {
            id(devices.entries[each].slice): devices.entries[each].slice for each in usable
        }.values():
            first = _states_in(resource_slice, devices)[:most]
            if len(first) < most:
                yield _SHORT_SLICE, resource_slice.spec.driver
            if not all(_surely_has_capacity(state, subrequest, len(requests) > 1 or most > 1) for state in first):
                yield _NTH_DEVICE, resource_slice.spec.driver


def _states_in(resource_slice: ResourceSlice, devices: NodeDevices) -> list[DeviceState]:
    return [
        state
        for state, entry in zip(devices.device_states, devices.entries, strict=True)
        if entry.slice is resource_slice
    ]


def _surely_has_capacity(state: DeviceState, subrequest: SubRequest, with_others: bool) -> bool:
    """The pod's other picks may have filled a shareable device by the time that it is checked."""
    device = state.device_type.device
    amounts = consumption(device, subrequest.spec.capacity.requests)
    return (
        amounts is not None
        and has_capacity(state, amounts)
        and not (with_others and amounts and device.allow_multiple_allocations)
    )
