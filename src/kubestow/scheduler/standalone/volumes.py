"""Starts the binding or provisioning of a pod's volumes, and waits for the volume controller to finish it."""

import asyncio
import time
from collections.abc import Callable, Sequence

from kubestow.api import kinds
from kubestow.api.pod import Pod
from kubestow.api.storage import PersistentVolume, PersistentVolumeClaim
from kubestow.engine.framework.interface import Unschedulable
from kubestow.engine.plugins.volumes.binding import SELECTED_NODE, is_bound
from kubestow.engine.plugins.volumes.static import is_reserved_for
from kubestow.scheduler.live_cluster import LiveCluster

BIND_SECONDS = 600
_POLL_SECONDS = 0.1


async def bind_volumes(cluster: LiveCluster, pod: Pod, node: str, claims: Sequence[PersistentVolumeClaim]) -> None:
    """`claims` are as the engine left them. Raises Unschedulable or KubeError."""
    deadline = time.monotonic() + BIND_SECONDS
    for claim, is_off in [(claim, await _start(cluster, claim, node)) for claim in claims]:
        while not (volume := _bound_volume(cluster, claim)):
            if not cluster.cache.assumed_pod(pod.metadata.uid):
                raise Unschedulable("the pod has gone")
            if is_off():
                raise Unschedulable(f"the volume for claim {claim.name} was not bound or provisioned")
            if time.monotonic() > deadline:
                raise Unschedulable(f"claim {claim.name} was not bound within {BIND_SECONDS} s")
            await asyncio.sleep(_POLL_SECONDS)
        required, stored = volume.spec.node_affinity.required, cluster.informers.objects(kinds.NODE).get(node)
        if not stored or (required and not required.matches(node, stored.labels)):
            raise Unschedulable(f"the volume of claim {claim.name} cannot be reached from {node}")


def _stored(cluster: LiveCluster, claim: PersistentVolumeClaim) -> PersistentVolumeClaim:
    stored = cluster.informers.objects(kinds.PERSISTENT_VOLUME_CLAIM).get(claim.key)
    if not stored or stored.metadata.uid != claim.metadata.uid:
        raise Unschedulable(f"claim {claim.name} has been deleted")
    return stored


def _bound_volume(cluster: LiveCluster, claim: PersistentVolumeClaim) -> PersistentVolume | None:
    stored = _stored(cluster, claim)
    volumes = cluster.informers.objects(kinds.PERSISTENT_VOLUME)
    return volumes.get(stored.spec.volume_name) if is_bound(stored) else None


async def _start(cluster: LiveCluster, claim: PersistentVolumeClaim, node: str) -> Callable[[], bool]:
    """Returns a test of whether it has been called off. Each write is guarded, so any later version has seen it."""
    if _stored(cluster, claim).spec.volume_name:
        return lambda: False
    return await (_take_volume(cluster, claim) if claim.spec.volume_name else _select_node(cluster, claim, node))


async def _take_volume(cluster: LiveCluster, claim: PersistentVolumeClaim) -> Callable[[], bool]:
    volumes, name = cluster.informers.objects(kinds.PERSISTENT_VOLUME), claim.spec.volume_name
    before = volumes.get(name)
    if not before or (before.spec.claim_ref and not is_reserved_for(before, claim)):
        raise Unschedulable(f"volume {name} is no longer free")
    reference = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "uid": claim.metadata.uid}
    annotations = {} if before.spec.claim_ref else {"pv.kubernetes.io/bound-by-controller": "yes"}
    body = {
        "metadata": {"resourceVersion": before.metadata.resource_version, "annotations": annotations},
        "spec": {"claimRef": reference | {"namespace": claim.namespace, "name": claim.name}},
    }
    await cluster.client.patch(cluster.informers.resource(kinds.PERSISTENT_VOLUME), name, body)
    return lambda: (now := volumes.get(name)) is not before and not (now and is_reserved_for(now, claim))


async def _select_node(cluster: LiveCluster, claim: PersistentVolumeClaim, node: str) -> Callable[[], bool]:
    """A provisioner that gives up removes the annotation."""
    before = _stored(cluster, claim)
    if before.metadata.annotations.get(SELECTED_NODE, node) != node:
        raise Unschedulable(f"claim {claim.name} is being provisioned for another node")
    body = {"metadata": {"resourceVersion": before.metadata.resource_version, "annotations": {SELECTED_NODE: node}}}
    await cluster.client.patch(
        cluster.informers.resource(kinds.PERSISTENT_VOLUME_CLAIM), claim.name, body, namespace=claim.namespace
    )

    def is_off() -> bool:
        now = _stored(cluster, claim)
        return now is not before and not now.spec.volume_name and now.metadata.annotations.get(SELECTED_NODE) != node

    return is_off
