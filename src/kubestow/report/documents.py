"""The JSON and YAML output. Keys may be added, but never changed or taken away."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from kubestow.api.dra import AllocatedDevice
from kubestow.api.meta import to_builtins
from kubestow.api.pod import Pod
from kubestow.engine.plan.plan import Plan
from kubestow.engine.plan.preempted import BrokenBudget
from kubestow.engine.plan.workloads import WorkloadResult
from kubestow.engine.scheduling.diagnosis import Obstacle
from kubestow.engine.scheduling.placer import Placement
from kubestow.report.order import cost_document, order_document

if TYPE_CHECKING:
    from kubestow.engine.controllers.rollouts import RolloutResult
    from kubestow.engine.scaling.down.drain_simulation import Move
    from kubestow.engine.scaling.down.scale_down import ScaleDownCandidate
    from kubestow.engine.scheduling.capacity import Capacity
    from kubestow.engine.scheduling.explain import Explanation

OutputDocument = dict[str, Any]


def plan_document(plan: Plan) -> OutputDocument:
    owners = {
        each.pod.key: f"{workload.kind.partition('.')[0]}/{workload.key.partition('/')[2]}"
        for workload in plan.workloads
        for each in workload.placements
        if each.pod.metadata.owner_references
    }
    document: OutputDocument = {
        "pods": [_placement(each, plan) | {"workload": owners.get(each.pod.key)} for each in plan.placements],
        "workloads": list(map(_workload, plan.workloads)),
        "scaleUp": order_document(plan.scale_up),
        "clusterCost": cost_document(plan.cost) if plan.cost else None,
        "objective": plan.objective,
        "upcomingNodes": sorted(plan.upcoming),
    }
    if plan.lower_bound is not None:
        document["lowerBound"] = {"hourlyCost": plan.lower_bound, "gap": plan.gap}
    if plan.broken_budgets:
        document["brokenBudgets"] = list(map(_broken_budget, plan.broken_budgets))
    if plan.rollouts:
        document["rollouts"] = list(map(_rollout, plan.rollouts))
    if plan.repackings is not None:
        document["repack"] = [
            _name(each.placement.pod) | {"node": each.placement.node, "evictions": list(map(_move, each.moves))}
            for each in plan.repackings
        ]
    if plan.scale_down_candidates is not None:
        document["scaleDown"] = _scale_down(plan.scale_down_candidates)
    if plan.replacements is not None:
        document["replacements"] = [
            {"remove": each.remove, "add": order_document(each.add), "hourlySaving": each.hourly_saving}
            | {"moves": list(map(_move, each.moves))}
            for each in plan.replacements
        ]
    return document | {"warnings": plan.warnings}


def explain_document(
    explanations: "Iterable[Explanation]", warnings: list[str], rejected: Iterable[Pod] = ()
) -> OutputDocument:
    """Given an iterator, its list of pods is one too."""
    from kubestow.report.rejected_pods import rejected_pod_document, rejection_document

    pods = (
        _name(each.pod)
        | {
            "feasible": each.feasible,
            "best": each.best,
            "scores": each.scores,
            "numa": each.numa,
            "certainty": each.certainty,
            "certainties": each.certainties,
            "rejected": each.rejected,
            "message": each.message,
            "obstacles": list(map(_obstacle, each.obstacles)),
            "advice": each.failure.advice if each.failure else [],
            "nominatedNode": each.nominated_node,
            "victims": list(map(_name, each.victims)),
            "admitted": each.admitted,
            "flavors": each.flavors,
            "kubeletRejection": each.kubelet_rejection and rejection_document(each.kubelet_rejection),
        }
        | each.results
        for each in explanations
    )
    listed = pods if isinstance(explanations, Iterator) else list(pods)
    return {"pods": listed, "rejectedPods": list(map(rejected_pod_document, rejected)), "warnings": warnings}


def capacity_document(found: "Capacity", warnings: list[str]) -> OutputDocument:
    nodes = [
        {"name": name, "count": found.copies[name], "limitedBy": reasons} for name, reasons in found.stopped_by.items()
    ]
    return _name(found.pod) | {
        "count": found.count,
        "podsPerCopy": found.size,
        "certainty": found.certainty,
        "limitedBy": found.first_to_run_out,
        "message": found.message,
        "nodes": nodes,
        "warnings": warnings,
    }


def drain_document(candidates: "list[ScaleDownCandidate]", warnings: list[str]) -> OutputDocument:
    pods = [_move(move) for each in candidates for move in each.moves]
    return _scale_down(candidates) | {"pods": pods, "warnings": warnings}


def _name(pod: Pod) -> OutputDocument:
    return {"namespace": pod.metadata.namespace, "name": pod.metadata.name}


def _placement(placement: Placement, plan: Plan | None = None) -> OutputDocument:
    meta, failure = placement.pod.metadata, placement.failure
    document: OutputDocument = {
        "namespace": meta.namespace,
        "name": meta.name,
        "node": placement.node,
        "group": placement.group,
        "numa": placement.numa,
        "certainty": placement.certainty,
        "message": failure and failure.message,
        "devices": _devices(placement.devices) if placement.devices else (),
        "victims": list(map(_name, placement.victims)) if placement.victims else (),
    }
    document |= placement.results
    if plan and plan.replaced and (victim := plan.replaced.get(placement.pod.key)):
        document["replaces"] = victim.partition("/")[2]
    if failure:
        document["obstacles"] = list(map(_obstacle, failure.obstacles))
        document["advice"] = failure.advice
        document["groups"] = plan.group_reasons.get(placement.pod.key, {}) if plan else {}
    return document


def _workload(workload: WorkloadResult) -> OutputDocument:
    namespace, _, name = workload.key.partition("/")
    return {
        "kind": workload.kind.partition(".")[0],
        "namespace": namespace,
        "name": name,
        "pods": len(workload.placements),
        "placed": workload.placed,
        "gang": workload.gang,
        "admitted": workload.admitted,
        "flavors": workload.flavors,
        "domains": workload.domains,
        "message": workload.message,
    }


def _broken_budget(budget: BrokenBudget) -> OutputDocument:
    namespace, _, name = budget.key.partition("/")
    pods = [key.partition("/")[2] for key in budget.victims]
    return {"namespace": namespace, "name": name, "disruptionsAllowed": budget.allowed, "victims": pods}


def _rollout(result: "RolloutResult") -> OutputDocument:
    rollout = result.rollout
    namespace, _, name = rollout.key.partition("/")
    return {
        "kind": rollout.kind,
        "namespace": namespace,
        "name": name,
        "strategy": "Recreate" if rollout.recreate else "RollingUpdate",
        "maxSurge": rollout.max_surge,
        "maxUnavailable": rollout.max_unavailable,
        "complete": result.complete,
        "newPods": len(rollout.new),
        "placed": result.updated,
        "deleted": [pod.name for pod in result.removed],
    }


def _devices(by_claim: dict[str, tuple[AllocatedDevice, ...]]) -> list[OutputDocument]:
    return [{"claim": claim, **to_builtins(device)} for claim, devices in by_claim.items() for device in devices]


def _obstacle(obstacle: Obstacle) -> OutputDocument:
    return {"reason": obstacle.reason, "nodes": obstacle.nodes, "example": obstacle.example, "detail": obstacle.detail}


def _move(move: "Move") -> OutputDocument:
    return _placement(move.placement) | {"from": move.origin}


def _scale_down(candidates: "list[ScaleDownCandidate]") -> OutputDocument:
    from kubestow.engine.scaling.down.scale_down import hourly_saving

    nodes = [
        {
            "name": each.node,
            "group": each.group,
            "removable": not each.holds,
            "utilization": round(each.utilization, 4),
            "hourlyCost": each.hourly_cost,
            "holds": [{"reason": hold.reason, "pod": hold.pod, "detail": hold.detail} for hold in each.holds],
            "moves": list(map(_move, each.moves)),
        }
        for each in candidates
    ]
    return {"nodes": nodes, "hourlySaving": hourly_saving(candidates)}
