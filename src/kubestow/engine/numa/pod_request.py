"""What a pod requests from the kubelet's CPU Manager, Memory Manager and Device Manager."""

from collections.abc import Callable, Mapping
from functools import cached_property, lru_cache
from typing import NamedTuple

import msgspec

from kubestow.api.pod import Container, PodSpec
from kubestow.api.resources import CPU, MEMORY, is_extended, is_guaranteed, is_huge_pages, is_pod_level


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
        return PodRequest(tuple([container for container in containers if container.amounts]))


def is_memory(name: str) -> bool:
    return name == MEMORY or is_huge_pages(name)


_is_device = lru_cache(maxsize=1 << 10)(is_extended)


def pod_request_of(spec: PodSpec) -> PodRequest | None:
    """None when the pod can hold nothing under any kubelet."""
    pod_level = spec.resources and any(map(is_pod_level, (*spec.resources.requests, *spec.resources.limits)))
    pinned = not pod_level and is_guaranteed(spec)
    containers = []
    for container in spec.init_containers:
        if amounts := _amounts(container, pinned):
            containers.append(ContainerRequest(container.name, amounts, not container.is_sidecar, container.is_sidecar))
    for container in spec.containers:
        if amounts := _amounts(container, pinned):
            containers.append(ContainerRequest(container.name, amounts))
    return PodRequest(tuple(containers)) if containers else None


def _amounts(container: Container, pinned: bool) -> tuple[tuple[str, int], ...]:
    resources = container.resources
    amounts = [(name, limit.value) for name, limit in resources.limits.items() if _is_device(name) and limit.value > 0]
    if pinned:
        for name, request in resources.requests.items():
            if request.value > 0 and (request.milli % 1000 == 0 if name == CPU else is_memory(name)):
                amounts.append((name, request.value))
    amounts.sort()
    return tuple(amounts)
