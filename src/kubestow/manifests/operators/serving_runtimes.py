"""KServe's ServingRuntimes, and which one serves a model. Mirrors its `v1beta1/predictor_model.go`."""

from msgspec import field

from kubestow.api.meta import Object, Struct
from kubestow.api.pod import Container, PodSpec, Positive
from kubestow.manifests.apiserver.store import Store
from kubestow.manifests.operator_kinds import CLUSTER_SERVING_RUNTIME, SERVING_RUNTIME


class ModelFormat(Struct, frozen=True):
    name: str = ""
    version: str = ""
    auto_select: bool = False
    priority: int = 0


class ModelSpec(Container, frozen=True):
    model_format: ModelFormat = ModelFormat()
    runtime: str = ""
    protocol_version: str = ""


class WorkerSpec(PodSpec, frozen=True):
    pipeline_parallel_size: Positive | None = None
    tensor_parallel_size: Positive | None = None


class RuntimeAnnotations(Struct, frozen=True):
    executor_backend: str = field(default="", name="multinode/executor-backend")


class ServingRuntimeSpec(PodSpec, frozen=True):
    supported_model_formats: tuple[ModelFormat, ...] = ()
    protocol_versions: tuple[str, ...] = ()
    worker_spec: WorkerSpec | None = None
    labels: dict[str, str] = {}
    annotations: RuntimeAnnotations = RuntimeAnnotations()
    multi_model: bool = False
    disabled: bool = False


class ServingRuntime(Object, frozen=True):
    spec: ServingRuntimeSpec = ServingRuntimeSpec()


def runtime_for(store: Store, namespace: str, model: ModelSpec, *, multi_node: bool) -> ServingRuntimeSpec | None:
    """The one that the model names, or else the best for its format. The namespace's own come first."""
    local = [each for each in store.all(SERVING_RUNTIME).values() if each.namespace == namespace]
    for scope in (local, store.all(CLUSTER_SERVING_RUNTIME).values()):
        runtimes: list[ServingRuntime] = [each for each in scope if not each.spec.disabled]
        if model.runtime:
            ranked = [(0, each) for each in runtimes if each.name == model.runtime]
        else:
            ranked = [
                (supported.priority, each)
                for each in runtimes
                for supported in each.spec.supported_model_formats
                if _suits(each.spec, supported, model) and bool(each.spec.worker_spec) == multi_node
            ]
        if ranked:
            return min(ranked, key=lambda pair: (-pair[0], pair[1].name))[1].spec
    return None


def _suits(runtime: ServingRuntimeSpec, supported: ModelFormat, model: ModelSpec) -> bool:
    wanted, protocol = model.model_format, model.protocol_version or "v1"
    return (
        supported.auto_select
        and not runtime.multi_model
        and supported.name == wanted.name
        and wanted.version in ("", supported.version)
        and protocol in (runtime.protocol_versions or (protocol,))
    )
