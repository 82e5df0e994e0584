"""The scheduler cache has one writer at a time. Long work runs off the event loop, so that leases and probes answer."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


class CacheLock(asyncio.Lock):
    """Hold it to change the cache, or to read more of it than one entry of a map."""

    def __init__(self) -> None:
        super().__init__()
        self._deferred: list[Callable[[], object]] = []

    async def run(self, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        async with self:
            return await self.to_thread(work, *args, **kwargs)

    async def run_inline(self, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """For work of about a millisecond, which going to another thread and back would double."""
        async with self:
            return work(*args, **kwargs)

    async def to_thread(self, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Do the work on another thread. The caller holds the lock."""
        assert self.locked()
        working = asyncio.get_running_loop().run_in_executor(None, partial(work, *args, **kwargs))
        try:
            result = await asyncio.shield(working)
        except asyncio.CancelledError:
            await asyncio.wait([working])  # a thread cannot be stopped, and keeps the lock until it ends
            raise
        finally:
            deferred, self._deferred = self._deferred, []
        for action in deferred:
            action()
        return result

    def defer(self, action: Callable[P, object], *args: P.args, **kwargs: P.kwargs) -> None:
        """From the worker thread: have this called on the event loop, before the lock is released."""
        self._deferred.append(partial(action, *args, **kwargs))
