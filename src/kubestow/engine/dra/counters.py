"""Shared counters (KEP-4815), by which the partitions of one device exclude each other."""

from kubestow.engine.dra.allocated import UNUSED
from kubestow.engine.dra.devices import NodeDevices

CounterId = tuple[str, str]
"""A counter set's name and the counter's."""


class Counters:
    """What is left in each slice, during one search. Amounts are in billionths."""

    def __init__(self, devices: NodeDevices) -> None:
        self._devices = devices
        self._left: dict[int, dict[CounterId, int]] = {}
        self._needs: dict[int, tuple[tuple[CounterId, int], ...]] = {}

    def allow(self, position: int) -> bool:
        """Whether all counters of the device's slice stay non-negative if it is allocated."""
        self.consume(position, 1)
        allowed = min(self._left_in_slice(position).values(), default=0) >= 0
        self.consume(position, -1)
        return allowed

    def consume(self, position: int, sign: int) -> None:
        """A partition that is already shared has consumed its counters."""
        if not self._devices.device_states[position].use.shares:
            self._subtract(position, sign)

    def _subtract(self, position: int, sign: int) -> None:
        left = self._left_in_slice(position)
        for counter, amount in self._amounts(position):
            if counter in left:
                left[counter] -= sign * amount

    def needs(self, position: int) -> object:
        """Equal for devices that consume the same amounts of the same counters."""
        amounts = self._amounts(position)
        return amounts and (id(self._devices.entries[position].slice), amounts)

    def _amounts(self, position: int) -> tuple[tuple[CounterId, int], ...]:
        if position not in self._needs:
            self._needs[position] = tuple(
                ((each.counter_set, name), counter.value.nano)
                for each in self._devices.entries[position].device.consumes_counters
                for name, counter in each.counters.items()
            )
        return self._needs[position]

    def _left_in_slice(self, position: int) -> dict[CounterId, int]:
        resource_slice = self._devices.entries[position].slice
        if id(resource_slice) not in self._left:
            self._left[id(resource_slice)] = {
                (each.name, name): counter.value.nano
                for each in resource_slice.spec.shared_counters
                for name, counter in each.counters.items()
            }
            for other, entry in enumerate(self._devices.entries):
                if entry.slice is resource_slice and self._devices.device_states[other].use != UNUSED:
                    self._subtract(other, 1)
        return self._left[id(resource_slice)]
