"""Whether the kubelet admits a pod, how certain that is, and the node's state afterwards."""

from collections.abc import Sequence
from enum import StrEnum
from functools import lru_cache, reduce
from operator import or_
from typing import NamedTuple

from kubestow.api.resources import CPU, MEMORY
from kubestow.engine.numa.bounds import Bounds, either, exactly, filled, nothing, somewhere, summed
from kubestow.engine.numa.doubts import cause_of_doubt
from kubestow.engine.numa.fast_path import NO_NUMA_NODE, allocate_on, fast_path_numa_node
from kubestow.engine.numa.managers import AdmissionPath, Reason
from kubestow.engine.numa.pod_request import PodRequest, is_memory
from kubestow.engine.numa.state import (
    ANY_GROUP,
    UNGROUPED,
    Holding,
    NumaLayout,
    NumaState,
    PodLevel,
    Share,
    TopologyPolicy,
    interned,
)
from kubestow.engine.numa.topology_manager import AdmissionRun, TooManyPathsError

_INCOMPLETE = "the topology exporter publishes neither memory groups nor what each pod and init container holds"


class Certainty(StrEnum):
    EXACT = "exact"
    UNCERTAIN = "uncertain"
    UNVERIFIED = "unverified"


class AdmissionOutcome(NamedTuple):
    certainty: Certainty
    numa: dict[str, list[int]]
    state: NumaState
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
    def doubt(self) -> str | None:
        """What is unknown about the node, if that is why the verdict is uncertain."""
        if cause := cause_of_doubt(self.before, self.pod_request, self.admitted):
            return cause
        layout = self.before.layout
        return None if layout.complete or layout.assumed or self.certainty is Certainty.EXACT else _INCOMPLETE

    @property
    def numa(self) -> dict[str, list[int]]:
        """The NUMA ids of each container's pinned CPUs, memory and devices. Callers share this map."""
        return _outcome(self.before, self.pod_request).numa

    @property
    def state(self) -> NumaState:
        """The state afterwards, given that the verdict comes true."""
        return _outcome(self.before, self.pod_request).state

    @property
    def holding(self) -> Holding:
        return _outcome(self.before, self.pod_request).holding


@lru_cache(maxsize=1 << 16)
def admit(state: NumaState, pod_request: PodRequest) -> PodAdmitResult:
    """Whether the kubelet's resource managers admit the pod. Node totals are not checked here."""
    pod_request = managed(state.layout, pod_request)
    if not pod_request.containers or (
        (numa_node := fast_path_numa_node(state, pod_request)) is not None and numa_node >= 0
    ):
        return PodAdmitResult(True, None, state, pod_request)
    reason = Reason.AFFINITY if numa_node == NO_NUMA_NODE else _rejection(state, pod_request)
    return PodAdmitResult(reason is None, reason and reason.value, state, pod_request)


@lru_cache(maxsize=1 << 14)
def is_surely_admitted(state: NumaState, pod_request: PodRequest) -> bool:
    """Whether the pod is admitted wherever the other pods' resources are.

    The state's doubts do not count, since neither a later report nor fewer pods would settle them.
    """
    pod_request = managed(state.layout, pod_request)
    if not pod_request.containers:
        return True
    if not all(is_surely_admitted(each, pod_request) for each in state.alternatives):
        return False
    # The fast path answers without computing the state afterwards.
    if _is_known(state, pod_request) and (numa_node := fast_path_numa_node(state, pod_request)) is not None:
        return numa_node != NO_NUMA_NODE and not state.layout.assumed
    return admit(state, pod_request).admitted and _within_bounds(state, pod_request).certainty is Certainty.EXACT


@lru_cache(maxsize=1 << 14)
def _rejection(state: NumaState, pod_request: PodRequest) -> Reason | None:
    predicted = AdmissionRun(state, pod_request, predicting=True)
    return None if predicted.admitted else predicted.failures[0].reason


@lru_cache(maxsize=1 << 15)
def _outcome(state: NumaState, pod_request: PodRequest) -> AdmissionOutcome:
    outcome = _within_bounds(state, pod_request)
    if not (state.doubts or state.alternatives or pod_request.approximate):
        return outcome
    admitted, others = admit(state, pod_request).admitted, [admit(each, pod_request) for each in state.alternatives]
    agreed = all(each.admitted == admitted and each.certainty is Certainty.EXACT for each in others)
    certainty = (
        outcome.certainty if agreed and not cause_of_doubt(state, pod_request, admitted) else Certainty.UNCERTAIN
    )
    if not (admitted and pod_request.containers):
        return outcome._replace(certainty=certainty)
    after = _maybe_pinned(state, pod_request) if pod_request.approximate else (outcome.state, outcome.holding)
    return AdmissionOutcome(certainty, outcome.numa, *_in_alternatives(*after, pod_request))


