"""The interface between a workload kind and the rest of kubestow."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Generic, TypeVar

from kubestow.api.gang import Gang
from kubestow.api.kind import Kind
from kubestow.api.meta import Object
from kubestow.api.pod import Pod
from kubestow.api.pod_set import MAIN, PodSet
from kubestow.manifests.controllers.context import ControllerContext
from kubestow.manifests.controllers.owners import Owners

W = TypeVar("W", bound=Object)


class WorkloadAdapter(ABC, Generic[W]):
    """A subclass sets `kind`, implements `pod_sets`, and is listed in `registry.ADAPTERS`."""

    kind: Kind[W]
    pod_set_label = ""
    """The label whose value names a pod's set. Not needed if the only set is named `main`."""
    replaces_pods = True
    """Whether a pod that it owns directly is recreated on another node after an eviction."""
    has_scale = False
    """Whether it has a scale subresource, from which a PodDisruptionBudget takes the expected number of pods."""
    has_replicas = False
    """Whether its spec has `replicas` and `written_replicas`, which a HorizontalPodAutoscaler may then set."""
    can_be_one_gang = True
    """False if its pods are in groups that start apart."""

    @abstractmethod
    def pod_sets(self, workload: W) -> Sequence[PodSet]:
        """The pods that should run now, or once it is no longer suspended. May raise InvalidWorkload."""

    def resolved_pod_sets(self, context: ControllerContext, workload: W) -> Sequence[PodSet]:
        """As `pod_sets`, with what other objects add, such as a TrainJob's runtime."""
        return self.pod_sets(workload)

    def claimed_pods(self, owners: Owners, workload: W) -> Iterable[Pod]:
        """The pods that are its own by their labels, for when the owners between them are not in the input."""
        return ()

    def gangs(self, context: ControllerContext, workload: W) -> Iterable[Gang]:
        """Those that its controller would declare, of `context.pods_under`. It is asked once all pods are made."""
        return ()

    def pod_set_of(self, pod: Pod) -> str:
        return pod.labels.get(self.pod_set_label, MAIN)

    def pod_set_in(self, workload: W, pod: Pod) -> str:
        """The name of the pod's set among `resolved_pod_sets`."""
        return self.pod_set_of(pod)

    def group_of(self, workload: W, pod: Pod) -> str:
        """Kueue admits each group by itself. Empty if the workload is admitted whole."""
        return ""

    def is_suspended(self, workload: W) -> bool | None:
        """None if its kind cannot be suspended."""
        return None

    def missing_pods(self, context: ControllerContext, workload: W) -> Iterator[Pod]:
        """What each pod set lacks. Pods count at any depth of owners, as do those that owned workloads will create."""
        kind, pod_sets = self.kind, self.pod_sets(workload)
        owner = context.register(kind, workload.metadata, None)
        existing = defaultdict(list)
        for pod in context.pods_under(kind, workload):
            existing[self.pod_set_of(pod)].append(pod)
        for pod_set in pod_sets:
            pods = existing.pop(pod_set.name, [])
            context.warn_of_outdated_pods(kind, workload, pod_set.template, pods)
            context.warn_of_surplus(kind, workload, len(pods) - pod_set.count)
            labels = {self.pod_set_label: pod_set.name} if self.pod_set_label else {}
            template = context.template(kind, workload, pod_set.template, owner, labels)
            prefix = workload.name if pod_set.name == MAIN else f"{workload.name}-{pod_set.name}"
            yield from context.replicas(kind, workload, template, pod_set.count - len(pods), prefix)
        if existing and any(pod_set.count for pod_set in pod_sets):
            context.warn(kind, workload, "has pods that match none of its templates; they do not count as replicas")
