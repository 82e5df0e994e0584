"""The annotations that kubestow reads. Any other may hold a secret, and is left out of what is read live."""

from typing import Any, TypeVar

from kubestow.api.meta import Object, ObjectMeta, Struct
from kubestow.api.pod import Pod
from kubestow.engine import plugins

T = TypeVar("T", bound=Object)

_READ = frozenset(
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
        *plugins.ANNOTATIONS,
        "topology.node.k8s.io/fingerprint",
        "volume.beta.kubernetes.io/storage-class",
        "volume.kubernetes.io/selected-node",
    }
)


def needed(annotations: dict[str, str]) -> dict[str, str]:
    return {key: value for key, value in annotations.items() if key in _READ}


def with_needed_only(found: T) -> T:
    """The object without its resourceVersion and other annotations, in its templates too."""
    if isinstance(found, Pod) and not any(volume.ephemeral for volume in found.spec.volumes):
        return found.replace(metadata=_pruned(found.metadata))
    pruned: T = _pruned(found)
    return pruned


def _pruned(value: Any) -> Any:
    """What does not change stays the same object, and so stays shared."""
    if isinstance(value, ObjectMeta):
        if value.annotations.keys() <= _READ and not value.resource_version:
            return value
        return value.replace(annotations=needed(value.annotations), resource_version="")
    if isinstance(value, Struct):
        fields = ((name, getattr(value, name)) for name in value.__struct_fields__)
        changes = {name: new for name, old in fields if (new := _pruned(old)) is not old}
        return value.replace(**changes) if changes else value
    if isinstance(value, tuple):
        items = tuple(map(_pruned, value))
        return value if all(new is old for new, old in zip(items, value, strict=True)) else items
    return value
