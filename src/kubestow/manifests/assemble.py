"""The stored objects, with what the API server and the controllers would add, as a Cluster."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping

from kubestow.api import kinds
from kubestow.api.cluster import Cluster
from kubestow.api.eksctl import CLUSTER_CONFIG
from kubestow.api.errors import InputError
from kubestow.api.gangs.kinds import GANG_KINDS
from kubestow.api.kind import Kind
from kubestow.api.kinds import POD
from kubestow.api.kubelet_rejection import is_rejected
from kubestow.api.kueue.kinds import KUEUE_KINDS
from kubestow.api.meta import Object, ObjectMeta
from kubestow.api.node import Node
from kubestow.api.pod import Pod
from kubestow.api.pod_set import PodSet
from kubestow.api.policy import Namespace
from kubestow.api.resources import PODS
from kubestow.api.text import printable
from kubestow.api.versions import Version, newest_version, version_warnings
from kubestow.manifests.apiserver.admission import Admission
from kubestow.manifests.apiserver.enabled_plugins import RESOURCE_QUOTA, AdmissionFlags
from kubestow.manifests.apiserver.store import Store
from kubestow.manifests.apiserver.validation import InvalidObject, check_stored
from kubestow.manifests.controllers import disruption, pod_gc
from kubestow.manifests.controllers.compute_domains import COMPUTE_DOMAIN, channel_templates
from kubestow.manifests.controllers.context import ControllerContext, InvalidWorkload
from kubestow.manifests.controllers.disruption import Adapters
from kubestow.manifests.controllers.gangs import declare_gangs
from kubestow.manifests.controllers.owners import Owner, Owners, SelectorIndex, as_owner
from kubestow.manifests.controllers.queue_names import may_use_kueue
from kubestow.manifests.later_features import warn_of_later_features
from kubestow.manifests.operator_kinds import AUTOSCALER_KINDS
from kubestow.manifests.registry import GROUP_KINDS, Registry
from kubestow.manifests.warnings import Warnings

_NAMESPACE_NAME = "kubernetes.io/metadata.name"


def assemble(
    store: Store,
    warnings: Warnings,
    registry: Registry,
    version: Version | None,
    gates: Mapping[str, bool],
    flags: AdmissionFlags,
    *,
    at_max_replicas: bool = False,
) -> Cluster:
    """Raises InputError."""
    cluster = Cluster(replicating_kinds=frozenset(kind.qualified_name for kind in registry.controller_kinds))
    for kind in registry.kinds.values():
        if kind.field or (
            kind in (*GANG_KINDS, *KUEUE_KINDS, *GROUP_KINDS, *registry.plugin_kinds) and store.all(kind)
        ):
            cluster.objects(kind).update(store.all(kind))
    cluster.claim_templates = channel_templates(store.all(COMPUTE_DOMAIN).values()) | cluster.claim_templates
    _check_nodes(store, warnings)
    cluster.version = version or newest_version(
        node.status.node_info.kubelet_version for node in cluster.nodes.values()
    )
    cluster.version = cluster.version or newest_version(each.version for each in store.all(CLUSTER_CONFIG).values())
    cluster.feature_gates = dict(gates)
    admission = Admission(store, warnings, cluster, flags)
    if RESOURCE_QUOTA not in admission.enabled:
        cluster.quotas.clear()
    orphans = pod_gc.fail_orphans(store, warnings)
    cluster.replaced += orphans
    queued = _sort_pods(store, cluster, admission)
    adapters = {kind.qualified_name: adapter for kind, adapter in registry.adapters.items()}
    if any(map(store.all, AUTOSCALER_KINDS)):
        from kubestow.manifests.operators.autoscalers import scale_targets

        scale_targets(store, warnings, adapters, at_maximum=at_max_replicas)
    context = ControllerContext(store, cluster, admission, warnings, registry.adapters, at_max_replicas=at_max_replicas)
    queued |= {pod.key: pod for pod in pod_gc.replacements(orphans, context.owners)}
    inputs = [
        (kind, found) for kind, key, found in store if (key in queued if kind is POD else kind in registry.adapters)
    ]
    workloads = [as_owner(kind, found) for kind, found in inputs if kind is not POD]
    _adopt(context, adapters, workloads)
    workloads.sort(key=lambda each: _expansion_order(context.owners, adapters[each[0]].kind, each))
    workloads = [each for each in workloads if _expand(context, adapters, each)]
    for kind, found in inputs:
        for pod in [queued[found.key]] if kind is POD else context.created.get(as_owner(kind, found), ()):
            cluster.pending[pod.key] = pod
    for rollout in cluster.rollouts:
        for pod in rollout.old:
            cluster.pending.pop(pod.key, None)
    declare_gangs(context, adapters, workloads)
    if may_use_kueue(cluster, (found for _, found in inputs)):
        from kubestow.manifests.controllers.queues import queued_workloads

        cluster.queued = queued_workloads(context, adapters, workloads)
    _complete_budgets(store, cluster, context.owners, adapters)
    _name_namespaces(cluster)
    warn_of_later_features(cluster, store, warnings)
    cluster.warnings = version_warnings(cluster.version) + warnings.lines()
    cluster.ignored, cluster.mistakes = warnings.ignored(), warnings.mistakes()
    return cluster


def _adopt(context: ControllerContext, adapters: Adapters, workloads: Iterable[Owner]) -> None:
    """The lowest workloads choose first: a TrainJob's pods have the labels of its JobSet."""
    owners = context.owners
    custom = (each for each in workloads if "." in each[0])
    for name in sorted(custom, key=lambda each: -len(owners.with_ancestors(each))):
        adapter, workload = adapters[name[0]], owners.workload(name)
        assert workload
        context.adopt(adapter.kind, workload, adapter.claimed_pods(owners, workload))


