"""Keeps the containers' cpusets in step with the pools."""

import logging
from collections.abc import Callable, Mapping, Sequence

from kubestow.agent.cpuset import format_list
from kubestow.agent.enforcement.pools import Assignment, Cpus, Layout, Pools
from kubestow.agent.enforcement.runtime import Runtime, RuntimeContainer, RuntimeFailure
from kubestow.agent.enforcement.state import State
from kubestow.api import crane
from kubestow.api.crane import Policy
from kubestow.api.pod import Pod

log = logging.getLogger(__name__)

RecordEvent = Callable[[Pod, str, str], None]
"""Records an event: takes a pod, a reason and a message."""

ASSIGNED, UNMET = "CPUsAssigned", "CPUPolicyNotApplied"


class Enforcer:
    """Assignments are stored before they take effect, so that the next process finds all that this one has done."""

    def __init__(
        self, runtime: Runtime, state: State, layout: Layout, default: Policy, record_event: RecordEvent
    ) -> None:
        self._runtime, self._state, self._default, self._record_event = runtime, state, default, record_event
        self._stored = state.load()
        self._pools = Pools(layout, dict(self._stored))
        self._pods: dict[str, Pod] = {}
        self._applied: dict[RuntimeContainer, Cpus] = {}
        self._recorded: set[tuple[str, str, str]] = set()
        self._settled: object = None
        self.refresh(layout)

    def refresh(self, layout: Layout) -> None:
        """Also has every cpuset set again, in case something else has changed one."""
        self._pools.fit_to(layout)
        self._applied, self._settled = {}, None

    async def reconcile(self, pods: Sequence[Pod] | None) -> list[str]:
        """Returns what failed, which the next call tries again. Without `pods`, the assignments stay as they are."""
        try:
            containers = await self._runtime.containers()
        except RuntimeFailure as error:
            return [str(error)]
        if (seen := (pods, set(containers))) == self._settled:
            return []
        self._settled, unmet, problems = None, {}, []
        if pods is not None:
            self._pods = {pod.metadata.uid: pod for pod in pods}
            unmet = self._pools.update(pods, (each.pod for each in containers), self._default)
        if self._pools.assignments != self._stored:
            try:
                self._state.save(self._pools.assignments)
                self._stored = dict(self._pools.assignments)
            except OSError as error:
                problems.append(f"the assignments cannot be stored, so they stay as they were: {error}")
                self._pools.assignments = dict(self._stored)
                self._pools.fit_to(self._pools.layout)
        problems += await self._apply(containers)
        if pods is not None:
            self._report(unmet)
        self._settled = None if problems else seen
        return problems

    async def _apply(self, containers: list[RuntimeContainer]) -> list[str]:
        # A container is listed anew once it has started, since a runtime may lose an update that comes meanwhile.
        self._applied = {each: self._applied[each] for each in containers if each in self._applied}
        wanted = {each: self._cpus_of(each) for each in containers}
        problems, shared = [], self._pools.shared
        # Shared containers go first, so that they leave a CPU before its exclusive owner gets it.
        for container, cpus in sorted(wanted.items(), key=lambda item: not item[1] <= shared):
            if self._applied.get(container) != cpus:
                self._applied.pop(container, None)  # a call that fails may have taken effect all the same
                try:
                    await self._runtime.set_cpus(container, cpus)
                except RuntimeFailure as error:
                    problems.append(f"container {container.name} of pod {container.pod}: {error}")
                    continue
                self._applied[container] = cpus
                log.debug("Set a cpuset", extra={"container": container.id, "cpus": format_list(cpus)})
        return problems

    def _cpus_of(self, container: RuntimeContainer) -> Cpus:
        pod = self._pods.get(container.pod)
        excludes = pod is not None and pod.metadata.annotations.get(crane.EXCLUDE_RESERVED) == "true"
        return self._pools.cpus_of(container.pod, container.name, exclude_reserved=excludes)

    def _report(self, unmet: Mapping[str, str]) -> None:
        """Each event is recorded once, for as long as its condition lasts."""
        events = [
            (uid, crane.INVALID_REASON, fault)
            for uid, pod in self._pods.items()
            for fault in crane.invalid_annotations(pod)
        ]
        events += [(uid, UNMET, f"Stays in the shared pool: {why}") for uid, why in unmet.items()]
        events += [(uid, ASSIGNED, _described(each)) for uid, each in self._stored.items() if uid in self._pods]
        for uid, reason, message in events:
            if (uid, reason, message) not in self._recorded:
                self._record_event(self._pods[uid], reason, message)
        self._recorded = set(events)


async def release_all(runtime: Runtime, cpus: Cpus) -> int:
    """Give every container these CPUs, and return how many there are. Raises RuntimeFailure, having tried each."""
    containers, failures = await runtime.containers(), {}
    for container in containers:
        try:
            await runtime.set_cpus(container, cpus)
        except RuntimeFailure as error:
            failures[container.id] = error
    for container in await runtime.containers() if failures else ():
        if container.id in failures:  # and has not merely ended
            raise failures[container.id]
    return len(containers)


def _described(assignment: Assignment) -> str:
    cpus = f"CPUs {format_list(assignment.cpus)}" if assignment.cpus else "the shared CPUs"
    return f"Policy {assignment.policy}: {cpus} of NUMA node {format_list(assignment.zones)}"
