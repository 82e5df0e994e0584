"""NodeResourceTopologyMatch: as Crane's plugin of that name, picks a pod's NUMA nodes. It is off unless enabled."""

from collections.abc import Iterator, Mapping

from kubestow.api import crane
from kubestow.api.crane import Shares, TopologyRequest
from kubestow.api.pod import Pod
from kubestow.api.resources import CPU, format_amount
from kubestow.engine.arrays import Integers, Rows
from kubestow.engine.framework.interface import (
    MAX_SCORE,
    BuiltIn,
    Filter,
    Invalidates,
    PluginSettings,
    Scorer,
    Scores,
    Status,
    Unschedulable,
)
from kubestow.engine.framework.runtime import Framework
from kubestow.engine.plugins.arguments import Arguments
from kubestow.engine.plugins.topology_match_zones import FreeZones, Unmanaged, Zones, ZoneState, usable
from kubestow.engine.snapshot import PodInfo, Snapshot
from kubestow.engine.snapshot.numa_states import ByState

NOT_ENOUGH = "node(s) had insufficient resource of NUMA node"
NO_TOPOLOGY = "node(s) failed to get NRT"

# scheduler-plugins has another plugin of the same name, and only the arguments tell the two apart.
_NAMESAKES_ARGUMENTS = {"scoringStrategy", "cacheResyncPeriodSeconds", "cache", "discardReservedNodes"}
_NAMESAKE = "NodeResourceTopologyMatch has the arguments of scheduler-plugins, not of Crane, and is left out"
_NO_TOPOLOGIES = "NodeResourceTopologyMatch is on, but no NodeResourceTopology of topology.crane.io could be read"

# An outcome is a score, or one of these.
_SHORT, _UNKNOWN = MAX_SCORE + 1, MAX_SCORE + 2


class _Arguments(Arguments, frozen=True):
    topology_aware_resources: tuple[str, ...] = ()


class TopologyMatch(BuiltIn):
    name = "NodeResourceTopologyMatch"
    reads = ("cpu_wish", "cpu_wording")

    def __init__(self, settings: PluginSettings) -> None:
        self._is_namesake = not _NAMESAKES_ARGUMENTS.isdisjoint(settings.args)
        self._resources = () if self._is_namesake else _Arguments.of(settings).topology_aware_resources or (CPU,)

    @classmethod
    def of(cls, framework: Framework) -> "TopologyMatch | None":
        """The framework's instance, if it is at work there."""
        return next((each for each in framework.points["filter"] if isinstance(each, cls) and each.active), None)

    @property
    def active(self) -> bool:
        return CPU in self._resources

    def pre_filter(self, pod: PodInfo, snapshot: Snapshot) -> Filter | None:
        if self._is_namesake:
            snapshot.warn(_NAMESAKE)
        if not (wish := self._wish(pod)):
            return None
        if not snapshot.cluster.crane_topologies:
            snapshot.warn(_NO_TOPOLOGIES)
        if crane.UNKNOWN_POLICY in crane.invalid_annotations(pod.pod):
            snapshot.warn(crane.UNKNOWN_POLICY, pod.key)
        return _Match(wish, snapshot.tracker(Zones))

    def pre_score(self, pod: PodInfo, snapshot: Snapshot) -> Scorer | None:
        return _Match(wish, snapshot.tracker(Zones)) if (wish := self._wish(pod)) else None

    def annotate(self, pod: PodInfo, node: str, snapshot: Snapshot) -> Mapping[str, str]:
        if shares := self.result(pod, node, snapshot):
            return {crane.RESULT: crane.encode_result(shares)}
        # A result that was copied along with the pod speaks of another node.
        return {crane.RESULT: ""} if self.active and pod.pod.metadata.annotations.get(crane.RESULT) else {}

    def result(self, pod: PodInfo, node: str, snapshot: Snapshot) -> Shares:
        """What the pod would be given there: nothing if the kubelet decides. Raises Unschedulable."""
        if (
            not (wish := self._wish(pod))
            or (state := snapshot.tracker(Zones)[snapshot.rows[node]]) is Unmanaged.KUBELETS
        ):
            return {}
        if isinstance(state, FreeZones) and (shares := state.assign(wish)):
            return shares
        raise Unschedulable(NO_TOPOLOGY if state is Unmanaged.UNKNOWN else NOT_ENOUGH)

    def deciders(self, pod: PodInfo, snapshot: Snapshot) -> dict[str, str]:
        """For each node, who decides about this pod's CPUs: this plugin or `kubelet`."""
        if not self._wish(pod):
            return {}
        zones = snapshot.tracker(Zones)
        return {
            name: "kubelet" if zones[row] is Unmanaged.KUBELETS else self.name for name, row in snapshot.rows.items()
        }

    def _wish(self, pod: PodInfo) -> TopologyRequest | None:
        if not (self.active and (wish := pod.cpu_wish)):
            return None
        return wish._replace(requests={name: n for name, n in wish.requests.items() if n and name in self._resources})


def cpu_zones(shares: Shares) -> dict[str, int]:
    """Whole CPUs by zone."""
    return {zone: share[CPU] // 1000 for zone, share in sorted(shares.items()) if share.get(CPU)}


def with_zones(numa: dict[str, list[int]], pod: Pod, shares: Shares) -> dict[str, list[int]]:
    """The kubelet's NUMA nodes of each container, and those of the result."""
    if not (ids := {each for each in map(crane.numa_id, shares) if each is not None}):
        return numa
    targets = crane.target_containers(pod).values()
    return numa | {each.name: sorted(ids.union(numa.get(each.name, ()))) for each in targets}


class _Match(Filter, Scorer):
    invalidates = Invalidates.NODE

    def __init__(self, wish: TopologyRequest, zones: Zones) -> None:
        self._wish, self._zones = wish, zones
        self._by_state = ByState[ZoneState](self._outcome)

    def statuses(self, rows: Rows) -> Iterator[Status]:
        outcomes = self._outcomes(rows)
        yield Status(NO_TOPOLOGY, outcomes == _UNKNOWN, resolvable=False)
        yield Status(NOT_ENOUGH, outcomes == _SHORT)

    def raw(self, rows: Rows) -> Scores:
        outcomes = self._outcomes(rows)
        return outcomes * (outcomes <= MAX_SCORE)

    def detail(self, row: int) -> str | None:
        if not isinstance(room := self._zones[row], FreeZones):
            return "it has no NodeResourceTopology of topology.crane.io"
        asked = self._wish.requests
        free = "; ".join(f"{zone}: {_listed({n: usable(left, n) for n in asked})}" for zone, left in room.zones())
        where = "one zone" if room.keeps_together(self._wish) else "any zones"
        return f"needs {_listed(asked)} in {where}; free in {free or 'no zone'}"

    def remedy(self, row: int) -> str | None:
        if not isinstance(room := self._zones[row], FreeZones):
            return "run the node's agent with --publish crane"
        return f'annotate the pod {crane.AWARENESS}: "false"' if room.assign(self._wish._replace(aware=False)) else None

    def _outcomes(self, rows: Rows) -> Integers:
        self._zones.settle()
        return self._by_state.of(self._zones.states, self._zones.numbers[rows])

    def _outcome(self, state: ZoneState) -> int:
        if not isinstance(state, FreeZones):
            return _UNKNOWN if state is Unmanaged.UNKNOWN else 0
        return MAX_SCORE // len(shares) if (shares := state.assign(self._wish)) else _SHORT


def _listed(amounts: Mapping[str, int]) -> str:
    return ", ".join(f"{format_amount(name, amount)} {name}" for name, amount in amounts.items())
