"""`agent --dra`."""

import asyncio
import logging
import time
from collections.abc import Iterable, Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from typing import NoReturn

from kubestow.agent import rpc, sockets
from kubestow.agent.devices import dra_names
from kubestow.agent.devices.config import ResourceSpec
from kubestow.agent.dra.cdi import CdiFiles
from kubestow.agent.dra.inventory import OfferedDevices
from kubestow.agent.dra.service import DraService
from kubestow.agent.dra.slices import LONGEST_ATTRIBUTE, SlicePublisher
from kubestow.agent.log_once import LogOnce
from kubestow.agent.settings import ClusterAccess, Host
from kubestow.api.errors import InputError
from kubestow.kube.client import Client
from kubestow.kube.login import log_in
from kubestow.kube.probes import Probes
from kubestow.kube.waiting import within

SCAN_SECONDS = 5
RETRY_SECONDS = 1
_START_SECONDS = 5


def check(resources: Iterable[ResourceSpec], file: Path) -> None:
    """Raises InputError for what a DeviceConfig may have, but DRA cannot do."""
    for resource in resources:
        if len(resource.name) > LONGEST_ATTRIBUTE:
            raise InputError(f"{file}: {resource.name}: with --dra a `name` has at most {LONGEST_ATTRIBUTE} characters")
        if any(device.annotations for device in resource.devices):
            raise InputError(f"{file}: {resource.name}: with --dra a container cannot be given `annotations`")


async def offer(
    probes: Probes, *, host: Host, cluster: ClusterAccess, resources: Sequence[ResourceSpec], cdi: Path
) -> None:
    probes.ready_when("dra", lambda: False)
    async with Client(log_in(cluster.kubeconfig, cluster.context), name="kubestow-agent") as client:
        driver = _Driver(client, cluster.node_name, host, resources, CdiFiles(cdi))
        probes.ready_when("dra", lambda: not driver.problem)
        await driver.run()


class _Driver:
    def __init__(
        self, client: Client, node: str, host: Host, resources: Sequence[ResourceSpec], files: CdiFiles
    ) -> None:
        self._client, self._node, self._host, self._resources, self._files = client, node, host, resources, files
        self._socket = host.kubelet.absolute() / dra_names.REGISTRY / f"{dra_names.DRIVER}-reg.sock"
        self._inventory, self._slices = OfferedDevices(host, resources), SlicePublisher(client, node)
        self._log_once = LogOnce(logging.getLogger(__name__))
        self._started = time.monotonic()
        self.problem: str | None = "starting"

    async def run(self) -> NoReturn:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._slices.run())
            while True:
                try:
                    if sockets.listener(self._socket) is None:
                        await self._session()
                    else:
                        self._report(f"another driver listens on {self._socket}")
                except OSError as error:
                    self._report(f"the driver cannot listen in {self._socket.parent}: {error.strerror or error}")
                await asyncio.sleep(RETRY_SECONDS)

    async def _session(self) -> None:
        """Until the socket is removed. A kubelet that restarts finds it again by itself."""
        woken, inventory = asyncio.Event(), self._inventory
        service = DraService(self._client, self._node, inventory, self._files, woken.set)
        async with AsyncExitStack() as stack:
            for resource in self._resources:
                stack.enter_context(dra_names.offering(self._host.kubelet, resource.name))
            await inventory.update()
            own = await stack.enter_async_context(rpc.serving(self._socket, service.methods()))
            while sockets.stamp(self._socket) == own:
                woken.clear()
                await inventory.update()
                if not (problem := service.problem or inventory.problem):
                    self._slices.offer(inventory.offered)
                self._report(problem or self._slices.problem)
                await within(RETRY_SECONDS if self.problem else SCAN_SECONDS, woken.wait())

    def _report(self, problem: str | None) -> None:
        # What a healthy start passes through is no warning.
        self._log_once.update([problem] if problem and time.monotonic() > self._started + _START_SECONDS else [])
        self.problem = problem
