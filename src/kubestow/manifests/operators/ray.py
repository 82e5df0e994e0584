"""RayClusters, and the RayJobs and RayServices that make one. Mirrors KubeRay's `controllers/ray`."""

import re
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from kubestow.api.gang import Gang
from kubestow.api.gangs.declarations import KAI_SCHEDULER, VOLCANO_SCHEDULER
from kubestow.api.kinds import JOB
from kubestow.api.meta import Object, Struct
from kubestow.api.pod import Container, Pod, PodSpec, PodTemplate, Resources
from kubestow.api.pod_set import MAIN, PodSet
from kubestow.api.workloads import Count
from kubestow.manifests.controllers.context import ControllerContext, InvalidWorkload
from kubestow.manifests.controllers.owners import Owners, as_owner
from kubestow.manifests.operator_kinds import RAY_CLUSTER
from kubestow.manifests.operators.adapter import GANG_SCHEDULERS, OperatorAdapter, annotated_topology
from kubestow.manifests.operators.templates import resources, with_container, with_labels, with_spec

W = TypeVar("W", bound=Object)

_CLUSTER, _GROUP, _NODE_TYPE = "ray.io/cluster", "ray.io/group", "ray.io/node-type"
_HEAD, _SUBMITTER = "head", "submitter"
_GANG_ENABLED = "ray.io/gang-scheduling-enabled"
_QUEUE_LABELS = {"volcano.sh/queue-name": VOLCANO_SCHEDULER, "kai.scheduler/queue": KAI_SCHEDULER}
_UNBOUNDED = 2**31 - 1

_AUTOSCALER_RESOURCES = resources(("500m", "512Mi"), ("500m", "512Mi"))
_WAIT_FOR_HEAD = Container("wait-gcs-ready", resources=resources(("200m", "256Mi"), ("200m", "256Mi")))
_SUBMITTER_CONTAINER = Container("ray-job-submitter", resources=resources(("500m", "200Mi"), ("1", "1Gi")))


class HeadGroup(Struct, frozen=True):
    template: PodTemplate


class WorkerGroup(Struct, frozen=True):
    group_name: str
    template: PodTemplate
    replicas: Count = 0
    min_replicas: Count = 0
    max_replicas: Count = _UNBOUNDED
    num_of_hosts: Count = 1
    suspend: bool = False

    def pods(self, replicas: int) -> int:
        clamped = self.min_replicas if replicas < self.min_replicas else min(replicas, self.max_replicas)
        return 0 if self.suspend else clamped * self.num_of_hosts


class AutoscalerOptions(Struct, frozen=True):
    resources: Resources | None = None


class RayClusterSpec(Struct, frozen=True):
    head_group_spec: HeadGroup
    worker_group_specs: tuple[WorkerGroup, ...] = ()
    enable_in_tree_autoscaling: bool = False
    autoscaler_options: AutoscalerOptions = AutoscalerOptions()
    suspend: bool = False


class RayCluster(Object, frozen=True, kw_only=True):
    spec: RayClusterSpec


class RayJobSpec(Struct, frozen=True):
    ray_cluster_spec: RayClusterSpec | None = None
    cluster_selector: dict[str, str] = {}
    submission_mode: str = "K8sJobMode"
    submitter_pod_template: PodTemplate | None = None
    suspend: bool = False


class RayJobStatus(Struct, frozen=True):
    job_deployment_status: str = ""


class RayJob(Object, frozen=True, kw_only=True):
    spec: RayJobSpec
    status: RayJobStatus = RayJobStatus()


class UpgradeStrategy(Struct, frozen=True):
    type: str = ""


class RayServiceSpec(Struct, frozen=True):
    ray_cluster_config: RayClusterSpec
    upgrade_strategy: UpgradeStrategy = UpgradeStrategy()
    suspend: bool = False


class RayService(Object, frozen=True, kw_only=True):
    spec: RayServiceSpec


