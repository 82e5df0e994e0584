"""What a pod takes up on a node, worked out once for all pods with equal containers."""

from dataclasses import dataclass
from typing import NamedTuple

from kubestow.api.meta import signature
from kubestow.api.pod import Pod
from kubestow.api.resources import CPU, MEMORY, Amounts, is_pod_level, pod_requests
from kubestow.engine.numa import PodRequest, pod_request_of

ANY_ADDRESS = "0.0.0.0"

# Scoring charges these for a missing request, so that such pods do not all pile up on one node.
_SCORING_DEFAULTS = {CPU: 100, MEMORY: 200 << 20}
_CACHE_SIZE = 1 << 15


class HostPort(NamedTuple):
    protocol: str
    port: int
    address: str


@dataclass(frozen=True, slots=True)
class PodResource:
    requests: Amounts
    scored_requests: Amounts
    """What scoring counts for the pod while it is being placed."""
    scored_usage: Amounts
    """What scoring counts once it is on a node. It differs only with pod-level resources."""
    host_ports: tuple[HostPort, ...]
    images: tuple[str, ...]
    pod_request: PodRequest | None


_known: dict[bytes, PodResource] = {}


def pod_resource(pod: Pod) -> PodResource:
    spec, status = pod.spec, pod.status
    if (statuses := status.container_statuses + status.init_container_statuses) and any(s.resources for s in statuses):
        return _measure(pod, with_status=True)
    key = signature((spec.containers, spec.init_containers, spec.resources, spec.overhead))
    if (resources := _known.get(key)) is None:
        if len(_known) >= _CACHE_SIZE:
            _known.clear()
        resources = _known[key] = _measure(pod)
    return resources


def _measure(pod: Pod, *, with_status: bool = False) -> PodResource:
    spec = pod.spec
    containers = spec.init_containers + spec.containers
    requests = scored = usage = pod_requests(pod)
    if with_status or any(CPU not in c.resources.requests or MEMORY not in c.resources.requests for c in containers):
        scored = usage = pod_requests(pod, defaults=_SCORING_DEFAULTS)
    if spec.resources and any(map(is_pod_level, spec.resources.requests)):
        # kube-scheduler 1.34 overlooks pod-level requests when it scores the pod itself.
        scored = pod_requests(pod, defaults=_SCORING_DEFAULTS, pod_level=False)
        usage = pod_requests(pod, defaults={n: v for n, v in _SCORING_DEFAULTS.items() if n not in requests})
    ports = [
        HostPort(port.protocol or "TCP", port.host_port, port.host_ip or ANY_ADDRESS)
        for container in containers
        if container.ports and (container.is_sidecar or container in spec.containers)
        for port in container.ports
        if port.host_port > 0
    ]
    return PodResource(
        requests, scored, usage, tuple(ports), tuple([c.image for c in containers]), pod_request_of(spec)
    )
