"""Verdicts, and the state that a pod leaves behind when it arrives."""

from collections.abc import Sequence
from enum import StrEnum
from functools import lru_cache, reduce
from operator import or_
from typing import NamedTuple

from kubestow.api.resources import CPU
from kubestow.engine.numa.bounds import Bounds, either, exactly, filled, nothing, somewhere, summed
from kubestow.engine.numa.fast_path import NO_ZONE, in_zone, plain_zone
from kubestow.engine.numa.managers import Path, Reason
from kubestow.engine.numa.pod_request import PodRequest, is_memory
from kubestow.engine.numa.state import (
    ANY_GROUP,
    UNGROUPED,
    Holding,
    NumaLayout,
    NumaState,
    Share,
    TopologyPolicy,
    shared,
)
from kubestow.engine.numa.topology_manager import AdmissionRun, TooManyPathsError


class Certainty(StrEnum):
    EXACT = "exact"
    UNCERTAIN = "uncertain"
    UNVERIFIED = "unverified"


class AdmissionOutcome(NamedTuple):
    certainty: Certainty
    numa: dict[str, list[int]]
    machine: NumaState
    holding: Holding = Holding()


class PodAdmitResult(NamedTuple):
    """The kubelet's predicted answer. Most nodes are only asked for that, so the rest is worked out on request."""

    admitted: bool
    reason: str | None
    before: NumaState
    pod_request: PodRequest

    @property
    def certainty(self) -> Certainty:
        return _outcome(self.before, self.pod_request).certainty

    @property
    def numa(self) -> dict[str, list[int]]:
        """The NUMA ids of each container that holds CPUs, memory or devices in a zone. Callers share this map."""
        return _outcome(self.before, self.pod_request).numa

    @property
    def machine(self) -> NumaState:
        """The state afterwards, given that the verdict comes true."""
        return _outcome(self.before, self.pod_request).machine

    @property
    def holding(self) -> Holding:
        return _outcome(self.before, self.pod_request).holding


@lru_cache(maxsize=1 << 16)
def admit(machine: NumaState, pod_request: PodRequest) -> PodAdmitResult:
    """Whether the kubelet's CPU, memory and device managers take the pod. Node totals are not checked here."""
    pod_request = managed(machine.layout, pod_request)
    if not pod_request.asks or ((zone := plain_zone(machine, pod_request)) is not None and zone >= 0):
        return PodAdmitResult(True, None, machine, pod_request)
    reason = Reason.AFFINITY if zone == NO_ZONE else _rejection(machine, pod_request)
    return PodAdmitResult(reason is None, reason and reason.value, machine, pod_request)


@lru_cache(maxsize=1 << 14)
def is_sure(machine: NumaState, pod_request: PodRequest) -> bool:
    """Whether the pod is admitted for certain. A plain case is answered without working out the state afterwards."""
    pod_request = managed(machine.layout, pod_request)
    if pod_request.asks and _is_known(machine, pod_request) and (zone := plain_zone(machine, pod_request)) is not None:
        return zone != NO_ZONE and not machine.layout.assumed
    admission = admit(machine, pod_request)
    return admission.admitted and admission.certainty is Certainty.EXACT


@lru_cache(maxsize=1 << 14)
def _rejection(machine: NumaState, pod_request: PodRequest) -> Reason | None:
    predicted = AdmissionRun(machine, pod_request, predicting=True)
    return None if predicted.admitted else predicted.failures[0].reason


@lru_cache(maxsize=1 << 15)
def _outcome(machine: NumaState, pod_request: PodRequest) -> AdmissionOutcome:
    layout = machine.layout
    if not pod_request.asks:
        return AdmissionOutcome(Certainty.EXACT, {}, machine)
    at_best = Certainty.UNCERTAIN if layout.assumed else Certainty.EXACT
    known = _is_known(machine, pod_request)
    if known and (zone := plain_zone(machine, pod_request)) is not None:
        if zone == NO_ZONE:
            return AdmissionOutcome(at_best, {}, machine)
        return AdmissionOutcome(
            at_best, {ask.name: [layout.ids[zone]] for ask in pod_request.asks}, *in_zone(machine, pod_request, zone)
        )
    predicted = AdmissionRun(machine, pod_request, predicting=True)
    possible = predicted if known and not predicted.managers.chose else _explore(machine, pod_request)
    agreed = possible and not (possible.failures if predicted.admitted else possible.admitted)
    certainty = at_best if agreed else Certainty.UNCERTAIN
    if not predicted.admitted:
        return AdmissionOutcome(certainty, {}, machine)
    numa = {name: ids for name, mask in predicted.touched.items() if (ids := layout.numa_ids(mask))}
    return AdmissionOutcome(certainty, numa, *_settled(machine, pod_request, possible, predicted.admitted[0]))


def charge(machine: NumaState, pod_request: PodRequest) -> tuple[NumaState, Holding]:
    """Account for a pod that is bound to the node, whatever the prediction."""
    admission = admit(machine, pod_request)
    if admission.admitted:
        return admission.machine, admission.holding
    return _settled(machine, admission.pod_request, _explore(machine, admission.pod_request), None)