class _RayAdapter(OperatorAdapter[W]):
    path: str
    """Of the RayCluster's spec in the manifest."""

    @abstractmethod
    def cluster_spec(self, workload: W) -> RayClusterSpec | None: ...

    def pod_sets(self, workload: W) -> list[PodSet]:
        if not (spec := self.cluster_spec(workload)):
            return []
        names = [_HEAD, *(group.group_name.lower() for group in spec.worker_group_specs)]
        if len(set(names)) < len(names):
            raise InvalidWorkload(f"{self.path}.workerGroupSpecs: each needs a groupName of its own, other than head")
        head = spec.head_group_spec.template
        if spec.enable_in_tree_autoscaling:
            given = spec.autoscaler_options.resources
            head = with_container(head, Container("autoscaler", resources=given or _AUTOSCALER_RESOURCES))
        workers = (
            PodSet(
                group.group_name.lower(),
                with_labels(
                    with_container(group.template, _WAIT_FOR_HEAD, "init_containers"), {_GROUP: group.group_name}
                ),
                group.pods(group.replicas),
                f"{self.path}.workerGroupSpecs[{index}].template",
            )
            for index, group in enumerate(spec.worker_group_specs)
        )
        head = with_labels(head, {_GROUP: "headgroup"})
        pod_sets = [PodSet(_HEAD, head, 1, f"{self.path}.headGroupSpec.template"), *workers]
        if scheduler := _batch_scheduler(workload):
            return [replace(each, template=with_spec(each.template, scheduler_name=scheduler)) for each in pod_sets]
        return pod_sets

    def resolved_pod_sets(self, context: ControllerContext, workload: W) -> Sequence[PodSet]:
        pod_sets, spec = self.pod_sets(workload), self.cluster_spec(workload)
        if not (context.at_max_replicas and spec and spec.enable_in_tree_autoscaling):
            return pod_sets
        for index, group in enumerate(spec.worker_group_specs, 1):
            if group.max_replicas < _UNBOUNDED:
                pod_sets[index] = replace(pod_sets[index], count=group.pods(group.max_replicas))
            else:
                context.warn(self.kind, workload, "has a worker group without a maximum, which keeps its replicas")
        return pod_sets

    def pod_set_of(self, pod: Pod) -> str:
        if pod.labels.get(_NODE_TYPE) == "head":
            return _HEAD
        is_submitter = pod.labels.get("batch.kubernetes.io/job-name") or pod.labels.get("job-name")
        return pod.labels.get(_GROUP, _SUBMITTER if is_submitter else MAIN).lower()

    def pod_labels(self, workload: W, pod_set: PodSet, index: int) -> dict[str, str]:
        if pod_set.name == _SUBMITTER:
            return {"batch.kubernetes.io/job-name": workload.name}
        node_type = "head" if pod_set.name == _HEAD else "worker"
        return {_CLUSTER: workload.name, _NODE_TYPE: node_type, "ray.io/is-ray-node": "yes"}

    def gangs(self, context: ControllerContext, workload: W) -> list[Gang]:
        if not (spec := self.cluster_spec(workload)):
            return []
        scheduler = _batch_scheduler(workload) or spec.head_group_spec.template.spec.scheduler_name
        if scheduler not in GANG_SCHEDULERS and _GANG_ENABLED not in workload.labels:
            return []
        pods = [pod for pod in context.pods_under(self.kind, workload) if self.pod_set_of(pod) != _SUBMITTER]
        workers = (
            each.pods(0 if spec.enable_in_tree_autoscaling else each.replicas) for each in spec.worker_group_specs
        )
        gangs = self.one_gang(context, workload, pods, min(len(pods), 1 + sum(workers)))
        return [annotated_topology(gang, workload) for gang in gangs] if scheduler == KAI_SCHEDULER else gangs


def _batch_scheduler(workload: Object) -> str:
    """The one that KubeRay would send the pods to, as far as the labels tell."""
    by_queue = (scheduler for label, scheduler in _QUEUE_LABELS.items() if label in workload.labels)
    return workload.labels.get("ray.io/scheduler-name") or next(by_queue, "")


class RayClusterAdapter(_RayAdapter[RayCluster]):
    struct, path, name_label = RayCluster, "spec", _CLUSTER

    def cluster_spec(self, workload: RayCluster) -> RayClusterSpec:
        return workload.spec

    def is_suspended(self, workload: RayCluster) -> bool:
        return workload.spec.suspend


