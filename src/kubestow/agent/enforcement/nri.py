"""The enforcer as a plugin of the runtime's Node Resource Interface (NRI), which asks it before a container exists."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import NoReturn

from google.protobuf.message import DecodeError
from prometheus_client import Gauge

from kubestow.agent.enforcement.enforcer import Adjustment, NewContainer
from kubestow.agent.enforcement.runtime import Cpuset
from kubestow.agent.enforcement.ttrpc import Channel, Frame, FrameReader, Type
from kubestow.agent.log_once import LogOnce
from kubestow.agent.proto import nri_pb2 as wire
from kubestow.api.cpuset import format_list

log = logging.getLogger(__name__)

CONNECTED = Gauge(
    "kubestow_agent_nri_connected", "1 while the runtime asks the enforcer before it creates a container."
)
_EVENTS = {"create": 4, "post-create": 5, "post-start": 7, "post-update": 9, "stop": 10, "remove": 11}
_REGISTRATION_SECONDS = 10
_RETRY_SECONDS = 1


class NriPlugin:
    """`adjust` has 2 s, and must not update containers itself: the runtime holds a lock until it has its answer.

    `on_change` is called when containers, or `connected`, may have changed.
    """

    def __init__(
        self,
        socket: Path,
        adjust: Callable[[NewContainer], Awaitable[Adjustment | None]],
        on_change: Callable[[], object],
    ) -> None:
        self._socket, self._adjust, self._on_change = socket, adjust, on_change
        self.connected = False
        self.tried = False
        """Whether the first attempt to connect has ended, either way."""
        CONNECTED.set_function(lambda: self.connected)

    async def run(self) -> NoReturn:
        log_once = LogOnce(log)
        while True:
            try:
                await self._session(log_once.update)
            except FileNotFoundError:
                log_once.update()  # The runtime has no NRI, or not yet.
            except (OSError, DecodeError) as error:
                log_once.update([f"polling, without NRI: {self._socket}: {str(error) or 'no answer'}"])
            self._set_connected(False)
            await asyncio.sleep(_RETRY_SECONDS)

    def _set_connected(self, connected: bool) -> None:
        if (True, connected) != (self.tried, self.connected):
            self.tried, self.connected = True, connected
            self._on_change()

    async def _session(self, on_connected: Callable[[], object]) -> NoReturn:
        reader, writer = await asyncio.open_unix_connection(self._socket)
        with contextlib.closing(writer):
            frames = FrameReader(reader)
            writer.write(_registration().encode())
            # The runtime's calls may come before its answer to ours.
            async with asyncio.timeout(_REGISTRATION_SECONDS):
                while not self.connected:
                    await self._handle(await frames.read(), writer)
            on_connected()
            log.info("registered with the runtime's NRI")
            while True:
                await self._handle(await frames.read(), writer)

    async def _handle(self, frame: Frame, writer: asyncio.StreamWriter) -> None:
        if frame.type == Type.REQUEST:
            response = wire.Response(status=wire.Status(), payload=await self._answer(frame.payload))
            writer.write(Frame(frame.channel, frame.stream, Type.RESPONSE, response.SerializeToString()).encode())
            await writer.drain()
        elif (status := wire.Response.FromString(frame.payload).status).code:
            raise ConnectionError(f"the runtime rejected the plugin: {status.message}")

    async def _answer(self, call: bytes) -> bytes:
        request = wire.Request.FromString(call)
        match request.method:
            case "Configure":
                return wire.ConfigureResponse(
                    events=sum(1 << each - 1 for each in _EVENTS.values())
                ).SerializeToString()
            case "Synchronize":
                more = wire.SynchronizeRequest.FromString(request.payload).more
                self._set_connected(not more)
                return wire.SynchronizeResponse(more=more).SerializeToString()
            case "CreateContainer":
                return (await self._create(wire.CreateContainerRequest.FromString(request.payload))).SerializeToString()
            case _:  # An event. Older runtimes send them all as StateChange, and newer ones each by its name.
                self._on_change()
                return b""

    async def _create(self, request: wire.CreateContainerRequest) -> wire.CreateContainerResponse:
        pod, container, response = request.pod, request.container, wire.CreateContainerResponse()
        if adjustment := await self._adjust(NewContainer(container.id, pod.uid, container.name, pod.annotations)):
            response.adjust.linux.resources.CopyFrom(_resources(adjustment.own))
            for id, cpuset in adjustment.neighbours.items():
                linux = wire.LinuxContainerUpdate(resources=_resources(cpuset))
                response.update.add(container_id=id, linux=linux, ignore_failure=True)  # it may just have ended
        return response


def _registration() -> Frame:
    plugin = wire.RegisterPluginRequest(plugin_name="kubestow", plugin_idx="50").SerializeToString()
    request = wire.Request(service="nri.pkg.api.v1alpha1.Runtime", method="RegisterPlugin", payload=plugin)
    return Frame(Channel.RUNTIME, 1, Type.REQUEST, request.SerializeToString())


def _resources(cpuset: Cpuset) -> wire.LinuxResources:
    return wire.LinuxResources(cpu=wire.LinuxCPU(cpus=format_list(cpuset.cpus), mems=format_list(cpuset.mems)))
