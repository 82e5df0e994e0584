"""Kubernetes events, written in the background: a role never waits for one, and never fails for one.

The counterpart of client-go's tools/record/event.go.
"""

import asyncio
import logging
import math
import secrets
import time
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple, NoReturn

from prometheus_client import Counter

from kubestow.api.meta import ObjectMeta
from kubestow.kube.client import Client
from kubestow.kube.errors import KubeError, NotFound
from kubestow.kube.resources import EVENTS, Resource
from kubestow.kube.waiting import within

log = logging.getLogger(__name__)

CAPACITY = 4096
MESSAGE_LENGTH = 1024

DROPPED = Counter("kubestow_events_dropped", "Events that were not written.")


class _Event(NamedTuple):
    resource: Resource
    namespace: str
    name: str
    uid: str
    reason: str
    message: str
    warning: bool


def timestamp() -> datetime:
    """Now, as the API server keeps times."""
    return datetime.now(UTC).replace(microsecond=0)


@dataclass(slots=True)
class _Series:
    count: int = 0
    first: datetime = field(default_factory=timestamp)
    last: datetime = field(default_factory=timestamp)
    queued: bool = False
    written_at: float = -math.inf
    name: str = ""


class Recorder:
    """Repeats of an event raise its count, which is written at most once in `repeat_seconds`."""

    def __init__(self, client: Client, component: str, *, repeat_seconds: float = 30, writers: int = 1) -> None:
        self._client, self._component, self._repeat_seconds = client, component, repeat_seconds
        self._writers = writers
        self._recent: dict[_Event, _Series] = {}
        self._queue: asyncio.Queue[tuple[_Event, _Series]] = asyncio.Queue(CAPACITY)
        self._failing = False

    def record(
        self, resource: Resource, about: ObjectMeta, reason: str, message: str, *, warning: bool = False
    ) -> None:
        """Call this on the event loop's thread."""
        event = _Event(resource, about.namespace, about.name, about.uid, reason, message[:MESSAGE_LENGTH], warning)
        series = self._recent[event] = self._recent.pop(event, _Series())
        if len(self._recent) > CAPACITY:
            del self._recent[next(iter(self._recent))]
        series.count, series.last = series.count + 1, timestamp()
        if series.queued:
            return
        series.queued = True
        if (wait := series.written_at + self._repeat_seconds - time.monotonic()) > 0:
            asyncio.get_running_loop().call_later(wait, self._enqueue, event, series)
        else:
            self._enqueue(event, series)

    def _enqueue(self, event: _Event, series: _Series) -> None:
        try:
            self._queue.put_nowait((event, series))
        except asyncio.QueueFull:
            series.queued = False
            DROPPED.inc()

    async def run(self) -> NoReturn:
        """Write events until cancelled, and then for up to two seconds more."""
        writing = asyncio.create_task(self._run_writers())
        try:
            await asyncio.shield(writing)
        finally:
            await within(2, self._queue.join())
            writing.cancel()

    async def _run_writers(self) -> NoReturn:
        async with asyncio.TaskGroup() as tasks:
            for _ in range(self._writers - 1):
                tasks.create_task(self._write_all())
            await self._write_all()

    async def _write_all(self) -> NoReturn:
        while True:
            event, series = await self._queue.get()
            series.queued, series.written_at = False, time.monotonic()
            try:
                await self._write(event, series)
                self._failing = False
            except KubeError as error:
                DROPPED.inc()
                if not self._failing:
                    log.warning("Cannot write events", extra={"error": str(error)})
                self._failing = True
            self._queue.task_done()

    async def _write(self, event: _Event, series: _Series) -> None:
        namespace = event.namespace or "default"
        progress = {"count": series.count, "lastTimestamp": series.last}
        if series.name:
            with suppress(NotFound):  # Events expire.
                await self._client.patch(EVENTS, series.name, progress, namespace=namespace)
                return
        name = f"{event.name[:230].rstrip('.-')}.{secrets.token_hex(8)}"
        subject = {"apiVersion": event.resource.api_version, "kind": event.resource.kind}
        body = {
            "metadata": {"name": name},
            "involvedObject": subject | {"namespace": event.namespace, "name": event.name, "uid": event.uid},
            "type": "Warning" if event.warning else "Normal",
            "reason": event.reason,
            "message": event.message,
            "source": {"component": self._component},
            "reportingComponent": self._component,
            "firstTimestamp": series.first,
        }
        await self._client.create(EVENTS, body | progress, namespace=namespace)
        series.name = name
