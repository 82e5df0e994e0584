"""A DevicePlugin as the gRPC service that the kubelet calls."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Any

import grpc

from kubestow.agent.devices.plugin import Allocation, Device, DevicePlugin, Refused
from kubestow.agent.proto import kubelet_pb2 as wire

Context = grpc.aio.ServicerContext[Any, Any]


class Service:
    """Serves one registration: the kubelet never dials again after its stream has ended."""

    def __init__(
        self,
        plugin: DevicePlugin,
        log: "logging.LoggerAdapter[logging.Logger]",
        on_offer: Callable[[int], object],
        on_allocation: Callable[[], object],
    ) -> None:
        self._plugin, self._log, self._on_offer, self._on_allocation = plugin, log, on_offer, on_allocation
        self.options = wire.Options(
            pre_start=type(plugin).pre_start is not DevicePlugin.pre_start,
            prefers=type(plugin).prefer is not DevicePlugin.prefer,
        )
        self.offered: Sequence[Device] = ()
        self.ever_offered: set[str] = set()
        self.silent = False
        """Keeps the stream open but sends nothing on it."""
        self.listed = asyncio.Event()
        self.ended = False

    def handler(self) -> grpc.GenericRpcHandler:
        def unary(method: Any, request: Any) -> "grpc.RpcMethodHandler[Any, Any]":
            return grpc.unary_unary_rpc_method_handler(method, request.FromString, _encode)

        return grpc.method_handlers_generic_handler(
            "v1beta1.DevicePlugin",
            {
                "GetDevicePluginOptions": unary(self._options, wire.Nothing),
                "ListAndWatch": grpc.unary_stream_rpc_method_handler(self._watch, wire.Nothing.FromString, _encode),
                "GetPreferredAllocation": unary(self._prefer, wire.Choices),
                "Allocate": unary(self._allocate, wire.IdsByContainer),
                "PreStartContainer": unary(self._pre_start, wire.Ids),
            },
        )

    async def _options(self, request: wire.Nothing, context: Context) -> wire.Options:
        return self.options

    async def _watch(self, request: wire.Nothing, context: Context) -> AsyncIterator[wire.Offer]:
        sent = None
        try:
            async for devices in self._plugin.watch():
                if (current := list(devices)) != sent and not self.silent:
                    self.offered = sent = current
                    self.ever_offered.update(device.id for device in current)
                    self._on_offer(len(current))
                    yield wire.Offer(devices=map(_device, current))
                    self.listed.set()
            await asyncio.Event().wait()  # the list is final, but ending the stream would withdraw it
        except Exception:
            self._log.exception("listing the devices failed")
        finally:
            self.listed.set()
            self.ended = True

    async def _prefer(self, request: wire.Choices, context: Context) -> wire.IdsByContainer:
        answers = [await self._plugin.prefer(each.available, each.required, each.count) for each in request.containers]
        return wire.IdsByContainer(containers=[wire.Ids(ids=ids) for ids in answers])

    async def _allocate(self, request: wire.IdsByContainer, context: Context) -> wire.Grants:
        async with self._rejections(context):
            grants = [_grant(await self._plugin.allocate(each.ids)) for each in request.containers]
        for _ in grants:
            self._on_allocation()
        return wire.Grants(containers=grants)

    async def _pre_start(self, request: wire.Ids, context: Context) -> wire.Nothing:
        async with self._rejections(context):
            await self._plugin.pre_start(request.ids)
        return wire.Nothing()

    @contextlib.asynccontextmanager
    async def _rejections(self, context: Context) -> AsyncIterator[None]:
        try:
            yield
        except Refused as rejection:
            self._log.warning("rejected a container: %s", rejection)
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, str(rejection))


def _encode(message: Any) -> bytes:
    return bytes(message.SerializeToString())


def _device(device: Device) -> wire.Offer.Device:
    # A locality without nodes would hide the device from the pod-resources API.
    nodes = [wire.Locality.Node(id=node) for node in device.numa_nodes]
    locality = wire.Locality(nodes=nodes) if nodes else None
    return wire.Offer.Device(id=device.id, health="Healthy" if device.healthy else "Unhealthy", locality=locality)


def _grant(allocation: Allocation) -> wire.Grants.Grant:
    return wire.Grants.Grant(
        env=allocation.env,
        annotations=allocation.annotations,
        cdi=[wire.Grants.Cdi(name=name) for name in allocation.cdi],
        nodes=[
            wire.Grants.DeviceNode(
                host_path=node.host_path, container_path=node.container_path, permissions=node.permissions
            )
            for node in allocation.nodes
        ],
        mounts=[
            wire.Grants.Mount(
                host_path=mount.host_path,
                container_path=mount.container_path or mount.host_path,
                read_only=mount.read_only,
            )
            for mount in allocation.mounts
        ],
    )
