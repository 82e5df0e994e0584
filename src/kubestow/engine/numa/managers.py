"""The CPU, device and memory managers: their hints, and what they hand out under a mask.

Each works on a `Path`, one way in which an admission may go, and yields every way in which it may go on. When
`predicting`, all amounts are exact and each open choice is made in the likeliest way, so there is only one.
"""

from collections.abc import Iterator, Sequence
from enum import StrEnum
from functools import lru_cache
from typing import NamedTuple

from kubestow.api.resources import CPU
from kubestow.engine.numa import cpus
from kubestow.engine.numa.bounds import Bounds, drawn, exactly, filled, nothing, somewhere
from kubestow.engine.numa.hints import TopologyHints, ranked
from kubestow.engine.numa.masks import between, holding, narrowest, nonzero, subsets, zones_of
from kubestow.engine.numa.pod_request import ContainerRequest
from kubestow.engine.numa.state import ANY_GROUP, UNGROUPED, Groups, NumaState

ResourceAmounts = Sequence[tuple[str, int]]


class Reason(StrEnum):
    AFFINITY = "TopologyAffinityError"
    SMT = "SMTAlignmentError"
    UNEXPECTED = "UnexpectedAdmissionError"


class TopologyHint(NamedTuple):
    mask: int = 0
    """0 for no affinity."""
    preferred: bool = False


class ResourceState(NamedTuple):
    """One resource while a pod is served."""

    usable: Bounds
    """What the next container can get. Of CPUs and devices, this includes `spare`."""
    spare: Bounds
    """CPUs or devices that init containers have left behind."""
    kept: Bounds


class MemoryBlock(NamedTuple):
    """Memory given to one container."""

    name: str
    mask: int
    amount: int
    passing: bool


class Path(NamedTuple):
    pools: dict[str, ResourceState]
    groups: Groups
    blocks: tuple[MemoryBlock, ...] = ()
    touched: int = 0
    """The zones where the current container may hold something."""
    ragged: bool = False
    """Some container has taken part of a core."""

    def having(self, name: str, pool: ResourceState) -> "Path":
        return Path({**self.pools, name: pool}, *self[1:])

    def given(self, name: str, mask: int, least: int = 0, most: int | None = None) -> "Path | None":
        """This path, if the usable amount in `mask` can be in that range."""
        pool = self.pools[name]
        usable = pool.usable.given(mask, least, most)
        if usable is pool.usable:
            return self
        return usable and self.having(name, ResourceState(usable, pool.spare, pool.kept))

    def reusable(self, name: str, mask: int) -> int:
        """Memory that init containers have left behind on exactly this mask."""
        left = 0
        for block in self.blocks:
            if block.name == name and block.mask == mask:
                left = max(left, block.amount) if block.passing else max(0, left - block.amount)
        return left


class ManagerFailure(NamedTuple):
    reason: Reason
    resource: str = ""
    """The resource whose allocation failed; empty when the merge did."""
    mask: int = 0
    """The zones that memory was to come from, if that is what the groups forbid."""


