"""Runs one profile's plugins at each extension point, as pkg/scheduler/framework/runtime/framework.go does."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from kubestow.engine.arrays import Mask
from kubestow.engine.framework.cache import PluginCache, PodSignature
from kubestow.engine.framework.filter_result import FilterResult
from kubestow.engine.framework.interface import (
    Plugin,
    PluginFailure,
    PluginResult,
    PostFilterResult,
    Scores,
    Unschedulable,
)
from kubestow.engine.framework.prepared import PreparedFilter, PreparedScore
from kubestow.engine.snapshot import PodInfo, Snapshot
from kubestow.engine.snapshot.claims import extended_resource_claim_of

POINTS = {
    "preEnqueue": ("pre_enqueue",),
    "filter": ("pre_filter",),
    "postFilter": ("post_filter",),
    "score": ("pre_score",),
    "reserve": ("annotate", "reserve", "unreserve"),
    "preBind": ("pre_bind",),
}
"""The extension points by their names in a configuration, with the methods that serve them."""


def serves(plugin: Plugin, point: str) -> bool:
    return any(_overrides(plugin, method) for method in POINTS[point])


def _overrides(plugin: Plugin, method: str) -> bool:
    return getattr(type(plugin), method) is not getattr(Plugin, method)


def _prepare_filter(plugin: Plugin, pod: PodInfo, snapshot: Snapshot) -> PreparedFilter | None:
    try:
        filter = plugin.pre_filter(pod, snapshot)
    except PluginFailure as failure:
        raise PluginFailure(f'running PreFilter plugin "{plugin.name}": {failure}') from None
    if filter is None:
        return None
    prepared = PreparedFilter(plugin.name, filter, snapshot)
    return None if prepared.passes_all(snapshot.alive) else prepared


def _best(total: Scores | None, feasible: Mask, first: int) -> int:
    if total is not None and (feasible[best := total.argmax()] or feasible[best := (total * feasible).argmax()]):
        return int(best)
    return first  # all feasible nodes score 0


class Framework:
    def __init__(
        self, points: Mapping[str, Sequence[Plugin]], weights: Mapping[str, int], *, cached: bool = True
    ) -> None:
        self.points = {point: list(points.get(point, ())) for point in POINTS}
        self.plugins = list({plugin.name: plugin for each in self.points.values() for plugin in each}.values())
        self.weights = weights
        self._stateful = [plugin for plugin in self.points["reserve"] if _overrides(plugin, "unreserve")]
        self._with_results = [plugin for plugin in self.plugins if _overrides(plugin, "placement_result")]
        self.has_results = bool(self._with_results)
        pod_signature = PodSignature(self.points["filter"] + self.points["score"])
        self._filters = PluginCache(self.points["filter"], _prepare_filter, pod_signature, cached=cached)
        self._scorers = PluginCache(
            self.points["score"], self._prepare_score, pod_signature, cached=cached, scoring=True
        )

    def pre_enqueue(self, pod: PodInfo) -> str | None:
        """Why the pod is kept out of the queue, if it is."""
        for plugin in self.points["preEnqueue"]:
            if reason := plugin.pre_enqueue(pod):
                return reason
        return None

    def filter(self, pod: PodInfo, snapshot: Snapshot, among: Mask | None = None) -> FilterResult:
        try:
            return FilterResult(pod, snapshot, self._filters(pod, snapshot), among)
        except Unschedulable as rejection:
            return FilterResult.stopped(pod, snapshot, str(rejection))
        except PluginFailure as failure:
            return FilterResult.stopped(pod, snapshot, str(failure), failed=True)

    def post_filter(self, filtered: FilterResult) -> PostFilterResult | None:
        for plugin in () if filtered.general_reason else self.points["postFilter"]:
            if result := plugin.post_filter(filtered):
                return result
        return None

    def scorers(self, pod: PodInfo, snapshot: Snapshot) -> list[PreparedScore]:
        return self._scorers(pod, snapshot)

    def scores(self, filtered: FilterResult) -> dict[str, Scores]:
        """Each plugin's weighted score for each row. A plugin with no opinion on the pod is absent."""
        scores = {}
        for scoring in self._scorers(filtered.pod, filtered.snapshot):
            if scoring.constant is not None:
                scores[scoring.plugin] = np.full(filtered.snapshot.size, scoring.constant)
            elif (weighted := scoring.weighted(filtered.feasible)) is not None:
                scores[scoring.plugin] = weighted
        return scores

    def select_host(self, filtered: FilterResult, among: Mask | None = None) -> int | None:
        """The row of the best feasible node; of equals, the lowest. A nominated node that fits wins unscored."""
        pod, snapshot = filtered.pod, filtered.snapshot
        feasible = filtered.feasible if among is None else filtered.feasible & among
        if not feasible.size or not feasible[first := int(feasible.argmax())]:
            return None
        if (nominated := snapshot.rows.get(pod.pod.status.nominated_node_name)) is not None and feasible[nominated]:
            return nominated
        total, deferred = None, []
        for scoring in self._scorers(pod, snapshot):
            if scoring.knows_peaks:
                deferred.append(scoring)
            elif scoring.constant is None:
                total = scoring.added_to(total, feasible)
        best = _best(total, feasible, first)
        # A node that leads in some scores and has the highest of the others wins, without a sweep for those.
        if not deferred or all(each.scorer.peaks_at(best) for each in deferred):
            return best
        for scoring in deferred:
            total = scoring.added_to(total, feasible)
        return _best(total, feasible, first)

    def results(self, pod: PodInfo, node: str, snapshot: Snapshot) -> list[PluginResult]:
        """What the plugins would give the pod on this feasible node."""
        return [found for each in self._with_results if (found := each.placement_result(pod, node, snapshot))]

    def assume(self, pod: PodInfo, node: str, snapshot: Snapshot) -> PodInfo:
        """Run Reserve, put the pod on the node, and run PreBind. Returns the pod as it is there.

        If a plugin raises, nothing has changed.
        """
        snapshot.fork()
        try:
            for plugin in self.points["reserve"]:
                if annotations := plugin.annotate(pod, node, snapshot):
                    pod = pod.annotated(annotations)
                plugin.reserve(pod, node, snapshot)
            if made := extended_resource_claim_of(pod.pod, snapshot.cluster):  # only now is it known to need one
                pod = pod.with_claims({each.key: each for each in (*pod.claims, made)}.values())
            snapshot.add_pod(pod, node)
            for plugin in self.points["preBind"]:
                plugin.pre_bind(pod, node, snapshot)
        except BaseException:
            self.unreserve(pod, node, snapshot)
            snapshot.revert()
            raise
        if self._stateful:
            reserve, unreserve = (partial(step, pod, node, snapshot) for step in (self._reserve_again, self.unreserve))
            snapshot.reservations.add(pod.key, reserve, unreserve)
        snapshot.commit()
        return snapshot.node(node).by_key[pod.key] if pod.claims else pod

    bind = assume  # its released name

    def unreserve(self, pod: PodInfo, node: str, snapshot: Snapshot) -> None:
        for plugin in reversed(self.points["reserve"]):
            plugin.unreserve(pod, node, snapshot)

    def _reserve_again(self, pod: PodInfo, node: str, snapshot: Snapshot) -> None:
        for plugin in self._stateful:
            plugin.reserve(pod, node, snapshot)

    def _prepare_score(self, plugin: Plugin, pod: PodInfo, snapshot: Snapshot) -> PreparedScore | None:
        scorer = plugin.pre_score(pod, snapshot)
        return PreparedScore(plugin.name, self.weights[plugin.name], scorer, snapshot) if scorer else None
