"""A machine as the kubelet's managers see it: settings, zones, and an account of each resource."""

from collections.abc import Mapping
from enum import StrEnum
from functools import cached_property, lru_cache
from typing import NamedTuple, Self

import msgspec

from kubestow.api.resources import CPU
from kubestow.engine.numa.bounds import Bounds, Counts, exactly, minus, plus
from kubestow.engine.numa.masks import zones_of

UNGROUPED = 0
ANY_GROUP = -1

Groups = tuple[frozenset[int], ...]
"""For each zone, the masks that its pinned memory may span."""


class TopologyPolicy(StrEnum):
    NONE = "none"
    BEST_EFFORT = "best-effort"
    RESTRICTED = "restricted"
    SINGLE_NUMA_NODE = "single-numa-node"


class Value(msgspec.Struct, frozen=True, cache_hash=True, dict=True):
    def replace(self, **changes: object) -> Self:
        return msgspec.structs.replace(self, **changes)


class NumaLayout(Value, frozen=True):
    """What pods do not change."""

    ids: tuple[int, ...]
    sockets: tuple[int, ...]
    capacity: tuple[tuple[str, Counts], ...]
    managed: frozenset[str]
    """The resources that the kubelet hands out by zone."""
    policy: TopologyPolicy = TopologyPolicy.NONE
    pod_scope: bool = False
    threads: int = 1
    full_cores: bool = False
    distances: tuple[tuple[int, ...], ...] = ()
    """Empty unless the closest zones are preferred."""
    assumed: bool = False
    """The node did not publish this itself."""

    @cached_property
    def size(self) -> int:
        return len(self.ids)

    @cached_property
    def all_zones(self) -> int:
        return (1 << self.size) - 1

    @cached_property
    def capacity_of(self) -> dict[str, Counts]:
        return dict(self.capacity)

    def numa_ids(self, mask: int) -> list[int]:
        return [self.ids[zone] for zone in zones_of(mask & self.all_zones)]


class Share(NamedTuple):
    """What is held of one resource, and the best prediction within those bounds."""

    bounds: Bounds
    guess: Counts


class Holding(NamedTuple):
    """What one pod holds. It is only to be handed back to `release`."""

    shares: tuple[tuple[str, Share], ...] = ()
    pins: Share | None = None
    """1 for each zone that its memory blocks span."""
    maybe_reported: bool = False
    """It was charged on top of a report that may count it already."""


class ShareSum(NamedTuple):
    """Shares added up so that taking one out again undoes it exactly, however doubtful the others are."""

    guess: Counts
    entries: tuple[Bounds, ...] = ()
    """One for each set of doubtful zones."""

    def posted(self, share: Share, sign: int) -> "ShareSum":
        if not any(share.bounds.high):
            return self
        move = plus if sign > 0 else minus
        entry, doubtful = share.bounds, share.bounds.doubtful
        entries = [each for each in self.entries if each.doubtful != doubtful]
        for old in self.entries:
            if old.doubtful == doubtful:
                least, most = old.least(doubtful), old.most(doubtful)
                sums = ((doubtful, least + sign * entry.least(doubtful), most + sign * entry.most(doubtful)),)
                entry = Bounds(move(old.low, entry.low), move(old.high, entry.high), sums if doubtful else ())
                break
        else:
            if sign < 0:
                raise ValueError("this holding was not charged to this machine")
        if any(entry.high):
            entries.append(entry)
        return ShareSum(move(self.guess, share.guess), tuple(sorted(entries)))


class Account(Value, frozen=True):
    """One resource: what is free is `allocatable` less `reported` and `ledger`."""

    allocatable: Counts
    reported: Share
    """In use by pods whose zones are unknown."""
    claimed: tuple[int, int] | None
    """The least and most that those pods hold by their specs; None when the report does not bear that out."""
    ledger: ShareSum
    """In use by pods that have a Holding."""

    @cached_property
    def free(self) -> Bounds:
        return exactly(self.allocatable).less(self.reported.bounds, *self.ledger.entries)

    @cached_property
    def predicted(self) -> Counts:
        if self.free.low == self.free.high:
            return self.free.low
        return self.free.nearest(minus(self.allocatable, plus(self.reported.guess, self.ledger.guess)))


class ZoneAmount(NamedTuple):
    """One resource of one zone, in the units of `api.resources`: millicores for CPU."""

    capacity: int
    allocatable: int
    free: int
    least_free: int
    most_free: int


class NumaZoneState(NamedTuple):
    id: int
    socket: int
    resources: Mapping[str, ZoneAmount]
    memory_group: list[int]
    """The NUMA ids that its pinned memory is predicted to span."""


class NumaState(Value, frozen=True):
    """A node's NUMA state. It names no node and no pod, so nodes in the same state are equal."""

    layout: NumaLayout
    accounts: tuple[tuple[str, Account], ...]
    groups: Groups
    predicted_groups: tuple[int, ...]
    reported_groups: tuple[int, ...]
    """The groups that pods with unknown zones keep alive."""
    pins: ShareSum
    """How many pods with a Holding keep each zone in its group."""

    @cached_property
    def account_of(self) -> dict[str, Account]:
        return dict(self.accounts)

    @property
    def policy(self) -> str:
        return self.layout.policy.value

    @property
    def scope(self) -> str:
        return "pod" if self.layout.pod_scope else "container"

    @property
    def zones(self) -> list[NumaZoneState]:
        layout = self.layout
        return [
            NumaZoneState(
                numa_id, layout.sockets[zone], self._stocks(zone), layout.numa_ids(self.predicted_groups[zone])
            )
            for zone, numa_id in enumerate(layout.ids)
        ]

    def _stocks(self, zone: int) -> dict[str, ZoneAmount]:
        stocks = {}
        for name, account in self.accounts:
            capacity = self.layout.capacity_of[name]
            columns = capacity, account.allocatable, account.predicted, account.free.low, account.free.high
            if capacity[zone]:
                stocks[name] = ZoneAmount(*[column[zone] * unit(name) for column in columns])
        return stocks

    def posted(self, holding: Holding, sign: int) -> "NumaState":
        """With the holding added to the ledgers (+1) or taken out (-1). Groups are left to the caller."""
        accounts = dict(self.accounts)
        for name, share in holding.shares:
            accounts[name] = _posted(accounts[name], share, sign)
        pins = self.pins.posted(holding.pins, sign) if holding.pins else self.pins
        return self.replace(accounts=tuple(accounts.items()), pins=pins)


@lru_cache(maxsize=1 << 12)
def _posted(account: Account, share: Share, sign: int) -> Account:
    return account.replace(ledger=account.ledger.posted(share, sign))


@lru_cache(maxsize=1 << 14)
def shared(machine: NumaState) -> NumaState:
    """The one instance of a state, so that caches find it by identity."""
    return machine


def unit(name: str) -> int:
    """The amount, as `api.resources` counts it, of one unit here."""
    return 1000 if name == CPU else 1
