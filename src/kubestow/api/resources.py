"""Resource names, and a pod's requests. Amounts are integers: millicores for CPU, else whole units."""

from collections.abc import Callable, Mapping

from kubestow.api.pod import Container, Pod, PodSpec
from kubestow.api.quantity import Quantity, quantity
from kubestow.api.versions import features_of

CPU = "cpu"
MEMORY = "memory"
STORAGE = "ephemeral-storage"
PODS = "pods"

MOST = 1 << 56
"""The most that a node may have of anything. The engine multiplies amounts by scores of up to 100 in 64 bits."""

Amounts = dict[str, int]

RESIZE_FEATURES = ("InPlacePodVerticalScaling", "InPlacePodLevelResourcesVerticalScaling", "resize_compares_pod_totals")
"""The features that `pod_requests` depends on."""


def is_huge_pages(name: str) -> bool:
    return name.startswith("hugepages-")


def is_extended(name: str) -> bool:
    """Whether a device plugin or an operator, not Kubernetes itself, provides the resource."""
    return "/" in name and "kubernetes.io/" not in name and not name.startswith("requests.")


def is_pod_level(name: str) -> bool:
    """Whether `spec.resources` may set the resource."""
    return name in (CPU, MEMORY) or is_huge_pages(name)


def amount_of(name: str, written: Quantity) -> int:
    return written.milli if name == CPU else written.value


def amounts(resources: Mapping[str, Quantity]) -> Amounts:
    return {name: amount_of(name, written) for name, written in resources.items()}


def quantities(totals: Amounts) -> dict[str, Quantity]:
    return {name: quantity(f"{amount}m" if name == CPU else amount) for name, amount in totals.items()}


def format_amount(name: str, amount: int) -> str:
    """An amount as people write it in a manifest. Bytes are rounded to two decimals, but never to a whole number."""
    if amount == MOST + 1:
        return f"over {format_amount(name, MOST)}"
    if name == CPU:
        return f"{amount}m" if amount % 1000 else str(amount // 1000)
    if name in (MEMORY, STORAGE, "storage") or is_huge_pages(name):
        for suffix, power in (("Ti", 40), ("Gi", 30), ("Mi", 20), ("Ki", 10)):
            number = f"{amount / (1 << power):.2f}".rstrip("0").rstrip(".")
            if abs(amount) >= 1 << power and ("." in number or not amount % (1 << power)):
                return number + suffix
    return str(amount)


def peak(spec: PodSpec, asks: Callable[[Container], Amounts]) -> Amounts:
    """The most that the containers need at one time. Init containers run in turn, beside the sidecars before them."""
    if not spec.init_containers and len(spec.containers) == 1:
        return asks(spec.containers[0])
    running: Amounts = {}
    highest: Amounts = {}
    for container in spec.init_containers:
        together = added(running, asks(container))
        highest = larger(highest, together)
        if container.is_sidecar:
            running = together
    for container in spec.containers:
        running = added(running, asks(container))
    return larger(highest, running)


def peak_requests(spec: PodSpec) -> Amounts:
    return peak(spec, lambda container: amounts(container.resources.requests))


def peak_limits(spec: PodSpec) -> Amounts:
    return peak(spec, lambda container: amounts(container.resources.limits))


def added(one: Amounts, other: Amounts) -> Amounts:
    return one | {name: one.get(name, 0) + amount for name, amount in other.items()}


def larger(one: Amounts, other: Amounts) -> Amounts:
    return one | {name: max(one.get(name, 0), amount) for name, amount in other.items()}


def pod_requests(
    pod: Pod, *, defaults: Amounts | None = None, pod_level: bool = True, features: Mapping[str, bool] | None = None
) -> Amounts:
    """A pod's requests, as the scheduler counts them. `defaults` stand in for requests that a container leaves out.

    `features` are those of `api.versions`, and matter only during a resize.
    """
    spec, status, features = pod.spec, pod.status, features or features_of(None)
    defaults = defaults or {}
    if not (has_resource_status(pod) and features["InPlacePodVerticalScaling"]):
        total = peak(spec, lambda container: defaults | amounts(container.resources.requests))
    elif features["resize_compares_pod_totals"]:
        total = _largest_total(pod, defaults, features)
    else:
        total = _total_of_largest(pod, defaults)
    if pod_level and spec.resources:
        own = amounts(spec.resources.requests)
        if own and status.resources and features["InPlacePodLevelResourcesVerticalScaling"]:
            held = _during_resize(pod, own, amounts(status.resources.requests), amounts(status.allocated_resources))
            own = held if features["resize_compares_pod_totals"] else {name: held.get(name, 0) for name in own}
        total |= {name: amount for name, amount in own.items() if is_pod_level(name)}
    if spec.overhead:
        total = added(total, amounts(spec.overhead))
    if total and max(total.values()) > MOST:  # still more than any node has, but within 64 bits
        return {name: min(amount, MOST + 1) for name, amount in total.items()}
    return total


def has_resource_status(pod: Pod) -> bool:
    """Whether the kubelet reports what it has given the pod, which a resize can make differ from the spec."""
    status = pod.status
    statuses = status.container_statuses + status.init_container_statuses
    return bool(status.resources or (statuses and any(each.resources or each.allocated_resources for each in statuses)))


def is_resize_infeasible(pod: Pod) -> bool:
    return any(each.type == "PodResizePending" and each.reason == "Infeasible" for each in pod.status.conditions)


def _during_resize(pod: Pod, wanted: Amounts, actual: Amounts, allocated: Amounts) -> Amounts:
    held = larger(actual, allocated)
    return held if is_resize_infeasible(pod) else larger(wanted, held)


def _total_of_largest(pod: Pod, defaults: Amounts) -> Amounts:
    given = {each.name: each for each in pod.status.container_statuses + pod.status.init_container_statuses}

    def asks(container: Container) -> Amounts:
        requests, status = amounts(container.resources.requests), given.get(container.name)
        if status and status.resources and (container.is_sidecar or container in pod.spec.containers):
            actual, allocated = amounts(status.resources.requests), amounts(status.allocated_resources)
            requests = _during_resize(pod, requests, actual, allocated)
        return defaults | requests

    return peak(pod.spec, asks)


def _largest_total(pod: Pod, defaults: Amounts, features: Mapping[str, bool]) -> Amounts:
    """A resize that moves resources from one container to another takes no more room."""
    status = pod.status

    def total(reported: Mapping[str, Mapping[str, Quantity]]) -> Amounts:
        return peak(pod.spec, lambda each: defaults | amounts(reported.get(each.name) or each.resources.requests))

    whole = status.resources and status.resources.requests
    if whole and status.allocated_resources and features["InPlacePodLevelResourcesVerticalScaling"]:
        return _during_resize(pod, total({}), amounts(whole), amounts(status.allocated_resources))
    statuses = status.container_statuses + status.init_container_statuses
    allocated = {each.name: each.allocated_resources for each in statuses}
    actual = {each.name: each.resources.requests for each in statuses if each.resources and each.resources.requests}
    return _during_resize(pod, total({}), total(allocated | actual), total(allocated))


def is_guaranteed(spec: PodSpec) -> bool:
    """Whether the pod's QoS class is Guaranteed."""
    if spec.resources and (spec.resources.requests or spec.resources.limits):
        every = [spec.resources]
    else:
        every = [container.resources for container in spec.init_containers + spec.containers]
    return all(
        (limit := resources.limits.get(name)) and resources.requests.get(name) == limit
        for resources in every
        for name in (CPU, MEMORY)
    )
