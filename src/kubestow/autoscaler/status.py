"""What the autoscaler sees and does, for /status, the metrics, pods' events and a dry run's log."""

import logging
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from kubestow.api.errors import InputError
from kubestow.api.pod import Pod
from kubestow.autoscaler import cluster_autoscaler_metrics, metrics, shrink_rule
from kubestow.autoscaler.context import AutoscalingContext, Halt
from kubestow.autoscaler.groups.group_state import GroupState
from kubestow.autoscaler.provider import ProviderError
from kubestow.autoscaler.scale_down.removal import Removals
from kubestow.engine.plan.plan import Plan
from kubestow.engine.scaling.groups.node_groups import NodeGroups
from kubestow.engine.scaling.request import ScaleRequest
from kubestow.engine.scaling.up.template_mismatch import MISMATCH, needs_digest
from kubestow.engine.scheduling.placer import Placement
from kubestow.kube.errors import KubeError

log = logging.getLogger(__name__)

_STATES = ("ScaleUp", "Upcoming", "Fits", "Repacking", "Delayed", "NoPlace", "Halted")
_ERROR_TYPES = {ProviderError: "cloudProviderError", KubeError: "apiCallError", InputError: "configurationError"}


class Wait(NamedTuple):
    """Why a pod waits."""

    state: str
    message: str


def waits_of(plan: Plan, node_groups: NodeGroups, request: ScaleRequest) -> dict[str, Wait]:
    waits = {each.pod.key: _wait(each, plan, node_groups, request) for each in plan.placements}
    for each in plan.repackings or ():
        waits[each.placement.pod.key] = Wait("Repacking", f"moving other pods lets it fit on {each.placement.node}")
    return waits


def _wait(placement: Placement, plan: Plan, node_groups: NodeGroups, request: ScaleRequest) -> Wait:
    node = placement.node
    if placement.group:
        return Wait("ScaleUp", f"it needs a new node of group {placement.group}")
    if not node:
        known = request.template_mismatches
        mismatched = known.get(needs_digest(placement.pod), ()) if known else ()
        reasons = plan.group_reasons.get(placement.pod.key, {}) | {name: [MISMATCH] for name in mismatched}
        told = "; ".join(f"{name}: {', '.join(why)}" for name, why in reasons.items())
        return Wait("NoPlace", told or "there are no node groups")
    if node in node_groups.awaited:
        return Wait("Upcoming", f"a machine of group {node_groups.group_of[node].name} has yet to register")
    if node in node_groups.upcoming:
        return Wait("Upcoming", f"node {node} still lacks {', '.join(node_groups.lacks(node_groups.nodes[node]))}")
    how = " by preemption" if placement.victims else ""
    return Wait("Fits", f"it fits on node {node}{how}, so it is up to the scheduler and no node is added")


def state_of(group: GroupState, closed: str, node_groups: NodeGroups) -> tuple[str, str]:
    if not group.declared.spec.scale_up:
        return "NotOptedIn", closed
    if closed:
        return "BackingOff" if closed == group.no_scale_up and not group.blocked_reason else "Blocked", closed
    if not node_groups.groups[group.name].templates:
        return "Blocked", "it has no template and no healthy member, so it cannot grow"
    if why := shrink_rule.group_refusal(group):
        return "Ready", f"nothing is deleted, as {why}"
    if (group.stuck or group.unanswered) and (why := shrink_rule.withdrawal_refusal(group)):
        return "Ready", f"a failed scale-up has not been taken back, as {why}"
    if kept := next(
        (each for each in (group.staying if group.may_scale_down else group.stuck) if each.no_removal), None
    ):
        return "Ready", f"{kept.node or kept.id} is not deleted, as {kept.no_removal}"
    return "Ready", ""


