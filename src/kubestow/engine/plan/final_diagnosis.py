"""Keeps the numbers in a pod's reasons true of the nodes as the plan leaves them."""

from dataclasses import replace

from kubestow.engine.scheduling.handle import Handle
from kubestow.engine.scheduling.placer import FitError, Placement, fit_error


def diagnose_again(placements: list[Placement], handle: Handle) -> None:
    """Only where the reasons quote a node that a later pod has changed. A gang's reasons are about whole domains."""
    changed: set[str] = set()
    final: dict[bytes, FitError] = {}
    for each in reversed(placements):
        if each.node:
            changed.add(each.node)
        elif (failure := each.failure) and not each.gang and any(it.example in changed for it in failure.obstacles):
            if (key := handle.equivalence_key(each.pod)) not in final:
                final[key] = fit_error(handle.filter(handle.snapshot.pod_info(each.pod)))
            if final[key].obstacles and final[key].obstacles != failure.obstacles:
                later = final[key]
                each.failure = replace(failure, obstacles=later.obstacles, advice=later.advice, diagnosed_later=True)
