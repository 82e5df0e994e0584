"""The gRPC services that the kubelet calls: registration, preparing and health."""

import logging
import time
from collections import defaultdict
from collections.abc import AsyncGenerator, Callable, Sequence

import msgspec
from prometheus_client import Counter

from kubestow.agent import rpc
from kubestow.agent.devices.dra_names import DRIVER
from kubestow.agent.devices.host import HostDevices
from kubestow.agent.devices.plugin import Allocation, Refused
from kubestow.agent.dra.cdi import CdiFiles
from kubestow.agent.dra.inventory import OfferedDevices
from kubestow.agent.proto import dra_pb2 as wire
from kubestow.api.meta import Object, Struct
from kubestow.kube.client import Client
from kubestow.kube.errors import KubeError
from kubestow.kube.resources import Resource
from kubestow.kube.waiting import within

log = logging.getLogger(__name__)

CLAIMS = Resource("resource.k8s.io/v1", "ResourceClaim", "resourceclaims")
PREPARED = Counter("kubestow_agent_dra_prepared_claims", "Times that the kubelet had a claim prepared.", ["result"])
_PLUGIN = "/k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin"
_HEALTH_SECONDS = 10  # after 30 s without a report, the kubelet takes a device's health for unknown


class _Result(Struct, frozen=True):
    request: str
    driver: str
    pool: str
    device: str


class _Devices(Struct, frozen=True):
    results: tuple[_Result, ...] = ()


class _ClaimAllocation(Struct, frozen=True):
    devices: _Devices = _Devices()


class _ClaimStatus(Struct, frozen=True):
    allocation: _ClaimAllocation | None = None


class _Claim(Object, frozen=True):
    status: _ClaimStatus = _ClaimStatus()


class DraService:
    def __init__(
        self,
        client: Client,
        node: str,
        inventory: OfferedDevices,
        files: CdiFiles,
        on_registration: Callable[[], object],
    ) -> None:
        self._client, self._node, self._inventory, self._files = client, node, inventory, files
        self._on_registration = on_registration
        self.problem: str | None = "the kubelet has not registered the driver yet"

    def methods(self) -> rpc.Methods:
        return {
            "/pluginregistration.Registration/GetInfo": rpc.unary(self._info, wire.Empty, wire.PluginInfo),
            "/pluginregistration.Registration/NotifyRegistrationStatus": rpc.unary(
                self._registered, wire.RegistrationStatus, wire.Empty
            ),
            f"{_PLUGIN}/NodePrepareResources": rpc.unary(
                self._prepare, wire.ClaimsRequest, wire.NodePrepareResourcesResponse
            ),
            f"{_PLUGIN}/NodeUnprepareResources": rpc.unary(
                self._unprepare, wire.ClaimsRequest, wire.NodeUnprepareResourcesResponse
            ),
            "/v1alpha1.DRAResourceHealth/NodeWatchResources": rpc.streaming(
                self._health, wire.Empty, wire.NodeWatchResourcesResponse
            ),
        }

    async def _info(self, request: wire.Empty) -> wire.PluginInfo:
        """Without an endpoint, the kubelet makes all its calls on this socket."""
        versions = ["v1.DRAPlugin", "v1alpha1.DRAResourceHealth"]
        return wire.PluginInfo(type="DRAPlugin", name=DRIVER, supported_versions=versions)

    async def _registered(self, status: wire.RegistrationStatus) -> wire.Empty:
        self.problem = None if status.plugin_registered else f"the kubelet rejected the driver: {status.error}"
        if status.plugin_registered:
            log.info("registered with the kubelet", extra={"driver": DRIVER})
        self._on_registration()
        return wire.Empty()

    async def _prepare(self, request: wire.ClaimsRequest) -> wire.NodePrepareResourcesResponse:
        """The kubelet shows a claim's error as an event of the pod, and tries again."""
        await self._inventory.update()
        response = wire.NodePrepareResourcesResponse()
        for claim in request.claims:
            answer = response.claims[claim.uid]
            try:
                answer.devices.extend(await self._prepare_claim(claim))
            except (Refused, KubeError, OSError) as error:
                answer.error = str(error)
                log.warning("cannot prepare a claim: %s", error, extra={"claim": f"{claim.namespace}/{claim.name}"})
            PREPARED.labels("failed" if answer.error else "prepared").inc()
        return response

    async def _prepare_claim(self, wanted: wire.Claim) -> list[wire.Device]:
        claim = msgspec.convert(await self._client.get(CLAIMS, wanted.name, namespace=wanted.namespace), _Claim)
        if claim.metadata.uid != wanted.uid or not claim.status.allocation:
            raise Refused(f"{claim.key} has been replaced, or is no longer allocated")
        requests: dict[str, list[_Result]] = defaultdict(list)
        for result in claim.status.allocation.devices.results:
            if result.driver == DRIVER:
                requests[result.request.partition("/")[0]].append(result)  # containers do not name subrequests
        if not requests:
            return []
        cdi = self._files.write(wanted.uid, {name: await self._allocate(each) for name, each in requests.items()})
        # A pod's status names a device by its first CDI id, which must be unique. So one device has its request's.
        return [
            wire.Device(
                request_names=[name], pool_name=result.pool, device_name=result.device, cdi_device_ids=cdi.pop(name, ())
            )
            for name, results in requests.items()
            for result in results
        ]

    async def _allocate(self, results: Sequence[_Result]) -> list[Allocation]:
        ids: dict[HostDevices, list[str]] = defaultdict(list)
        for result in results:
            if result.pool != self._node or not (slot := self._inventory.slots.get(result.device)):
                raise Refused(self._inventory.problem or f"{self._node} has no device {result.pool}/{result.device}")
            if slot.withheld:
                raise Refused(slot.withheld)
            ids[slot.source].append(slot.device.id)
        return [await source.allocate(each) for source, each in ids.items()]

    async def _unprepare(self, request: wire.ClaimsRequest) -> wire.NodeUnprepareResourcesResponse:
        response = wire.NodeUnprepareResourcesResponse()
        for claim in request.claims:
            answer = response.claims[claim.uid]
            try:
                self._files.remove(claim.uid)
            except OSError as error:
                answer.error = str(error)
        return response

    async def _health(self) -> AsyncGenerator[wire.NodeWatchResourcesResponse, None]:
        while True:
            now, changed = int(time.time()), self._inventory.changed
            yield wire.NodeWatchResourcesResponse(
                devices=(
                    wire.DeviceHealth(
                        device=wire.DeviceIdentifier(pool_name=self._node, device_name=name),
                        health=wire.HEALTHY if slot.device.healthy else wire.UNHEALTHY,
                        last_updated_time=now,
                    )
                    for name, slot in self._inventory.slots.items()
                )
            )
            await within(_HEALTH_SECONDS, changed.wait())
