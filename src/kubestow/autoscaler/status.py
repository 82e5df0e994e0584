"""What the autoscaler sees and does, for /status, the metrics, pods' events and a dry run's log."""

import logging
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from kubestow.api.pod import Pod
from kubestow.autoscaler import metrics
from kubestow.autoscaler.context import AutoscalingContext, now
from kubestow.autoscaler.groups.group_state import GroupState
from kubestow.autoscaler.scale_down.removal import Removals
from kubestow.engine.plan.plan import Plan
from kubestow.engine.scaling.groups.node_groups import NodeGroups
from kubestow.engine.scheduling.placer import Placement

log = logging.getLogger(__name__)

_MISFIT = "it did not fit the nodes that were bought for it, so the group's template is wrong"
_STATES = ("ScaleUp", "Upcoming", "Fits", "Repacking", "Delayed", "NoPlace", "Halted")


class Wait(NamedTuple):
    """Why a pod waits."""

    state: str
    message: str


def waits_of(plan: Plan, fleet: NodeGroups, misfits: Mapping[str, tuple[str, ...]]) -> dict[str, Wait]:
    waits = {each.pod.key: _wait(each, plan, fleet, misfits.get(each.pod.key, ())) for each in plan.placements}
    for each in plan.repackings or ():
        waits[each.placement.pod.key] = Wait("Repacking", f"moving other pods makes room on {each.placement.node}")
    return waits


def _wait(placement: Placement, plan: Plan, fleet: NodeGroups, misfit_in: tuple[str, ...]) -> Wait:
    node = placement.node
    if placement.group:
        return Wait("ScaleUp", f"it needs a new node of group {placement.group}")
    if not node:
        reasons = plan.group_reasons.get(placement.pod.key, {}) | {name: [_MISFIT] for name in misfit_in}
        told = "; ".join(f"{name}: {', '.join(why)}" for name, why in reasons.items())
        return Wait("NoPlace", told or "there are no node groups")
    if node in fleet.awaited:
        return Wait("Upcoming", f"a machine of group {fleet.group_of[node].name} has yet to register")
    if node in fleet.upcoming:
        return Wait("Upcoming", f"node {node} still lacks {', '.join(fleet.lacks(fleet.nodes[node]))}")
    how = " by preemption" if placement.victims else ""
    return Wait("Fits", f"it fits on node {node}{how}, so it is up to the scheduler and nothing is bought")


def state_of(pool: GroupState, closed: str, fleet: NodeGroups) -> tuple[str, str]:
    if not pool.declared.spec.scale_up:
        return "NotOptedIn", closed
    if closed:
        return "BackingOff" if closed == pool.no_growth and not pool.barrier else "Blocked", closed
    if not fleet.groups[pool.name].templates:
        return "Blocked", "it has no template and no healthy member, so it cannot grow"
    if pool.no_deletion:
        return "Ready", f"nothing is deleted, as {pool.no_deletion}"
    return "Ready", ""


class StatusReport:
    def __init__(self, context: AutoscalingContext) -> None:
        self._context = context
        self.document: dict[str, Any] = {"dryRun": context.settings.dry_run, "halted": "starting"}
        self._told: dict[str, Wait] = {}
        self._logged: set[str] = set()
        self._halt = ""

    def halted(self, why: str, pods: Iterable[Pod]) -> None:
        if why != self._halt:
            log.warning("Halted", extra={"error": why})
        self._halt = why
        metrics.HALTED.set(1)
        self.document |= {"time": now(), "halted": why, "decisions": [], "nodes": []}
        self._show_pods({pod.key: Wait("Halted", why) for pod in pods})

    def passed(self, pools: Sequence[GroupState], fleet: NodeGroups, removals: Removals, cooling: str) -> None:
        if self._halt:
            log.info("Working again")
        self._halt = ""
        metrics.HALTED.set(0)
        metrics.GROUP_NODES.clear()
        metrics.GROUP_STATE.clear()
        self.document |= {
            "time": now(),
            "halted": None,
            "scaleDownPaused": cooling or None,
            "groups": [_group(each, fleet) for each in pools],
            "nodes": _nodes(fleet, removals),
        }

    def pods(self, waits: Mapping[str, Wait], pods: Mapping[str, Pod]) -> None:
        told, self._told = self._told, {pods[key].metadata.uid: wait for key, wait in waits.items()}
        for key, wait in waits.items():
            if wait.state == "NoPlace" and told.get(pods[key].metadata.uid) != wait:
                self._context.event(pods[key], "NotTriggerScaleUp", f"pod didn't trigger scale-up: {wait.message}")
        self._show_pods(waits)

    def _show_pods(self, waits: Mapping[str, Wait]) -> None:
        counts = Counter(each.state for each in waits.values())
        for state in _STATES:
            metrics.WAITING_PODS.labels(state).set(counts[state])
        self.document["pods"] = [
            {"namespace": namespace, "name": name, **wait._asdict()}
            for key, wait in waits.items()
            for namespace, _, name in [key.partition("/")]
        ]

    def decided(self, decisions: list[dict[str, Any]], warnings: list[str]) -> None:
        """Each is logged when it is new. Outside a dry run, what is done is logged where it is done."""
        before, self._logged = self._logged, {*map(repr, decisions), *map(_gist, warnings)}
        for each in decisions if self._context.settings.dry_run else ():
            if repr(each) not in before:
                log.info("Dry run: would act", extra=each)
        for warning in warnings:
            if _gist(warning) not in before:
                log.warning(warning)
        self.document |= {"decisions": decisions, "warnings": warnings}


def _gist(warning: str) -> str:
    """Without the pods and nodes that it names, which change from pass to pass."""
    return warning.partition(": ")[0]


def _group(pool: GroupState, fleet: NodeGroups) -> dict[str, Any]:
    spec = pool.declared.bounded_spec
    counts = {
        "min": spec.min_size,
        "max": spec.max_size or 0,
        "target": pool.size,
        "registered": len(pool.members),
        "upcoming": pool.awaited + len(fleet.upcoming & pool.members.keys()),
        "stuck": len(pool.stuck) + pool.unanswered,
        "leaving": len(pool.leaving),
    }
    for name, count in counts.items():
        metrics.GROUP_NODES.labels(pool.name, name).set(count)
    metrics.GROUP_STATE.labels(pool.name, pool.status.state).set(1)
    state = {"state": pool.status.state, "message": pool.status.message or None}
    return {"name": pool.name, "providerGroup": pool.group.id, **state, "counts": counts}


def _nodes(fleet: NodeGroups, removals: Removals) -> list[dict[str, Any]]:
    shown: dict[str, dict[str, Any]] = {}
    for name, each in removals.verdicts.items():
        node = fleet.cluster.nodes.get(name)
        if each.holds:
            shown[name] = {"state": "Needed", "reason": each.holds[0].reason, "message": each.holds[0].detail}
        elif node and node.metadata.uid in removals.unneeded:
            shown[name] = {"state": "Unneeded", "seconds": int(removals.unneeded[node.metadata.uid].total_seconds())}
    shown |= {name: {"state": each.stage.title()} for name, each in removals.active.items()}
    return [{"name": name, **fields} for name, fields in shown.items()]
