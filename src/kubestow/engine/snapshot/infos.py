"""A pod with the claims that it needs, and a node with what is on it."""

import copy
from collections.abc import Iterable, Mapping

from kubestow.api.dra import ResourceClaim, ResourceSlice
from kubestow.api.node import Node
from kubestow.api.pod import Pod
from kubestow.api.topology import NodeResourceTopology
from kubestow.engine.snapshot.pod_resources import pod_resource


class PodInfo:
    """A pod and its ResourceClaims, its own and shared ones. Treat it as immutable."""

    __slots__ = ("claims", "key", "labels", "namespace", "pod", "priority", "resources", "spec")

    def __init__(
        self, pod: Pod, claims: Iterable[ResourceClaim] = (), features: Mapping[str, bool] | None = None
    ) -> None:
        self.pod = pod
        self.claims = tuple(claims)
        self.key = pod.key
        self.namespace = pod.metadata.namespace
        self.labels = pod.metadata.labels
        self.spec = pod.spec
        self.priority = pod.priority
        self.resources = pod_resource(pod, features)

    @property
    def owner(self) -> tuple[str, str] | None:
        """The qualified kind and the name of the pod's controller."""
        for owner in self.pod.metadata.owner_references:
            if owner.controller:
                return owner.qualified_kind, owner.name
        return None

    def annotated(self, annotations: Mapping[str, str]) -> "PodInfo":
        meta = self.pod.metadata
        return PodInfo(
            self.pod.replace(metadata=meta.replace(annotations=meta.annotations | dict(annotations))), self.claims
        )

    def for_replica(self, pod: Pod) -> "PodInfo":
        """Of a pod with the same spec, status, namespace and labels, and no claims."""
        twin = PodInfo.__new__(PodInfo)
        twin.pod, twin.key, twin.claims, twin.namespace, twin.labels = pod, pod.key, (), self.namespace, self.labels
        twin.spec, twin.priority, twin.resources = self.spec, self.priority, self.resources
        return twin

    def with_claims(self, claims: Iterable[ResourceClaim]) -> "PodInfo":
        twin = copy.copy(self)
        twin.claims = tuple(claims)
        return twin

    def __repr__(self) -> str:
        return f"PodInfo({self.key})"


class NodeInfo:
    """A node, its pods, its node-local ResourceSlices and its NUMA topology.

    One that a snapshot holds is changed through that snapshot only.
    """

    __slots__ = ("assumed_topology", "by_key", "node", "slices", "topology")

    def __init__(
        self,
        node: Node,
        slices: Iterable[ResourceSlice] = (),
        pods: Iterable[PodInfo] = (),
        *,
        topology: NodeResourceTopology | None = None,
        assumed_topology: bool = False,
    ) -> None:
        self.node = node
        self.slices = tuple(slices)
        self.by_key = {pod.key: pod for pod in pods}
        self.topology = topology
        self.assumed_topology = assumed_topology
        """The topology describes an empty node of this kind, and was not reported by this one."""

    @property
    def name(self) -> str:
        return self.node.metadata.name

    @property
    def pods(self) -> list[PodInfo]:
        return list(self.by_key.values())

    @property
    def claims(self) -> list[ResourceClaim]:
        """The pods' claims in first-seen order, a shared one once."""
        claims: dict[str, ResourceClaim] = {}
        for pod in self.by_key.values():
            for claim in pod.claims:
                claims.setdefault(claim.metadata.uid or claim.key, claim)
        return list(claims.values())

    def add_pod(self, pod: PodInfo) -> None:
        if pod.key in self.by_key:
            raise ValueError(f"pod {pod.key} is already on node {self.name}")
        self.by_key[pod.key] = pod

    def remove_pod(self, key: str) -> PodInfo:
        if key not in self.by_key:
            raise KeyError(f"pod {key} is not on node {self.name}")
        return self.by_key.pop(key)

    def with_pods(self, pods: Iterable[PodInfo]) -> "NodeInfo":
        return NodeInfo(self.node, self.slices, pods, topology=self.topology, assumed_topology=self.assumed_topology)

    def deep_copy(self) -> "NodeInfo":
        """A copy that shares no map with the original."""
        twin = self.with_pods(PodInfo(*copy.deepcopy((pod.pod, pod.claims))) for pod in self.by_key.values())
        twin.node, twin.slices, twin.topology = copy.deepcopy((self.node, self.slices, self.topology))
        return twin

    def __repr__(self) -> str:
        return f"NodeInfo({self.name}, {len(self.by_key)} pods)"
