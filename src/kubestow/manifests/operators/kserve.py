"""KServe's InferenceServices, with its shipped configuration. Mirrors its `pkg/controller/v1beta1/inferenceservice`."""

from collections.abc import Iterator
from typing import Any

from kubestow.api.gpus import is_gpu
from kubestow.api.meta import Object, ObjectMeta, Struct
from kubestow.api.pod import Container, Pod, PodSpec, PodTemplate, Present, Resources
from kubestow.api.pod_set import PodSet
from kubestow.api.quantity import quantity
from kubestow.api.resources import amounts
from kubestow.api.workload_annotations import KSERVE_MODE, KSERVE_STOP
from kubestow.api.workloads import Count
from kubestow.manifests.controllers.context import ControllerContext, InvalidWorkload
from kubestow.manifests.operators.adapter import OperatorAdapter
from kubestow.manifests.operators.serving_runtimes import (
    ModelSpec,
    ServingRuntimeSpec,
    WorkerSpec,
    runtime_for,
)
from kubestow.manifests.operators.templates import patched, resources, with_container

_MAIN_CONTAINER, _WORKERS = "kserve-container", "predictor-worker"
_FRAMEWORKS = (
    "sklearn",
    "xgboost",
    "tensorflow",
    "pytorch",
    "triton",
    "onnx",
    "huggingface",
    "pmml",
    "lightgbm",
    "paddle",
)
_DEFAULT_RESOURCES = resources(("1", "2Gi"), ("1", "2Gi"))
_STORAGE_INITIALIZER = Container("storage-initializer", resources=resources(("100m", "100Mi"), ("1", "1Gi")))
_QUEUE_PROXY = Container("queue-proxy", resources=Resources({"cpu": quantity("25m")}))


class StoredModel(ModelSpec, frozen=True):
    storage_uri: str = ""
    storage: Present | None = None

    @property
    def is_downloaded(self) -> bool:
        return bool(self.storage or (self.storage_uri and not self.storage_uri.startswith(("pvc://", "oci://"))))


class Component(PodSpec, frozen=True):
    """A predictor, a transformer or an explainer."""

    min_replicas: Count = 1
    max_replicas: Count = 0
    labels: dict[str, str] = {}
    model: StoredModel | None = None
    worker_spec: WorkerSpec | None = None
    art: Container | None = None


class InferenceServiceSpec(Struct, frozen=True):
    predictor: Component
    transformer: Component | None = None
    explainer: Component | None = None


class InferenceServiceStatus(Struct, frozen=True):
    deployment_mode: str = ""


class InferenceService(Object, frozen=True, kw_only=True):
    spec: InferenceServiceSpec
    status: InferenceServiceStatus = InferenceServiceStatus()

    @property
    def mode(self) -> str:
        return self.status.deployment_mode or self.metadata.annotations.get(KSERVE_MODE, "")


class InferenceServiceAdapter(OperatorAdapter[InferenceService]):
    struct = InferenceService
    name_label = "serving.kserve.io/inferenceservice"
    pod_set_label = "component"
    has_scale = True

    def convert(self, service: dict[str, Any]) -> None:
        """`sklearn: {...}` and its like are the older way to write a `model` of that format."""
        match service:
            case {"spec": {"predictor": dict(predictor)}}:
                for name in _FRAMEWORKS:
                    if isinstance(given := predictor.get(name), dict):
                        protocol = "v2" if name in ("triton", "onnx", "huggingface") else "v1"
                        predictor["model"] = {"modelFormat": {"name": name}, "protocolVersion": protocol} | given
                # A URI may hold a signature, and only its scheme is read.
                match predictor:
                    case {"model": {"storageUri": str(uri)} as model}:
                        model["storageUri"] = f"{uri.partition(':')[0]}://" if "://" in uri else "file://"

    def is_suspended(self, workload: InferenceService) -> bool:
        return workload.metadata.annotations.get(KSERVE_STOP, "").lower() == "true"

    def pod_sets(self, workload: InferenceService) -> list[PodSet]:
        return []

    def pod_set_of(self, pod: Pod) -> str:
        is_worker = any(each.name == "worker-container" for each in pod.spec.containers)
        return _WORKERS if is_worker else super().pod_set_of(pod)

    def reconcile(self, context: ControllerContext, workload: InferenceService) -> Iterator[Pod]:
        if workload.mode == "ModelMesh":
            self.not_judged(context, workload, "is served by ModelMesh, whose pods are not its own")
            return iter(())
        pod_sets, pods = self.resolved_pod_sets(context, workload), self.counted_pods(context, workload)
        if not pod_sets or pod_sets[0].name != "predictor":
            if not (pods and workload.metadata.uid):
                self.not_judged(context, workload, "its pods are unknown, as no ServingRuntime in the input suits it")
            return iter(())
        return self.indexed_pods(context, workload, pod_sets, pods)

    def resolved_pod_sets(self, context: ControllerContext, workload: InferenceService) -> list[PodSet]:
        pod_sets, spec = [], workload.spec
        components = {"predictor": spec.predictor, "transformer": spec.transformer, "explainer": spec.explainer}
        for name, component in components.items():
            if not component:
                continue
            runtime, model = ServingRuntimeSpec(), component.model
            if model:
                found = runtime_for(context.store, workload.namespace, model, multi_node=bool(component.worker_spec))
                if not found:
                    return []
                runtime = found
            meta = ObjectMeta(labels=runtime.labels | workload.labels | component.labels)
            specs = {name: (_pod_spec(name, component, runtime), _replicas(context, workload, component))}
            if component.worker_spec:
                head, workers = _multi_node(specs[name][0], component.worker_spec, runtime)
                specs = {name: (head, specs[name][1]), _WORKERS: workers}
            for role, (pod_spec, count) in specs.items():
                template = PodTemplate(meta, pod_spec)
                if model and model.is_downloaded:
                    template = with_container(template, _STORAGE_INITIALIZER, "init_containers")
                if workload.mode not in ("Standard", "RawDeployment") and not component.worker_spec:
                    template = with_container(template, _QUEUE_PROXY)
                pod_sets.append(PodSet(role, template, count, f"spec.{name}"))
        return pod_sets


