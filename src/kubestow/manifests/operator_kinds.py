"""The kinds of operators. Their structs and adapters are imported at first use, since most inputs have none."""

from collections.abc import Callable
from functools import cached_property, partial
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, cast

from kubestow.api.kind import Conversion, Kind, ReadBy

if TYPE_CHECKING:
    from kubestow.manifests.controllers.adapter import WorkloadAdapter

_NO_PODS = "their missing pods are not planned"


class DeferredKind(Kind[Any]):
    """`load` gives the struct."""

    def __init__(
        self,
        group: str,
        name: str,
        versions: str,
        load: Callable[[], type[Any]],
        *,
        plural: str = "",
        namespaced: bool = True,
        conversion: Conversion | None = None,
        if_missing: str = "",
    ) -> None:
        super().__init__(
            group,
            name,
            plural or f"{name.lower()}s",
            object,
            versions=dict.fromkeys(versions.split(), conversion),
            namespaced=namespaced,
            read_by=ReadBy.PLANNER,
            optional=True,
            alpha=True,
            if_missing=if_missing,
        )
        self._load = load
        del self.__dict__["struct"]

    @cached_property
    def struct(self) -> type[Any]:
        return self._load()


class WorkloadKind(DeferredKind):
    """A kind that brings its adapter. `load` gives the adapter's class, or whatever makes it from the kind."""

    def __init__(
        self,
        group: str,
        name: str,
        versions: str,
        load: Callable[[], Any],
        *,
        plural: str = "",
        converted: bool = False,
    ) -> None:
        """The objects of a kind that is `converted` pass through the adapter's `convert` before they are decoded."""
        adapter = _DeferredAdapter(self, load)
        super().__init__(
            group,
            name,
            versions,
            lambda: adapter.struct,
            plural=plural,
            conversion=(lambda value: adapter.convert(value)) if converted else None,
            if_missing=_NO_PODS,
        )
        self.adapter = cast("WorkloadAdapter[Any]", adapter)


class _DeferredAdapter:
    """Has what the registry reads of every adapter, and loads the adapter for anything else."""

    replaces_pods = False
    """The autoscaler does not watch these kinds, so it cannot count on them, and a plan must not either."""

    def __init__(self, kind: WorkloadKind, load: Callable[[], Any]) -> None:
        self.kind, self._load = kind, load

    @cached_property
    def _adapter(self) -> object:
        return self._load()(self.kind)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_adapter"), name)


def _in(path: str) -> Callable[[], Any]:
    return partial(resolve_name, f"{__package__}.operators.{path}")


def _shipped(group: str, name: str, plural: str) -> WorkloadKind:
    """A kind of `operators/declarations.yaml`."""
    return WorkloadKind(group, name, "v1", _in("declared:shipped_adapter"), plural=plural, converted=True)


JOB_SET = WorkloadKind("jobset.x-k8s.io", "JobSet", "v1alpha2", _in("job_sets:JobSetAdapter"))
RAY_CLUSTER = WorkloadKind("ray.io", "RayCluster", "v1 v1alpha1", _in("ray:RayClusterAdapter"))
WORKLOAD_KINDS = (
    JOB_SET,
    WorkloadKind("leaderworkerset.x-k8s.io", "LeaderWorkerSet", "v1", _in("leader_worker_sets:LeaderWorkerSetAdapter")),
    RAY_CLUSTER,
    WorkloadKind("ray.io", "RayJob", "v1 v1alpha1", _in("ray:RayJobAdapter")),
    WorkloadKind("ray.io", "RayService", "v1 v1alpha1", _in("ray:RayServiceAdapter")),
    *(
        WorkloadKind("kubeflow.org", name, "v1", _in("kubeflow:KubeflowJobAdapter"))
        for name in ("PyTorchJob", "TFJob", "XGBoostJob", "PaddleJob", "JAXJob")
    ),
    WorkloadKind("kubeflow.org", "MPIJob", "v2beta1 v1", _in("kubeflow:KubeflowJobAdapter")),
    WorkloadKind("trainer.kubeflow.org", "TrainJob", "v1alpha1", _in("train_jobs:TrainJobAdapter")),
    WorkloadKind("batch.volcano.sh", "Job", "v1alpha1", _in("volcano:VolcanoJobAdapter")),
    WorkloadKind("argoproj.io", "Rollout", "v1alpha1", _in("argo_rollouts:RolloutAdapter")),
    WorkloadKind(
        "serving.kserve.io", "InferenceService", "v1beta1", _in("kserve:InferenceServiceAdapter"), converted=True
    ),
    _shipped("monitoring.coreos.com", "Prometheus", "prometheuses"),
    _shipped("monitoring.coreos.com", "Alertmanager", "alertmanagers"),
    _shipped("serving.knative.dev", "Service", "services"),
)

_TRAINING, _SERVING = _in("train_jobs:TrainingRuntime"), _in("serving_runtimes:ServingRuntime")
TRAINING_RUNTIME = DeferredKind("trainer.kubeflow.org", "TrainingRuntime", "v1alpha1", _TRAINING)
CLUSTER_TRAINING_RUNTIME = DeferredKind(
    "trainer.kubeflow.org", "ClusterTrainingRuntime", "v1alpha1", _TRAINING, namespaced=False
)
SERVING_RUNTIME = DeferredKind("serving.kserve.io", "ServingRuntime", "v1alpha1", _SERVING)
CLUSTER_SERVING_RUNTIME = DeferredKind(
    "serving.kserve.io", "ClusterServingRuntime", "v1alpha1", _SERVING, namespaced=False
)
RUNTIME_KINDS = (TRAINING_RUNTIME, CLUSTER_TRAINING_RUNTIME, SERVING_RUNTIME, CLUSTER_SERVING_RUNTIME)

_NO_BOUNDS = "workloads are planned with their own numbers of replicas"
HORIZONTAL_POD_AUTOSCALER = DeferredKind(
    "autoscaling",
    "HorizontalPodAutoscaler",
    "v2 v1 v2beta2 v2beta1",
    _in("autoscalers:HorizontalPodAutoscaler"),
    if_missing=_NO_BOUNDS,
)
SCALED_OBJECT = DeferredKind(
    "keda.sh", "ScaledObject", "v1alpha1", _in("autoscalers:ScaledObject"), if_missing=_NO_BOUNDS
)
AUTOSCALER_KINDS = (HORIZONTAL_POD_AUTOSCALER, SCALED_OBJECT)
