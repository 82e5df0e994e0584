"""NodeResourceTopologyMatch: as Crane's plugin of that name, picks a pod's NUMA nodes. It is off unless enabled."""

from collections.abc import Iterator, Mapping
from typing import Any

from kubestow.api import crane
from kubestow.api.crane import PinningRequest, Shares
from kubestow.api.kind import Kind
from kubestow.api.meta import Object
from kubestow.api.pod import Pod
from kubestow.api.resources import CPU, format_amount
from kubestow.engine.arrays import Integers, Mask, Rows
from kubestow.engine.framework.interface import (
    MAX_SCORE,
    BuiltIn,
    Filter,
    Invalidates,
    PluginResult,
    Scorer,
    Scores,
    Settings,
    Status,
    Unschedulable,
)
from kubestow.engine.plugins.arguments import Arguments
from kubestow.engine.plugins.topology_match_zones import FreeZones, Unmanaged, Zones, ZoneState, usable
from kubestow.engine.snapshot import PodInfo, Snapshot
from kubestow.engine.snapshot.numa_states import ByState

NOT_ENOUGH = "node(s) had insufficient resource of NUMA node"
NO_TOPOLOGY = "node(s) failed to get NRT"

# scheduler-plugins has another plugin of the same name, and only the arguments tell the two apart.
_NAMESAKES_ARGUMENTS = {"scoringStrategy", "cacheResyncPeriodSeconds", "cache", "discardReservedNodes"}
_NAMESAKE = "NodeResourceTopologyMatch has the arguments of scheduler-plugins, not of Crane, and is ignored"
_NO_TOPOLOGIES = "NodeResourceTopologyMatch is on, but no NodeResourceTopology of topology.crane.io could be read"

# An outcome is a score, or one of these.
_SHORT, _UNKNOWN = MAX_SCORE + 1, MAX_SCORE + 2


class TopologyMatchArgs(Arguments, frozen=True):
    topology_aware_resources: tuple[str, ...] = ()


class TopologyMatch(BuiltIn):
    name = "NodeResourceTopologyMatch"
    reads = ("spec.containers", "pod.metadata.owner_references")
    reads_annotations: tuple[str, ...] = (crane.POLICY, crane.AWARENESS, crane.RESULT)
    reads_kinds: tuple[Kind[Object], ...] = (crane.KIND,)

    def __init__(self, settings: Settings) -> None:
        self._is_namesake = not _NAMESAKES_ARGUMENTS.isdisjoint(settings.args)
        self._resources = () if self._is_namesake else TopologyMatchArgs.of(settings).topology_aware_resources or (CPU,)
        if not self.active:
            self.reads_annotations = self.reads_kinds = ()

    @property
    def active(self) -> bool:
        return CPU in self._resources

    def pre_filter(self, pod: PodInfo, snapshot: Snapshot) -> Filter | None:
        if self._is_namesake:
            snapshot.warn(_NAMESAKE)
        if not (request := self._request(pod)):
            return None
        if not snapshot.cluster.objects(crane.KIND):
            snapshot.warn(_NO_TOPOLOGIES)
        if crane.UNKNOWN_POLICY in crane.invalid_annotations(pod.pod):
            snapshot.warn(crane.UNKNOWN_POLICY, pod.key)
        return _Match(request, snapshot.tracker(Zones))

    def pre_score(self, pod: PodInfo, snapshot: Snapshot) -> Scorer | None:
        return _Match(request, snapshot.tracker(Zones)) if (request := self._request(pod)) else None

    def annotate(self, pod: PodInfo, node: str, snapshot: Snapshot) -> Mapping[str, str]:
        if shares := self._shares(pod, node, snapshot):
            return {crane.RESULT: crane.encode_result(shares)}
        # A result that was copied along with the pod speaks of another node.
        return {crane.RESULT: ""} if self.active and pod.pod.metadata.annotations.get(crane.RESULT) else {}

    def placement_result(self, pod: PodInfo, node: str, snapshot: Snapshot) -> PluginResult | None:
        if not (shares := self._shares(pod, node, snapshot)):
            return None
        ids = sorted(each for each in map(crane.numa_id, shares) if each is not None)
        numa = {each.name: ids for each in crane.target_containers(pod.pod).values()} if ids else {}
        return PluginResult(numa, {"cpuZones": _whole_cpus(shares)})

    def explain_result(self, pod: PodInfo, feasible: Mask, snapshot: Snapshot) -> Mapping[str, Any]:
        if not (self._request(pod) and snapshot.rows):
            return {}
        zones = snapshot.tracker(Zones)
        shares = {name: self._shares(pod, name, snapshot) for name in snapshot.names(feasible)}
        return {
            "cpusDecidedBy": {
                name: "kubelet" if zones[row] is Unmanaged.KUBELETS else self.name
                for name, row in snapshot.rows.items()
            },
            "cpuZones": {name: _whole_cpus(each) for name, each in shares.items() if each},
        }

    def assigns_numa_nodes(self, pod: PodInfo) -> bool:
        return self._request(pod) is not None

    def warning_events(self, pod: Pod) -> list[tuple[str, str]]:
        return [(crane.INVALID_REASON, message) for message in crane.invalid_annotations(pod)] if self.active else []

    def _shares(self, pod: PodInfo, node: str, snapshot: Snapshot) -> Shares:
        """What the pod would be given there: nothing if the kubelet decides. Raises Unschedulable."""
        if (
            not (request := self._request(pod))
            or (state := snapshot.tracker(Zones)[snapshot.rows[node]]) is Unmanaged.KUBELETS
        ):
            return {}
        if isinstance(state, FreeZones) and (shares := state.assign(request)):
            return shares
        raise Unschedulable(NO_TOPOLOGY if state is Unmanaged.UNKNOWN else NOT_ENOUGH)

    def _request(self, pod: PodInfo) -> PinningRequest | None:
        if not (self.active and (request := crane.topology_request(pod.pod))):
            return None
        return request._replace(
            requests={name: n for name, n in request.requests.items() if n and name in self._resources}
        )


def _whole_cpus(shares: Shares) -> dict[str, int]:
    return {zone: share[CPU] // 1000 for zone, share in sorted(shares.items()) if share.get(CPU)}


class _Match(Filter, Scorer):
    invalidates = Invalidates.NODE

    def __init__(self, request: PinningRequest, zones: Zones) -> None:
        self._request, self._zones = request, zones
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
        asked = self._request.requests
        free = "; ".join(f"{zone}: {_listed({n: usable(left, n) for n in asked})}" for zone, left in room.zones())
        where = "one zone" if room.keeps_together(self._request) else "any zones"
        return f"needs {_listed(asked)} in {where}; free in {free or 'no zone'}"

    def remedy(self, row: int) -> str | None:
        if not isinstance(room := self._zones[row], FreeZones):
            return "run the node's agent with --publish crane"
        return (
            f'annotate the pod {crane.AWARENESS}: "false"' if room.assign(self._request._replace(aware=False)) else None
        )

    def _outcomes(self, rows: Rows) -> Integers:
        self._zones.settle()
        return self._by_state.of(self._zones.states, self._zones.numbers[rows])

    def _outcome(self, state: ZoneState) -> int:
        if not isinstance(state, FreeZones):
            return _UNKNOWN if state is Unmanaged.UNKNOWN else 0
        return MAX_SCORE // len(shares) if (shares := state.assign(self._request)) else _SHORT


def _listed(amounts: Mapping[str, int]) -> str:
    return ", ".join(f"{format_amount(name, amount)} {name}" for name, amount in amounts.items())
