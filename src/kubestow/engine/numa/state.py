"""A node as the kubelet's resource managers see it: their settings, and each resource's use on each NUMA node."""

from collections.abc import Mapping
from enum import Enum, StrEnum, auto
from functools import cached_property, lru_cache
from typing import NamedTuple, Self

import msgspec

from kubestow.api.resources import CPU
from kubestow.engine.numa.bounds import Bounds, Counts, exactly, minus, plus
from kubestow.engine.numa.masks import numa_nodes_of
from kubestow.engine.numa.pod_request import PodRequest

UNGROUPED = 0
ANY_GROUP = -1

Groups = tuple[frozenset[int], ...]
"""For each NUMA node, the masks that may be its Memory Manager group: the NUMA nodes that its pinned memory spans."""


class TopologyPolicy(StrEnum):
    NONE = "none"
    BEST_EFFORT = "best-effort"
    RESTRICTED = "restricted"
    SINGLE_NUMA_NODE = "single-numa-node"


class PodLevel(Enum):
    """What the CPU Manager and Memory Manager pin for a pod that has pod-level resources."""

    UNPINNED = auto()
    CONTAINERS = auto()
    POD = auto()
    UNKNOWN = auto()


class Value(msgspec.Struct, frozen=True, cache_hash=True, dict=True):
    def replace(self, **changes: object) -> Self:
        return msgspec.structs.replace(self, **changes)


class NumaLayout(Value, frozen=True):
    """The hardware and the kubelet's settings: the part of a `NumaState` that pods do not change."""

    ids: tuple[int, ...]
    sockets: tuple[int, ...]
    capacity: tuple[tuple[str, Counts], ...]
    managed: frozenset[str]
    """The resources that the kubelet allocates by NUMA node."""
    policy: TopologyPolicy = TopologyPolicy.NONE
    pod_scope: bool = False
    threads: int = 1
    full_pcpus_only: bool = False
    distances: tuple[tuple[int, ...], ...] = ()
    """Empty unless the policy option prefer-closest-numa-nodes applies."""
    assumed: bool = False
    """It comes from a node group's template, not from the node's own report."""
    complete: bool = True
    """False if the exporter publishes no policy options, no memory groups and nothing that init containers hold."""
    possible_distances: tuple[tuple[int, ...], ...] = ()
    """The distances, if it is unknown whether prefer-closest-numa-nodes is on."""
    distribute_cpus: bool = False
    uncore_cache: int = 0
    """The CPUs that share a last-level cache, if the option prefer-align-cpus-by-uncorecache is on."""
    narrow_device_hints: bool = False
    """A device's hints have only NUMA nodes with such devices."""
    pod_level: PodLevel = PodLevel.UNPINNED

    @cached_property
    def size(self) -> int:
        return len(self.ids)

    @cached_property
    def all_numa_nodes(self) -> int:
        return (1 << self.size) - 1

    @cached_property
    def capacity_of(self) -> dict[str, Counts]:
        return dict(self.capacity)

    def numa_ids(self, mask: int) -> list[int]:
        return [self.ids[numa_node] for numa_node in numa_nodes_of(mask & self.all_numa_nodes)]


class Share(NamedTuple):
    """What is held of one resource, and the best prediction within those bounds."""

    bounds: Bounds
    guess: Counts


class Holding(NamedTuple):
    """The CPUs, memory and devices allocated to one pod. Callers only keep it for `release`."""

    shares: tuple[tuple[str, Share], ...] = ()
    pins: Share | None = None
    """1 for each NUMA node that its memory blocks span."""
    maybe_reported: bool = False
    """It was charged on top of a report that may count it already."""
    alternatives: "tuple[Holding, ...]" = ()
    """Its holding in each of the state's alternatives."""


class ShareSum(NamedTuple):
    """A sum of shares from which one can be subtracted exactly, however uncertain the others are."""

    guess: Counts
    entries: tuple[Bounds, ...] = ()
    """One for each set of uncertain NUMA nodes."""

    def adjusted(self, share: Share, sign: int) -> "ShareSum":
        if not any(share.bounds.high):
            return self
        move = plus if sign > 0 else minus
        entry, uncertain = share.bounds, share.bounds.uncertain
        entries = [each for each in self.entries if each.uncertain != uncertain]
        for old in self.entries:
            if old.uncertain == uncertain:
                least, most = old.least(uncertain), old.most(uncertain)
                sums = ((uncertain, least + sign * entry.least(uncertain), most + sign * entry.most(uncertain)),)
                entry = Bounds(move(old.low, entry.low), move(old.high, entry.high), sums if uncertain else ())
                break
        else:
            if sign < 0:
                raise ValueError("this holding was not charged to this state")
        if any(entry.high):
            entries.append(entry)
        return ShareSum(move(self.guess, share.guess), tuple(sorted(entries)))


