"""StatefulSets: a pod for each ordinal, with its volume claims. Mirrors `pkg/controller/statefulset`."""

from collections.abc import Iterator, Sequence

from kubestow.api import kinds
from kubestow.api.pod import PersistentVolumeClaimSource, Pod, PodTemplate, Volume
from kubestow.api.rollout import Rollout, pods_in
from kubestow.api.storage import PersistentVolumeClaim, PersistentVolumeClaimTemplate
from kubestow.api.workloads import Replicated
from kubestow.manifests.controllers.context import ControllerContext, InvalidWorkload
from kubestow.manifests.controllers.owners import active, as_owner
from kubestow.manifests.controllers.replicated import ReplicatedAdapter
from kubestow.manifests.controllers.revisions import REVISION, newest, template_hash
from kubestow.manifests.controllers.strategy import on_delete


class StatefulSetAdapter(ReplicatedAdapter):
    kind = kinds.STATEFUL_SET

    def reconcile(self, context: ControllerContext, workload: Replicated) -> Iterator[Pod]:
        kind, spec = self.kind, workload.spec
        owner = context.register(kind, workload.metadata, workload.selector)
        running = active(context.owners.pods(as_owner(kind, workload)))
        current, old = context.split(kind, workload, running, blocked_by=on_delete(spec.update_strategy))
        context.warn_of_surplus(kind, workload, len(running) - spec.replicas)
        newest_pod = newest(current)
        revision = (newest_pod and newest_pod.labels.get(REVISION)) or f"{workload.name}-{template_hash(spec.template)}"
        template = context.template(kind, workload, spec.template, owner, {REVISION: revision})
        context.count(spec.replicas - len(current))
        outdated, missing, pairs = {pod.key for pod in old}, [], []
        stored, partition = context.store.all(kinds.POD), spec.update_strategy.rolling_update.partition
        for ordinal in spec.indexes:
            existing = stored.get(f"{workload.namespace}/{workload.name}-{ordinal}")
            if not existing or existing.finished or (existing.terminating and not existing.spec.node_name):
                missing.append(_pod_with_ordinal(context, workload, template, ordinal))
            elif existing.key in outdated and spec.indexes.index(ordinal) >= partition:
                pairs.append((existing, _pod_with_ordinal(context, workload, template, ordinal)))
        if pairs:
            context.cluster.rollouts.append(
                _rollout(workload, current + missing, pairs, _max_unavailable(context, workload))
            )
            waits = spec.pod_management_policy == "OrderedReady" and spec.update_strategy.type != "Recreate"
            if waits and not all(pod.ready for pod in old):
                message = "its rollout waits until the pods that are not ready recover or are deleted by hand"
                context.warn(kind, workload, message)
        elif old and partition:
            message = "its template has changed, but its partition is above all its pods, so the change is not tried"
            context.warn(kind, workload, message)
        return iter(missing)


def _pod_with_ordinal(context: ControllerContext, workload: Replicated, template: PodTemplate, ordinal: int) -> Pod:
    name = f"{workload.name}-{ordinal}"
    labels = {"statefulset.kubernetes.io/pod-name": name, "apps.kubernetes.io/pod-index": str(ordinal)}
    pod = context.pod(kinds.STATEFUL_SET, template, name, labels)
    return with_claims(context, pod, workload.spec.volume_claim_templates, workload.selector.match_labels)


def with_claims(
    context: ControllerContext, pod: Pod, templates: Sequence[PersistentVolumeClaimTemplate], selected: dict[str, str]
) -> Pod:
    if not templates:
        return pod
    volumes = {}
    for template in templates:
        volume = template.metadata.name
        labels = template.metadata.labels | selected
        meta = template.metadata.replace(name=f"{volume}-{pod.name}", namespace=pod.namespace, labels=labels)
        claim = PersistentVolumeClaim(meta, template.spec)
        context.cluster.volume_claims.setdefault(claim.key, claim)
        volumes[volume] = Volume(volume, PersistentVolumeClaimSource(claim.name))
    others = (volume for volume in pod.spec.volumes if volume.name not in volumes)
    return pod.replace(spec=pod.spec.replace(volumes=(*volumes.values(), *others)))


def _max_unavailable(context: ControllerContext, workload: Replicated) -> int:
    """The controller rounds a percentage down, though the API reference says up."""
    given = workload.spec.update_strategy.rolling_update.max_unavailable
    if given is None or not context.cluster.features["MaxUnavailableStatefulSet"]:
        return 1
    if not pods_in(given, 100, up=True):
        raise InvalidWorkload("spec.updateStrategy.rollingUpdate.maxUnavailable: may not be 0")
    return max(1, pods_in(given, workload.spec.replicas, up=False))


def _rollout(workload: Replicated, current: list[Pod], pairs: list[tuple[Pod, Pod]], max_unavailable: int) -> Rollout:
    """From the highest ordinal down. Under OrderedReady, pods that are deleted together return from the lowest up."""
    spec = workload.spec
    recreate = spec.update_strategy.type == "Recreate"
    ordered = max_unavailable > 1 and spec.pod_management_policy == "OrderedReady"
    batch = len(pairs) if recreate else max_unavailable if ordered else 1
    pairs = [pair for end in range(len(pairs), 0, -batch) for pair in pairs[max(0, end - batch) : end]]
    return Rollout(
        kind="StatefulSet",
        key=workload.key,
        old=tuple(old for old, _ in pairs),
        new=tuple(new for _, new in pairs),
        current=tuple(current),
        replicas=spec.replicas,
        max_surge=0,
        max_unavailable=spec.replicas if recreate else max_unavailable,
        recreate=recreate,
        ordered=ordered,
    )
