"""Posts an assumed pod's Binding."""

import logging

from kubestow.api.pod import Pod
from kubestow.kube.backoff import Backoff
from kubestow.kube.errors import ApiError, Conflict, KubeError, NotFound
from kubestow.kube.resources import PODS
from kubestow.scheduler import metrics
from kubestow.scheduler.live_cluster import LiveCluster

log = logging.getLogger(__name__)

BIND_ATTEMPTS = 6
# The server works on a write for up to 34 s, even if the client has hung up.
DOUBT_SECONDS = 40
CONFIRM_SECONDS = 600


async def bind(cluster: LiveCluster, pod: Pod, node: str) -> None:
    """Post the Binding of an assumed pod, or raise KubeError.

    The pod is forgotten only if it surely is not bound. Otherwise it stays assumed until the watch tells.
    """
    uid = pod.metadata.uid
    # With the UID, the server binds this very pod, and only if it is not bound yet.
    metadata: dict[str, object] = {"name": pod.name, "uid": uid}
    # It copies a Binding's annotations to the pod in the same write, so no pod is ever bound without them.
    if (assumed := cluster.cache.assumed_pod(uid)) and (
        added := assumed.metadata.annotations.items() - pod.metadata.annotations.items()
    ):
        metadata["annotations"] = dict(added)
    body = {"metadata": metadata, "target": {"kind": "Node", "name": node}}
    backoff, attempts = Backoff(0.5, 4), 0
    cluster.rejections.note_bind(uid)
    while True:
        attempts += 1
        try:
            if not cluster.is_leader():
                raise KubeError("the lease has run out")
            await cluster.client.post(PODS, pod.name, body, namespace=pod.namespace, subresource="binding")
            break
        except KubeError as error:
            settled = isinstance(error, Conflict | NotFound)
            if attempts == 1 and not settled and isinstance(error, ApiError) and error.status < 500:
                await cluster.forget(uid)
            elif not settled and attempts < BIND_ATTEMPTS:
                await backoff.sleep()
                if cluster.cache.assumed_pod(uid):
                    continue
            if (stored := cluster.stored(pod.key, uid)) and stored.spec.node_name == node:
                break
            cluster.cache.expire_in(uid, DOUBT_SECONDS)
            metrics.BINDS.labels("failed").inc()
            raise
    cluster.cache.expire_in(uid, CONFIRM_SECONDS)
    metrics.BINDS.labels("bound").inc()
    log.debug("Bound", extra={"pod": pod.key, "node": node})
