"""The whole plan: where each pending pod goes, and which nodes to add, repack or remove."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import islice
from typing import TYPE_CHECKING

from kubestow.api.pod import Pod
from kubestow.api.pod_traits import is_daemon, needs_rescheduling
from kubestow.api.text import counted, some
from kubestow.engine.numa import Certainty
from kubestow.engine.scaling.down.repacking import Repacking, repack
from kubestow.engine.scaling.down.scale_down import ScaleDownCandidate, scale_down
from kubestow.engine.scaling.groups.limits import Limits
from kubestow.engine.scaling.groups.node_groups import Group, NodeGroups
from kubestow.engine.scaling.options import Objective
from kubestow.engine.scaling.up.no_scale_up_reasons import reasons_by_group
from kubestow.engine.scaling.up.offerings import Offering
from kubestow.engine.scaling.up.scale_up import ScaleUp
from kubestow.engine.scheduling.handle import Handle
from kubestow.engine.scheduling.placer import FitError, Placement, Placer, fit_error
from kubestow.engine.snapshot import PodInfo

if TYPE_CHECKING:
    from kubestow.engine.controllers.manager import ControllerManager
    from kubestow.engine.controllers.rollouts import RolloutResult
    from kubestow.engine.plan.occupancy import NodeOccupancy

_MOST_DIAGNOSES = 50


@dataclass(frozen=True)
class ScaleUpOption:
    group: str
    nodes: list[str]
    zones: dict[str, int]
    hourly_cost: float | None
    """Of all these nodes."""


@dataclass
class Plan:
    placements: list[Placement]
    """In queue order."""
    scale_up: list[ScaleUpOption] = field(default_factory=list)
    objective: Objective | None = None
    upcoming: set[str] = field(default_factory=set)
    """Nodes that exist but are not in full service yet, and were counted on."""
    group_reasons: dict[str, dict[str, list[str]]] = field(default_factory=dict)
    """For each pod without a place, by key: why each group does not help."""
    repackings: list[Repacking] | None = None
    departures: list[ScaleDownCandidate] | None = None
    rollouts: "list[RolloutResult]" = field(default_factory=list)
    nodes: "list[NodeOccupancy] | None" = None
    """How full each node is in the end, if that was asked for."""
    warnings: list[str] = field(default_factory=list)


def plan(
    fleet: NodeGroups,
    handle: Handle,
    *,
    with_repacking: bool = False,
    with_scale_down: bool = False,
    with_nodes: bool = False,
    progress: Callable[[int], None] | None = None,
) -> Plan:
    """Pods first take the room that there is, as the scheduler will not wait for new nodes."""
    snapshot = fleet.snapshot(with_upcoming=True)
    with handle.simulating(snapshot):
        applying = _applying(fleet, handle)
        pending = applying.admitted if applying else fleet.cluster.pending.values()
        result = Plan(Placer(handle, diagnose=not fleet.groups).place_all(pending, progress), upcoming=fleet.upcoming)
        if applying:
            applying.advance(result.placements)
        if with_repacking:
            _repack(result, fleet, handle)
        limits = Limits(fleet)
        bought: dict[str, Offering] = {}
        _scale_up(result, fleet, limits, handle, bought)
        if applying:
            _finish_rollouts(result, applying, fleet, handle, bought)
        arrivals = result.placements + [move.placement for each in result.repackings or () for move in each.moves]
        if with_nodes:
            from kubestow.engine.plan.occupancy import occupancy

            result.nodes = occupancy(snapshot, arrivals)
        if with_scale_down:
            needed = {each.node for each in arrivals if each.node and needs_rescheduling(each.pod)}
            result.departures = scale_down(fleet, limits, handle, needed=needed)
        if victims := [victim.key for each in result.placements for victim in each.victims]:
            snapshot.warn("the pods that replace preempted ones are not planned", some(victims))
        result.warnings = all_warnings(handle, ((e.pod.key, e.node, e.certainty) for e in result.placements))
    return result


def all_warnings(handle: Handle, verdicts: Iterable[tuple[str, str | None, Certainty]] = ()) -> list[str]:
    """Those of the input, the configuration and the engine. `verdicts` has a pod, its node and the certainty."""
    snapshot = handle.snapshot
    pairs = [(pod, node) for pod, node, certainty in verdicts if node and certainty is Certainty.UNVERIFIED]
    warnings = [*snapshot.cluster.warnings, *handle.warnings, *snapshot.warnings]
    kept = snapshot.cluster.kept_annotations
    if dropped := [key for key in handle.annotations if kept is not None and key not in kept]:
        warnings.append(
            f"plugins read annotations that were left out when the cluster was read: {some(dropped)}; "
            "use `kubestow snapshot --keep-annotation`"
        )
    if pairs:
        pods, nodes = {pod for pod, _ in pairs}, sorted({node for _, node in pairs})
        warnings.append(
            f"unverified: {counted(len(pods), 'pod')} with pinned CPUs, huge pages or devices, judged by node totals "
            f"alone, since the NUMA topology or the kubelet's policy is unknown on {some(nodes)}. A kubelet that "
            "aligns resources may still reject. To verify, run `kubestow agent` or another topology exporter and add "
            "`kubectl get noderesourcetopologies -o json` to the input, or add a NodeGroup with a topology"
        )
    return list(dict.fromkeys(warnings))


def _applying(fleet: NodeGroups, handle: Handle) -> "ControllerManager | None":
    cluster = fleet.cluster
    if not (cluster.rollouts or cluster.quotas or cluster.surges):
        return None
    from kubestow.engine.controllers.manager import ControllerManager

    return ControllerManager(cluster, handle)


def _finish_rollouts(
    result: Plan, applying: "ControllerManager", fleet: NodeGroups, handle: Handle, bought: dict[str, Offering]
) -> None:
    """Nodes are bought only for the pods that exist, and a rollout makes its next ones when those have a place."""
    while applying.advance(result.placements):
        limits = Limits(fleet)
        for offering in bought.values():
            limits.totals.update(offering.draw)
        _scale_up(result, fleet, limits, handle, bought)
    for each in result.placements:
        if each.node in bought:
            each.group = bought[each.node].group.name
    result.rollouts = applying.conclude(result.placements)


def _repack(result: Plan, fleet: NodeGroups, handle: Handle) -> None:
    result.repackings = []
    hopeless: set[bytes] = set()
    for index, each in enumerate(result.placements):
        if each.node or (likeness := handle.equivalence_key(each.pod)) in hopeless:
            continue
        # An earlier repacking may have made room for this pod too.
        placement = Placer(handle, preempt=False).place(handle.snapshot.pod_info(each.pod))
        if not placement.node and (repacking := repack(each.pod, handle, fleet.options)):
            result.repackings.append(repacking)
            placement = repacking.placement
        if not placement.node:
            hopeless.add(likeness)
        result.placements[index] = placement


def _scale_up(result: Plan, fleet: NodeGroups, limits: Limits, handle: Handle, bought: dict[str, Offering]) -> None:
    """`bought` has the nodes of earlier rounds, and gets those of this one."""
    if not fleet.groups:
        return
    waiting = {each.pod.key: index for index, each in enumerate(result.placements) if not each.node}
    if not waiting:
        return
    snapshot, buyer = handle.snapshot, ScaleUp(fleet, limits, handle)
    pods = [result.placements[index].pod for index in waiting.values()]
    causes: dict[bytes, FitError] = {}
    for likeness, pod in islice({handle.equivalence_key(pod): pod for pod in pods}.items(), _MOST_DIAGNOSES):
        causes[likeness] = fit_error(handle.filter(snapshot.pod_info(pod)))
    outcome = buyer.buy([pod for pod in pods if not _no_purchase_reason(pod, fleet, handle)])
    placed = [each for each in outcome.placements if each.node]
    left = [pod for pod in pods if pod.key not in snapshot.pod_rows]
    for each in placed + Placer(handle, preempt=False).place_all(left):
        offering = outcome.nodes.get(each.node or "")
        if offering:
            each.group, each.cause = offering.group.name, causes.get(handle.equivalence_key(each.pod))
        if not each.node and result.placements[waiting[each.pod.key]].certainty is Certainty.UNCERTAIN:
            each.certainty = Certainty.UNCERTAIN  # in its turn it might have been admitted
        result.placements[waiting[each.pod.key]] = each
    bought |= outcome.nodes
    result.scale_up = _purchases(bought)
    result.objective = buyer.pricing.objective
    for purchase in result.scale_up:
        if len(fleet.groups[purchase.group].templates) > 1:
            snapshot.warn("the provider chooses the zone or instance type of new nodes in these groups", purchase.group)
    left = [pod for pod in left if pod.key not in snapshot.pod_rows]
    excused = {pod.key: reason for pod in left if (reason := _no_purchase_reason(pod, fleet, handle))}
    wanted = [pod for pod in left if pod.key not in excused]
    result.group_reasons = reasons_by_group(wanted, fleet, buyer.offerings, buyer.headroom(outcome.order), handle)
    result.group_reasons |= {key: {name: [reason] for name in fleet.groups} for key, reason in excused.items()}


def _no_purchase_reason(pod: Pod, fleet: NodeGroups, handle: Handle) -> str | None:
    if pod.priority < fleet.options.expendable_below:
        return f"nothing is bought for a priority below {fleet.options.expendable_below}"
    if is_daemon(pod) or pod.spec.node_name:
        return "the pod is meant for one particular node"
    info = PodInfo(pod)
    return handle.framework(info).pre_enqueue(info)


def _purchases(nodes: dict[str, Offering]) -> list[ScaleUpOption]:
    by_group: dict[Group, list[str]] = {}
    for name, offering in nodes.items():
        by_group.setdefault(offering.group, []).append(name)
    return [
        ScaleUpOption(
            group.name,
            names,
            dict(Counter(zone for name in names if (zone := nodes[name].zone))),
            None if group.spec.hourly_cost is None else round(group.spec.hourly_cost * len(names), 6),
        )
        for group, names in by_group.items()
    ]
