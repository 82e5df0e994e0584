"""Adapters give a node's topology on demand and report its changes."""

import asyncio
import contextlib
import logging
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path

from kubestow.agent import sockets
from kubestow.agent.log_once import LogOnce
from kubestow.agent.machine import Machine
from kubestow.agent.sysfs import read_machine
from kubestow.agent.topology.admitted_pods import AdmittedPods, is_admitted
from kubestow.agent.topology.allocatable import AllocatableSource, effective_policy
from kubestow.agent.topology.checkpoints import CPU_FILE, DEVICE_FILE, MEMORY_FILE, read_checkpoints
from kubestow.agent.topology.holdings import Holdings
from kubestow.agent.topology.kubelet_config import ConfigFiles, ConfigSource, KubeletConfig
from kubestow.agent.topology.model import ManagerPolicies, NumaZone, Topology, build_zones
from kubestow.agent.topology.pod_resources import ENDPOINT, PodResources, Unavailable
from kubestow.api.crane import resource_list
from kubestow.api.errors import InputError
from kubestow.api.node import Node
from kubestow.api.pod import Pod
from kubestow.api.resources import amounts
from kubestow.kube.waiting import within

log = logging.getLogger(__name__)

PodFilter = Callable[[Pod, Holdings], Holdings | None]
"""Returns what to report of a pod's holdings, or None to leave the pod out."""

_POLL = 0.4  # seconds between polls of the watched files
_DEBOUNCE = 0.05  # seconds between scans, so that a burst of changes becomes few writes
_RESCAN = 60.0
_STUCK = 120.0
_REREAD = 300.0  # hardware and configuration matter to the kubelet only when it starts
_CONFIG_GRACE = 10.0  # a starting kubelet opens its sockets before its HTTPS port


class Adapter(ABC):
    problem: str | None = None
    """Why the last topology may be out of date."""

    @abstractmethod
    async def topology(self) -> Topology:
        """The current topology, or raise Unavailable."""

    @abstractmethod
    async def run(self, on_change: Callable[[Topology], object]) -> None:
        """Call `on_change` with the first topology and with each different one, until cancelled."""

    async def zones(self) -> tuple[NumaZone, ...]:
        return (await self.topology()).zones

    async def policy(self) -> ManagerPolicies:
        return (await self.topology()).policy


class DummyAdapter(Adapter):
    """For tests: a topology that never changes, by default an empty one."""

    def __init__(self, topology: Topology | None = None) -> None:
        self._topology = topology or Topology()

    async def topology(self) -> Topology:
        return self._topology

    async def run(self, on_change: Callable[[Topology], object]) -> None:
        on_change(self._topology)
        await asyncio.Event().wait()


