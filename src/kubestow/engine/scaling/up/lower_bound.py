"""What new nodes for some pods must cost at the least, however the pods were assigned to them."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

import numpy as np

from kubestow.api.pod import Pod
from kubestow.engine.scaling.up.equivalence_groups import EquivalenceGroups, as_given
from kubestow.engine.scaling.up.offerings import Offering
from kubestow.engine.scaling.up.solver import cheapest_counts
from kubestow.engine.scheduling.handle import Handle
from kubestow.engine.scheduling.placer import Placement
from kubestow.engine.snapshot import PodInfo

# Leaving out a requirement only lowers the bound.
_MOST_REQUIREMENTS = 100
_WHOLE_UP_TO_PODS = 200


def lower_bound_for(
    new_nodes: Collection[str], placements: Iterable[Placement], offerings: Iterable[Offering], handle: Handle
) -> float:
    """For the pods that are on these nodes, as if the nodes had not been added."""
    snapshot = handle.snapshot
    pods = [each.pod for each in placements if each.node in new_nodes and each.pod.key in snapshot.pod_rows]
    with snapshot.trial():
        for name in new_nodes:
            snapshot.remove_node(name)
        return lower_bound(pods, offerings, handle)


def lower_bound(pods: Sequence[Pod], offerings: Iterable[Offering], handle: Handle) -> float:
    """An hour, on the priced offerings. The pods must be on no node; those that fit no offering count for nothing."""
    sets = defaultdict[bytes, list[PodInfo]](list)
    for pod in pods:
        sets[handle.equivalence_key(pod)].append(handle.snapshot.pod_info(pod))
    if not (sets and (priced := [each for each in offerings if each.price.hourly_cost is not None])):
        return 0.0
    return bound_of(as_given(list(sets.values()), priced, handle))


def bound_of(found: EquivalenceGroups) -> float:
    """The nodes that some pods may use have the resources for them, and each group has a place for every pod."""
    if not (groups := sorted((each for each in found.groups if each.per_node.any()), key=lambda e: -len(e.pods))):
        return 0.0
    sizes = np.array([len(each.pods) for each in groups], float)
    demand = sizes[:, None] * np.array([each.needs for each in groups])
    allowed = np.array([each.per_node > 0 for each in groups])
    places = np.array([each.per_node for each in groups]).clip(max=sizes[:, None])
    shares = list((places / sizes[:, None])[:_MOST_REQUIREMENTS])
    masks = {each.tobytes(): each for each in (allowed.any(axis=0), *allowed)}
    for mask in list(masks.values())[:_MOST_REQUIREMENTS]:
        needed = demand[~allowed[:, ~mask].any(axis=1)].sum(axis=0)
        shares += list((found.free[:, needed > 0] / needed[needed > 0]).T.clip(max=1) * mask)
    prices = np.array([each.price.hourly_cost or 0.0 for each in found.offerings])
    # A resource that a DRA driver or a plugin provides may not show in the totals.
    counts = cheapest_counts(prices, [each for each in shares if each.any()], whole=sizes.sum() <= _WHOLE_UP_TO_PODS)
    return round(float(prices @ counts), 6)
