"""The kinds that kubestow reads."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from kubestow.api import conversion, dra, policy, storage, workloads
from kubestow.api.crane import CraneTopology
from kubestow.api.daemons import DaemonSet
from kubestow.api.meta import Object
from kubestow.api.node import Node
from kubestow.api.node_group import NodeGroup
from kubestow.api.pod import Pod
from kubestow.api.quota import ResourceQuota
from kubestow.api.topology import NodeResourceTopology

Conversion = Callable[[conversion.JsonObject], None]
Versions = Mapping[str, Conversion | None]


@dataclass(frozen=True, eq=False, slots=True)
class Kind:
    name: str
    group: str
    versions: Versions
    """The preferred version first, each with what rewrites it for the struct."""
    plural: str
    namespaced: bool
    struct: type[Object]
    field: str = ""
    """The field of Cluster that takes these objects one for one, if there is one."""
    namesake: str = ""
    """What the objects call their kind, if another group's kind has that name here."""

    @property
    def written(self) -> str:
        return self.namesake or self.name

    @property
    def api_version(self) -> str:
        """Of the preferred version."""
        return self.api_version_of(next(iter(self.versions)))

    def api_version_of(self, version: str) -> str:
        return f"{self.group}/{version}".removeprefix("/")


_V1: Versions = {"v1": None}
_V1_AND_BETA: Versions = {"v1": None, "v1beta1": None}
_DRA_VERSIONS: Versions = {"v1": None, "v1beta2": None, "v1beta1": None}
_SLICE_VERSIONS: Versions = {**_DRA_VERSIONS, "v1beta1": conversion.flat_devices}
_CLAIM_VERSIONS: Versions = {**_DRA_VERSIONS, "v1beta1": conversion.exact_requests}
_BUDGET_VERSIONS: Versions = dict.fromkeys(_V1_AND_BETA, conversion.real_status)
_NRT_VERSIONS: Versions = {"v1alpha2": None, "v1alpha1": None}
_DRA, _STORAGE, _NRT = "resource.k8s.io", "storage.k8s.io", "topology.node.k8s.io"

# fmt: off
KINDS = {kind.name: kind for kind in (
    Kind("Pod", "", _V1, "pods", True, Pod),
    Kind("Node", "", _V1, "nodes", False, Node, "nodes"),
    Kind("NodeResourceTopology", _NRT, _NRT_VERSIONS, "noderesourcetopologies", False, NodeResourceTopology,
         "topologies"),
    Kind("CraneTopology", "topology.crane.io", {"v1alpha1": None}, "noderesourcetopologies", False, CraneTopology,
         "crane_topologies", "NodeResourceTopology"),
    Kind("NodeGroup", "kubestow.io", {"v1alpha1": None}, "nodegroups", False, NodeGroup, "node_groups"),
    Kind("Namespace", "", _V1, "namespaces", False, policy.Namespace, "namespaces"),
    Kind("Service", "", _V1, "services", True, policy.Service, "services"),
    Kind("PodDisruptionBudget", "policy", _BUDGET_VERSIONS, "poddisruptionbudgets", True, policy.PodDisruptionBudget,
         "budgets"),

    Kind("Deployment", "apps", _V1, "deployments", True, workloads.Replicated),
    Kind("ReplicaSet", "apps", _V1, "replicasets", True, workloads.Replicated),
    Kind("StatefulSet", "apps", _V1, "statefulsets", True, workloads.Replicated),
    Kind("ReplicationController", "", {"v1": conversion.label_selector}, "replicationcontrollers", True,
         workloads.Replicated),
    Kind("DaemonSet", "apps", _V1, "daemonsets", True, DaemonSet),
    Kind("Job", "batch", _V1, "jobs", True, workloads.Job),
    Kind("CronJob", "batch", _V1_AND_BETA, "cronjobs", True, workloads.CronJob),

    Kind("LimitRange", "", _V1, "limitranges", True, workloads.LimitRange),
    Kind("ResourceQuota", "", _V1, "resourcequotas", True, ResourceQuota, "quotas"),
    Kind("PriorityClass", "scheduling.k8s.io", _V1, "priorityclasses", False, workloads.PriorityClass),
    Kind("RuntimeClass", "node.k8s.io", _V1_AND_BETA, "runtimeclasses", False, workloads.RuntimeClass),

    Kind("DeviceClass", _DRA, _DRA_VERSIONS, "deviceclasses", False, dra.DeviceClass, "device_classes"),
    Kind("DeviceTaintRule", _DRA, {"v1alpha3": None}, "devicetaintrules", False, dra.DeviceTaintRule,
         "device_taint_rules"),
    Kind("ResourceSlice", _DRA, _SLICE_VERSIONS, "resourceslices", False, dra.ResourceSlice, "slices"),
    Kind("ResourceClaim", _DRA, _CLAIM_VERSIONS, "resourceclaims", True, dra.ResourceClaim, "claims"),
    Kind("ResourceClaimTemplate", _DRA, _CLAIM_VERSIONS, "resourceclaimtemplates", True, dra.ResourceClaimTemplate,
         "claim_templates"),

    Kind("PersistentVolume", "", _V1, "persistentvolumes", False, storage.PersistentVolume, "volumes"),
    Kind("PersistentVolumeClaim", "", _V1, "persistentvolumeclaims", True, storage.PersistentVolumeClaim,
         "volume_claims"),
    Kind("VolumeAttachment", _STORAGE, _V1, "volumeattachments", False, storage.VolumeAttachment, "volume_attachments"),
    Kind("StorageClass", _STORAGE, _V1, "storageclasses", False, storage.StorageClass, "storage_classes"),
    Kind("CSIStorageCapacity", _STORAGE, _V1_AND_BETA, "csistoragecapacities", True, storage.CSIStorageCapacity,
         "storage_capacities"),
    Kind("CSINode", _STORAGE, _V1, "csinodes", False, storage.CSINode, "csi_nodes"),
    Kind("CSIDriver", _STORAGE, _V1, "csidrivers", False, storage.CSIDriver, "csi_drivers"),
)}
# fmt: on

POD = KINDS["Pod"]

BY_API_VERSION = {
    (kind.api_version_of(version), kind.written): (kind, upgrade)
    for kind in KINDS.values()
    for version, upgrade in kind.versions.items()
}
