"""The clock, and how long conditions have lasted. A restart resets the durations, which only delays a deletion."""

import time
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta


@dataclass(frozen=True)
class Clock:
    """The loop reads the time only here, and waits only through asyncio. `monotonic` must be the event loop's time."""

    now: Callable[[], datetime] = lambda: datetime.now(UTC)
    monotonic: Callable[[], float] = time.monotonic


class Stopwatch:
    def __init__(self, clock: Clock) -> None:
        self._clock, self._started = clock, clock.monotonic()

    @property
    def elapsed(self) -> timedelta:
        return timedelta(seconds=self._clock.monotonic() - self._started)


class Durations:
    """For each key, how long it has been in every call of `update`."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._watches: dict[Hashable, Stopwatch] = {}

    def update(self, keys: Iterable[Hashable]) -> None:
        self._watches = {key: self._watches.get(key) or Stopwatch(self._clock) for key in keys}

    def __contains__(self, key: Hashable) -> bool:
        return key in self._watches

    def __getitem__(self, key: Hashable) -> timedelta:
        return self._watches[key].elapsed
