"""The kinds of Kubernetes itself, and of kubestow. `manifests.registry` adds those of plugins and workload adapters."""

from kubestow.api import conversion, dra, policy, storage, workloads
from kubestow.api.daemons import DaemonSet
from kubestow.api.kind import Kind, ReadBy, Versions
from kubestow.api.limit_range import LimitRange
from kubestow.api.meta import Object
from kubestow.api.node import Node
from kubestow.api.node_group import NodeGroup
from kubestow.api.pod import Pod
from kubestow.api.priority_class import PriorityClass
from kubestow.api.quota import ResourceQuota
from kubestow.api.runtime_class import RuntimeClass
from kubestow.api.topology import NodeResourceTopology

_DRA, _STORAGE = "resource.k8s.io", "storage.k8s.io"

_V1_AND_BETA: Versions = {"v1": None, "v1beta1": None}
_DRA_VERSIONS: Versions = {"v1": None, "v1beta2": None, "v1beta1": None}
_CLAIM_VERSIONS: Versions = {**_DRA_VERSIONS, "v1beta1": conversion.exact_requests}

_NO_WORKLOADS = "their missing pods are not planned, and a changed template is judged by the running pods"
_NO_DRA = "pods that claim DRA devices cannot be judged"
_NO_VOLUMES = "pods with persistent volumes cannot be judged"
_NO_CSI = "attach limits and storage capacity are not fully checked"

NODE = Kind("", "Node", "nodes", Node, field="nodes")
POD = Kind("", "Pod", "pods", Pod, namespaced=True)
NODE_RESOURCE_TOPOLOGY = Kind(
    "topology.node.k8s.io",
    "NodeResourceTopology",
    "noderesourcetopologies",
    NodeResourceTopology,
    versions={"v1alpha2": None, "v1alpha1": None},
    field="topologies",
    optional=True,
    if_missing="placements are judged by node totals alone, without NUMA",
)
NODE_GROUP = Kind(
    "kubestow.io",
    "NodeGroup",
    "nodegroups",
    NodeGroup,
    versions={"v1alpha1": None},
    field="node_groups",
    read_by=ReadBy.PLANNER,
    optional=True,
    if_missing="only node groups from files or --infer-groups can grow",
)
NAMESPACE = Kind(
    "",
    "Namespace",
    "namespaces",
    policy.Namespace,
    field="namespaces",
    if_missing="namespace selectors see only the namespaces' names",
)
SERVICE = Kind(
    "",
    "Service",
    "services",
    policy.Service,
    namespaced=True,
    field="services",
    if_missing="pods are not spread by their Service",
)
POD_DISRUPTION_BUDGET = Kind(
    "policy",
    "PodDisruptionBudget",
    "poddisruptionbudgets",
    policy.PodDisruptionBudget,
    versions=dict.fromkeys(_V1_AND_BETA, conversion.drop_empty_status),
    to_wire=conversion.explicit_disruptions_allowed,
    namespaced=True,
    field="pdbs",
    if_missing="evictions and preemption disregard PodDisruptionBudgets",
)

DEPLOYMENT = Kind(
    "apps",
    "Deployment",
    "deployments",
    workloads.Replicated,
    read_by=ReadBy.PLANNER,
    namespaced=True,
    if_missing=_NO_WORKLOADS,
)
REPLICA_SET = Kind("apps", "ReplicaSet", "replicasets", workloads.Replicated, namespaced=True, if_missing=_NO_WORKLOADS)
STATEFUL_SET = Kind(
    "apps", "StatefulSet", "statefulsets", workloads.Replicated, namespaced=True, if_missing=_NO_WORKLOADS
)
REPLICATION_CONTROLLER = Kind(
    "",
    "ReplicationController",
    "replicationcontrollers",
    workloads.Replicated,
    versions={"v1": conversion.label_selector},
    to_wire=conversion.map_selector,
    namespaced=True,
    if_missing=_NO_WORKLOADS,
)
JOB = Kind("batch", "Job", "jobs", workloads.Job, read_by=ReadBy.PLANNING, namespaced=True, if_missing=_NO_WORKLOADS)
# Not read live: only the Jobs that it has already created need nodes.
CRON_JOB = Kind(
    "batch", "CronJob", "cronjobs", workloads.CronJob, versions=_V1_AND_BETA, namespaced=True, read_by=ReadBy.NOBODY
)
DAEMON_SET = Kind(
    "apps",
    "DaemonSet",
    "daemonsets",
    DaemonSet,
    namespaced=True,
    read_by=ReadBy.PLANNING,
    if_missing="new nodes get only the DaemonSet pods that their group's members show",
)

