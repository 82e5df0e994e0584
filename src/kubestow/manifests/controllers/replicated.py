"""What Deployment, ReplicaSet, ReplicationController and StatefulSet share."""

from abc import abstractmethod
from collections.abc import Iterator

from kubestow.api.pod import Pod
from kubestow.api.pod_set import MAIN, PodSet
from kubestow.api.workloads import Replicated
from kubestow.manifests.controllers.adapter import WorkloadAdapter
from kubestow.manifests.controllers.context import ControllerContext


class ReplicatedAdapter(WorkloadAdapter[Replicated]):
    has_scale = has_replicas = True

    def pod_sets(self, workload: Replicated) -> list[PodSet]:
        return [PodSet(MAIN, workload.spec.template, workload.spec.replicas)]

    def missing_pods(self, context: ControllerContext, workload: Replicated) -> Iterator[Pod]:
        if not workload.selector.matches(workload.spec.template.metadata.labels):
            message = "its selector does not match its template's labels, so the API server would reject it"
            context.warn(self.kind, workload, message, mistake=not workload.metadata.uid)
        return self.reconcile(context, workload)

    @abstractmethod
    def reconcile(self, context: ControllerContext, workload: Replicated) -> Iterator[Pod]:
        """Register the controller and any rollout with the cluster, and return the missing pods."""
