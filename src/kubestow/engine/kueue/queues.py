"""Kueue's view of the cluster: its queues, flavors and topologies, and what the admitted workloads hold."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from kubestow.api.cluster import Cluster
from kubestow.api.gangs.kinds import KUEUE_TOPOLOGY
from kubestow.api.kueue import kinds
from kubestow.api.kueue.objects import ClusterQueue
from kubestow.api.kueue.queued import QueuedPodSet, QueuedWorkload
from kubestow.engine.kueue.domains import DomainTree, FreeResources, node_usage
from kubestow.engine.kueue.quota import FlavorResource, quota_nodes


@dataclass
class PodSetGrant:
    """What a pod set is admitted with."""

    pod_set: QueuedPodSet
    flavors: dict[str, str]
    """By resource."""
    usage: Mapping[FlavorResource, int]
    domains: list[tuple[dict[str, str], int]] = field(default_factory=list)
    """The labels of each leaf, with how many pods are yet to be bound there."""


@dataclass(eq=False)
class QuotaReservation:
    queue: str
    """The ClusterQueue."""
    grants: list[PodSetGrant]
    workload: QueuedWorkload | None = None
    """None for usage that only the ClusterQueue's status tells of."""

    @cached_property
    def usage(self) -> Counter[FlavorResource]:
        return sum((Counter(each.usage) for each in self.grants), Counter())

    @property
    def flavor_names(self) -> set[str]:
        return {name for each in self.grants for name in each.flavors.values()}


class Queues:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.local_queues = cluster.objects(kinds.LOCAL_QUEUE)
        self.cluster_queues = cluster.objects(kinds.CLUSTER_QUEUE)
        self.flavors = cluster.objects(kinds.RESOURCE_FLAVOR)
        self.checks = cluster.objects(kinds.ADMISSION_CHECK)
        self.topologies = cluster.objects(KUEUE_TOPOLOGY)
        self.quotas = quota_nodes(self.cluster_queues.values(), cluster.objects(kinds.COHORT))
        self.reservations: defaultdict[str, list[QuotaReservation]] = defaultdict(list)
        """By ClusterQueue."""
        self.excluded: set[str] = set()
        """The resources that Kueue's configuration is seen to leave out of quota."""
        self._trees: dict[str, DomainTree] = {}

    @cached_property
    def free(self) -> FreeResources:
        free = FreeResources(self._cluster.nodes.values())
        for pod in self._cluster.bound.values():
            free.take_for(pod, pod.spec.node_name)
        return free

    def cluster_queue_of(self, workload: QueuedWorkload) -> ClusterQueue | None:
        local = self.local_queues.get(f"{workload.namespace}/{workload.queue}")
        return self.cluster_queues.get(local.spec.cluster_queue) if local else None

    def levels(self, flavor: str) -> tuple[str, ...]:
        """None if it has no topology."""
        topology = self.topologies.get(self.flavors[flavor].spec.topology_name) if flavor in self.flavors else None
        return topology.levels if topology else ()

    def tree(self, flavor: str) -> DomainTree:
        if flavor not in self._trees:
            self._trees[flavor] = DomainTree(self.flavors[flavor], self.levels(flavor), self.free)
        return self._trees[flavor]

    def tree_of(self, grant: PodSetGrant) -> DomainTree | None:
        flavor = next(filter(self.levels, grant.flavors.values()), None)
        return self.tree(flavor) if flavor else None

    def reserve(self, reservation: QuotaReservation) -> None:
        self.reservations[reservation.queue].append(reservation)
        self.count(reservation, 1)

    def count(self, reservation: QuotaReservation, sign: int) -> None:
        if quota := self.quotas.get(reservation.queue):
            quota.add(reservation.usage, sign)
        for grant in reservation.grants:
            self.count_domains(grant, sign)

    def count_domains(self, grant: PodSetGrant, sign: int) -> None:
        if grant.domains and (tree := self.tree_of(grant)):
            usage = node_usage(grant.pod_set.pod)
            for labels, pods in grant.domains:
                tree.take(labels, usage, sign * pods)
