"""The status that the disruption controller would give a new PodDisruptionBudget.

Mirrors `pkg/controller/disruption/disruption.go`.
"""

import re
from collections.abc import Mapping
from typing import Any

from kubestow.api import kinds
from kubestow.api.pod import Pod
from kubestow.api.policy import PodDisruptionBudget, PodDisruptionBudgetStatus
from kubestow.api.rollout import pods_in
from kubestow.manifests.apiserver.validation import InvalidObject
from kubestow.manifests.controllers.adapter import WorkloadAdapter
from kubestow.manifests.controllers.owners import Owner, Owners, SelectorIndex, owner_of

Adapters = Mapping[str, WorkloadAdapter[Any]]
"""By qualified kind."""


def with_status(
    budget: PodDisruptionBudget, index: SelectorIndex, owners: Owners, adapters: Adapters
) -> PodDisruptionBudget:
    spec = budget.spec
    if spec.min_available is not None and spec.max_unavailable is not None:
        raise InvalidObject("spec: set only one of minAvailable and maxUnavailable")
    pods = index.matching(budget.namespace, spec.selector) if spec.selector else []
    if spec.max_unavailable is not None:
        expected = _scale(pods, owners, adapters)
        needed = max(0, expected - _pod_count(spec.max_unavailable, expected, "maxUnavailable"))
    elif spec.min_available is not None:
        expected = len(pods) if isinstance(spec.min_available, int) else _scale(pods, owners, adapters)
        needed = _pod_count(spec.min_available, expected, "minAvailable")
    else:
        expected = needed = 0
    healthy = sum(pod.ready for pod in pods)
    status = PodDisruptionBudgetStatus(
        disruptions_allowed=max(0, healthy - needed) if expected else 0,
        current_healthy=healthy,
        desired_healthy=needed,
        observed_generation=budget.metadata.generation,
    )
    return budget.replace(status=status)


def _pod_count(amount: int | str, total: int, field: str) -> int:
    if not (amount >= 0 if isinstance(amount, int) else re.fullmatch(r"(100|[0-9]{1,2})%", amount)):
        raise InvalidObject(f"spec.{field}: {amount!r} is neither a count nor a percentage")
    return pods_in(amount, total, up=True)


def _scale(pods: list[Pod], owners: Owners, adapters: Adapters) -> int:
    """The replicas that the pods' workloads want. For a workload that is not in the input, its pods are counted."""
    scales: dict[Owner, int] = {}
    for pod in pods:
        if not (owner := owner_of(pod.metadata)):
            continue
        if owner[0] in adapters and not adapters[owner[0]].has_scale:
            return 0  # the disruption controller gives up and allows nothing
        parent = owners.parent(owner)
        for each in (parent, owner) if parent and parent[0] == kinds.DEPLOYMENT.name else (owner,):
            if workload := owners.workload(each):
                scales[each] = sum(pod_set.count for pod_set in adapters[each[0]].pod_sets(workload))
                break
        else:
            scales[owner] = scales.get(owner, 0) + (not pod.terminating)
    return sum(scales.values())
