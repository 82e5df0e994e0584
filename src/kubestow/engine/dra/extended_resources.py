"""Extended resources that DRA serves (KEP-5004): the claim that the scheduler makes for them, and how many are free.

Mirrors extendeddynamicresources.go in kube-scheduler's DynamicResources plugin.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from kubestow.api.dra import (
    CLASS_RESOURCE_PREFIX,
    EXTENDED_RESOURCE_CLAIM,
    DeviceClaim,
    DeviceClass,
    DeviceRequest,
    DeviceSubRequest,
    ResourceClaim,
    ResourceClaimSpec,
    ResourceSlice,
)
from kubestow.api.kinds import DEVICE_CLASS, RESOURCE_SLICE
from kubestow.api.meta import ObjectMeta
from kubestow.api.pod import Pod, PodSpec
from kubestow.engine.arrays import Integers
from kubestow.engine.dra.allocated import held_by
from kubestow.engine.dra.cel.errors import SelectorError
from kubestow.engine.dra.pools import DeviceId, pool_id
from kubestow.engine.dra.selectors import reaches, selects
from kubestow.engine.snapshot import NodeInfo, PodInfo, Snapshot, Tracker, claims
from kubestow.engine.snapshot.usage import Usage


def classes_by_resource(classes: Iterable[DeviceClass]) -> dict[str, DeviceClass]:
    """Of two classes for one resource the newer wins, and then the first by name."""

    def age(device_class: DeviceClass) -> tuple[float, str]:
        created = device_class.metadata.creation_timestamp
        return -created.timestamp() if created else -float("inf"), device_class.name

    found: dict[str, DeviceClass] = {}
    for each in sorted(classes, key=age):
        for name in filter(None, (each.spec.extended_resource_name, CLASS_RESOURCE_PREFIX + each.name)):
            found.setdefault(name, each)
    return found


class RequestMapping(NamedTuple):
    """A request whose devices a container gets."""

    container: str
    resource: str
    request: str


def extended_resource_claim(pod: Pod, classes: Mapping[str, str], gates: Mapping[str, bool]) -> ResourceClaim:
    """`classes` names the class of each resource that DRA serves on the pod's node."""
    requests = [
        DeviceRequest(name, DeviceSubRequest(class_name, count=count))
        for resource, class_name in classes.items()
        for name, count in _requests(pod.spec, resource, gates)[0].items()
    ]
    metadata = ObjectMeta(
        name=claims.extended_resource_claim_name(pod),
        namespace=pod.namespace,
        annotations={EXTENDED_RESOURCE_CLAIM: "true"},
        owner_references=(claims.as_owner(pod),),
    )
    return ResourceClaim(metadata, ResourceClaimSpec(DeviceClaim(tuple(sorted(requests, key=lambda each: each.name)))))


def request_mappings(spec: PodSpec, claim: ResourceClaim, gates: Mapping[str, bool]) -> Iterator[RequestMapping]:
    """For a claim that `extended_resource_claim` has made."""
    names = {each.name for each in claim.spec.devices.requests}
    for resource in sorted(
        {name for each in spec.init_containers + spec.containers for name in each.resources.requests}
    ):
        yield from (each for each in _requests(spec, resource, gates)[1] if each.request in names)


def _requests(spec: PodSpec, resource: str, gates: Mapping[str, bool]) -> tuple[dict[str, int], list[RequestMapping]]:
    """The count of each request by its name, and which containers use which.

    An init container borrows the devices of the containers that start after it. What the init containers need beyond
    those is one request, which they share.
    """
    counts: dict[str, int] = {}
    mappings: list[RequestMapping] = []
    beyond: list[tuple[int, str, str]] = []
    for index, container in reversed(list(enumerate(spec.init_containers + spec.containers))):
        requests = container.resources.requests
        if not requests.get(resource):
            continue
        name, count = f"container-{index}-request-{sorted(requests).index(resource)}", requests[resource].value
        if index >= len(spec.init_containers) or container.is_sidecar or not gates["dra_reuses_init_container_devices"]:
            counts = {name: count} | counts
            mappings.insert(0, RequestMapping(container.name, resource, name))
            continue
        for later, lent in counts.items():
            if count > 0:
                mappings.append(RequestMapping(container.name, resource, later))
                count -= lent
        if count > 0:
            beyond.insert(0, (count, name, container.name))
    if beyond:
        count, name, _ = max(beyond, key=lambda each: each[0])
        counts[name] = count
        mappings += [RequestMapping(container_name, resource, name) for _, _, container_name in beyond]
    return counts, mappings


