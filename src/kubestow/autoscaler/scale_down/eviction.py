"""Draining a node through the Eviction API, as in Cluster Autoscaler's core/scaledown/actuation/drain.go.

The node's pods are read from the API server, not from the cache.
"""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta

from kubestow.api.node import Node
from kubestow.api.pod import Pod
from kubestow.api.pod_traits import AUTOSCALER, is_daemon, is_mirror
from kubestow.autoscaler import cluster_autoscaler_metrics, metrics
from kubestow.autoscaler.clocks import Stopwatch
from kubestow.autoscaler.context import AutoscalingContext, Halt
from kubestow.kube.client import decoder
from kubestow.kube.errors import Conflict, KubeError, NotFound, TooManyRequests
from kubestow.kube.resources import PODS
from kubestow.manifests.decode.interning import without_last_applied

_SLACK = timedelta(seconds=30)
_POLL_SECONDS = 1
# The client waits and tries again by itself when a PodDisruptionBudget forbids it, without calling `guard`.
_CALL_SECONDS = 5


async def evict(context: AutoscalingContext, pod: Pod, why: str) -> None:
    """Raises TooManyRequests while a disruption budget forbids it."""
    grace = min(pod.spec.termination_grace_period_seconds, context.settings.max_grace_seconds)
    body = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": pod.name, "namespace": pod.namespace},
        "deleteOptions": {"gracePeriodSeconds": grace, "preconditions": {"uid": pod.metadata.uid}},
    }
    context.guard()
    try:
        async with asyncio.timeout(_CALL_SECONDS):
            await context.client.post(PODS, pod.name, body, namespace=pod.namespace, subresource="eviction")
    except (NotFound, Conflict):
        return  # it is gone, or has been replaced
    except TimeoutError:
        raise TooManyRequests(429, "TooManyRequests", "the eviction has not been granted") from None
    metrics.EVICTIONS.inc()
    cluster_autoscaler_metrics.EVICTED_PODS.labels("succeeded").inc()
    context.event(pod, "ScaleDown", why)


async def _pods_on(context: AutoscalingContext, node: Node) -> list[Pod]:
    pods = await context.client.list(PODS, decoder(Pod), fields=f"spec.nodeName={node.name}")
    return [pod for pod in pods if not pod.finished and not is_mirror(pod)]


async def remaining_pods(context: AutoscalingContext, node: Node) -> list[Pod]:
    """The pods that block the deletion. One on a dead node never ends, so it counts only for its grace period."""
    latest = context.clock.now() - _SLACK
    pods = await _pods_on(context, node)
    return [pod for pod in pods if not is_daemon(pod) and (pod.metadata.deletion_timestamp or latest) >= latest]


async def drain(context: AutoscalingContext, node: Node, approved: Mapping[str, Pod]) -> None:
    """Evict the pods that the engine has approved, by UID, and wait for them to end. Raises Halt or KubeError.

    A budget may let them go only one after another, so the time limits run from the last eviction.
    """
    settings, watch, occupied, rejection, before = context.settings, Stopwatch(context.clock), False, "", 0
    while pods := await remaining_pods(context, node):
        occupied = True
        running = [pod for pod in pods if not pod.terminating]
        if len(running) < before:
            watch = Stopwatch(context.clock)
        before = len(running)
        for pod in running:
            known = approved.get(pod.metadata.uid)
            if not known or known.metadata.annotations != without_last_applied(pod.metadata).annotations:
                raise Halt(f"pod {pod.key} has arrived or changed since the check")
        if watch.elapsed > settings.max_eviction_time + timedelta(seconds=settings.max_grace_seconds) + 2 * _SLACK:
            raise Halt(f"pod {pods[0].key} has not ended")
        if running and rejection and watch.elapsed > settings.max_eviction_time:
            raise Halt(rejection)
        for pod in running:
            try:
                await evict(context, pod, "deleting pod for node scale down")
            except TooManyRequests as error:
                rejection = f"pod {pod.key} cannot be evicted: {error}"
        await asyncio.sleep(_POLL_SECONDS)
    await _evict_daemon_set_pods(context, node, occupied)


async def _evict_daemon_set_pods(context: AutoscalingContext, node: Node, occupied: bool) -> None:
    """Best effort, after the pods that rely on them have gone. Their end is not waited for."""
    for pod in await _pods_on(context, node):
        setting = pod.metadata.annotations.get(f"{AUTOSCALER}enable-ds-eviction")
        if is_daemon(pod) and not pod.terminating and (setting == "true" or (occupied and setting != "false")):
            with suppress(KubeError):
                await evict(context, pod, "deleting pod for node scale down")
