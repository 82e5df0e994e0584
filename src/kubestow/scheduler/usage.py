"""Measures the cluster's usage a few nodes at a time, so that no pod waits long for the lock."""

import asyncio
from collections.abc import Callable
from typing import NoReturn, TypeVar

from kubestow.engine.plan.node_usage import NodeUsage, node_usage, request_shapes
from kubestow.engine.plan.stranding import Stranding
from kubestow.engine.snapshot import Snapshot
from kubestow.live import usage_metrics
from kubestow.scheduler.lock import CacheLock

T = TypeVar("T")

_NODES_AT_ONCE = 16
_PAUSE_SECONDS = 0.01


async def export(snapshot: Snapshot, lock: CacheLock) -> NoReturn:
    while True:
        await _wait_until_idle(snapshot)
        usage_metrics.show_nodes(await measure(snapshot, lock))
        await asyncio.sleep(usage_metrics.INTERVAL_SECONDS)


async def _wait_until_idle(snapshot: Snapshot) -> None:
    """A burst of pods, as after a restart, goes first. It delays the figures by at most one interval."""
    for _ in range(usage_metrics.INTERVAL_SECONDS):
        before = snapshot.version
        await asyncio.sleep(1)
        if snapshot.version == before:
            return


async def measure(snapshot: Snapshot, lock: CacheLock) -> list[NodeUsage]:
    shapes = await _of_each_node(snapshot, lock, lambda row: list(request_shapes(snapshot.at(row).pods)))
    stranding = await asyncio.to_thread(Stranding, (shape for own in shapes for shape in own))
    await asyncio.to_thread(stranding.prepare)
    return await _of_each_node(snapshot, lock, lambda row: node_usage(snapshot, row, stranding))


async def _of_each_node(snapshot: Snapshot, lock: CacheLock, read: Callable[[int], T]) -> list[T]:
    async with lock:
        names, found = list(snapshot.rows), []
    for start in range(0, len(names), _NODES_AT_ONCE):
        async with lock:
            some = names[start : start + _NODES_AT_ONCE]
            found += [read(snapshot.rows[name]) for name in some if name in snapshot.rows]
        await asyncio.sleep(_PAUSE_SECONDS)
    return found