class Managers:
    def __init__(self, machine: NumaState, predicting: bool) -> None:
        self.machine = machine
        self.layout = machine.layout
        self.predicting = predicting
        self.chose = False
        """Whether a prediction rests on more than the counts that it started from."""

    def start(self, names: Sequence[str]) -> Path:
        machine, empty = self.machine, nothing(self.layout.size + 1)
        if self.predicting:
            pools = {name: ResourceState(exactly(machine.account_of[name].predicted), empty, empty) for name in names}
            return Path(pools, tuple([frozenset((group,)) for group in machine.predicted_groups]))
        return Path(
            {name: ResourceState(machine.account_of[name].free, empty, empty) for name in names}, machine.groups
        )

    def offer(self, path: Path, name: str, amount: int) -> TopologyHints | None:
        """The hints for CPUs or devices. A mask must cover all that init containers have left behind."""
        layout, pool = self.layout, path.pools[name]
        capacity = layout.capacity_of[name][:-1]
        if not any(capacity):
            return None
        domain = nonzero(capacity) if name == CPU else layout.all_zones
        sure, possible = pool.usable.enough(amount)
        if any(pool.spare.high):
            spare = pool.spare
            sure &= between(nonzero(spare.high[:-1]), domain)
            possible &= between(nonzero(spare.low[:-1]), domain) & spare.enough(spare.least(layout.all_zones))[1]
        elif domain != layout.all_zones:
            sure, possible = sure & subsets(domain), possible & subsets(domain)
        return TopologyHints(sure, possible, narrowest(holding(capacity, amount), layout.size))

    def memory_offer(self, path: Path, amounts: ResourceAmounts) -> TopologyHints:
        """A mask must hold every type of memory, and keep to the groups."""
        sure, possible = _keeping_groups(path.groups)
        large = -1
        for name, amount in amounts:
            usable = path.pools[name].usable
            surely, possibly = usable.enough(amount)
            for mask in {block.mask for block in path.blocks if block.passing}:
                missing = amount - path.reusable(name, mask)
                surely |= (usable.least(mask) >= missing) << mask
                possibly |= (usable.most(mask) >= missing) << mask
            large &= holding(self.machine.account_of[name].allocatable[:-1], amount)
            sure, possible = sure & surely, possible & possibly
        return TopologyHints(sure & large, possible & large, narrowest(large, self.layout.size), len(amounts))

    def give_devices(
        self, path: Path, ask: ContainerRequest, name: str, amount: int, hint: TopologyHint
    ) -> Iterator[Path | ManagerFailure]:
        """First those left by init containers, then those in the mask, then other zones', then those in no zone."""
        if path.pools[name].usable.least() < amount:
            yield ManagerFailure(Reason.UNEXPECTED, name)
        if not (enough := path.given(name, -1, amount)):
            return
        usable, spare, kept = enough.pools[name]
        missing = amount - spare.least()
        if missing <= 0:
            share = self._draw(spare, (-1,), amount)
            left = spare if ask.passing else spare.less(share)
        else:
            fresh = usable.less(spare) if missing < amount else usable
            if usable.least(hint.mask) >= amount:
                fresh = fresh.given(hint.mask, missing) or fresh
            share = self._draw(fresh, (hint.mask, self.layout.all_zones, -1) if hint.mask else (-1,), missing)
            share = share.plus(spare) if missing < amount else share
            left = share if ask.passing else nothing(len(spare.low))
        pool = (
            ResourceState(usable, left, kept)
            if ask.passing
            else ResourceState(usable.less(share), left, kept.plus(share))
        )
        yield enough.having(name, pool)._replace(touched=path.touched | nonzero(share.high))

    def _draw(self, pool: Bounds, tiers: Sequence[int], amount: int) -> Bounds:
        share = drawn(pool, tiers, amount)
        if not self.predicting or share.low == share.high:
            return share
        self.chose = True
        return exactly(filled(pool.low, [z for tier in tiers for z in zones_of(tier & pool.everywhere)], amount))

    def give_cpus(
        self, path: Path, ask: ContainerRequest, amount: int, hint: TopologyHint
    ) -> Iterator[Path | ManagerFailure]:
        """As many as possible in the mask, and the rest from anywhere."""
        layout = self.layout
        if layout.full_cores:
            least, most = self.whole_core_cpus(path.pools[CPU])
            if amount % layout.threads or amount > least:
                yield ManagerFailure(Reason.SMT, CPU)
            if amount % layout.threads or amount > most:
                return
        elif path.pools[CPU].usable.least() < amount:
            yield ManagerFailure(Reason.UNEXPECTED, CPU)
        if not (enough := path.given(CPU, -1, amount)):
            return
        usable, spare, kept = enough.pools[CPU]
        ragged = path.ragged or amount % layout.threads > 0
        share = drawn(usable, (hint.mask, -1), amount)
        if self.predicting and share.low != share.high:
            self.chose = True
            share = exactly(cpus.predicted_split(layout, usable.low, hint.mask, amount))
        if any(spare.high):
            self.chose = True
            if self.predicting:
                spare = exactly(cpus.predicted_leftover(layout, usable.low, spare.low, share.low))
            else:
                spare = cpus.leftover(layout, usable, spare, share, ragged)
        if ask.passing:
            pool = ResourceState(usable, spare.plus(share).capped(usable.high), kept)
        else:
            pool = ResourceState(usable.less(share), spare, kept.plus(share))
        yield enough.having(CPU, pool)._replace(touched=path.touched | nonzero(share.high), ragged=ragged)

    def whole_core_cpus(self, pool: ResourceState) -> tuple[int, int]:
        """The least and most free CPUs on cores without a reserved thread. Init containers' CPUs are not free."""
        fewest, most = cpus.beside_reserved(self.layout, self.machine.account_of[CPU].allocatable)
        self.chose |= fewest < most
        upper = pool.usable.most() - pool.spare.least() - fewest
        return upper if self.predicting else pool.usable.least() - pool.spare.most() - most, upper

    def give_memory(
        self, path: Path, ask: ContainerRequest, amounts: ResourceAmounts, hint: TopologyHint
    ) -> Iterator[Path | ManagerFailure]:
        """One block of each type over the mask, or over the best offered mask around it if it is too small."""
        if hint.mask:
            if fitting := assuming(path, amounts, hint.mask, reuse=False):
                yield from self._give_blocks(fitting, ask, amounts, hint.mask)
            if all(path.pools[name].usable.least(hint.mask) >= amount for name, amount in amounts):
                return
        offer, zones = self.memory_offer(path, amounts), self.layout.size
        around = offer.possible & between(hint.mask, self.layout.all_zones)
        for width in range(offer.width, offer.width + 1 if hint.preferred else zones + 1):
            for mask in ranked(around, width, zones):
                if fitting := assuming(path, amounts, mask):
                    yield from self._give_blocks(grouped(fitting, mask), ask, amounts, mask)
                if offer.sure >> mask & 1:
                    return
                path = refuting(path, amounts, mask)
        yield ManagerFailure(Reason.UNEXPECTED, amounts[0][0])

    def _give_blocks(
        self, path: Path, ask: ContainerRequest, amounts: ResourceAmounts, mask: int
    ) -> Iterator[Path | ManagerFailure]:
        zones = zones_of(mask)
        # The kubelet checks the groups only for a mask of several zones: one of a single zone breaks a group up.
        if len(zones) > 1 and not surely_keeps(path.groups, mask):
            yield ManagerFailure(Reason.UNEXPECTED, amounts[0][0], mask)
            if not possibly_keeps(path.groups, mask):
                return
        pools = dict(path.pools)
        for name, amount in amounts:
            usable, spare, kept = pools[name]
            missing = max(0, amount - path.reusable(name, mask))
            if self.predicting or len(zones) == 1:
                self.chose |= len(zones) > 1
                share = exactly(filled(usable.high, zones, missing))
            else:
                # Which zone of a group is charged shifts as other blocks leave, so only the sum holds for good.
                share = somewhere(len(usable.low), mask, missing, missing)
            pools[name] = ResourceState(usable.less(share), spare, kept.plus(share))
        blocks = (*path.blocks, *[MemoryBlock(name, mask, amount, ask.passing) for name, amount in amounts])
        groups = tuple([frozenset((mask,)) if mask >> z & 1 else options for z, options in enumerate(path.groups)])
        yield Path(pools, groups, blocks, path.touched | mask, path.ragged)