def _expansion_order(owners: Owners, kind: Kind[Object], workload: Owner) -> int:
    """A custom workload counts the pods that the workloads below it create, so it comes after them."""
    return 0 if kind in kinds.BUILT_IN else len(owners.with_dependents(workload))


def _expand(context: ControllerContext, adapters: Adapters, name: Owner) -> bool:
    """Record a workload's owner and its missing pods. Returns whether its spec could be used."""
    adapter, workload = adapters[name[0]], context.owners.workload(name)
    assert workload
    kind, meta = adapter.kind, workload.metadata
    if (owner := meta.controller) and owner.qualified_kind in adapters:
        context.cluster.workload_owners["/".join(name)] = owner
    try:
        pods = adapter.missing_pods(context, workload)
        if meta.deletion_timestamp:
            next(pods, None)  # it creates no pods, but is still registered as the controller of those that run
        else:
            context.created[name] = list(pods)
    except InvalidWorkload as error:
        if not meta.uid or kind in kinds.BUILT_IN:
            raise _input_error(context.store, kind, workload.key, str(error)) from None
        # An API server stores custom resources that their operator refuses, and one must not stop every answer.
        context.warn(kind, workload, f"only its existing pods are counted: {error}")
        context.ignore(kind, "cannot be read", makes_pods=True)
        return False
    except InvalidObject as error:
        cause = next(
            _template_errors(context.admission, kind, workload, adapter.resolved_pod_sets(context, workload)),
            str(error),
        )
        if not meta.uid:
            raise _input_error(context.store, kind, workload.key, cause) from None
        # The API server has accepted the workload, and its controller fails in the same way.
        context.warn(kind, workload, f"makes no pods, as the API server would reject them: {cause}")
    return True


def _template_errors(
    admission: Admission, kind: Kind[Object], workload: Object, pod_sets: Iterable[PodSet]
) -> Iterator[str]:
    for pod_set in pod_sets:
        try:
            admission.of_template(kind.name, workload, pod_set.template)
        except InvalidObject as error:
            yield f"{pod_set.path}.spec.{error}"


def _sort_pods(store: Store, cluster: Cluster, admission: Admission) -> dict[str, Pod]:
    """Fill `cluster.bound`, and return the pods that wait for a node."""
    queued = {}
    checked: set[tuple[int, int]] = set()
    # Without real nodes, a pod that names its node belongs to a cluster that was written by hand.
    real = any(node.metadata.uid for node in cluster.nodes.values())
    for key, pod in store.all(kinds.POD).items():
        meta, spec = pod.metadata, pod.spec
        if is_rejected(pod):
            cluster.rejected[key] = _with_defaults(pod, admission)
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


def _with_defaults(pod: Pod, admission: Admission) -> Pod:
    with contextlib.suppress(InvalidObject):  # a finished pod is no reason to refuse the input
        return pod if pod.metadata.uid else pod.replace(spec=admission.admit(pod.spec, pod.metadata, "Pod"))
    return pod


def _complete_budgets(store: Store, cluster: Cluster, owners: Owners, adapters: Adapters) -> None:
    if new := [budget for budget in cluster.pdbs.values() if budget.status is None]:
        index = SelectorIndex([*cluster.bound.values(), *cluster.pending.values()])
        for budget in new:
            try:
                cluster.pdbs[budget.key] = disruption.with_status(budget, index, owners, adapters)
            except InvalidObject as error:
                raise _input_error(store, kinds.POD_DISRUPTION_BUDGET, budget.key, str(error)) from None


def _check_nodes(store: Store, warnings: Warnings) -> None:
    for kind in (kinds.NODE, kinds.NODE_RESOURCE_TOPOLOGY, kinds.NODE_GROUP):
        for key, found in store.all(kind).items():
            try:
                check_stored(found)
            except InvalidObject as error:
                raise _input_error(store, kind, key, str(error)) from None
            if isinstance(found, Node) and not found.metadata.uid and PODS not in found.allocatable:
                warnings.add("status.allocatable has no `pods`, so it takes none", f"Node {key}")


def _name_namespaces(cluster: Cluster) -> None:
    """Every namespace carries its name as a label, and a pod's namespace exists even if the input lacks it."""
    used = dict.fromkeys(pod.metadata.namespace for pods in (cluster.bound, cluster.pending) for pod in pods.values())
    for name in [*cluster.namespaces, *used]:
        meta = cluster.namespaces[name].metadata if name in cluster.namespaces else ObjectMeta(name)
        cluster.namespaces[name] = Namespace(meta.replace(labels=meta.labels | {_NAMESPACE_NAME: name}))


def _input_error(store: Store, kind: Kind[Object], key: str, cause: str) -> InputError:
    return InputError(printable(f"{store.source(kind, key)}: {kind.name} {key}: {cause}"))
