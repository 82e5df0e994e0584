"""VolumeRestrictions: a ReadWriteOncePod claim serves one pod.

Upstream: pkg/scheduler/framework/plugins/volumerestrictions.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from kubestow.engine.arrays import Rows
from kubestow.engine.framework.interface import BuiltIn, Filter, Status, Unschedulable
from kubestow.engine.snapshot import PodInfo, Snapshot
from kubestow.engine.snapshot.volumes import VolumeUse, claims_of

_IN_USE = (
    "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode already in-use by another pod"
)
_IN_USE_BEFORE_1_34 = "node has pod using PersistentVolumeClaim with the same name and ReadWriteOncePod access mode"


class VolumeRestrictions(BuiltIn):
    name = "VolumeRestrictions"
    triggers = "spec.volumes"

    def pre_filter(self, pod: PodInfo, snapshot: Snapshot) -> Filter | None:
        exclusive = []
        for volume, claim in claims_of(pod.pod, snapshot.cluster):
            if not volume.persistent_volume_claim:
                continue
            if not claim:
                raise missing_claim(volume.persistent_volume_claim.claim_name, snapshot)
            if "ReadWriteOncePod" in claim.spec.access_modes:
                exclusive.append(claim.key)
        reason = _IN_USE if self.settings.gates["exclusive_volume_message_counts_nodes"] else _IN_USE_BEFORE_1_34
        return _Unshared(exclusive, snapshot.tracker(VolumeUse), reason) if exclusive else None


def missing_claim(name: str, snapshot: Snapshot) -> Unschedulable:
    if not snapshot.cluster.volume_claims:
        snapshot.warn("the input has no PersistentVolumeClaims; add `kubectl get pvc,pv,sc,csinodes -A -o json`")
    return Unschedulable(f'persistentvolumeclaim "{name}" not found')


@dataclass
class _Unshared(Filter):
    claims: list[str]
    use: VolumeUse
    reason: str

    def statuses(self, rows: Rows) -> Iterator[Status]:
        yield Status(self.reason, self.use.snapshot.alive[rows] & bool(self._taken()))

    def overlooks_nominated_pods(self) -> bool:
        return not self._taken()

    def detail(self, row: int) -> str:
        return f"another pod uses {self._taken()}"

    def remedy(self, row: int) -> str:
        return f"stop the pod that uses {self._taken()}"

    def _taken(self) -> str:
        return ", ".join(key for key in self.claims if self.use.users[key])
