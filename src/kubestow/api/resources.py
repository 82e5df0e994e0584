"""Resource names, and a pod's requests. Amounts are integers: millicores for CPU, else whole units."""

from collections.abc import Callable, Mapping

from kubestow.api.pod import Container, ContainerStatus, Pod, PodSpec
from kubestow.api.quantity import Quantity, quantity

CPU = "cpu"
MEMORY = "memory"
STORAGE = "ephemeral-storage"
PODS = "pods"

Amounts = dict[str, int]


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


def pod_requests(pod: Pod, *, defaults: Amounts | None = None, pod_level: bool = True) -> Amounts:
    """A pod's requests, as the scheduler counts them. `defaults` stand in for requests that a container leaves out."""
    spec, status = pod.spec, pod.status
    given = {s.name: s for s in status.container_statuses + status.init_container_statuses if s.resources}

    def asks(container: Container) -> Amounts:
        requests = amounts(container.resources.requests)
        if container.name in given and (container.is_sidecar or container in spec.containers):
            requests = _during_resize(pod, requests, given[container.name])
        return defaults | requests if defaults else requests

    total = peak(spec, asks)
    if pod_level and spec.resources:
        total |= {name: amount for name, amount in amounts(spec.resources.requests).items() if is_pod_level(name)}
    return added(total, amounts(spec.overhead)) if spec.overhead else total


def _during_resize(pod: Pod, wanted: Amounts, status: ContainerStatus) -> Amounts:
    held = larger(amounts(status.resources.requests if status.resources else {}), amounts(status.allocated_resources))
    infeasible = any(c.type == "PodResizePending" and c.reason == "Infeasible" for c in pod.status.conditions)
    return held if infeasible else larger(wanted, held)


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