class KubeletAdapter(Adapter):
    """Joins the hardware, the kubelet's sources and the node's pods. Call `wake` when `pods` or `node` change."""

    def __init__(
        self,
        pods: Callable[[], Iterable[Pod]],
        *,
        node: Callable[[], Node | None] = lambda: None,
        directory: Path = sockets.KUBELET_DIRECTORY,
        plugin_directory: Path | None = None,
        endpoints: Sequence[Path] = (),
        watched: Sequence[Path] = (),
        skip_devices: Collection[str] = (),
        numa_source: Callable[[], Machine] = read_machine,
        config_source: ConfigSource | None = None,
        pod_filter: PodFilter = lambda pod, held: held,
        connect: Callable[[Sequence[Path]], PodResources] = PodResources,
    ) -> None:
        self._pods, self._node, self._directory = pods, node, directory
        self._plugins = plugin_directory or directory / "device-plugins"
        self._numa_source, self._pod_filter = numa_source, pod_filter
        endpoints = endpoints or [directory / ENDPOINT]
        self._client = connect(endpoints)
        self._kubelet_sockets = [*endpoints, self._plugins / "kubelet.sock"]
        self._config_source = config_source or ConfigFiles(self._kubelet_sockets)
        files = [directory / CPU_FILE, directory / MEMORY_FILE, self._plugins / DEVICE_FILE, self._plugins]
        self._watched = [*files, *endpoints, *watched]
        self._allocatable, self._admitted, self._log_once = (
            AllocatableSource(skip_devices),
            AdmittedPods(),
            LogOnce(log),
        )
        self._machine = Machine()
        self._config: KubeletConfig | None = None
        self._kubelet: list[sockets.Stamp] = []
        self._started = self._read_at = self._config_due = -math.inf
        self._config_is_current, self._config_failure = False, ""
        self._settled = False
        self._woken = asyncio.Event()
        self._scanning = asyncio.Lock()
        self._scan_began = math.inf
        self.problem = "the node has not been scanned yet"

    @property
    def stuck(self) -> bool:
        return time.monotonic() - self._scan_began > _STUCK

    def wake(self) -> None:
        self._woken.set()

    async def run(self, on_change: Callable[[Topology], object]) -> None:
        last, retry = None, _POLL
        while True:
            files, cluster = self._stamps(), self._cluster()
            with contextlib.suppress(Unavailable):
                if (topology := await self.topology()) != last:
                    on_change(last := topology)
            pause = _RESCAN if self._settled else retry if self._admitted.settled else _POLL
            await asyncio.sleep(_DEBOUNCE)
            changed = await self._wait_for_change(files, cluster, pause)
            retry = _POLL if changed else min(1.5 * retry, _RESCAN)

    async def _wait_for_change(self, files: object, cluster: object, seconds: float) -> bool:
        due = time.monotonic() + seconds
        while time.monotonic() < due:
            if self._woken.is_set():
                self._woken.clear()
                if cluster != self._cluster():
                    return True
            if files != self._stamps():
                return True
            await within(_POLL, self._woken.wait())
        return False

    async def topology(self) -> Topology:
        async with self._scanning:
            warnings: list[str] = []
            self._scan_began = time.monotonic()
            try:
                topology = await self._scan(warnings)
            except (Unavailable, InputError) as error:
                self._settled, self.problem = False, f"the topology cannot be read: {error}"
                self._log_once.update([*warnings, self.problem])
                raise Unavailable(str(error)) from None
            finally:
                self._scan_began = math.inf
            self.problem = None
            self._log_once.update(warnings)
            return topology

    def _stamps(self) -> list[sockets.Stamp]:
        return [sockets.stamp(path) for path in self._watched]

    def _cluster(self) -> object:
        """The parts of the Node and its pods that affect the topology. Most updates of a pod do not."""
        pods = [(pod.metadata, pod.finished) for pod in self._pods() if pod.finished or is_admitted(pod)]
        return self._node(), pods

    async def _scan(self, warnings: list[str]) -> Topology:
        await self._read_hardware_and_config(warnings)
        pods, node = list(self._pods()), self._node()
        checkpoints = read_checkpoints(self._directory, self._plugins)
        try:
            reported = await self._client.allocatable()
            listed = {} if self._admitted.knows_all_pods(pods, checkpoints) else await self._client.pods()
        except Unavailable as error:
            warnings.append(f"the pod-resources API is down, so only the checkpoints are used: {error}")
            reported, listed = None, {}
        warnings += [*checkpoints.warnings, *self._machine.warnings]
        policy = effective_policy(self._config, checkpoints, reported)
        if not reported and (checkpoints.warnings or not checkpoints.cpu):
            raise Unavailable(f"neither the pod-resources API nor the checkpoints in {self._directory} can be used")
        totals = amounts(node.status.capacity) if node else {}
        allocatable = self._allocatable.update(self._machine, policy, self._config, checkpoints, reported, totals)
        warnings += (f"{name} is left out: its NUMA nodes are unknown" for name in self._allocatable.unlocated)
        admitted = self._admitted.update(pods, checkpoints, listed, time.monotonic())
        filtered = ((ref, self._pod_filter(pod, held) if pod else held) for ref, (pod, held) in admitted.items())
        holdings = {ref: held for ref, held in filtered if held is not None}
        self._settled = bool(reported) and self._config_is_current and self._admitted.settled
        return Topology(
            machine=self._machine,
            policy=policy,
            zones=build_zones(self._machine, allocatable, holdings, checkpoints.memory),
            pods=holdings,
            reserved=resource_list(self._config.reserved) if self._config else {},
            unlocated=self._allocatable.unlocated,
        )

    async def _read_hardware_and_config(self, warnings: list[str]) -> None:
        now = time.monotonic()
        kubelet = [sockets.stamp(path) for path in self._kubelet_sockets]
        restarted = kubelet != self._kubelet
        if reread := restarted or now - self._read_at > _REREAD:
            self._machine = self._numa_source()
            self._kubelet, self._read_at = kubelet, now
        if restarted:
            self._started, self._config_is_current = now, False
            self._allocatable.forget_cpus()
        if reread or (not self._config_is_current and now >= self._config_due):
            try:
                self._config, self._config_is_current = await self._config_source(), True
            except Unavailable as error:
                # Retry with backoff, since a port that does not answer holds up the scan.
                self._config_due, self._config_failure = now + min((now - self._started) / 2, _REREAD), str(error)
        if not self._config_is_current and now - self._started > _CONFIG_GRACE:
            self._config = None
        if not self._config:
            warnings.append(f"the kubelet's policy is unknown: {self._config_failure}")
