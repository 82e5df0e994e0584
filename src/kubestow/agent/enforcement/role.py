"""`agent --enforce-cpu-policy` and `agent --undo-cpu-policy`."""

import asyncio
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from kubestow.agent import sockets
from kubestow.agent.enforcement.enforcer import ASSIGNED, Adjustment, Enforcer, NewContainer, release_all
from kubestow.agent.enforcement.nri import NriPlugin
from kubestow.agent.enforcement.pools import Layout
from kubestow.agent.enforcement.runtime import Cpuset, Runtime, RuntimeFailure
from kubestow.agent.enforcement.state import State, locked
from kubestow.agent.log_once import LogOnce
from kubestow.agent.own_node import OwnNode
from kubestow.agent.settings import ClusterAccess, Host
from kubestow.agent.sysfs import read_machine
from kubestow.agent.topology.checkpoints import CPU_FILE, read_checkpoints
from kubestow.agent.topology.kubelet_config import ConfigSource, KubeletConfig
from kubestow.agent.topology.pod_resources import Unavailable
from kubestow.agent.topology.role import config_source
from kubestow.api.crane import RESULT, Policy
from kubestow.api.errors import InputError
from kubestow.api.pod import Pod
from kubestow.api.text import counted
from kubestow.kube.client import Client
from kubestow.kube.events import Recorder
from kubestow.kube.login import log_in
from kubestow.kube.probes import Probes
from kubestow.kube.resources import PODS
from kubestow.kube.waiting import within

log = logging.getLogger(__name__)

# Without NRI, a runtime does not tell when a container starts, and the pod's status tells a second later.
POLL_SECONDS = 0.2
RETRY_SECONDS = 1
REFRESH_SECONDS = 300
_STUCK_SECONDS = 600
_LATE_POD_SECONDS = 1  # of the two that NRI allows


@dataclass(frozen=True)
class Enforcement:
    socket: Path
    state: Path
    default: Policy
    nri: Path | None


async def enforce(probes: Probes, *, host: Host, cluster: ClusterAccess, settings: Enforcement) -> None:
    probes.ready_when("cpu policy", lambda: False)
    _require_none_policy(_checkpointed_policy(host))
    with locked(settings.state) as state:
        state.load()  # so that a damaged file is reported at once
        async with Client(log_in(cluster.kubeconfig, cluster.context), name="kubestow-enforcer") as client:
            own, events = OwnNode(client, cluster.node_name), Recorder(client, "kubestow-enforcer")
            loop = _EnforcementLoop(host, settings, state, own, config_source(client, own, host), events)
            probes.ready_when("cpu policy", lambda: loop.ready)
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(own.run())
                tasks.create_task(events.run())
                await loop.run(probes.watchdog("cpu policy", _STUCK_SECONDS))


def undo(host: Host, settings: Enforcement) -> str:
    """Needs no API server. Returns what was done."""
    with locked(settings.state) as state:
        if not (policy := _checkpointed_policy(host)):
            raise InputError(
                f"{host.kubelet / CPU_FILE} cannot be read, so it is unknown whether the kubelet pins CPUs"
            )
        if policy != "none":
            state.clear()
            return "Forgot the assignments. The cpusets are the kubelet's now, and were left alone"
        layout = _layout(host, KubeletConfig())
        try:
            count = asyncio.run(release_all(Runtime(settings.socket), Cpuset(layout.cpus, layout.memory_nodes)))
        except RuntimeFailure as error:
            raise InputError(f"{error}. The assignments are kept") from None
        state.clear()
        return f"Forgot the assignments, and gave {counted(count, 'container')} all CPUs back"


