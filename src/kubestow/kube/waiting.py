"""Waiting for something, but not for ever."""

import asyncio
from collections.abc import Awaitable


async def within(seconds: float, awaited: Awaitable[object]) -> bool:
    """Whether it ended in time.

    On Python 3.11, `asyncio.wait_for` swallows a cancellation that comes just as the wait ends, and a role that
    loops on it would then not stop.
    """
    try:
        async with asyncio.timeout(seconds):
            await awaited
    except TimeoutError:
        return False
    return True
