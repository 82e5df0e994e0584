"""How a pod joins a group."""

from collections import Counter
from collections.abc import Iterable

from kubestow.api.cluster import Cluster
from kubestow.api.gang import GangName
from kubestow.api.gangs import kinds
from kubestow.api.gangs.objects import PodGroup
from kubestow.api.pod import Pod

KUEUE_POD_GROUP = "PodGroup.kueue.x-k8s.io"
"""Kueue's groups of plain pods have no object."""

COSCHEDULING_GROUP = "scheduling.x-k8s.io/pod-group"
KUEUE_GROUP = "kueue.x-k8s.io/pod-group-name"
VOLCANO_GROUP = "scheduling.k8s.io/group-name"
KAI_GROUP = "pod-group-name"

_BY_LABEL = {COSCHEDULING_GROUP: kinds.COSCHEDULING_POD_GROUP.qualified_name, KUEUE_GROUP: KUEUE_POD_GROUP}
_BY_ANNOTATION = {
    VOLCANO_GROUP: kinds.VOLCANO_POD_GROUP.qualified_name,
    "scheduling.volcano.sh/group-name": kinds.VOLCANO_POD_GROUP.qualified_name,
    KAI_GROUP: kinds.KAI_POD_GROUP.qualified_name,
    KUEUE_GROUP: KUEUE_POD_GROUP,
}
ANNOTATIONS = tuple(_BY_ANNOTATION)


def gang_name(pod: Pod, cluster: Cluster) -> GangName | None:
    """The group that the pod is in. It is asked of every pod, so it looks at no other pod."""
    if cluster.gangs and (declared := cluster.gangs.get(pod.key)):
        return declared.name
    meta, spec = pod.metadata, pod.spec
    if spec.scheduling_group and (name := spec.scheduling_group.pod_group_name):
        return _outermost(GangName(kinds.POD_GROUP.qualified_name, f"{meta.namespace}/{name}"), cluster)
    if reference := spec.workload_ref:
        parts = meta.namespace, reference.name, reference.pod_group, reference.pod_group_replica_key
        return GangName(kinds.WORKLOAD.qualified_name, "/".join(filter(None, parts)))
    found = None
    for values, markers in ((meta.labels, _BY_LABEL), (meta.annotations, _BY_ANNOTATION)):
        for marker in () if markers.keys().isdisjoint(values) else markers:
            # A scheduler's group outranks Kueue's, which only admits the pods.
            if (name := values.get(marker, "")) and (not found or found.kind == KUEUE_POD_GROUP):
                found = GangName(markers[marker], f"{meta.namespace}/{name}")
    return found


def succeeded_members(pods: Iterable[Pod], cluster: Cluster) -> Counter[GangName]:
    return Counter(filter(None, (gang_name(pod, cluster) for pod in pods if pod.status.phase == "Succeeded")))


def parent_key(group: PodGroup) -> str:
    return f"{group.namespace}/{group.spec.parent_composite_pod_group_name}"


def _outermost(name: GangName, cluster: Cluster) -> GangName:
    """The highest CompositePodGroup above a PodGroup that binds its groups together, else the PodGroup."""
    group, seen = cluster.objects(kinds.POD_GROUP).get(name.key), set()
    while group and (group := cluster.objects(kinds.COMPOSITE_POD_GROUP).get(parent_key(group))):
        if group.key in seen:
            break
        seen.add(group.key)
        if group.spec.binds_pods_together:
            name = GangName(kinds.COMPOSITE_POD_GROUP.qualified_name, group.key)
    return name
