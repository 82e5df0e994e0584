"""The Topology Manager's hint providers: their hints, and what they allocate under a NUMA affinity.

Each method takes an `AdmissionPath`, one way in which an admission may go, and yields every way in which it may go on.
When `predicting`, all amounts are exact and each open choice is made in the likeliest way, so there is only one.

Upstream, under pkg/kubelet/cm: cpumanager/policy_static.go, memorymanager/policy_static.go,
devicemanager/topology_hints.go and devicemanager/manager.go.
"""

from collections.abc import Iterator, Sequence
from enum import StrEnum
from functools import lru_cache
from typing import NamedTuple

from kubestow.api.resources import CPU
from kubestow.engine.numa import cpus
from kubestow.engine.numa.bounds import Bounds, drawn, exactly, filled, nothing, somewhere
from kubestow.engine.numa.hints import TopologyHints, ranked
from kubestow.engine.numa.masks import between, masks_with, narrowest, nonzero, numa_nodes_of, subsets
from kubestow.engine.numa.pod_request import ContainerRequest
from kubestow.engine.numa.state import ANY_GROUP, UNGROUPED, Groups, NumaState

ResourceAmounts = Sequence[tuple[str, int]]


class Reason(StrEnum):
    AFFINITY = "TopologyAffinityError"
    SMT = "SMTAlignmentError"
    UNEXPECTED = "UnexpectedAdmissionError"


class TopologyHint(NamedTuple):
    mask: int = 0
    """The NUMA affinity; 0 for none."""
    preferred: bool = False


class ResourceState(NamedTuple):
    """One resource while a pod's containers are allocated."""

    usable: Bounds
    """What the next container can get. Of CPUs and devices, this includes `reusable`."""
    reusable: Bounds
    """CPUs or devices of init containers, which later containers can reuse."""
    kept: Bounds


class AllocatedMemory(NamedTuple):
    """A Memory Manager block: one type of memory, allocated to one container."""

    name: str
    mask: int
    amount: int
    is_init: bool


class AdmissionPath(NamedTuple):
    pools: dict[str, ResourceState]
    groups: Groups
    blocks: tuple[AllocatedMemory, ...] = ()
    touched: int = 0
    """The NUMA nodes where the current container may hold something."""
    split_core: bool = False
    """Some container has taken part of a core."""

    def having(self, name: str, pool: ResourceState) -> "AdmissionPath":
        return AdmissionPath({**self.pools, name: pool}, *self[1:])

    def given(self, name: str, mask: int, least: int = 0, most: int | None = None) -> "AdmissionPath | None":
        """This path, if the usable amount in `mask` can be in that range."""
        pool = self.pools[name]
        usable = pool.usable.given(mask, least, most)
        if usable is pool.usable:
            return self
        return usable and self.having(name, ResourceState(usable, pool.reusable, pool.kept))

    def reusable(self, name: str, mask: int) -> int:
        """The memory of init containers that can be reused under exactly this mask."""
        left = 0
        for block in self.blocks:
            if block.name == name and block.mask == mask:
                left = max(left, block.amount) if block.is_init else max(0, left - block.amount)
        return left


class ManagerFailure(NamedTuple):
    reason: Reason
    resource: str = ""
    """The resource whose allocation failed; empty when the merge did."""
    mask: int = 0
    """The NUMA nodes that memory was to come from, if the memory groups forbid that mask."""


