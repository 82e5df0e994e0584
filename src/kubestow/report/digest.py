"""What the table and the HTML page both say of a plan."""

from collections import Counter, defaultdict
from typing import TYPE_CHECKING

from kubestow.api.cluster import Cluster
from kubestow.api.pod_traits import equivalence_key
from kubestow.api.text import counted
from kubestow.engine.plan.plan import Plan
from kubestow.engine.plugins import ANNOTATIONS
from kubestow.engine.scheduling.placer import FitError, Placement
from kubestow.report import phrases

if TYPE_CHECKING:
    from kubestow.engine.controllers.rollouts import RolloutResult

_MOST_REASONS = 3

Workloads = dict[str, list[Placement]]


def by_workload(placements: list[Placement], cluster: Cluster) -> Workloads:
    """Bare pods that are alike, or in one gang, count as one workload."""
    groups: defaultdict[tuple[str, str] | bytes, list[Placement]] = defaultdict(list)
    for each in placements:
        pod = each.pod
        top = cluster.workload_of(pod) if pod.metadata.controller else each.gang or equivalence_key(pod, ANNOTATIONS)
        groups[top].append(each)
    return {_name(top, members, cluster): members for top, members in groups.items()}


def _name(top: tuple[str, str] | bytes, members: list[Placement], cluster: Cluster) -> str:
    kind, key = top if isinstance(top, tuple) else cluster.workload_of(members[0].pod)
    return f"{kind} {key}" + (f" and {len(members) - 1:,} alike" if kind == "Pod" and members[1:] else "")


def failures(placements: list[Placement], cluster: Cluster) -> Workloads:
    return by_workload([each for each in placements if each.failure], cluster)


def other_reasons(failed: list[Placement]) -> list[str]:
    """Reasons other than the first pod's: a quota may reject some of a workload's pods while others find no node."""
    others = Counter(each.message for each in failed if each.message != failed[0].message)
    return [f"For {count:,} of them: {message}" for message, count in others.most_common(_MOST_REASONS)]


def scale_up_causes(placements: list[Placement], cluster: Cluster) -> dict[str, FitError]:
    workloads = by_workload([each for each in placements if each.cause], cluster)
    return {name: cause for name, pods in workloads.items() if (cause := pods[0].cause)}


def group_text(group: str, reasons: list[str]) -> str:
    return f"A new node of {group}: {'; '.join(reasons)}"


def added_cost(plan: Plan) -> float | None:
    """Unknown if a group has no price."""
    costs = [each.hourly_cost for each in plan.scale_up]
    return None if None in costs else sum(filter(None, costs))


def rollout_text(result: "RolloutResult") -> str:
    rollout = result.rollout
    how = "Recreate" if rollout.recreate else f"maxSurge {rollout.max_surge}, maxUnavailable {rollout.max_unavailable}"
    if result.complete:
        outcome = f"replaces {counted(len(result.removed), 'old pod')} with {result.updated:,} new"
    else:
        outcome = (
            f"stalls at {result.updated:,} of {counted(len(rollout.new), 'new pod')}, "
            f"with {len(result.removed):,} of {counted(len(rollout.old), 'old pod')} deleted"
        )
    return f"{rollout.workload} ({how}) {outcome}"


def verdict_on_files(plan: Plan, cluster: Cluster) -> str:
    own = [each for each in plan.placements if cluster.is_applied(each.pod)]
    return f"Of the files' pods, {sum(1 for each in own if each.node):,} of {len(own):,} placed."


def summary(plan: Plan) -> str:
    if not plan.placements:
        return "No pods are waiting."
    placed = sum(1 for each in plan.placements if each.node)
    summary = f"{placed:,} of {counted(len(plan.placements), 'pod')} placed"
    if not plan.scale_up:
        return f"{summary}."
    price = phrases.price(added_cost(plan))
    cost = f" at {price} an hour" if price else ""
    return f"{summary}, with {counted(sum(len(each.nodes) for each in plan.scale_up), 'new node')}{cost}."
