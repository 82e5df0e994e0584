"""Kueue's kinds, but for its Topology, which gangs read too. Their objects are in `Cluster.objects`."""

from typing import TypeVar

from kubestow.api.kind import Kind, ReadBy
from kubestow.api.kueue import objects
from kubestow.api.meta import Object

T = TypeVar("T", bound=Object)


def _kind(name: str, plural: str, struct: type[T], *older: str, namespaced: bool = False) -> Kind[T]:
    return Kind(
        "kueue.x-k8s.io",
        name,
        plural,
        struct,
        versions=dict.fromkeys(("v1beta2", "v1beta1", *older)),
        namespaced=namespaced,
        read_by=ReadBy.PLANNER,
        optional=True,
        alpha=True,
    )


LOCAL_QUEUE = _kind("LocalQueue", "localqueues", objects.LocalQueue, namespaced=True)
CLUSTER_QUEUE = _kind("ClusterQueue", "clusterqueues", objects.ClusterQueue)
COHORT = _kind("Cohort", "cohorts", objects.Cohort, "v1alpha1")
RESOURCE_FLAVOR = _kind("ResourceFlavor", "resourceflavors", objects.ResourceFlavor)
ADMISSION_CHECK = _kind("AdmissionCheck", "admissionchecks", objects.AdmissionCheck)
KUEUE_WORKLOAD = _kind("Workload", "workloads", objects.KueueWorkload, namespaced=True)
WORKLOAD_PRIORITY_CLASS = _kind("WorkloadPriorityClass", "workloadpriorityclasses", objects.WorkloadPriorityClass)

KUEUE_KINDS: tuple[Kind[Object], ...] = (
    LOCAL_QUEUE,
    CLUSTER_QUEUE,
    COHORT,
    RESOURCE_FLAVOR,
    ADMISSION_CHECK,
    KUEUE_WORKLOAD,
    WORKLOAD_PRIORITY_CLASS,
)
