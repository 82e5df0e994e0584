"""Deletes a running pod, with the condition that tells its controller that the pod itself did not fail."""

import logging

from kubestow.api.pod import Pod
from kubestow.kube.errors import KubeError, NotFound
from kubestow.kube.events import timestamp
from kubestow.kube.resources import PODS
from kubestow.scheduler.live_cluster import LiveCluster

log = logging.getLogger(__name__)


async def delete_pod(cluster: LiveCluster, pod: Pod, reason: str, message: str) -> bool:
    """Returns whether the pod is terminating or gone now."""
    if not cluster.is_leader():
        return False
    client, uid = cluster.client, pod.metadata.uid
    condition = {"type": "DisruptionTarget", "status": "True", "reason": reason, "message": message}
    body = {"metadata": {"uid": uid}, "status": {"conditions": [condition | {"lastTransitionTime": timestamp()}]}}
    try:
        await client.patch(PODS, pod.name, body, namespace=pod.namespace, subresource="status", type="strategic")
        await client.delete(PODS, pod.name, namespace=pod.namespace, uid=uid)
    except NotFound:
        pass
    except KubeError as error:
        log.warning("Cannot delete a pod", extra={"pod": pod.key, "reason": reason, "error": str(error)})
        return False
    return True
