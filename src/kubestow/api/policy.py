"""Objects that select pods or group them: Namespaces, Services, controllers and PodDisruptionBudgets."""

from kubestow.api.meta import Object, ObjectMeta, Struct
from kubestow.api.selectors import LabelSelector


class Namespace(Object, frozen=True):
    pass


class ServiceSpec(Struct, frozen=True):
    selector: dict[str, str] = {}


class Service(Object, frozen=True):
    spec: ServiceSpec = ServiceSpec()


class Controller(Object, frozen=True):
    """A workload that owns pods, such as a ReplicaSet, reduced to what scheduling and draining read."""

    kind: str = ""
    """As `OwnerReference.qualified_kind` names it."""
    selector: LabelSelector | None = None

    @property
    def key(self) -> str:
        return f"{self.kind}/{self.namespace}/{self.name}"


class PodDisruptionBudgetSpec(Struct, frozen=True):
    selector: LabelSelector | None = None
    min_available: int | str | None = None
    max_unavailable: int | str | None = None
    unhealthy_pod_eviction_policy: str = ""


class PodDisruptionBudgetStatus(Struct, frozen=True):
    disruptions_allowed: int = 0
    disrupted_pods: dict[str, str] = {}
    current_healthy: int = 0
    desired_healthy: int = 0
    observed_generation: int = 0


class MetaWithGeneration(ObjectMeta, frozen=True):
    generation: int = 0


class PodDisruptionBudget(Object, frozen=True):
    metadata: MetaWithGeneration = MetaWithGeneration()
    spec: PodDisruptionBudgetSpec = PodDisruptionBudgetSpec()
    status: PodDisruptionBudgetStatus | None = None
