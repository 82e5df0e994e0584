"""The stored pods of each group, in every phase."""

from collections import Counter
from collections.abc import Iterable
from typing import cast

from kubestow.api import kinds
from kubestow.api.gang import Gang, GangName
from kubestow.api.gangs.kinds import COMPOSITE_POD_GROUP, GROUP_KINDS, POD_GROUP, WORKLOAD
from kubestow.api.gangs.membership import gang_name
from kubestow.api.kind import Kind
from kubestow.api.meta import Object
from kubestow.api.pod import Pod
from kubestow.engine.scheduling.gangs.groups import GroupBuilder
from kubestow.engine.scheduling.handle import Handle
from kubestow.engine.snapshot.gang_index import GangIndex
from kubestow.live import Change, SchedulerCache

_KINDS = {kind.qualified_name: kind for kind in GROUP_KINDS}


class GroupMembers:
    """It also keeps the snapshot's `succeeded_members`. Its methods need the cache's lock."""

    def __init__(self, cache: SchedulerCache, handle: Handle) -> None:
        self._cache, self._handle, self._snapshot = cache, handle, cache.snapshot
        self._pods: dict[GangName, dict[str, Pod]] = {}
        self._names: dict[str, GangName] = {}
        self._succeeded = self._snapshot.cluster.succeeded_members = Counter[GangName]()

    def observe(self, changes: Iterable[Change]) -> tuple[set[GangName], set[GangName]]:
        """The cache has applied these. Returns the groups whose pods have changed, and those that are declared anew."""
        changed: set[GangName] = set()
        declared: set[GangName] = set()
        is_regrouped, lost_nodes = False, set[str]()
        for kind, old, new in changes:
            if kind is kinds.POD:
                changed |= self._put(cast(Object, new or old).key, cast(Pod | None, new))
            elif kind is kinds.NODE and old and not new:
                lost_nodes.add(old.name)
            elif kind in GROUP_KINDS and getattr(old, "spec", None) != getattr(new, "spec", None):
                is_regrouped |= kind is COMPOSITE_POD_GROUP or (
                    kind is POD_GROUP and bool(self._snapshot.cluster.objects(COMPOSITE_POD_GROUP))
                )
                declared |= self._declared_by(kind, cast(Object, new or old).key)
        for name, pods in self._pods.items() if lost_nodes else ():
            if any(pod.spec.node_name in lost_nodes for pod in pods.values()):
                changed.add(name)
        if is_regrouped:
            for pod in [pod for pods in self._pods.values() for pod in pods.values() if pod.spec.scheduling_group]:
                declared |= self._put(pod.key, pod)
        return changed, declared

    def name_of(self, pod: Pod) -> GangName | None:
        return gang_name(pod, self._snapshot.cluster)

    def pods(self, name: GangName) -> list[Pod]:
        return list(self._pods.get(name, {}).values())

    def is_ours(self, pod: Pod) -> bool:
        return pod.spec.scheduler_name in self._handle.frameworks

    def pending(self, name: GangName) -> list[Pod]:
        """Those that wait for this scheduler, and are not assumed."""
        pods = (pod for pod in self.pods(name) if not (pod.spec.node_name or pod.terminating or pod.finished))
        return [pod for pod in pods if self.is_ours(pod) and not self._cache.assumed_pod(pod.metadata.uid)]

    def placed(self, name: GangName) -> list[Pod]:
        """Those that are bound or assumed, and neither finished nor terminating."""
        return [each.pod for each in self._snapshot.tracker(GangIndex).members(name)]

    def gang(self, name: GangName) -> Gang | None:
        """None if the group's pods are scheduled one by one."""
        return self._snapshot.tracker(GangIndex).gang(name, self.pending(name))

    def has_minimum(self, gang: Gang) -> bool:
        """Whether enough of its pods are on nodes."""
        return GroupBuilder(gang, (), {}, self._snapshot).root.is_started

    def is_incomplete(self, name: GangName) -> bool:
        """Whether some of its pods are on nodes, but fewer than its minimum."""
        gang = self.gang(name) if self.placed(name) else None
        return bool(gang and not (gang.group_missing or gang.invalid or self.has_minimum(gang)))

    def declaration(self, name: GangName) -> tuple[Kind[Object], Object] | None:
        """The object that declares the group, if it is stored."""
        kind = _KINDS.get(name.kind)
        found = self._snapshot.cluster.objects(kind).get(_object_key(name)) if kind else None
        return (kind, found) if kind and found else None

    def _declared_by(self, kind: Kind[Object], key: str) -> set[GangName]:
        if kind is WORKLOAD:  # it declares several
            return {name for name in self._pods if (name.kind, _object_key(name)) == (kind.qualified_name, key)}
        return {GangName(kind.qualified_name, key)}

    def _put(self, key: str, pod: Pod | None) -> set[GangName]:
        names = set()
        if name := self._names.pop(key, None):
            names.add(name)
            self._succeeded[name] -= self._pods[name].pop(key).status.phase == "Succeeded"
            if not self._pods[name]:
                del self._pods[name], self._succeeded[name]
        if pod and (name := self.name_of(pod)):
            names.add(name)
            self._names[key] = name
            self._pods.setdefault(name, {})[key] = pod
            self._succeeded[name] += pod.status.phase == "Succeeded"
        return names


def _object_key(name: GangName) -> str:
    return "/".join(name.key.split("/")[:2])