def _replicas(context: ControllerContext, service: InferenceService, component: Component) -> int:
    """A new service starts one pod even if it may scale to zero."""
    if context.at_max_replicas and component.max_replicas:
        return max(component.min_replicas, component.max_replicas)
    return max(component.min_replicas, int(not service.metadata.uid))


def _pod_spec(name: str, component: Component, runtime: ServingRuntimeSpec) -> PodSpec:
    spec = patched(PodSpec(), runtime)
    if component.model:
        main = patched(Container(), component.model).replace(name=_MAIN_CONTAINER)
        return patched(spec, patched(PodSpec((main,)), component))
    if not (given := (component.art,) if component.art else component.containers):
        raise InvalidWorkload(f"spec.{name}: needs a model or containers")
    first, *others = given
    own = patched(_DEFAULT_RESOURCES, first.resources)
    return patched(spec, component).replace(
        containers=(first.replace(name=first.name or _MAIN_CONTAINER, resources=own), *others)
    )


def _multi_node(head: PodSpec, given: WorkerSpec, runtime: ServingRuntimeSpec) -> tuple[PodSpec, tuple[PodSpec, int]]:
    """The head's spec, and the workers' with their count, once the GPUs are shared out among them."""
    if not (runtime.worker_spec and runtime.worker_spec.containers):
        raise InvalidWorkload("spec.predictor.workerSpec: its ServingRuntime has no workerSpec with a container")
    container = runtime.worker_spec.containers[0]
    if given.containers:
        container = patched(container, given.containers[0].replace(name=container.name))
    merged = patched(runtime.worker_spec, given)
    worker = patched(PodSpec(), merged).replace(containers=(container,))
    pipeline, tensor = merged.pipeline_parallel_size or 1, merged.tensor_parallel_size or 1
    if runtime.annotations.executor_backend == "mp":
        head_gpus, worker_gpus, workers = tensor, tensor, pipeline - 1
    else:
        head_gpus, worker_gpus, workers = _shares(pipeline * tensor, _gpus(head), _gpus(worker))
    return _with_gpus(head, head_gpus), (_with_gpus(worker, worker_gpus), workers)


def _shares(total: int, head: int, worker: int) -> tuple[int, int, int]:
    """The GPUs of the head and of each worker, and the number of workers. What is not asked for is 0."""
    if not worker:
        return head or 1, 1, max(0, total - (head or 1))
    workers = 0 if head >= total else (total - 1) // worker
    return (head if head and workers else total - workers * worker), worker, workers


def _gpus(spec: PodSpec) -> int:
    return sum(count for name, count in amounts(spec.containers[0].resources.requests).items() if is_gpu(name))


def _with_gpus(spec: PodSpec, count: int) -> PodSpec:
    first, *others = spec.containers
    name = next(filter(is_gpu, first.resources.limits | first.resources.requests), "nvidia.com/gpu")
    gpus = {name: quantity(count)}
    return spec.replace(containers=(patched(first, Container(resources=Resources(gpus, gpus))), *others))
