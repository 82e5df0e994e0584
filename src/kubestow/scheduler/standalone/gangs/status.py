"""Writes how far each group has come into its object's status, in the background."""

import asyncio
import logging
from collections import Counter
from typing import NamedTuple, NoReturn

from kubestow.api.conversion import JsonObject
from kubestow.api.gang import GangName
from kubestow.api.gangs import kinds
from kubestow.api.kind import Kind
from kubestow.api.meta import Object
from kubestow.kube.errors import Conflict, KubeError, NotFound
from kubestow.kube.events import timestamp
from kubestow.kube.resources import Resource
from kubestow.scheduler.live_cluster import LiveCluster
from kubestow.scheduler.standalone.gangs.members import GroupMembers

log = logging.getLogger(__name__)

INTERVAL_SECONDS = 0.5
_WRITERS = 8
_KINDS = (kinds.COSCHEDULING_POD_GROUP, kinds.POD_GROUP, kinds.COMPOSITE_POD_GROUP)
"""Volcano's and KAI's own controllers act on their groups' status, so it is left to them."""


class _Progress(NamedTuple):
    phase: str
    """As scheduler-plugins names them."""
    running: int
    succeeded: int
    failed: int
    message: str

    @property
    def is_scheduled(self) -> bool:
        return self.phase in ("Scheduling", "Running", "Finished")


class GroupStatuses:
    """A status is written only when the group has changed, so that no two writers keep undoing each other."""

    def __init__(self, cluster: LiveCluster, members: GroupMembers) -> None:
        self._cluster, self._members = cluster, members
        self._changed: set[GangName] = set()
        self._messages: dict[GangName, str] = {}
        self._written: dict[GangName, tuple[str, _Progress]] = {}
        self._writers = asyncio.Semaphore(_WRITERS)

    def note_changes(self, names: set[GangName]) -> None:
        self._changed |= names

    def set_message(self, name: GangName, message: str) -> None:
        """Why the group waits."""
        self._messages[name] = message
        self._changed.add(name)

    async def run(self) -> NoReturn:
        while True:
            await asyncio.sleep(INTERVAL_SECONDS)
            if self._changed and self._cluster.ready:
                await asyncio.gather(*(self._write(*each) for each in await self._cluster.lock.run(self._due)))

    def _due(self) -> list[tuple[GangName, Kind[Object], Object, _Progress]]:
        names, self._changed, due = self._changed, set(), []
        for name in names:
            if not any(map(self._members.is_ours, self._members.pods(name))):
                self._messages.pop(name, None)
                self._written.pop(name, None)
            elif (found := self._members.declaration(name)) and found[0] in _KINDS:
                progress = self._progress(name, found[1])
                if self._written.get(name) != (found[1].metadata.uid, progress):
                    due.append((name, *found, progress))
        return due

    def _progress(self, name: GangName, group: Object) -> _Progress:
        members = self._members
        pods, gang = members.pods(name), members.gang(name)
        phases = Counter(pod.status.phase for pod in pods if pod.finished or not pod.terminating)
        bound = sum(bool(pod.spec.node_name) for pod in pods if not (pod.finished or pod.terminating))
        minimum = max(1, getattr(getattr(group, "spec", None), "min_member", 1))
        if phases.total() == phases["Succeeded"] + phases["Failed"]:
            phase = "Finished" if phases["Succeeded"] >= minimum else "Failed" if phases["Failed"] else "Pending"
        elif not bound:
            phase = "Pending"
        elif gang and not members.has_minimum(gang):
            phase = "Unknown"
        else:
            phase = "Running" if phases["Running"] + phases["Succeeded"] >= minimum else "Scheduling"
        return _Progress(phase, phases["Running"], phases["Succeeded"], phases["Failed"], self._messages.get(name, ""))

    async def _write(self, name: GangName, kind: Kind[Object], group: Object, progress: _Progress) -> None:
        client, resource = self._cluster.client, self._cluster.informers.resource(kind)
        try:
            async with self._writers:
                stored = await client.get(resource, group.name, namespace=group.namespace)
                before = stored.get("status") or {}
                is_counted = kind is kinds.COSCHEDULING_POD_GROUP
                status = _counts(before, progress) if is_counted else _conditions(before, progress, resource)
                if before | status != before and self._cluster.is_leader():
                    body = {"metadata": {"resourceVersion": stored["metadata"]["resourceVersion"]}, "status": status}
                    await client.patch(resource, group.name, body, namespace=group.namespace, subresource="status")
        except NotFound:
            return
        except KubeError as error:
            if not isinstance(error, Conflict):
                log.warning("Cannot write a group's status", extra={"group": str(name), "error": str(error)})
                await asyncio.sleep(5)
            async with self._cluster.lock:
                self._changed.add(name)
        else:
            self._written[name] = group.metadata.uid, progress


def _counts(before: JsonObject, progress: _Progress) -> JsonObject:
    status: JsonObject = {key: getattr(progress, key) for key in ("phase", "running", "succeeded", "failed")}
    if progress.is_scheduled and not before.get("scheduleStartTime"):
        status["scheduleStartTime"] = timestamp()
    return status


def _conditions(before: JsonObject, progress: _Progress, resource: Resource) -> JsonObject:
    """Once the condition is true it stays so. Kubernetes 1.36 has another name for it."""
    name = "PodGroupScheduled" if resource.api_version.endswith("/v1alpha2") else f"{resource.kind}InitiallyScheduled"
    conditions = {each["type"]: each for each in before.get("conditions") or ()}
    old = conditions.get(name, {})
    if old.get("status") == "True" or not (progress.is_scheduled or progress.message):
        return {}
    if progress.is_scheduled:
        new = {"status": "True", "reason": "Scheduled", "message": "", "lastTransitionTime": timestamp()}
    else:
        new = {"status": "False", "reason": "Unschedulable", "message": progress.message}
        new["lastTransitionTime"] = old.get("lastTransitionTime") or timestamp()
    return {"conditions": list((conditions | {name: {"type": name} | new}).values())}