class Managers:
    def __init__(self, state: NumaState, predicting: bool) -> None:
        self.state = state
        self.layout = state.layout
        self.predicting = predicting
        self.chose = False
        """Whether a prediction rests on more than the counts that it started from."""

    def start(self, names: Sequence[str]) -> AdmissionPath:
        state, empty = self.state, nothing(self.layout.size + 1)
        if self.predicting:
            pools = {name: ResourceState(exactly(state.account_of[name].predicted), empty, empty) for name in names}
            return AdmissionPath(pools, tuple([frozenset((group,)) for group in state.predicted_groups]))
        return AdmissionPath(
            {name: ResourceState(state.account_of[name].free, empty, empty) for name in names}, state.groups
        )

    def topology_hints(self, path: AdmissionPath, name: str, amount: int) -> TopologyHints | None:
        """The CPU Manager's or Device Manager's hints. A mask must include all reusable CPUs or devices."""
        layout, pool = self.layout, path.pools[name]
        capacity = layout.capacity_of[name][:-1]
        if not any(capacity):
            return None
        domain = nonzero(capacity) if name == CPU or layout.narrow_device_hints else layout.all_numa_nodes
        sure, possible = pool.usable.enough(amount)
        if any(pool.reusable.high):
            reusable = pool.reusable
            sure &= between(nonzero(reusable.high[:-1]), domain)
            possible &= (
                between(nonzero(reusable.low[:-1]), domain) & reusable.enough(reusable.least(layout.all_numa_nodes))[1]
            )
        elif domain != layout.all_numa_nodes:
            sure, possible = sure & subsets(domain), possible & subsets(domain)
        return TopologyHints(sure, possible, narrowest(masks_with(capacity, amount), layout.size))

    def memory_hints(self, path: AdmissionPath, amounts: ResourceAmounts) -> TopologyHints:
        """The Memory Manager's hints. A mask must have enough of every type of memory, and respect the groups."""
        sure, possible = _keeping_groups(path.groups)
        large = -1
        for name, amount in amounts:
            usable = path.pools[name].usable
            surely, possibly = usable.enough(amount)
            for mask in {block.mask for block in path.blocks if block.is_init}:
                missing = amount - path.reusable(name, mask)
                surely |= (usable.least(mask) >= missing) << mask
                possibly |= (usable.most(mask) >= missing) << mask
            large &= masks_with(self.state.account_of[name].allocatable[:-1], amount)
            sure, possible = sure & surely, possible & possibly
        return TopologyHints(sure & large, possible & large, narrowest(large, self.layout.size), len(amounts))

    def allocate_devices(
        self, path: AdmissionPath, container: ContainerRequest, name: str, amount: int, hint: TopologyHint
    ) -> Iterator[AdmissionPath | ManagerFailure]:
        """Reusable devices first, then those in the mask, then other NUMA nodes', then those without NUMA affinity."""
        if path.pools[name].usable.least() < amount:
            yield ManagerFailure(Reason.UNEXPECTED, name)
        if not (enough := path.given(name, -1, amount)):
            return
        usable, reusable, kept = enough.pools[name]
        missing = amount - reusable.least()
        if missing <= 0:
            share = self._draw(reusable, (-1,), amount)
            left = reusable if container.is_init else reusable.less(share)
        else:
            fresh = usable.less(reusable) if missing < amount else usable
            if usable.least(hint.mask) >= amount:
                fresh = fresh.given(hint.mask, missing) or fresh
            share = self._draw(fresh, (hint.mask, self.layout.all_numa_nodes, -1) if hint.mask else (-1,), missing)
            share = share.plus(reusable) if missing < amount else share
            left = share if container.is_init else nothing(len(reusable.low))
        pool = (
            ResourceState(usable, left, kept)
            if container.is_init
            else ResourceState(usable.less(share), left, kept.plus(share))
        )
        yield enough.having(name, pool)._replace(touched=path.touched | nonzero(share.high))

    def _draw(self, pool: Bounds, tiers: Sequence[int], amount: int) -> Bounds:
        share = drawn(pool, tiers, amount)
        if not self.predicting or share.low == share.high:
            return share
        self.chose = True
        return exactly(
            filled(
                pool.low, [numa_node for tier in tiers for numa_node in numa_nodes_of(tier & pool.everywhere)], amount
            )
        )

    def allocate_cpus(
        self, path: AdmissionPath, container: ContainerRequest, amount: int, hint: TopologyHint
    ) -> Iterator[AdmissionPath | ManagerFailure]:
        """As many as possible in the mask, and the rest from anywhere."""
        layout = self.layout
        if layout.full_pcpus_only:
            least, most = self.whole_core_cpus(path.pools[CPU])
            if amount % layout.threads or amount > least:
                yield ManagerFailure(Reason.SMT, CPU)
            if amount % layout.threads or amount > most:
                return
        elif path.pools[CPU].usable.least() < amount:
            yield ManagerFailure(Reason.UNEXPECTED, CPU)
        if not (enough := path.given(CPU, -1, amount)):
            return
        usable, reusable, kept = enough.pools[CPU]
        split_core = path.split_core or amount % layout.threads > 0
        share = drawn(usable, (hint.mask, -1), amount)
        if self.predicting and share.low != share.high:
            self.chose = True
            share = exactly(cpus.predicted_split(layout, usable.low, hint.mask, amount))
        if any(reusable.high):
            self.chose = True
            if self.predicting:
                reusable = exactly(cpus.predicted_leftover(layout, usable.low, reusable.low, share.low))
            else:
                reusable = cpus.leftover(layout, usable, reusable, share, split_core)
        if container.is_init:
            pool = ResourceState(usable, reusable.plus(share).capped(usable.high), kept)
        else:
            pool = ResourceState(usable.less(share), reusable, kept.plus(share))
        yield enough.having(CPU, pool)._replace(touched=path.touched | nonzero(share.high), split_core=split_core)

    def whole_core_cpus(self, pool: ResourceState) -> tuple[int, int]:
        """The least and most free CPUs on cores without a reserved thread. Init containers' CPUs are not free."""
        fewest, most = cpus.beside_reserved(self.layout, self.state.account_of[CPU].allocatable)
        self.chose |= fewest < most
        upper = pool.usable.most() - pool.reusable.least() - fewest
        return upper if self.predicting else pool.usable.least() - pool.reusable.most() - most, upper

    def allocate_memory(
        self, path: AdmissionPath, container: ContainerRequest, amounts: ResourceAmounts, hint: TopologyHint
    ) -> Iterator[AdmissionPath | ManagerFailure]:
        """One block of each type over the mask or, if the mask is too small, over the best hint that includes it."""
        if hint.mask:
            if fitting := assuming(path, amounts, hint.mask, reuse=False):
                yield from self._allocate_blocks(fitting, container, amounts, hint.mask)
            if all(path.pools[name].usable.least(hint.mask) >= amount for name, amount in amounts):
                return
        hints, numa_nodes = self.memory_hints(path, amounts), self.layout.size
        around = hints.possible & between(hint.mask, self.layout.all_numa_nodes)
        for width in range(hints.width, hints.width + 1 if hint.preferred else numa_nodes + 1):
            for mask in ranked(around, width, numa_nodes):
                if fitting := assuming(path, amounts, mask):
                    yield from self._allocate_blocks(grouped(fitting, mask), container, amounts, mask)
                if hints.sure >> mask & 1:
                    return
                path = refuting(path, amounts, mask)
        yield ManagerFailure(Reason.UNEXPECTED, amounts[0][0])

    def _allocate_blocks(
        self, path: AdmissionPath, container: ContainerRequest, amounts: ResourceAmounts, mask: int
    ) -> Iterator[AdmissionPath | ManagerFailure]:
        numa_nodes = numa_nodes_of(mask)
        # The kubelet checks the groups only for a mask of several NUMA nodes. A mask of one breaks a group up.
        if len(numa_nodes) > 1 and not surely_keeps(path.groups, mask):
            yield ManagerFailure(Reason.UNEXPECTED, amounts[0][0], mask)
            if not possibly_keeps(path.groups, mask):
                return
        pools = dict(path.pools)
        for name, amount in amounts:
            usable, reusable, kept = pools[name]
            missing = max(0, amount - path.reusable(name, mask))
            if self.predicting or len(numa_nodes) == 1:
                self.chose |= len(numa_nodes) > 1
                share = exactly(filled(usable.high, numa_nodes, missing))
            else:
                # The split over a group shifts as other blocks are freed, so only the sum stays true.
                share = somewhere(len(usable.low), mask, missing, missing)
            pools[name] = ResourceState(usable.less(share), reusable, kept.plus(share))
        blocks = (*path.blocks, *[AllocatedMemory(name, mask, amount, container.is_init) for name, amount in amounts])
        groups = tuple(
            [frozenset((mask,)) if mask >> numa_node & 1 else options for numa_node, options in enumerate(path.groups)]
        )
        yield AdmissionPath(pools, groups, blocks, path.touched | mask, path.split_core)