class StatusReport:
    def __init__(self, context: AutoscalingContext) -> None:
        self._context = context
        self.document: dict[str, Any] = {"dryRun": context.settings.dry_run, "halted": "starting"}
        self._told: dict[str, Wait] = {}
        self._logged: set[str] = set()
        self._halt = ""

    def failed(self, error: Exception) -> None:
        if not isinstance(error, Halt | KubeError | ProviderError | InputError):
            log.error("The pass failed", exc_info=error)
        if not isinstance(error, Halt):
            kind = next((name for kind, name in _ERROR_TYPES.items() if isinstance(error, kind)), "internalError")
            cluster_autoscaler_metrics.ERRORS.labels(kind).inc()

    def _ran(self, *activities: str) -> None:
        for each in activities:
            cluster_autoscaler_metrics.LAST_ACTIVITY.labels(each).set(self._context.clock.now().timestamp())

    def halted(self, why: str, pods: Iterable[Pod]) -> None:
        if why != self._halt:
            log.warning("Halted", extra={"error": why})
        self._halt = why
        metrics.HALTED.set(1)
        cluster_autoscaler_metrics.SAFE.set(0)
        self._ran("main")
        self.document |= {"time": self._context.clock.now(), "halted": why, "decisions": [], "nodes": []}
        self._show_pods({pod.key: Wait("Halted", why) for pod in pods})

    def passed(self, groups: Sequence[GroupState], node_groups: NodeGroups, removals: Removals, cooling: str) -> None:
        if self._halt:
            log.info("Working again")
        self._halt = ""
        metrics.HALTED.set(0)
        cluster_autoscaler_metrics.SAFE.set(1)
        cluster_autoscaler_metrics.show_scale_down(removals.verdicts.values(), paused=bool(cooling))
        self._ran("main", "autoscaling", "scaleUp", "scaleDown")
        metrics.GROUP_NODES.clear()
        metrics.GROUP_STATE.clear()
        self.document |= {
            "time": self._context.clock.now(),
            "halted": None,
            "scaleDownPaused": cooling or None,
            "groups": [_group(each, node_groups) for each in groups],
            "nodes": _nodes(node_groups, removals),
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
        cluster_autoscaler_metrics.UNSCHEDULABLE_PODS.labels("unschedulable").set(len(waits))
        self.document["pods"] = [
            {"namespace": namespace, "name": name, **wait._asdict()}
            for key, wait in waits.items()
            for namespace, _, name in [key.partition("/")]
        ]

    def decided(self, decisions: list[dict[str, Any]], warnings: Mapping[str, str]) -> None:
        """Log the new warnings, whichever pods they name, and in a dry run the new decisions."""
        before, self._logged = self._logged, {*map(repr, decisions), *warnings.values()}
        for each in decisions if self._context.settings.dry_run else ():
            if repr(each) not in before:
                log.info("Dry run: would act", extra=each)
        for warning, message in warnings.items():
            if message not in before:
                log.warning(warning)
        self.document |= {"decisions": decisions, "warnings": list(warnings)}


def _group(group: GroupState, node_groups: NodeGroups) -> dict[str, Any]:
    spec = group.declared.bounded_spec
    counts = {
        "min": spec.min_size,
        "max": spec.max_size or 0,
        "target": group.size,
        "registered": len(group.members),
        "upcoming": group.awaited + len(node_groups.upcoming & group.members.keys()),
        "stuck": len(group.stuck) + group.unanswered,
        "leaving": len(group.leaving),
    }
    for name, count in counts.items():
        metrics.GROUP_NODES.labels(group.name, name).set(count)
    metrics.GROUP_STATE.labels(group.name, group.status.state).set(1)
    state = {"state": group.status.state, "message": group.status.message or None}
    return {"name": group.name, "providerGroup": group.provider_group.id, **state, "counts": counts}


def _nodes(node_groups: NodeGroups, removals: Removals) -> list[dict[str, Any]]:
    shown: dict[str, dict[str, Any]] = {}
    for name, each in removals.verdicts.items():
        node = node_groups.cluster.nodes.get(name)
        if each.holds:
            shown[name] = {"state": "Needed", "reason": each.holds[0].reason, "message": each.holds[0].detail}
        elif node and node.metadata.uid in removals.unneeded:
            shown[name] = {"state": "Unneeded", "seconds": int(removals.unneeded[node.metadata.uid].total_seconds())}
    shown |= {name: {"state": each.stage.title()} for name, each in removals.active.items()}
    return [{"name": name, **fields} for name, fields in shown.items()]
