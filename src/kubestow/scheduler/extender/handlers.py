"""The extender's answers."""

import asyncio
import time

import numpy as np

from kubestow.api.pod import Pod
from kubestow.engine.arrays import Integers, Mask
from kubestow.engine.framework import interface
from kubestow.engine.framework.filter_result import FilterResult
from kubestow.engine.framework.interface import Unschedulable
from kubestow.engine.framework.runtime import Framework
from kubestow.engine.plugins.preemption import nomination_on
from kubestow.engine.scheduling.cycle import Outcome, SchedulingCycle
from kubestow.engine.snapshot import PodInfo
from kubestow.kube.errors import KubeError
from kubestow.live.topology_cache import ADMISSION_UNCONFIRMED
from kubestow.scheduler import metrics
from kubestow.scheduler.binder import bind
from kubestow.scheduler.extender.node_names import NodeNames, NodeRows
from kubestow.scheduler.extender.protocol import (
    MAX_SCORE,
    BindReply,
    BindRequest,
    Filtered,
    HostPriority,
    MetaPod,
    MetaVictims,
    PreemptReply,
)
from kubestow.scheduler.extender.requeue import Requeuer
from kubestow.scheduler.live_cluster import LiveCluster

WATCH_LAG_SECONDS = 2
_UNKNOWN = "node(s) were not known to kubestow yet"


class Undecided(Exception):
    """kube-scheduler is to give up this attempt, and to try the pod again after its back-off."""


