"""Shared counters, by which the partitions of one device exclude each other."""

from kubestow.engine.dra.allocated import UNUSED
from kubestow.engine.dra.devices import NodeDevices

CounterId = tuple[str, str]
"""A counter set's name and the counter's."""


class Counters:
    """What is left in each slice, during one search. Amounts are in billionths."""

    def __init__(self, shelf: NodeDevices) -> None:
        self._shelf = shelf
        self._left: dict[int, dict[CounterId, int]] = {}
        self._needs: dict[int, tuple[tuple[CounterId, int], ...]] = {}

    def allow(self, position: int) -> bool:
        """A slice with any counter overdrawn gives out no partition."""
        self.consume(position, 1)
        allowed = min(self._left_around(position).values(), default=0) >= 0
        self.consume(position, -1)
        return allowed

    def consume(self, position: int, sign: int) -> None:
        """A partition that is already shared has drawn its counters."""
        if not self._shelf.slots[position].use.shares:
            self._draw(position, sign)

    def _draw(self, position: int, sign: int) -> None:
        left = self._left_around(position)
        for counter, amount in self._amounts(position):
            if counter in left:
                left[counter] -= sign * amount

    def needs(self, position: int) -> object:
        """Equal for devices that draw the same from the same counters."""
        amounts = self._amounts(position)
        return amounts and (id(self._shelf.entries[position].slice), amounts)

    def _amounts(self, position: int) -> tuple[tuple[CounterId, int], ...]:
        if position not in self._needs:
            self._needs[position] = tuple(
                ((each.counter_set, name), counter.value.nano)
                for each in self._shelf.entries[position].device.consumes_counters
                for name, counter in each.counters.items()
            )
        return self._needs[position]

    def _left_around(self, position: int) -> dict[CounterId, int]:
        home = self._shelf.entries[position].slice
        if id(home) not in self._left:
            self._left[id(home)] = {
                (each.name, name): counter.value.nano
                for each in home.spec.shared_counters
                for name, counter in each.counters.items()
            }
            for other, entry in enumerate(self._shelf.entries):
                if entry.slice is home and self._shelf.slots[other].use != UNUSED:
                    self._draw(other, 1)
        return self._left[id(home)]
