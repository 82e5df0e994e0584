"""Why no node group helps a pod."""

from collections.abc import Mapping, Sequence

from kubestow.api.node import INSTANCE_TYPE
from kubestow.api.pod import Pod
from kubestow.engine.framework.filter_result import FilterResult
from kubestow.engine.scaling.groups.limits import LimitUsage, exceeded
from kubestow.engine.scaling.groups.node_groups import NodeGroups
from kubestow.engine.scaling.up.offerings import NodeCounts, Offering, add_nodes, size_in_cores
from kubestow.engine.scaling.up.unknowns import unknowns_for
from kubestow.engine.scheduling.handle import Handle

TAKEN_BY_OTHERS = "the scheduler would give a new node's resources to other pods"

_MOST_GROUPS_IN_DETAIL = 20
_MOST_TYPES = 3
_CLOSENESS = {"KubeletAdmission": 1, "NodeResourcesFit": 2}
"""Of a node that this plugin rejects. One that fits has 0."""


def reasons_by_group(
    pods: Sequence[Pod],
    node_groups: NodeGroups,
    offerings: Sequence[Offering],
    headroom: LimitUsage,
    closed: Mapping[str, str],
    handle: Handle,
) -> dict[str, dict[str, list[str]]]:
    """By pod key and group, as one more node of that group would answer."""
    if not pods:
        return {}
    snapshot = handle.snapshot
    answers: dict[bytes, dict[str, list[str]]] = {}
    found = {}
    with snapshot.trial():
        samples = {snapshot.rows[name]: offering for name, offering in add_nodes(NodeCounts(offerings), handle).items()}
        for pod in pods:
            if (equivalence_key := handle.equivalence_key(pod)) not in answers:
                answers[equivalence_key] = _reasons(
                    handle.filter(snapshot.pod_info(pod)), samples, node_groups, headroom, closed
                )
            found[pod.key] = answers[equivalence_key]
    return found


def _reasons(
    filtered: FilterResult,
    samples: dict[int, Offering],
    node_groups: NodeGroups,
    headroom: LimitUsage,
    closed: Mapping[str, str],
) -> dict[str, list[str]]:
    detailed = len(node_groups.groups) <= _MOST_GROUPS_IN_DETAIL
    found: dict[str, list[tuple[int, Offering, str]]] = {name: [] for name in node_groups.groups}
    for row, offering in samples.items():
        if filtered.feasible[row]:
            limit = exceeded(offering.usage, headroom)
            why = f"it would take the {limit} above the maximum" if limit else TAKEN_BY_OTHERS
            found[offering.group.name].append((0, offering, why))
    for reason, rows, _, check in filtered.rejections:
        for row in samples.keys() & rows.tolist():
            detail = check.filter.detail(row) if check and detailed else None
            remedy = check.filter.remedy(row) if check and detail else None
            plugin, template = check.plugin if check else "", samples[row].template
            unknowns = list(unknowns_for(filtered.pod, template, plugin, node_groups.cluster))
            advice = [f"To fit: {remedy}"] if remedy and (not unknowns or plugin == "TaintToleration") else []
            why = ". ".join([detail or reason, *advice, *unknowns])
            found[samples[row].group.name].append((_CLOSENESS.get(plugin, 3), samples[row], why))
    reasons = {name: _worded(each) for name, each in found.items()} | {name: [why] for name, why in closed.items()}
    return {name: each or ["the group has no template"] for name, each in reasons.items()}


def _worded(found: list[tuple[int, Offering, str]]) -> list[str]:
    """Of a group's many instance types, the few that come closest, each by name."""
    if not (found and (launchables := found[0][1].group.launchables)):
        return list(dict.fromkeys(why for _, _, why in found))
    found = sorted(found, key=lambda each: (each[0], -size_in_cores(each[1].template.empty)))
    worded: dict[str, str] = {}
    for closeness, offering, why in found:
        if closeness == found[0][0]:
            name = offering.template.empty.node.labels[INSTANCE_TYPE]
            worded.setdefault(why, f"as {name}, {why}" if closeness else why)
    more = ["only the few built-in instance types were considered; give --catalog"]
    return list(worded.values())[:_MOST_TYPES] + (more if found[0][0] and launchables.is_from_built_in else [])
