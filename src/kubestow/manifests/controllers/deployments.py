"""Deployments, and the ReplicaSets and ReplicationControllers that stand alone.

Mirrors `pkg/controller/deployment` and `pkg/controller/replicaset`.
"""

from collections import Counter
from collections.abc import Iterator

from kubestow.api.kind import Kind
from kubestow.api.kinds import DEPLOYMENT, REPLICA_SET
from kubestow.api.meta import Object, ObjectMeta
from kubestow.api.pod import Pod
from kubestow.api.rollout import Rollout, pods_in
from kubestow.api.selectors import Requirement
from kubestow.api.workloads import Replicated
from kubestow.manifests.controllers.context import ControllerContext, reference
from kubestow.manifests.controllers.owners import TEMPLATE_HASH, active, as_owner
from kubestow.manifests.controllers.replicated import ReplicatedAdapter
from kubestow.manifests.controllers.revisions import newest, same_template, template_hash
from kubestow.manifests.controllers.strategy import rolling_update_limits

_REPLICA_SET_OWNERS = (DEPLOYMENT.name, "Rollout.argoproj.io")


class DeploymentAdapter(ReplicatedAdapter):
    kind = DEPLOYMENT
    replaces_pods = False  # its ReplicaSets do

    def reconcile(self, context: ControllerContext, workload: Replicated) -> Iterator[Pod]:
        return deployment_pods(context, workload, DEPLOYMENT, TEMPLATE_HASH)


def deployment_pods(
    context: ControllerContext, deployment: Replicated, kind: Kind[Object], hash_label: str
) -> Iterator[Pod]:
    """`kind` is Deployment, or another that keeps a ReplicaSet for each template and marks it with `hash_label`."""
    spec, namespace, me = deployment.spec, deployment.namespace, as_owner(kind, deployment)
    selector, (_, unavailable) = deployment.selector, _limits(deployment)
    sets = [each for each in context.owners.children(me) if each[0] == REPLICA_SET.name]
    # A bare pod is adopted only if it carries a ReplicaSet's hash.
    hashed = selector.replace(match_expressions=(*selector.match_expressions, Requirement(hash_label, "Exists")))
    running = [pod for each in sets for pod in context.owners.pods(each) if selector.matches(pod.labels)]
    running = active(running + context.owners.pods(me, hashed))
    current, old = context.split(kind, deployment, running, blocked_by="paused" if spec.paused else "")
    newest_pod = newest(current)
    known = (found for each in sets if (found := context.owners.replica_set(each)))
    same = [each for each in known if same_template(each.spec.template, spec.template)]
    same.sort(key=lambda each: -each.spec.replicas)
    if same:
        digest, name = same[0].spec.template.metadata.labels.get(hash_label), same[0].name
    elif newest_pod and (owner := newest_pod.metadata.controller):
        digest, name = newest_pod.labels.get(hash_label), owner.name
    else:
        digest = template_hash(spec.template)
        name = f"{deployment.name}-{digest}"
    labels = {hash_label: digest} if digest else {}
    replica_set = context.store.all(REPLICA_SET).get(f"{namespace}/{name}")
    meta = ObjectMeta(name, namespace=namespace, owner_references=(reference(kind, deployment.metadata),))
    selector = selector.replace(match_labels=selector.match_labels | labels)
    owner = context.register(REPLICA_SET, replica_set.metadata if replica_set else meta, selector)
    template = context.template(kind, deployment, spec.template, owner, labels)
    if old:
        new = list(context.replicas(kind, deployment, template, spec.replicas - len(current)))
        context.cluster.rollouts.append(_rollout(kind, deployment, current, old, new))
        return iter(())
    context.warn_of_surplus(kind, deployment, len(running) - spec.replicas)
    must_surge = spec.replicas and not unavailable and not spec.paused
    if current and must_surge and not deployment.metadata.uid:
        pod = context.pod(kind, template, f"{deployment.name}:surge", {})
        context.cluster.surges[f"{kind.name} {deployment.key}"] = pod
    return context.replicas(kind, deployment, template, spec.replicas - len(running))


class ReplicaSetAdapter(ReplicatedAdapter):
    def __init__(self, kind: Kind[Replicated]) -> None:
        self.kind = kind

    def reconcile(self, context: ControllerContext, workload: Replicated) -> Iterator[Pod]:
        kind, spec, me = self.kind, workload.spec, as_owner(self.kind, workload)
        parent = context.owners.parent(me)
        managed = (
            kind is REPLICA_SET and parent and parent[0] in _REPLICA_SET_OWNERS and context.owners.workload(parent)
        )
        if managed and f"{kind.name}/{workload.key}" in context.cluster.controllers:
            return iter(())
        owner = context.register(kind, workload.metadata, workload.selector)
        if managed or not spec.replicas:
            return iter(())
        running = active(context.owners.pods(me, workload.selector))
        context.warn_of_outdated_pods(kind, workload, spec.template, running)
        context.warn_of_surplus(kind, workload, len(running) - spec.replicas)
        template = context.template(kind, workload, spec.template, owner, {})
        return context.replicas(kind, workload, template, spec.replicas - len(running))


def _limits(deployment: Replicated) -> tuple[int, int]:
    """maxSurge and maxUnavailable, in pods."""
    replicas = deployment.spec.replicas
    if deployment.spec.strategy.type == "Recreate":
        return 0, replicas
    surge, unavailable = rolling_update_limits(deployment.spec.strategy, "strategy", "25%", "25%")
    max_surge, max_unavailable = (
        pods_in(surge, replicas, up=True),
        min(replicas, pods_in(unavailable, replicas, up=False)),
    )
    return max_surge, max_unavailable or int(not max_surge)


def _rollout(kind: Kind[Object], deployment: Replicated, current: list[Pod], old: list[Pod], new: list[Pod]) -> Rollout:
    surge, unavailable = _limits(deployment)
    return Rollout(
        kind=kind.name,
        key=deployment.key,
        old=_in_deletion_order(old),
        new=tuple(new),
        current=tuple(current),
        replicas=deployment.spec.replicas,
        max_surge=surge,
        max_unavailable=unavailable,
        recreate=deployment.spec.strategy.type == "Recreate",
    )


def _in_deletion_order(pods: list[Pod]) -> tuple[Pod, ...]:
    """As a ReplicaSet shrinks: pods without a node, then unready ones, those that share a node, and the newest."""

    def age(pod: Pod) -> float:
        created = pod.metadata.creation_timestamp
        return -created.timestamp() if created else 0

    on_node = Counter(pod.spec.node_name for pod in pods)
    ranked = []
    for pod in sorted(pods, key=lambda pod: (pod.ready, age(pod))):
        ranked.append(((bool(pod.spec.node_name), pod.ready, -on_node[pod.spec.node_name]), pod))
        on_node[pod.spec.node_name] -= 1
    return tuple(pod for _, pod in sorted(ranked, key=lambda each: each[0]))
