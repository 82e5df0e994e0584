"""Which PersistentVolumeClaims the pods on each node use."""

from collections import Counter

from kubestow.api.pod import Pod, Volume
from kubestow.engine.snapshot.infos import PodInfo
from kubestow.engine.snapshot.snapshot import Snapshot
from kubestow.engine.snapshot.tracker import Tracker


def claim_key(pod: Pod, volume: Volume) -> str | None:
    if volume.persistent_volume_claim:
        return f"{pod.namespace}/{volume.persistent_volume_claim.claim_name}"
    return f"{pod.key}-{volume.name}" if volume.ephemeral else None


class VolumeUse(Tracker):
    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__(snapshot)
        self.users = Counter[str]()

    def on_pod(self, row: int, pod: PodInfo, sign: int) -> None:
        for volume in pod.spec.volumes:
            if key := claim_key(pod.pod, volume):
                self.users[key] += sign
