"""Whether a manifest changes a workload's pod template."""

from zlib import crc32

from kubestow.api.daemons import DaemonSet
from kubestow.api.kind import Kind
from kubestow.api.kinds import DEPLOYMENT
from kubestow.api.meta import Object, signature
from kubestow.api.pod import Container, EmptyDir, Pod, PodSpec, PodTemplate
from kubestow.api.resources import pod_requests
from kubestow.api.workloads import Replicated
from kubestow.manifests.annotations import kept
from kubestow.manifests.apiserver.admission import Admission
from kubestow.manifests.apiserver.store import Store
from kubestow.manifests.controllers.owners import TEMPLATE_HASH, Owners, owner_of

REVISION = "controller-revision-hash"


class Revisions:
    def __init__(self, store: Store, owners: Owners, admission: Admission) -> None:
        self._store = store
        self._owners = owners
        self._admission = admission

    def split(
        self, kind: Kind[Object], workload: Replicated | DaemonSet, running: list[Pod]
    ) -> tuple[list[Pod], list[Pod]]:
        """The pods that have the workload's template, and those that a manifest would replace."""
        if workload.metadata.uid or not running:
            return running, []
        template, before = workload.spec.template, self._store.replaced(kind, workload.key)
        wanted = self._admission.of_template(kind.name, workload, template)
        verdicts: dict[int, bool] = {}

        def is_current(pod: Pod) -> bool:
            # Webhooks and resizing change pods, so compare the template that the pod was created from.
            owner = owner_of(pod.metadata)
            source = (self._owners.replica_set(owner) if owner and kind is DEPLOYMENT else None) or before
            if not isinstance(source, Replicated | DaemonSet):
                return template.metadata.labels.items() <= pod.labels.items() and self._resembles(pod, wanted)
            if id(source) not in verdicts:
                verdicts[id(source)] = same_template(source.spec.template, template)
            latest = source.status.update_revision if isinstance(source, Replicated) else ""
            return verdicts[id(source)] and (not latest or pod.labels.get(REVISION, latest) == latest)

        sides: tuple[list[Pod], list[Pod]] = [], []
        for pod in running:
            sides[not is_current(pod)].append(pod)
        return sides

    def has_same_requests(self, pod: Pod, wanted: PodSpec) -> bool:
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
            and self.has_same_requests(pod, wanted)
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
    return spec, kept(template.metadata.annotations), template.metadata.labels | {TEMPLATE_HASH: ""}


def template_hash(template: PodTemplate) -> str:
    return f"{crc32(signature(template)):08x}"


def newest(pods: list[Pod]) -> Pod | None:
    return max(pods, key=lambda pod: str(pod.metadata.creation_timestamp or ""), default=None)
