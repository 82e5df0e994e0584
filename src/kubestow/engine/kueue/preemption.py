"""Whom Kueue may preempt for a workload. Which of them it would choose is not modelled."""

from collections.abc import Iterator
from contextlib import contextmanager

from kubestow.api.kueue.objects import ClusterQueue
from kubestow.api.kueue.queued import QueuedWorkload
from kubestow.engine.kueue.queues import Queues, QuotaReservation


def candidates(workload: QueuedWorkload, queue: ClusterQueue, queues: Queues) -> list[QuotaReservation]:
    """Those of its own ClusterQueue, and of the cohort's that borrow, as far as its policies allow."""
    policy, flavors = queue.spec.preemption, set(queue.flavor_names)
    found = [
        each
        for each in queues.reservations[queue.name]
        if _allows(policy.within_cluster_queue, workload, each.workload)
    ]
    for name, quota in queues.quotas.items() if policy.reclaim_within_cohort != "Never" else ():
        if name != queue.name and quota.root is queues.quotas[queue.name].root:
            borrowed = {of for of, used in quota.used.items() if used > quota.quota(of)}
            found += [
                each
                for each in queues.reservations[name]
                if not borrowed.isdisjoint(each.usage)
                and _allows(policy.reclaim_within_cohort, workload, each.workload)
            ]
    return [each for each in found if any(of.flavor in flavors for of in each.usage)]


def _allows(policy: str, preemptor: QueuedWorkload, other: QueuedWorkload | None) -> bool:
    if policy in ("Never", "Any") or not other:
        return policy != "Never"
    if policy == "LowerOrNewerEqualPriority" and other.priority == preemptor.priority and preemptor.created:
        return not other.created or other.created > preemptor.created
    return other.priority < preemptor.priority


@contextmanager
def without(reservations: list[QuotaReservation], queues: Queues) -> Iterator[None]:
    """Their quota and their nodes are free meanwhile."""

    def count(sign: int) -> None:
        for each in reservations:
            queues.count(each, sign)
            for pod in each.workload.pods if each.workload else ():
                queues.free.take_for(pod, pod.spec.node_name, sign)

    count(-1)
    try:
        yield
    finally:
        count(1)
