"""NodeResourcesBalancedAllocation: prefers nodes whose resources would be evenly used.

Upstream: pkg/scheduler/framework/plugins/noderesources/balanced_allocation.go.
"""

from dataclasses import dataclass

import numpy as np

from kubestow.api.errors import InputError
from kubestow.api.scheduler_config import repeated
from kubestow.engine.arrays import Rows
from kubestow.engine.framework.interface import (
    MAX_SCORE,
    BuiltIn,
    Constant,
    Formula,
    Invalidates,
    PluginSettings,
    Scorer,
    Scores,
)
from kubestow.engine.plugins.arguments import Arguments
from kubestow.engine.plugins.scored_resources import (
    CPU_AND_MEMORY,
    ResourceWeight,
    ScoredResource,
    following,
    formula_of,
    scored_resources,
)
from kubestow.engine.snapshot import PodInfo, Snapshot

_TWO, _HALF_OF_MAX = np.array(2.0), np.array(MAX_SCORE / 2)


class NodeResourcesBalancedAllocationArgs(Arguments, frozen=True):
    resources: tuple[ResourceWeight, ...] = ()


class BalancedAllocation(BuiltIn):
    name = "NodeResourcesBalancedAllocation"
    reads = ("resources.requests",)

    def __init__(self, settings: PluginSettings) -> None:
        super().__init__(settings)
        self.resources = NodeResourcesBalancedAllocationArgs.of(settings).resources or CPU_AND_MEMORY
        if twice := repeated(each.name for each in self.resources):
            raise InputError(f"resources names {twice} twice")
        if any(each.weight > 1 for each in self.resources):
            raise InputError("resources: each weight must be 1")

    def pre_score(self, pod: PodInfo, snapshot: Snapshot) -> Scorer | None:
        gates, requests = self.settings.gates, pod.resources.requests
        if gates["balance_skips_best_effort"] and not any(requests.get(each.name) for each in self.resources):
            return None
        resources = scored_resources(self.resources, pod, snapshot, gates, with_defaults=False)
        return following(resources, self.scorer(resources))

    def scorer(self, resources: list[ScoredResource]) -> Scorer:
        if self.settings.gates["balance_scores_the_change"]:
            return _Improvement(_Balance(resources), _Balance([each.without_pod() for each in resources]))
        return _Balance(resources) if resources else Constant(MAX_SCORE)


@dataclass
class _Improvement(Scorer):
    """From 50 to 100. A pod that leaves the balance as it is gets 75."""

    invalidates = Invalidates.NODE
    after: "_Balance"
    before: "_Balance"

    def formula(self) -> Formula | None:
        return formula_of(self.after.resources, _Improvement)

    def raw(self, rows: Rows) -> Scores:
        half = MAX_SCORE // 2
        score: Scores = half + np.floor((half + self.after.raw(rows) - self.before.raw(rows)) * 0.5)
        return score


@dataclass
class _Balance(Scorer):
    """One minus the standard deviation of the shares in use.

    The order of the float operations is kube-scheduler's, since the result is cut to a whole number.
    """

    invalidates = Invalidates.NODE
    resources: list[ScoredResource]

    def formula(self) -> Formula | None:
        return formula_of(self.resources, _Balance)

    def raw(self, rows: Rows) -> Scores:
        shares = [each.share_used(rows) for each in self.resources]
        if len(shares) == 2 and self.resources[0].everywhere and self.resources[1].everywhere:
            spread = np.abs(np.subtract(shares[0], shares[1], shares[0]), shares[0])
        else:
            table, present = np.array(shares), np.array([each.present(rows) for each in self.resources])
            count = np.maximum(present.sum(axis=0), 1)
            squares = (table - table.sum(axis=0) / count) ** 2 * present
            gap = table.max(axis=0) - np.where(present, table, 1).min(axis=0)
            spread = np.where(count == 2, gap, 2 * np.sqrt(squares.sum(axis=0) / count))
        # `spread` is twice the deviation. A factor of two changes no rounding.
        score: Scores = np.subtract(_TWO, spread, spread)
        score *= _HALF_OF_MAX
        return np.floor(score, score)
