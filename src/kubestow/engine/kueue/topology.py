"""Topology-aware scheduling: how many of a pod set's pods go to which leaf (KEP-2724).

1. Count the pods that fit in each leaf, and sum upwards.
2. Take one domain of the requested level, else of a wider one, else several.
3. Go down level by level, to as few domains as will do.

Upstream: pkg/cache/scheduler/tas_flavor_snapshot.go.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from kubestow.api.kueue.queued import QueuedPodSet
from kubestow.api.text import counted, some
from kubestow.engine.arrays import Integers, Mask
from kubestow.engine.kueue.domains import DomainTree, node_usage

_MOST = 1 << 60


class TopologyDoesNotFit(Exception):
    pass


class DomainShare(NamedTuple):
    domain: int
    pods: int
    leader: bool


class _LevelRoom(NamedTuple):
    """For each domain of a level. Below the level of the slices, there is room for no slice."""

    pods: Integers
    slices: Integers
    fits_leader: Mask
    pods_with_leader: Integers
    slices_with_leader: Integers

    def in_runs_of(self, size: int) -> "_LevelRoom":
        return self._replace(slices=self.pods // size, slices_with_leader=self.pods_with_leader // size)


def assign_topology(tree: DomainTree, workers: QueuedPodSet, leader: QueuedPodSet | None = None) -> list[DomainShare]:
    """The leaves in their order. Raises TopologyDoesNotFit. The tree must have the levels that are asked for."""
    if not tree.values[0]:
        raise TopologyDoesNotFit("no ready node has its labels and those of all its topology's levels")
    return sorted(_TopologySearch(tree, workers, leader).run())


class _TopologySearch:
    def __init__(self, tree: DomainTree, workers: QueuedPodSet, leader: QueuedPodSet | None) -> None:
        self._tree, self._workers, self._leader = tree, workers, leader
        request, last = workers.topology, len(tree.levels) - 1
        named = request.required or request.preferred
        self._fullest_first = not named
        self._level = tree.levels.index(named) if named else 0 if request.slices else last
        layers = [(tree.levels.index(each.required), each.size) for each in request.slices] or [(last, 1)]
        self._slice_level, self._size = layers[0]
        if self._slice_level < self._level:
            raise TopologyDoesNotFit(f"the slices' level is wider than {named}")
        if workers.count % self._size:
            raise TopologyDoesNotFit(f"slices of {self._size} do not divide {counted(workers.count, 'pod')}")
        self._inner_sizes: dict[int, int] = {}
        for (outer, outer_size), (inner, size) in pairwise(layers):
            if inner <= outer or outer_size % size:
                raise TopologyDoesNotFit("each layer of slices must be of a narrower level, and divide the one before")
            self._inner_sizes |= dict.fromkeys(range(outer + 1, inner + 1), size)
        self._rooms = self._count()

    def run(self) -> list[DomainShare]:
        level, shares = self._widest_shares()
        for below in range(level + 1, len(self._rooms)):
            room = self._rooms[below]
            if below <= self._slice_level:  # the chosen domains' children compete with each other
                children = self._ordered(room, self._tree.children(below - 1, (each.domain for each in shares)))
                shares = self._share(room, children, self._workers.count, self._size, bool(self._leader))
                continue
            size, parents, shares = self._inner_sizes.get(below, 1), shares, []
            runs = room.in_runs_of(size)
            for each in parents:
                children = self._ordered(room, self._tree.children(below - 1, [each.domain]))
                shares += self._share(runs, children, each.pods, size, each.leader)
        return shares

    def _count(self) -> list[_LevelRoom]:
        tree, pod, leader = self._tree, self._workers.pod, self._leader
        suitable = tree.suitable(pod.spec)
        pods = tree.fitting(pod) * suitable
        fits_leader, with_leader = suitable, pods
        if leader:
            fits_leader = suitable & (tree.fitting(leader.pod) > 0)
            with_leader = np.where(fits_leader, tree.fitting(pod, node_usage(leader.pod)), pods)
        rooms: list[_LevelRoom] = []
        room = _LevelRoom(pods, pods * 0, fits_leader if leader else pods >= 0, with_leader, pods * 0)
        for level in reversed(range(len(tree.levels))):
            if rooms:
                room = _summed(rooms[0], tree.bounds[level][:-1], self._inner_sizes.get(level + 1, 1))
            rooms.insert(0, room.in_runs_of(self._size) if level == self._slice_level else room)
        return rooms

    def _widest_shares(self) -> tuple[int, list[DomainShare]]:
        count, has_leader, request = self._workers.count, bool(self._leader), self._workers.topology
        widest = self._level if request.required or self._fullest_first else 0
        for level in range(self._level, widest - 1, -1):
            room = self._rooms[level]
            [enough] = np.nonzero(room.fits_leader & (room.slices_with_leader >= count // self._size))
            if enough.size:
                best = enough[np.lexsort((room.pods_with_leader[enough], room.slices_with_leader[enough]))[0]]
                return level, [DomainShare(int(best), count, has_leader)]
        room = self._rooms[widest]
        if request.required:
            raise TopologyDoesNotFit(self._too_small(room))
        domains = np.arange(len(room.pods))
        by_leader = room._replace(pods=room.pods_with_leader, slices=room.slices_with_leader)
        hosts = self._ordered(by_leader, domains)
        return widest, self._share(room, self._ordered(room, domains), count, self._size, has_leader, hosts)

    def _ordered(self, room: _LevelRoom, domains: Integers) -> Integers:
        slices = room.slices[domains]
        return domains[np.lexsort((domains, room.pods[domains], slices if self._fullest_first else -slices))]

    def _share(
        self, room: _LevelRoom, domains: Integers, pods: int, size: int, leader: bool, hosts: Integers | None = None
    ) -> list[DomainShare]:
        """Fill the domains in turn, the leader's first. `hosts` is their order for the leader, if that differs."""
        left, total = pods // size, int(room.slices[domains].sum())
        shares = []
        if leader:
            hosts = domains if hosts is None else hosts
            lost = room.slices[hosts] - room.slices_with_leader[hosts]
            if (hosts := hosts[room.fits_leader[hosts] & (total - lost >= left)]).size == 0:
                raise TopologyDoesNotFit(f"no room for the leader beside {counted(pods, 'pod')}")
            host = self._next(room.slices_with_leader, hosts, left)
            taken = min(left, int(room.slices_with_leader[host]))
            shares.append(DomainShare(host, taken * size, True))
            left, domains = left - taken, domains[domains != host]
        elif total < left:
            raise TopologyDoesNotFit(f"its nodes have room for only {total * size:,} of {counted(pods, 'pod')}")
        domains = domains[room.slices[domains] > 0]
        while left:
            domain = self._next(room.slices, domains, left)
            taken = min(left, int(room.slices[domain]))
            shares.append(DomainShare(domain, taken * size, False))
            left, domains = left - taken, domains[1:]
        return shares

    def _next(self, room: Integers, domains: Integers, left: int) -> int:
        """The first; but once that holds all the rest, the tightest that does."""
        if self._fullest_first or room[domains[0]] < left:
            return int(domains[0])
        return int(domains[np.where(room[domains] >= left, room[domains], _MOST).argmin()])

    def _too_small(self, room: _LevelRoom) -> str:
        pods = room.slices_with_leader * room.fits_leader * self._size
        names = self._tree.values[self._level]
        roomiest = [f"{names[each][-1]} has room for {pods[each]:,}" for each in np.argsort(-pods, kind="stable")]
        wanted = counted(self._workers.count, "pod") + (" and a leader" if self._leader else "")
        return f"needs {wanted} in one {self._workers.topology.required}; {some(roomiest)}"


def _summed(below: _LevelRoom, starts: Integers, size: int) -> _LevelRoom:
    """The leader goes to the child where it displaces the least. A child's pods count only in runs of `size`."""
    fits_leader = np.logical_or.reduceat(below.fits_leader, starts)

    def totals(alone: Integers, with_leader: Integers) -> tuple[Integers, Integers]:
        total = np.add.reduceat(alone, starts)
        lost = np.minimum.reduceat(np.where(below.fits_leader, alone - with_leader, _MOST), starts)
        return total, np.where(fits_leader, total - lost, 0)

    pods, pods_with_leader = totals(below.pods // size * size, below.pods_with_leader // size * size)
    slices, slices_with_leader = totals(below.slices, below.slices_with_leader)
    return _LevelRoom(pods, slices, fits_leader, pods_with_leader, slices_with_leader)
