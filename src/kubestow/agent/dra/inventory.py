"""The node's devices under their DRA names, and which of them may be offered."""

import asyncio
import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from prometheus_client import Gauge

from kubestow.agent import sockets
from kubestow.agent.devices.config import TRUSTED_ENVIRONMENTS, ResourceSpec
from kubestow.agent.devices.dra_names import device_name
from kubestow.agent.devices.host import HostDevices
from kubestow.agent.devices.plugin import Device
from kubestow.agent.dra.slices import LONGEST_ATTRIBUTE, SliceAttribute, SliceDevice
from kubestow.agent.log_once import LogOnce
from kubestow.agent.settings import Host
from kubestow.agent.sysfs import pcie_root_of
from kubestow.agent.topology.checkpoints import DEVICE_FILE
from kubestow.agent.topology.holdings import PluginDeviceId
from kubestow.agent.topology.pod_resources import PodResources, Unavailable

DEVICES = Gauge("kubestow_agent_dra_devices", "Slots that the DRA driver has found.", ["resource", "state"])
_STATES = OFFERED, UNHEALTHY, WITHHELD = "offered", "unhealthy", "withheld"


class Slot(NamedTuple):
    """One DRA device."""

    source: HostDevices
    device: Device
    withheld: str | None
    """Why it is left to a device plugin."""

    @property
    def state(self) -> str:
        return WITHHELD if self.withheld else OFFERED if self.device.healthy else UNHEALTHY


class _PluginUse(NamedTuple):
    """Of the driver's resources: those that a device plugin offers, and the devices that pods have from one."""

    offered: frozenset[str]
    held: frozenset[PluginDeviceId]


class OfferedDevices:
    def __init__(self, host: Host, resources: Sequence[ResourceSpec]) -> None:
        self._host, self._pod_resources = host, PodResources(host.endpoints)
        self._sources = [HostDevices(resource, sys=host.sysfs) for resource in resources]
        self._use: _PluginUse | None = None
        self._checkpoint: sockets.Stamp = None
        self._seen: object = None
        self._log_once = LogOnce(logging.getLogger(__name__))
        self.slots: dict[str, Slot] = {}
        """By device name."""
        self.offered: Sequence[SliceDevice] = ()
        self.changed = asyncio.Event()
        """Set at the next change, and then replaced."""
        self.problem: str | None = "the devices have not been scanned yet"
        """While there is one, `slots` and `offered` are empty, and mean nothing."""

    async def update(self) -> None:
        await self._ask_kubelet()
        if (use := self._use) is None:
            return
        self.problem = None
        scans = [(source, source.scan()) for source in self._sources]
        if (seen := (scans, use)) == self._seen:
            return
        self._seen = seen
        self.slots = {
            device_name(source.resource, slot.device.id): slot
            for source, devices in scans
            for slot in _slots(source, devices, use)
        }
        self.offered = list(self._described())
        self.changed.set()
        self.changed = asyncio.Event()
        counts = Counter((slot.source.resource, slot.state) for slot in self.slots.values())
        for source in self._sources:
            for state in _STATES:
                DEVICES.labels(source.resource, state).set(counts[source.resource, state])
        self._log_once.update(sorted({slot.withheld for slot in self.slots.values() if slot.withheld}))

    async def _ask_kubelet(self) -> None:
        """A plugin's arrival rewrites the checkpoint. Its exit, or the end of a pod, may not."""
        checkpoint = sockets.stamp(self._host.plugins / DEVICE_FILE)
        if self._use and not any(self._use) and checkpoint == self._checkpoint:
            return
        try:
            allocatable, pods = await self._pod_resources.allocatable(), await self._pod_resources.pods()
        except Unavailable as error:
            if self._use is None:
                self.problem = f"it is unknown whether a device plugin has the devices: {error}"
            return
        ours = {source.resource for source in self._sources}
        self._checkpoint = checkpoint
        self._use = _PluginUse(
            frozenset(ours.intersection(device.resource for device in allocatable.devices)),
            frozenset(device for pod in pods.values() for device in pod.devices if device.resource in ours),
        )

    def _described(self) -> Iterator[SliceDevice]:
        shared: dict[tuple[str, str], dict[str, SliceAttribute]] = {}
        for name, slot in self.slots.items():
            if slot.state == OFFERED:
                key = slot.source.resource, slot.source.path_of(slot.device.id)
                if key not in shared:
                    shared[key] = _attributes(*key, slot.device.numa_nodes, self._host.sysfs)
                yield SliceDevice(name, shared[key])


def _slots(source: HostDevices, devices: Sequence[Device], use: _PluginUse) -> Iterator[Slot]:
    resource, everything = source.resource, None
    held = {device.id for device in use.held if device.resource == resource}
    if resource in use.offered:
        everything = f"a device plugin offers {resource}"
    elif held - {device.id for device in devices}:
        everything = f"pods hold {resource} from a device plugin with other ids"
    for device in devices:
        own = f"pods still hold some of {resource} from a device plugin" if device.id in held else None
        yield Slot(source, device, everything or own)


def _attributes(resource: str, path: str, numa_nodes: Sequence[int], sys: Path) -> dict[str, SliceAttribute]:
    """What is unknown is left out, and so is the NUMA node of a device that has several."""
    texts = {
        "resource": resource,
        "path": path if path.isprintable() and len(path.encode()) <= LONGEST_ATTRIBUTE else None,
        "trustedEnvironment": TRUSTED_ENVIRONMENTS.get(resource),
        "resource.kubernetes.io/pcieRoot": pcie_root_of(Path(path), sys),
    }
    attributes = {name: SliceAttribute(string=text) for name, text in texts.items() if text}
    if len(numa_nodes) == 1:
        attributes["resource.kubernetes.io/numaNode"] = SliceAttribute(integer=numa_nodes[0])
    return attributes
