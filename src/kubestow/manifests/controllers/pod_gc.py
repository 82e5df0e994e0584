"""Pods whose node is gone. As `pkg/controller/podgc` does, they are marked as failed, and so get replaced."""

from collections.abc import Iterator

from kubestow.api.kinds import NODE, POD
from kubestow.api.pod import Pod, PodStatus
from kubestow.api.pod_traits import is_replaced, replacement_pod
from kubestow.manifests.apiserver.store import Store
from kubestow.manifests.controllers.owners import Owners, owner_of
from kubestow.manifests.warnings import Warnings


def fail_orphans(store: Store, warnings: Warnings) -> list[Pod]:
    """Returns the pods as they were. An input without any node says nothing of which nodes are gone."""
    if not (nodes := store.all(NODE)):
        return []
    orphans = [
        pod
        for pod in store.all(POD).values()
        if (node := pod.spec.node_name) and node not in nodes and _has_run(pod) and not pod.finished
    ]
    for pod in orphans:
        store.put(POD, pod.replace(status=PodStatus("Failed")), store.source(POD, pod.key))
        outcome = "replacements are planned" if is_replaced(pod) else "pods are left out, and nothing replaces them"
        warnings.add(f"bound to nodes that are not in the input, so the {outcome}", f"Pod {pod.key}")
    return orphans


def replacements(orphans: list[Pod], owners: Owners) -> Iterator[Pod]:
    """For the pods whose workload is not in the input. The others' workloads make their own."""
    for pod in filter(is_replaced, orphans):
        owner = owner_of(pod.metadata)
        assert owner
        parent = owners.parent(owner)
        if not (owners.workload(owner) or (parent and owners.workload(parent))):
            yield replacement_pod(pod)


def _has_run(pod: Pod) -> bool:
    return bool(pod.metadata.uid or pod.status.phase or pod.metadata.controller)
