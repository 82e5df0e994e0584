"""Which nodes can go, where their pods land, and what holds the others."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from kubestow.api.errors import InputError
from kubestow.api.gpus import gpu_type, is_gpu, is_gpu_driver
from kubestow.api.pod_traits import AUTOSCALER, needs_rescheduling
from kubestow.api.quantity import quantity
from kubestow.api.resources import CPU, MEMORY, PODS
from kubestow.engine.dra import device_use
from kubestow.engine.scaling.down.drain_simulation import Move, stalled_turn, vacate
from kubestow.engine.scaling.down.drainability import DO_NOT_DISRUPT, DrainRules, UnremovableReason
from kubestow.engine.scaling.groups.limits import Limits
from kubestow.engine.scaling.groups.node_groups import NodeGroups
from kubestow.engine.scaling.groups.node_readiness import is_leaving
from kubestow.engine.scheduling.handle import Handle
from kubestow.engine.snapshot import NodeInfo, PodInfo, Snapshot
from kubestow.engine.snapshot.usage import Usage

_SCALE_DOWN_DISABLED = f"{AUTOSCALER}scale-down-disabled"
_CONTROL_PLANE = {"node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"}


@dataclass
class ScaleDownCandidate:
    """One node that was considered. It can go if nothing holds it."""

    node: str
    group: str | None = None
    hourly_cost: float | None = None
    utilization: float = 0.0
    holds: list[UnremovableReason] = field(default_factory=list)
    moves: list[Move] = field(default_factory=list)


def drain(names: Sequence[str], fleet: NodeGroups, handle: Handle) -> list[ScaleDownCandidate]:
    """Take these nodes out together, however full they are. The snapshot is left as it was."""
    snapshot = handle.snapshot
    if unknown := [name for name in names if name not in snapshot.rows]:
        raise InputError(f"there is no node {unknown[0]} in the input")
    departures = {name: _departure(name, fleet, snapshot) for name in names}
    for name, departure in departures.items():
        departure.holds += _annotation_holds(snapshot.node(name))
    node_of = {pod.key: name for name in departures for pod in snapshot.node(name).pods}
    rules = DrainRules(snapshot, fleet.options)
    for hold in rules.holds(_own_pods(departures, snapshot), in_turns=True):
        departures[node_of[hold.pod or ""]].holds.append(hold)
    with snapshot.trial():
        for move in vacate(departures, handle, diagnose=True):
            departures[move.origin].moves.append(move)
            departures[move.origin].holds += filter(None, [move.hold(fleet.options)])
    if not any(each.holds for each in departures.values()) and (stall := _stall(list(departures), rules, handle)):
        departures[node_of[stall.pod or ""]].holds.append(stall)
    return list(departures.values())


def scale_down(
    fleet: NodeGroups, limits: Limits, handle: Handle, *, needed: Collection[str] = ()
) -> list[ScaleDownCandidate]:
    """Consider each of the fleet's nodes; `needed` are those that this plan gives pods. The snapshot stays as it was.

    Nodes are taken out one by one, empty and dear ones first. Those that can go are then checked all together.
    """
    snapshot, removable = handle.snapshot, fleet.options.removable
    names = [name for name in fleet.nodes if name not in fleet.awaited and (removable is None or name in removable)]
    departures = [_departure(name, fleet, snapshot) for name in names]
    rules = DrainRules(snapshot, fleet.options)
    for each in departures:
        each.holds += _standing_holds(each, fleet, snapshot, needed) or rules.holds(
            snapshot.node(each.node).pods, in_turns=True
        )
    candidates = [each for each in departures if not each.holds]
    candidates.sort(
        key=lambda each: (_is_occupied(snapshot.node(each.node)), -(each.hourly_cost or 0), each.utilization)
    )
    # A node that is on its way out, or not there yet, does not keep its group above the minimum.
    absent = [node for name, node in fleet.nodes.items() if name in fleet.awaited or is_leaving(node.node)]
    for node in absent:
        limits.totals.subtract(limits.draw_of_member(node))
    with snapshot.trial():
        _close_what_is_not_there(fleet, snapshot)
        with snapshot.trial():
            leaving = _take_out(candidates, fleet, limits, rules, handle)
        for node in absent + [fleet.nodes[each.node] for each in leaving]:
            limits.totals.update(limits.draw_of_member(node))
        _confirm(leaving, fleet, handle)
    return departures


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


def _departure(name: str, fleet: NodeGroups, snapshot: Snapshot) -> ScaleDownCandidate:
    group = fleet.group_of.get(name)
    share, _ = utilization(name, snapshot)
    return (
        ScaleDownCandidate(name, group.name, group.spec.hourly_cost, share)
        if group
        else ScaleDownCandidate(name, utilization=share)
    )


def _is_occupied(node: NodeInfo) -> bool:
    return any(needs_rescheduling(pod.pod) for pod in node.pods)


def _annotation_holds(node: NodeInfo) -> list[UnremovableReason]:
    keys = {_SCALE_DOWN_DISABLED: "ScaleDownDisabledAnnotation", DO_NOT_DISRUPT: "DoNotDisrupt"}
    annotations = node.node.metadata.annotations
    return [
        UnremovableReason(reason, f"it is annotated {key}")
        for key, reason in keys.items()
        if annotations.get(key) == "true"
    ]


def _standing_holds(
    departure: ScaleDownCandidate, fleet: NodeGroups, snapshot: Snapshot, needed: Collection[str]
) -> list[UnremovableReason]:
    """What holds the node whatever its pods are, and whatever happens to the others."""
    name, options = departure.node, fleet.options_for(departure.node)
    node = snapshot.node(name)
    if not departure.group and (fleet.groups or _CONTROL_PLANE & node.node.labels.keys()):
        return [UnremovableReason("NotAutoscaled", "it is in no node group")]
    if is_leaving(fleet.nodes[name].node):
        return [UnremovableReason("CurrentlyBeingDeleted", "it is being deleted already")]
    holds = _annotation_holds(node)
    if name in needed:
        return [*holds, UnremovableReason("NeededForPendingPods", "this plan puts pods on it")]
    if name in fleet.upcoming or fleet.is_younger(node.node, options.delay_after_add):
        holds.append(UnremovableReason("RecentlyAdded", "it has only just been added"))
    if not all(pool.complete for pool in device_use(snapshot, snapshot.rows[name])):
        holds.append(
            UnremovableReason("UnexpectedError", "some of its ResourceSlices are missing, so its use is unknown")
        )
    share, of_gpus = utilization(name, snapshot)
    threshold = options.gpu_utilization_threshold if of_gpus else options.utilization_threshold
    if round(share, 9) > threshold:
        what = "its GPUs are" if of_gpus else "it is"
        holds.append(UnremovableReason("NotUnderutilized", f"{what} {share:.0%} in use, above {threshold:.0%}"))
    return holds


def _close_what_is_not_there(fleet: NodeGroups, snapshot: Snapshot) -> None:
    """No pod may count on a node that is only planned, still coming up or on its way out.

    The cordon gives the reason in messages. Having no room also stops the pods that tolerate a cordon.
    """
    for info in snapshot.nodes:
        if info.name not in fleet.nodes or info.name in fleet.upcoming or is_leaving(info.node):
            closed = info.node.status.replace(allocatable={**info.node.allocatable, PODS: quantity(0)})
            snapshot.set_node(info.node.replace(spec=info.node.spec.replace(unschedulable=True), status=closed))


def _take_out(
    candidates: list[ScaleDownCandidate], fleet: NodeGroups, limits: Limits, rules: DrainRules, handle: Handle
) -> list[ScaleDownCandidate]:
    """Only the drains that are rehearsed count against `most_drains`, so nodes that must stay use up none."""
    snapshot, most, tried = handle.snapshot, fleet.options.most_drains, 0
    for each in candidates:
        draw, occupied = limits.draw_of_member(fleet.nodes[each.node]), _is_occupied(snapshot.node(each.node))
        if limit := limits.undercut_by_removing(draw):
            reason = "NodeGroupMinSizeReached" if limit.kind == "group" else "MinimalResourceLimitExceeded"
            each.holds.append(UnremovableReason(reason, f"the {limit} would fall below the minimum"))
        elif occupied and tried == most:
            each.holds.append(UnremovableReason("NotExamined", "other nodes are tried first"))
        else:  # budgets have been drawn on since the first look
            each.holds += rules.holds(_own_pods([each.node], snapshot), in_turns=True)
        if each.holds:
            continue
        tried += occupied
        if hold := _stall([each.node], rules, handle) or _vacate_if_possible(each.node, fleet, handle):
            each.holds.append(hold)
        else:
            limits.totals.subtract(draw)
    return [each for each in candidates if not each.holds]


def _own_pods(names: Iterable[str], snapshot: Snapshot) -> list[PodInfo]:
    """Without those that this plan has put there."""
    return [pod for name in names for pod in snapshot.node(name).pods if pod.spec.node_name]


def _stall(names: list[str], rules: DrainRules, handle: Handle) -> UnremovableReason | None:
    """For nodes whose pods may go in turns: why that would not work, if their budgets call for it."""
    snapshot = handle.snapshot
    pods = {pod.key: pod for pod in _own_pods(names, snapshot)}
    if not (late := [pods[hold.pod] for hold in rules.holds(pods.values()) if hold.pod]):
        return None
    if not (hold := stalled_turn(names, late, handle)):
        for pod in late:
            snapshot.warn("a disruption budget lets these pods go only once others' replacements are ready", pod.key)
    return hold


def _vacate_if_possible(name: str, fleet: NodeGroups, handle: Handle) -> UnremovableReason | None:
    snapshot = handle.snapshot
    snapshot.fork()
    if hold := next(filter(None, (move.hold(fleet.options) for move in vacate([name], handle))), None):
        snapshot.revert()
    else:
        snapshot.commit()
    return hold


def _confirm(leaving: list[ScaleDownCandidate], fleet: NodeGroups, handle: Handle) -> None:
    """The pods of all leaving nodes meet the scheduler in one queue, which may pack them less well."""
    by_name = {each.node: each for each in leaving}
    while True:
        with handle.snapshot.trial():
            moves = vacate(by_name, handle)
        stuck = {move.origin: hold for move in reversed(moves) if (hold := move.hold(fleet.options))}
        if not stuck:
            break
        # A node that stays has room for others' pods too, so keep only some before looking again.
        for name in [name for name in reversed(by_name) if name in stuck][: 1 + len(stuck) // 4]:
            by_name.pop(name).holds.append(stuck[name])
    for move in moves:
        by_name[move.origin].moves.append(move)


def hourly_saving(departures: Sequence[ScaleDownCandidate]) -> float | None:
    """None when a node that can go has no price."""
    costs = [each.hourly_cost for each in departures if not each.holds]
    return None if None in costs else round(sum(filter(None, costs)), 6)
