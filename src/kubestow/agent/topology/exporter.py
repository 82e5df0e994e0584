"""Publishes what an adapter reports, and renews a Lease for as long as the published objects are current."""

import asyncio
import contextlib
import fcntl
import hashlib
import logging
import os
import socket
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import Path

from kubestow.agent.log_once import LogOnce
from kubestow.agent.own_node import OwnNode
from kubestow.agent.topology import formats
from kubestow.agent.topology.adapter import Adapter
from kubestow.agent.topology.model import Topology
from kubestow.agent.topology.publication import Format, Publication, owned_by
from kubestow.api.node import Node
from kubestow.kube.backoff import Backoff
from kubestow.kube.client import Client
from kubestow.kube.errors import KubeError
from kubestow.kube.leader import micro_time
from kubestow.kube.resources import LEASES, TOPOLOGIES
from kubestow.kube.waiting import within

log = logging.getLogger(__name__)

RENEW_SECONDS = 10
LEASE_SECONDS = 40


def known_formats(zone_types: Mapping[str, str], sibling_distance: int) -> dict[str, Format]:
    return {
        "nrt": Format(TOPOLOGIES, lambda topology, node: formats.node_resource_topology(topology)),
        "katalyst": Format(
            formats.KATALYST,
            lambda topology, node: formats.custom_node_resource(topology, zone_types, sibling_distance),
            zones="topologyZone",
            in_status=True,
        ),
        "crane": Format(formats.CRANE, lambda topology, node: formats.crane_topology(topology, node.labels)),
    }


def lease_name(node: str) -> str:
    name = f"kubestow-agent-{node}"
    return name if len(name) <= 253 else f"kubestow-agent-{hashlib.sha256(node.encode()).hexdigest()}"


class Exporter:
    """Agents of one machine, as in a rolling update, take turns by locking the folder `lock`."""

    def __init__(
        self,
        client: Client,
        own: OwnNode,
        adapter: Adapter,
        formats: Sequence[Format],
        *,
        namespace: str,
        lock: Path,
        takeover_after: float,
    ) -> None:
        self._client, self._own, self._adapter, self._namespace, self._lock = client, own, adapter, namespace, lock
        self._woken = asyncio.Event()
        self._publications = [Publication(client, each, own.name, takeover_after, self._woken.set) for each in formats]
        self._topology: Topology | None = None
        self._renewal_due = 0.0
        self._lease_problem: str | None = None
        self._waiting_for_lock = False
        self._log_once = LogOnce(log)
        own.listeners.append(self._woken.set)

    @property
    def problems(self) -> list[str]:
        """Why what is published may be out of date. Being on standby for another exporter is not a problem."""
        if self._waiting_for_lock:
            return []
        if first := self._own.problem or self._adapter.problem:
            return [first]
        return [each for each in (*(one.problem for one in self._publications), self._lease_problem) if each]

    async def run(self) -> None:
        async with self._locked(), asyncio.TaskGroup() as tasks:
            for publication in self._publications:
                tasks.create_task(publication.informer.run())
            await self._own.synced()
            tasks.create_task(self._adapter.run(self._changed))
            await self._publish()

    def _changed(self, topology: Topology) -> None:
        self._topology = topology
        self._woken.set()

    async def _publish(self) -> None:
        backoff, began = Backoff(0.1, 5), time.monotonic()
        while True:
            self._woken.clear()
            done = False
            topology, node = self._topology, self._own.node()
            if topology and node and not self._own.problem:
                done = all([await each.reconcile(topology, node) for each in self._publications])
                await self._renew(node)
            if done:
                backoff.reset()
            # The adapter logs its own problem, and the first moments always have some.
            problems = self.problems if time.monotonic() - began > 2 else []
            standby_reasons = (each.standby_reason for each in self._publications if each.standby_reason)
            self._log_once.update([*(each for each in problems if each != self._adapter.problem), *standby_reasons])
            await within(max(1, self._renewal_due - time.monotonic()) if done else backoff.delay(), self._woken.wait())

    async def _renew(self, node: Node) -> None:
        publications = self._publications
        if all(each.standby_reason for each in publications):
            self._lease_problem = None  # nothing is published, so no Lease is needed
            return
        if self._adapter.problem or any(each.problem for each in publications) or time.monotonic() < self._renewal_due:
            return
        self._renewal_due = time.monotonic() + RENEW_SECONDS
        spec = {
            "holderIdentity": socket.gethostname(),
            "leaseDurationSeconds": LEASE_SECONDS,
            "renewTime": micro_time(),
        }
        body = {"metadata": owned_by(node), "spec": spec}
        try:
            await self._client.apply(LEASES, lease_name(node.name), body, namespace=self._namespace, force=True)
            self._lease_problem = None
        except KubeError as error:
            self._lease_problem = f"the Lease cannot be renewed: {error}"

    @contextlib.asynccontextmanager
    async def _locked(self) -> AsyncIterator[None]:
        """Unlike a lease, this lock ends with its process, so a restarted agent does not wait for itself."""
        while not self._lock.is_dir():
            self._log_once.update([f"{self._lock} does not exist; is it the kubelet's folder, and mounted?"])
            await asyncio.sleep(1)
        folder = os.open(self._lock, os.O_RDONLY)
        try:
            while True:
                try:
                    fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                except BlockingIOError:
                    self._waiting_for_lock = True
                    self._log_once.update(["on standby for the topology: another agent runs on this machine"])
                    await asyncio.sleep(0.5)
            self._waiting_for_lock = False
            yield
        finally:
            os.close(folder)
