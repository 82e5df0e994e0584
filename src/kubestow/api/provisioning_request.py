"""ProvisioningRequest, `autoscaling.x-k8s.io/v1`: a request for room for a set of pods, as Kueue makes it."""

from kubestow.api.meta import Condition, Object, Struct
from kubestow.api.pod import Pod, Positive

CHECK_CAPACITY = "check-capacity.autoscaling.x-k8s.io"
ATOMIC_SCALE_UP = "best-effort-atomic-scale-up.autoscaling.x-k8s.io"

ACCEPTED, PROVISIONED, FAILED = "Accepted", "Provisioned", "Failed"
BOOKING_EXPIRED, CAPACITY_REVOKED = "BookingExpired", "CapacityRevoked"

_CONSUMES = (
    "autoscaling.x-k8s.io/consume-provisioning-request",
    "cluster-autoscaler.kubernetes.io/consume-provisioning-request",
)


class PodTemplateReference(Struct, frozen=True):
    name: str = ""


class RequestedPodSet(Struct, frozen=True):
    count: Positive
    pod_template_ref: PodTemplateReference = PodTemplateReference()


class ProvisioningRequestSpec(Struct, frozen=True):
    provisioning_class_name: str = ""
    pod_sets: tuple[RequestedPodSet, ...] = ()
    parameters: dict[str, str] = {}


class ProvisioningRequestStatus(Struct, frozen=True):
    conditions: tuple[Condition, ...] = ()
    provisioning_class_details: dict[str, str] = {}


class ProvisioningRequest(Object, frozen=True):
    spec: ProvisioningRequestSpec = ProvisioningRequestSpec()
    status: ProvisioningRequestStatus = ProvisioningRequestStatus()

    def true(self, condition: str) -> Condition | None:
        return next((each for each in self.status.conditions if (each.type, each.status) == (condition, "True")), None)

    @property
    def has_ended(self) -> bool:
        return any(map(self.true, (FAILED, BOOKING_EXPIRED, CAPACITY_REVOKED)))


def consumed_request(pod: Pod) -> str | None:
    """The key of the request whose room the pod is to use."""
    name = next(filter(None, pod.annotation_values(_CONSUMES)), None)
    return f"{pod.namespace}/{name}" if name else None
