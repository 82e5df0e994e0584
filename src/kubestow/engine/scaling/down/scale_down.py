"""Which nodes are unneeded, where their pods go, and why the others are unremovable.

It has the part of Cluster Autoscaler's core/scaledown/planner/planner.go and eligibility/eligibility.go.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from kubestow.api.errors import InputError
from kubestow.api.gpus import gpu_type, is_gpu, is_gpu_driver
from kubestow.api.pod_traits import AUTOSCALER, needs_rescheduling
from kubestow.api.resources import CPU, MEMORY
from kubestow.engine.dra import device_use
from kubestow.engine.scaling.down.drain_simulation import (
    Move,
    simulate_removal,
    stalled_drain,
    warn_of_moves,
    without_room,
)
from kubestow.engine.scaling.down.drainability import DO_NOT_DISRUPT, DrainRules, UnremovableReason
from kubestow.engine.scaling.groups.limits import Limits
from kubestow.engine.scaling.groups.node_groups import NodeGroups
from kubestow.engine.scaling.groups.node_readiness import is_leaving
from kubestow.engine.scaling.request import ScaleRequest
from kubestow.engine.scheduling.handle import Handle
from kubestow.engine.snapshot import NodeInfo, PodInfo, Snapshot
from kubestow.engine.snapshot.usage import Usage

_SCALE_DOWN_DISABLED = f"{AUTOSCALER}scale-down-disabled"
_CONTROL_PLANE = {"node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"}


@dataclass
class ScaleDownCandidate:
    """One node that was considered. It is unneeded if `holds`, the reasons why it is unremovable, is empty."""

    node: str
    group: str | None = None
    hourly_cost: float | None = None
    utilization: float = 0.0
    holds: list[UnremovableReason] = field(default_factory=list)
    moves: list[Move] = field(default_factory=list)


def drain(names: Sequence[str], node_groups: NodeGroups, handle: Handle) -> list[ScaleDownCandidate]:
    """Remove these nodes together, however full they are. The snapshot is left as it was."""
    snapshot = handle.snapshot
    if unknown := [name for name in names if name not in snapshot.rows]:
        raise InputError(f"there is no node {unknown[0]} in the input")
    rules = DrainRules(snapshot, node_groups.options)
    candidates = {name: _candidate(name, node_groups, rules, snapshot) for name in names}
    for name, candidate in candidates.items():
        candidate.holds += annotation_blockers(snapshot.node(name))
    node_of = {pod.key: name for name in candidates for pod in snapshot.node(name).pods}
    for blocker in rules.blockers(own_pods(candidates, snapshot), sequentially=True):
        candidates[node_of[blocker.pod or ""]].holds.append(blocker)
    with snapshot.trial():
        for move in simulate_removal(candidates, rules, handle, diagnose=True):
            candidates[move.origin].moves.append(move)
            candidates[move.origin].holds += filter(None, [move.unremovable_reason(node_groups.options)])
    if not any(each.holds for each in candidates.values()) and (why := stall(list(candidates), rules, handle)):
        candidates[node_of[why.pod or ""]].holds.append(why)
    warn_of_moves((move for each in candidates.values() for move in each.moves), rules, snapshot)
    return list(candidates.values())


def scale_down(
    node_groups: NodeGroups, request: ScaleRequest, handle: Handle, *, needed: Collection[str] = ()
) -> list[ScaleDownCandidate]:
    """Consider each node; `needed` are those that this plan gives pods. The snapshot stays as it was.

    Nodes are removed one by one, empty and costly ones first. The unneeded ones are then checked all together.
    """
    snapshot, removable, limits = handle.snapshot, request.removable, Limits(node_groups)
    names = [
        name
        for name in node_groups.nodes
        if name not in node_groups.awaited and (removable is None or name in removable)
    ]
    rules = DrainRules(snapshot, node_groups.options, scale_down=True)
    candidates = [_candidate(name, node_groups, rules, snapshot) for name in names]
    for each in candidates:
        each.holds += _ineligible(each, node_groups, snapshot, needed, request.replaced) or rules.blockers(
            snapshot.node(each.node).pods, sequentially=True
        )
    eligible = [each for each in candidates if not each.holds]
    eligible.sort(key=lambda each: (_is_occupied(snapshot.node(each.node)), -(each.hourly_cost or 0), each.utilization))
    # A node that is on its way out, or not there yet, does not keep its group above the minimum.
    absent = [node for name, node in node_groups.nodes.items() if name in node_groups.awaited or is_leaving(node.node)]
    for node in absent:
        limits.totals.subtract(limits.usage_of_member(node))
    with snapshot.trial():
        cordon_unusable_nodes(node_groups, snapshot)
        with snapshot.trial():
            leaving = _simulate_one_by_one(eligible, node_groups, limits, rules, request.max_drains, handle)
        for node in absent + [node_groups.nodes[each.node] for each in leaving]:
            limits.totals.update(limits.usage_of_member(node))
        _confirm(leaving, node_groups, rules, handle)
    return candidates


def utilization(name: str, snapshot: Snapshot) -> tuple[float, bool]:
    """The share in use, and whether that is of GPUs: a GPU node is judged by them alone."""
    row, node, usage = snapshot.rows[name], snapshot.node(name).node, snapshot.tracker(Usage)

    def share(resource: str) -> float:
        total = usage.allocatable[resource].item(row)
        return float(1 - usage.free[resource].item(row) / total) if total else 0.0

    if gpus := [resource for resource, amount in node.allocatable.items() if amount and is_gpu(resource)]:
        return max(map(share, gpus)), True
    if pools := [pool for pool in device_use(snapshot, row) if pool.total]:
        return max(pool.allocated / pool.total for pool in pools), any(is_gpu_driver(pool.driver) for pool in pools)
    return (0.0, True) if gpu_type(node) is not None else (max(share(CPU), share(MEMORY)), False)


def _candidate(name: str, node_groups: NodeGroups, rules: DrainRules, snapshot: Snapshot) -> ScaleDownCandidate:
    group = node_groups.group_of.get(name)
    with snapshot.trial():
        for key in [pod.key for pod in snapshot.node(name).pods if rules.is_expendable(pod.pod)]:
            snapshot.remove_pod(key)
        share, _ = utilization(name, snapshot)
    return ScaleDownCandidate(
        name, group.name if group else None, node_groups.price_of(snapshot.node(name)).hourly_cost, share
    )


def _is_occupied(node: NodeInfo) -> bool:
    return any(needs_rescheduling(pod.pod) for pod in node.pods)


def annotation_blockers(node: NodeInfo) -> list[UnremovableReason]:
    keys = {_SCALE_DOWN_DISABLED: "ScaleDownDisabledAnnotation", DO_NOT_DISRUPT: "DoNotDisrupt"}
    annotations = node.node.metadata.annotations
    return [
        UnremovableReason(reason, f"it is annotated {key}")
        for key, reason in keys.items()
        if annotations.get(key) == "true"
    ]


def _ineligible(
    candidate: ScaleDownCandidate,
    node_groups: NodeGroups,
    snapshot: Snapshot,
    needed: Collection[str],
    replaced: Collection[str],
) -> list[UnremovableReason]:
    """Why the node is unremovable whatever its pods are, and whatever happens to the others."""
    name, options = candidate.node, node_groups.options_for(candidate.node)
    node = snapshot.node(name)
    if not candidate.group and (node_groups.groups or _CONTROL_PLANE & node.node.labels.keys()):
        return [UnremovableReason("NotAutoscaled", "it is in no node group")]
    if is_leaving(node_groups.nodes[name].node):
        return [UnremovableReason("CurrentlyBeingDeleted", "it is being deleted already")]
    blockers = annotation_blockers(node)
    if name in needed:
        return [*blockers, UnremovableReason("NeededForPendingPods", "this plan puts pods on it")]
    if name in node_groups.upcoming or node_groups.is_younger(node.node, options.delay_after_add):
        blockers.append(UnremovableReason("RecentlyAdded", "it has only just been added"))
    if not all(pool.complete for pool in device_use(snapshot, snapshot.rows[name])):
        blockers.append(
            UnremovableReason("UnexpectedError", "some of its ResourceSlices are missing, so its use is unknown")
        )
    share, (_, of_gpus) = candidate.utilization, utilization(name, snapshot)
    threshold = options.gpu_utilization_threshold if of_gpus else options.utilization_threshold
    if round(share, 9) > threshold and name not in replaced:
        what = "its GPUs are" if of_gpus else "it is"
        blockers.append(UnremovableReason("NotUnderutilized", f"{what} {share:.0%} in use, above {threshold:.0%}"))
    return blockers


def cordon_unusable_nodes(node_groups: NodeGroups, snapshot: Snapshot) -> None:
    """No pod may count on a node that is only planned, still coming up or on its way out."""
    for info in snapshot.nodes:
        if info.name not in node_groups.nodes or info.name in node_groups.upcoming or is_leaving(info.node):
            snapshot.set_node(without_room(info.node.replace(spec=info.node.spec.replace(unschedulable=True))))


def _simulate_one_by_one(
    candidates: list[ScaleDownCandidate],
    node_groups: NodeGroups,
    limits: Limits,
    rules: DrainRules,
    max_drains: int | None,
    handle: Handle,
) -> list[ScaleDownCandidate]:
    """Only the drains that are simulated count against `max_drains`, so nodes that must stay use up none."""
    snapshot, tried = handle.snapshot, 0
    for each in candidates:
        usage, occupied = limits.usage_of_member(node_groups.nodes[each.node]), _is_occupied(snapshot.node(each.node))
        if limit := limits.minimum_broken_by_removing(usage):
            reason = "NodeGroupMinSizeReached" if limit.kind == "group" else "MinimalResourceLimitExceeded"
            each.holds.append(UnremovableReason(reason, f"the {limit} would fall below the minimum"))
        elif occupied and tried == max_drains:
            each.holds.append(UnremovableReason("NotExamined", "other nodes are tried first"))
        else:  # earlier drains have used up some of the budgets
            each.holds += rules.blockers(own_pods([each.node], snapshot), sequentially=True)
        if each.holds:
            continue
        tried += occupied
        if blocker := stall([each.node], rules, handle) or _remove_if_possible(each.node, node_groups, rules, handle):
            each.holds.append(blocker)
        else:
            limits.totals.subtract(usage)
    return [each for each in candidates if not each.holds]


def own_pods(names: Iterable[str], snapshot: Snapshot) -> list[PodInfo]:
    """Without those that this plan has put there."""
    return [pod for name in names for pod in snapshot.node(name).pods if pod.spec.node_name]


def stall(names: list[str], rules: DrainRules, handle: Handle) -> UnremovableReason | None:
    """Why the drain would stall, where budgets allow the pods to be evicted only one after another."""
    snapshot = handle.snapshot
    pods = {pod.key: pod for pod in own_pods(names, snapshot)}
    if not (late := [pods[blocker.pod] for blocker in rules.blockers(pods.values()) if blocker.pod]):
        return None
    if not (blocker := stalled_drain(names, late, rules, handle)):
        for pod in late:
            snapshot.warn("a disruption budget lets these pods go only once others' replacements are ready", pod.key)
    return blocker


def _remove_if_possible(
    name: str, node_groups: NodeGroups, rules: DrainRules, handle: Handle
) -> UnremovableReason | None:
    snapshot = handle.snapshot
    snapshot.fork()
    if blocker := next(
        filter(
            None, (move.unremovable_reason(node_groups.options) for move in simulate_removal([name], rules, handle))
        ),
        None,
    ):
        snapshot.revert()
    else:
        snapshot.commit()
    return blocker


def _confirm(leaving: list[ScaleDownCandidate], node_groups: NodeGroups, rules: DrainRules, handle: Handle) -> None:
    """The pods of all leaving nodes meet the scheduler in one queue, which may pack them less well."""
    by_name = {each.node: each for each in leaving}
    while True:
        with handle.snapshot.trial():
            moves = simulate_removal(by_name, rules, handle)
        stuck = {
            move.origin: blocker
            for move in reversed(moves)
            if (blocker := move.unremovable_reason(node_groups.options))
        }
        if not stuck:
            break
        # A node that stays can take others' pods too, so keep only some before simulating again.
        for name in [name for name in reversed(by_name) if name in stuck][: 1 + len(stuck) // 4]:
            by_name.pop(name).holds.append(stuck[name])
    for move in moves:
        by_name[move.origin].moves.append(move)
    warn_of_moves(moves, rules, handle.snapshot)


def hourly_saving(candidates: Sequence[ScaleDownCandidate]) -> float | None:
    """None when a node that can go has no price."""
    costs = [each.hourly_cost for each in candidates if not each.holds]
    return None if None in costs else round(sum(filter(None, costs)), 6)
