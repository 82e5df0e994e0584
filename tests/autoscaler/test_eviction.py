import asyncio
from contextlib import nullcontext
from datetime import timedelta
from types import SimpleNamespace

import pytest

from kubestow.autoscaler.clocks import Clock
from kubestow.autoscaler.context import AutoscalingContext, Halt
from kubestow.autoscaler.scale_down import eviction
from kubestow.autoscaler.settings import AutoscalerSettings
from kubestow.kube.errors import TooManyRequests
from kubestow.testing import make_node, make_pod


class SlowBudget:
    """An API server that grants an eviction every so many seconds. Ten seconds pass with each listing."""

    def __init__(self, pods, seconds):
        self.pods, self.clock, self._seconds, self._next = {pod.name: pod for pod in pods}, 0, seconds, 0

    async def list(self, *_, **__):
        self.clock += 10
        return list(self.pods.values())

    async def post(self, resource, name, *_, **__):
        if self.clock < self._next:
            raise TooManyRequests(429, "TooManyRequests", "the budget is used up")
        self._next = self.clock + self._seconds
        del self.pods[name]


@pytest.mark.parametrize(("seconds", "left"), [(90, 0), (150, 3)])
def test_the_eviction_time_runs_from_the_last_eviction(seconds, left, monkeypatch):
    pods = [make_pod(f"web-{number}") for number in range(4)]
    server = SlowBudget(pods, seconds)
    clock = Clock(monotonic=lambda: server.clock)
    monkeypatch.setattr(eviction, "_POLL_SECONDS", 0)
    recorder = SimpleNamespace(record=lambda *_, **__: None)
    context = AutoscalingContext(
        server, None, None, recorder, AutoscalerSettings(max_eviction_time=timedelta(minutes=2)), lambda: "", clock
    )
    with pytest.raises(Halt, match="cannot be evicted") if left else nullcontext():
        asyncio.run(eviction.drain(context, make_node("n"), {pod.metadata.uid: pod for pod in pods}))
    assert len(server.pods) == left
