"""What a plugin's `pre_filter` and `pre_score` return: objects that judge many nodes in one array operation."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kubestow.engine.arrays import Integers, Mask, Rows
from kubestow.engine.snapshot import PodInfo

MAX_SCORE = 100

Scores = NDArray[Any]
"""Whole numbers, as integers or floats."""

ReplicaCheck = Callable[[int, int], bool]
"""Whether a row that passes would still do so with 1, then 2, then 3 replicas of the pod on it."""


class Invalidates(Enum):
    """Which nodes must be judged again when a pod comes to a node or leaves it."""

    NOTHING = auto()
    NODE = auto()
    CLUSTER = auto()


class Status(NamedTuple):
    """One reason, with the nodes that a filter rejects for it."""

    reason: str
    nodes: Mask
    """One value for each of the rows that were asked about."""
    resolvable: bool = True
    """Whether preemption might help. If not, kube-scheduler's code is UnschedulableAndUnresolvable."""


class Formula(NamedTuple):
    """Says that a node's result follows from its values in these arrays, so that equal nodes can share it."""

    constants: Hashable
    """All else that the result depends on."""
    inputs: Sequence[NDArray[Any]]


class Unschedulable(Exception):
    """Raised by `pre_filter` when no node need be looked at, and by `reserve` and `pre_bind` to give up."""


class PluginFailure(Exception):
    """The plugin could not decide, which ends the pod's whole attempt."""


class Filter:
    """Pods that look the same to its plugin share one, so it must hold nothing that differs between them."""

    invalidates = Invalidates.CLUSTER
    costly = False
    """Ask only about nodes that earlier filters let through, and cache nothing."""
    lists_all_reasons = False
    """Otherwise a node is given only the first reason that applies."""
    only: Mask | None = None
    """As a PreFilterResult: no filter runs on the nodes outside this mask."""

    def statuses(self, rows: Rows) -> Iterable[Status]:
        return ()

    def formula(self) -> Formula | None:
        return None

    def max_pods(self) -> Integers | float | None:
        """How many such pods each node that passes would take. None if only placing them can tell."""
        return np.inf if self.invalidates is Invalidates.NOTHING else None

    def replica_check(self) -> ReplicaCheck | None:
        """None if a replica on one node may sway the verdict on another, or if only placing it can tell."""
        return (lambda row, replicas: True) if self.max_pods() is np.inf else None

    def unresolvable(self, rows: Integers) -> Mask:
        """Of nodes that it rejects for a resolvable reason: those that it would reject even if they were empty."""
        return np.zeros(len(rows), bool)

    def lacking(self) -> Mapping[str, Integers] | None:
        """If it only compares totals: how much of each resource victims would have to free on each node."""
        return None

    def swayed_by_victims(self, priority: int) -> Mask | bool:
        """The nodes whose verdict may change, or be in doubt, when some of their own pods of lower priority leave.

        Preemption needs a dry run on these. True stands for all nodes, and False for none.
        """
        return self.costly or self.invalidates is not Invalidates.NOTHING

    def overlooks_nominated_pods(self) -> bool:
        """Whether kube-scheduler would skip the filter as things stand, and so not run it with those pods either."""
        return False

    def suppose(self, pod: PodInfo, row: int, sign: int) -> None:
        """A pod has come (1) or gone (-1) only for a what-if, as a nominated pod or a victim. A fork is open."""

    def doubts(self, row: int) -> bool:
        """Whether the node passes only on a guess. No pod is preempted for a guess."""
        return False

    def detail(self, row: int) -> str | None:
        """For people: the numbers behind the rejection of this node."""
        return None

    def remedy(self, row: int) -> str | None:
        """For people: the smallest change after which this filter would pass the node."""
        return None

    def detail_codes(self, rows: Integers) -> Integers | None:
        """A code for each of these rejected nodes, the same where `detail` is. None if each has its own numbers."""
        return None

    def unsuitable(self, rows: Integers) -> Mask:
        """Of these nodes: those that lack a kind of thing that the pod needs, so that advice about them comes last."""
        return np.zeros(len(rows), bool)

    def nearest(self, rows: Integers) -> int:
        """Which of these rejected nodes lacks least."""
        return int(rows[0])


class Scorer:
    invalidates = Invalidates.CLUSTER

    def raw(self, rows: Rows) -> Scores | None:
        """None when the plugin has no opinion on this pod."""
        return None

    def formula(self) -> Formula | None:
        """Of `raw`."""
        return None

    def normalize(self, raw: Scores, feasible: Mask) -> Scores:
        """Bring all rows' raw scores to 0..100. Values at nodes that are not feasible only need to be finite."""
        return raw

    def peaks_at(self, row: int) -> bool:
        """Whether no node can score higher than this one, whichever are feasible. False is always safe."""
        return False

    def replica_step(self, nodes: Mask) -> int | None:
        """What a replica of the pod on one of these nodes adds to its raw score.

        None if that varies, if another node's changes, or if `normalize` reads more than the feasible raw scores.
        """
        return 0 if self.invalidates is Invalidates.NOTHING else None


@dataclass
class Constant(Scorer):
    """The same score everywhere: reported, but never added up."""

    score: int


def scale_to_highest(raw: Scores, feasible: Mask) -> Scores:
    """The highest raw score among the feasible nodes becomes 100."""
    highest = (raw * feasible).max()
    return raw * MAX_SCORE // highest if highest else np.zeros_like(raw)
