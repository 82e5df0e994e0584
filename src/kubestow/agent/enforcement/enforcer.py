"""Keeps the containers' cpusets in step with the pools."""

import asyncio
import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from kubestow.agent.enforcement.pools import Assignment, Layout, Pools
from kubestow.agent.enforcement.runtime import Cpuset, Runtime, RuntimeContainer, RuntimeFailure
from kubestow.agent.enforcement.state import State
from kubestow.api import crane
from kubestow.api.cpuset import format_list
from kubestow.api.crane import Policy
from kubestow.api.pod import Pod

log = logging.getLogger(__name__)

RecordEvent = Callable[[Pod, str, str], None]
"""Records an event: takes a pod, a reason and a message."""

ASSIGNED, UNMET = "CPUsAssigned", "CPUPolicyNotApplied"
_LISTING_SECONDS = 0.5


class NewContainer(NamedTuple):
    """One that the runtime is about to create."""

    id: str
    pod: str
    """The UID."""
    name: str
    annotations: Mapping[str, str]
    """The pod's."""


class Adjustment(NamedTuple):
    own: Cpuset
    neighbours: dict[str, Cpuset]
    """By container id: those that must first leave the new container's CPUs."""


class Enforcer:
    """Assignments are stored before they take effect, so that the next process finds all that this one has done."""

    def __init__(
        self, runtime: Runtime, state: State, layout: Layout, default: Policy, record_event: RecordEvent
    ) -> None:
        self._runtime, self._state, self._default, self._record_event = runtime, state, default, record_event
        self._stored = state.load()
        self._pools = Pools(layout, dict(self._stored))
        self._pods: dict[str, Pod] = {}
        self._containers: list[RuntimeContainer] = []
        self._applied: dict[RuntimeContainer, Cpuset] = {}
        self._created_with: dict[str, Cpuset] = {}
        self._recorded: set[tuple[str, str, str]] = set()
        self._settled: object = None
        self._binds_memory = False
        self.refresh(layout)

    def refresh(self, layout: Layout) -> None:
        """Also has every cpuset set again, in case something else has changed one."""
        self._pools.fit_to(layout)
        self._applied, self._created_with, self._settled = {}, {}, None

    def doubt_adjustments(self) -> None:
        """A runtime that gets no answer in time ends the connection, and creates the container as it is."""
        self._created_with, self._settled = {}, None

    def bind_memory(self) -> None:
        """From now on, assignments cover memory too. That helps only where containers get them from the start."""
        if not self._binds_memory:
            self._binds_memory, self._settled = True, None

    async def reconcile(self, pods: Sequence[Pod] | None) -> list[str]:
        """Returns what failed, which the next call tries again. Without `pods`, the assignments stay as they are."""
        self._follow(pods)
        try:
            containers = self._containers = await self._runtime.containers()
        except RuntimeFailure as error:
            return [str(error)]
        if (seen := (pods, set(containers))) == self._settled:
            return []
        self._settled = None
        unmet = {} if pods is None else self._assign()
        problems = self._store() + await self._apply(containers)
        if pods is not None:
            self._report(unmet)
        self._settled = None if problems else seen
        return problems

    async def adjust(self, new: NewContainer, pods: Sequence[Pod] | None) -> Adjustment:
        """It may run in the middle of `reconcile`, and updates no container."""
        self._follow(pods)
        if pods is not None and crane.RESULT in new.annotations and new.pod not in self._pools.assignments:
            with suppress(RuntimeFailure, TimeoutError):  # Its CPUs' last owner may have stopped since the last list.
                async with asyncio.timeout(_LISTING_SECONDS):
                    self._containers = await self._runtime.containers()
            self._assign()
            self._store()
        own = self._created_with[new.id] = self._cpuset_of(new.pod, new.name, new.annotations)
        neighbours = {}
        for each in self._containers if own.cpus.isdisjoint(self._pools.shared) else ():
            current, wanted = self._current(each), self._wanted(each)
            if wanted.cpus.isdisjoint(own.cpus) and not (current and current.cpus.isdisjoint(own.cpus)):
                self._forget(each)  # The runtime does not say whether this update works.
                neighbours[each.id] = wanted
        return Adjustment(own, neighbours)

    def _follow(self, pods: Sequence[Pod] | None) -> None:
        """Called before any wait, so that an older list never replaces a newer one."""
        if pods is not None:
            self._pods = {pod.metadata.uid: pod for pod in pods}

    def _assign(self) -> dict[str, str]:
        return self._pools.update(self._pods.values(), (each.pod for each in self._containers), self._default)

    def _store(self) -> list[str]:
        if self._pools.assignments != self._stored:
            try:
                self._state.save(self._pools.assignments)
                self._stored = dict(self._pools.assignments)
            except OSError as error:
                self._pools.assignments = dict(self._stored)
                self._pools.fit_to(self._pools.layout)
                return [f"the assignments cannot be stored, so they stay as they were: {error}"]
        return []

    async def _apply(self, containers: list[RuntimeContainer]) -> list[str]:
        # A container is listed anew once it has started, since a runtime may lose an update that comes meanwhile.
        self._applied = {each: self._applied[each] for each in containers if each in self._applied}
        problems, shared = [], self._pools.shared
        # Shared containers go first, so that they leave a CPU before its exclusive owner gets it.
        for container in sorted(containers, key=lambda each: not self._wanted(each).cpus <= shared):
            if (cpuset := self._wanted(container)) != self._current(container):
                self._forget(container)  # a call that fails may have taken effect all the same
                try:
                    await self._runtime.set_cpuset(container, cpuset)
                except RuntimeFailure as error:
                    problems.append(f"container {container.name} of pod {container.pod}: {error}")
                    continue
                self._applied[container] = cpuset
                log.debug("Set a cpuset", extra={"container": container.id, "cpus": format_list(cpuset.cpus)})
        return problems

    def _current(self, container: RuntimeContainer) -> Cpuset | None:
        return self._applied.get(container) or self._created_with.get(container.id)

    def _forget(self, container: RuntimeContainer) -> None:
        self._applied.pop(container, None)
        self._created_with.pop(container.id, None)

    def _wanted(self, container: RuntimeContainer) -> Cpuset:
        wanted, current = self._cpuset_of(container.pod, container.name, {}), self._current(container)
        if current and current.mems and not wanted.mems:  # It has lost its assignment.
            return Cpuset(wanted.cpus, self._pools.layout.memory_nodes)
        return wanted

    def _cpuset_of(self, uid: str, container: str, annotations: Mapping[str, str]) -> Cpuset:
        """`annotations` stand in for those of a pod that is not known."""
        pod, pools = self._pods.get(uid), self._pools
        excludes = (pod.metadata.annotations if pod else annotations).get(crane.EXCLUDE_RESERVED) == "true"
        cpus = pools.cpus_of(uid, container, exclude_reserved=excludes)
        if not (self._binds_memory and (assignment := pools.assignment_of(uid, container))):
            return Cpuset(cpus)
        # The scheduler may have given the pod memory in zones where it has no CPU.
        given = (node for name in (crane.numa_result(pod) if pod else ()) if (node := crane.numa_id(name)) is not None)
        return Cpuset(cpus, pools.layout.memory_near([*assignment.zones, *given]))

    def _report(self, unmet: Mapping[str, str]) -> None:
        """Each event is recorded once, for as long as its condition lasts."""
        events = [
            (uid, crane.INVALID_REASON, fault)
            for uid, pod in self._pods.items()
            for fault in crane.invalid_annotations(pod)
        ]
        events += [(uid, UNMET, f"Stays in the shared pool: {why}") for uid, why in unmet.items() if uid in self._pods]
        events += [(uid, ASSIGNED, _described(each)) for uid, each in self._stored.items() if uid in self._pods]
        for uid, reason, message in events:
            if (uid, reason, message) not in self._recorded:
                self._record_event(self._pods[uid], reason, message)
        self._recorded = set(events)


async def release_all(runtime: Runtime, cpuset: Cpuset) -> int:
    """Give every container this cpuset, and return how many there are. Raises RuntimeFailure, having tried each."""
    containers, failures = await runtime.containers(), {}
    for container in containers:
        try:
            await runtime.set_cpuset(container, cpuset)
        except RuntimeFailure as error:
            failures[container.id] = error
    for container in await runtime.containers() if failures else ():
        if container.id in failures:  # and has not merely ended
            raise failures[container.id]
    return len(containers)


def _described(assignment: Assignment) -> str:
    cpus = f"CPUs {format_list(assignment.cpus)}" if assignment.cpus else "the shared CPUs"
    return f"Policy {assignment.policy}: {cpus} of NUMA node {format_list(assignment.zones)}"
