"""An event loop that never waits: its clock jumps to the next timer."""

import asyncio
import selectors
from datetime import UTC, datetime, timedelta

START = datetime(2026, 1, 1, 12, tzinfo=UTC)


class _Jump(selectors.SelectSelector):
    seconds = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "every task waits, and no timer is set"
        # A sum that rounding keeps just short of a deadline would otherwise never reach it.
        self.seconds += timeout and timeout + 1e-6
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._jump = _Jump()
        super().__init__(self._jump)

    def time(self):
        return self._jump.seconds

    def now(self):
        return START + timedelta(seconds=self._jump.seconds)

    def run_in_executor(self, executor, function, *arguments):
        """On this thread, so that a seed always gives the same run."""
        future = self.create_future()
        self.call_soon(lambda: future.done() or future.set_result(None))
        result = function(*arguments)

        async def finished():
            await future
            return result

        return finished()
