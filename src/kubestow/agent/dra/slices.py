"""Keeps the node's ResourceSlices equal to the devices on offer. The kubelet deletes them whenever it starts."""

import asyncio
import functools
import hashlib
import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NoReturn

import msgspec

from kubestow.agent.devices.dra_names import DRIVER
from kubestow.api.meta import Struct
from kubestow.kube.backoff import Backoff
from kubestow.kube.client import Client, decoder
from kubestow.kube.errors import KubeError, NotFound
from kubestow.kube.informer import Informer
from kubestow.kube.resources import NODES, Resource

log = logging.getLogger(__name__)

SLICES = Resource("resource.k8s.io/v1", "ResourceSlice", "resourceslices")
LONGEST_ATTRIBUTE = 64
_DEVICES_IN_A_SLICE = 128


class SliceAttribute(Struct, frozen=True):
    string: str | None = None
    integer: int | None = msgspec.field(default=None, name="int")


class SliceDevice(Struct, frozen=True):
    name: str
    attributes: dict[str, SliceAttribute] = {}


class _Pool(Struct, frozen=True):
    name: str
    generation: int
    resource_slice_count: int


class _SliceSpec(Struct, frozen=True):
    driver: str
    node_name: str
    pool: _Pool
    devices: tuple[SliceDevice, ...] = ()


class _Slice(Struct, frozen=True):
    spec: _SliceSpec


class _Summary(Struct, frozen=True):
    """All that is kept of a slice."""

    generation: int
    digest: bytes

    @classmethod
    def of(cls, spec: _SliceSpec) -> "_Summary":
        return cls(spec.pool.generation, hashlib.sha256(msgspec.json.encode(spec, order="deterministic")).digest())


class WithoutCdi(Exception):
    pass


class SlicePublisher:
    """The node has one pool, of its own name."""

    def __init__(self, client: Client, node: str) -> None:
        self._client, self._node, self._woken = client, node, asyncio.Event()
        decode = decoder(_Slice)
        self._stored = Informer(
            client,
            SLICES,
            lambda raw: _Summary.of(decode(raw).spec),
            on_change=lambda *_: self._woken.set(),
            fields=f"spec.driver={DRIVER},spec.nodeName={node}",
        )
        self._devices: Sequence[SliceDevice] | None = None
        self._published: Sequence[SliceDevice] | None = None
        self._generation = 0
        self._failure: str | None = None
        self._current = False

    @property
    def problem(self) -> str | None:
        if isinstance(self._stored.error, NotFound):
            return f"the cluster does not serve {SLICES.api_version}, which came with Kubernetes 1.34"
        waiting = None if self._current else "the ResourceSlices are not written yet"
        return self._stored.problem or self._failure or waiting

    def offer(self, devices: Sequence[SliceDevice]) -> None:
        if devices is not self._devices:
            self._devices = devices
            self._woken.set()

    async def run(self) -> NoReturn:
        backoff = Backoff()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._stored.run())
            while True:
                await self._woken.wait()
                await self._stored.synced()
                self._woken.clear()
                try:
                    await self._reconcile()
                except (KubeError, WithoutCdi) as error:
                    self._failure = f"the ResourceSlices cannot be written: {error}"
                    self._woken.set()
                    await backoff.sleep()
                else:
                    self._failure = None
                    backoff.reset()

    async def _reconcile(self) -> None:
        if (devices := self._devices) is None:
            return
        stored = dict(self._stored.items)
        self._generation, self._published = self._generation_for(devices, stored), devices
        wanted = self._specs(devices, self._generation)
        stale = {name: spec for name, spec in wanted.items() if stored.get(name) != _Summary.of(spec)}
        if stale:
            node = await self._client.get(NODES, self._node)
            require_cdi(node.get("status", {}).get("nodeInfo", {}).get("containerRuntimeVersion", ""))
            for name, spec in stale.items():
                await self._client.apply(SLICES, name, {"metadata": _owned_by(node), "spec": spec}, force=True)
            log.info("published the devices", extra={"devices": len(devices), "generation": self._generation})
        for name in stored.keys() - wanted.keys():
            with suppress(NotFound):
                await self._client.delete(SLICES, name)
        self._current = True

    def _generation_for(self, devices: Sequence[SliceDevice], stored: dict[str, _Summary]) -> int:
        """The scheduler reads only a pool's newest generation, so a change gets a new one and a restart does not."""
        newest = max([self._generation, *(each.generation for each in stored.values())])
        if self._published is None:
            unchanged = stored == {name: _Summary.of(spec) for name, spec in self._specs(devices, newest).items()}
        else:
            unchanged = devices == self._published and newest == self._generation
        return newest if unchanged else newest + 1

    def _specs(self, devices: Sequence[SliceDevice], generation: int) -> dict[str, _SliceSpec]:
        node, starts = self._node, range(0, len(devices), _DEVICES_IN_A_SLICE)
        stem = node if len(node) <= 200 else hashlib.sha256(node.encode()).hexdigest()[:40]
        pool = _Pool(node, generation, len(starts))
        return {
            f"{stem}-{DRIVER}-{index}": _SliceSpec(DRIVER, node, pool, tuple(devices[at : at + _DEVICES_IN_A_SLICE]))
            for index, at in enumerate(starts)
        }


def _owned_by(node: dict[str, Any]) -> dict[str, Any]:
    name, uid = node["metadata"]["name"], node["metadata"]["uid"]
    return {"ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": name, "uid": uid, "controller": True}]}


@functools.cache  # so that it warns once
def require_cdi(runtime: str) -> None:
    """A runtime without CDI starts a container without its devices, and reports no error."""
    if re.match(r"containerd://v?1\.[0-6]\.", runtime):
        raise WithoutCdi(f"{runtime} has no CDI, and would start containers without their devices")
    if re.match(r"containerd://v?1\.7\.", runtime):
        log.warning("%s gives containers their devices only with enable_cdi = true", runtime)
