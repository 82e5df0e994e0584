"""A gang in a plan: its search, and the evictions that preemption would bring about."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kubestow.api.gang import Gang
from kubestow.api.gangs.declarations import KAI_SCHEDULER, VOLCANO_SCHEDULER
from kubestow.api.pod import DEFAULT_SCHEDULER, OWN_SCHEDULER
from kubestow.engine.plugins.preemption import displaced
from kubestow.engine.scheduling.cycle import ScheduleResult, SchedulingCycle
from kubestow.engine.scheduling.gangs.preemption import GangNomination, preempt_for
from kubestow.engine.scheduling.gangs.rejection import GangRejection, rejection
from kubestow.engine.scheduling.gangs.search import GangSearch
from kubestow.engine.snapshot import PodInfo
from kubestow.engine.snapshot.disruption_budgets import DisruptionBudgets

_OTHER_SCHEDULER = (
    "whether these gangs fit is judged, but not which of the fitting domains and nodes their scheduler would choose, "
    "nor whether its own search would find them"
)
_OWN_QUEUES = "the queues, quotas and preemption rules of Volcano and KAI are not modelled, and may yet hold back"
_NEEDS_PLUGIN = (
    "these gangs are taken to start whole, but kube-scheduler does that only with the Coscheduling plugin or, for "
    "Kubernetes' own groups, from 1.35 with the GenericWorkload feature gate"
)


class GangOutcome(NamedTuple):
    results: list[ScheduleResult]
    victims: tuple[PodInfo, ...]
    left: list[PodInfo]
    rejection: GangRejection | None
    """For the pods that are left."""


def simulate(
    cycle: SchedulingCycle, gang: Gang, pods: Sequence[PodInfo], *, preempt: bool, diagnose: bool
) -> GangOutcome:
    search = GangSearch(cycle, gang, pods)
    _warn_of_what_is_not_modelled(search)
    victims: tuple[PodInfo, ...] = ()
    if not search.run() and preempt and (nomination := preempt_for(search)) and _carry_out(nomination, search):
        victims = nomination.victims
    if not (left := search.left):
        return GangOutcome(search.results, victims, [], None)
    why = rejection(search, diagnose=diagnose)
    why.may_pass_later = any(
        each.spec.affinity.pod_affinity.required or each.spec.topology_spread_constraints for each in left
    )
    return GangOutcome(search.results, victims, left, why)


def _carry_out(nomination: GangNomination, search: GangSearch) -> bool:
    snapshot = search.snapshot
    nodes = np.zeros(snapshot.size, bool)
    nodes[[snapshot.rows[name] for name in nomination.nodes.values()]] = True
    with snapshot.trial():
        for victim in nomination.victims:
            snapshot.tracker(DisruptionBudgets).evict(victim)
        for node in set(nomination.nodes.values()):
            for other in displaced(search.pods[0], node, snapshot):
                snapshot.clear_nomination(other.key)
        if started := search.run() or search.run(among=nodes):
            snapshot.commit()
    return started


def _warn_of_what_is_not_modelled(search: GangSearch) -> None:
    gang, scheduler = search.gang, search.pods[0].spec.scheduler_name
    warnings = list(gang.warnings)
    if scheduler != OWN_SCHEDULER and (gang.levels or len(search.root.pending) > 1):
        warnings.append(_OTHER_SCHEDULER)
    if scheduler in (VOLCANO_SCHEDULER, KAI_SCHEDULER):
        warnings.append(_OWN_QUEUES)
    if scheduler == DEFAULT_SCHEDULER and gang.name.kind.endswith((".scheduling.k8s.io", ".scheduling.x-k8s.io")):
        warnings.append(_NEEDS_PLUGIN)
    for warning in warnings:
        search.snapshot.warn(warning, str(gang.name))
