"""All the objects that the engine reads, as the API server would hold them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import TypeVar, cast

from kubestow.api.daemons import DaemonSet
from kubestow.api.dra import DeviceClass, DeviceTaintRule, ResourceClaim, ResourceClaimTemplate, ResourceSlice
from kubestow.api.gang import Gang, GangName
from kubestow.api.ignored import Ignored
from kubestow.api.kind import Kind
from kubestow.api.kinds import BUILT_IN, JOB, REPLICA_SET, REPLICATION_CONTROLLER, STATEFUL_SET
from kubestow.api.kueue.queued import QueuedWorkload
from kubestow.api.meta import Object, OwnerReference
from kubestow.api.node import Node
from kubestow.api.node_group import NodeGroup
from kubestow.api.pod import Pod
from kubestow.api.policy import Controller, Namespace, PodDisruptionBudget, Service
from kubestow.api.quota import ResourceQuota
from kubestow.api.rollout import Rollout
from kubestow.api.stage import Stage
from kubestow.api.storage import (
    CSIDriver,
    CSINode,
    CSIStorageCapacity,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
    VolumeAttachment,
)
from kubestow.api.topology import NodeResourceTopology
from kubestow.api.versions import Version, features_of

T = TypeVar("T", bound=Object)

_REPLICATING = frozenset(kind.name for kind in (REPLICA_SET, REPLICATION_CONTROLLER, STATEFUL_SET, JOB))


@dataclass(kw_only=True)
class Cluster:
    """Each map is by `Object.key`, in input order. Finished pods are left out, but for `rejected`."""

    nodes: dict[str, Node] = field(default_factory=dict)
    topologies: dict[str, NodeResourceTopology] = field(default_factory=dict)
    node_groups: dict[str, NodeGroup] = field(default_factory=dict)

    bound: dict[str, Pod] = field(default_factory=dict)
    pending: dict[str, Pod] = field(default_factory=dict)
    rejected: dict[str, Pod] = field(default_factory=dict)
    """The failed pods that a kubelet did not admit."""
    daemon_sets: dict[str, DaemonSet] = field(default_factory=dict)
    controllers: dict[str, Controller] = field(default_factory=dict)
    workload_owners: dict[str, OwnerReference] = field(default_factory=dict)
    """Keyed like `controllers`: the owners of those that are not there, such as Deployments, or that name none."""
    replicating_kinds: frozenset[str] = _REPLICATING
    """The qualified kinds of the controllers that replace an evicted pod."""
    namespaces: dict[str, Namespace] = field(default_factory=dict)
    services: dict[str, Service] = field(default_factory=dict)
    pdbs: dict[str, PodDisruptionBudget] = field(default_factory=dict)
    quotas: dict[str, ResourceQuota] = field(default_factory=dict)

    gangs: dict[str, Gang] = field(default_factory=dict)
    """By the key of each member: the gangs of workloads. Those of PodGroups follow from the pods and `objects`."""
    succeeded_members: Mapping[GangName, int] = field(default_factory=dict)
    """How many pods of each group have done their work, and so count towards its minimum."""

    queued: list[QueuedWorkload] = field(default_factory=list)
    """What Kueue has admitted or is to admit, in order of arrival. Their pods are among `bound` and `pending`."""
    assigned_domains: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """By the key of each pending pod that Kueue has sent to a topology domain: the labels of that domain."""

    stages: list[Stage] = field(default_factory=list)
    """Which of the pending pods start only once others have completed."""
    rollouts: list[Rollout] = field(default_factory=list)
    surges: dict[str, Pod] = field(default_factory=dict)
    """By workload: the first pod of a rollout that a manifest would start by changing a field that is not read."""
    replaced: list[Pod] = field(default_factory=list)
    """Stored pods whose names a Pod manifest has taken."""
    applied: set[tuple[str, str]] | None = None
    """The qualified kinds and keys of the manifests that were applied over a live cluster."""
    time: datetime | None = None
    """When the cluster was read, if that is known."""
    version: Version | None = None
    """Of the control plane: as the user or the server gave it, else that of the newest kubelet. None if unknown."""
    feature_gates: Mapping[str, bool] = field(default_factory=dict)
    """Those that the user has set."""
    has_all_controllers: bool = False
    """Whether a kind of controller that is not here has no objects. Otherwise the input may have left it out."""

    device_classes: dict[str, DeviceClass] = field(default_factory=dict)
    device_taint_rules: dict[str, DeviceTaintRule] = field(default_factory=dict)
    slices: dict[str, ResourceSlice] = field(default_factory=dict)
    claims: dict[str, ResourceClaim] = field(default_factory=dict)
    claim_templates: dict[str, ResourceClaimTemplate] = field(default_factory=dict)

    volumes: dict[str, PersistentVolume] = field(default_factory=dict)
    volume_claims: dict[str, PersistentVolumeClaim] = field(default_factory=dict)
    volume_attachments: dict[str, VolumeAttachment] = field(default_factory=dict)
    storage_classes: dict[str, StorageClass] = field(default_factory=dict)
    storage_capacities: dict[str, CSIStorageCapacity] = field(default_factory=dict)
    csi_nodes: dict[str, CSINode] = field(default_factory=dict)
    csi_drivers: dict[str, CSIDriver] = field(default_factory=dict)

    custom: dict[Kind[Object], dict[str, Object]] = field(default_factory=dict)
    """The objects of the kinds that plugins declare."""
    kept_annotations: frozenset[str] | None = None
    """The only annotations that objects still have, if they were read live or from a snapshot file."""

    warnings: list[str] = field(default_factory=list)
    ignored: list[Ignored] = field(default_factory=list)
    mistakes: list[str] = field(default_factory=list)
    """The warnings about manifests that the API server would refuse, or that do not do what they seem to say."""

    @property
    def features(self) -> Mapping[str, bool]:
        """The gates and behaviours of `api.versions` that hold in this cluster."""
        return {**features_of(self.version), **self.feature_gates} if self.feature_gates else features_of(self.version)

    def objects(self, kind: Kind[T]) -> dict[str, T]:
        """The objects of a kind that has a `field`, or that a plugin declares."""
        return cast(dict[str, T], getattr(self, kind.field) if kind.field else self.custom.setdefault(kind, {}))

    def of_node(self, name: str) -> dict[Kind[Object], Object]:
        """The node's objects of the kinds that are `per_node`."""
        per_node = (kind for kind in (*BUILT_IN, *self.custom) if kind.per_node)
        return {kind: found for kind in per_node if (found := self.objects(kind).get(name))}

    def is_applied(self, pod: Pod) -> bool:
        """Whether the pod is one of the manifests', or of their workloads'. Without a live cluster, all are."""
        return self.applied is None or not self.applied.isdisjoint(self.ownership_of(pod))

    def workload_of(self, pod: Pod) -> tuple[str, str]:
        """The qualified kind and key of the top owner: a Deployment, not its ReplicaSet. A bare pod is its own."""
        return self.ownership_of(pod)[-1]

    def ownership_of(self, pod: Pod) -> list[tuple[str, str]]:
        """The qualified kinds and keys of the pod, its controller, that one's controller, and so on while known."""
        chain, owner = [("Pod", pod.key)], pod.metadata.controller or self.workload_owners.get(f"Pod/{pod.key}")
        while owner and (link := (owner.qualified_kind, f"{pod.namespace}/{owner.name}")) not in chain:
            chain.append(link)
            owner = self._controller_of(*link)
        return chain

    def _controller_of(self, kind: str, key: str) -> OwnerReference | None:
        found = self.bound.get(key) or self.pending.get(key) if kind == "Pod" else self.controllers.get(f"{kind}/{key}")
        return (found.metadata.controller if found else None) or self.workload_owners.get(f"{kind}/{key}")
