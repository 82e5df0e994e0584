"""PyTorchJob, TFJob and the other jobs of Kubeflow's training operator v1, and MPIJob of its MPI operator."""

from collections.abc import Iterator

from kubestow.api.gang import Gang
from kubestow.api.gangs.declarations import KAI_SCHEDULER
from kubestow.api.gangs.membership import gang_name
from kubestow.api.meta import Object, Struct
from kubestow.api.pod import Container, Pod, PodTemplate
from kubestow.api.pod_set import MAIN, PodSet
from kubestow.api.quantity import Quantity
from kubestow.api.resources import amounts
from kubestow.api.workloads import Count
from kubestow.manifests.controllers.context import ControllerContext, InvalidWorkload
from kubestow.manifests.controllers.pod_groups import unmodelled
from kubestow.manifests.operators.adapter import GANG_SCHEDULERS, ConditionStatus, OperatorAdapter, annotated_topology
from kubestow.manifests.operators.templates import resources, with_container

_PREFIX = "training.kubeflow.org/"
_ORDER = ("launcher", "chief", "master", "ps", "worker", "evaluator")
_FIELDS = {
    "PyTorchJob": "pytorch",
    "TFJob": "tf",
    "XGBoostJob": "xgb",
    "PaddleJob": "paddle",
    "JAXJob": "jax",
    "MPIJob": "mpi",
}
_NEEDS_FLAG = "taken to be a gang, but its schedulingPolicy counts only if the operator has a gang scheduler set"
# Its requests are below its limits, so the workers are not Guaranteed and get no CPUs of their own.
_WAIT_FOR_MASTER = Container("init-pytorch", resources=resources(("50m", "10Mi"), ("100m", "20Mi")))


class ReplicaSpec(Struct, frozen=True):
    template: PodTemplate
    replicas: Count | None = None


class RunSchedulingPolicy(Struct, frozen=True):
    min_available: Count | None = None
    min_resources: dict[str, Quantity] = {}
    priority_class: str = ""


class RunPolicy(Struct, frozen=True):
    scheduling_policy: RunSchedulingPolicy | None = None
    suspend: bool = False


class KubeflowJobSpec(Struct, frozen=True):
    pytorch_replica_specs: dict[str, ReplicaSpec] = {}
    tf_replica_specs: dict[str, ReplicaSpec] = {}
    xgb_replica_specs: dict[str, ReplicaSpec] = {}
    paddle_replica_specs: dict[str, ReplicaSpec] = {}
    jax_replica_specs: dict[str, ReplicaSpec] = {}
    mpi_replica_specs: dict[str, ReplicaSpec] = {}
    run_policy: RunPolicy = RunPolicy()


class KubeflowJob(Object, frozen=True, kw_only=True):
    spec: KubeflowJobSpec
    status: ConditionStatus = ConditionStatus()


class KubeflowJobAdapter(OperatorAdapter[KubeflowJob]):
    struct = KubeflowJob
    name_label = f"{_PREFIX}job-name"
    pod_set_label = f"{_PREFIX}replica-type"

    def is_suspended(self, workload: KubeflowJob) -> bool:
        return workload.spec.run_policy.suspend

    def is_finished(self, workload: KubeflowJob) -> bool:
        return workload.status.has("Succeeded", "Failed")

    def pod_sets(self, workload: KubeflowJob) -> list[PodSet]:
        framework = _FIELDS[self.kind.name]
        roles: dict[str, ReplicaSpec] = getattr(workload.spec, f"{framework}_replica_specs")
        if not roles:
            raise InvalidWorkload(f"spec.{framework}ReplicaSpecs: is missing")
        has_master, pod_sets = any(role.lower() == "master" for role in roles), []
        for role, spec in roles.items():
            name, template = role.lower(), spec.template
            if framework == "pytorch" and name == "worker" and has_master:
                template = with_container(template, _WAIT_FOR_MASTER, "init_containers")
            count = int((framework, name) != ("mpi", "worker")) if spec.replicas is None else spec.replicas
            pod_sets.append(PodSet(name, template, count, f"spec.{framework}ReplicaSpecs.{role}.template"))
        return sorted(pod_sets, key=lambda each: _ORDER.index(each.name) if each.name in _ORDER else len(_ORDER))

    def pod_set_of(self, pod: Pod) -> str:
        return (pod.labels.get(self.pod_set_label) or pod.labels.get(f"{_PREFIX}job-role", MAIN)).lower()

    def pod_labels(self, workload: KubeflowJob, pod_set: PodSet, index: int) -> dict[str, str]:
        has_role = self.kind.name == "MPIJob" or pod_set.name == "master"
        return {f"{_PREFIX}replica-index": str(index)} | ({f"{_PREFIX}job-role": pod_set.name} if has_role else {})

    def counted_pods(self, context: ControllerContext, workload: KubeflowJob) -> list[Pod]:
        return context.pods_under(self.kind, workload) + self.succeeded_pods(context, workload)

    def gangs(self, context: ControllerContext, workload: KubeflowJob) -> Iterator[Gang]:
        policy, pods = workload.spec.run_policy.scheduling_policy, context.pods_under(self.kind, workload)
        schedulers = {pod.spec.scheduler_name for pod in pods}
        if schedulers.isdisjoint(GANG_SCHEDULERS):
            # The operator would have sent the pods that it has made to its gang scheduler, or put them in a group.
            if not policy or any(pod.metadata.uid and not gang_name(pod, context.cluster) for pod in pods):
                return
            if not workload.metadata.uid:
                context.warn(self.kind, workload, _NEEDS_FLAG)
        for message in unmodelled(pods, policy.priority_class, None, amounts(policy.min_resources)) if policy else ():
            context.warn(self.kind, workload, message)
        if policy and policy.min_available is not None:
            needed = policy.min_available - len(self.succeeded_pods(context, workload))
        else:
            needed = len(pods)
        for gang in self.one_gang(context, workload, pods, needed):
            yield annotated_topology(gang, workload) if KAI_SCHEDULER in schedulers else gang
