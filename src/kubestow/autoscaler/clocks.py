"""The clock, and how long conditions have lasted. A restart resets the durations, which only delays a deletion."""

import time
from collections import deque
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


class Requests:
    """How long the units of a target size have waited for a node, whichever machines have tried to be that node.

    Units that began to wait together share a stopwatch, so any size takes the same memory.
    """

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._waiting: deque[tuple[Stopwatch, int]] = deque()

    def update(self, waiting: int, answered: int) -> None:
        """`answered` nodes have registered since the last call. They answer the oldest requests."""
        before = sum(count for _, count in self._waiting)
        kept = min(waiting, max(0, before - answered))
        ended = before - kept
        while ended:
            watch, count = self._waiting.popleft()
            if count > ended:
                self._waiting.appendleft((watch, count - ended))
            ended = max(0, ended - count)
        if waiting > kept:
            self._waiting.append((Stopwatch(self._clock), waiting - kept))

    def older_than(self, age: timedelta) -> int:
        return sum(count for watch, count in self._waiting if watch.elapsed > age)