class _ClusterOwnerAdapter(_RayAdapter[W]):
    def claimed_pods(self, owners: Owners, workload: W) -> Iterator[Pod]:
        """Its RayClusters have its name and five random characters."""
        if any(child[0] == RAY_CLUSTER.qualified_name for child in owners.children(as_owner(self.kind, workload))):
            return
        pattern = re.compile(rf"{re.escape(workload.name)}(-raycluster)?-[a-z0-9]{{5}}")
        clusters = owners.all_pods.by_value(workload.namespace, _CLUSTER)
        for name in filter(pattern.fullmatch, clusters):
            if not owners.workload((RAY_CLUSTER.qualified_name, workload.namespace, name)):
                yield from clusters[name]

    def has_cluster(self, context: ControllerContext, workload: W) -> bool:
        """Whether a RayCluster of its own is in the input. That one knows better how many workers it wants."""
        children = context.owners.children(as_owner(self.kind, workload))
        clusters = (context.owners.workload(each) for each in children)
        return any(isinstance(each, RayCluster) and not each.spec.suspend for each in clusters)


class RayJobAdapter(_ClusterOwnerAdapter[RayJob]):
    struct, path = RayJob, "spec.rayClusterSpec"

    def cluster_spec(self, workload: RayJob) -> RayClusterSpec | None:
        return None if workload.spec.cluster_selector else workload.spec.ray_cluster_spec

    def is_suspended(self, workload: RayJob) -> bool:
        return workload.spec.suspend

    def is_finished(self, workload: RayJob) -> bool:
        return workload.status.job_deployment_status in ("Complete", "Failed", "ValidationFailed")

    def pod_sets(self, workload: RayJob) -> list[PodSet]:
        pod_sets, spec = super().pod_sets(workload), workload.spec
        if spec.submission_mode == "SidecarMode" and pod_sets:
            pod_sets[0] = replace(pod_sets[0], template=with_container(pod_sets[0].template, _SUBMITTER_CONTAINER))
        if spec.submission_mode in ("", "K8sJobMode"):
            template = spec.submitter_pod_template or PodTemplate(spec=PodSpec((_SUBMITTER_CONTAINER,)))
            pod_sets.append(PodSet(_SUBMITTER, template, 1, "spec.submitterPodTemplate"))
        return pod_sets

    def claimed_pods(self, owners: Owners, workload: RayJob) -> Iterator[Pod]:
        """The submitter's Job has the RayJob's name."""
        yield from super().claimed_pods(owners, workload)
        if not owners.workload(submitter := as_owner(JOB, workload)):
            yield from owners.pods(submitter)

    def reconcile(self, context: ControllerContext, workload: RayJob) -> Iterator[Pod]:
        pod_sets = self.resolved_pod_sets(context, workload)
        pods = self.counted_pods(context, workload) + self.succeeded_pods(context, workload)
        if self.has_cluster(context, workload):
            pod_sets = [each for each in pod_sets if each.name == _SUBMITTER]
            pods = [pod for pod in pods if self.pod_set_of(pod) == _SUBMITTER]
        return self.indexed_pods(context, workload, pod_sets, pods)


class RayServiceAdapter(_ClusterOwnerAdapter[RayService]):
    struct, path = RayService, "spec.rayClusterConfig"

    def cluster_spec(self, workload: RayService) -> RayClusterSpec:
        return workload.spec.ray_cluster_config

    def is_suspended(self, workload: RayService) -> bool:
        return workload.spec.suspend

    def reconcile(self, context: ControllerContext, workload: RayService) -> Iterator[Pod]:
        pod_sets, pods = self.resolved_pod_sets(context, workload), self.counted_pods(context, workload)
        if pods and workload.spec.upgrade_strategy.type != "None" and self._is_upgrade(context, workload, pods):
            context.warn(self.kind, workload, "its upgrade starts a second RayCluster beside the running one")
            return self.indexed_pods(context, workload, pod_sets, [])
        if workload.metadata.uid and self.has_cluster(context, workload):
            return iter(())
        return self.indexed_pods(context, workload, pod_sets, pods)

    def _is_upgrade(self, context: ControllerContext, workload: RayService, pods: list[Pod]) -> bool:
        """A change of replicas, or a further group, is made in the running cluster."""
        if workload.metadata.uid:
            return False
        for pod_set in self.pod_sets(workload):
            own = [pod for pod in pods if self.pod_set_of(pod) == pod_set.name]
            images = {(each.name, each.image) for each in pod_set.template.spec.containers if each.image}
            before = context.store.replaced(self.kind, workload.key)
            if isinstance(before, RayService):  # webhooks may have rewritten the pods' images
                specs = [each.template.spec for each in self.pod_sets(before) if each.name == pod_set.name]
            else:
                specs = [pod.spec for pod in own]
            new_image = any(not images <= {(each.name, each.image) for each in spec.containers} for spec in specs)
            if new_image or self.has_changed(context, workload, pod_set, own):
                return True
        return False