class ResourceAccount(Value, frozen=True):
    """One resource: what is free is `allocatable` less `reported` and `charged`."""

    allocatable: Counts
    reported: Share
    """In use by pods whose NUMA nodes are unknown."""
    requested: tuple[int, int] | None
    """The least and most that those pods hold by their specs; None if the report contradicts that."""
    charged: ShareSum
    """In use by pods that have a Holding."""

    @cached_property
    def free(self) -> Bounds:
        return exactly(self.allocatable).less(self.reported.bounds, *self.charged.entries)

    @cached_property
    def predicted(self) -> Counts:
        if self.free.low == self.free.high:
            return self.free.low
        return self.free.nearest(minus(self.allocatable, plus(self.reported.guess, self.charged.guess)))


class NumaNodeAmount(NamedTuple):
    """One resource of one NUMA node, in the units of `api.resources`: millicores for CPU."""

    capacity: int
    allocatable: int
    free: int
    least_free: int
    most_free: int


class NumaNodeState(NamedTuple):
    id: int
    socket: int
    resources: Mapping[str, NumaNodeAmount]
    memory_group: list[int]
    """The NUMA ids that its pinned memory is predicted to span."""


class Doubt(Value, frozen=True):
    """Something unknown about a node, which keeps some of its verdicts from being exact."""

    cause: str

    def concerns(self, state: "NumaState", pod_request: PodRequest, admitted: bool) -> bool:
        raise NotImplementedError


class NumaState(Value, frozen=True):
    """A node's NUMA state. It names no node and no pod, so nodes in the same state are equal."""

    layout: NumaLayout
    accounts: tuple[tuple[str, ResourceAccount], ...]
    groups: Groups
    predicted_groups: tuple[int, ...]
    reported_groups: tuple[int, ...]
    """The memory groups that are in use by pods whose NUMA nodes are unknown."""
    pins: ShareSum
    """How many pods with a Holding keep each NUMA node in its memory group."""
    doubts: tuple[Doubt, ...] = ()
    alternatives: "tuple[NumaState, ...]" = ()
    """The node with other memory groups, which fit its report as well. A verdict is exact only if all agree."""

    @cached_property
    def account_of(self) -> dict[str, ResourceAccount]:
        return dict(self.accounts)

    @property
    def policy(self) -> str:
        return self.layout.policy.value

    @property
    def scope(self) -> str:
        return "pod" if self.layout.pod_scope else "container"

    @property
    def zones(self) -> list[NumaNodeState]:
        layout = self.layout
        return [
            NumaNodeState(
                numa_id,
                layout.sockets[numa_node],
                self._amounts_on(numa_node),
                layout.numa_ids(self.predicted_groups[numa_node]),
            )
            for numa_node, numa_id in enumerate(layout.ids)
        ]

    def _amounts_on(self, numa_node: int) -> dict[str, NumaNodeAmount]:
        amounts = {}
        for name, account in self.accounts:
            capacity = self.layout.capacity_of[name]
            columns = capacity, account.allocatable, account.predicted, account.free.low, account.free.high
            if capacity[numa_node]:
                amounts[name] = NumaNodeAmount(*[column[numa_node] * unit(name) for column in columns])
        return amounts

    def adjusted(self, holding: Holding, sign: int) -> "NumaState":
        """With the holding added to `charged` (+1) or subtracted (-1). Groups are left to the caller."""
        accounts = dict(self.accounts)
        for name, share in holding.shares:
            accounts[name] = _adjusted(accounts[name], share, sign)
        pins = self.pins.adjusted(holding.pins, sign) if holding.pins else self.pins
        return self.replace(accounts=tuple(accounts.items()), pins=pins)


@lru_cache(maxsize=1 << 12)
def _adjusted(account: ResourceAccount, share: Share, sign: int) -> ResourceAccount:
    return account.replace(charged=account.charged.adjusted(share, sign))


@lru_cache(maxsize=1 << 14)
def interned(state: NumaState) -> NumaState:
    """The one instance of a state, so that caches find it by identity."""
    return state


def unit(name: str) -> int:
    """The amount, as `api.resources` counts it, of one unit here."""
    return 1000 if name == CPU else 1
