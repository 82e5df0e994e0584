"""Writes what the engine decided about a pod's ResourceClaims."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet
from google.protobuf.wrappers_pb2 import BytesValue

from kubestow.api import kinds
from kubestow.api.conversion import JsonObject
from kubestow.api.dra import AllocationResult, ResourceClaim, ResourceClaimStatus
from kubestow.api.meta import convert, to_builtins
from kubestow.api.pod import Pod
from kubestow.engine.dra.extended_resources import request_mappings
from kubestow.engine.dra.requests import alternatives
from kubestow.engine.framework.interface import Unschedulable
from kubestow.engine.snapshot.claims import is_extended_resource_claim
from kubestow.kube.backoff import Backoff
from kubestow.kube.errors import Conflict, Invalid, KubeError, NotFound
from kubestow.kube.events import timestamp
from kubestow.kube.resources import PODS
from kubestow.scheduler.live_cluster import LiveCluster

T = TypeVar("T")

FINALIZER = "resource.kubernetes.io/delete-protection"
ATTEMPTS = 8
_DEALLOCATED = {"allocation": None, "reservedFor": None, "devices": None}


async def reserve_claim(cluster: LiveCluster, claim: ResourceClaim, pod: Pod) -> ResourceClaim:
    """Allocate the claim if it is ours to allocate, and add the pod to its consumers. Raises if it has changed.

    Returns the claim as it is stored.
    """
    if not is_extended_resource_claim(claim, pod):
        return await _retrying(lambda: _reserve(cluster, claim, pod))
    created = await _create(cluster, claim)
    written = await _retrying(lambda: _reserve(cluster, created, pod))
    mappings = [
        {"containerName": container, "resourceName": resource, "requestName": request}
        for container, resource, request in request_mappings(pod.spec, claim, cluster.handle.gates)
    ]
    status = {"extendedResourceClaimStatus": {"resourceClaimName": claim.name, "requestMappings": mappings}}
    body = {"metadata": {"uid": pod.metadata.uid}, "status": status}
    await cluster.client.patch(PODS, pod.name, body, namespace=pod.namespace, subresource="status")
    return written


async def release_claim(cluster: LiveCluster, claim: ResourceClaim, pod: Pod) -> None:
    """Undo `reserve_claim`, as far as it got, for a pod that is surely not bound."""
    with suppress(NotFound):
        if is_extended_resource_claim(claim, pod):
            await _delete(cluster, claim)
        else:
            await _retrying(lambda: _unreserve(cluster, claim, pod))


async def deallocate(cluster: LiveCluster, claim: ResourceClaim, pod: Pod) -> None:
    """Raises Conflict unless the claim is still as it was seen. The pod's claim for extended resources is deleted."""
    if is_extended_resource_claim(claim, pod):
        await _delete(cluster, claim, claim.metadata.resource_version)
    else:
        await _patch_status(cluster, claim, _DEALLOCATED)


async def _retrying(write: Callable[[], Awaitable[T]]) -> T:
    backoff = Backoff(0.02, 1)
    for _ in range(ATTEMPTS - 1):
        try:
            return await write()
        except Conflict:  # the pods of a shared claim all write at once
            await backoff.sleep()
    return await write()


async def _create(cluster: LiveCluster, claim: ResourceClaim) -> ResourceClaim:
    """Returns the claim with its UID."""
    resource = cluster.informers.resource(kinds.RESOURCE_CLAIM)
    body = {"metadata": to_builtins(claim.metadata) | {"finalizers": [FINALIZER]}, "spec": to_builtins(claim.spec)}
    if not cluster.is_leader():
        raise KubeError("the lease has run out")
    stored = await cluster.client.create(resource, body, namespace=claim.namespace)
    return claim.replace(metadata=claim.metadata.replace(uid=stored["metadata"]["uid"]))


async def _delete(cluster: LiveCluster, claim: ResourceClaim, version: str | None = None) -> None:
    client, resource = cluster.client, cluster.informers.resource(kinds.RESOURCE_CLAIM)
    metadata = {"finalizers": None} | ({"resourceVersion": version} if version else {})
    stored = await client.patch(resource, claim.name, {"metadata": metadata}, namespace=claim.namespace)
    await client.delete(resource, claim.name, namespace=claim.namespace, uid=stored["metadata"]["uid"])


async def _unreserve(cluster: LiveCluster, claim: ResourceClaim, pod: Pod) -> None:
    resource = cluster.informers.resource(kinds.RESOURCE_CLAIM)
    stored = await cluster.client.get(resource, claim.name, namespace=claim.namespace)
    consumers = stored.get("status", {}).get("reservedFor", [])
    if len(others := [each for each in consumers if each["uid"] != pod.metadata.uid]) < len(consumers):
        seen = claim.replace(metadata=claim.metadata.replace(resource_version=stored["metadata"]["resourceVersion"]))
        await _patch_status(cluster, seen, {"reservedFor": others} if others else _DEALLOCATED)


async def _patch_status(cluster: LiveCluster, claim: ResourceClaim, status: JsonObject) -> None:
    body = {"metadata": {"resourceVersion": claim.metadata.resource_version}, "status": status}
    resource = cluster.informers.resource(kinds.RESOURCE_CLAIM)
    await cluster.client.patch(resource, claim.name, body, namespace=claim.namespace, subresource="status")


