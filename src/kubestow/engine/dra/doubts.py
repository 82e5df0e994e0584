"""The pods whose devices depend on something that is not modelled. No answer for them is `exact`."""

from kubestow.engine.snapshot import PodInfo, Snapshot, Tracker


class Doubts(Tracker):
    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__(snapshot)
        self.pods: set[str] = set()


def has_doubtful_devices(pod: PodInfo, snapshot: Snapshot) -> bool:
    """Ask once the pod has been filtered."""
    return bool(snapshot.cluster.device_classes) and pod.key in snapshot.tracker(Doubts).pods
