"""What is free again when a pod leaves."""

from functools import lru_cache
from itertools import islice

from kubestow.api.resources import CPU
from kubestow.engine.numa.admission import extent, likeliest_group, managed
from kubestow.engine.numa.bounds import Bounds, either, minus, nothing, somewhere, summed
from kubestow.engine.numa.managers import ResourceAmounts
from kubestow.engine.numa.masks import bits, holding, narrowest, of_width, total, zones_of
from kubestow.engine.numa.pod_request import PodRequest, is_memory
from kubestow.engine.numa.state import UNGROUPED, Account, Holding, NumaState, Share, TopologyPolicy, shared
from kubestow.engine.numa.topology_manager import MOST_PATHS, pod_amounts


@lru_cache(maxsize=1 << 13)
def release(machine: NumaState, pod_request: PodRequest, held: Holding | None) -> NumaState:
    """The state after a pod has left. Without a holding, only what the counts force is surely free again."""
    pod_request = managed(machine.layout, pod_request)
    if held is not None:
        machine = machine.posted(held, -1)
    if held is None or held.maybe_reported:
        accounts = dict(machine.accounts)
        for name, (least, most) in extent(pod_request).items():
            accounts[name] = _without(accounts[name], _whereabouts(machine, pod_request, name), least, most)
        machine = machine.replace(accounts=tuple(accounts.items()))
    if any(map(is_memory, pod_request.peak())) or (held and held.pins):
        machine = _regrouped(machine)
    return shared(machine)


def _without(account: Account, share: Bounds | None, least: int, most: int) -> Account:
    used, guess = account.reported
    if share is None or account.claimed is None or not share.capped(used.high).given(-1, least, min(most, used.most())):
        share = somewhere(len(guess), used.everywhere, least if account.claimed else 0, most)
    share = share.capped(used.high)
    left, claimed = used.less(share), account.claimed
    if claimed:
        claimed = max(0, claimed[0] - least), max(0, claimed[1] - most)
        left = left.given(-1, *claimed) or left
    gone = share.given(-1, least) or share
    return account.replace(reported=Share(left, left.nearest(minus(guess, gone.nearest(gone.low)))), claimed=claimed)


def _whereabouts(machine: NumaState, pod_request: PodRequest, name: str) -> Bounds | None:
    """Where the pod can have this resource, if the policy kept it with the others, in zones that have them in use."""
    layout = machine.layout
    slots = layout.size + 1
    if (
        layout.policy not in (TopologyPolicy.RESTRICTED, TopologyPolicy.SINGLE_NUMA_NODE)
        or layout.capacity_of[name][-1]
    ):
        return None
    if layout.pod_scope:
        if is_memory(name) and name not in dict(pod_amounts(pod_request)):
            return None
        totals = extent(pod_request)
        parts = [(pod_amounts(pod_request), {n: least for n, (least, _) in totals.items()}, totals[name])]
    else:
        parts = [
            (ask.amounts, {} if ask.passing else dict(ask.amounts), (0 if ask.passing else amount, amount))
            for ask in pod_request.asks
            if (amount := dict(ask.amounts).get(name))
        ]
    shares = []
    for asked, kept, (least, most) in parts:
        masks = list(islice(bits(_candidates(machine, asked, kept)), MOST_PATHS + 1))
        if not 0 < len(masks) <= MOST_PATHS:
            return None
        shares.append(either([somewhere(slots, mask, least, most) for mask in masks]))
    return summed(shares).given(-1, *extent(pod_request)[name]) if shares else nothing(slots)


def _candidates(machine: NumaState, asked: ResourceAmounts, kept: dict[str, int]) -> int:
    """The masks of the preferred width that have in use all that the pod or container keeps."""
    layout, family, width = machine.layout, -1, 1
    for name, amount in asked:
        account = machine.account_of[name]
        size = account.allocatable if is_memory(name) else layout.capacity_of[name]
        if name == CPU or any(size[:-1]):
            width = max(width, narrowest(holding(size[:-1], amount), layout.size))
            if account.claimed and not size[-1]:
                family &= account.reported.bounds.enough(kept.get(name, 0))[1]
    return family & of_width(layout.size, width)


def _regrouped(machine: NumaState) -> NumaState:
    """A zone leaves its group with the last block that spans it."""
    used = [account.reported for name, account in machine.accounts if is_memory(name)]
    pins = summed([nothing(machine.layout.size + 1), *machine.pins.entries])
    groups, predicted, reported = [], [], []
    for zone, options in enumerate(machine.groups):
        group = machine.reported_groups[zone]
        reported.append(group if any(share.bounds.most(group) for share in used) else UNGROUPED)
        if not pins.high[zone]:
            options = options if reported[zone] else frozenset((UNGROUPED,))
        # In a group that has been broken up, the memory in use may belong to blocks that do not span this zone.
        intact = all(machine.groups[member] <= {group, UNGROUPED} for member in zones_of(group))
        if not pins.low[zone] and not (intact and any(share.bounds.least(group) for share in used)):
            options |= {UNGROUPED}
        likely = machine.pins.guess[zone] or any(total(share.guess, group) for share in used)
        groups.append(options)
        predicted.append(likeliest_group(options, machine.predicted_groups[zone] if likely else UNGROUPED))
    return machine.replace(groups=tuple(groups), predicted_groups=tuple(predicted), reported_groups=tuple(reported))
