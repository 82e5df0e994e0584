"""What a plugin implements. It mirrors kube-scheduler's pkg/scheduler/framework/interface.go.

A plugin does its per-pod work once, in `pre_filter` and `pre_score`, and hands back an object that judges many nodes
in one array operation.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from kubestow.api.dra import ResourceClaim
from kubestow.api.kind import Kind
from kubestow.api.meta import Object
from kubestow.api.pod import Pod
from kubestow.api.versions import features_of
from kubestow.engine.arrays import Mask
from kubestow.engine.framework.filter_result import FilterResult
from kubestow.engine.framework.types import (
    MAX_SCORE,
    Constant,
    Filter,
    Formula,
    Invalidates,
    PluginFailure,
    Scorer,
    Scores,
    Status,
    Unschedulable,
    scale_to_highest,
)
from kubestow.engine.snapshot import PodInfo, Snapshot

__all__ = [
    "MAX_SCORE",
    "BuiltIn",
    "Constant",
    "Deallocation",
    "Filter",
    "Formula",
    "Invalidates",
    "Nomination",
    "Plugin",
    "PluginFailure",
    "PluginResult",
    "PluginSettings",
    "PostFilterResult",
    "Scorer",
    "Scores",
    "Settings",
    "Status",
    "Unschedulable",
    "scale_to_highest",
]


class Nomination(NamedTuple):
    """A node that will take the pod once the victims have left it."""

    node: str
    victims: tuple[PodInfo, ...]
    budget_violations: int = 0


class Deallocation(NamedTuple):
    """Allocated claims that no other pod uses, and that tie the pod to nodes where it does not fit."""

    claims: tuple[ResourceClaim, ...]


PostFilterResult = Nomination | Deallocation


class PluginResult(NamedTuple):
    """What a plugin gives a pod on a node."""

    numa: Mapping[str, list[int]] = {}
    """NUMA nodes by container, besides those that the kubelet chooses."""
    values: Mapping[str, Any] = {}
    """Shown with the placement, by their keys in the JSON output."""


@dataclass(frozen=True)
class PluginSettings:
    """What a built-in plugin is built from: its `pluginConfig` arguments and the feature gates."""

    args: Mapping[str, Any] = field(default_factory=dict)
    gates: Mapping[str, bool] = field(default_factory=lambda: features_of(None))
    """The gates and behaviours of `api.versions`, with the user's overrides."""


Settings = PluginSettings  # its released name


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
    score_triggers: ClassVar[str | None] = None
    """An attribute of PodInfo: all pods for which it is empty share one result of `pre_score`."""
    reads_annotations: tuple[str, ...] = ()
    """The annotations that it reads. Pods that differ in them share no results, and live reads keep them."""
    reads_kinds: tuple[Kind[Object], ...] = ()
    """Further kinds that it finds in `snapshot.cluster.objects`. The live roles watch them while it is enabled."""

    def pre_enqueue(self, pod: PodInfo) -> str | None:
        """Why the pod may not be scheduled yet, if so."""
        return None

    def pre_filter(self, pod: PodInfo, snapshot: Snapshot) -> Filter | None:
        return None

    def post_filter(self, filtered: FilterResult) -> PostFilterResult | None:
        """Called when no node is feasible. It must leave the snapshot as it found it."""
        return None

    def pre_score(self, pod: PodInfo, snapshot: Snapshot) -> Scorer | None:
        return None

    def annotate(self, pod: PodInfo, node: str, snapshot: Snapshot) -> Mapping[str, str]:
        """Annotations that the pod carries on the chosen node, and is bound with. Called before `reserve`."""
        return {}

    def reserve(self, pod: PodInfo, node: str, snapshot: Snapshot) -> None:
        """Called for the chosen node before the pod is put on it, in a simulation too."""

    def unreserve(self, pod: PodInfo, node: str, snapshot: Snapshot) -> None:
        """Undo what `reserve` did outside the snapshot. It may be called without a reserve, and more than once.

        It runs when a later step fails, a fork is reverted, the pod is evicted, or a planner's question ends.
        """

    def pre_bind(self, pod: PodInfo, node: str, snapshot: Snapshot) -> None:
        """The last step before the placement stands."""

    def placement_result(self, pod: PodInfo, node: str, snapshot: Snapshot) -> PluginResult | None:
        """What the pod would be given on this feasible node."""
        return None

    def explain_result(self, pod: PodInfo, feasible: Mask, snapshot: Snapshot) -> Mapping[str, Any]:
        """Shown with the pod's explanation, by their keys in the JSON output."""
        return {}

    def assigns_numa_nodes(self, pod: PodInfo) -> bool:
        """Whether it chooses NUMA nodes for this pod, so that a node's totals do not tell whether the pod fits."""
        return False

    def warning_events(self, pod: Pod) -> list[tuple[str, str]]:
        """The reason and message of each event to record when a live scheduler first sees the pod."""
        return []


class BuiltIn(Plugin):
    """A plugin that a scheduler configuration can switch and give arguments to."""

    reads_selectors: ClassVar[bool] = False
    """Whether it reads Services or controllers. Any other plugin is taken to."""

    def __init__(self, settings: PluginSettings) -> None:
        self.settings = settings
