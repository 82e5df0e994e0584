"""The third stage: the stored objects, with what the API server and the controllers would add, as a Cluster."""

from kubestow.api import kinds
from kubestow.api.cluster import Cluster
from kubestow.api.errors import InputError
from kubestow.api.kind import Kind
from kubestow.api.kinds import POD
from kubestow.api.meta import Object, ObjectMeta
from kubestow.api.node import Node
from kubestow.api.pod import Pod
from kubestow.api.policy import Namespace
from kubestow.api.resources import PODS
from kubestow.api.text import printable
from kubestow.engine import plugins
from kubestow.manifests.apiserver.admission import Admission
from kubestow.manifests.apiserver.store import Store
from kubestow.manifests.apiserver.validation import InvalidObject, check_stored
from kubestow.manifests.controllers import ControllerContext, InvalidWorkload, disruption, expand
from kubestow.manifests.controllers.owners import Owners, SelectorIndex
from kubestow.manifests.registry import KINDS
from kubestow.manifests.warnings import Warnings

_NAMESPACE_NAME = "kubernetes.io/metadata.name"
_TEMPLATE_PATHS = {"Pod": "spec.", "CronJob": "spec.jobTemplate.spec.template.spec."}


def assemble(store: Store, notes: Warnings) -> Cluster:
    """Raises InputError. The store is left as it was."""
    cluster = Cluster()
    for kind in KINDS.values():
        if kind.field or (kind in plugins.KINDS and store.all(kind)):
            cluster.objects(kind).update(store.all(kind))
    _check_machines(store, notes)
    admission = Admission(store, notes)
    queued = _sort_pods(store, cluster, admission)
    context = ControllerContext(store, cluster, admission, notes)
    for kind, key, found in store:
        if kind is POD:
            if key in queued:
                cluster.pending[key] = queued[key]
        elif not kind.field:
            try:
                expand(context, kind.name, found)
            except InvalidWorkload as error:
                raise _input_error(store, kind, key, str(error)) from None
            except InvalidObject as error:
                cause = f"{_TEMPLATE_PATHS.get(kind.name, 'spec.template.spec.')}{error}"
                if not found.metadata.uid:
                    raise _input_error(store, kind, key, cause) from None
                # The cluster holds this workload and does without its pods; so can the plan.
                notes.add(f"makes no pods, as the API server would reject them: {cause}", f"{kind.name} {key}")
    for rollout in cluster.rollouts:
        for pod in rollout.old:
            cluster.pending.pop(pod.key, None)
    _complete_budgets(store, cluster, context.owners)
    _name_namespaces(cluster)
    cluster.warnings = notes.lines()
    return cluster


def _sort_pods(store: Store, cluster: Cluster, admission: Admission) -> dict[str, Pod]:
    """Fill `cluster.bound`, and return the pods that wait for a node."""
    queued = {}
    checked: set[tuple[int, int]] = set()
    # Without real nodes, a pod that names its node is part of a cluster that somebody has written down.
    real = any(node.metadata.uid for node in cluster.nodes.values())
    for key, pod in store.all(kinds.POD).items():
        meta, spec = pod.metadata, pod.spec
        if pod.finished or (meta.deletion_timestamp and not spec.node_name):
            continue
        try:
            if not meta.uid:
                if isinstance(old := store.replaced(kinds.POD, key), Pod) and not old.finished:
                    cluster.replaced.append(old)
                pod = Pod(meta, admission.admit(spec, meta, "Pod"), pod.status)
            elif (parts := (id(spec.containers), id(spec.init_containers))) not in checked or spec.resources:
                checked.add(parts)
                check_stored(pod)
        except InvalidObject as error:
            raise _input_error(store, POD, key, str(error) if meta.uid else f"spec.{error}") from None
        if spec.node_name and (meta.uid or pod.status.phase or not real):
            cluster.bound[key] = pod
        else:
            queued[key] = pod
    return queued


def _complete_budgets(store: Store, cluster: Cluster, owners: Owners) -> None:
    if new := [budget for budget in cluster.pdbs.values() if budget.status is None]:
        index = SelectorIndex([*cluster.bound.values(), *cluster.pending.values()])
        for budget in new:
            try:
                cluster.pdbs[budget.key] = disruption.with_status(budget, index, store, owners)
            except InvalidObject as error:
                raise _input_error(store, kinds.POD_DISRUPTION_BUDGET, budget.key, str(error)) from None


def _check_machines(store: Store, notes: Warnings) -> None:
    for kind in (kinds.NODE, kinds.NODE_RESOURCE_TOPOLOGY, kinds.NODE_GROUP):
        for key, found in store.all(kind).items():
            try:
                check_stored(found)
            except InvalidObject as error:
                raise _input_error(store, kind, key, str(error)) from None
            if isinstance(found, Node) and not found.metadata.uid and PODS not in found.allocatable:
                notes.add("status.allocatable has no `pods`, so it takes none", f"Node {key}")


def _name_namespaces(cluster: Cluster) -> None:
    """Every namespace carries its name as a label, and a pod's namespace exists even if the input lacks it."""
    used = dict.fromkeys(pod.metadata.namespace for pods in (cluster.bound, cluster.pending) for pod in pods.values())
    for name in [*cluster.namespaces, *used]:
        meta = cluster.namespaces[name].metadata if name in cluster.namespaces else ObjectMeta(name)
        cluster.namespaces[name] = Namespace(meta.replace(labels=meta.labels | {_NAMESPACE_NAME: name}))


def _input_error(store: Store, kind: Kind[Object], key: str, cause: str) -> InputError:
    return InputError(printable(f"{store.source(kind, key)}: {kind.name} {key}: {cause}"))
