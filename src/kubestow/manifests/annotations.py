"""The annotations that kubestow reads. Any other may hold a secret, and is left out of what is read live."""

from operator import is_
from typing import Any, TypeVar

from kubestow.api import workload_annotations
from kubestow.api.device_resources import NFD_EXTENDED_RESOURCES
from kubestow.api.gangs import declarations
from kubestow.api.kueue import queued
from kubestow.api.meta import Object, ObjectMeta, Struct
from kubestow.api.pod import Pod
from kubestow.engine import plugins
from kubestow.manifests.apiserver import optional_plugins

T = TypeVar("T", bound=Object)

_SEQUENCES = (tuple, list)

KEPT_BY_FIRST_RELEASE = frozenset(
    {
        "batch.kubernetes.io/job-completion-index",
        "cluster-autoscaler.kubernetes.io/daemonset-pod",
        "cluster-autoscaler.kubernetes.io/safe-to-evict",
        "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes",
        "cluster-autoscaler.kubernetes.io/scale-down-disabled",
        "karpenter.sh/do-not-disrupt",
        "kubernetes.io/config.mirror",
        "pv.kubernetes.io/bind-completed",
        "storageclass.beta.kubernetes.io/is-default-class",
        "storageclass.kubernetes.io/is-default-class",
        "topology.crane.io/cpu-policy",
        "topology.crane.io/topology-awareness",
        "topology.crane.io/topology-result",
        "topology.node.k8s.io/fingerprint",
        "volume.beta.kubernetes.io/storage-class",
        "volume.kubernetes.io/selected-node",
    }
)
"""What a snapshot file kept if its header does not say. Never change it: add new keys to KEPT."""

KEPT = KEPT_BY_FIRST_RELEASE.union(
    [NFD_EXTENDED_RESOURCES],
    optional_plugins.ANNOTATIONS,
    plugins.ANNOTATIONS,
    declarations.ANNOTATIONS,
    queued.ANNOTATIONS,
    workload_annotations.ANNOTATIONS,
)


def kept(annotations: dict[str, str], keys: frozenset[str] = KEPT) -> dict[str, str]:
    return {key: value for key, value in annotations.items() if key in keys}


def pruned(found: T, keys: frozenset[str]) -> T:
    """The object without its resourceVersion and with only these annotations, in its templates too."""
    if isinstance(found, Pod) and not any(volume.ephemeral for volume in found.spec.volumes):
        return found.replace(metadata=_pruned(found.metadata, keys))
    result: T = _pruned(found, keys)
    return result


def _pruned(value: Any, keys: frozenset[str]) -> Any:
    """What does not change stays the same object, and so stays shared."""
    if isinstance(value, ObjectMeta):
        if value.annotations.keys() <= keys and not value.resource_version:
            return value
        return value.replace(annotations=kept(value.annotations, keys), resource_version="")
    if isinstance(value, Struct):
        fields = ((name, getattr(value, name)) for name in value.__struct_fields__)
        changes = {name: new for name, old in fields if (new := _pruned(old, keys)) is not old}
        return value.replace(**changes) if changes else value
    if isinstance(value, _SEQUENCES):
        items = [_pruned(each, keys) for each in value]
        return value if all(map(is_, items, value)) else type(value)(items)
    if isinstance(value, dict):
        changes = {name: new for name, old in value.items() if (new := _pruned(old, keys)) is not old}
        return value | changes if changes else value
    return value
