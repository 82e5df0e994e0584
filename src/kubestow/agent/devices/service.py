"""A DevicePlugin as the `v1beta1.DevicePlugin` gRPC service that the kubelet calls."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence

from grpclib import GRPCError, Status

from kubestow.agent import rpc
from kubestow.agent.devices.plugin import Allocation, Device, DevicePlugin, Refused
from kubestow.agent.proto import kubelet_pb2 as wire


class DevicePluginService:
    """Serves one registration: the kubelet never dials again after its stream has ended."""

    def __init__(
        self,
        plugin: DevicePlugin,
        log: "logging.LoggerAdapter[logging.Logger]",
        on_offer: Callable[[int], object],
        on_allocation: Callable[[], object],
    ) -> None:
        self._plugin, self._log, self._on_offer, self._on_allocation = plugin, log, on_offer, on_allocation
        self.options = wire.DevicePluginOptions(
            pre_start_required=type(plugin).pre_start is not DevicePlugin.pre_start,
            get_preferred_allocation_available=type(plugin).prefer is not DevicePlugin.prefer,
        )
        self.offered: Sequence[Device] = ()
        self.ever_offered: set[str] = set()
        self.silent = False
        """Keeps the stream open but sends nothing on it."""
        self.listed = asyncio.Event()
        self.ended = False

    def methods(self) -> rpc.Methods:
        methods = {
            "GetDevicePluginOptions": rpc.unary(self._options, wire.Empty, wire.DevicePluginOptions),
            "ListAndWatch": rpc.streaming(self._watch, wire.Empty, wire.ListAndWatchResponse),
            "GetPreferredAllocation": rpc.unary(
                self._prefer, wire.PreferredAllocationRequest, wire.PreferredAllocationResponse
            ),
            "Allocate": rpc.unary(self._allocate, wire.AllocateRequest, wire.AllocateResponse),
            "PreStartContainer": rpc.unary(
                self._pre_start, wire.PreStartContainerRequest, wire.PreStartContainerResponse
            ),
        }
        return {f"/v1beta1.DevicePlugin/{name}": handler for name, handler in methods.items()}

    async def _options(self, request: wire.Empty) -> wire.DevicePluginOptions:
        return self.options

    async def _watch(self) -> AsyncGenerator[wire.ListAndWatchResponse, None]:
        sent = None
        try:
            async for devices in self._plugin.watch():
                if (current := list(devices)) != sent and not self.silent:
                    self.offered = sent = current
                    self.ever_offered.update(device.id for device in current)
                    self._on_offer(len(current))
                    yield wire.ListAndWatchResponse(devices=map(_device, current))
                    self.listed.set()
            await asyncio.Event().wait()  # the list is final, but ending the stream would withdraw it
        except Exception:
            self._log.exception("listing the devices failed")
        finally:
            self.listed.set()
            self.ended = True

    async def _prefer(self, request: wire.PreferredAllocationRequest) -> wire.PreferredAllocationResponse:
        answers = [
            await self._plugin.prefer(each.available_deviceIDs, each.must_include_deviceIDs, each.allocation_size)
            for each in request.container_requests
        ]
        return wire.PreferredAllocationResponse(
            container_responses=[wire.ContainerPreferredAllocationResponse(deviceIDs=ids) for ids in answers]
        )

    async def _allocate(self, request: wire.AllocateRequest) -> wire.AllocateResponse:
        with self._rejections():
            responses = [
                _container_response(await self._plugin.allocate(each.devices_ids))
                for each in request.container_requests
            ]
        for _ in responses:
            self._on_allocation()
        return wire.AllocateResponse(container_responses=responses)

    async def _pre_start(self, request: wire.PreStartContainerRequest) -> wire.PreStartContainerResponse:
        with self._rejections():
            await self._plugin.pre_start(request.devices_ids)
        return wire.PreStartContainerResponse()

    @contextlib.contextmanager
    def _rejections(self) -> Iterator[None]:
        try:
            yield
        except Refused as rejection:
            self._log.warning("rejected a container: %s", rejection)
            raise GRPCError(Status.FAILED_PRECONDITION, str(rejection)) from None


def _device(device: Device) -> wire.Device:
    # A TopologyInfo without nodes would hide the device from the pod-resources API.
    nodes = [wire.NUMANode(ID=node) for node in device.numa_nodes]
    topology = wire.TopologyInfo(nodes=nodes) if nodes else None
    return wire.Device(ID=device.id, health="Healthy" if device.healthy else "Unhealthy", topology=topology)


def _container_response(allocation: Allocation) -> wire.ContainerAllocateResponse:
    return wire.ContainerAllocateResponse(
        envs=allocation.env,
        annotations=allocation.annotations,
        cdi_devices=[wire.CDIDevice(name=name) for name in allocation.cdi],
        devices=[
            wire.DeviceSpec(host_path=node.host_path, container_path=node.container_path, permissions=node.permissions)
            for node in allocation.nodes
        ],
        mounts=[
            wire.Mount(
                host_path=mount.host_path,
                container_path=mount.container_path or mount.host_path,
                read_only=mount.read_only,
            )
            for mount in allocation.mounts
        ],
    )