class Supply(NamedTuple):
    """By row: the devices of a class that a node reaches, whatever their taints, counters and pools' state."""

    total: Integers
    free: Integers


class ExtendedResources(Tracker):
    """The arrays of a Supply follow the claims."""

    kinds = (DEVICE_CLASS, RESOURCE_SLICE)

    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__(snapshot)
        self.classes = classes_by_resource(snapshot.cluster.device_classes.values())
        self._holders = Counter[DeviceId]()
        self._supplies: dict[str, Supply] = {}
        self._counted_in: defaultdict[DeviceId, list[tuple[Integers, int]]] = defaultdict(list)

    def on_node(self, row: int, node: NodeInfo, sign: int) -> None:
        self._supplies.clear()
        self._counted_in.clear()

    def on_claim(self, claim: ResourceClaim, sign: int) -> None:
        for held in held_by(claim):
            device = held.driver, held.pool, held.device
            self._holders[device] += sign
            if self._holders[device] == (sign > 0):
                for free, row in self._counted_in.get(device, ()):
                    free[row] -= sign

    def supply(self, resource: str) -> Supply:
        """It has only the nodes where no device plugin provides the resource."""
        if resource not in self._supplies:
            snapshot = self.snapshot
            supply = self._supplies[resource] = Supply(*np.zeros((2, snapshot.size), np.int64))
            for row in np.flatnonzero(snapshot.alive & (snapshot.tracker(Usage).allocatable[resource] == 0)).tolist():
                node = snapshot.at(row)
                for device in _of_class(self.classes[resource], (*node.slices, *snapshot.shared_slices), node):
                    supply.total[row] += 1
                    supply.free[row] += not self._holders[device]
                    self._counted_in[device].append((supply.free, row))
        return self._supplies[resource]


def _of_class(device_class: DeviceClass, slices: Iterable[ResourceSlice], node: NodeInfo) -> list[DeviceId]:
    try:
        return [
            (*pool_id(each), device.name)
            for each in slices
            if each.spec.per_device_node_selection or reaches(each.spec, node.node)
            for device in each.spec.devices
            if (not each.spec.per_device_node_selection or reaches(device, node.node))
            and all(selects(one.cel.expression, each.spec.driver, device) for one in device_class.spec.selectors)
        ]
    except SelectorError:
        return []


def served_resources(snapshot: Snapshot, gates: Mapping[str, bool]) -> Mapping[str, DeviceClass]:
    """The resources that DRA serves on each node whose allocatable has none of them."""
    if not (snapshot.cluster.device_classes and gates["DRAExtendedResource"]):
        return {}
    return snapshot.tracker(ExtendedResources).classes


def requested_classes(pod: PodInfo, served: Mapping[str, DeviceClass]) -> dict[str, str]:
    """The name of the class for each served resource that the pod requests."""
    return {name: served[name].name for name, amount in pod.resources.requests.items() if amount and name in served}


def free_amounts(resource: str, snapshot: Snapshot, gates: Mapping[str, bool]) -> Integers:
    """By row, of any resource. Where DRA serves it, this is an estimate, and only the allocator can tell."""
    usage = snapshot.tracker(Usage)
    if resource not in served_resources(snapshot, gates):
        return usage.free[resource]
    by_dra = snapshot.tracker(ExtendedResources).supply(resource).free
    return np.where(usage.allocatable[resource] > 0, usage.free[resource], by_dra)