class _EnforcementLoop:
    def __init__(
        self, host: Host, settings: Enforcement, state: State, own: OwnNode, config: ConfigSource, events: Recorder
    ) -> None:
        self._host, self._settings, self._state, self._own = host, settings, state, own
        self._config, self._events = config, events
        self._enforcer: Enforcer | None = None
        self._kubelet: object = None
        self._refresh_due = 0.0
        self._woken, self._pods_changed = asyncio.Event(), asyncio.Event()
        self._nri = NriPlugin(settings.nri, self._adjust, self._nri_changed) if settings.nri else None
        own.listeners += [self._woken.set, self._pods_changed.set]
        self.problems = ["starting"]

    @property
    def ready(self) -> bool:
        return not self.problems and (not self._nri or self._nri.tried)

    async def run(self, beat: Callable[[], None]) -> NoReturn:
        log_once, own, nri = LogOnce(log), self._own, self._nri
        await within(5, own.synced())
        async with asyncio.TaskGroup() as tasks:
            connection = None
            while True:
                beat()
                self._woken.clear()
                problems = await self._follow_kubelet()
                if self._enforcer:
                    if nri and not connection:
                        connection = tasks.create_task(nri.run())
                    problems += await self._reconcile(self._enforcer)
                self.problems = [*filter(None, [own.problem]), *problems]
                log_once.update(self.problems)
                await within(self._pause(), self._woken.wait())

    def _pause(self) -> float:
        if self._nri and self._nri.connected:
            return RETRY_SECONDS if self.problems else self._refresh_due - time.monotonic()
        return RETRY_SECONDS if any(each != self._own.problem for each in self.problems) else POLL_SECONDS

    async def _reconcile(self, enforcer: Enforcer) -> list[str]:
        if self._nri and self._nri.connected:
            enforcer.bind_memory()
        return await enforcer.reconcile(self._pods())

    def _pods(self) -> list[Pod] | None:
        return None if self._own.problem else list(self._own.pods())

    def _nri_changed(self) -> None:
        if self._enforcer and self._nri and not self._nri.connected:
            self._enforcer.doubt_adjustments()
        self._woken.set()

    async def _adjust(self, new: NewContainer) -> Adjustment | None:
        self._woken.set()
        restarted = self._kubelet_stamps() != self._kubelet
        if not self._enforcer or (restarted and _checkpointed_policy(self._host) not in (None, "none")):
            return None
        if RESULT in new.annotations:
            await within(_LATE_POD_SECONDS, self._arrival(new.pod))
        self._enforcer.bind_memory()
        return await self._enforcer.adjust(new, self._pods())

    async def _arrival(self, uid: str) -> None:
        """The kubelet may hear of a pod before the enforcer does."""
        while not (self._own.problem or any(pod.metadata.uid == uid for pod in self._own.pods())):
            self._pods_changed.clear()
            await self._pods_changed.wait()

    async def _follow_kubelet(self) -> list[str]:
        """Its configuration changes only with a restart, which makes its sockets anew."""
        host, kubelet = self._host, self._kubelet_stamps()
        if kubelet == self._kubelet and time.monotonic() < self._refresh_due:
            return []
        _require_none_policy(_checkpointed_policy(host))
        try:
            config = await self._config()
        except Unavailable as error:
            return [f"the kubelet's CPU policy and reserved CPUs cannot be learned: {error}"]
        _require_none_policy(config.cpu_manager_policy)
        layout = await asyncio.to_thread(_layout, host, config)
        if self._enforcer:
            self._enforcer.refresh(layout)
        else:
            runtime = Runtime(self._settings.socket)
            self._enforcer = Enforcer(runtime, self._state, layout, self._settings.default, self._record_event)
        self._kubelet, self._refresh_due = kubelet, time.monotonic() + REFRESH_SECONDS
        return []

    def _kubelet_stamps(self) -> object:
        return [sockets.stamp(path) for path in (self._host.kubelet / CPU_FILE, *self._host.endpoints)]

    def _record_event(self, pod: Pod, reason: str, message: str) -> None:
        log.info("%s", message, extra={"pod": pod.key})
        self._events.record(PODS, pod.metadata, reason, message, warning=reason != ASSIGNED)


def _layout(host: Host, config: KubeletConfig) -> Layout:
    if not (layout := Layout.of(read_machine(host.sysfs), config)).cpus:
        raise InputError(f"{host.sysfs} shows no CPU in any NUMA node")
    return layout


def _checkpointed_policy(host: Host) -> str | None:
    state = read_checkpoints(host.kubelet, host.plugins).cpu
    return state.policy if state else None


def _require_none_policy(policy: str | None) -> None:
    if policy not in (None, "none"):
        raise InputError(f"the kubelet's cpuManagerPolicy is {policy}, and only one of the two may pin CPUs")
