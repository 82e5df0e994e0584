"""The planner's four questions, each asked of a cluster. The command line and the Python API both come here."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import TYPE_CHECKING, Generic, TypeVar

from kubestow.api.cluster import Cluster
from kubestow.api.lookup import Lookup, NamedPods, waiting_pods
from kubestow.api.pod import Pod
from kubestow.api.pod_traits import has_one_template, replacement_pod
from kubestow.engine.controllers.resource_quota import is_stored, warn_of_quotas
from kubestow.engine.plan import plan
from kubestow.engine.plan.pending_rejections import after_pending_rejections
from kubestow.engine.plan.plan import Plan
from kubestow.engine.plan.warnings import all_warnings
from kubestow.engine.scaling.groups.node_groups import NodeGroups
from kubestow.engine.scaling.options import ScalingOptions
from kubestow.engine.scheduling import explain
from kubestow.engine.scheduling.explain import Explanation
from kubestow.engine.scheduling.explain_workloads import GangJudge, one_of_each_shape
from kubestow.engine.scheduling.handle import Handle
from kubestow.engine.scheduling.placer import queue_order
from kubestow.engine.scheduling.rejected_pod import kubelet_rejection, newest_first, rejected_pod_of
from kubestow.engine.snapshot import Snapshot

if TYPE_CHECKING:
    from kubestow.engine.plan.queueing import Queueing
    from kubestow.engine.scaling.down.scale_down import ScaleDownCandidate
    from kubestow.engine.scheduling.capacity import Capacity

_QUEUED = "only the nodes' room is counted; the quota of its queue may allow fewer copies"

T = TypeVar("T")

Progress = Callable[[int], None]


@dataclass(frozen=True)
class Answer(Generic[T]):
    result: T
    warnings: list[str]


class Planner:
    """No question changes the cluster or a plugin.

    Without `options`, the defaults hold and the time is the snapshot's, or now.
    """

    def __init__(self, cluster: Cluster, handle: Handle | None = None, options: ScalingOptions | None = None) -> None:
        options = options or ScalingOptions(now=cluster.time or datetime.now(UTC))
        self.cluster = cluster = after_pending_rejections(cluster, options.now)
        self._handle = handle or Handle()
        self._node_groups = NodeGroups(cluster, options)

    def plan(
        self,
        *,
        repack: bool = False,
        scale_down: bool = False,
        consolidate: bool = False,
        nodes: bool = False,
        progress: Progress | None = None,
    ) -> Plan:
        """Where does each pending pod go, and which nodes must be added? With `nodes`: how full is each one then?"""
        queueing = self._queueing
        found = plan.plan(
            NodeGroups(queueing.cluster, self._node_groups.options) if queueing else self._node_groups,
            self._handle,
            with_repacking=repack,
            with_scale_down=scale_down,
            with_consolidation=consolidate,
            with_nodes=nodes,
            progress=progress,
        )
        if queueing:
            from kubestow.engine.plan.queue_verdicts import add_to_plan

            add_to_plan(found, queueing)
        return found

    def explain(
        self, *pods: str, namespace: str = "default", progress: Progress | None = None
    ) -> Answer[list[Explanation]]:
        """Judge each pod, or else every pending one, alone. A running pod is judged as its replacement would be.

        So is a pod that a kubelet has rejected, which also stands for its workload. Any other workload stands for
        one pod of each shape. `namespace` is for names written as `kind/name`.
        """
        answer = self.explain_each(self.pods_to_explain(pods, namespace), progress)
        return Answer(list(answer.result), answer.warnings)

    def pods_to_explain(self, names: Iterable[str], namespace: str) -> list[Pod]:
        chosen = [pod for name in names for pod in self._explained(name, namespace)]
        chosen = chosen or queue_order(filter(self.cluster.is_applied, waiting_pods(self.cluster)))
        return list(map(self._queueing.as_admitted, chosen)) if self._queueing else chosen

    def explain_each(self, pods: list[Pod], progress: Progress | None) -> Answer[Iterator[Explanation]]:
        """Each pod is judged when its turn comes, and the warnings are there only after the last."""
        warnings: list[str] = []

        def explanations() -> Iterator[Explanation]:
            queueing = self._queueing
            with self._simulating(queueing.cluster if queueing else None) as handle:
                gangs, verdicts = GangJudge(handle, handle.snapshot.cluster.pending.values()), []
                for pod in pods:
                    gangs.judge(found := _explanation(pod, handle))
                    found = queueing.with_verdict(found) if queueing else found
                    verdicts.append((found.pod.key, found.best, found.certainty))
                    if progress:
                        progress(len(verdicts))
                    yield found
                new = [pod for pod in pods if not is_stored(pod) and pod.key in self.cluster.pending]
                warn_of_quotas(handle.snapshot, new)
                warnings.extend(all_warnings(handle, verdicts))

        return Answer(explanations(), warnings)

    def rejected_pods(self) -> list[Pod]:
        """The pods that kubelets have rejected, newest first."""
        return newest_first(self.cluster)

    def capacity(self, pod: str, *, namespace: str = "default", progress: Progress | None = None) -> "Answer[Capacity]":
        """How many copies of the pod, job or gang fit beside what is running?"""
        from kubestow.engine.scheduling.capacity import capacity
        from kubestow.engine.scheduling.workload_copies import pods_of_one_copy, workload_capacity

        with self._simulating() as handle:
            named = self._find(pod, namespace)
            first, *others = pods = pods_of_one_copy(named, handle.snapshot)
            found = workload_capacity(pods, handle, progress) if others else capacity(first, handle, progress)
            found.workload = None if named.kind == "Pod" else (named.kind, named.key)
            if any(found.pod.key in pod_set.keys for each in self.cluster.queued for pod_set in each.pod_sets):
                handle.snapshot.warn(_QUEUED, found.pod.key)
            warn_of_quotas(handle.snapshot, [found.pod], found.copies.total())
            return Answer(found, all_warnings(handle, ((pod, *each) for each in found.certainties.items())))

    def drain(self, *nodes: str) -> "Answer[list[ScaleDownCandidate]]":
        """Could the pods of these nodes be evicted, and would they fit on the others?"""
        from kubestow.engine.scaling.down.scale_down import drain

        with self._simulating() as handle:
            found = drain(nodes, self._node_groups, handle)
            placed = [move.placement for each in found for move in each.moves]
            return Answer(found, all_warnings(handle, ((each.pod.key, each.node, each.certainty) for each in placed)))

    def find_pod(self, key: str) -> Pod:
        """By `namespace/name`. The name of a workload stands for its first pod."""
        return self._find(key, "default").pods[0]

    def _find(self, name: str, namespace: str) -> NamedPods:
        lookup = Lookup(self.cluster)
        if named := lookup.find(name, namespace):
            return named
        if rejected := rejected_pod_of(self.cluster, name):
            return NamedPods("Pod", name, [replacement_pod(rejected)])
        raise lookup.not_found(name)

    def _explained(self, name: str, namespace: str) -> list[Pod]:
        if rejected := rejected_pod_of(self.cluster, name):
            return [rejected]
        named = self._find(name, namespace)
        if (queueing := self._queueing) and any(pod.key in queueing.verdicts for pod in named.pods):
            return one_of_each_shape(map(queueing.as_admitted, named.pods))
        return named.pods[:1] if has_one_template(named.kind) else one_of_each_shape(named.pods)

    @cached_property
    def _queueing(self) -> "Queueing | None":
        if not self.cluster.queued:
            return None
        from kubestow.engine.plan.queueing import Queueing

        return Queueing(self.cluster, self._handle, lambda: self._snapshot(self.cluster))

    def _snapshot(self, cluster: Cluster) -> Snapshot:
        snapshot = Snapshot(cluster, self._node_groups.assumed_topologies(cluster))
        for message, subject in self._node_groups.warnings:
            snapshot.warn(message, subject)
        return snapshot

    @contextmanager
    def _simulating(self, cluster: Cluster | None = None) -> Iterator[Handle]:
        with self._handle.simulating(self._snapshot(cluster or self.cluster)):
            yield self._handle


def _explanation(pod: Pod, handle: Handle) -> Explanation:
    snapshot = handle.snapshot
    rejection = kubelet_rejection(pod, snapshot) if pod.finished else None
    with snapshot.trial():
        if pod.key in snapshot.pod_rows and not rejection:
            snapshot.remove_pod(pod.key)
            pod = replacement_pod(pod)
        found = explain.explain(handle, snapshot.pod_info(replacement_pod(pod) if rejection else pod))
    found.kubelet_rejection = rejection
    return found
