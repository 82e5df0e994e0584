"""The kinds that declare gangs and network topology. Their objects are in `Cluster.objects`.

Few clusters have any of them, so their absence gets no warning; a pod that names a missing one does.
"""

from typing import TypeVar

from kubestow.api.gangs import objects
from kubestow.api.kind import Kind
from kubestow.api.meta import Object

T = TypeVar("T", bound=Object)

_KUBERNETES = "scheduling.k8s.io"


def _kind(group: str, name: str, struct: type[T], versions: str, *, namespaced: bool = True) -> Kind[T]:
    return Kind(
        group,
        name,
        f"{name.lower()}s".replace("ys", "ies"),
        struct,
        versions=dict.fromkeys(versions.split()),
        namespaced=namespaced,
        optional=True,
        alpha=True,
    )


WORKLOAD = _kind(_KUBERNETES, "Workload", objects.Workload, "v1beta1 v1alpha3 v1alpha2 v1alpha1")
POD_GROUP = _kind(_KUBERNETES, "PodGroup", objects.PodGroup, "v1beta1 v1alpha3 v1alpha2")
COMPOSITE_POD_GROUP = _kind(_KUBERNETES, "CompositePodGroup", objects.PodGroup, "v1alpha3")
COSCHEDULING_POD_GROUP = _kind("scheduling.x-k8s.io", "PodGroup", objects.CoschedulingPodGroup, "v1alpha1")
VOLCANO_POD_GROUP = _kind("scheduling.volcano.sh", "PodGroup", objects.VolcanoPodGroup, "v1beta1")
KAI_POD_GROUP = _kind("scheduling.run.ai", "PodGroup", objects.KaiPodGroup, "v2alpha2")

HYPER_NODE = _kind("topology.volcano.sh", "HyperNode", objects.HyperNode, "v1alpha1", namespaced=False)
KAI_TOPOLOGY = _kind("kai.scheduler", "Topology", objects.TopologyLevels, "v1alpha1", namespaced=False)
KUEUE_TOPOLOGY = _kind(
    "kueue.x-k8s.io", "Topology", objects.TopologyLevels, "v1beta2 v1beta1 v1alpha1", namespaced=False
)

GROUP_KINDS: tuple[Kind[Object], ...] = (
    WORKLOAD,
    POD_GROUP,
    COMPOSITE_POD_GROUP,
    COSCHEDULING_POD_GROUP,
    VOLCANO_POD_GROUP,
    KAI_POD_GROUP,
)
TOPOLOGY_KINDS: tuple[Kind[Object], ...] = (HYPER_NODE, KAI_TOPOLOGY, KUEUE_TOPOLOGY)
GANG_KINDS = GROUP_KINDS + TOPOLOGY_KINDS
