"""The extender's answers."""

import asyncio
import time

import numpy as np

from kubestow.api.pod import Pod
from kubestow.engine.arrays import Integers, Mask
from kubestow.engine.framework import interface
from kubestow.engine.framework.filter_result import FilterResult
from kubestow.engine.framework.interface import PluginFailure, Unschedulable
from kubestow.engine.framework.runtime import Framework
from kubestow.engine.plugins.preemption import nomination_on
from kubestow.engine.snapshot import PodInfo
from kubestow.kube.errors import KubeError
from kubestow.live.topology_cache import HELD
from kubestow.scheduler import metrics
from kubestow.scheduler.binder import Binder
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

WATCH_LAG_SECONDS = 2
_UNKNOWN = "node(s) were not known to kubestow yet"


class Undecided(Exception):
    """kube-scheduler is to give up this attempt, and to try the pod again after its back-off."""


class Handlers:
    """Only `bind` reserves anything, and it takes the pod from the API server, not from the caller.

    Hold the writer's turn for the other verbs.
    """

    def __init__(self, core: Binder) -> None:
        self._core = core
        self._index = NodeRows()
        self.waker = Requeuer(core, self._passing)

    def filter(self, given: Pod, names: NodeNames) -> Filtered:
        core, pod = self._core, PodInfo(given)
        self.waker.discard(given.metadata.uid)
        verdict, rows = self._fresh_verdict(pod), self._rows(names)
        known = rows >= 0
        feasible = _at(rows, verdict.feasible)
        passing = np.zeros(len(rows), bool) if core.needs_zones(pod) else ~known
        passing[feasible] = core.topology_cache.cleared(pod, rows[feasible])
        held = feasible > passing
        rejected, beyond_preemption = {HELD: held, _UNKNOWN: ~known > passing}, dict[str, Mask]()
        for rejection in verdict.rejections if (known > feasible).any() else ():
            by_reason, nodes = rejected if rejection.resolvable else beyond_preemption, np.zeros_like(verdict.feasible)
            nodes[rejection.rows] = True
            by_reason[rejection.reason] = _at(rows, nodes) | by_reason.get(rejection.reason, False)
        if not passing.any():
            self.waker.add(pod, rows if known.all() else None, held=bool(held.any()))
        metrics.ATTEMPTS.labels("placed" if passing.any() else "held" if held.any() else "unschedulable").inc()
        return Filtered(passing, rejected, beyond_preemption)

    def prioritize(self, given: Pod, names: NodeNames) -> list[HostPriority]:
        pod, total = PodInfo(given), np.zeros(self._core.snapshot.size + 1)
        verdict, rows, offered = self._verdict(pod), self._rows(names), np.zeros(len(total), bool)
        offered[rows] = True
        verdict.feasible = verdict.feasible & offered[:-1]  # kube-scheduler's own filters have ruled out the others
        for scores in self._framework(pod).scores(verdict).values():
            total[:-1] += scores
        asked = total[rows]
        scaled = np.rint(asked * MAX_SCORE / asked.max(initial=interface.MAX_SCORE))
        return list(map(HostPriority, names.strings(), scaled.astype(np.int64).tolist()))

    def preempt(self, given: Pod, candidates: dict[str, MetaVictims]) -> PreemptReply:
        """kube-scheduler's victims make room by node totals. Add those that the kubelet needs, or drop the node."""
        core, pod = self._core, PodInfo(given)
        if not core.needs_zones(pod):
            return PreemptReply(candidates)
        if self.waker.is_held(given.metadata.uid):
            return PreemptReply({})  # there is room already, and it only has to be confirmed
        verdict = self._verdict(pod)
        known = [name for name in candidates if name in core.snapshot.rows and core.ready and not verdict.failed]
        kept = {name: victims for name in known if (victims := self._enough(verdict, name, candidates[name]))}
        if not kept:
            self.waker.add(pod, None, held=False)
        return PreemptReply(kept)

    async def bind(self, request: BindRequest) -> BindReply:
        core, key, node = self._core, f"{request.pod_namespace}/{request.pod_name}", request.node
        deadline = time.monotonic() + WATCH_LAG_SECONDS
        while True:
            async with core.writer.turn:
                await core.catch_up()
                if (stored := core.stored(key, request.pod_uid)) and node in core.snapshot.rows:
                    if bound_to := stored.spec.node_name:
                        return BindReply("" if bound_to == node else f"{key} is bound to {bound_to}")
                    try:
                        self._reserve(PodInfo(stored), node)
                    except (Undecided, Unschedulable, PluginFailure) as error:
                        metrics.BINDS.labels("refused").inc()
                        return BindReply(str(error))
                    break
            if time.monotonic() > deadline:
                return BindReply(f"kubestow knows no node {node}" if stored else f"kubestow knows no such pod as {key}")
            await asyncio.sleep(0.02)
        # The bind must be seen through even if the caller hangs up.
        return await asyncio.shield(core.spawn(self._post(stored, node)))

    async def _post(self, pod: Pod, node: str) -> BindReply:
        try:
            await self._core.bind(pod, node)
        except KubeError as error:
            return BindReply(str(error))
        return BindReply()

    def _reserve(self, pod: PodInfo, node: str) -> None:
        """Other pods may have been bound since this one's filter."""
        core, row = self._core, self._core.snapshot.rows[node]
        if not (verdict := self._fresh_verdict(pod)).feasible[row]:
            raise Unschedulable(f"{node}: {next(each.reason for each in verdict.rejections if row in each.rows)}")
        if not core.topology_cache.cleared(pod, np.array([row]))[0]:
            raise Unschedulable(f"{node}: {HELD}")
        core.mirror.assume(pod, node, self._framework(pod))

    def _enough(self, verdict: FilterResult, node: str, victims: MetaVictims) -> MetaVictims | None:
        snapshot = self._core.snapshot
        row, pods = snapshot.rows[node], {each.pod.metadata.uid: each for each in snapshot.node(node).pods}
        uids = list(dict.fromkeys(each.uid for each in victims.pods or ()))
        with snapshot.trial():
            for uid in filter(pods.__contains__, uids):
                snapshot.remove_pod(pods[uid].key, keep_claims=True)
            if verdict.surely_fits(row):
                return victims if uids else None
            if not (more := nomination_on(verdict, row)):
                return None
        uids += [each.pod.metadata.uid for each in more.victims]
        # kube-scheduler takes the first victim for the most important.
        uids.sort(key=lambda uid: -pods[uid].priority if uid in pods else 0)
        return MetaVictims(list(map(MetaPod, uids)), victims.violations + more.budget_violations)

    def _passing(self, pod: PodInfo) -> Mask:
        feasible = self._verdict(pod).feasible
        passing = feasible.copy()
        passing[feasible] = self._core.topology_cache.cleared(pod, feasible.nonzero()[0])
        return passing

    def _fresh_verdict(self, pod: PodInfo) -> FilterResult:
        """One that may be acted on."""
        core = self._core
        if core.needs_zones(pod) and not core.ready:
            raise Undecided("kubestow is not in sync with the API server")
        if core.topology_cache.lookup(pod.pod.metadata.uid):
            raise Undecided("an earlier bind of this pod is still under way")
        if (verdict := self._verdict(pod)).failed:
            raise Undecided(verdict.message)
        return verdict

    def _verdict(self, pod: PodInfo) -> FilterResult:
        return self._framework(pod).filter(pod, self._core.snapshot)

    def _framework(self, pod: PodInfo) -> Framework:
        frameworks = self._core.handle.frameworks
        return frameworks.get(pod.spec.scheduler_name) or next(iter(frameworks.values()))

    def _rows(self, names: NodeNames) -> Integers:
        return self._index.rows(names, self._core.snapshot)


def _at(rows: Integers, nodes: Mask) -> Mask:
    """False for row -1."""
    return np.append(nodes, False).take(rows)
