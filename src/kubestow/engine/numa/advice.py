"""The smallest changes that turn a rejection round. Each is tried out with `admit` before it is offered."""

from collections.abc import Iterator, Mapping
from functools import reduce
from heapq import nsmallest
from itertools import chain, islice
from operator import or_

from kubestow.api.resources import CPU
from kubestow.engine.numa.admission import admit
from kubestow.engine.numa.bounds import Counts, exactly, filled, minus
from kubestow.engine.numa.failure import AdmissionFailure, Need, nodes, shown, spelt
from kubestow.engine.numa.masks import bits, nonzero, of_width, total, zones_of
from kubestow.engine.numa.pod_request import ContainerRequest, PodRequest, is_memory
from kubestow.engine.numa.state import UNGROUPED, Account, NumaState, Share, ShareSum, TopologyPolicy

Changes = Iterator[tuple[str, NumaState, PodRequest]]
"""Changes of one kind, smallest first: the words, and the machine and demand that they lead to."""

_NEAREST = 4
_LOOKED_AT = 2000


def advise(impasse: AdmissionFailure) -> list[str]:
    kinds = [_whole_cores(impasse), _unpinned_init(impasse), _matching_widths(impasse)]
    kinds += [_less_of_one(impasse, need) for need in impasse.needs]
    of_the_pod = _working(kinds) or _working([_less_of_all(impasse)])
    return of_the_pod + _working(
        [chain(_freed(impasse), _ungrouped(impasse)), _other_scope(impasse), _other_policy(impasse)]
    )


def _working(kinds: list[Changes]) -> list[str]:
    found = [next((words for words, *changed in kind if admit(*changed).admitted), None) for kind in kinds]
    return [words for words in found if words]


def _asking(pod_request: PodRequest, ask: ContainerRequest, amounts: Mapping[str, int]) -> PodRequest:
    changed = ask._replace(
        amounts=tuple([each for each in sorted({**dict(ask.amounts), **amounts}.items()) if each[1]])
    )
    asks = [changed if each is ask else each for each in pod_request.asks]
    return PodRequest(tuple([each for each in asks if each.amounts]))


def _culprits(impasse: AdmissionFailure, name: str) -> list[ContainerRequest]:
    """The containers whose requests could change, the largest first."""
    asks = [impasse.ask] if impasse.ask else impasse.pod_request.asks
    return sorted([ask for ask in asks if name in dict(ask.amounts)], key=lambda ask: -dict(ask.amounts)[name])


def _where(impasse: AdmissionFailure, ask: ContainerRequest) -> str:
    return f" in container {ask.name}" if len(impasse.pod_request.asks) > 1 else ""


def _step(impasse: AdmissionFailure, name: str, amount: int) -> int:
    """The unit in which a request can be changed, and be written down exactly."""
    if is_memory(name):
        return 1 << 30 if amount > 1 << 30 else 2 << 20
    return impasse.machine.layout.threads if name == CPU and impasse.machine.layout.full_cores else 1


def _whole_cores(impasse: AdmissionFailure) -> Changes:
    layout = impasse.machine.layout
    odd = [(ask, n) for ask in impasse.pod_request.asks if (n := dict(ask.amounts).get(CPU, 0)) % layout.threads]
    for more in (layout.threads, 0) if layout.full_cores and odd else ():
        counts = [(ask, count - count % layout.threads + more or layout.threads) for ask, count in odd]
        pod_request = impasse.pod_request
        for ask, count in counts:
            pod_request = _asking(pod_request, ask, {CPU: count})
        words = ", ".join(f"{count} cpu{_where(impasse, ask)}" for ask, count in counts)
        yield f"ask for whole cores of {layout.threads} threads: {words}", impasse.machine, pod_request


def _unpinned_init(impasse: AdmissionFailure) -> Changes:
    pod_request = impasse.pod_request
    pinned = [ask for ask in pod_request.asks if ask.passing and CPU in dict(ask.amounts)]
    for ask in pinned:
        pod_request = _asking(pod_request, ask, {CPU: 0})
    if pinned:
        names = ", ".join(ask.name for ask in pinned)
        yield f"give init container {names} a fractional cpu request, which is not pinned", impasse.machine, pod_request


def _matching_widths(impasse: AdmissionFailure) -> Changes:
    machine = impasse.machine
    narrow = [need for need in impasse.needs if 0 < need.width < impasse.width]
    if machine.layout.policy != TopologyPolicy.RESTRICTED or not narrow:
        return
    ask, amounts = _culprits(impasse, narrow[0].name)[0], dict[str, int]()
    for need in narrow:
        name = need.name
        if is_memory(name) and any(map(is_memory, amounts)):
            continue  # the types of memory have one width between them
        sizes = machine.account_of[name].allocatable if is_memory(name) else machine.layout.capacity_of[name]
        narrower = sum(sorted(sizes[:-1], reverse=True)[: impasse.width - 1])
        wanted = dict(ask.amounts).get(name, 0) + narrower - need.amount
        step = _step(impasse, name, wanted)
        amounts[name] = wanted - wanted % step + step
    words = f"ask for at least {spelt(amounts)}{_where(impasse, ask)}, so that all span {impasse.width} NUMA nodes"
    yield words, machine, _asking(impasse.pod_request, ask, amounts)


