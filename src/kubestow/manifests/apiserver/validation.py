"""What the API server would reject in a pod, as far as it bears on placement.

Mirrors parts of `pkg/apis/core/validation/validation.go`.
"""

from collections.abc import Iterator, Mapping
from functools import lru_cache

from kubestow.api.limit_range import LimitRangeItem
from kubestow.api.meta import Object
from kubestow.api.node import Node
from kubestow.api.node_group import NodeGroup
from kubestow.api.pod import Container, Pod, PodSpec, Resources
from kubestow.api.quantity import Quantity
from kubestow.api.resources import (
    CPU,
    MEMORY,
    MOST,
    STORAGE,
    amount_of,
    amounts,
    format_amount,
    is_extended,
    is_huge_pages,
    is_pod_level,
    peak_limits,
    peak_requests,
)
from kubestow.api.topology import NodeResourceTopology


class InvalidObject(Exception):
    """The message begins with the field at fault. Whoever knows the object and its file turns it into an InputError."""


def check_amounts(resources: Mapping[str, Quantity], field: str) -> None:
    for name, amount in resources.items():
        if not 0 <= amount_of(name, amount) <= MOST:
            error = "is negative" if amount.nano < 0 else "is beyond the limit of 2^56 bytes, millicores or devices"
            raise InvalidObject(f"{field}[{name}]: {amount} {error}")


def check_stored(found: Object) -> None:
    """The server stores amounts that would overflow the engine's arrays."""
    for field, resources in _amounts_in(found):
        check_amounts(resources, field)


def _amounts_in(found: Object | None) -> Iterator[tuple[str, Mapping[str, Quantity]]]:
    if isinstance(found, Pod):
        spec = found.spec
        yield from (
            (f"spec.{field}.resources.requests", each.resources.requests) for field, each in _containers_of(spec)
        )
        yield "spec.overhead", spec.overhead
        yield "spec.resources.requests", spec.resources.requests if spec.resources else {}
    elif isinstance(found, Node):
        yield "status.capacity", found.status.capacity
        yield "status.allocatable", found.status.allocatable
    elif isinstance(found, NodeResourceTopology):
        for index, zone in enumerate(found.zones):
            largest = {each.name: max(each.capacity, each.allocatable, each.available) for each in zone.resources}
            yield f"zones[{index}].resources", largest
    elif isinstance(found, NodeGroup):
        for part, template in (("node", found.spec.template.node), ("topology", found.spec.template.topology)):
            yield from ((f"spec.template.{part}.{field}", resources) for field, resources in _amounts_in(template))


def check_pod(spec: PodSpec) -> None:
    """Check a pod that has had its defaults."""
    if not spec.containers:
        raise InvalidObject("containers: a pod needs at least one container")
    names = set()
    for field, container in _containers_of(spec):
        if not container.name or container.name in names:
            raise InvalidObject(f"{field}.name: each container needs a name of its own")
        names.add(container.name)
        _check_resources(container.resources, f"{field}.resources")
    if spec.overhead:
        check_amounts(spec.overhead, "overhead")
    if spec.resources:
        _check_pod_level(spec, spec.resources)


def _containers_of(spec: PodSpec) -> Iterator[tuple[str, Container]]:
    for index, container in enumerate(spec.containers):
        yield f"containers[{index}]", container
    for index, container in enumerate(spec.init_containers):
        yield f"initContainers[{index}]", container


def _check_resources(resources: Resources, field: str) -> None:
    check_amounts(resources.limits, f"{field}.limits")
    check_amounts(resources.requests, f"{field}.requests")
    for name, request in resources.requests.items():
        limit = resources.limits.get(name)
        if name not in (CPU, MEMORY, STORAGE):
            if "/" not in name and not is_huge_pages(name):
                raise InvalidObject(
                    f"{field}: {name!r} is not a resource; write cpu, memory or a name like nvidia.com/gpu"
                )
            if is_extended(name) and request.milli % 1000:
                raise InvalidObject(f"{field}.requests[{name}]: {request} is not a whole number")
            if not _may_be_overcommitted(name) and request != limit:
                found = "there is none" if limit is None else f"it is {limit}"
                raise InvalidObject(f"{field}.limits[{name}]: must equal the request of {request}, but {found}")
        if limit is not None and request.milli > limit.milli:
            raise InvalidObject(f"{field}.requests[{name}]: {request} is above the limit of {limit}")


@lru_cache(maxsize=1024)
def _may_be_overcommitted(name: str) -> bool:
    return not is_extended(name) and not is_huge_pages(name)


def _check_pod_level(spec: PodSpec, resources: Resources) -> None:
    for name in resources.requests | resources.limits:
        if not is_pod_level(name):
            raise InvalidObject(f"resources: {name} cannot be set for a whole pod; only cpu, memory and huge pages can")
    _check_resources(resources, "resources")
    needed = peak_requests(spec)
    for name, amount in amounts(resources.requests).items():
        if amount < needed.get(name, 0):
            total = format_amount(name, needed[name])
            raise InvalidObject(
                f"resources.requests[{name}]: {resources.requests[name]} is below the containers' {total}"
            )


def check_limit(spec: PodSpec, limit: LimitRangeItem, limit_range: str) -> None:
    """Check a pod against one entry of a LimitRange."""
    if limit.type == "Container":
        subjects = [
            (f"{field}.resources", amounts(container.resources.requests), amounts(container.resources.limits))
            for field, container in _containers_of(spec)
        ]
    elif limit.type == "Pod":
        own = spec.resources or Resources()
        requests = peak_requests(spec) | amounts(own.requests)
        caps = peak_limits(spec) | amounts(own.limits)
        subjects = [("containers", requests, caps)]
    else:
        return
    for field, requests, caps in subjects:
        rule = f"{field}: LimitRange {limit_range} wants, for each {limit.type.lower()},"
        for name, least in amounts(limit.min).items():
            if name not in requests or min(requests[name], caps.get(name, least)) < least:
                raise InvalidObject(f"{rule} a {name} request of at least {limit.min[name]}")
        for name, most in amounts(limit.max).items():
            if name not in caps or max(caps[name], requests.get(name, 0)) > most:
                raise InvalidObject(f"{rule} a {name} limit of at most {limit.max[name]}")
        for name, ratio in limit.max_limit_request_ratio.items():
            if not caps.get(name) or caps[name] * 1000 > ratio.milli * requests.get(name, 0):
                raise InvalidObject(f"{rule} a {name} limit of at most {ratio} times the request")
