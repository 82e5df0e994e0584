"""What a pod asks of the kubelet's CPU, memory and device managers."""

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
    passing: bool = False
    """An ordinary init container, which hands what it got on to the containers after it."""
    sidecar: bool = False


class PodRequest(msgspec.Struct, frozen=True, cache_hash=True, dict=True):
    """The containers that may hold something, in the order in which the kubelet serves them."""

    asks: tuple[ContainerRequest, ...]

    @property
    def alignable(self) -> bool:
        """Whether the pod asks for pinned CPUs, huge pages or devices."""
        return any(name != MEMORY for ask in self.asks for name, _ in ask.amounts)

    def peak(self) -> Mapping[str, int]:
        """The most that the containers need at one time."""
        return self._peak

    @cached_property
    def _peak(self) -> dict[str, int]:
        running: dict[str, int] = {}
        highest: dict[str, int] = {}
        for ask in self.asks:
            for name, amount in ask.amounts:
                together = running.get(name, 0) + amount
                highest[name] = max(highest.get(name, 0), together)
                if not ask.passing:
                    running[name] = together
        return highest

    def only(self, wanted: Callable[[str], bool]) -> "PodRequest":
        asks = [ask._replace(amounts=tuple([each for each in ask.amounts if wanted(each[0])])) for ask in self.asks]
        return PodRequest(tuple([ask for ask in asks if ask.amounts]))


def is_memory(name: str) -> bool:
    return name == MEMORY or is_huge_pages(name)


_is_device = lru_cache(maxsize=1 << 10)(is_extended)


def pod_request_of(spec: PodSpec) -> PodRequest | None:
    """None when the pod can hold nothing under any kubelet."""
    pod_level = spec.resources and any(map(is_pod_level, (*spec.resources.requests, *spec.resources.limits)))
    pinned = not pod_level and is_guaranteed(spec)
    asks = []
    for container in spec.init_containers:
        if amounts := _amounts(container, pinned):
            asks.append(ContainerRequest(container.name, amounts, not container.is_sidecar, container.is_sidecar))
    for container in spec.containers:
        if amounts := _amounts(container, pinned):
            asks.append(ContainerRequest(container.name, amounts))
    return PodRequest(tuple(asks)) if asks else None


def _amounts(container: Container, pinned: bool) -> tuple[tuple[str, int], ...]:
    resources = container.resources
    amounts = [(name, limit.value) for name, limit in resources.limits.items() if _is_device(name) and limit.value > 0]
    if pinned:
        for name, request in resources.requests.items():
            if request.value > 0 and (request.milli % 1000 == 0 if name == CPU else is_memory(name)):
                amounts.append((name, request.value))
    amounts.sort()
    return tuple(amounts)
