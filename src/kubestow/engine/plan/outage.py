"""Nodes vanish at once: controllers replace their pods, which may preempt, and groups elsewhere may grow."""

import copy
import dataclasses
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kubestow.api import kinds
from kubestow.api.gang import GangName
from kubestow.api.gangs.membership import gang_name
from kubestow.api.meta import OwnerReference
from kubestow.api.node import ZONE
from kubestow.api.pod import Pod
from kubestow.api.pod_traits import is_replaced, needs_rescheduling, replacement_pod
from kubestow.api.selector_text import parse_selector
from kubestow.api.selectors import Requirement, Requirements, satisfies
from kubestow.api.text import counted
from kubestow.engine.plan.node_selection import select_nodes
from kubestow.engine.plan.plan import Plan, plan_replacements
from kubestow.engine.plan.warnings import all_warnings
from kubestow.engine.scaling.down.drain_simulation import Move, by_controller
from kubestow.engine.scaling.groups.node_groups import NodeGroupInfo, NodeGroups
from kubestow.engine.scaling.request import ScaleRequest
from kubestow.engine.scaling.up.template_mismatch import with_template_filters
from kubestow.engine.scheduling.handle import Handle
from kubestow.engine.scheduling.placer import FitError, Placement
from kubestow.engine.snapshot import PodInfo, Snapshot
from kubestow.engine.snapshot.disruption_budgets import DisruptionBudgets
from kubestow.engine.snapshot.gang_index import GangIndex
from kubestow.engine.snapshot.node_index import NodeIndex
from kubestow.engine.snapshot.volumes import claims_of

_NOT_REPLACED = FitError("it has no controller, so nothing replaces it")
_ZONE_LABELS = (ZONE, "failure-domain.beta.kubernetes.io/zone")


class ShortWorkload(NamedTuple):
    """A top owner, or a pod without one, that ends up with fewer pods than it runs today."""

    kind: str
    key: str
    running: int
    missing: int
    message: str


class StuckVolume(NamedTuple):
    pod: str
    claim: str
    volume: str


class GangLoss(NamedTuple):
    name: GangName
    members: int
    lost: int
    replaced: int


@dataclass(frozen=True)
class Outage:
    nodes: list[str]
    domain: str | None
    """The label's value, if the domains of a label were tried in turn."""
    plan: Plan
    """It has each pod that was lost or preempted, under its old name."""
    origins: dict[str, str]
    """Each such pod's node, by its key."""
    short: list[ShortWorkload]
    stuck_volumes: list[StuckVolume]
    gangs: list[GangLoss]

    @property
    def moves(self) -> list[Move]:
        return [Move(self.origins[each.pod.key], each) for each in self.plan.placements if each.pod.key in self.origins]

    @property
    def missing(self) -> int:
        return sum(each.missing for each in self.short)

    @property
    def new_nodes(self) -> int:
        return sum(len(each.nodes) for each in self.plan.scale_up)


def outages(
    names: Sequence[str],
    selector: str | None,
    node_groups: NodeGroups,
    handle: Handle,
    progress: Callable[[int], None] | None = None,
) -> tuple[list[Outage], list[str]]:
    """One outage or, for a selector that is only a key, one for each of its values. With them come the warnings."""
    lost = select_nodes(node_groups.cluster.nodes, names, selector)
    domain = () if selector is None else parse_selector(selector)
    handle = with_template_filters(handle, {}, node_groups, node_groups.cluster.bound.values())
    with handle.simulating(node_groups.snapshot_with_upcoming()):
        simulation = _Outages(node_groups, handle)
        in_turn = not names and [each.operator for each in domain] == ["Exists"]
        found = simulation.of_each_domain(domain[0].key, progress) if in_turn else [simulation.of(lost, domain)]
        placed = (each for outage in found for each in outage.plan.placements)
        return found, all_warnings(handle, ((each.pod.key, each.node, each.certainty) for each in placed))