class Handlers:
    """Only `bind` reserves anything, and it takes the pod from the API server, not from the caller.

    Hold the cache's lock for the other verbs.
    """

    def __init__(self, cluster: LiveCluster) -> None:
        self._cluster = cluster
        self._cycle = SchedulingCycle(cluster.handle, framework_for=self._framework, permit=cluster.permit)
        self._index = NodeRows()
        self.requeuer = Requeuer(cluster, self._passing)

    def filter(self, given: Pod, names: NodeNames) -> Filtered:
        cluster, pod = self._cluster, PodInfo(given)
        self.requeuer.discard(given.metadata.uid)
        self._check_ready(pod)
        filtered, rows = self._cycle.filter(pod), self._rows(names)
        if filtered.failed:
            raise Undecided(filtered.message)
        known = rows >= 0
        feasible = _at(rows, filtered.feasible)
        passing = np.zeros(len(rows), bool) if cluster.needs_numa(pod) else ~known
        passing[feasible] = cluster.permit(pod, rows[feasible])
        waiting = feasible > passing
        rejected, unresolvable = {ADMISSION_UNCONFIRMED: waiting, _UNKNOWN: ~known > passing}, dict[str, Mask]()
        for rejection in filtered.rejections if (known > feasible).any() else ():
            by_reason, nodes = rejected if rejection.resolvable else unresolvable, np.zeros_like(filtered.feasible)
            nodes[rejection.rows] = True
            by_reason[rejection.reason] = _at(rows, nodes) | by_reason.get(rejection.reason, False)
        if not passing.any():
            self.requeuer.add(pod, rows if known.all() else None, waiting=bool(waiting.any()))
        outcome = (
            Outcome.SCHEDULED if passing.any() else Outcome.NOT_PERMITTED if waiting.any() else Outcome.UNSCHEDULABLE
        )
        metrics.ATTEMPTS.labels(outcome.value).inc()
        return Filtered(passing, rejected, unresolvable)

    def prioritize(self, given: Pod, names: NodeNames) -> list[HostPriority]:
        pod, total = PodInfo(given), np.zeros(self._cluster.snapshot.size + 1)
        filtered, rows, offered = self._cycle.filter(pod), self._rows(names), np.zeros(len(total), bool)
        offered[rows] = True
        filtered.feasible = filtered.feasible & offered[:-1]  # kube-scheduler's own filters have ruled out the others
        for scores in self._framework(pod).scores(filtered).values():
            total[:-1] += scores
        asked = total[rows]
        scaled = np.rint(asked * MAX_SCORE / asked.max(initial=interface.MAX_SCORE))
        return list(map(HostPriority, names.strings(), scaled.astype(np.int64).tolist()))

    def preempt(self, given: Pod, candidates: dict[str, MetaVictims]) -> PreemptReply:
        """kube-scheduler's victims are enough by node totals. Add those that the kubelet needs, or drop the node."""
        cluster, pod = self._cluster, PodInfo(given)
        if not cluster.needs_numa(pod):
            return PreemptReply(candidates)
        if self.requeuer.is_waiting(given.metadata.uid):
            return PreemptReply({})  # it fits already, and only waits for a topology report
        filtered = self._cycle.filter(pod)
        known = [name for name in candidates if name in cluster.snapshot.rows and cluster.ready and not filtered.failed]
        kept = {
            name: victims for name in known if (victims := self._sufficient_victims(filtered, name, candidates[name]))
        }
        if not kept:
            self.requeuer.add(pod, None, waiting=False)
        return PreemptReply(kept)

    async def bind(self, request: BindRequest) -> BindReply:
        cluster, key, node = self._cluster, f"{request.pod_namespace}/{request.pod_name}", request.node
        deadline = time.monotonic() + WATCH_LAG_SECONDS
        while True:
            async with cluster.lock:
                await cluster.catch_up()
                if (stored := cluster.stored(key, request.pod_uid)) and node in cluster.snapshot.rows:
                    if bound_to := stored.spec.node_name:
                        return BindReply("" if bound_to == node else f"{key} is bound to {bound_to}")
                    try:
                        self._reserve(PodInfo(stored), node)
                    except (Undecided, Unschedulable) as error:
                        metrics.BINDS.labels("refused").inc()
                        return BindReply(str(error))
                    break
            if time.monotonic() > deadline:
                return BindReply(f"kubestow knows no node {node}" if stored else f"kubestow knows no such pod as {key}")
            await asyncio.sleep(0.02)
        # The bind must be seen through even if the caller hangs up.
        return await asyncio.shield(cluster.spawn(self._post(stored, node)))

    async def _post(self, pod: Pod, node: str) -> BindReply:
        try:
            await bind(self._cluster, pod, node)
        except KubeError as error:
            return BindReply(str(error))
        return BindReply()

    def _reserve(self, pod: PodInfo, node: str) -> None:
        """Other pods may have been bound since this one's filter."""
        self._check_ready(pod)
        snapshot = self._cluster.snapshot
        row = snapshot.rows[node]
        [result] = self._cycle.schedule([pod], np.arange(snapshot.size) == row)
        if result.outcome is Outcome.UNSCHEDULABLE:
            reason = next(each.reason for each in result.filtered.rejections if row in each.rows)
            raise Unschedulable(f"{node}: {reason}")
        if not result.assignment:
            raise Unschedulable(
                f"{node}: {ADMISSION_UNCONFIRMED}" if result.outcome is Outcome.NOT_PERMITTED else result.message
            )
        self._cluster.cache.assume(result)

    def _sufficient_victims(self, filtered: FilterResult, node: str, victims: MetaVictims) -> MetaVictims | None:
        snapshot = self._cluster.snapshot
        row, pods = snapshot.rows[node], {each.pod.metadata.uid: each for each in snapshot.node(node).pods}
        uids = list(dict.fromkeys(each.uid for each in victims.pods or ()))
        with snapshot.trial():
            for uid in filter(pods.__contains__, uids):
                snapshot.remove_pod(pods[uid].key, keep_claims=True)
            if filtered.surely_fits(row):
                return victims if uids else None
            if not (more := nomination_on(filtered, row)):
                return None
        uids += [each.pod.metadata.uid for each in more.victims]
        # kube-scheduler takes the first victim for the most important.
        uids.sort(key=lambda uid: -pods[uid].priority if uid in pods else 0)
        return MetaVictims(list(map(MetaPod, uids)), victims.violations + more.budget_violations)

    def _passing(self, pod: PodInfo) -> Mask:
        return self._cycle.permitted(self._cycle.filter(pod))

    def _check_ready(self, pod: PodInfo) -> None:
        if self._cluster.needs_numa(pod) and not self._cluster.ready:
            raise Undecided("kubestow is not in sync with the API server")
        if self._cluster.cache.assumed_pod(pod.pod.metadata.uid):
            raise Undecided("an earlier bind of this pod is still under way")

    def _framework(self, pod: PodInfo) -> Framework:
        frameworks = self._cluster.handle.frameworks
        return frameworks.get(pod.spec.scheduler_name) or next(iter(frameworks.values()))

    def _rows(self, names: NodeNames) -> Integers:
        return self._index.rows(names, self._cluster.snapshot)


def _at(rows: Integers, nodes: Mask) -> Mask:
    """False for row -1."""
    return np.append(nodes, False).take(rows)
