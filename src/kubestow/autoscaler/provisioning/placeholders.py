"""The pods that stand for a request in the engine. They exist nowhere else, and preempt nobody."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from kubestow.api.gang import Gang, GangName
from kubestow.api.gangs import membership
from kubestow.api.gangs.annotations import with_annotated_topology
from kubestow.api.meta import ObjectMeta
from kubestow.api.pod import Pod, PodTemplate
from kubestow.api.pod_traits import without_pod_affinity
from kubestow.api.provisioning_request import ProvisioningRequest
from kubestow.api.selectors import only_node

_KIND = "ProvisioningRequest.autoscaling.x-k8s.io"
_HIGHEST_PRIORITY = 2**31 - 1


@dataclass
class OpenRequest:
    """A request of a class that is served here, which has neither failed nor expired."""

    stored: ProvisioningRequest
    pod_sets: list[list[Pod]] = field(default_factory=list)
    consumers: list[Pod] = field(default_factory=list)
    """The real pods that name it and have been given a node."""
    incomplete: str = ""
    """Why its pods cannot be made yet."""
    invalid: str = ""
    """Why they never can."""

    @property
    def pods(self) -> list[Pod]:
        return [pod for pods in self.pod_sets for pod in pods]

    @property
    def gang(self) -> Gang:
        pods = {pod.key: pod for pod in self.pods}
        numbers = {pod.key: number for number, own in enumerate(self.pod_sets) for pod in own}
        gang = Gang(name=GangName(_KIND, self.stored.key), members=tuple(pods), min_count=len(pods))
        return with_annotated_topology(gang, pods, lambda pod: numbers[pod.key])


def pod_sets_of(request: ProvisioningRequest, templates: Sequence[PodTemplate]) -> list[list[Pod]]:
    """`templates` have been through admission. No real pod has a colon in its name."""
    pod_sets = []
    for number, (wanted, template) in enumerate(zip(request.spec.pod_sets, templates, strict=True)):
        spec = template.spec.replace(preemption_policy="Never", scheduling_gates=())
        meta = ObjectMeta(
            namespace=request.namespace,
            labels=template.metadata.labels,
            annotations=template.metadata.annotations,
            creation_timestamp=request.metadata.creation_timestamp,
        )
        names = (f"{request.name}:{number}:{index}" for index in range(wanted.count))
        pod_sets.append([Pod(meta.replace(name=name), spec) for name in names])
    return pod_sets


def booked_on(pod: Pod, node: str) -> Pod:
    """A pod that takes its room on this node before any other, in no gang, and so causes no scale-up."""
    pod = without_pod_affinity(pod)
    affinity = pod.spec.affinity
    affinity = affinity.replace(node_affinity=affinity.node_affinity.replace(required=only_node(node)))
    spec = pod.spec.replace(affinity=affinity, priority=_HIGHEST_PRIORITY, scheduling_group=None, workload_ref=None)
    markers = {membership.COSCHEDULING_GROUP, membership.KUEUE_GROUP, *membership.ANNOTATIONS}
    meta = pod.metadata.replace(
        labels={key: value for key, value in pod.labels.items() if key not in markers},
        annotations={key: value for key, value in pod.metadata.annotations.items() if key not in markers},
        creation_timestamp=None,
    )
    return Pod(meta, spec)