@lru_cache(maxsize=1 << 12)
def managed(layout: NumaLayout, pod_request: PodRequest) -> PodRequest:
    """The part of a demand that this kubelet hands out."""
    if all(name in layout.managed for ask in pod_request.asks for name, _ in ask.amounts):
        return pod_request
    return pod_request.only(layout.managed.__contains__)


def extent(pod_request: PodRequest) -> dict[str, tuple[int, int]]:
    """The least and the most that a running pod holds of each resource, wherever it is."""
    totals: dict[str, tuple[int, int]] = {}
    for ask in pod_request.asks:
        for name, amount in ask.amounts:
            least, most = totals.get(name, (0, 0))
            totals[name] = least + (0 if ask.passing else amount), most + amount
    if any(ask.passing for ask in pod_request.asks):
        # Devices are always reused. CPUs and memory need not be.
        totals |= {n: (totals[n][0], peak) for n, peak in pod_request.peak().items() if n != CPU and not is_memory(n)}
    return totals


def _is_known(machine: NumaState, pod_request: PodRequest) -> bool:
    for name in pod_request.peak():
        free = machine.account_of[name].free
        if free.low != free.high:
            return False
        if is_memory(name) and any(len(options) > 1 or ANY_GROUP in options for options in machine.groups):
            return False
    return True


def _explore(machine: NumaState, pod_request: PodRequest) -> AdmissionRun | None:
    try:
        return AdmissionRun(machine, pod_request, predicting=False)
    except TooManyPathsError:
        if machine.layout.policy == TopologyPolicy.BEST_EFFORT and not any(map(is_memory, pod_request.peak())):
            # Whatever the masks are, they only steer where CPUs and devices come from.
            return AdmissionRun(machine, pod_request, predicting=False, policy=TopologyPolicy.NONE)
        return None


def _settled(
    machine: NumaState, pod_request: PodRequest, course: AdmissionRun | None, guess: Path | None
) -> tuple[NumaState, Holding]:
    paths = course.admitted if course else []
    holding = _holding(paths, guess) if paths else _anywhere(machine, pod_request, guess)
    after = machine.posted(holding, +1)
    if holding.pins:
        if paths:
            groups = tuple([frozenset().union(*each) for each in zip(*[path.groups for path in paths], strict=True)])
        else:
            groups = tuple([options | {ANY_GROUP} for options in machine.groups])
        # A zone that only an init container spans is ungrouped again once that has run.
        lasting = zip(groups, machine.groups, holding.pins.bounds.low, strict=False)
        groups = tuple([new if pinned else new | old & {UNGROUPED} for new, old, pinned in lasting])
        wanted = [min(options) for options in guess.groups] if guess else machine.predicted_groups
        after = after.replace(groups=groups, predicted_groups=tuple(map(likeliest_group, groups, wanted)))
    return shared(after), holding


def likeliest_group(options: frozenset[int], wanted: int) -> int:
    return wanted if wanted in options or ANY_GROUP in options else min(options)


def _holding(paths: Sequence[Path], guess: Path | None) -> Holding:
    def share(options: list[Bounds], predicted: Bounds) -> Share:
        bounds = either(options)
        return Share(bounds, bounds.nearest(predicted.high))

    guess = guess or paths[0]
    paths = [*paths, *[_started(path) for path in paths if any(block.passing for block in path.blocks)]]
    shares = tuple([(name, share([_held(path, name) for path in paths], _held(guess, name))) for name in guess.pools])
    return Holding(shares, share([_pins(path) for path in paths], _pins(guess)) if guess.blocks else None)


def _started(path: Path) -> Path:
    """Once the init containers have run, their memory is free again. Their CPUs and devices are not."""
    blocks, slots = tuple([block for block in path.blocks if not block.passing]), len(path.groups) + 1
    for name in filter(is_memory, path.pools):
        parts = [somewhere(slots, block.mask, block.amount, block.amount) for block in blocks if block.name == name]
        path = path.having(name, path.pools[name]._replace(kept=summed([nothing(slots), *parts])))
    return path._replace(blocks=blocks)


def _anywhere(machine: NumaState, pod_request: PodRequest, guess: Path | None) -> Holding:
    """For a pod that runs although we cannot tell how it got in."""
    layout, shares = machine.layout, []
    slots = layout.size + 1
    for name, (least, most) in extent(pod_request).items():
        account = machine.account_of[name]
        # If it does not fit in what is free, then the counts are stale and may hold it already.
        least = least if least <= account.free.most() else 0
        bounds = either([somewhere(slots, (1 << slots) - 1, least, most).capped(account.allocatable)])
        wanted = _held(guess, name).high if guess else filled(account.predicted, range(slots), most)
        shares.append((name, Share(bounds, bounds.nearest(wanted))))
    if not any(is_memory(name) for name, _ in shares):
        return Holding(tuple(shares))
    pins = either([Bounds((0,) * slots, (1,) * layout.size + (0,))])
    return Holding(tuple(shares), Share(pins, _pins(guess).high if guess else pins.low))


def _held(path: Path, name: str) -> Bounds:
    _, spare, kept = path.pools[name]
    return kept.plus(spare) if any(spare.high) else kept


def _pins(path: Path) -> Bounds:
    mask = reduce(or_, [block.mask for block in path.blocks], 0)
    return exactly([mask >> zone & 1 for zone in range(len(path.groups) + 1)])
