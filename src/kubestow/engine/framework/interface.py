"""What a plugin implements.

A plugin does its per-pod work once, in `pre_filter` and `pre_score`, and hands back an object that judges many nodes
in one array operation.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kubestow.api.scheduler_config import DEFAULT_GATES
from kubestow.engine.arrays import Integers, Mask, Rows
from kubestow.engine.snapshot import PodInfo, Snapshot

if TYPE_CHECKING:
    from kubestow.engine.framework.filter_result import FilterResult

MAX_SCORE = 100

Scores = NDArray[Any]
"""Whole numbers, as integers or floats."""


class Invalidates(Enum):
    """Which nodes must be judged again when a pod comes to a node or leaves it."""

    NOTHING = auto()
    NODE = auto()
    CLUSTER = auto()


class Status(NamedTuple):
    reason: str
    nodes: Mask
    """One value for each of the rows that were asked about."""
    resolvable: bool = True
    """Whether evicting pods from the node might help."""


class Unschedulable(Exception):
    """Raised by `pre_filter` when no node need be looked at, and by `reserve` and `pre_bind` to give up."""


class PluginFailure(Exception):
    """The plugin could not decide, which ends the pod's whole attempt."""


class Filter:
    invalidates = Invalidates.CLUSTER
    costly = False
    """Ask only about nodes that earlier filters let through, and cache nothing."""
    lists_all_reasons = False
    """Otherwise a node is given only the first reason that applies."""
    only: Mask | None = None
    """Nodes outside this mask are set aside before any filter runs."""

    def statuses(self, rows: Rows) -> Iterable[Status]:
        return ()

    def room(self) -> Integers | float | None:
        """How many such pods each node that passes would take. None if only placing them can tell."""
        return np.inf if self.invalidates is Invalidates.NOTHING else None

    def beyond_help(self, rows: Integers) -> Mask:
        """Of nodes that it rejects for a resolvable reason: those that it would reject even if they were empty."""
        return np.zeros(len(rows), bool)

    def overlooks_nominated_pods(self) -> bool:
        """Whether kube-scheduler would skip the filter as things stand, and so not run it with those pods either."""
        return False

    def suppose(self, pod: PodInfo, row: int, sign: int) -> None:
        """A pod has come (1) or gone (-1) only for a what-if, as a nominated pod or a victim. A fork is open."""

    def doubts(self, row: int) -> bool:
        """Whether passing this node is a guess, which is not enough to evict pods for."""
        return False

    def detail(self, row: int) -> str | None:
        """For people: the numbers behind the rejection of this node."""
        return None

    def remedy(self, row: int) -> str | None:
        """For people: the smallest change after which this filter would pass the node."""
        return None

    def nearest(self, rows: Integers) -> int:
        """Which of these rejected nodes lacks least."""
        return int(rows[0])


class Scorer:
    invalidates = Invalidates.CLUSTER

    def raw(self, rows: Rows) -> Scores | None:
        """None when the plugin has no opinion on this pod."""
        return None

    def normalize(self, raw: Scores, feasible: Mask) -> Scores:
        """Bring all rows' raw scores to 0..100. Values at nodes that are not feasible only need to be finite."""
        return raw


@dataclass
class Constant(Scorer):
    """The same score everywhere: reported, but never added up."""

    score: int


class Nomination(NamedTuple):
    """A node that will take the pod once the victims have left it."""

    node: str
    victims: tuple[PodInfo, ...]
    budget_violations: int = 0


@dataclass(frozen=True)
class PluginSettings:
    """What a built-in plugin is built from: its `pluginConfig` arguments and the feature gates."""

    args: Mapping[str, Any] = field(default_factory=dict)
    gates: Mapping[str, bool] = field(default_factory=lambda: DEFAULT_GATES)


class Plugin:
    """Override the extension points that you need."""

    name: str
    weight = 1
    reads: ClassVar[tuple[str, ...] | None] = None
    """The attributes of PodInfo, such as "spec.tolerations", on which `pre_filter` and `pre_score` depend.

    Pods that agree on them share the results until the set of nodes changes. With None nothing is cached.
    """

    triggers: ClassVar[str | None] = None
    """An attribute of PodInfo: pods for which it is empty skip `pre_filter` and `pre_score`."""

    def pre_enqueue(self, pod: PodInfo) -> str | None:
        """Why the pod may not be scheduled yet, if so."""
        return None

    def pre_filter(self, pod: PodInfo, snapshot: Snapshot) -> Filter | None:
        return None

    def post_filter(self, verdict: "FilterResult") -> Nomination | None:
        """Called when no node is feasible. It must leave the snapshot as it found it."""
        return None

    def pre_score(self, pod: PodInfo, snapshot: Snapshot) -> Scorer | None:
        return None

    def annotate(self, pod: PodInfo, node: str, snapshot: Snapshot) -> Mapping[str, str]:
        """Annotations that the pod carries on the chosen node, and is bound with. Called before `reserve`."""
        return {}

    def reserve(self, pod: PodInfo, node: str, snapshot: Snapshot) -> None:
        """Called for the chosen node, before the pod is put on it."""

    def unreserve(self, pod: PodInfo, node: str, snapshot: Snapshot) -> None:
        """Undo what `reserve` did outside the snapshot. It may be called without a reserve, and more than once."""

    def pre_bind(self, pod: PodInfo, node: str, snapshot: Snapshot) -> None:
        """The last step before the placement stands."""


class BuiltIn(Plugin):
    """A plugin that a scheduler configuration can switch and give arguments to."""

    def __init__(self, settings: PluginSettings) -> None:
        self.settings = settings


def scale_to_highest(raw: Scores, feasible: Mask) -> Scores:
    """The highest raw score among the feasible nodes becomes 100."""
    highest = (raw * feasible).max()
    return raw * MAX_SCORE // highest if highest else np.zeros_like(raw)
