"""The status that the disruption controller would give a new PodDisruptionBudget."""

import re

from kubestow.api import kinds
from kubestow.api.pod import Pod
from kubestow.api.policy import PodDisruptionBudget, PodDisruptionBudgetStatus
from kubestow.api.rollout import pods_in
from kubestow.manifests.apiserver.store import Store
from kubestow.manifests.apiserver.validation import InvalidObject
from kubestow.manifests.controllers.owners import Owner, Owners, SelectorIndex, owner_of

_SCALED = {
    each.name: each for each in (kinds.DEPLOYMENT, kinds.REPLICA_SET, kinds.STATEFUL_SET, kinds.REPLICATION_CONTROLLER)
}


def with_status(budget: PodDisruptionBudget, index: SelectorIndex, store: Store, owners: Owners) -> PodDisruptionBudget:
    spec = budget.spec
    if spec.min_available is not None and spec.max_unavailable is not None:
        raise InvalidObject("spec: set only one of minAvailable and maxUnavailable")
    pods = index.matching(budget.namespace, spec.selector) if spec.selector else []
    if spec.max_unavailable is not None:
        expected = _scale(pods, store, owners)
        needed = max(0, expected - _share(spec.max_unavailable, expected, "maxUnavailable"))
    elif spec.min_available is not None:
        expected = len(pods) if isinstance(spec.min_available, int) else _scale(pods, store, owners)
        needed = _share(spec.min_available, expected, "minAvailable")
    else:
        expected = needed = 0
    healthy = sum(pod.ready for pod in pods)
    return budget.replace(status=PodDisruptionBudgetStatus(max(0, healthy - needed) if expected else 0))


def _share(amount: int | str, total: int, field: str) -> int:
    if not (amount >= 0 if isinstance(amount, int) else re.fullmatch(r"(100|[0-9]{1,2})%", amount)):
        raise InvalidObject(f"spec.{field}: {amount!r} is neither a count nor a percentage")
    return pods_in(amount, total, up=True)


def _scale(pods: list[Pod], store: Store, owners: Owners) -> int:
    """The replicas that the pods' workloads want. For a workload that is not in the input, its pods are counted."""
    scales: dict[Owner, int] = {}
    for pod in pods:
        if not (owner := owner_of(pod.metadata)):
            continue
        if owner[0] in ("Job", "DaemonSet"):
            return 0  # these have no scale, so the controller gives up and allows nothing
        for kind, namespace, name in (owners.parent(owner) or owner, owner):
            if kind in _SCALED and (workload := store.all(_SCALED[kind]).get(f"{namespace}/{name}")):
                scales[kind, namespace, name] = workload.spec.replicas
                break
        else:
            scales[owner] = scales.get(owner, 0) + (not pod.terminating)
    return sum(scales.values())
