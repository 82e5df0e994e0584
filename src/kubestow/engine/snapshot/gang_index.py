"""The members of each gang that are on a node."""

from collections.abc import Iterable, Sequence

from kubestow.api.gang import Gang, GangName
from kubestow.api.gangs.declarations import gang_of
from kubestow.api.gangs.kinds import COMPOSITE_POD_GROUP
from kubestow.api.gangs.membership import gang_name
from kubestow.api.pod import Pod
from kubestow.engine.snapshot.infos import PodInfo
from kubestow.engine.snapshot.snapshot import Snapshot, Tracker


class GangIndex(Tracker):
    """A terminating pod is no member."""

    kinds = (COMPOSITE_POD_GROUP,)

    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__(snapshot)
        self._members: dict[GangName, dict[str, PodInfo]] = {}
        self._names: dict[str, GangName] = {}

    def on_pod(self, row: int, pod: PodInfo, sign: int) -> None:
        if sign < 0:
            if name := self._names.pop(pod.key, None):
                del self._members[name][pod.key]
                if not self._members[name]:
                    del self._members[name]
        elif (name := gang_name(pod.pod, self.snapshot.cluster)) and not pod.pod.terminating:
            self._names[pod.key] = name
            self._members.setdefault(name, {})[pod.key] = pod

    def __bool__(self) -> bool:
        return bool(self._members)

    def is_member(self, pod: PodInfo) -> bool:
        return pod.key in self._names

    def members(self, name: GangName) -> list[PodInfo]:
        return list(self._members.get(name, {}).values())

    def gang(self, name: GangName, pending: Sequence[Pod] = ()) -> Gang | None:
        """The gang of the members that are on a node and of these others. None if the group is no gang."""
        pods = {each.key: each.pod for each in self.members(name)} | {pod.key: pod for pod in pending}
        return gang_of(name, list(pods.values()), self.snapshot.cluster) if pods else None

    def disrupted_together(self, pods: Iterable[PodInfo]) -> list[tuple[Gang | None, list[PodInfo]]]:
        """What goes if these pods go: each pod alone, or its gang with all the members that are on a node."""
        found: list[tuple[Gang | None, list[PodInfo]]] = []
        whole: dict[GangName, bool] = {}
        for pod in pods:
            if (name := self._names.get(pod.key)) and name not in whole:
                gang = self.gang(name)
                whole[name] = bool(gang and not gang.disrupted_singly and _needs_several(gang))
                if whole[name]:
                    found.append((gang, self.members(name)))
            if not (name and whole[name]):
                found.append((None, [pod]))
        return found


def _needs_several(gang: Gang) -> bool:
    return bool(gang.subgroups) or gang.min_count > 1
