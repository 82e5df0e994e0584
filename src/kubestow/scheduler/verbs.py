"""The extender's answers."""

import asyncio
import time
from itertools import compress, repeat

import numpy as np

from kubestow.api.pod import Pod
from kubestow.engine.arrays import Integers, Mask
from kubestow.engine.framework import interface
from kubestow.engine.framework.framework import Framework
from kubestow.engine.framework.interface import PluginFailure, Unschedulable
from kubestow.engine.framework.verdict import Verdict
from kubestow.engine.plugins.preemption import nomination_on
from kubestow.engine.snapshot import PodInfo
from kubestow.kube.errors import KubeError
from kubestow.live.ledger import HELD
from kubestow.scheduler import metrics
from kubestow.scheduler.core import Core
from kubestow.scheduler.node_index import NodeIndex
from kubestow.scheduler.protocol import (
    MAX_SCORE,
    BindReply,
    BindRequest,
    FilterReply,
    MetaPod,
    MetaVictims,
    PreemptReply,
    Priority,
)
from kubestow.scheduler.waking import Waker

WATCH_LAG_SECONDS = 2
_UNKNOWN = "node(s) were not known to kubestow yet"
_OUT_OF_SYNC = "kubestow is not in sync with the API server"
_UNDER_WAY = "an earlier bind of this pod is still under way"


class Verbs:
    """Only `bind` reserves anything, and it takes the pod from the API server, not from the caller."""

    def __init__(self, core: Core) -> None:
        self._core = core
        self._index = NodeIndex()
        self.waker = Waker(core, self._passing)

    def filter(self, given: Pod, names: list[str]) -> FilterReply:
        core, pod = self._core, PodInfo(given)
        self.waker.discard(given.metadata.uid)
        if core.needs_zones(pod) and not core.ready:
            return FilterReply(error=_OUT_OF_SYNC)
        if pod.key in core.snapshot.pod_rows and core.ledger.lookup(given.metadata.uid):
            return FilterReply(error=_UNDER_WAY)
        verdict, rows = self._verdict(pod), self._rows(names)
        if verdict.failed:
            return FilterReply(error=verdict.message)
        known = rows >= 0
        feasible, passing = np.zeros(len(rows), bool), np.full(len(rows), not core.needs_zones(pod))
        feasible[known] = passing[known] = verdict.feasible[rows[known]]
        passing[feasible] = core.ledger.cleared(pod, rows[feasible])
        if passing.all():
            metrics.ATTEMPTS.labels("placed").inc()
            return FilterReply(node_names=names)
        reply, held = FilterReply(node_names=_chosen(names, passing)), feasible > passing
        reply.failed_nodes.update(zip(_chosen(names, held), repeat(HELD)))
        reply.failed_nodes.update(zip(_chosen(names, ~known & ~passing), repeat(_UNKNOWN)))
        for rejection in verdict.rejections:
            refused = np.zeros(core.snapshot.size + 1, bool)  # the last stands for unknown nodes
            refused[rejection.rows] = True
            failed = reply.failed_nodes if rejection.resolvable else reply.failed_and_unresolvable_nodes
            failed.update(zip(_chosen(names, refused[rows]), repeat(rejection.reason)))
        if not reply.node_names:
            self.waker.add(pod, rows if known.all() else None, held=bool(held.any()))
        metrics.ATTEMPTS.labels("placed" if reply.node_names else "held" if held.any() else "unschedulable").inc()
        return reply

    def prioritize(self, given: Pod, names: list[str]) -> list[Priority]:
        pod, total = PodInfo(given), np.zeros(self._core.snapshot.size + 1)
        verdict, rows, offered = self._verdict(pod), self._rows(names), np.zeros(len(total), bool)
        offered[rows] = True
        verdict.feasible = verdict.feasible & offered[:-1]  # kube-scheduler's own filters have ruled out the others
        for scores in self._framework(pod).scores(verdict).values():
            total[:-1] += scores
        asked = total[rows]
        scaled = np.rint(asked * MAX_SCORE / asked.max(initial=interface.MAX_SCORE))
        return list(map(Priority, names, scaled.astype(np.int64).tolist()))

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
        core.catch_up()
        while not ((stored := core.stored(key, request.pod_uid)) and node in core.snapshot.rows):
            if time.monotonic() > deadline:
                return BindReply(f"kubestow knows no node {node}" if stored else f"kubestow knows no such pod as {key}")
            await asyncio.sleep(0.02)
            core.catch_up()
        if stored.spec.node_name:
            return BindReply("" if stored.spec.node_name == node else f"{key} is bound to {stored.spec.node_name}")
        pod = PodInfo(stored)
        if objection := self._objection(pod, node):
            metrics.BINDS.labels("refused").inc()
            return BindReply(objection)
        try:
            core.mirror.assume(pod, node, self._framework(pod))
        except (Unschedulable, PluginFailure) as error:
            return BindReply(str(error))
        # The bind must be seen through even if the caller hangs up.
        return await asyncio.shield(core.spawn(self._post(stored, node)))

    async def _post(self, pod: Pod, node: str) -> BindReply:
        try:
            await self._core.bind(pod, node)
        except KubeError as error:
            return BindReply(str(error))
        return BindReply()

    def _objection(self, pod: PodInfo, node: str) -> str | None:
        """Other pods may have been bound since this one's filter."""
        core, row = self._core, self._core.snapshot.rows[node]
        if core.ledger.lookup(pod.pod.metadata.uid):
            return _UNDER_WAY
        if core.needs_zones(pod) and not core.ready:
            return _OUT_OF_SYNC
        if not (verdict := self._verdict(pod)).feasible[row]:
            return f"{node}: {next(each.reason for each in verdict.rejections if row in each.rows)}"
        return None if core.ledger.cleared(pod, np.array([row]))[0] else f"{node}: {HELD}"

    def _enough(self, verdict: Verdict, node: str, victims: MetaVictims) -> MetaVictims | None:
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
        passing[feasible] = self._core.ledger.cleared(pod, feasible.nonzero()[0])
        return passing

    def _verdict(self, pod: PodInfo) -> Verdict:
        return self._framework(pod).filter(pod, self._core.snapshot)

    def _framework(self, pod: PodInfo) -> Framework:
        frameworks = self._core.handle.frameworks
        return frameworks.get(pod.spec.scheduler_name) or next(iter(frameworks.values()))

    def _rows(self, names: list[str]) -> Integers:
        return self._index.rows(names, self._core.snapshot)


def _chosen(names: list[str], mask: Mask) -> list[str]:
    return list(compress(names, mask.tolist())) if mask.any() else []