async def _reserve(cluster: LiveCluster, claim: ResourceClaim, pod: Pod) -> ResourceClaim:
    client, resource, wanted = cluster.client, cluster.informers.resource(kinds.RESOURCE_CLAIM), claim.status.allocation
    stored = await client.get(resource, claim.name, namespace=claim.namespace)
    meta, status = stored["metadata"], stored.get("status") or {}
    if not wanted or meta["uid"] != claim.metadata.uid or meta.get("deletionTimestamp"):
        raise Unschedulable(f"resourceclaim {claim.key} has been deleted")
    if "allocation" in status:
        if _device_ids(convert(status["allocation"], AllocationResult)) != _device_ids(wanted):
            raise Unschedulable(f"resourceclaim {claim.key} has been allocated otherwise")
    elif not (cluster.cache.is_claim_assumed(claim.key) and cluster.is_leader()):
        raise Unschedulable(f"resourceclaim {claim.key} has been deallocated")
    else:
        status["allocation"] = await _in_full(cluster, claim, wanted, stored["spec"])
        if FINALIZER not in meta.get("finalizers", ()):
            stored = await _protect(cluster, claim, stored)
    if all(each["uid"] != pod.metadata.uid for each in status.setdefault("reservedFor", [])):
        status["reservedFor"].append({"resource": "pods", "name": pod.name, "uid": pod.metadata.uid})
    body = stored | {"status": status}
    stored = await client.replace(resource, claim.name, body, namespace=claim.namespace, subresource="status")
    metadata = claim.metadata.replace(resource_version=stored["metadata"]["resourceVersion"])
    return claim.replace(metadata=metadata, status=convert(stored["status"], ResourceClaimStatus))


async def _protect(cluster: LiveCluster, claim: ResourceClaim, stored: JsonObject) -> JsonObject:
    client, resource, meta = cluster.client, cluster.informers.resource(kinds.RESOURCE_CLAIM), stored["metadata"]
    changed = {"resourceVersion": meta["resourceVersion"], "finalizers": [*meta.get("finalizers", ()), FINALIZER]}
    with suppress(Invalid):
        patched: JsonObject = await client.patch(resource, claim.name, {"metadata": changed}, namespace=claim.namespace)
        return patched
    # The spec is immutable down to the spaces in its opaque parameters, which no JSON request keeps.
    path = resource.path(claim.name, claim.namespace)
    await client.protobuf("PUT", path, _with_finalizer(await client.protobuf("GET", path)))
    raise Conflict(409, "Conflict", f"resourceclaim {claim.key} must be read again")


def _with_finalizer(wire: bytes) -> bytes:
    """After four magic bytes comes an envelope, whose field 2 is the object. Two messages side by side are merged."""
    envelope = UnknownFieldSet(Empty.FromString(wire[4:]))
    claim = next(envelope[n].data for n in range(len(envelope)) if envelope[n].field_number == 2)
    addition = b"" if FINALIZER.encode() in claim else _field(1, _field(14, FINALIZER.encode()))  # metadata.finalizers
    return wire + _field(2, claim + addition)


def _field(number: int, content: bytes) -> bytes:
    """A BytesValue is this very encoding for field 1."""
    return bytes([number << 3 | 2]) + BytesValue(value=content).SerializeToString()[1:]


def _device_ids(allocation: AllocationResult) -> set[tuple[str, str, str]]:
    return {(each.driver, each.pool, each.device) for each in allocation.devices.results}


async def _in_full(
    cluster: LiveCluster, claim: ResourceClaim, allocation: AllocationResult, stored_spec: JsonObject
) -> JsonObject:
    """With what the engine does not read, but drivers do: the classes' and the claim's configuration."""
    subrequests = {
        name: subrequest for request in claim.spec.devices.requests for name, subrequest in alternatives(request)
    }
    served = list(dict.fromkeys(each.request for each in allocation.devices.results))
    config = []
    for name in served:
        device_class = await cluster.client.get(
            cluster.informers.resource(kinds.DEVICE_CLASS), subrequests[name].device_class_name
        )
        config += [
            each | {"source": "FromClass", "requests": [name]} for each in device_class["spec"].get("config", ())
        ]
    names = {*served, *(name.partition("/")[0] for name in served)}
    for each in stored_spec.get("devices", {}).get("config", ()):
        if not each.get("requests") or names.intersection(each["requests"]):
            config.append(each | {"source": "FromClaim"})
    written: JsonObject = to_builtins(allocation)
    devices = written.setdefault("devices", {})
    for result in devices.get("results", ()):
        if tolerations := _tolerations(stored_spec, result["request"]):
            result["tolerations"] = tolerations
    if any(each.binding_conditions for each in allocation.devices.results):
        written["allocationTimestamp"] = timestamp()
    if config:
        devices["config"] = config
    return written


def _tolerations(stored_spec: JsonObject, name: str) -> list[JsonObject] | None:
    parent, _, child = name.partition("/")
    request = next(each for each in stored_spec["devices"]["requests"] if each["name"] == parent)
    subrequest = next(each for each in request["firstAvailable"] if each["name"] == child) if child else request
    tolerations: list[JsonObject] | None = subrequest.get("exactly", subrequest).get("tolerations")
    return tolerations