class _Outages:
    """Each outage starts from the handle's snapshot, and leaves it as it was."""

    def __init__(self, node_groups: NodeGroups, handle: Handle) -> None:
        self._node_groups, self._handle, self._snapshot = node_groups, handle, handle.snapshot
        self._tops: dict[tuple[str, OwnerReference], tuple[str, str]] = {}
        pods = (pod.pod for node in self._snapshot.nodes for pod in node.pods)
        self._running = Counter(map(self._workload_of, filter(needs_rescheduling, pods)))
        if pending := len(node_groups.cluster.pending):
            self._snapshot.warn(f"an outage counts only running pods, and leaves out {counted(pending, 'pending pod')}")

    def of_each_domain(self, key: str, progress: Callable[[int], None] | None) -> list[Outage]:
        """The worst first. `progress` is called with the number of domains tried."""
        domains = defaultdict(list)
        for node in self._snapshot.nodes:
            if key in node.node.labels and node.name not in self._node_groups.awaited:
                domains[node.node.labels[key]].append(node.name)
        found = []
        for value, names in sorted(domains.items()):
            found.append(dataclasses.replace(self.of(names, (Requirement(key, "In", (value,)),)), domain=value))
            if progress:
                progress(len(found))
        return sorted(found, key=lambda each: (-each.missing, -each.new_nodes, -len(each.gangs), -len(each.origins)))

    def of(self, names: Sequence[str], domain: Requirements = ()) -> Outage:
        """No node is added that would have the labels of `domain`, and those that are still starting there go too."""
        snapshot, cluster = self._snapshot, self._snapshot.cluster
        starting = sorted(self._node_groups.awaited) if domain else []
        gone = {*names, *(name for name in starting if satisfies(snapshot.node(name).node.labels, domain))}
        with snapshot.trial():
            lost = [pod for name in sorted(gone) for pod in snapshot.remove_node(name).pods]
            for pod in lost:
                snapshot.tracker(DisruptionBudgets).count_loss(pod)
                _delete_ephemeral_claims(pod, snapshot)
            pods = by_controller(pod.pod for pod in lost if needs_rescheduling(pod.pod))
            groups, request = _without(self._node_groups, gone, domain)
            plan = plan_replacements(map(replacement_pod, filter(is_replaced, pods)), groups, self._handle, request)
            pods += [pod for each in plan.placements for pod in each.victims if needs_rescheduling(pod)]
            _restore_names(plan)
            plan.placements += [Placement(pod, failure=_NOT_REPLACED) for pod in pods if not is_replaced(pod)]
            failed = [each for each in plan.placements if not each.node]
            stuck = [volume for each in failed for volume in _stuck_volumes(each.pod, snapshot)]
            self._warn_of_assumptions(plan, domain)
        origins = {pod.key: pod.spec.node_name for pod in pods}
        lost_members = Counter(filter(None, (gang_name(pod, cluster) for pod in pods)))
        missing = Counter(gang_name(each.pod, cluster) for each in failed)
        gangs = [
            GangLoss(name, len(snapshot.tracker(GangIndex).members(name)), count, count - missing[name])
            for name, count in lost_members.items()
            if snapshot.tracker(GangIndex).gang(name)
        ]
        for each in gangs:
            snapshot.warn("only the lost members of these gangs are placed, though all may restart", str(each.name))
        return Outage(list(names), None, plan, origins, self._short(failed), stuck, gangs)

    def _workload_of(self, pod: Pod) -> tuple[str, str]:
        if not (owner := pod.metadata.controller):
            return self._snapshot.cluster.workload_of(pod)
        if (key := (pod.namespace, owner)) not in self._tops:
            self._tops[key] = self._snapshot.cluster.workload_of(pod)
        return self._tops[key]

    def _short(self, failed: list[Placement]) -> list[ShortWorkload]:
        by_workload = defaultdict(list)
        for each in failed:
            by_workload[self._workload_of(each.pod)].append(each)
        found = (
            ShortWorkload(*workload, self._running[workload], len(own), own[0].message or "")
            for workload, own in by_workload.items()
        )
        return sorted(found, key=lambda each: (-each.missing / max(1, each.running), -each.missing, each.key))

    def _warn_of_assumptions(self, plan: Plan, domain: Requirements) -> None:
        snapshot = self._snapshot
        for each in plan.workloads:
            owner = each.placements[0].pod.metadata.controller
            kind = owner.qualified_kind if owner else ""
            if kind == kinds.JOB.name:
                snapshot.warn("a lost pod counts against the backoffLimit of these Jobs, which may then fail", each.key)
            elif kind == kinds.STATEFUL_SET.name and 0 < each.placed < len(each.placements):
                snapshot.warn("under OrderedReady, these StatefulSets make no pod after one that is Pending", each.key)
            elif kind and kind not in snapshot.cluster.replicating_kinds:
                snapshot.warn("lost pods are taken to be replaced by these kinds of controller", kind)
        for option in plan.scale_up:
            labels = snapshot.node(option.nodes[0]).node.labels
            if unknown := next((each.key for each in domain if each.key not in labels), None):
                snapshot.warn(f"new nodes of these groups have no known {unknown}, and are counted on", option.group)


