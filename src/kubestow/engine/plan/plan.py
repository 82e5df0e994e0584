"""The whole plan: where each pending pod goes, and which nodes to add, repack or remove."""

import dataclasses
from collections import defaultdict, deque
from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass, field
from itertools import islice
from typing import TYPE_CHECKING

from kubestow.api.gang import GangName
from kubestow.api.ignored import Ignored
from kubestow.api.pod import Pod
from kubestow.api.pod_traits import is_daemon, needs_rescheduling
from kubestow.engine.numa import Certainty
from kubestow.engine.plan import preempted
from kubestow.engine.plan.assumed_topologies import refused_running_pods
from kubestow.engine.plan.final_diagnosis import diagnose_again
from kubestow.engine.plan.warnings import warning_messages
from kubestow.engine.plan.workloads import WorkloadResult, workload_results
from kubestow.engine.scaling.groups.limits import Limits, LimitUsage
from kubestow.engine.scaling.groups.node_groups import NodeGroups
from kubestow.engine.scaling.groups.templates import Template
from kubestow.engine.scaling.options import Objective
from kubestow.engine.scaling.request import ScaleRequest
from kubestow.engine.scaling.up.offerings import Offering
from kubestow.engine.scaling.up.order import ClusterCost, ScaleUpOption, cluster_cost, order_of, warn_of_order
from kubestow.engine.scaling.up.template_mismatch import with_template_filters
from kubestow.engine.scheduling.handle import Handle
from kubestow.engine.scheduling.placer import Placement, Placer, fit_error
from kubestow.engine.snapshot import PodInfo
from kubestow.engine.snapshot.gang_index import GangIndex

if TYPE_CHECKING:
    from kubestow.engine.controllers.manager import ControllerManager
    from kubestow.engine.controllers.rollouts import RolloutResult
    from kubestow.engine.plan.occupancy import NodeOccupancy
    from kubestow.engine.scaling.down.consolidation import Replacement
    from kubestow.engine.scaling.down.repacking import Repacking
    from kubestow.engine.scaling.down.scale_down import ScaleDownCandidate
    from kubestow.engine.scaling.up.gangs import GangScaleUp
    from kubestow.engine.scaling.up.scale_up import ScaleUp

_MOST_DIAGNOSES = 50
_MOST_SINGLE_DRAINS = 50


@dataclass
class Plan:
    placements: list[Placement]
    """In queue order."""
    scale_up: list[ScaleUpOption] = field(default_factory=list)
    objective: Objective | None = None
    upcoming: set[str] = field(default_factory=set)
    """Nodes that are not ready yet, and were counted on."""
    group_reasons: dict[str, dict[str, list[str]]] = field(default_factory=dict)
    """For each unschedulable pod, by key: why each group does not help."""
    repackings: "list[Repacking] | None" = None
    scale_down_candidates: "list[ScaleDownCandidate] | None" = None
    workloads: list[WorkloadResult] = field(default_factory=list)
    rollouts: "list[RolloutResult]" = field(default_factory=list)
    nodes: "list[NodeOccupancy] | None" = None
    """How full each node is in the end, if that was asked for."""
    replaced: dict[str, str] = field(default_factory=dict)
    """The key of each preempted pod, by that of its replacement."""
    broken_budgets: list[preempted.BrokenBudget] = field(default_factory=list)
    ignored: list[Ignored] = field(default_factory=list)
    """Beyond the cluster's."""
    warnings: list[str] = field(default_factory=list)
    warning_messages: dict[str, str] = field(default_factory=dict)
    """For each warning, its message without the pods and nodes that it names."""
    cost: ClusterCost | None = None
    """Of the whole cluster, if there are node groups or a catalogue."""
    lower_bound: float | None = None
    """An hour: no new nodes can hold the pods of `scale_up` for less. Only where cost is the objective."""
    replacements: "list[Replacement] | None" = None
    """With consolidation. Their nodes are not among `scale_up`, nor among the unneeded ones."""
    replacement_order: list[ScaleUpOption] = field(default_factory=list)
    """What all replacements add."""

    @property
    def gap(self) -> float | None:
        """How much more the new nodes cost than the lower bound, as a share of it."""
        cost = sum(each.hourly_cost or 0 for each in self.scale_up)
        return max(0.0, round(cost / self.lower_bound - 1, 4)) if self.lower_bound else None


