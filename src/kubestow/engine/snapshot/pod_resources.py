"""What a pod takes up on a node, worked out once for all pods with equal containers."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import msgspec

from kubestow.api.declared_features import required_features
from kubestow.api.meta import signature
from kubestow.api.pod import Container, Pod
from kubestow.api.resources import (
    CPU,
    MEMORY,
    RESIZE_FEATURES,
    Amounts,
    has_resource_status,
    is_pod_level,
    is_resize_infeasible,
    pod_requests,
)
from kubestow.engine.numa import PodRequest, pod_request_of

ANY_ADDRESS = "0.0.0.0"

# Scoring charges these for a missing request, so that such pods do not all pile up on one node.
_SCORING_DEFAULTS = {CPU: 100, MEMORY: 200 << 20}
_CACHE_SIZE = 1 << 15


class HostPort(NamedTuple):
    protocol: str
    port: int
    address: str


class PodResource(msgspec.Struct, frozen=True):
    requests: Amounts
    scored_requests: Amounts
    """What scoring counts for the pod while it is being placed."""
    scored_usage: Amounts
    """What scoring counts once it is on a node. It differs only with pod-level resources."""
    host_ports: tuple[HostPort, ...]
    images: tuple[str, ...]
    pod_request: PodRequest | None
    volume_images: tuple[str, ...]
    required_features: tuple[str, ...]
    app_host_ports: tuple[HostPort, ...]
    """Without those of sidecars."""


_known: dict[bytes, PodResource] = {}


def pod_resource(pod: Pod, features: Mapping[str, bool] | None = None) -> PodResource:
    """`features` are the cluster's, and matter only for a pod that is on a node."""
    spec, status = pod.spec, pod.status
    images = tuple([each.image.reference for each in spec.volumes if each.image]) if spec.volumes else ()
    in_user_namespace = spec.host_network and not spec.host_users
    read: tuple[object, ...] = (
        spec.containers,
        spec.init_containers,
        spec.resources,
        spec.overhead,
        images,
        in_user_namespace,
    )
    if with_status := has_resource_status(pod):
        read += status.container_statuses, status.init_container_statuses, status.resources, status.allocated_resources
        read += is_resize_infeasible(pod), features and [features[name] for name in RESIZE_FEATURES]
    key = signature(read)
    if (resources := _known.get(key)) is None:
        if len(_known) >= _CACHE_SIZE:
            _known.clear()
        resources = _known[key] = _measure(pod, images, features, with_status=with_status)
    return resources


def forget_pod_resources() -> None:
    _known.clear()


def _measure(
    pod: Pod, volume_images: tuple[str, ...], features: Mapping[str, bool] | None, *, with_status: bool
) -> PodResource:
    spec = pod.spec
    containers = spec.init_containers + spec.containers
    requests = scored = usage = pod_requests(pod, features=features)
    if with_status or any(CPU not in c.resources.requests or MEMORY not in c.resources.requests for c in containers):
        scored = usage = pod_requests(pod, defaults=_SCORING_DEFAULTS, features=features)
    if spec.resources and any(map(is_pod_level, spec.resources.requests)):
        # kube-scheduler 1.34 overlooks pod-level requests when it scores the pod itself.
        scored = pod_requests(pod, defaults=_SCORING_DEFAULTS, pod_level=False)
        usage = pod_requests(
            pod, defaults={n: v for n, v in _SCORING_DEFAULTS.items() if n not in requests}, features=features
        )
    app_ports = _host_ports(spec.containers)
    ports = _host_ports(each for each in spec.init_containers if each.is_sidecar) + app_ports
    return PodResource(
        requests,
        scored,
        usage,
        ports,
        tuple([c.image for c in containers]),
        pod_request_of(spec),
        volume_images,
        required_features(spec),
        app_ports,
    )


def _host_ports(containers: Iterable[Container]) -> tuple[HostPort, ...]:
    ports = [port for container in containers for port in container.ports if port.host_port > 0]
    return tuple([HostPort(port.protocol or "TCP", port.host_port, port.host_ip or ANY_ADDRESS) for port in ports])
