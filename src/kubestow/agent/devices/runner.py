"""Keeps a device plugin registered with the kubelet, across kubelet restarts and removed sockets."""

import asyncio
import hashlib
import itertools
import logging
import time
from pathlib import Path

from prometheus_client import CollectorRegistry, Counter, Gauge

from kubestow.agent import rpc, sockets
from kubestow.agent.devices.dra_names import use_by_driver
from kubestow.agent.devices.plugin import DevicePlugin
from kubestow.agent.devices.service import DevicePluginService
from kubestow.agent.log_once import LogOnce
from kubestow.agent.proto import kubelet_pb2 as wire
from kubestow.agent.topology.checkpoints import DEVICE_FILE
from kubestow.agent.topology.pod_resources import ENDPOINT, PodResources, Unavailable
from kubestow.kube.waiting import within

_LONGEST_SOCKET_PATH = 103  # the least among Unix systems
_AUDIT_ROUNDS = 120
_TIMEOUT = 15.0  # the kubelet gives its own call back to the plugin 10 s


class PluginMetrics:
    """Under cc-device-plugin's names. The runners of one process share an instance."""

    def __init__(self, registry: CollectorRegistry | None = None) -> None:
        def series(name: str, text: str) -> Counter:
            return Counter(f"cc_device_plugin_{name}", text, ["resource"], registry=registry)

        self.devices = Gauge("cc_device_plugin_devices", "Slots offered.", ["resource"], registry=registry)
        self.allocations = series("allocations_total", "Containers that were given devices.")
        self.errors = series("error_total", "Times that serving or registering had to start over.")
        self.standing_back = Gauge(
            "kubestow_agent_plugin_standing_back",
            "1 while another plugin has the resource.",
            ["resource"],
            registry=registry,
        )


class _Interrupted(Exception):
    """The registration is over or did not come about."""


class _Taken(Exception):
    """Another plugin has the resource."""


class PluginRunner:
    """Runs any DevicePlugin. `pod_resources` is how it detects another plugin for the resource on another socket."""

    def __init__(
        self,
        plugin: DevicePlugin,
        directory: Path = sockets.KUBELET_DIRECTORY / "device-plugins",
        *,
        socket: str | None = None,
        kubelet_socket: str = "kubelet.sock",
        kubelet_root: Path | None = None,
        pod_resources: PodResources | None = None,
        metrics: PluginMetrics | None = None,
        logger: logging.Logger | None = None,
        interval: float = 1.0,
    ) -> None:
        self.plugin = plugin
        directory = directory.absolute()
        self._socket = directory / (socket or _socket_name(plugin.resource, directory))
        self._kubelet = directory / kubelet_socket
        self._checkpoint = directory / DEVICE_FILE
        self._root = kubelet_root or directory.parent
        self._pod_resources = pod_resources or PodResources([self._root / ENDPOINT])
        self._interval = interval
        self._log = logging.LoggerAdapter(logger or logging.getLogger(__name__), {"resource": plugin.resource})
        self._log_once = LogOnce(self._log)
        metrics = metrics or PluginMetrics()
        self._devices, self._standing_back = (
            gauge.labels(plugin.resource) for gauge in (metrics.devices, metrics.standing_back)
        )
        self._allocations, self._errors = (
            counter.labels(plugin.resource) for counter in (metrics.allocations, metrics.errors)
        )
        self.problem: str | None = f"{plugin.resource} is not registered yet"
        """Why the kubelet does not have the resource. None also on standby, since another plugin then serves it."""

    async def run(self) -> None:
        """Until cancelled. No failure makes it give up."""
        while True:
            try:
                await self._session()
            except _Taken as standby_reason:
                self._report(standby_reason=str(standby_reason))
                await asyncio.sleep(2 * self._interval)
            except (_Interrupted, OSError) as error:
                self._errors.inc()
                self._report(problem=f"{self.plugin.resource} is not registered: {error}")
            # Also lets the kubelet finish with the old stream, whose end would take a new registration with it.
            await asyncio.sleep(self._interval / 2)

    def _report(self, *, problem: str | None = None, standby_reason: str | None = None) -> None:
        self.problem = problem
        self._standing_back.set(bool(standby_reason))
        self._log_once.update(
            filter(None, [problem, standby_reason and f"on standby for {self.plugin.resource}: {standby_reason}"])
        )

    async def _session(self) -> None:
        kubelet = sockets.stamp(self._kubelet)
        if sockets.listener(self._kubelet) is None:
            raise _Interrupted(f"no kubelet listens on {self._kubelet}")
        if sockets.listener(self._socket) is not None:
            raise _Taken(f"another plugin listens on {self._socket}")
        if await self._known_to_kubelet():
            raise _Taken("the kubelet has healthy devices from another plugin")
        if reason := await use_by_driver(self._root, self.plugin.resource, self._pod_resources):
            raise _Taken(reason)
        service = DevicePluginService(self.plugin, self._log, self._devices.set, self._allocations.inc)
        async with rpc.serving(self._socket, service.methods()) as own:
            await self._register(service)
            self._log.info("registered with the kubelet")
            self._report()
            checkpoint = sockets.stamp(self._checkpoint)
            for round in itertools.count(1):
                await asyncio.sleep(self._interval - time.monotonic() % self._interval)  # all runners wake together
                if service.ended:
                    raise _Interrupted("the kubelet's stream has ended")
                if sockets.stamp(self._kubelet) != kubelet:
                    raise _Interrupted("the kubelet has restarted")
                if sockets.stamp(self._socket) != own:
                    raise _Interrupted(f"{self._socket} was removed")
                # Another plugin's device list rewrites the checkpoint. Its exit does not, so poll too.
                before, checkpoint = checkpoint, sockets.stamp(self._checkpoint)
                if checkpoint != before or round % (5 if service.silent else _AUDIT_ROUNDS) == 0:
                    await self._audit(service)

    async def _audit(self, service: DevicePluginService) -> None:
        """Compare the kubelet's list with ours: a plugin is not told when another one replaces it, or exits."""
        if not service.ever_offered:
            return
        offered = service.offered
        known = await self._known_to_kubelet()
        if known is None or offered is not service.offered:
            return
        if known - service.ever_offered:
            # Closing the stream would make the kubelet drop the new plugin too: it keys both by resource name.
            service.silent = True
            self._report(standby_reason="another plugin has registered it since")
        elif not known and (service.silent or any(device.healthy for device in offered)):
            raise _Interrupted("the kubelet has dropped the devices")

    async def _known_to_kubelet(self) -> set[str] | None:
        try:
            return await self._pod_resources.healthy_ids(self.plugin.resource)
        except Unavailable:
            return None

    async def _register(self, service: DevicePluginService) -> None:
        request = wire.RegisterRequest(
            version="v1beta1", endpoint=self._socket.name, resource_name=self.plugin.resource, options=service.options
        )
        try:
            await rpc.call(self._kubelet, "/v1beta1.Registration/Register", request, wire.Empty, _TIMEOUT)
        except rpc.CallFailed as error:
            raise _Interrupted(f"the kubelet rejected the registration: {error}") from None
        if not await within(_TIMEOUT, service.listed.wait()):
            raise _Interrupted("the first list of devices was not sent in time")


def _socket_name(resource: str, directory: Path) -> str:
    """cc-device-plugin's name, so that the two cannot serve one resource side by side."""
    name = f"cc-device-plugin-{resource.replace('/', '-')}.sock"
    if len(bytes(directory / name)) <= _LONGEST_SOCKET_PATH:
        return name
    return f"{hashlib.sha256(resource.encode()).hexdigest()[:12]}.sock"