def assuming(path: Path, amounts: ResourceAmounts, mask: int, reuse: bool = True) -> Path | None:
    """The path, given that the mask holds all of these."""
    for name, amount in amounts:
        narrowed = path.given(name, mask, amount - path.reusable(name, mask) if reuse else amount)
        if narrowed is None:
            return None
        path = narrowed
    return path


def shortages(path: Path, amounts: ResourceAmounts, mask: int) -> list[Path]:
    """The path, given that the mask lacks one of these: once for each that it can lack."""
    short = [path.given(name, mask, 0, amount - path.reusable(name, mask) - 1) for name, amount in amounts]
    return [each for each in short if each]


def refuting(path: Path, amounts: ResourceAmounts, mask: int) -> Path:
    """The path, given that the memory manager does not offer the mask."""
    short = shortages(path, amounts, mask)
    return short[0] if len(short) == 1 and surely_keeps(path.groups, mask) else path


def grouped(path: Path, mask: int) -> Path:
    """The path, given that the mask keeps to the groups."""
    if surely_keeps(path.groups, mask):
        return path
    fitting = frozenset((UNGROUPED, mask))
    groups = [
        options if not mask >> zone & 1 else fitting if ANY_GROUP in options else options & fitting
        for zone, options in enumerate(path.groups)
    ]
    return path._replace(groups=tuple(groups))


def surely_keeps(groups: Groups, mask: int) -> bool:
    return all(group in (UNGROUPED, mask) for zone in zones_of(mask) for group in groups[zone])


def possibly_keeps(groups: Groups, mask: int) -> bool:
    return all(not groups[zone].isdisjoint((UNGROUPED, ANY_GROUP, mask)) for zone in zones_of(mask))


@lru_cache(maxsize=1 << 10)
def _keeping_groups(groups: Groups) -> tuple[int, int]:
    """The families of masks that surely, and that possibly, have only ungrouped zones or are a group themselves."""
    sure = subsets(nonzero([options == {UNGROUPED} for options in groups]))
    possible = subsets(nonzero([UNGROUPED in options or ANY_GROUP in options for options in groups]))
    for mask in frozenset().union(*groups) - {ANY_GROUP}:
        sure |= surely_keeps(groups, mask) << mask
        possible |= possibly_keeps(groups, mask) << mask
    return sure, possible
