"""Whether a manifest changes a workload's pod template, and the rollout that follows if it does."""

from collections import Counter

from kubestow.api.daemons import DaemonSet
from kubestow.api.pod import Container, EmptyDir, Pod, PodSpec, PodTemplate
from kubestow.api.resources import pod_requests
from kubestow.api.rollout import Rollout, Share, Strategy
from kubestow.manifests.admission import Admission
from kubestow.manifests.annotations import needed
from kubestow.manifests.census import TEMPLATE_HASH, Census, owner_of
from kubestow.manifests.objects import Replicated
from kubestow.manifests.store import Store
from kubestow.manifests.validation import Refused

REVISION = "controller-revision-hash"


class BadStrategy(Refused):
    pass


class Revisions:
    def __init__(self, store: Store, census: Census, admission: Admission) -> None:
        self._store = store
        self._census = census
        self._admission = admission

    def split(self, kind: str, workload: Replicated | DaemonSet, running: list[Pod]) -> tuple[list[Pod], list[Pod]]:
        """The pods that have the workload's template, and those that a manifest would replace."""
        if workload.metadata.uid or not running:
            return running, []
        template, before = workload.spec.template, self._store.replaced(kind, workload.key)
        meta = template.metadata.replace(name=workload.name, namespace=workload.namespace)
        wanted = self._admission.admit(template.spec, meta, kind)
        verdicts: dict[int, bool] = {}

        def is_current(pod: Pod) -> bool:
            # Webhooks and resizing change pods, so the template that a pod was made from is the better witness.
            owner = owner_of(pod.metadata)
            maker = (self._census.replica_set(owner) if owner and kind == "Deployment" else None) or before
            if not isinstance(maker, Replicated | DaemonSet):
                return template.metadata.labels.items() <= pod.labels.items() and self._resembles(pod, wanted)
            if id(maker) not in verdicts:
                verdicts[id(maker)] = same_template(maker.spec.template, template)
            latest = maker.status.update_revision if isinstance(maker, Replicated) else ""
            return verdicts[id(maker)] and (not latest or pod.labels.get(REVISION, latest) == latest)

        sides: tuple[list[Pod], list[Pod]] = [], []
        for pod in running:
            sides[not is_current(pod)].append(pod)
        return sides

    def asks_the_same(self, pod: Pod, wanted: PodSpec) -> bool:
        """Containers that a webhook has injected into the running pod do not count."""
        running = self._admission.stored(pod)
        names = {container.name for container in wanted.containers + wanted.init_containers}
        if names & {container.name for container in running.containers}:
            running = running.replace(
                containers=tuple(each for each in running.containers if each.name in names),
                init_containers=tuple(each for each in running.init_containers if each.name in names),
            )
        one, other = (pod_requests(Pod(spec=spec.replace(overhead={}))) for spec in (running, wanted))
        return one == other

    def _resembles(self, pod: Pod, wanted: PodSpec) -> bool:
        images = {each.name: each.image for each in pod.spec.containers}
        return (
            all(images.get(each.name, each.image) == each.image for each in wanted.containers)
            and wanted.node_selector.items() <= pod.spec.node_selector.items()
            and wanted.resource_claims == pod.spec.resource_claims
            and self.asks_the_same(pod, wanted)
        )


def same_template(one: PodTemplate, other: PodTemplate) -> bool:
    """As far as kubestow reads them, and whether or not the API server has added its defaults."""
    return _comparable(one) == _comparable(other)


def _comparable(template: PodTemplate) -> tuple[object, ...]:
    def with_protocols(container: Container) -> Container:
        return container.replace(ports=tuple(port.replace(protocol=port.protocol or "TCP") for port in container.ports))

    spec = template.spec
    spec = spec.replace(
        containers=tuple(map(with_protocols, spec.containers)),
        init_containers=tuple(map(with_protocols, spec.init_containers)),
        volumes=tuple(each.replace(empty_dir=None) if each.empty_dir == EmptyDir() else each for each in spec.volumes),
    )
    return spec, needed(template.metadata.annotations), template.metadata.labels | {TEMPLATE_HASH: ""}


def needs_surge(deployment: Replicated) -> bool:
    """Whether its rollouts begin with one more pod than it has replicas."""
    spec = deployment.spec
    rolls = spec.replicas > 0 and not spec.paused and spec.strategy.type != "Recreate"
    return rolls and not _deployment_limits(deployment)[1]


def _deployment_limits(deployment: Replicated) -> tuple[int, int]:
    """maxSurge and maxUnavailable, in pods."""
    replicas = deployment.spec.replicas
    surge, unavailable = _shares(deployment.spec.strategy, "strategy", "25%", "25%")
    most, fewest = _pods(surge, replicas, up=True), min(replicas, _pods(unavailable, replicas, up=False))
    return most, fewest or int(not most)


def deployment_rollout(deployment: Replicated, current: list[Pod], old: list[Pod], new: list[Pod]) -> Rollout:
    recreate = deployment.spec.strategy.type == "Recreate"
    surge, unavailable = (0, deployment.spec.replicas) if recreate else _deployment_limits(deployment)
    return Rollout(
        kind="Deployment",
        key=deployment.key,
        old=_least_valuable_first(old),
        new=tuple(new),
        current=tuple(current),
        replicas=deployment.spec.replicas,
        max_surge=surge,
        max_unavailable=unavailable,
        recreate=recreate,
    )


def stateful_rollout(workload: Replicated, current: list[Pod], pairs: list[tuple[Pod, Pod]]) -> Rollout:
    """One pod at a time, from the highest ordinal down."""
    return Rollout(
        kind="StatefulSet",
        key=workload.key,
        old=tuple(old for old, _ in reversed(pairs)),
        new=tuple(new for _, new in reversed(pairs)),
        current=tuple(current),
        replicas=workload.spec.replicas,
        max_surge=0,
        max_unavailable=1,
    )


def daemon_rollout(workload: DaemonSet, current: list[Pod], pairs: list[tuple[Pod, Pod | None]]) -> Rollout:
    """An old pod without a successor is on a node that the new template does not select."""
    pairs = sorted(pairs, key=lambda pair: (pair[1] is None, pair[0].ready))
    new = tuple(new for _, new in pairs if new)
    replicas = len(current) + len(new)
    shares = _shares(workload.spec.update_strategy, "updateStrategy", 0, 1)
    surge, unavailable = (_pods(share, replicas, up=True) for share in shares)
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


def _shares(strategy: Strategy, field: str, surge: Share, unavailable: Share) -> tuple[Share, Share]:
    given = strategy.rolling_update
    surge = surge if given.max_surge is None else given.max_surge
    unavailable = unavailable if given.max_unavailable is None else given.max_unavailable
    if not _pods(surge, 100, up=True) and not _pods(unavailable, 100, up=True):
        raise BadStrategy(f"spec.{field}.rollingUpdate: maxSurge and maxUnavailable may not both be 0")
    return surge, unavailable


def _pods(share: Share, total: int, *, up: bool) -> int:
    return share if isinstance(share, int) else (int(share[:-1]) * total + 99 * up) // 100


def _least_valuable_first(pods: list[Pod]) -> tuple[Pod, ...]:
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
