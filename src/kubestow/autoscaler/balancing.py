"""--balance-similar-node-groups: a scale-up is shared among groups that make the same nodes, the smallest first.

It has the part of Cluster Autoscaler's processors/nodegroupset. The engine checks each split, as pods may need a zone.
"""

import dataclasses
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from kubestow.api.resources import MEMORY, Amounts, amounts
from kubestow.autoscaler.groups.group_state import GroupState
from kubestow.autoscaler.settings import AutoscalerSettings
from kubestow.engine.plan.plan import Plan
from kubestow.engine.scaling.groups.discovery import POOL_LABELS
from kubestow.engine.scaling.groups.labels import follows_zone, is_location
from kubestow.engine.scaling.groups.node_groups import NodeGroupInfo, NodeGroups
from kubestow.engine.scaling.groups.templates import Template

_MEMORY_TOLERANCE, _ALLOCATABLE_TOLERANCE, _COST_TOLERANCE = 0.015, 0.05, 0.05
_MOST_ATTEMPTS = 3
_IGNORED_LABELS = (
    *POOL_LABELS,
    "kubernetes.io/hostname",
    "alpha.eksctl.io/instance-id",
    "eks.amazonaws.com/nodegroup-image",
    "eks.amazonaws.com/sourceLaunchTemplateId",
    "eks.amazonaws.com/sourceLaunchTemplateVersion",
    "k8s.amazonaws.com/eniConfig",
    "kubernetes.azure.com/node-image-version",
    "kubernetes.azure.com/consolidated-additional-properties",
)


def balance(
    result: Plan,
    node_groups: NodeGroups,
    groups: Sequence[GroupState],
    settings: AutoscalerSettings,
    plan: Callable[[NodeGroups], Plan],
) -> Plan:
    """`groups` are those that may scale up. The result is as good as the given one, or is that one."""
    planned = _counts(result)
    sets = _similar_sets([node_groups.groups[each.name] for each in groups], planned, settings)
    sizes, room = {each.name: each.size for each in groups}, {each.name: each.headroom for each in groups}
    for _ in range(_MOST_ATTEMPTS):
        shares = sum(
            (_share(sum(planned[name] for name in names), names, sizes, room) for names in sets), Counter[str]()
        )
        if shares == planned:
            break
        trial = plan(node_groups.with_headroom(shares))
        if _placed(trial) >= _placed(result):
            return dataclasses.replace(trial, scale_down_candidates=result.scale_down_candidates)
        used = _counts(trial)
        if not (unused := shares - used):
            break
        room |= {name: used[name] for name in unused}  # the pods have no use for more of these
    return result


def _counts(result: Plan) -> Counter[str]:
    return Counter({each.group: len(each.nodes) for each in result.scale_up})


def _placed(result: Plan) -> set[str]:
    return {each.pod.key for each in result.placements if each.node}


def _share(count: int, names: Sequence[str], sizes: Mapping[str, int], room: Mapping[str, int]) -> Counter[str]:
    shares = Counter[str]()
    for _ in range(count):
        if growing := [name for name in names if shares[name] < room[name]]:
            shares[min(growing, key=lambda name: sizes[name] + shares[name])] += 1
    return shares


def _similar_sets(groups: list[NodeGroupInfo], planned: Counter[str], settings: AutoscalerSettings) -> list[list[str]]:
    """Each begins with a group that the plan has chosen."""
    sets, left = [], sorted(groups, key=lambda each: -planned[each.name])
    while left and planned[(chosen := left.pop(0)).name]:
        alike = [each for each in left if _are_similar(chosen, each, settings)]
        left = [each for each in left if each not in alike]
        sets.append([each.name for each in (chosen, *alike)])
    return sets


def _are_similar(first: NodeGroupInfo, second: NodeGroupInfo, settings: AutoscalerSettings) -> bool:
    """A dearer group, or one of a lower priority, gets no share: the user has said which is better."""
    costs = first.spec.hourly_cost, second.spec.hourly_cost
    if not second.templates or first.spec.priority != second.spec.priority:
        return False
    if costs[0] is not None and costs[1] is not None and not _are_close(costs[0], costs[1], _COST_TOLERANCE):
        return False
    one, other = (next(iter(each.templates.values())) for each in (first, second))
    a, b = one.empty.node, other.empty.node
    if keys := settings.balancing_labels:
        return all(key in a.labels and a.labels[key] == b.labels.get(key) for key in keys)
    return (
        _labels(one, first.name, settings) == _labels(other, second.name, settings)
        and _amounts_agree(amounts(a.capacity), amounts(b.capacity), lambda name: _MEMORY_TOLERANCE * (name == MEMORY))
        and _amounts_agree(amounts(a.allocatable), amounts(b.allocatable), lambda _: _ALLOCATABLE_TOLERANCE)
    )


def _labels(template: Template, group: str, settings: AutoscalerSettings) -> dict[str, str]:
    """Without those that name the node, its group or its place."""
    ignored = {*_IGNORED_LABELS, *template.name_labels, *settings.balancing_ignored_labels}
    labels = template.empty.node.labels.items()
    return {k: v for k, v in labels if not (k in ignored or v == group or follows_zone(k) or is_location(k))}


def _amounts_agree(one: Amounts, other: Amounts, tolerance: Callable[[str], float]) -> bool:
    return all(_are_close(one.get(name, 0), other.get(name, 0), tolerance(name)) for name in one.keys() | other.keys())


def _are_close(one: float, other: float, tolerance: float) -> bool:
    return abs(one - other) <= tolerance * max(one, other)
