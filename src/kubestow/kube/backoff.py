"""Exponential backoff with jitter."""

import asyncio
import random


class Backoff:
    """Doubles up to a limit. Each wait is cut by up to a half, so that a fleet of agents does not retry in step."""

    def __init__(self, first: float = 0.25, limit: float = 15.0) -> None:
        self._first = self._next = first
        self._limit = limit

    def delay(self) -> float:
        delay, self._next = self._next, min(self._limit, 2 * self._next)
        return delay * random.uniform(0.5, 1.0)

    async def sleep(self) -> None:
        await asyncio.sleep(self.delay())

    def reset(self) -> None:
        self._next = self._first
