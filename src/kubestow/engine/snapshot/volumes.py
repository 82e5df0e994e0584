"""The PersistentVolumeClaims of a pod, and how many pods use each."""

from collections import Counter
from collections.abc import Iterator

from kubestow.api.cluster import Cluster
from kubestow.api.pod import Pod, Volume
from kubestow.api.storage import PersistentVolumeClaim, StorageClass
from kubestow.engine.snapshot.claims import as_owner
from kubestow.engine.snapshot.infos import PodInfo
from kubestow.engine.snapshot.snapshot import Snapshot, Tracker

_BETA_CLASS = "volume.beta.kubernetes.io/storage-class"
_DEFAULT_CLASS = ("storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class")


def claims_of(pod: Pod, cluster: Cluster) -> Iterator[tuple[Volume, PersistentVolumeClaim | None]]:
    """Each volume that needs a claim. An ephemeral volume's is made as its controller would make it."""
    for volume in pod.spec.volumes:
        if volume.persistent_volume_claim:
            yield volume, cluster.volume_claims.get(f"{pod.namespace}/{volume.persistent_volume_claim.claim_name}")
        elif volume.ephemeral:
            template, name = volume.ephemeral.volume_claim_template, f"{pod.name}-{volume.name}"
            metadata = template.metadata.replace(name=name, namespace=pod.namespace, owner_references=(as_owner(pod),))
            existing = cluster.volume_claims.get(f"{pod.namespace}/{name}")
            yield volume, existing or PersistentVolumeClaim(metadata, template.spec)


def class_name(claim: PersistentVolumeClaim, cluster: Cluster) -> str:
    """A claim that names no class gets the newest default one."""
    name = claim.metadata.annotations.get(_BETA_CLASS, claim.spec.storage_class_name)
    if name is not None or claim.spec.volume_name:
        return name or ""
    defaults = [each for each in cluster.storage_classes.values() if _is_default(each)]
    return min(defaults, key=_newest_first).name if defaults else ""


def _is_default(storage_class: StorageClass) -> bool:
    return any(storage_class.metadata.annotations.get(key) == "true" for key in _DEFAULT_CLASS)


def _newest_first(storage_class: StorageClass) -> tuple[float, str]:
    created = storage_class.metadata.creation_timestamp
    return -(created.timestamp() if created else float("inf")), storage_class.name


class VolumeUse(Tracker):
    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__(snapshot)
        self.users = Counter[str]()

    def on_pod(self, row: int, pod: PodInfo, sign: int) -> None:
        for volume in pod.spec.volumes:
            if volume.persistent_volume_claim:
                self.users[f"{pod.namespace}/{volume.persistent_volume_claim.claim_name}"] += sign
