"""What the kubelet's resource managers free when a pod leaves."""

from functools import lru_cache
from itertools import islice

from kubestow.api.resources import CPU
from kubestow.engine.numa.admission import held_range, likeliest_group, managed
from kubestow.engine.numa.bounds import Bounds, either, minus, nothing, somewhere, summed
from kubestow.engine.numa.managers import ResourceAmounts
from kubestow.engine.numa.masks import bits, masks_with, narrowest, numa_nodes_of, of_width, total
from kubestow.engine.numa.pod_request import PodRequest, is_memory
from kubestow.engine.numa.state import UNGROUPED, Holding, NumaState, ResourceAccount, Share, TopologyPolicy, interned
from kubestow.engine.numa.topology_manager import MAX_PATHS, pod_amounts


@lru_cache(maxsize=1 << 13)
def release(state: NumaState, pod_request: PodRequest, held: Holding | None) -> NumaState:
    """The state after a pod has left. Without a holding, its NUMA nodes are inferred from the counts, or uncertain."""
    pod_request = managed(state.layout, pod_request)
    if state.alternatives:
        holdings = held.alternatives if held and held.alternatives else [held] * len(state.alternatives)
        others = [release(each, pod_request, its) for each, its in zip(state.alternatives, holdings, strict=True)]
        state = state.replace(alternatives=tuple(others))
    if held is not None:
        state = state.adjusted(held, -1)
    if held is None or held.maybe_reported:
        accounts = dict(state.accounts)
        for name, (least, most) in held_range(pod_request).items():
            accounts[name] = _without(accounts[name], _possible_share(state, pod_request, name), least, most)
        state = state.replace(accounts=tuple(accounts.items()))
    if any(map(is_memory, pod_request.peak())) or (held and held.pins):
        state = _regrouped(state)
    return interned(state)


def _without(account: ResourceAccount, share: Bounds | None, least: int, most: int) -> ResourceAccount:
    used, guess = account.reported
    if (
        share is None
        or account.requested is None
        or not share.capped(used.high).given(-1, least, min(most, used.most()))
    ):
        share = somewhere(len(guess), used.everywhere, least if account.requested else 0, most)
    share = share.capped(used.high)
    left, requested = used.less(share), account.requested
    if requested:
        requested = max(0, requested[0] - least), max(0, requested[1] - most)
        left = left.given(-1, *requested) or left
    gone = share.given(-1, least) or share
    return account.replace(
        reported=Share(left, left.nearest(minus(guess, gone.nearest(gone.low)))), requested=requested
    )


def _possible_share(state: NumaState, pod_request: PodRequest, name: str) -> Bounds | None:
    """Where the pod can hold this resource, given that the policy aligned it with the others. None if unknown."""
    layout = state.layout
    slots = layout.size + 1
    if (
        layout.policy not in (TopologyPolicy.RESTRICTED, TopologyPolicy.SINGLE_NUMA_NODE)
        or layout.capacity_of[name][-1]
    ):
        return None
    if layout.pod_scope:
        if is_memory(name) and name not in dict(pod_amounts(pod_request)):
            return None
        totals = held_range(pod_request)
        parts = [(pod_amounts(pod_request), {n: least for n, (least, _) in totals.items()}, totals[name])]
    else:
        parts = [
            (
                container.amounts,
                {} if container.is_init else dict(container.amounts),
                (0 if container.is_init else amount, amount),
            )
            for container in pod_request.containers
            if (amount := dict(container.amounts).get(name))
        ]
    shares = []
    for asked, kept, (least, most) in parts:
        masks = list(islice(bits(_candidates(state, asked, kept)), MAX_PATHS + 1))
        if not 0 < len(masks) <= MAX_PATHS:
            return None
        shares.append(either([somewhere(slots, mask, least, most) for mask in masks]))
    return summed(shares).given(-1, *held_range(pod_request)[name]) if shares else nothing(slots)


def _candidates(state: NumaState, asked: ResourceAmounts, kept: dict[str, int]) -> int:
    """The masks of the preferred width on which at least the `kept` amounts are in use."""
    layout, mask_set, width = state.layout, -1, 1
    for name, amount in asked:
        account = state.account_of[name]
        size = account.allocatable if is_memory(name) else layout.capacity_of[name]
        if name == CPU or any(size[:-1]):
            width = max(width, narrowest(masks_with(size[:-1], amount), layout.size))
            if account.requested and not size[-1]:
                mask_set &= account.reported.bounds.enough(kept.get(name, 0))[1]
    return mask_set & of_width(layout.size, width)


def _regrouped(state: NumaState) -> NumaState:
    """A NUMA node leaves its memory group with the last block that spans it."""
    used = [account.reported for name, account in state.accounts if is_memory(name)]
    pins = summed([nothing(state.layout.size + 1), *state.pins.entries])
    groups, predicted, reported = [], [], []
    for numa_node, options in enumerate(state.groups):
        group = state.reported_groups[numa_node]
        reported.append(group if any(share.bounds.most(group) for share in used) else UNGROUPED)
        if not pins.high[numa_node]:
            options = options if reported[numa_node] else frozenset((UNGROUPED,))
        # In a group that has been broken up, the memory in use may belong to blocks that do not span this NUMA node.
        intact = all(state.groups[member] <= {group, UNGROUPED} for member in numa_nodes_of(group))
        if not pins.low[numa_node] and not (intact and any(share.bounds.least(group) for share in used)):
            options |= {UNGROUPED}
        likely = state.pins.guess[numa_node] or any(total(share.guess, group) for share in used)
        groups.append(options)
        predicted.append(likeliest_group(options, state.predicted_groups[numa_node] if likely else UNGROUPED))
    return state.replace(groups=tuple(groups), predicted_groups=tuple(predicted), reported_groups=tuple(reported))
