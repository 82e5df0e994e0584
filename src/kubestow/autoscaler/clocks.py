"""How long things have been so. A restart starts every count again, which only ever delays a deletion."""

import time
from collections.abc import Hashable, Iterable
from datetime import timedelta


class Stopwatch:
    def __init__(self) -> None:
        self._started = time.monotonic()

    @property
    def elapsed(self) -> timedelta:
        return timedelta(seconds=time.monotonic() - self._started)


class Durations:
    """For each key, how long it has been in every call of `update`."""

    def __init__(self) -> None:
        self._watches: dict[Hashable, Stopwatch] = {}

    def update(self, keys: Iterable[Hashable]) -> None:
        self._watches = {key: self._watches.get(key) or Stopwatch() for key in keys}

    def __contains__(self, key: Hashable) -> bool:
        return key in self._watches

    def __getitem__(self, key: Hashable) -> timedelta:
        return self._watches[key].elapsed
