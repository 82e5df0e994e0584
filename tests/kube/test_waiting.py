import asyncio

import pytest

from kubestow.kube.waiting import within


async def test_a_wait_says_whether_it_ended_in_time():
    assert [await within(60, asyncio.sleep(0)), await within(0, asyncio.Event().wait())] == [True, False]


async def test_a_cancellation_that_comes_with_the_event_is_not_lost():
    woken = asyncio.Event()
    waiting = asyncio.create_task(within(60, woken.wait()))
    await asyncio.sleep(0.01)
    woken.set()
    waiting.cancel()
    with pytest.raises(asyncio.CancelledError):
        await waiting
