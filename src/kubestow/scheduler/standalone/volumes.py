"""Starts the binding or provisioning of a pod's volumes, and waits for the volume controller to finish it."""

import asyncio
import time
from collections.abc import Callable, Sequence

from kubestow.api.node import Node
from kubestow.api.pod import Pod
from kubestow.api.storage import PersistentVolume, PersistentVolumeClaim
from kubestow.engine.framework.interface import Unschedulable
from kubestow.engine.plugins.volumes.binding import SELECTED_NODE, is_bound
from kubestow.engine.plugins.volumes.supply import is_reserved_for
from kubestow.scheduler.binder import Binder

BIND_SECONDS = 600
_LOOK_SECONDS = 0.1


async def bind_volumes(core: Binder, pod: Pod, node: str, claims: Sequence[PersistentVolumeClaim]) -> None:
    """`claims` are as the engine left them. Raises Unschedulable or KubeError."""
    deadline = time.monotonic() + BIND_SECONDS
    for claim, is_off in [(claim, await _start(core, claim, node)) for claim in claims]:
        while not (volume := _bound_volume(core, claim)):
            if not core.topology_cache.lookup(pod.metadata.uid):
                raise Unschedulable("the pod has gone")
            if is_off():
                raise Unschedulable(f"the volume for claim {claim.name} was not bound or provisioned")
            if time.monotonic() > deadline:
                raise Unschedulable(f"claim {claim.name} was not bound within {BIND_SECONDS} s")
            await asyncio.sleep(_LOOK_SECONDS)
        required, stored = volume.spec.node_affinity.required, core.cache.objects("Node", Node).get(node)
        if not stored or (required and not required.matches(node, stored.labels)):
            raise Unschedulable(f"the volume of claim {claim.name} cannot be reached from {node}")


def _stored(core: Binder, claim: PersistentVolumeClaim) -> PersistentVolumeClaim:
    stored = core.cache.objects("PersistentVolumeClaim", PersistentVolumeClaim).get(claim.key)
    if not stored or stored.metadata.uid != claim.metadata.uid:
        raise Unschedulable(f"claim {claim.name} has been deleted")
    return stored


def _bound_volume(core: Binder, claim: PersistentVolumeClaim) -> PersistentVolume | None:
    stored = _stored(core, claim)
    volumes = core.cache.objects("PersistentVolume", PersistentVolume)
    return volumes.get(stored.spec.volume_name) if is_bound(stored) else None


async def _start(core: Binder, claim: PersistentVolumeClaim, node: str) -> Callable[[], bool]:
    """Returns a test of whether it has been called off. Each write is guarded, so any later version has seen it."""
    if _stored(core, claim).spec.volume_name:
        return lambda: False
    return await (_take_volume(core, claim) if claim.spec.volume_name else _select_node(core, claim, node))


async def _take_volume(core: Binder, claim: PersistentVolumeClaim) -> Callable[[], bool]:
    volumes, name = core.cache.objects("PersistentVolume", PersistentVolume), claim.spec.volume_name
    before = volumes.get(name)
    if not before or (before.spec.claim_ref and not is_reserved_for(before, claim)):
        raise Unschedulable(f"volume {name} is no longer free")
    reference = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "uid": claim.metadata.uid}
    annotations = {} if before.spec.claim_ref else {"pv.kubernetes.io/bound-by-controller": "yes"}
    body = {
        "metadata": {"resourceVersion": before.metadata.resource_version, "annotations": annotations},
        "spec": {"claimRef": reference | {"namespace": claim.namespace, "name": claim.name}},
    }
    await core.client.patch(core.cache.resource("PersistentVolume"), name, body)
    return lambda: (now := volumes.get(name)) is not before and not (now and is_reserved_for(now, claim))


async def _select_node(core: Binder, claim: PersistentVolumeClaim, node: str) -> Callable[[], bool]:
    """A provisioner that gives up removes the annotation."""
    before = _stored(core, claim)
    if before.metadata.annotations.get(SELECTED_NODE, node) != node:
        raise Unschedulable(f"claim {claim.name} is being provisioned for another node")
    body = {"metadata": {"resourceVersion": before.metadata.resource_version, "annotations": {SELECTED_NODE: node}}}
    await core.client.patch(core.cache.resource("PersistentVolumeClaim"), claim.name, body, namespace=claim.namespace)

    def is_off() -> bool:
        now = _stored(core, claim)
        return now is not before and not now.spec.volume_name and now.metadata.annotations.get(SELECTED_NODE) != node

    return is_off