def plan(
    node_groups: NodeGroups,
    handle: Handle,
    request: ScaleRequest | None = None,
    *,
    with_repacking: bool = False,
    with_scale_down: bool = False,
    with_consolidation: bool = False,
    with_nodes: bool = False,
    progress: Callable[[int], None] | None = None,
) -> Plan:
    predicting = request is None  # the autoscaler acts only on pods that exist
    request = request or ScaleRequest()
    running = node_groups.cluster.bound.values() if with_consolidation else ()
    handle = with_template_filters(handle, request.template_mismatches, node_groups, running)
    with handle.simulating(node_groups.snapshot_with_upcoming()):
        steps = _PlanBuilder(node_groups, handle, request)
        # 1. Pods take what is free on the nodes that exist, as the scheduler does not wait for new ones.
        steps.schedule(progress)
        if predicting:
            steps.replace_victims()
        # 2. Evict and move pods, where that lets an unschedulable one fit.
        if with_repacking:
            steps.repack()
        # 3. Add nodes for the pods that are still unschedulable.
        steps.scale_up()
        # 4. Rollouts and later stages create further pods as the earlier ones get a node.
        steps.finish_rollouts()
        if predicting:
            if steps.replace_victims():
                steps.scale_up()
            steps.check_running_pods()
        # 5. Look at the cluster as the plan leaves it.
        if predicting:
            steps.diagnose_again()
        if with_nodes:
            steps.measure_occupancy()
        if with_consolidation:
            steps.consolidate()
        elif with_scale_down:
            steps.scale_down()
        if predicting and (node_groups.groups or node_groups.options.catalog):
            steps.add_up_cost()
            steps.bound_cost()
        return steps.finish()


def plan_replacements(pods: Iterable[Pod], node_groups: NodeGroups, handle: Handle, request: ScaleRequest) -> Plan:
    """Only these pods, and on the handle's snapshot, which keeps the result."""
    steps = _PlanBuilder(node_groups, handle, request)
    steps.place(pods)
    steps.replace_victims()
    steps.scale_up()
    if steps.replace_victims():
        steps.scale_up()
    return steps.finish()


