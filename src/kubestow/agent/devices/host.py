"""The plugin for device nodes of the host."""

import asyncio
import errno
import glob
import hashlib
import logging
import os
import stat
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from kubestow.agent.devices.config import DeviceSpec, ResourceSpec
from kubestow.agent.devices.event_log import refresh_copy
from kubestow.agent.devices.plugin import Allocation, Device, DeviceNode, DevicePlugin, Mount, Refused
from kubestow.agent.log_once import LogOnce
from kubestow.agent.sysfs import SYS, numa_node_of

_DEAD = (errno.ENOENT, errno.ENODEV, errno.ENXIO, errno.EIO)  # busy or forbidden to us is not broken


@dataclass(frozen=True)
class _Unit:
    """One piece of hardware, offered as `spec.slots` devices."""

    spec: DeviceSpec
    paths: tuple[str, ...]
    numa_nodes: tuple[int, ...]
    mounts: tuple[Mount, ...]
    fault: str | None

    def fill(self, template: str) -> str:
        return template.replace("{path}", self.paths[0]).replace("{name}", Path(self.paths[0]).name)


class HostDevices(DevicePlugin):
    """Offers what a resource's globs match. A device that disappears stays on the list as unhealthy."""

    def __init__(self, spec: ResourceSpec, *, sys: Path = SYS, interval: float = 5.0) -> None:
        self.resource = spec.name
        self._spec, self._sys, self._interval = spec, sys, interval
        self._units: dict[str, _Unit] = {}
        self._slots: dict[str, _Unit] = {}
        self._devices: list[Device] = []
        self._log_once = LogOnce(logging.LoggerAdapter(logging.getLogger(__name__), {"resource": spec.name}))

    async def watch(self) -> AsyncIterator[Sequence[Device]]:
        while True:
            yield self.scan()
            await asyncio.sleep(self._interval)

    def scan(self) -> Sequence[Device]:
        units = {key: replace(unit, fault="it has disappeared") for key, unit in self._units.items()}
        for spec in self._spec.devices:
            units.update(self._discover(spec))
        if units != self._units:
            self._units = units
            self._slots = {slot: unit for key, unit in units.items() for slot in self._ids(key, unit.spec.slots)}
            self._devices = [Device(slot, not unit.fault, unit.numa_nodes) for slot, unit in self._slots.items()]
            self._log_once.update(
                f"{unit.paths[0]} is unhealthy: {unit.fault}" for unit in units.values() if unit.fault
            )
        return self._devices

    def path_of(self, slot: str) -> str:
        """The first device node of a device that a scan has found."""
        return self._slots[slot].paths[0]

    async def allocate(self, ids: Sequence[str]) -> Allocation:
        self.scan()
        units: list[_Unit] = []
        for slot in ids:
            if not (unit := self._slots.get(slot)):
                raise Refused(f"{self.resource} has no device {slot!r}")
            if unit.fault:
                raise Refused(f"{unit.paths[0]} of {self.resource} is unhealthy: {unit.fault}")
            if unit not in units:
                units.append(unit)
        units.sort(key=lambda unit: unit.paths)
        nodes = (
            DeviceNode(path, unit.spec.container_paths.get(path, path), unit.spec.permissions)
            for unit in units
            for path in unit.paths
        )
        return Allocation(
            nodes=list(dict.fromkeys(nodes)),
            mounts=list(dict.fromkeys(mount for unit in units for mount in unit.mounts)),
            env=_joined((unit, unit.spec.env) for unit in units),
            annotations=_joined((unit, unit.spec.annotations) for unit in units),
            cdi=list(dict.fromkeys(unit.fill(name) for unit in units for name in unit.spec.cdi)),
        )

    def _ids(self, key: str, slots: int) -> list[str]:
        """With an empty key these are cc-device-plugin's ids, which running pods may hold when it is replaced."""
        digest = hashlib.sha1((self.resource + key).encode(errors="surrogateescape"), usedforsecurity=False).hexdigest()
        return [digest] if slots == 1 else [f"{digest}-{slot}" for slot in range(slots)]

    def _discover(self, spec: DeviceSpec) -> Iterator[tuple[str, _Unit]]:
        required = [_matches(pattern) for pattern in spec.group]
        if not all(required):
            return
        shared = [path for paths in (*required, *map(_matches, spec.optional)) for path in paths]
        if spec.each:
            for path in _matches(spec.each):
                yield path, self._unit(spec, [path], shared)
        elif shared:
            yield spec.identity, self._unit(spec, shared, [])

    def _unit(self, spec: DeviceSpec, own: list[str], shared: list[str]) -> _Unit:
        paths = tuple(dict.fromkeys(own + shared))
        mounts, fault = spec.mounts, None
        found: set[int | None] = set()
        try:
            for path in paths:
                node = _check(path, opens=spec.health == "opens")
                if spec.numa_nodes is None and path in own:
                    found.add(numa_node_of(node, self._sys))
            if spec.event_log and (mount := refresh_copy(spec.event_log)):
                mounts += (mount,)
        except OSError as error:
            fault = str(error)
        numa_nodes = spec.numa_nodes or tuple(sorted(node for node in found if node is not None))
        return _Unit(spec, paths, numa_nodes, mounts, fault)


def _matches(pattern: str) -> list[str]:
    return sorted(glob.glob(pattern))  # noqa: PTH207 (Path.glob takes no absolute pattern)


def _check(path: str, *, opens: bool) -> os.stat_result:
    """Raises OSError unless the device works."""
    node = Path(path).stat()
    if not (stat.S_ISCHR(node.st_mode) or stat.S_ISBLK(node.st_mode)):
        raise OSError(f"{path} is not a device node")
    if opens:
        try:
            os.close(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY))
        except OSError as error:
            if error.errno in _DEAD:
                raise
    return node


def _joined(maps: Iterable[tuple[_Unit, Mapping[str, str]]]) -> dict[str, str]:
    """Where several devices set one key, their different values are joined with commas."""
    values: dict[str, dict[str, None]] = {}
    for unit, templates in maps:
        for key, template in templates.items():
            values.setdefault(key, {})[unit.fill(template)] = None
    return {key: ",".join(parts) for key, parts in values.items()}
