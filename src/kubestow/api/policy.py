"""Objects that steer placement without being placed: namespaces, services, controllers, disruption budgets."""

from kubestow.api.meta import Object, Struct
from kubestow.api.selectors import LabelSelector


class Namespace(Object, frozen=True):
    pass


class ServiceSpec(Struct, frozen=True):
    selector: dict[str, str] = {}


class Service(Object, frozen=True):
    spec: ServiceSpec = ServiceSpec()


class Controller(Object, frozen=True):
    """A ReplicaSet, StatefulSet, ReplicationController or Job, reduced to what scheduling and draining read."""

    kind: str = ""
    selector: LabelSelector | None = None

    @property
    def key(self) -> str:
        return f"{self.kind}/{self.namespace}/{self.name}"


class PodDisruptionBudgetSpec(Struct, frozen=True):
    selector: LabelSelector | None = None
    min_available: int | str | None = None
    max_unavailable: int | str | None = None


class PodDisruptionBudgetStatus(Struct, frozen=True):
    disruptions_allowed: int = 0
    disrupted_pods: dict[str, str] = {}


class PodDisruptionBudget(Object, frozen=True):
    spec: PodDisruptionBudgetSpec = PodDisruptionBudgetSpec()
    status: PodDisruptionBudgetStatus | None = None
