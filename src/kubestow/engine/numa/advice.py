"""The smallest changes that get a rejected pod admitted. Each is checked with `admit` before it is suggested."""

from collections.abc import Iterator, Mapping
from functools import reduce
from heapq import nsmallest
from itertools import chain, islice
from operator import or_

from kubestow.api.resources import CPU
from kubestow.engine.numa.admission import admit
from kubestow.engine.numa.bounds import Counts, exactly, filled, minus
from kubestow.engine.numa.failure import AdmissionFailure, Need, format_count, format_counts, format_numa_nodes
from kubestow.engine.numa.masks import bits, nonzero, numa_nodes_of, of_width, total
from kubestow.engine.numa.pod_request import ContainerRequest, PodRequest, is_memory
from kubestow.engine.numa.state import UNGROUPED, NumaState, ResourceAccount, Share, ShareSum, TopologyPolicy

Changes = Iterator[tuple[str, NumaState, PodRequest]]
"""Changes of one kind, smallest first: the advice, and the state and request that they lead to."""

_NEAREST = 4
_MAX_MASKS = 2000


def advise(failure: AdmissionFailure) -> list[str]:
    kinds = [_whole_cores(failure), _unpinned_init(failure), _matching_widths(failure)]
    kinds += [_less_of_one(failure, need) for need in failure.needs]
    of_the_pod = _working(kinds) or _working([_less_of_all(failure)])
    return of_the_pod + _working(
        [chain(_freed(failure), _ungrouped(failure)), _other_scope(failure), _other_policy(failure)]
    )


def _working(kinds: list[Changes]) -> list[str]:
    found = [next((words for words, *changed in kind if admit(*changed).admitted), None) for kind in kinds]
    return [words for words in found if words]


def _with_requests(pod_request: PodRequest, container: ContainerRequest, amounts: Mapping[str, int]) -> PodRequest:
    changed = container._replace(
        amounts=tuple([each for each in sorted({**dict(container.amounts), **amounts}.items()) if each[1]])
    )
    containers = [changed if each is container else each for each in pod_request.containers]
    return PodRequest(tuple([each for each in containers if each.amounts]))


def _containers_requesting(failure: AdmissionFailure, name: str) -> list[ContainerRequest]:
    """The containers whose requests could change, the largest first."""
    containers = [failure.container] if failure.container else failure.pod_request.containers
    return sorted(
        [container for container in containers if name in dict(container.amounts)],
        key=lambda container: -dict(container.amounts)[name],
    )


def _where(failure: AdmissionFailure, container: ContainerRequest) -> str:
    return f" in container {container.name}" if len(failure.pod_request.containers) > 1 else ""


def _step(failure: AdmissionFailure, name: str, amount: int) -> int:
    """The unit in which a request can be changed, and be written down exactly."""
    if is_memory(name):
        return 1 << 30 if amount > 1 << 30 else 2 << 20
    return failure.state.layout.threads if name == CPU and failure.state.layout.full_pcpus_only else 1


def _whole_cores(failure: AdmissionFailure) -> Changes:
    layout = failure.state.layout
    odd = [
        (container, n)
        for container in failure.pod_request.containers
        if (n := dict(container.amounts).get(CPU, 0)) % layout.threads
    ]
    for more in (layout.threads, 0) if layout.full_pcpus_only and odd else ():
        counts = [(container, count - count % layout.threads + more or layout.threads) for container, count in odd]
        pod_request = failure.pod_request
        for container, count in counts:
            pod_request = _with_requests(pod_request, container, {CPU: count})
        words = ", ".join(f"{count} cpu{_where(failure, container)}" for container, count in counts)
        yield f"ask for whole cores of {layout.threads} threads: {words}", failure.state, pod_request


def _unpinned_init(failure: AdmissionFailure) -> Changes:
    pod_request = failure.pod_request
    pinned = [container for container in pod_request.containers if container.is_init and CPU in dict(container.amounts)]
    for container in pinned:
        pod_request = _with_requests(pod_request, container, {CPU: 0})
    if pinned:
        names = ", ".join(container.name for container in pinned)
        yield f"give init container {names} a fractional cpu request, which is not pinned", failure.state, pod_request


def _matching_widths(failure: AdmissionFailure) -> Changes:
    state = failure.state
    narrow = [need for need in failure.needs if 0 < need.width < failure.width]
    if state.layout.policy != TopologyPolicy.RESTRICTED or not narrow:
        return
    container, amounts = _containers_requesting(failure, narrow[0].name)[0], dict[str, int]()
    for need in narrow:
        name = need.name
        if is_memory(name) and any(map(is_memory, amounts)):
            continue  # the types of memory have one width between them
        sizes = state.account_of[name].allocatable if is_memory(name) else state.layout.capacity_of[name]
        narrower = sum(sorted(sizes[:-1], reverse=True)[: failure.width - 1])
        wanted = dict(container.amounts).get(name, 0) + narrower - need.amount
        step = _step(failure, name, wanted)
        amounts[name] = wanted - wanted % step + step
    where = _where(failure, container)
    words = f"ask for at least {format_counts(amounts)}{where}, so that all span {failure.width} NUMA nodes"
    yield words, state, _with_requests(failure.pod_request, container, amounts)