def _in_alternatives(after: NumaState, holding: Holding, pod_request: PodRequest) -> tuple[NumaState, Holding]:
    """Charge the pod in the alternatives too."""
    if not after.alternatives:
        return after, holding
    states, holdings = zip(*[charge(each, pod_request) for each in after.alternatives], strict=True)
    return interned(after.replace(alternatives=states)), holding._replace(alternatives=holdings)


def _maybe_pinned(state: NumaState, pod_request: PodRequest) -> tuple[NumaState, Holding]:
    predicted = AdmissionRun(state, pod_request, predicting=True).admitted
    return _after_admission(state, pod_request, None, predicted[0] if predicted else None)


def _within_bounds(state: NumaState, pod_request: PodRequest) -> AdmissionOutcome:
    """The outcome if neither doubts nor alternatives count."""
    layout = state.layout
    if not pod_request.containers:
        return AdmissionOutcome(Certainty.EXACT, {}, state)
    at_best = Certainty.UNCERTAIN if layout.assumed else Certainty.EXACT
    known = _is_known(state, pod_request)
    if known and (numa_node := fast_path_numa_node(state, pod_request)) is not None:
        if numa_node == NO_NUMA_NODE:
            return AdmissionOutcome(at_best, {}, state)
        return AdmissionOutcome(
            at_best,
            {container.name: [layout.ids[numa_node]] for container in pod_request.containers},
            *allocate_on(state, pod_request, numa_node),
        )
    predicted = AdmissionRun(state, pod_request, predicting=True)
    settled = known and not predicted.managers.chose and not layout.possible_distances
    possible = predicted if settled else _explore(state, pod_request)
    agreed = possible and not (possible.failures if predicted.admitted else possible.admitted)
    certainty = at_best if agreed else Certainty.UNCERTAIN
    if not predicted.admitted:
        return AdmissionOutcome(certainty, {}, state)
    numa = {name: ids for name, mask in predicted.touched.items() if (ids := layout.numa_ids(mask))}
    return AdmissionOutcome(certainty, numa, *_after_admission(state, pod_request, possible, predicted.admitted[0]))


def charge(state: NumaState, pod_request: PodRequest) -> tuple[NumaState, Holding]:
    """Account for a pod that is bound to the node, whatever the prediction."""
    admission = admit(state, pod_request)
    if admission.admitted:
        return admission.state, admission.holding
    pod_request = admission.pod_request
    run = None if pod_request.approximate else _explore(state, pod_request)
    return _in_alternatives(*_after_admission(state, pod_request, run, None), pod_request)


@lru_cache(maxsize=1 << 12)
def managed(layout: NumaLayout, pod_request: PodRequest) -> PodRequest:
    """The part of a request that this kubelet allocates by NUMA node."""
    if pod_request.pod_level:
        containers, (whole, *each) = pod_request.containers, pod_request.pod_level
        if layout.pod_level is PodLevel.POD:
            containers = (*containers, whole)
        elif layout.pod_level is PodLevel.CONTAINERS:
            containers = tuple(each)
        pins = layout.pod_level is not PodLevel.UNPINNED and not layout.managed.isdisjoint((CPU, MEMORY))
        return PodRequest(containers, (), pins).only(layout.managed.__contains__)
    if all(name in layout.managed for container in pod_request.containers for name, _ in container.amounts):
        return pod_request
    return pod_request.only(layout.managed.__contains__)


def held_range(pod_request: PodRequest) -> dict[str, tuple[int, int]]:
    """The least and the most that a running pod holds of each resource, wherever it is."""
    totals: dict[str, tuple[int, int]] = {}
    for container in pod_request.containers:
        for name, amount in container.amounts:
            least, most = totals.get(name, (0, 0))
            totals[name] = least + (0 if container.is_init else amount), most + amount
    if any(container.is_init for container in pod_request.containers):
        # Devices are always reused. CPUs and memory need not be.
        totals |= {n: (totals[n][0], peak) for n, peak in pod_request.peak().items() if n != CPU and not is_memory(n)}
    if pod_request.approximate:
        totals |= {name: (0, most) for name, (_, most) in totals.items() if name == CPU or is_memory(name)}
    return totals


def _is_known(state: NumaState, pod_request: PodRequest) -> bool:
    for name in pod_request.peak():
        free = state.account_of[name].free
        if free.low != free.high:
            return False
        if is_memory(name) and any(len(options) > 1 or ANY_GROUP in options for options in state.groups):
            return False
    return True