def _delete_ephemeral_claims(pod: PodInfo, snapshot: Snapshot) -> None:
    for volume, claim in claims_of(pod.pod, snapshot.cluster):
        if volume.ephemeral and claim:
            snapshot.put_object(kinds.PERSISTENT_VOLUME_CLAIM, claim.key, None)


def _without(node_groups: NodeGroups, gone: Collection[str], domain: Requirements) -> tuple[NodeGroups, ScaleRequest]:
    """The groups keep what they have learned from the lost nodes, which no longer count towards any limit."""
    left = copy.copy(node_groups)
    left.nodes = {name: node for name, node in node_groups.nodes.items() if name not in gone}
    if not domain:
        return left, ScaleRequest()
    left.groups = {name: _outside(group, domain) for name, group in node_groups.groups.items()}
    inside = [name for name, each in left.groups.items() if _can_grow(node_groups.groups[name]) and not _can_grow(each)]
    return left, ScaleRequest(closed=dict.fromkeys(inside, "its nodes would be in the failed domain"))


def _outside(group: NodeGroupInfo, domain: Requirements) -> NodeGroupInfo:
    templates = {key: each for key, each in group.templates.items() if not satisfies(each.empty.node.labels, domain)}
    if launchables := copy.copy(group.launchables):
        launchables.all = [each for each in launchables.all if not satisfies(each.labels, domain)]
    return dataclasses.replace(group, templates=templates, launchables=launchables)


def _can_grow(group: NodeGroupInfo) -> bool:
    return bool(group.launchables.all if group.launchables else group.templates)


def _restore_names(plan: Plan) -> None:
    """A victim's replacement was placed under a made-up name."""
    for each in plan.placements if plan.replaced else ():
        if victim := plan.replaced.get(each.pod.key):
            if each.pod.key in plan.group_reasons:
                plan.group_reasons[victim] = plan.group_reasons.pop(each.pod.key)
            each.pod = replacement_pod(each.pod, victim.partition("/")[2])
    plan.replaced = {}


def _stuck_volumes(pod: Pod, snapshot: Snapshot) -> Iterator[StuckVolume]:
    """Those that no remaining node can mount."""
    for source, claim in claims_of(pod, snapshot.cluster):
        volume = claim and source.persistent_volume_claim and snapshot.cluster.volumes.get(claim.spec.volume_name)
        if claim and volume:
            index = snapshot.tracker(NodeIndex)
            reach = index.matching(volume.spec.node_affinity.required)
            if zones := next(filter(None, map(volume.labels.get, _ZONE_LABELS)), None):
                first, second = (index.label(key).among(tuple(zones.split("__"))) for key in _ZONE_LABELS)
                reach &= first | second
            if not reach.any():
                yield StuckVolume(pod.key, claim.name, volume.name)
