"""Waits until drivers have prepared the devices of a pod's claims that have binding conditions."""

import asyncio
import time
from collections.abc import Sequence

from kubestow.api import kinds
from kubestow.api.dra import ResourceClaim
from kubestow.api.pod import Pod
from kubestow.engine.dra.binding_conditions import failed_conditions, unmet_conditions
from kubestow.engine.framework.interface import PluginSettings, Unschedulable
from kubestow.engine.plugins.dynamic_resources import DynamicResources, DynamicResourcesArgs
from kubestow.scheduler.live_cluster import LiveCluster

_POLL_SECONDS = 0.1


async def wait_for_devices(cluster: LiveCluster, pod: Pod, claims: Sequence[ResourceClaim]) -> None:
    """`claims` are as they were written. Raises Unschedulable."""
    began, timeout = time.time(), _timeout(cluster, pod)
    for claim in claims:
        allocated = claim.status.allocation and claim.status.allocation.allocation_timestamp
        deadline = (allocated.timestamp() if allocated else began) + timeout
        while unmet := _unmet(cluster, claim):
            if not cluster.cache.assumed_pod(pod.metadata.uid):
                raise Unschedulable("the pod has gone")
            if time.time() > deadline:
                raise Unschedulable(f"device binding timeout: claim {claim.name} still lacks {', '.join(unmet)}")
            await asyncio.sleep(_POLL_SECONDS)


def _unmet(cluster: LiveCluster, written: ResourceClaim) -> list[str]:
    """The watch may not show the write yet."""
    seen = cluster.informers.objects(kinds.RESOURCE_CLAIM).get(written.key)
    newer = seen and int(seen.metadata.resource_version) > int(written.metadata.resource_version)
    claim = seen if seen and newer else written
    if claim.metadata.uid != written.metadata.uid or not claim.status.allocation:
        raise Unschedulable(f"resourceclaim {claim.key} has been deallocated")
    if failed := failed_conditions(claim):
        raise Unschedulable(f"device binding failed: claim {claim.name} has {', '.join(failed)}")
    return unmet_conditions(claim)


def _timeout(cluster: LiveCluster, pod: Pod) -> float:
    """The profile's `bindingTimeout`, in seconds."""
    profiles = (each for each in cluster.handle.config.profiles if each.scheduler_name == pod.spec.scheduler_name)
    args = (each.args for profile in profiles for each in profile.plugin_config if each.name == DynamicResources.name)
    return DynamicResourcesArgs.of(PluginSettings(next(args, {}))).binding_seconds
