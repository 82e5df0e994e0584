"""What the controllers would make: each workload's missing pods, with their labels, owners and volume claims."""

from collections.abc import Iterable, Iterator
from itertools import count, islice
from zlib import crc32

from kubestow.api.cluster import Cluster
from kubestow.api.daemons import DaemonSet
from kubestow.api.meta import Object, ObjectMeta, OwnerReference, signature
from kubestow.api.pod import ClaimSource, Pod, PodTemplate, Volume
from kubestow.api.policy import Controller
from kubestow.api.rollout import Strategy
from kubestow.api.selectors import LabelSelector, Requirement
from kubestow.api.storage import PersistentVolumeClaim
from kubestow.manifests import limits, revisions
from kubestow.manifests.admission import Admission
from kubestow.manifests.census import TEMPLATE_HASH, Census, active
from kubestow.manifests.kinds import KINDS
from kubestow.manifests.notes import Notes
from kubestow.manifests.objects import CronJob, Job, Replicated
from kubestow.manifests.revisions import REVISION, Revisions, same_template
from kubestow.manifests.store import Store
from kubestow.manifests.validation import Refused

_JOB_INDEX = "batch.kubernetes.io/job-completion-index"


class TooMany(Refused):
    pass


class Workloads:
    def __init__(self, store: Store, cluster: Cluster, admission: Admission, notes: Notes) -> None:
        self.census = Census(store)
        self._store = store
        self._cluster = cluster
        self._admission = admission
        self._notes = notes
        self._pods = store.all("Pod", Pod)
        self._stateful_sets = store.all("StatefulSet", Replicated)
        self._revisions = Revisions(store, self.census, admission)
        self._named: set[str] = set()
        self._made = 0

    def expand(self, kind: str, workload: Object) -> None:
        """Add a workload's controller and missing pods to the cluster. Raises Refused."""
        if isinstance(workload, Replicated) and not _selector(workload).matches(workload.spec.template.metadata.labels):
            message = "its selector does not match its template's labels, so the API server would refuse it"
            self._notes.add(message, f"{kind} {workload.key}")
        match workload:
            case DaemonSet():
                pods = self._daemons(workload)
            case Job():
                pods = self._job(workload, kind, workload)
            case CronJob():
                pods = self._cron_job(workload)
            case Replicated() if kind == "Deployment":
                pods = self._deployment(workload)
            case Replicated() if kind == "StatefulSet":
                pods = self._stateful_set(workload)
            case Replicated():
                pods = self._replica_set(kind, workload)
            case _:
                return
        for pod in pods:
            if workload.metadata.deletion_timestamp:
                break
            self._cluster.pending[pod.key] = pod

    def _deployment(self, deployment: Replicated) -> Iterator[Pod]:
        spec, namespace = deployment.spec, deployment.namespace
        selector = _selector(deployment)
        sets = self.census.children(("Deployment", namespace, deployment.name))
        # A bare pod is adopted only if it carries a ReplicaSet's hash.
        hashed = selector.replace(match_expressions=(*selector.match_expressions, Requirement(TEMPLATE_HASH, "Exists")))
        running = [pod for each in sets for pod in self.census.pods(each) if selector.matches(pod.labels)]
        running = active(running + self.census.pods(("Deployment", namespace, deployment.name), hashed))
        current, old = self._split("Deployment", deployment, running, held="paused" if spec.paused else "")
        model = _newest(current)
        known = (found for each in sets if (found := self.census.replica_set(each)))
        same = [each for each in known if same_template(each.spec.template, spec.template)]
        same.sort(key=lambda each: -each.spec.replicas)
        if same:
            digest, name = same[0].spec.template.metadata.labels.get(TEMPLATE_HASH), same[0].name
        elif model and (owner := model.metadata.controller):
            digest, name = model.labels.get(TEMPLATE_HASH), owner.name
        else:
            digest = _digest(spec.template)
            name = f"{deployment.name}-{digest}"
        labels = {TEMPLATE_HASH: digest} if digest else {}
        replica_set = self._store.all("ReplicaSet", Replicated).get(f"{namespace}/{name}")
        meta = ObjectMeta(name, namespace=namespace, owner_references=(_reference("Deployment", deployment.metadata),))
        selector = selector.replace(match_labels=selector.match_labels | labels)
        owner = self._register("ReplicaSet", replica_set.metadata if replica_set else meta, selector, spec.replicas)
        template = self._template("Deployment", deployment, spec.template, owner, labels)
        if old:
            new = list(self._replicas("Deployment", deployment, template, spec.replicas - len(current)))
            self._cluster.rollouts.append(revisions.deployment_rollout(deployment, current, old, new))
            return iter(())
        self._note_surplus("Deployment", deployment, len(running) - spec.replicas)
        if current and not deployment.metadata.uid and revisions.needs_surge(deployment):
            pod = self._pod("Deployment", template, f"{deployment.name}:surge", {})
            self._cluster.surges[f"Deployment {deployment.key}"] = pod
        return self._replicas("Deployment", deployment, template, spec.replicas - len(running))

    def _replica_set(self, kind: str, workload: Replicated) -> Iterator[Pod]:
        spec, me = workload.spec, (kind, workload.namespace, workload.name)
        parent = self.census.parent(me)
        managed = parent and f"{parent[1]}/{parent[2]}" in self._store.all("Deployment", Replicated)
        if managed and f"{kind}/{workload.key}" in self._cluster.controllers:
            return iter(())
        owner = self._register(kind, workload.metadata, _selector(workload), spec.replicas)
        if managed or not spec.replicas:
            return iter(())
        running = active(self.census.pods(me, _selector(workload)))
        self._note_unrolled(kind, workload, spec.template, running)
        self._note_surplus(kind, workload, len(running) - spec.replicas)
        template = self._template(kind, workload, spec.template, owner, {})
        return self._replicas(kind, workload, template, spec.replicas - len(running))

    def _stateful_set(self, workload: Replicated) -> Iterator[Pod]:
        kind, spec = "StatefulSet", workload.spec
        owner = self._register(kind, workload.metadata, _selector(workload), spec.replicas)
        running = active(self.census.pods((kind, workload.namespace, workload.name)))
        current, old = self._split(kind, workload, running, held=_on_delete(spec.update_strategy))
        self._note_surplus(kind, workload, len(running) - spec.replicas)
        model = _newest(current)
        revision = (model and model.labels.get(REVISION)) or f"{workload.name}-{_digest(spec.template)}"
        template = self._template(kind, workload, spec.template, owner, {REVISION: revision})
        self._count(spec.replicas - len(current))
        outdated, missing, pairs = {pod.key for pod in old}, [], []
        for ordinal in spec.indexes:
            existing = self._pods.get(f"{workload.namespace}/{workload.name}-{ordinal}")
            if not existing or existing.finished or (existing.terminating and not existing.spec.node_name):
                missing.append(self._member(workload, template, ordinal))
            elif (
                existing.key in outdated
                and spec.indexes.index(ordinal) >= spec.update_strategy.rolling_update.partition
            ):
                pairs.append((existing, self._member(workload, template, ordinal)))
        if pairs:
            self._cluster.rollouts.append(revisions.stateful_rollout(workload, current + missing, pairs))
            if spec.pod_management_policy == "OrderedReady" and not all(pod.ready for pod in old):
                message = "its rollout waits until the pods that are not ready recover or are deleted by hand"
                self._notes.add(message, f"{kind} {workload.key}")
        return iter(missing)

    def _member(self, workload: Replicated, template: PodTemplate, ordinal: int) -> Pod:
        name = f"{workload.name}-{ordinal}"
        labels = {"statefulset.kubernetes.io/pod-name": name, "apps.kubernetes.io/pod-index": str(ordinal)}
        pod = self._pod("StatefulSet", template, name, labels)
        return self._with_claims(pod, workload) if workload.spec.volume_claim_templates else pod

    def _with_claims(self, pod: Pod, workload: Replicated) -> Pod:
        volumes = {}
        for template in workload.spec.volume_claim_templates:
            volume = template.metadata.name
            labels = template.metadata.labels | _selector(workload).match_labels
            meta = template.metadata.replace(name=f"{volume}-{pod.name}", namespace=pod.namespace, labels=labels)
            claim = PersistentVolumeClaim(meta, template.spec)
            self._cluster.volume_claims.setdefault(claim.key, claim)
            volumes[volume] = Volume(volume, ClaimSource(claim.name))
        others = (volume for volume in pod.spec.volumes if volume.name not in volumes)
        return pod.replace(spec=pod.spec.replace(volumes=(*volumes.values(), *others)))

    def _cron_job(self, cron_job: CronJob) -> Iterator[Pod]:
        if cron_job.spec.suspend:
            self._note_suspended("CronJob", cron_job)
        elif not self.census.is_running(cron_job):
            owners = (_reference("CronJob", cron_job.metadata),)
            meta = ObjectMeta(f"{cron_job.name}-next", namespace=cron_job.namespace, owner_references=owners)
            yield from self._job(Job(metadata=meta, spec=cron_job.spec.job_template.spec), "CronJob", cron_job)

    def _job(self, job: Job, kind: str, workload: Object) -> Iterator[Pod]:
        spec = job.spec
        labels: dict[str, str] = {}
        selector = spec.selector
        if not spec.manual_selector:
            uid = job.metadata.uid or f"new-{crc32(job.key.encode()):08x}"
            for prefix in ("batch.kubernetes.io/", ""):
                labels |= {f"{prefix}job-name": job.name, f"{prefix}controller-uid": uid}
            selector = LabelSelector({"batch.kubernetes.io/controller-uid": uid})
        owner = self._register("Job", job.metadata, spec.selector or selector, spec.parallelism)
        if job.finished:
            return
        if spec.suspend:
            self._note_suspended(kind, workload)
            return
        pods = self.census.pods(("Job", job.namespace, job.name))
        running = active(pods)
        # A manifest over a Job that has ended stands for a new run.
        done = [pod for pod in pods if pod.status.phase == "Succeeded" and (job.metadata.uid or running)]
        succeeded = max(job.status.succeeded, len(done))
        left = (0 if succeeded else spec.parallelism) if spec.completions is None else spec.completions - succeeded
        missing = min(spec.parallelism, left) - len(running)
        self._note_unrolled(kind, workload, spec.template, running)
        template = self._template(kind, workload, spec.template, owner, labels)
        if spec.completion_mode == "NonIndexed":
            yield from self._replicas(kind, workload, template, missing)
            return
        self._count(missing)
        taken = [(pod.labels | pod.metadata.annotations).get(_JOB_INDEX, "") for pod in running + done]
        spans = [job.status.completed_indexes, job.status.failed_indexes, *filter(_is_index, taken)]
        for index in islice(_indexes_outside(",".join(spans), spec.completions or spec.parallelism), max(0, missing)):
            name = next(self._free_names(workload.namespace, f"{workload.name}-{index}", bare=True))
            yield self._pod(kind, template, name, {_JOB_INDEX: str(index)})

    def _daemons(self, daemon_set: DaemonSet) -> Iterator[Pod]:
        template = daemon_set.spec.template
        pods = self.census.pods(("DaemonSet", daemon_set.namespace, daemon_set.name))
        current, old = self._split("DaemonSet", daemon_set, active(pods), _on_delete(daemon_set.spec.update_strategy))
        model = _newest(current)
        labels = {REVISION: _digest(template), "pod-template-generation": "1"}
        labels |= {key: model.labels[key] for key in labels if model and key in model.labels}
        template = self._template(
            "DaemonSet", daemon_set, template, _reference("DaemonSet", daemon_set.metadata), labels
        )
        template = template.replace(spec=self._admission.admit(template.spec, template.metadata, "DaemonSet"))
        daemon_set = daemon_set.replace(spec=daemon_set.spec.replace(template=template))
        if not daemon_set.metadata.deletion_timestamp:
            self._cluster.daemon_sets[daemon_set.key] = daemon_set
        served = {_node_of(pod) for pod in pods if not pod.finished and (pod.spec.node_name or not pod.terminating)}
        missing = [
            pod for name in self._cluster.nodes if name not in served and (pod := self._daemon(daemon_set, name))
        ]
        if old:
            pairs = [(pod, self._daemon(daemon_set, _node_of(pod))) for pod in old]
            self._cluster.rollouts.append(revisions.daemon_rollout(daemon_set, current + missing, pairs))
        return iter(missing)

    def _daemon(self, daemon_set: DaemonSet, node: str) -> Pod | None:
        if node not in self._cluster.nodes or not (pod := daemon_set.pod_for(self._cluster.nodes[node])):
            return None
        self._count(1)
        name = next(self._free_names(pod.namespace, pod.name, bare=True))
        return pod.replace(metadata=pod.metadata.replace(name=name))

    def _register(self, kind: str, meta: ObjectMeta, selector: LabelSelector | None, replicas: int) -> OwnerReference:
        controller = Controller(meta, kind, selector, replicas)
        self._cluster.controllers[controller.key] = controller
        return _reference(kind, meta)

    def _template(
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
            self._admission.admit(template.spec, meta, kind)
        return PodTemplate(meta, template.spec)

    def _replicas(self, kind: str, workload: Object, template: PodTemplate, missing: int) -> Iterator[Pod]:
        self._count(missing)
        for name in islice(self._free_names(workload.namespace, workload.name), max(0, missing)):
            yield self._pod(kind, template, name, {})

    def _pod(self, kind: str, template: PodTemplate, name: str, labels: dict[str, str]) -> Pod:
        meta = template.metadata.replace(labels=template.metadata.labels | labels) if labels else template.metadata
        return Pod(meta.replace(name=name), self._admission.admit(template.spec, meta, kind))

    def _free_names(self, namespace: str, stem: str, *, bare: bool = False) -> Iterator[str]:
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
        return bool(stateful_set and _is_index(ordinal) and int(ordinal) in stateful_set.spec.indexes)

    def _count(self, pods: int) -> None:
        self._made += max(0, pods)
        if self._made > limits.MADE_PODS:
            raise TooMany(f"the workloads ask for {self._made:,} new pods, beyond the limit of {limits.MADE_PODS:,}")

    def _split(
        self, kind: str, workload: Replicated | DaemonSet, running: list[Pod], held: str
    ) -> tuple[list[Pod], list[Pod]]:
        """The pods of the present template, and those to be replaced unless something has `held` the rollout."""
        current, old = self._revisions.split(kind, workload, running)
        if old and held:
            message = f"its template has changed, but it is {held}, so the change is not tried"
            self._notes.add(message, f"{kind} {workload.key}")
        return current, [] if held else old

    def _note_unrolled(self, kind: str, workload: Object, template: PodTemplate, running: list[Pod]) -> None:
        if running and not workload.metadata.uid:
            meta = template.metadata.replace(name=workload.name, namespace=workload.namespace)
            wanted = self._admission.admit(template.spec, meta, kind)
            if not all(self._revisions.asks_the_same(pod, wanted) for pod in running):
                message = "asks for other resources than its running pods; this kind has no rollout, so they stay"
                self._notes.add(message, f"{kind} {workload.key}")

    def _note_surplus(self, kind: str, workload: Object, surplus: int) -> None:
        if surplus > 0 and not workload.metadata.uid:
            message = "has more pods than replicas; scaling down is not simulated, so they stay"
            self._notes.add(message, f"{kind} {workload.key}")

    def _note_suspended(self, kind: str, workload: Object) -> None:
        if not workload.metadata.uid:
            self._notes.add("suspended, so it makes no pods", f"{kind} {workload.key}")


def _selector(workload: Replicated) -> LabelSelector:
    return workload.spec.selector or LabelSelector(workload.spec.template.metadata.labels)


def _reference(kind: str, meta: ObjectMeta) -> OwnerReference:
    return OwnerReference(kind, meta.name, KINDS[kind].api_version, meta.uid, controller=True)


def _digest(template: PodTemplate) -> str:
    return f"{crc32(signature(template)):08x}"


def _newest(pods: list[Pod]) -> Pod | None:
    return max(pods, key=lambda pod: str(pod.metadata.creation_timestamp or ""), default=None)


def _on_delete(strategy: Strategy) -> str:
    return "updated OnDelete" if strategy.type == "OnDelete" else ""


def _node_of(daemon: Pod) -> str:
    """The node that a DaemonSet's pod is on, or is meant for."""
    required = daemon.spec.affinity.node_affinity.required
    terms = required.node_selector_terms if required else ()
    return daemon.spec.node_name or next((name for t in terms for f in t.match_fields for name in f.values), "")


def _is_index(text: str) -> bool:
    return text.isdecimal() and len(text) <= 10


def _indexes_outside(spans: str, end: int) -> Iterable[int]:
    """The numbers below `end` that a list such as `1,3-5` leaves out."""
    start = 0
    for span in sorted([int(bound) for bound in span.split("-")] for span in spans.split(",") if span):
        yield from range(start, min(span[0], end))
        start = max(start, span[-1] + 1)
    yield from range(start, end)
