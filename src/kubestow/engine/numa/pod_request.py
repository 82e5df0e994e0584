"""What a pod requests from the kubelet's CPU Manager, Memory Manager and Device Manager."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import NamedTuple

import msgspec

from kubestow.api.device_resources import may_be_device, may_be_device_on
from kubestow.api.node import Node
from kubestow.api.pod import PodSpec, Resources
from kubestow.api.resources import CPU, MEMORY, is_guaranteed, is_huge_pages, is_pod_level


class ContainerRequest(NamedTuple):
    """One container. CPUs are counted whole here, not in millicores."""

    name: str
    amounts: tuple[tuple[str, int], ...]
    is_init: bool = False
    """An init container that is not a sidecar. Later containers can reuse its resources."""
    is_sidecar: bool = False


class PodRequest(msgspec.Struct, frozen=True, cache_hash=True, dict=True):
    """The containers that may hold something, in the order in which the kubelet allocates them."""

    containers: tuple[ContainerRequest, ...]
    pod_level: tuple[ContainerRequest, ...] = ()
    """With pod-level resources: what some kubelets pin for the whole pod, and then for each container."""
    approximate: bool = False
    """The kubelet may pin pod-level resources, and the containers here are only a stand-in for that."""

    def is_alignable_on(self, node: Node) -> bool:
        """Whether the pod requests exclusive CPUs, huge pages, or what may be a device on this node."""
        for container in self.containers:
            for name, _ in container.amounts:
                if name != MEMORY and (name == CPU or is_huge_pages(name) or may_be_device_on(node, name)):
                    return True
        return False

    @property
    def alignable(self) -> bool:
        """Whether the pod requests exclusive CPUs, huge pages or devices."""
        return any(name != MEMORY for container in self.containers for name, _ in container.amounts)

    def peak(self) -> Mapping[str, int]:
        """The most that the containers need at one time."""
        return self._peak

    @cached_property
    def _peak(self) -> dict[str, int]:
        running: dict[str, int] = {}
        highest: dict[str, int] = {}
        for container in self.containers:
            for name, amount in container.amounts:
                together = running.get(name, 0) + amount
                highest[name] = max(highest.get(name, 0), together)
                if not container.is_init:
                    running[name] = together
        return highest

    def only(self, wanted: Callable[[str], bool]) -> "PodRequest":
        containers = [
            container._replace(amounts=tuple([each for each in container.amounts if wanted(each[0])]))
            for container in self.containers
        ]
        return PodRequest(tuple([container for container in containers if container.amounts]), (), self.approximate)


def is_memory(name: str) -> bool:
    return name == MEMORY or is_huge_pages(name)


def pod_request_of(spec: PodSpec) -> PodRequest | None:
    """None when the pod can hold nothing under any kubelet."""
    if not (spec.resources and any(map(is_pod_level, (*spec.resources.requests, *spec.resources.limits)))):
        containers = _containers(spec, is_guaranteed(spec))
        return PodRequest(containers) if containers else None
    containers, pod_level = _containers(spec, False), tuple[ContainerRequest, ...]()
    by_containers = is_guaranteed(spec.replace(resources=None))
    if is_guaranteed(spec) or by_containers:
        whole = _amounts(spec.resources, is_guaranteed(spec))
        pod_level = ContainerRequest("pod", whole), *_containers(spec, True)
    return PodRequest(containers, pod_level) if containers or pod_level else None


def _containers(spec: PodSpec, pinned: bool) -> tuple[ContainerRequest, ...]:
    containers = []
    for container in spec.init_containers:
        if amounts := _amounts(container.resources, pinned):
            containers.append(ContainerRequest(container.name, amounts, not container.is_sidecar, container.is_sidecar))
    for container in spec.containers:
        if amounts := _amounts(container.resources, pinned):
            containers.append(ContainerRequest(container.name, amounts))
    return tuple(containers)


def _amounts(resources: Resources, pinned: bool) -> tuple[tuple[str, int], ...]:
    limits = resources.limits.items()
    amounts = [(name, limit.value) for name, limit in limits if may_be_device(name) and limit.value > 0]
    if pinned:
        for name, request in resources.requests.items():
            if request.value > 0 and (request.milli % 1000 == 0 if name == CPU else is_memory(name)):
                amounts.append((name, request.value))
    amounts.sort()
    return tuple(amounts)
