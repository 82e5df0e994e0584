"""Leader election by a Lease, as in client-go's tools/leaderelection/leaderelection.go.

Clocks differ between machines, so the times in the Lease are never compared with ours. A standby takes over when it has
seen no change for the Lease's duration; the leader stops when two thirds of that have passed since it sent its last
successful renewal. The last third is the margin for writes still under way.
"""

import asyncio
import logging
import math
import secrets
import socket
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NoReturn

from prometheus_client import Gauge

from kubestow.kube.client import Client
from kubestow.kube.errors import Conflict, KubeError, NotFound
from kubestow.kube.resources import LEASES

log = logging.getLogger(__name__)

LEADER = Gauge("kubestow_leader", "1 while this replica holds the lease.", ["lease"])


class LostLeadership(KubeError):
    """The lease ran out or was taken. What the work knew may be stale, so the process should start afresh."""


def micro_time() -> str:
    """Now, in the one form that a Lease accepts."""
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


class Election:
    def __init__(self, client: Client, name: str, namespace: str, *, identity: str = "", duration: int = 15) -> None:
        self.identity = identity or f"{socket.gethostname()}_{secrets.token_hex(4)}"
        self._client, self._name, self._namespace, self._duration = client, name, namespace, duration
        self._term, self._interval = duration * 2 / 3, duration * 2 / 15
        self._term_ends = -math.inf
        self._spec: dict[str, Any] = {}
        self._spec_seen_at = -math.inf

    @property
    def leading(self) -> bool:
        """Goes by the clock, so it is right even just after the process was paused. Check it before acting."""
        return time.monotonic() < self._term_ends

    async def run(self, work: Callable[[], Awaitable[object]]) -> None:
        """Wait for the lease, then do the work. If the lease is lost, cancel the work and raise LostLeadership."""
        LEADER.labels(self._name).set_function(lambda: self.leading)
        try:
            while not await self._try(self._term):
                await asyncio.sleep(self._interval)
            log.info("Leading", extra={"lease": self._name, "identity": self.identity})
            await self._lead(work)
        finally:
            self._term_ends = -math.inf
            await self._release()

    async def _lead(self, work: Callable[[], Awaitable[object]]) -> None:
        working, renewing = asyncio.ensure_future(work()), asyncio.create_task(self._renew())
        try:
            await asyncio.wait([working, renewing], return_when=asyncio.FIRST_COMPLETED)
        finally:
            # The lease is kept until the work has cleaned up.
            working.cancel()
            try:
                await asyncio.wait([working])
            finally:
                renewing.cancel()
                await asyncio.wait([renewing])
        for task in (working, renewing):
            if not task.cancelled():
                task.result()

    async def _renew(self) -> NoReturn:
        while True:
            await asyncio.sleep(min(self._interval, self._term_ends - time.monotonic()))
            if not self.leading:
                raise LostLeadership(f"could not renew the lease {self._name} for {self._term:.0f} s")
            # One request that hangs must leave time for another.
            await self._try(min(self._term / 2, self._term_ends - time.monotonic()))
            if self._holder != self.identity:
                self._term_ends = -math.inf
                raise LostLeadership(f"the lease {self._name} has gone to {self._holder or 'nobody'}")

    @property
    def _holder(self) -> str:
        return str(self._spec.get("holderIdentity", ""))

    async def _try(self, seconds: float) -> bool:
        began = time.monotonic()
        try:
            async with asyncio.timeout(seconds):
                held = await self._claim()
        except Conflict:
            return False
        except (KubeError, TimeoutError) as error:
            log.warning("Cannot update the lease", extra={"lease": self._name, "error": str(error) or "timed out"})
            return False
        if held:
            self._term_ends = began + self._term
        return held

    async def _claim(self) -> bool:
        lease = await self._read()
        ours = self._holder == self.identity
        expires = self._spec_seen_at + self._spec.get("leaseDurationSeconds", self._duration)
        if self._holder and not ours and time.monotonic() < expires:
            return False
        now = micro_time()
        spec = self._spec | {"holderIdentity": self.identity, "leaseDurationSeconds": self._duration, "renewTime": now}
        if not ours:
            spec |= {"acquireTime": now, "leaseTransitions": self._spec.get("leaseTransitions", -1) + 1}
        if lease:
            await self._client.replace(LEASES, self._name, lease | {"spec": spec}, namespace=self._namespace)
        else:
            await self._client.create(
                LEASES, {"metadata": {"name": self._name}, "spec": spec}, namespace=self._namespace
            )
        self._spec = spec
        return True

    async def _read(self) -> dict[str, Any] | None:
        try:
            lease: dict[str, Any] = await self._client.get(LEASES, self._name, namespace=self._namespace)
        except NotFound:
            return None  # If it was deleted, its last holder may still be running, so the last spec seen is kept.
        if lease.get("spec", {}) != self._spec:
            self._spec, self._spec_seen_at = lease.get("spec", {}), time.monotonic()
        return lease

    async def _release(self) -> None:
        """Clear the holder, so that the next leader need not wait for the Lease to expire."""
        if self._holder != self.identity:
            return
        with suppress(KubeError, TimeoutError):
            async with asyncio.timeout(5):
                lease = await self._read()
                if lease and self._holder == self.identity:
                    free = lease | {"spec": self._spec | {"holderIdentity": ""}}
                    await self._client.replace(LEASES, self._name, free, namespace=self._namespace)
