"""A read-only view of whichever snapshot is current, so that one handle can serve many."""

from kubestow.api.dra import DeviceClass, ResourceClaim, ResourceSlice
from kubestow.engine.snapshot.infos import NodeInfo
from kubestow.engine.snapshot.snapshot import Snapshot
from kubestow.engine.snapshot.volumes import VolumeUse


class Lister:
    """Set `delegate` to swap the snapshot, or to None to reset it. Without one, listing raises LookupError."""

    def __init__(self, delegate: Snapshot | None = None) -> None:
        self.delegate = delegate

    @property
    def snapshot(self) -> Snapshot:
        if self.delegate is None:
            raise LookupError("lister not set in delegate")
        return self.delegate

    def nodes(self) -> list[NodeInfo]:
        return self.snapshot.nodes

    def node(self, name: str) -> NodeInfo:
        return self.snapshot.node(name)

    def claims(self) -> list[ResourceClaim]:
        return list(self.snapshot.cluster.claims.values())

    def slices(self) -> list[ResourceSlice]:
        return [each for node in self.nodes() for each in node.slices] + self.snapshot.shared_slices

    def device_classes(self) -> list[DeviceClass]:
        return list(self.snapshot.cluster.device_classes.values())

    def is_volume_claim_used(self, key: str) -> bool:
        """Whether a pod on some node uses the PersistentVolumeClaim `namespace/name`."""
        return self.delegate is not None and self.delegate.tracker(VolumeUse).users[key] > 0