def _less_of_one(failure: AdmissionFailure, need: Need) -> Changes:
    name, numa_nodes = need.name, failure.state.layout.size
    masks = [mask for width in range(1, numa_nodes + 1) for mask in _nearest(failure, width)]
    cuts = {need.amount - total(need.free, mask) for mask in masks}
    if not is_memory(name):
        cuts.update(range(1, min(need.amount, 64)))
    for cut in sorted(cut for cut in cuts if cut > 0):
        for container in _containers_requesting(failure, name):
            before = dict(container.amounts)[name]
            left = before - cut - (before - cut) % _step(failure, name, before - cut)
            if left > 0:
                where = _where(failure, container)
                words = f"ask for {format_counts({name: left})} instead of {format_count(name, before)}{where}"
                yield words, failure.state, _with_requests(failure.pod_request, container, {name: left})


def _less_of_all(failure: AdmissionFailure) -> Changes:
    for mask in _nearest(failure, failure.width):
        lacking = _lacking(failure, mask)
        if len(lacking) > 1:
            container = _containers_requesting(failure, next(iter(lacking)))[0]
            left = {name: dict(container.amounts).get(name, 0) - amount for name, amount in lacking.items()}
            left = {name: amount - amount % _step(failure, name, amount) for name, amount in left.items()}
            if min(left.values()) > 0:
                yield (
                    f"ask for {format_counts(left)}{_where(failure, container)}",
                    failure.state,
                    _with_requests(failure.pod_request, container, left),
                )


def _freed(failure: AdmissionFailure) -> Changes:
    state = failure.state
    for mask in _nearest(failure, failure.width):
        freed = {}
        for name, amount in _lacking(failure, mask).items():
            step = _step(failure, name, amount) if is_memory(name) else 1
            freed[name] = filled(_used(state.account_of[name]), numa_nodes_of(mask), amount + -amount % step)
        if freed and all(map(any, freed.values())):
            numa_nodes = reduce(or_, map(nonzero, freed.values()))
            amounts = {name: sum(counts) for name, counts in freed.items()}
            yield (
                f"free {format_counts(amounts)} on {format_numa_nodes(state.layout.numa_ids(numa_nodes))}",
                _with(state, freed),
                failure.pod_request,
            )


def _ungrouped(failure: AdmissionFailure) -> Changes:
    state, groups = failure.state, failure.state.predicted_groups
    for mask in _nearest(failure, failure.width) if any(is_memory(need.name) for need in failure.needs) else ():
        if numa_nodes := reduce(
            or_, [groups[numa_node] for numa_node in numa_nodes_of(mask) if groups[numa_node] != mask], 0
        ):
            memory = {name: _used(account) for name, account in state.accounts if is_memory(name)}
            freed = {name: filled(used, numa_nodes_of(numa_nodes), sum(used)) for name, used in memory.items()}
            left = tuple(
                [UNGROUPED if numa_nodes >> numa_node & 1 else group for numa_node, group in enumerate(groups)]
            )
            emptied = _with(state, freed).replace(groups=tuple([frozenset((g,)) for g in left]), predicted_groups=left)
            yield (
                f"move the pods with pinned memory off {format_numa_nodes(state.layout.numa_ids(numa_nodes))}",
                emptied,
                failure.pod_request,
            )


def _used(account: ResourceAccount) -> Counts:
    return minus(account.allocatable, account.predicted)


def _with(state: NumaState, freed: Mapping[str, Counts]) -> NumaState:
    accounts = dict(state.accounts)
    for name, counts in freed.items():
        used = minus(_used(accounts[name]), counts)
        accounts[name] = accounts[name].replace(
            reported=Share(exactly(used), used), charged=ShareSum(minus(used, used))
        )
    return state.replace(accounts=tuple(accounts.items()))


def _other_scope(failure: AdmissionFailure) -> Changes:
    other = failure.state.layout.replace(pod_scope=not failure.state.layout.pod_scope)
    state = failure.state.replace(layout=other)
    yield f"use a node whose topologyManagerScope is {state.scope}", state, failure.pod_request


def _other_policy(failure: AdmissionFailure) -> Changes:
    layout, by_strictness = failure.state.layout, list(TopologyPolicy)
    for policy in reversed(by_strictness[: by_strictness.index(layout.policy)]):
        state = failure.state.replace(layout=layout.replace(policy=policy))
        yield f"use a node whose topologyManagerPolicy is {policy}", state, failure.pod_request


def _lacking(failure: AdmissionFailure, mask: int) -> dict[str, int]:
    short = [(need.name, need.amount - total(need.free, mask)) for need in failure.needs if need.width]
    return {name: amount for name, amount in short if amount > 0}


def _nearest(failure: AdmissionFailure, width: int) -> list[int]:
    """The masks of a width that lack the least."""
    asked = {need.name: need.amount for need in failure.needs}
    masks = islice(bits(of_width(failure.state.layout.size, width)), _MAX_MASKS if width <= failure.width else 1)
    return nsmallest(_NEAREST, masks, key=lambda m: sum(n / asked[name] for name, n in _lacking(failure, m).items()))
