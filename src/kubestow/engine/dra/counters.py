"""Shared counters (KEP-4815), by which the partitions of one device exclude each other."""

from collections.abc import Iterator, Mapping
from functools import cached_property

from kubestow.engine.dra.allocated import UNUSED
from kubestow.engine.dra.devices import DeviceLocation, NodeDevices

CounterId = tuple[str, str]
"""A counter set's name and the counter's."""


def counter_bugs(gates: Mapping[str, bool], *, skipped: bool, shared: bool) -> Iterator[str]:
    """Warnings of the bugs that Kubernetes mended in 1.37, for a partition that may be skipped or is shareable."""
    if gates["dra_counters_are_exact"]:
        return
    if skipped:
        yield (
            "before 1.36.3, Kubernetes does not give back the counters of a partition that it skips for a taint or a "
            "constraint, so it may reject claims that are predicted to fit on devices of these drivers"
        )
    if shared:
        yield (
            "before 1.37, Kubernetes forgets the counters of a shareable partition once it is allocated, "
            "so it may overcommit devices of these drivers where claims are predicted not to fit"
        )


class Counters:
    """What is left in each pool, during one search. Amounts are in billionths.

    Up to Kubernetes 1.34 a slice held both devices and their counters, and such a slice's counters are its own.
    """

    def __init__(self, devices: NodeDevices) -> None:
        self._devices = devices
        self._left: dict[int, dict[CounterId, int]] = {}
        self._needs: dict[int, tuple[tuple[CounterId, int], ...]] = {}

    @cached_property
    def _in_use(self) -> dict[int, list[int]]:
        """Positions, by scope."""
        found: dict[int, list[int]] = {}
        for position, state in enumerate(self._devices.device_states):
            if state.use != UNUSED:
                found.setdefault(_scope(self._devices.entries[position]), []).append(position)
        return found

    def allow(self, position: int) -> bool:
        """Whether all counters of the device's pool stay non-negative if it is allocated."""
        left = self._left_around(position)
        after = left.copy()
        if not self._devices.device_states[position].use.shares:
            _subtract(after, self._amounts(position), 1)
        return min(after.values(), default=0) >= 0

    def consume(self, position: int, sign: int) -> None:
        """A partition that is already shared has consumed its counters."""
        if not self._devices.device_states[position].use.shares:
            _subtract(self._left_around(position), self._amounts(position), sign)

    def needs(self, position: int) -> object:
        """Equal for devices that consume the same amounts of the same counters."""
        amounts = self._amounts(position)
        return amounts and (_scope(self._devices.entries[position]), amounts)

    def _amounts(self, position: int) -> tuple[tuple[CounterId, int], ...]:
        if position not in self._needs:
            self._needs[position] = tuple(
                ((each.counter_set, name), counter.value.nano)
                for each in self._devices.entries[position].device.consumes_counters
                for name, counter in each.counters.items()
            )
        return self._needs[position]

    def _left_around(self, position: int) -> dict[CounterId, int]:
        entry = self._devices.entries[position]
        if (scope := _scope(entry)) not in self._left:
            slices = [entry.slice] if entry.slice.spec.shared_counters else [*entry.pool.slices, *entry.pool.elsewhere]
            left = self._left[scope] = {
                (counter_set.name, name): counter.value.nano
                for each in slices
                for counter_set in each.spec.shared_counters
                for name, counter in counter_set.counters.items()
            }
            for other in self._in_use.get(scope, ()):
                _subtract(left, self._amounts(other), 1)
        return self._left[scope]


def _subtract(left: dict[CounterId, int], amounts: tuple[tuple[CounterId, int], ...], sign: int) -> None:
    for counter, amount in amounts:
        if counter in left:
            left[counter] -= sign * amount


def _scope(entry: DeviceLocation) -> int:
    return id(entry.slice if entry.slice.spec.shared_counters else entry.pool)
