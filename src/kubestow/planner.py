"""The planner's four questions, each asked of a cluster. The command line and the Python API both come here."""

import difflib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Generic, TypeVar

from kubestow.api.cluster import Cluster
from kubestow.api.errors import InputError
from kubestow.api.pod import Pod
from kubestow.api.pod_traits import replacement_pod
from kubestow.api.text import some
from kubestow.engine.controllers.resource_quota import is_stored, warn_of_quotas
from kubestow.engine.plan import plan
from kubestow.engine.plan.pending_rejections import after_pending_rejections
from kubestow.engine.plan.plan import Plan, all_warnings
from kubestow.engine.scaling.down import scale_down
from kubestow.engine.scaling.groups.node_groups import NodeGroups
from kubestow.engine.scaling.options import ScalingOptions
from kubestow.engine.scheduling import capacity, explain
from kubestow.engine.scheduling.explain import Explanation
from kubestow.engine.scheduling.handle import Handle
from kubestow.engine.scheduling.placer import queue_order
from kubestow.engine.scheduling.rejected_pod import kubelet_rejection, newest_first, rejected_pod_of
from kubestow.engine.snapshot import Snapshot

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
        return plan.plan(
            self._node_groups,
            self._handle,
            with_repacking=repack,
            with_scale_down=scale_down,
            with_consolidation=consolidate,
            with_nodes=nodes,
            progress=progress,
        )

    def explain(self, *pods: str, progress: Progress | None = None) -> Answer[list[Explanation]]:
        """Judge each pod, or else every pending one, alone. A running pod is judged as its replacement would be.

        So is a pod that a kubelet has rejected, which also stands for its workload.
        """
        chosen = [rejected_pod_of(self.cluster, key) or self.find_pod(key) for key in pods]
        chosen = chosen or queue_order(filter(self.cluster.is_applied, self._waiting()))
        found: list[Explanation] = []
        with self._simulating() as handle:
            snapshot = handle.snapshot
            for pod in chosen:
                rejection = kubelet_rejection(pod, snapshot) if pod.finished else None
                with snapshot.trial():
                    if pod.key in snapshot.pod_rows and not rejection:
                        snapshot.remove_pod(pod.key)
                        pod = replacement_pod(pod)
                    found.append(explain.explain(handle, snapshot.pod_info(replacement_pod(pod) if rejection else pod)))
                found[-1].kubelet_rejection = rejection
                if progress:
                    progress(len(found))
            warn_of_quotas(snapshot, [pod for pod in chosen if not is_stored(pod) and pod.key in self.cluster.pending])
            return Answer(found, all_warnings(handle, ((each.pod.key, each.best, each.certainty) for each in found)))

    def rejected_pods(self) -> list[Pod]:
        """The pods that kubelets have rejected, newest first."""
        return newest_first(self.cluster)

    def capacity(self, pod: str, *, progress: Progress | None = None) -> Answer[capacity.Capacity]:
        """How many copies of the pod fit beside what is running?"""
        with self._simulating() as handle:
            found = capacity.capacity(self.find_pod(pod), handle, progress)
            warn_of_quotas(handle.snapshot, [found.pod], found.copies.total())
            return Answer(found, all_warnings(handle, ((pod, *each) for each in found.certainties.items())))

    def drain(self, *nodes: str) -> Answer[list[scale_down.ScaleDownCandidate]]:
        """Could the pods of these nodes be evicted, and would they fit on the others?"""
        with self._simulating() as handle:
            found = scale_down.drain(nodes, self._node_groups, handle)
            placed = [move.placement for each in found for move in each.moves]
            return Answer(found, all_warnings(handle, ((each.pod.key, each.node, each.certainty) for each in placed)))

    def find_pod(self, key: str) -> Pod:
        """By `namespace/name`. The name of a workload stands for its first pod."""
        pods = {pod.key: pod for pod in self._waiting()}
        pods |= {key: pod for key, pod in self.cluster.bound.items() if key not in pods}
        if key in pods:
            return pods[key]
        firsts = {self.cluster.workload_of(pod): pod for pod in reversed(pods.values())}
        named = {kind: pod for (kind, workload), pod in firsts.items() if workload == key}
        if len(named) > 1:
            choices = " or ".join(f"{pod.key} ({kind})" for kind, pod in sorted(named.items()))
            raise InputError(f"several workloads are named {key}; name a pod, such as {choices}")
        if named:
            return named.popitem()[1]
        if rejected := rejected_pod_of(self.cluster, key):
            return replacement_pod(rejected)
        known = list(dict.fromkeys([*(workload for _, workload in firsts), *pods, *self.cluster.rejected]))
        elsewhere = [each for each in known if each.endswith(f"/{key.rpartition('/')[2]}")]
        close = elsewhere or difflib.get_close_matches(key, known[:5000])
        raise InputError(f"there is no pod {key} in the input" + (f"; did you mean {some(close)}?" if close else ""))

    def _waiting(self) -> list[Pod]:
        return [*(pod for each in self.cluster.rollouts for pod in each.new), *self.cluster.pending.values()]

    @contextmanager
    def _simulating(self) -> Iterator[Handle]:
        snapshot = Snapshot(self.cluster, self._node_groups.assumed_topologies(self.cluster))
        for message, subject in self._node_groups.warnings:
            snapshot.warn(message, subject)
        with self._handle.simulating(snapshot):
            yield self._handle
