"""Writes what the engine decided about a pod's ResourceClaims."""

from contextlib import suppress
from typing import Any

from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet
from google.protobuf.wrappers_pb2 import BytesValue

from kubestow.api import kinds
from kubestow.api.dra import AllocationResult, ResourceClaim
from kubestow.api.meta import convert, to_builtins
from kubestow.api.pod import Pod
from kubestow.engine.dra.requests import alternatives
from kubestow.engine.framework.interface import Unschedulable
from kubestow.kube.backoff import Backoff
from kubestow.kube.errors import Conflict, Invalid
from kubestow.scheduler.live_cluster import LiveCluster

Json = dict[str, Any]

FINALIZER = "resource.kubernetes.io/delete-protection"
ATTEMPTS = 8


async def reserve_claim(cluster: LiveCluster, claim: ResourceClaim, pod: Pod) -> None:
    """Allocate the claim if it is ours to allocate, and add the pod to its consumers. Raises if it has changed."""
    backoff = Backoff(0.02, 1)
    for _ in range(ATTEMPTS - 1):
        try:
            return await _reserve(cluster, claim, pod)
        except Conflict:  # the pods of a shared claim all write at once
            await backoff.sleep()
    return await _reserve(cluster, claim, pod)


async def deallocate(cluster: LiveCluster, claim: ResourceClaim) -> None:
    """Raises Conflict unless the claim is still as it was seen."""
    body = {
        "metadata": {"resourceVersion": claim.metadata.resource_version},
        "status": {"allocation": None, "reservedFor": None, "devices": None},
    }
    resource = cluster.informers.resource(kinds.RESOURCE_CLAIM)
    await cluster.client.patch(resource, claim.name, body, namespace=claim.namespace, subresource="status")


async def _reserve(cluster: LiveCluster, claim: ResourceClaim, pod: Pod) -> None:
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
    await client.replace(resource, claim.name, body, namespace=claim.namespace, subresource="status")


async def _protect(cluster: LiveCluster, claim: ResourceClaim, stored: Json) -> Json:
    client, resource, meta = cluster.client, cluster.informers.resource(kinds.RESOURCE_CLAIM), stored["metadata"]
    changed = {"resourceVersion": meta["resourceVersion"], "finalizers": [*meta.get("finalizers", ()), FINALIZER]}
    with suppress(Invalid):
        patched: Json = await client.patch(resource, claim.name, {"metadata": changed}, namespace=claim.namespace)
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


async def _in_full(cluster: LiveCluster, claim: ResourceClaim, allocation: AllocationResult, stored_spec: Json) -> Json:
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
    written: Json = to_builtins(allocation)
    devices = written.setdefault("devices", {})
    for result in devices.get("results", ()):
        if tolerations := _tolerations(stored_spec, result["request"]):
            result["tolerations"] = tolerations
    if config:
        devices["config"] = config
    return written


def _tolerations(stored_spec: Json, name: str) -> list[Json] | None:
    parent, _, child = name.partition("/")
    request = next(each for each in stored_spec["devices"]["requests"] if each["name"] == parent)
    subrequest = next(each for each in request["firstAvailable"] if each["name"] == child) if child else request
    tolerations: list[Json] | None = subrequest.get("exactly", subrequest).get("tolerations")
    return tolerations
