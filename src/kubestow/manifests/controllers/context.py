"""What all controllers share: creating and naming pods, and finding those of an outdated template."""

from collections.abc import Iterable, Iterator
from itertools import count, islice

from kubestow.api import kinds
from kubestow.api.cluster import Cluster
from kubestow.api.daemons import DaemonSet
from kubestow.api.ignored import Ignored
from kubestow.api.kind import Kind
from kubestow.api.meta import Object, ObjectMeta, OwnerReference
from kubestow.api.pod import Pod, PodTemplate
from kubestow.api.policy import Controller
from kubestow.api.selectors import LabelSelector
from kubestow.api.workloads import Replicated
from kubestow.manifests.apiserver.admission import Admission
from kubestow.manifests.apiserver.store import Store
from kubestow.manifests.controllers.owners import Owner, Owners, active, as_owner
from kubestow.manifests.controllers.queue_names import queue_name
from kubestow.manifests.controllers.revisions import Revisions
from kubestow.manifests.read import limits
from kubestow.manifests.warnings import Warnings


class InvalidWorkload(Exception):
    """An invalid field outside the pod template. The message begins with the field."""


class ControllerContext:
    def __init__(
        self,
        store: Store,
        cluster: Cluster,
        admission: Admission,
        warnings: Warnings,
        workload_kinds: Iterable[Kind[Object]],
        *,
        at_max_replicas: bool = False,
    ) -> None:
        self.at_max_replicas = at_max_replicas
        self.store = store
        self.cluster = cluster
        self.admission = admission
        self.owners = Owners(store, workload_kinds)
        self._warnings = warnings
        self._pods = store.all(kinds.POD)
        self._stateful_sets = store.all(kinds.STATEFUL_SET)
        self._revisions = Revisions(store, self.owners, admission)
        self._named: set[str] = set()
        self._made = 0
        self.created: dict[Owner, list[Pod]] = {}
        """The missing pods of the workloads that have been expanded so far."""

    def pods_under(self, kind: Kind[Object], workload: Object) -> list[Pod]:
        """The active and the missing pods of a workload and of all that it owns."""
        family = self.owners.with_dependents(as_owner(kind, workload))
        return [pod for each in family for pod in (*active(self.owners.pods(each)), *self.created.get(each, ()))]

    def adopt(self, kind: Kind[Object], workload: Object, pods: Iterable[Pod]) -> None:
        for pod in pods:
            if top := self.owners.adopt(as_owner(kind, workload), pod):
                self.cluster.workload_owners["/".join(top)] = reference(kind, workload.metadata)

    def stays_suspended(self, kind: Kind[Object], workload: Object) -> bool:
        """Whether a workload that is written as suspended makes no pods. If so, a manifest is named as not judged."""
        if queue_name(self.store, self.owners, kind, workload):  # Kueue resumes it
            return False
        if not workload.metadata.uid:
            self.warn(kind, workload, "suspended, so it makes no pods")
            self.ignore(kind, "suspended", makes_pods=False)
        return True

    def register(self, kind: Kind[Object], meta: ObjectMeta, selector: LabelSelector | None) -> OwnerReference:
        controller = Controller(meta, kind.qualified_name, selector)
        self.cluster.controllers[controller.key] = controller
        return reference(kind, meta)

    def template(
        self, kind: Kind[Object], workload: Object, template: PodTemplate, owner: OwnerReference, labels: dict[str, str]
    ) -> PodTemplate:
        meta = ObjectMeta(
            workload.name,
            namespace=workload.namespace,
            labels=template.metadata.labels | labels,
            annotations=template.metadata.annotations,
            owner_references=(owner,),
        )
        if not workload.metadata.uid:
            self.admission.admit(template.spec, meta, kind.name)
        return PodTemplate(meta, template.spec)

    def replicas(
        self, kind: Kind[Object], workload: Object, template: PodTemplate, missing: int, prefix: str = ""
    ) -> Iterator[Pod]:
        self.count(missing)
        for name in islice(self.free_names(workload.namespace, prefix or workload.name), max(0, missing)):
            yield self.pod(kind, template, name, {})

    def pod(self, kind: Kind[Object], template: PodTemplate, name: str, labels: dict[str, str]) -> Pod:
        meta = template.metadata.replace(labels=template.metadata.labels | labels) if labels else template.metadata
        return Pod(meta.replace(name=name), self.admission.admit(template.spec, meta, kind.name))

    def free_names(self, namespace: str, prefix: str, *, bare: bool = False) -> Iterator[str]:
        """`prefix-0`, `prefix-1` and so on, without the names that other pods have or StatefulSets will need."""
        for number in count(-1 if bare else 0):
            name = prefix if number < 0 else f"{prefix}-{number}"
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
        self, kind: Kind[Object], workload: Replicated | DaemonSet, running: list[Pod], blocked_by: str
    ) -> tuple[list[Pod], list[Pod]]:
        """The pods of the present template, and those to be replaced unless the rollout is `blocked_by` something."""
        current, old = self._revisions.split(kind, workload, running)
        if old and blocked_by:
            message = f"its template has changed, but it is {blocked_by}, so the change is not tried"
            self.warn(kind, workload, message)
        return current, [] if blocked_by else old

    def warn_of_outdated_pods(
        self, kind: Kind[Object], workload: Object, template: PodTemplate, running: list[Pod]
    ) -> None:
        if running and not workload.metadata.uid and self.has_other_requests(kind, workload, template, running):
            message = "asks for other resources than its running pods; this kind has no rollout, so they stay"
            self.warn(kind, workload, message)

    def has_other_requests(
        self, kind: Kind[Object], workload: Object, template: PodTemplate, running: list[Pod]
    ) -> bool:
        wanted = self.admission.of_template(kind.name, workload, template)
        specs = map(self.admission.stored, running)
        distinct = {
            (id(spec.containers), id(spec.init_containers), id(spec.resources)): pod
            for spec, pod in zip(specs, running, strict=True)
        }
        return not all(self._revisions.has_same_requests(pod, wanted) for pod in distinct.values())

    def warn_of_surplus(self, kind: Kind[Object], workload: Object, surplus: int) -> None:
        if surplus > 0 and not workload.metadata.uid:
            message = "has more pods than replicas; scaling down is not simulated, so they stay"
            self.warn(kind, workload, message)

    def warn(self, kind: Kind[Object], workload: Object, message: str, *, mistake: bool = False) -> None:
        self._warnings.add(message, f"{kind.name} {workload.key}", mistake=mistake)

    def ignore(self, kind: Kind[Object], reason: str, *, makes_pods: bool) -> None:
        """Name a workload in the answer as not judged."""
        self._warnings.ignore(Ignored(kind.api_version, kind.name, 1, makes_pods, reason, blocking=makes_pods))


def reference(kind: Kind[Object], meta: ObjectMeta) -> OwnerReference:
    return OwnerReference(kind.name, meta.name, kind.api_version, meta.uid, controller=True)


def is_index(text: str) -> bool:
    return text.isdecimal() and len(text) <= 10