def _less_of_one(impasse: AdmissionFailure, need: Need) -> Changes:
    name, zones = need.name, impasse.machine.layout.size
    masks = [mask for width in range(1, zones + 1) for mask in _nearest(impasse, width)]
    cuts = {need.amount - total(need.free, mask) for mask in masks}
    if not is_memory(name):
        cuts.update(range(1, min(need.amount, 64)))
    for cut in sorted(cut for cut in cuts if cut > 0):
        for ask in _culprits(impasse, name):
            before = dict(ask.amounts)[name]
            left = before - cut - (before - cut) % _step(impasse, name, before - cut)
            if left > 0:
                words = f"ask for {spelt({name: left})} instead of {shown(name, before)}{_where(impasse, ask)}"
                yield words, impasse.machine, _asking(impasse.pod_request, ask, {name: left})


def _less_of_all(impasse: AdmissionFailure) -> Changes:
    for mask in _nearest(impasse, impasse.width):
        lacking = _lacking(impasse, mask)
        if len(lacking) > 1:
            ask = _culprits(impasse, next(iter(lacking)))[0]
            left = {name: dict(ask.amounts).get(name, 0) - amount for name, amount in lacking.items()}
            left = {name: amount - amount % _step(impasse, name, amount) for name, amount in left.items()}
            if min(left.values()) > 0:
                yield (
                    f"ask for {spelt(left)}{_where(impasse, ask)}",
                    impasse.machine,
                    _asking(impasse.pod_request, ask, left),
                )


def _freed(impasse: AdmissionFailure) -> Changes:
    machine = impasse.machine
    for mask in _nearest(impasse, impasse.width):
        freed = {}
        for name, amount in _lacking(impasse, mask).items():
            step = _step(impasse, name, amount) if is_memory(name) else 1
            freed[name] = filled(_used(machine.account_of[name]), zones_of(mask), amount + -amount % step)
        if freed and all(map(any, freed.values())):
            zones = reduce(or_, map(nonzero, freed.values()))
            amounts = {name: sum(counts) for name, counts in freed.items()}
            yield (
                f"free {spelt(amounts)} on {nodes(machine.layout.numa_ids(zones))}",
                _with(machine, freed),
                impasse.pod_request,
            )


def _ungrouped(impasse: AdmissionFailure) -> Changes:
    machine, groups = impasse.machine, impasse.machine.predicted_groups
    for mask in _nearest(impasse, impasse.width) if any(is_memory(need.name) for need in impasse.needs) else ():
        if zones := reduce(or_, [groups[zone] for zone in zones_of(mask) if groups[zone] != mask], 0):
            memory = {name: _used(account) for name, account in machine.accounts if is_memory(name)}
            freed = {name: filled(used, zones_of(zones), sum(used)) for name, used in memory.items()}
            left = tuple([UNGROUPED if zones >> zone & 1 else group for zone, group in enumerate(groups)])
            emptied = _with(machine, freed).replace(
                groups=tuple([frozenset((g,)) for g in left]), predicted_groups=left
            )
            yield (
                f"move the pods with pinned memory off {nodes(machine.layout.numa_ids(zones))}",
                emptied,
                impasse.pod_request,
            )


def _used(account: Account) -> Counts:
    return minus(account.allocatable, account.predicted)


def _with(machine: NumaState, freed: Mapping[str, Counts]) -> NumaState:
    accounts = dict(machine.accounts)
    for name, counts in freed.items():
        used = minus(_used(accounts[name]), counts)
        accounts[name] = accounts[name].replace(reported=Share(exactly(used), used), ledger=ShareSum(minus(used, used)))
    return machine.replace(accounts=tuple(accounts.items()))


def _other_scope(impasse: AdmissionFailure) -> Changes:
    other = impasse.machine.layout.replace(pod_scope=not impasse.machine.layout.pod_scope)
    machine = impasse.machine.replace(layout=other)
    yield f"use a node whose topologyManagerScope is {machine.scope}", machine, impasse.pod_request


def _other_policy(impasse: AdmissionFailure) -> Changes:
    layout, by_strictness = impasse.machine.layout, list(TopologyPolicy)
    for policy in reversed(by_strictness[: by_strictness.index(layout.policy)]):
        machine = impasse.machine.replace(layout=layout.replace(policy=policy))
        yield f"use a node whose topologyManagerPolicy is {policy}", machine, impasse.pod_request


def _lacking(impasse: AdmissionFailure, mask: int) -> dict[str, int]:
    short = [(need.name, need.amount - total(need.free, mask)) for need in impasse.needs if need.width]
    return {name: amount for name, amount in short if amount > 0}


def _nearest(impasse: AdmissionFailure, width: int) -> list[int]:
    """The masks of a width that lack the least."""
    asked = {need.name: need.amount for need in impasse.needs}
    masks = islice(bits(of_width(impasse.machine.layout.size, width)), _LOOKED_AT if width <= impasse.width else 1)
    return nsmallest(_NEAREST, masks, key=lambda m: sum(n / asked[name] for name, n in _lacking(impasse, m).items()))
