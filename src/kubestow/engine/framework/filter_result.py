"""The outcome of filtering one pod."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from kubestow.engine.arrays import Integers, Mask
from kubestow.engine.framework.prepared import PreparedFilter
from kubestow.engine.framework.types import Invalidates
from kubestow.engine.snapshot import PodInfo, Snapshot
from kubestow.engine.snapshot.usage import Usage


class Rejection(NamedTuple):
    """A reason, the rows that have it, and the filter that gave it."""

    reason: str
    rows: Integers
    resolvable: bool
    prepared: PreparedFilter | None


class FilterResult:
    """Reasons are worked out on request, from the snapshot as it is then: ask before changing it."""

    def __init__(
        self, pod: PodInfo, snapshot: Snapshot, filters: list[PreparedFilter], among: Mask | None = None
    ) -> None:
        """With `among`, it is as if there were no other nodes."""
        self.pod = pod
        self.snapshot = snapshot
        self.filters = filters
        self.nodes = snapshot.alive if among is None else snapshot.alive & among
        self.general_reason: str | None = None
        """Set when the pod was stopped before any node was looked at, or by a plugin's failure."""
        self.failed = False
        self._filters_with_nominated = filters
        self.feasible = self._candidates()
        for prepared in filters:
            if (rejected := prepared.rejected(self.feasible)) is not None:
                self.feasible = self.feasible > rejected
        if snapshot.nominated:
            self._filters_with_nominated = [
                prepared for prepared in filters if not prepared.filter.overlooks_nominated_pods()
            ]
            for row in self.nominated_pods:
                self.feasible[row] = self.feasible[row] and self._passes_with_nominated_pods(row)

    @classmethod
    def stopped(cls, pod: PodInfo, snapshot: Snapshot, reason: str, *, failed: bool = False) -> "FilterResult":
        filtered = cls(pod, snapshot, [])
        filtered.feasible = np.zeros(snapshot.size, bool)
        filtered.general_reason, filtered.failed = reason, failed
        return filtered

    def surely_fits(self, row: int) -> bool:
        """Judge one node again, after pods have come or gone."""
        passes = self._passes(row, self.filters) and self._passes_with_nominated_pods(row)
        return passes and not any(prepared.filter.doubts(row) for prepared in self.filters)

    def suppose_gone(self, pod: PodInfo) -> None:
        """Take a victim off its node, within a fork."""
        row = self.snapshot.pod_rows[pod.key]
        self.snapshot.remove_pod(pod.key, keep_claims=True)  # kube-scheduler does not preempt for devices
        self._suppose(pod, row, -1)

    @cached_property
    def rejections(self) -> list[Rejection]:
        """Each rejected node's reasons, from the first plugin that rejects it."""
        alive = self.nodes
        if self.general_reason:
            return [Rejection(self.general_reason, alive.nonzero()[0], False, None)]
        candidates = self._candidates()
        outside = (alive > candidates).nonzero()[0]
        found = self._rejections_by_nominated_totals(candidates)
        for each in found:
            candidates[each.rows] = False
        for row in self.nominated_pods:
            if candidates[row] and not self._passes_with_nominated_pods(row):
                candidates[row] = False
                with self.snapshot.trial():
                    self._add_nominated_pods(row)
                    found += self._first_rejections(np.array([row]), self._filters_with_nominated)
        found += self._first_rejections((candidates > self.feasible).nonzero()[0], self.filters)
        return [self._pre_filtered_out(outside, found), *found] if outside.size else found

    @property
    def message(self) -> str:
        """Why no node is feasible, in kube-scheduler's words."""
        if self.failed:
            return self.general_reason or ""
        if not self.snapshot.rows:
            return "no nodes available to schedule pods"
        counts = Counter[str]()
        for rejection in self.rejections:
            counts[rejection.reason] += len(rejection.rows)
        reasons = self.general_reason or ", ".join(sorted(f"{count} {reason}" for reason, count in counts.items()))
        return f"0/{np.count_nonzero(self.nodes)} nodes are available: {reasons}."

    def reasons_by_node(self) -> dict[str, list[str]]:
        by_row: dict[int, list[str]] = {}
        for rejection in self.rejections:
            for row in rejection.rows.tolist():
                by_row.setdefault(row, []).append(rejection.reason)
        return {self.snapshot.at(row).name: reasons for row, reasons in sorted(by_row.items())}

    def _candidates(self) -> Mask:
        candidates = self.nodes.copy()
        for prepared in self.filters:
            if prepared.filter.only is not None:
                candidates &= prepared.filter.only
                if (row := self.snapshot.rows.get(self.pod.pod.status.nominated_node_name)) is not None:
                    candidates[row] = self.nodes[row]  # the nominated node is tried first, whatever PreFilter says
        return candidates

    def _pre_filtered_out(self, rows: Integers, others: list[Rejection]) -> Rejection:
        """kube-scheduler names the plugins that narrowed the nodes, and the one that rejected the nominated node."""
        narrowing = [prepared for prepared in self.filters if prepared.filter.only is not None]
        nominated = self.snapshot.rows.get(self.pod.pod.status.nominated_node_name, -1)
        named = narrowing + [each.prepared for each in others if each.prepared and nominated in each.rows]
        names = " ".join(sorted({prepared.plugin for prepared in named}))
        return Rejection(f"node(s) didn't satisfy plugin(s) [{names}]", rows, False, narrowing[0])

    def _first_rejections(self, rows: Integers, filters: list[PreparedFilter]) -> Iterator[Rejection]:
        for prepared in filters:
            if not rows.size:
                return
            rejected = np.zeros(rows.size, bool)
            for reason, nodes, resolvable in prepared.filter.statuses(rows):
                named = nodes if prepared.filter.lists_all_reasons else nodes > rejected
                if named.any():
                    yield Rejection(reason, rows[named], resolvable, prepared)
                    rejected |= nodes
            rows = rows[~rejected]

    def _passes(self, row: int, filters: list[PreparedFilter]) -> bool:
        rows = np.array([row])
        return not any((rejected := prepared.rejected_among(rows)) is not None and rejected[0] for prepared in filters)

    # A nominated pod of at least this priority keeps its resources. It may yet go elsewhere, so a node must pass both
    # with it and without it, as in RunFilterPluginsWithNominatedPods.

    @cached_property
    def nominated_pods(self) -> dict[int, list[PodInfo]]:
        nominated_pods: dict[int, list[PodInfo]] = {}
        for nominated in self.snapshot.nominated.values():
            row = self.snapshot.rows.get(nominated.pod.status.nominated_node_name)
            if row is not None and nominated.priority >= self.pod.priority and nominated.key != self.pod.key:
                nominated_pods.setdefault(row, []).append(nominated)
        return nominated_pods

    @property
    def reads_only_totals_of_nominated_pods(self) -> bool:
        return all(map(_reads_only_totals, self._filters_with_nominated))

    def _rejections_by_nominated_totals(self, candidates: Mask) -> list[Rejection]:
        """Most nodes with a nominated pod fail on their totals, which needs no trial on each."""
        if not (rows := [row for row in self.nominated_pods if candidates[row]]):
            return []
        leading = list(takewhile(_reads_only_totals, self._filters_with_nominated))
        with self.snapshot.tracker(Usage).supposing(self.nominated_pods):
            return list(self._first_rejections(np.array(rows), leading))

    def _add_nominated_pods(self, row: int) -> None:
        for nominated in self.nominated_pods[row]:
            self.snapshot.add_pod(nominated, self.snapshot.at(row).name)
            self._suppose(nominated, row, 1)

    def _suppose(self, pod: PodInfo, row: int, sign: int) -> None:
        for prepared in self.filters:
            prepared.filter.suppose(pod, row, sign)

    def _passes_with_nominated_pods(self, row: int) -> bool:
        if row not in self.nominated_pods:
            return True
        with self.snapshot.trial():
            self._add_nominated_pods(row)
            return self._passes(row, self._filters_with_nominated)


def _reads_only_totals(prepared: PreparedFilter) -> bool:
    """Of the pods on a node."""
    return prepared.filter.invalidates is Invalidates.NOTHING or prepared.filter.lacking() is not None
