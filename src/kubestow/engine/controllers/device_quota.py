"""What a pod's new claims count towards a ResourceQuota: pkg/quota/v1/evaluator/core/resource_claims.go."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property

from kubestow.api.cluster import Cluster
from kubestow.api.dra import CLASS_RESOURCE_PREFIX, DeviceRequest
from kubestow.api.pod import Pod
from kubestow.api.resources import Amounts, peak_requests
from kubestow.engine.dra.extended_resources import classes_by_resource

DEVICES = ".deviceclass.resource.k8s.io/devices"
_MOST_DEVICES = 32
"""What a request for all devices is charged: the most that a claim can hold."""


class DeviceUsage:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        features = cluster.features
        self._classes = classes_by_resource(cluster.device_classes.values()) if features["DRAExtendedResource"] else {}
        self._as_resources = features["dra_claims_count_as_extended_resources"]

    def of(self, pod: Pod) -> Amounts:
        """By the quota's names, and besides the pod's own requests."""
        usage = Counter[str]()
        for reference in pod.spec.resource_claims:
            template = self._cluster.claim_templates.get(f"{pod.namespace}/{reference.resource_claim_template_name}")
            for request in template.spec.spec.devices.requests if template else ():
                usage += self._of_request(request)
        for resource, count in peak_requests(pod.spec).items() if self._classes else ():
            if resource in self._classes and self._comes_by_dra(resource, pod):
                names = self._names(self._classes[resource].name)
                usage.update({name: count for name in names if name != f"requests.{resource}"})
        return usage

    def _of_request(self, request: DeviceRequest) -> Counter[str]:
        """Among alternatives, each class is charged its largest."""
        most = Counter[str]()
        for alternative in [request.exactly] if request.exactly else request.first_available:
            count = _MOST_DEVICES if alternative.allocation_mode == "All" else alternative.count
            most |= Counter(dict.fromkeys(self._names(alternative.device_class_name), count))
        return most

    def _names(self, class_name: str) -> Iterator[str]:
        yield class_name + DEVICES
        if self._as_resources:
            yield from (f"requests.{name}" for name, each in self._classes.items() if each.name == class_name)

    def _comes_by_dra(self, resource: str, pod: Pod) -> bool:
        """Before the pod has a node, that is sure only if no device plugin provides the resource."""
        if node := self._cluster.nodes.get(pod.spec.node_name):
            return not node.allocatable.get(resource)
        return resource not in self._advertised

    @cached_property
    def _advertised(self) -> set[str]:
        return {name for node in self._cluster.nodes.values() for name, amount in node.allocatable.items() if amount}


def counts_devices(name: str) -> bool:
    """Whether a quota's name is one that only DRA has."""
    return name.endswith(DEVICES) or name.startswith(f"requests.{CLASS_RESOURCE_PREFIX}")