def assuming(path: AdmissionPath, amounts: ResourceAmounts, mask: int, reuse: bool = True) -> AdmissionPath | None:
    """The path, given that the mask holds all of these."""
    for name, amount in amounts:
        narrowed = path.given(name, mask, amount - path.reusable(name, mask) if reuse else amount)
        if narrowed is None:
            return None
        path = narrowed
    return path


def shortages(path: AdmissionPath, amounts: ResourceAmounts, mask: int) -> list[AdmissionPath]:
    """The path, given that the mask lacks one of these: once for each that it can lack."""
    short = [path.given(name, mask, 0, amount - path.reusable(name, mask) - 1) for name, amount in amounts]
    return [each for each in short if each]


def refuting(path: AdmissionPath, amounts: ResourceAmounts, mask: int) -> AdmissionPath:
    """The path, given that the Memory Manager has no hint for the mask."""
    short = shortages(path, amounts, mask)
    return short[0] if len(short) == 1 and surely_keeps(path.groups, mask) else path


def grouped(path: AdmissionPath, mask: int) -> AdmissionPath:
    """The path, given that the mask respects the memory groups."""
    if surely_keeps(path.groups, mask):
        return path
    fitting = frozenset((UNGROUPED, mask))
    groups = [
        options if not mask >> numa_node & 1 else fitting if ANY_GROUP in options else options & fitting
        for numa_node, options in enumerate(path.groups)
    ]
    return path._replace(groups=tuple(groups))


def surely_keeps(groups: Groups, mask: int) -> bool:
    return all(group in (UNGROUPED, mask) for numa_node in numa_nodes_of(mask) for group in groups[numa_node])


def possibly_keeps(groups: Groups, mask: int) -> bool:
    return all(not groups[numa_node].isdisjoint((UNGROUPED, ANY_GROUP, mask)) for numa_node in numa_nodes_of(mask))


@lru_cache(maxsize=1 << 10)
def _keeping_groups(groups: Groups) -> tuple[int, int]:
    """The masks that surely, and that possibly, have only ungrouped NUMA nodes or are a group themselves."""
    sure = subsets(nonzero([options == {UNGROUPED} for options in groups]))
    possible = subsets(nonzero([UNGROUPED in options or ANY_GROUP in options for options in groups]))
    for mask in frozenset().union(*groups) - {ANY_GROUP}:
        sure |= surely_keeps(groups, mask) << mask
        possible |= possibly_keeps(groups, mask) << mask
    return sure, possible