LIMIT_RANGE = Kind(
    "",
    "LimitRange",
    "limitranges",
    LimitRange,
    namespaced=True,
    read_by=ReadBy.PLANNING,
    if_missing="new pods get no default requests or limits",
)
RESOURCE_QUOTA = Kind(
    "",
    "ResourceQuota",
    "resourcequotas",
    ResourceQuota,
    namespaced=True,
    field="quotas",
    read_by=ReadBy.PLANNER,
    if_missing="quotas are not checked",
)
PRIORITY_CLASS = Kind(
    "scheduling.k8s.io",
    "PriorityClass",
    "priorityclasses",
    PriorityClass,
    read_by=ReadBy.PLANNING,
    if_missing="new pods get a priority only from running pods of their class",
)
RUNTIME_CLASS = Kind(
    "node.k8s.io",
    "RuntimeClass",
    "runtimeclasses",
    RuntimeClass,
    versions=_V1_AND_BETA,
    read_by=ReadBy.PLANNING,
    if_missing="new pods get no overhead or node selector from their runtime",
)

DEVICE_CLASS = Kind(
    _DRA,
    "DeviceClass",
    "deviceclasses",
    dra.DeviceClass,
    versions=_DRA_VERSIONS,
    field="device_classes",
    optional=True,
    if_missing=_NO_DRA,
)
RESOURCE_SLICE = Kind(
    _DRA,
    "ResourceSlice",
    "resourceslices",
    dra.ResourceSlice,
    versions={**_DRA_VERSIONS, "v1beta1": conversion.flat_devices},
    field="slices",
    optional=True,
    if_missing=_NO_DRA,
)
RESOURCE_CLAIM = Kind(
    _DRA,
    "ResourceClaim",
    "resourceclaims",
    dra.ResourceClaim,
    versions=_CLAIM_VERSIONS,
    namespaced=True,
    field="claims",
    optional=True,
    if_missing=_NO_DRA,
)
RESOURCE_CLAIM_TEMPLATE = Kind(
    _DRA,
    "ResourceClaimTemplate",
    "resourceclaimtemplates",
    dra.ResourceClaimTemplate,
    versions=_CLAIM_VERSIONS,
    namespaced=True,
    field="claim_templates",
    read_by=ReadBy.PLANNING,
    optional=True,
    if_missing=_NO_DRA,
)
DEVICE_TAINT_RULE = Kind(
    _DRA,
    "DeviceTaintRule",
    "devicetaintrules",
    dra.DeviceTaintRule,
    versions={"v1": None, "v1beta2": None, "v1alpha3": None},
    field="device_taint_rules",
    optional=True,
    alpha=True,
    if_missing="devices that a rule has tainted count as usable",
)

PERSISTENT_VOLUME = Kind(
    "", "PersistentVolume", "persistentvolumes", storage.PersistentVolume, field="volumes", if_missing=_NO_VOLUMES
)
PERSISTENT_VOLUME_CLAIM = Kind(
    "",
    "PersistentVolumeClaim",
    "persistentvolumeclaims",
    storage.PersistentVolumeClaim,
    namespaced=True,
    field="volume_claims",
    if_missing=_NO_VOLUMES,
)
STORAGE_CLASS = Kind(
    _STORAGE, "StorageClass", "storageclasses", storage.StorageClass, field="storage_classes", if_missing=_NO_VOLUMES
)
VOLUME_ATTACHMENT = Kind(
    _STORAGE,
    "VolumeAttachment",
    "volumeattachments",
    storage.VolumeAttachment,
    field="volume_attachments",
    if_missing=_NO_CSI,
)
CSI_STORAGE_CAPACITY = Kind(
    _STORAGE,
    "CSIStorageCapacity",
    "csistoragecapacities",
    storage.CSIStorageCapacity,
    versions=_V1_AND_BETA,
    namespaced=True,
    field="storage_capacities",
    if_missing=_NO_CSI,
)
CSI_NODE = Kind(_STORAGE, "CSINode", "csinodes", storage.CSINode, field="csi_nodes", if_missing=_NO_CSI, per_node=True)
CSI_DRIVER = Kind(_STORAGE, "CSIDriver", "csidrivers", storage.CSIDriver, field="csi_drivers", if_missing=_NO_CSI)

BUILT_IN: tuple[Kind[Object], ...] = tuple(each for each in list(globals().values()) if isinstance(each, Kind))
BY_NAME = {kind.name: kind for kind in BUILT_IN}
