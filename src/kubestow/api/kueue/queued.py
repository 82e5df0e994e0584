"""What Kueue admits as one, in the one form that every kind of workload is brought to."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property

from kubestow.api.gang import TopologyRequest
from kubestow.api.kueue.objects import KueueWorkload
from kubestow.api.pod import Pod

UNCONSTRAINED = "kueue.x-k8s.io/podset-unconstrained-topology"
MIN_PARALLELISM = "kueue.x-k8s.io/job-min-parallelism"
WORKLOAD_NAME = "kueue.x-k8s.io/workload"
ROLE_HASH = "kueue.x-k8s.io/role-hash"
ANNOTATIONS = (UNCONSTRAINED, MIN_PARALLELISM, WORKLOAD_NAME, ROLE_HASH)


@dataclass(frozen=True, eq=False)
class QueuedPodSet:
    name: str
    pod: Pod
    """Stands for all its pods."""
    count: int
    pods: tuple[Pod, ...] = ()
    """Running or pending, by their index. There are none if only Kueue's Workload is in the input."""
    topology: TopologyRequest = field(default_factory=TopologyRequest)
    unconstrained: bool = False
    group: str = ""
    """Pod sets of one group share their flavors and their domain."""

    @cached_property
    def keys(self) -> frozenset[str]:
        return frozenset(pod.key for pod in self.pods)

    @property
    def asks_for_topology(self) -> bool:
        return bool(self.topology) or self.unconstrained


@dataclass(frozen=True, eq=False, kw_only=True)
class QueuedWorkload:
    title: str
    """As in `Job ml/train`."""
    namespace: str
    namespace_labels: Mapping[str, str] | None
    """None if the Namespace is not in the input."""
    queue: str
    """The name of its LocalQueue."""
    pod_sets: tuple[QueuedPodSet, ...]
    priority: int = 0
    min_count: int | None = None
    """Of its only pod set, if it may be admitted with fewer pods."""
    exists: bool = False
    """It is in the cluster already, and does not arrive with the manifests."""
    created: datetime | None = None
    started: bool = False
    """Its pods or its own state show that it has been admitted."""
    stored: KueueWorkload | None = None
    invalid: str = ""
    """Why it does not enter its queue, if it does not."""
    doubts: tuple[str, ...] = ()
    """What the input leaves open."""

    @property
    def pods(self) -> list[Pod]:
        return [pod for each in self.pod_sets for pod in each.pods]
