"""DaemonSets: a pod for each eligible node. Mirrors `pkg/controller/daemon`."""

from collections.abc import Iterator

from kubestow.api.daemons import DaemonSet
from kubestow.api.kinds import DAEMON_SET
from kubestow.api.pod import Pod
from kubestow.api.pod_set import MAIN, PodSet
from kubestow.api.rollout import IntOrPercent, Rollout, pods_in
from kubestow.manifests.controllers.adapter import WorkloadAdapter
from kubestow.manifests.controllers.context import ControllerContext, reference
from kubestow.manifests.controllers.owners import active, as_owner
from kubestow.manifests.controllers.revisions import REVISION, newest, template_hash
from kubestow.manifests.controllers.strategy import on_delete, rolling_update_limits


class DaemonSetAdapter(WorkloadAdapter[DaemonSet]):
    kind = DAEMON_SET
    replaces_pods = False

    def pod_sets(self, workload: DaemonSet) -> list[PodSet]:
        """The count is for one node."""
        return [PodSet(MAIN, workload.spec.template, 1)]

    def missing_pods(self, context: ControllerContext, workload: DaemonSet) -> Iterator[Pod]:
        return _daemon_set_pods(context, workload)


def _daemon_set_pods(context: ControllerContext, daemon_set: DaemonSet) -> Iterator[Pod]:
    template, strategy = daemon_set.spec.template, daemon_set.spec.update_strategy
    limits = rolling_update_limits(strategy, "updateStrategy", 0, 1)
    pods = context.owners.pods(as_owner(DAEMON_SET, daemon_set))
    current, old = context.split(DAEMON_SET, daemon_set, active(pods), on_delete(strategy))
    newest_pod = newest(current)
    labels = {REVISION: template_hash(template), "pod-template-generation": "1"}
    labels |= {key: newest_pod.labels[key] for key in labels if newest_pod and key in newest_pod.labels}
    template = context.template(DAEMON_SET, daemon_set, template, reference(DAEMON_SET, daemon_set.metadata), labels)
    template = template.replace(spec=context.admission.of_template(DAEMON_SET.name, daemon_set, template))
    daemon_set = daemon_set.replace(spec=daemon_set.spec.replace(template=template))
    if not daemon_set.metadata.deletion_timestamp:
        context.cluster.daemon_sets[daemon_set.key] = daemon_set
    served = {_node_of(pod) for pod in pods if not pod.finished and (pod.spec.node_name or not pod.terminating)}
    missing = [
        pod for name in context.cluster.nodes if name not in served and (pod := _daemon(context, daemon_set, name))
    ]
    if old:
        pairs = [(pod, _daemon(context, daemon_set, _node_of(pod))) for pod in old]
        context.cluster.rollouts.append(_rollout(daemon_set, limits, current + missing, pairs))
    return iter(missing)


def _daemon(context: ControllerContext, daemon_set: DaemonSet, node: str) -> Pod | None:
    if node not in context.cluster.nodes or not (pod := daemon_set.pod_for(context.cluster.nodes[node])):
        return None
    context.count(1)
    name = next(context.free_names(pod.namespace, pod.name, bare=True))
    return pod.replace(metadata=pod.metadata.replace(name=name))


def _rollout(
    workload: DaemonSet,
    limits: tuple[IntOrPercent, IntOrPercent],
    current: list[Pod],
    pairs: list[tuple[Pod, Pod | None]],
) -> Rollout:
    """An old pod without a successor is on a node that the new template does not select."""
    pairs = sorted(pairs, key=lambda pair: (pair[1] is None, pair[0].ready))
    new = tuple(new for _, new in pairs if new)
    replicas = len(current) + len(new)
    surge, unavailable = (pods_in(each, replicas, up=True) for each in limits)
    return Rollout(
        kind="DaemonSet",
        key=workload.key,
        old=tuple(old for old, _ in pairs),
        new=new,
        current=tuple(current),
        replicas=replicas,
        max_surge=surge,
        max_unavailable=0 if surge else unavailable,
    )


def _node_of(daemon: Pod) -> str:
    """The node that a DaemonSet's pod is on, or is meant for."""
    required = daemon.spec.affinity.node_affinity.required
    terms = required.node_selector_terms if required else ()
    return daemon.spec.node_name or next((name for t in terms for f in t.match_fields for name in f.values), "")
