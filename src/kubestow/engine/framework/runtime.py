"""The scheduling cycle of one profile."""

from collections.abc import Mapping, Sequence

import numpy as np

from kubestow.engine.arrays import Mask
from kubestow.engine.framework.cache import PluginCache, PodSignature, PreparedFilter, PreparedScore
from kubestow.engine.framework.filter_result import FilterResult
from kubestow.engine.framework.interface import Nomination, Plugin, PluginFailure, Scores, Unschedulable
from kubestow.engine.snapshot import PodInfo, Snapshot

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
    return any(getattr(type(plugin), method) is not getattr(Plugin, method) for method in POINTS[point])


class Framework:
    def __init__(
        self, points: Mapping[str, Sequence[Plugin]], weights: Mapping[str, int], *, cached: bool = True
    ) -> None:
        self.points = {point: list(points.get(point, ())) for point in POINTS}
        self._weights = weights
        likeness = PodSignature(self.points["filter"] + self.points["score"])
        self._checks = PluginCache(self.points["filter"], PreparedFilter.prepare, likeness, cached=cached)
        self._ratings = PluginCache(self.points["score"], self._rating, likeness, cached=cached)

    def gate(self, pod: PodInfo) -> str | None:
        """Why the pod is kept out of the queue, if it is."""
        for plugin in self.points["preEnqueue"]:
            if reason := plugin.pre_enqueue(pod):
                return reason
        return None

    def filter(self, pod: PodInfo, snapshot: Snapshot) -> FilterResult:
        try:
            return FilterResult(pod, snapshot, self._checks(pod, snapshot))
        except Unschedulable as rejection:
            return FilterResult.stopped(pod, snapshot, str(rejection))
        except PluginFailure as failure:
            return FilterResult.stopped(pod, snapshot, str(failure), failed=True)

    def post_filter(self, verdict: FilterResult) -> Nomination | None:
        for plugin in () if verdict.general_reason else self.points["postFilter"]:
            if nomination := plugin.post_filter(verdict):
                return nomination
        return None

    def scores(self, verdict: FilterResult) -> dict[str, Scores]:
        """Each plugin's weighted score for each row. A plugin with no opinion on the pod is absent."""
        scores = {}
        for rating in self._ratings(verdict.pod, verdict.snapshot):
            if rating.constant is not None:
                scores[rating.plugin] = np.full(verdict.snapshot.size, rating.constant)
            elif (weighted := rating.weighted(verdict.feasible)) is not None:
                scores[rating.plugin] = weighted
        return scores

    def choose(self, verdict: FilterResult, among: Mask | None = None) -> int | None:
        """The row of the best feasible node; of equals, the lowest. A nominated node that fits wins unscored."""
        pod, snapshot = verdict.pod, verdict.snapshot
        feasible = verdict.feasible if among is None else verdict.feasible & among
        if not feasible.size or not feasible[first := int(feasible.argmax())]:
            return None
        if (nominated := snapshot.rows.get(pod.pod.status.nominated_node_name)) is not None and feasible[nominated]:
            return nominated
        total = None
        for rating in self._ratings(pod, snapshot):
            if rating.constant is None and (weighted := rating.weighted(feasible)) is not None:
                total = weighted if total is None else total + weighted
        if total is None:
            return first
        best = int(total.argmax())
        return best if feasible[best] else int(((total + 1) * feasible).argmax())

    def bind(self, pod: PodInfo, node: str, snapshot: Snapshot) -> None:
        """Reserve, pre-bind and put the pod on the node. If a plugin raises, nothing has changed."""
        snapshot.fork()
        try:
            for plugin in self.points["reserve"]:
                if annotations := plugin.annotate(pod, node, snapshot):
                    pod = pod.annotated(annotations)
                plugin.reserve(pod, node, snapshot)
            snapshot.add_pod(pod, node)
            for plugin in self.points["preBind"]:
                plugin.pre_bind(pod, node, snapshot)
        except BaseException:
            self.unreserve(pod, node, snapshot)
            snapshot.revert()
            raise
        snapshot.commit()

    def unreserve(self, pod: PodInfo, node: str, snapshot: Snapshot) -> None:
        for plugin in reversed(self.points["reserve"]):
            plugin.unreserve(pod, node, snapshot)

    def _rating(self, plugin: Plugin, pod: PodInfo, snapshot: Snapshot) -> PreparedScore | None:
        scorer = plugin.pre_score(pod, snapshot)
        return PreparedScore(plugin.name, self._weights[plugin.name], scorer, snapshot) if scorer else None
