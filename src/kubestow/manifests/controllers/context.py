"""What all controllers do alike: making and naming pods, and finding the ones that a changed template outdates."""

from collections.abc import Iterator
from itertools import count, islice

from kubestow.api import kinds
from kubestow.api.cluster import Cluster
from kubestow.api.daemons import DaemonSet
from kubestow.api.kinds import BY_NAME
from kubestow.api.meta import Object, ObjectMeta, OwnerReference
from kubestow.api.pod import Pod, PodTemplate
from kubestow.api.policy import Controller
from kubestow.api.selectors import LabelSelector
from kubestow.api.workloads import Replicated
from kubestow.manifests.apiserver.admission import Admission
from kubestow.manifests.apiserver.store import Store
from kubestow.manifests.controllers.owners import Owners
from kubestow.manifests.controllers.revisions import Revisions
from kubestow.manifests.read import limits
from kubestow.manifests.warnings import Warnings


class InvalidWorkload(Exception):
    """A fault outside the pod template."""


class ControllerContext:
    def __init__(self, store: Store, cluster: Cluster, admission: Admission, notes: Warnings) -> None:
        self.store = store
        self.cluster = cluster
        self.admission = admission
        self.owners = Owners(store)
        self._notes = notes
        self._pods = store.all(kinds.POD)
        self._stateful_sets = store.all(kinds.STATEFUL_SET)
        self._revisions = Revisions(store, self.owners, admission)
        self._named: set[str] = set()
        self._made = 0

    def register(self, kind: str, meta: ObjectMeta, selector: LabelSelector | None) -> OwnerReference:
        controller = Controller(meta, kind, selector)
        self.cluster.controllers[controller.key] = controller
        return reference(kind, meta)

    def template(
        self, kind: str, workload: Object, template: PodTemplate, owner: OwnerReference, labels: dict[str, str]
    ) -> PodTemplate:
        meta = ObjectMeta(
            workload.name,
            namespace=workload.namespace,
            labels=template.metadata.labels | labels,
            annotations=template.metadata.annotations,
            owner_references=(owner,),
        )
        if not workload.metadata.uid:
            self.admission.admit(template.spec, meta, kind)
        return PodTemplate(meta, template.spec)

    def replicas(self, kind: str, workload: Object, template: PodTemplate, missing: int) -> Iterator[Pod]:
        self.count(missing)
        for name in islice(self.free_names(workload.namespace, workload.name), max(0, missing)):
            yield self.pod(kind, template, name, {})

    def pod(self, kind: str, template: PodTemplate, name: str, labels: dict[str, str]) -> Pod:
        meta = template.metadata.replace(labels=template.metadata.labels | labels) if labels else template.metadata
        return Pod(meta.replace(name=name), self.admission.admit(template.spec, meta, kind))

    def free_names(self, namespace: str, stem: str, *, bare: bool = False) -> Iterator[str]:
        """`stem-0`, `stem-1` and so on, without the names that other pods have or StatefulSets will need."""
        for number in count(-1 if bare else 0):
            name = stem if number < 0 else f"{stem}-{number}"
            key = f"{namespace}/{name}"
            if key not in self._pods and key not in self._named and not self._is_reserved(key):
                self._named.add(key)
                yield name

    def _is_reserved(self, key: str) -> bool:
        prefix, _, ordinal = key.rpartition("-")
        stateful_set = self._stateful_sets.get(prefix)
        return bool(stateful_set and is_index(ordinal) and int(ordinal) in stateful_set.spec.indexes)

    def count(self, pods: int) -> None:
        self._made += max(0, pods)
        if self._made > limits.MADE_PODS:
            raise InvalidWorkload(
                f"the workloads ask for {self._made:,} new pods, beyond the limit of {limits.MADE_PODS:,}"
            )

    def split(
        self, kind: str, workload: Replicated | DaemonSet, running: list[Pod], held: str
    ) -> tuple[list[Pod], list[Pod]]:
        """The pods of the present template, and those to be replaced unless something has `held` the rollout."""
        current, old = self._revisions.split(kind, workload, running)
        if old and held:
            message = f"its template has changed, but it is {held}, so the change is not tried"
            self.note(kind, workload, message)
        return current, [] if held else old

    def note_unrolled(self, kind: str, workload: Object, template: PodTemplate, running: list[Pod]) -> None:
        if running and not workload.metadata.uid:
            wanted = self.admission.of_template(kind, workload, template)
            if not all(self._revisions.asks_the_same(pod, wanted) for pod in running):
                message = "asks for other resources than its running pods; this kind has no rollout, so they stay"
                self.note(kind, workload, message)

    def note_surplus(self, kind: str, workload: Object, surplus: int) -> None:
        if surplus > 0 and not workload.metadata.uid:
            message = "has more pods than replicas; scaling down is not simulated, so they stay"
            self.note(kind, workload, message)

    def note(self, kind: str, workload: Object, message: str) -> None:
        self._notes.add(message, f"{kind} {workload.key}")


def reference(kind: str, meta: ObjectMeta) -> OwnerReference:
    return OwnerReference(kind, meta.name, BY_NAME[kind].api_version, meta.uid, controller=True)


def is_index(text: str) -> bool:
    return text.isdecimal() and len(text) <= 10
