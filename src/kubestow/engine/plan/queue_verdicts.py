"""Kueue's verdicts, as a part of a plan."""

from kubestow.api.gang import GangName
from kubestow.api.gangs.membership import gang_name
from kubestow.engine.kueue.admission import QueueVerdict
from kubestow.engine.numa import Certainty
from kubestow.engine.plan.plan import Plan
from kubestow.engine.plan.queueing import Queueing
from kubestow.engine.plan.workloads import WorkloadResult
from kubestow.engine.scheduling.placer import Placement


def add_to_plan(plan: Plan, queueing: Queueing) -> None:
    """`plan` is that of `queueing.cluster`."""
    cluster, results = queueing.cluster, {(each.kind, each.key): each for each in plan.workloads}
    listed = {each.pod.key for result in plan.workloads for each in result.placements}
    for pod in queueing.held:
        if failure := queueing.refusal(pod):
            plan.placements.append(
                Placement(pod, None, failure.certainty, failure=failure, gang=gang_name(pod, cluster))
            )
    for each in plan.placements:
        if not (verdict := queueing.verdicts.get(each.pod.key)):
            continue
        if verdict.doubts and each.certainty is Certainty.EXACT:
            each.certainty = Certainty.UNCERTAIN
        if each.pod.key not in listed:
            name = (
                each.gang
                if each.gang and not each.pod.metadata.controller
                else GangName(*cluster.workload_of(each.pod))
            )
            result = results.setdefault(name, WorkloadResult(*name, []))
            result.placements.append(each)
            result.gang, result.message = result.gang or bool(each.gang), result.message or each.message
    plan.workloads = list(results.values())
    for result in plan.workloads:
        verdicts = dict.fromkeys(queueing.verdicts.get(each.pod.key) for each in result.placements)
        if own := list(filter(None, verdicts)):
            _add_to_workload(result, own, queueing)


def _add_to_workload(result: WorkloadResult, verdicts: list[QueueVerdict], queueing: Queueing) -> None:
    """Of a workload that is admitted in parts, the flavors are those of the first."""
    result.queue = verdicts[0].workload.queue
    if all(each.admitted is not None for each in verdicts):
        result.admitted = all(each.admitted for each in verdicts)
    result.flavors = next(filter(None, (each.flavors for each in verdicts)), {})
    if result.message:  # the domains of the pods that have no node are known too
        for verdict in verdicts:
            for level, value in queueing.domains_of(verdict):
                result.domains[level] = sorted({value, *result.domains.get(level, ())})