def _explore(state: NumaState, pod_request: PodRequest) -> AdmissionRun | None:
    try:
        run = AdmissionRun(state, pod_request, predicting=False)
        if distances := state.layout.possible_distances:
            closest = state.replace(layout=state.layout.replace(distances=distances))
            other = AdmissionRun(closest, pod_request, predicting=False)
            run.failures += other.failures
            run.admitted += other.admitted
        return run
    except TooManyPathsError:
        if state.layout.policy == TopologyPolicy.BEST_EFFORT and not any(map(is_memory, pod_request.peak())):
            # Under best-effort the NUMA affinity rejects nothing: it only steers the allocation.
            return AdmissionRun(state, pod_request, predicting=False, policy=TopologyPolicy.NONE)
        return None


def _after_admission(
    state: NumaState, pod_request: PodRequest, run: AdmissionRun | None, guess: AdmissionPath | None
) -> tuple[NumaState, Holding]:
    paths = run.admitted if run else []
    holding = _holding(paths, guess) if paths else _anywhere(state, pod_request, guess)
    after = state.adjusted(holding, +1)
    if holding.pins:
        if paths:
            groups = tuple([frozenset().union(*each) for each in zip(*[path.groups for path in paths], strict=True)])
        else:
            groups = tuple([options | {ANY_GROUP} for options in state.groups])
        # A NUMA node that only an init container spans is ungrouped again once that has run.
        lasting = zip(groups, state.groups, holding.pins.bounds.low, strict=False)
        groups = tuple([new if pinned else new | old & {UNGROUPED} for new, old, pinned in lasting])
        wanted = [min(options) for options in guess.groups] if guess else state.predicted_groups
        after = after.replace(groups=groups, predicted_groups=tuple(map(likeliest_group, groups, wanted)))
    return interned(after), holding


def likeliest_group(options: frozenset[int], wanted: int) -> int:
    return wanted if wanted in options or ANY_GROUP in options else min(options)


def _holding(paths: Sequence[AdmissionPath], guess: AdmissionPath | None) -> Holding:
    def share(options: list[Bounds], predicted: Bounds) -> Share:
        bounds = either(options)
        return Share(bounds, bounds.nearest(predicted.high))

    guess = guess or paths[0]
    paths = [*paths, *[_started(path) for path in paths if any(block.is_init for block in path.blocks)]]
    shares = tuple([(name, share([_held(path, name) for path in paths], _held(guess, name))) for name in guess.pools])
    return Holding(shares, share([_pins(path) for path in paths], _pins(guess)) if guess.blocks else None)


def _started(path: AdmissionPath) -> AdmissionPath:
    """Once the init containers have run, their memory is free again. Their CPUs and devices are not."""
    blocks, slots = tuple([block for block in path.blocks if not block.is_init]), len(path.groups) + 1
    for name in filter(is_memory, path.pools):
        parts = [somewhere(slots, block.mask, block.amount, block.amount) for block in blocks if block.name == name]
        path = path.having(name, path.pools[name]._replace(kept=summed([nothing(slots), *parts])))
    return path._replace(blocks=blocks)


def _anywhere(state: NumaState, pod_request: PodRequest, guess: AdmissionPath | None) -> Holding:
    """The holding of a pod that is bound although no modelled path admits it: it may be on any NUMA node."""
    layout, shares = state.layout, []
    slots = layout.size + 1
    for name, (least, most) in held_range(pod_request).items():
        account = state.account_of[name]
        # If it does not fit in what is free, then the counts are stale and may hold it already.
        least = least if least <= account.free.most() else 0
        bounds = either([somewhere(slots, (1 << slots) - 1, least, most).capped(account.allocatable)])
        wanted = _held(guess, name).high if guess else filled(account.predicted, range(slots), most)
        shares.append((name, Share(bounds, bounds.nearest(wanted))))
    if not any(is_memory(name) for name, _ in shares):
        return Holding(tuple(shares))
    pins = either([Bounds((0,) * slots, (1,) * layout.size + (0,))])
    return Holding(tuple(shares), Share(pins, _pins(guess).high if guess else pins.low))


def _held(path: AdmissionPath, name: str) -> Bounds:
    _, reusable, kept = path.pools[name]
    return kept.plus(reusable) if any(reusable.high) else kept


def _pins(path: AdmissionPath) -> Bounds:
    mask = reduce(or_, [block.mask for block in path.blocks], 0)
    return exactly([mask >> numa_node & 1 for numa_node in range(len(path.groups) + 1)])