class _PlanBuilder:
    """The steps of `plan`. Each works on the handle's snapshot as the one before left it."""

    def __init__(self, node_groups: NodeGroups, handle: Handle, request: ScaleRequest) -> None:
        self._node_groups, self._handle, self._request = node_groups, handle, request
        self._controllers = _controller_manager(node_groups, handle)
        self._plan = Plan([], upcoming=node_groups.upcoming)
        self._added: dict[str, Offering] = {}
        self._offered: dict[Template, Offering] = {}
        self._replacing: dict[str, Offering] = {}

    def schedule(self, progress: Callable[[int], None] | None) -> None:
        pending = self._controllers.admitted if self._controllers else self._node_groups.cluster.pending.values()
        placer = self._placer()
        self._plan.placements = placer.place_all(pending, progress)
        if self._controllers:
            self._controllers.advance(self._plan.placements)

    def place(self, pods: Iterable[Pod]) -> None:
        self._plan.placements = self._placer().place_all(pods)

    def replace_victims(self) -> bool:
        placer = self._placer()
        return preempted.place_replacements(
            self._plan.placements, self._plan.replaced, self._node_groups.cluster, placer
        )

    def check_running_pods(self) -> None:
        """Name the budgets that preemption breaks, and the pods that an assumed topology would not admit."""
        cluster, snapshot = self._node_groups.cluster, self._handle.snapshot
        self._plan.broken_budgets = preempted.broken_budgets(self._plan.placements, cluster, snapshot)
        for each in self._plan.broken_budgets:
            snapshot.warn(str(each))
        if refused := refused_running_pods(cluster, self._node_groups.assumed_topologies(cluster)):
            reason = "running, though their NodeGroup's topology would not admit them"
            self._plan.ignored.append(Ignored("v1", "Pod", len(refused), True, reason, blocking=True))
            for pod in refused:
                snapshot.warn(f"these pods are {reason}", pod.key)

    def repack(self) -> None:
        from kubestow.engine.scaling.down.repacking import repack

        handle, options, among = self._handle, self._node_groups.options, self._request.repackable
        self._plan.repackings = []
        failed: set[bytes | GangName] = set()
        retried: list[Placement] = []
        for each in self._unschedulable():
            if each.gang and among is None and each.gang not in failed:  # the autoscaler repacks for single pods only
                failed.add(each.gang)
                retried += self._repack_for_gang(each.gang)
            if each.gang or (key := handle.equivalence_key(each.pod)) in failed:
                continue
            # An earlier repacking may have freed enough for this pod too.
            placement = Placer(handle, preempt=False).place(handle.snapshot.pod_info(each.pod))
            if not placement.node and (repacking := repack(each.pod, handle, options, among)):
                self._plan.repackings.append(repacking)
                placement = repacking.placement
            if not placement.node:
                failed.add(key)
            retried.append(placement)
        self._update(retried)

    def _repack_for_gang(self, name: GangName) -> list[Placement]:
        from kubestow.engine.scaling.down.gang_repacking import GangRepacking
        from kubestow.engine.scaling.down.repacking import Repacking

        handle, pods = self._handle, [each.pod for each in self._unschedulable() if each.gang == name]
        placements = Placer(handle, preempt=False).place_all(pods)
        if any(each.node for each in placements) or not (gang := handle.snapshot.tracker(GangIndex).gang(name, pods)):
            return placements
        if (found := GangRepacking(gang, pods, handle, self._node_groups.options).run()) is None:
            return placements
        placements, moves = found
        self._plan.repackings = [*(self._plan.repackings or ()), Repacking(placements[0], moves)]
        return placements

    def scale_up(self, only: Container[str] | None = None) -> None:
        node_groups, handle, snapshot = self._node_groups, self._handle, self._handle.snapshot
        waiting = (each for each in self._unschedulable() if only is None or each.pod.key in only)
        if not (node_groups.groups and (before := {each.pod.key: each for each in waiting})):
            return
        from kubestow.engine.scaling.up.karpenter_launches import warn_of_karpenter
        from kubestow.engine.scaling.up.scale_up import ScaleUp

        limits = Limits(node_groups, (offering.usage for offering in self._added.values()))
        pods = [each.pod for each in before.values()]
        search = ScaleUp(node_groups, limits, self._request.closed, handle, pods)
        samples = islice({handle.equivalence_key(pod): pod for pod in pods}.items(), _MOST_DIAGNOSES)
        causes = {key: fit_error(handle.filter(snapshot.pod_info(pod))) for key, pod in samples}

        helped = [pod for pod in pods if not _no_scale_up_reason(pod, node_groups, handle)]
        warn_of_karpenter(helped, node_groups, handle)
        for_gangs = _gang_scale_up(search, helped, handle) if any(each.gang for each in before.values()) else None
        result = for_gangs.run() if for_gangs else search.run(helped)
        retried = [each for each in result.placements if each.node]
        retried += Placer(handle, preempt=False).place_all([pod for pod in pods if pod.key not in snapshot.pod_rows])
        for each in retried:
            if offering := result.nodes.get(each.node or ""):
                each.group, each.cause = offering.group.name, causes.get(handle.equivalence_key(each.pod))
                each.cause = before[each.pod.key].failure if each.gang else each.cause
            if not each.node and before[each.pod.key].certainty is Certainty.UNCERTAIN:
                each.certainty = Certainty.UNCERTAIN  # at its first attempt it might have been admitted
        self._update(retried)

        self._added |= result.nodes
        self._offered |= {each.template: each for each in search.offerings}
        self._plan.scale_up, self._plan.objective = order_of(self._added), search.pricing.objective
        warn_of_order(result.nodes.values(), snapshot)
        left = [pod for pod in pods if pod.key not in snapshot.pod_rows]
        self._plan.group_reasons |= self._group_reasons(left, search.offerings, search.headroom(result.counts))
        if for_gangs:
            for_gangs.reword(self._plan.group_reasons)

    def finish_rollouts(self) -> None:
        if not self._controllers:
            return
        while self._controllers.advance(self._plan.placements):
            self.scale_up()
        while self._controllers.stages:
            pods, placer = self._controllers.next_stage(), self._placer()
            self._plan.placements += placer.place_all(pods)
            self.scale_up(only={pod.key for pod in pods})
        for each in self._plan.placements:
            if each.node in self._added:
                each.group = self._added[each.node].group.name
        self._plan.rollouts = self._controllers.conclude(self._plan.placements)

    def diagnose_again(self) -> None:
        diagnose_again(self._plan.placements, self._handle)

    def measure_occupancy(self) -> None:
        from kubestow.engine.plan.occupancy import occupancy

        completed = self._controllers.stages.completed if self._controllers else {}
        present = (each for each in self._with_moves() if each.pod.key not in completed)
        self._plan.nodes = occupancy(self._handle.snapshot, present)

    def scale_down(self, max_drains: int | None = None) -> None:
        from kubestow.engine.scaling.down.scale_down import scale_down

        request = dataclasses.replace(self._request, max_drains=self._request.max_drains or max_drains)
        needed = {each.node for each in self._with_moves() if each.node and needs_rescheduling(each.pod)}
        needed.update(self._controllers.stages.completed.values() if self._controllers else ())
        self._plan.scale_down_candidates = scale_down(self._node_groups, request, self._handle, needed=needed)

    def consolidate(self) -> None:
        from kubestow.engine.scaling.down.consolidation import Consolidation

        # Consolidation drains nodes in bulk, which is quicker than one by one, but it leaves out unpriced ones.
        node_groups = self._node_groups
        priced = all(node_groups.price_of(node_groups.nodes[name]).hourly_cost for name in node_groups.group_of)
        self.scale_down(_MOST_SINGLE_DRAINS if priced else None)
        candidates, planned = self._plan.scale_down_candidates or [], [each.usage for each in self._added.values()]
        search = Consolidation(candidates, planned, self._node_groups, self._request, self._handle)
        self._plan.replacements = search.run()
        if not self._plan.replacements and any(hold.reason == "NotExamined" for e in candidates for hold in e.holds):
            self.scale_down()
        self._replacing = search.added
        self._plan.replacement_order = order_of(search.added)

    def add_up_cost(self) -> None:
        removed = [each.node for each in self._plan.scale_down_candidates or () if not each.holds]
        removed += [name for each in self._plan.replacements or () for name in each.remove]
        added = [*self._added.values(), *self._replacing.values()]
        self._plan.cost = cluster_cost(self._node_groups, added, removed, self._handle.snapshot)

    def bound_cost(self) -> None:
        plan = self._plan
        costs = [each.hourly_cost for each in plan.scale_up]
        if plan.objective == "cost" and costs and None not in costs:
            from kubestow.engine.scaling.up.lower_bound import lower_bound_for

            found = lower_bound_for(self._added, plan.placements, self._offered.values(), self._handle)
            plan.lower_bound = min(found, round(sum(filter(None, costs)), 6))

    def finish(self) -> Plan:
        result = self._plan
        result.workloads = workload_results(result.placements, self._handle.snapshot)
        verdicts = ((each.pod.key, each.node, each.certainty) for each in result.placements)
        result.warning_messages = warning_messages(self._handle, verdicts)
        result.warnings = list(result.warning_messages)
        return result

    def _placer(self) -> Placer:
        """With node groups, the scale-up tries unschedulable pods again, and diagnoses them then."""
        return Placer(self._handle, diagnose=not self._node_groups.groups)

    def _unschedulable(self) -> list[Placement]:
        return [each for each in self._plan.placements if not each.node]

    def _update(self, retried: list[Placement]) -> None:
        """Take these later attempts in place of the failed ones."""
        by_key = {each.pod.key: each for each in retried}
        # A gang's pods keep the order in which they were placed.
        in_order = defaultdict[GangName | str, deque[Placement]](deque)
        for each in by_key.values():
            in_order[each.gang or each.pod.key].append(each)
        for index, each in enumerate(self._plan.placements):
            if not each.node and (later := by_key.get(each.pod.key)):
                self._plan.placements[index] = in_order[later.gang or later.pod.key].popleft()

    def _with_moves(self) -> list[Placement]:
        return self._plan.placements + [move.placement for each in self._plan.repackings or () for move in each.moves]

    def _group_reasons(
        self, pods: list[Pod], offerings: list[Offering], headroom: LimitUsage
    ) -> dict[str, dict[str, list[str]]]:
        from kubestow.engine.scaling.up.no_scale_up_reasons import reasons_by_group

        node_groups, handle = self._node_groups, self._handle
        skipped = {pod.key: reason for pod in pods if (reason := _no_scale_up_reason(pod, node_groups, handle))}
        tried = [pod for pod in pods if pod.key not in skipped]
        reasons = reasons_by_group(
            tried, node_groups, offerings, headroom, {**node_groups.closed, **self._request.closed}, handle
        )
        return reasons | {key: {name: [reason] for name in node_groups.groups} for key, reason in skipped.items()}


def _controller_manager(node_groups: NodeGroups, handle: Handle) -> "ControllerManager | None":
    cluster = node_groups.cluster
    if not (cluster.rollouts or cluster.quotas or cluster.surges or cluster.stages):
        return None
    from kubestow.engine.controllers.manager import ControllerManager

    return ControllerManager(cluster, handle)


def _gang_scale_up(search: "ScaleUp", pods: list[Pod], handle: Handle) -> "GangScaleUp":
    from kubestow.engine.scaling.up.gangs import GangScaleUp

    return GangScaleUp(search, pods, handle)


def _no_scale_up_reason(pod: Pod, node_groups: NodeGroups, handle: Handle) -> str | None:
    if pod.priority < node_groups.options.expendable_below:
        return (
            f"pods of a priority below {node_groups.options.expendable_below} are expendable, and trigger no scale-up"
        )
    if is_daemon(pod) or pod.spec.node_name:
        return "the pod is meant for one particular node"
    info = PodInfo(pod)
    return handle.framework(info).pre_enqueue(info)
