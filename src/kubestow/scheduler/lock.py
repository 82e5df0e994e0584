"""The mirror has one writer at a time, and long work runs off the event loop, so that leases and probes answer."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


class CacheLock:
    def __init__(self) -> None:
        self.turn = asyncio.Lock()
        """Hold it to change the mirror, or to read more of it than one entry of a map."""
        self._deferred: list[Callable[[], object]] = []

    async def run(self, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        async with self.turn:
            return await self.to_thread(work, *args, **kwargs)

    async def run_here(self, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """For work of about a millisecond, which going to another thread and back would double."""
        async with self.turn:
            return work(*args, **kwargs)

    async def to_thread(self, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Do the work on another thread. The caller holds the turn."""
        assert self.turn.locked()
        working = asyncio.get_running_loop().run_in_executor(None, partial(work, *args, **kwargs))
        try:
            result = await asyncio.shield(working)
        except asyncio.CancelledError:
            await asyncio.wait([working])  # a thread cannot be stopped, and the turn is its own until it ends
            raise
        finally:
            deferred, self._deferred = self._deferred, []
        for action in deferred:
            action()
        return result

    def afterwards(self, action: Callable[P, object], *args: P.args, **kwargs: P.kwargs) -> None:
        """For work that is aside: have this called on the event loop, before the turn passes on."""
        self._deferred.append(partial(action, *args, **kwargs))
