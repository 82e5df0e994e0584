"""For people: why a pod has no place, in numbers, and the smallest changes that would give it one."""

import contextlib
from dataclasses import dataclass

import numpy as np

from kubestow.engine.arrays import Integers, Mask
from kubestow.engine.framework.checks import Check
from kubestow.engine.framework.interface import PluginFailure
from kubestow.engine.framework.verdict import Verdict

_SUGGESTIONS = 3


@dataclass(frozen=True)
class Obstacle:
    """One reason, with the node that it keeps out most narrowly."""

    reason: str
    nodes: int
    example: str
    detail: str | None


def obstacles(verdict: Verdict) -> list[Obstacle]:
    """The last plugin to refuse comes first, as its nodes passed all the others."""
    found: dict[str, Obstacle] = {}
    for reason, rows, _, check in reversed(verdict.rejections):
        if check:
            row = check.filter.nearest(rows)
            count = len(rows) + (found[reason].nodes if reason in found else 0)
            found[reason] = Obstacle(reason, count, verdict.snapshot.at(row).name, check.filter.detail(row))
    return list(found.values())


def advice(verdict: Verdict) -> list[str]:
    """What would help, on the nodes where fewest plugins object."""
    snapshot = verdict.snapshot
    if verdict.general_reason or not verdict.checks or not snapshot.rows:
        return []
    refusing = np.array([_refused(check, snapshot.alive) for check in verdict.checks])
    rows = (snapshot.alive & refusing.any(axis=0)).nonzero()[0]
    if not rows.size:
        return []
    patterns, pattern_of_row = np.unique(np.packbits(refusing[:, rows], axis=0), axis=1, return_inverse=True)
    alike = [rows[pattern_of_row.ravel() == index] for index in range(patterns.shape[1])]
    # Among equals, those that only later plugins refuse are the nodes that the pod was meant for.
    alike.sort(key=lambda each: (refusing[:, each[0]].sum(), refusing[:, each[0]].tolist()))
    fewest = refusing[:, alike[0][0]].sum()
    suggestions = []
    for each in alike[:_SUGGESTIONS]:
        objecting = [check for check, refused in zip(verdict.checks, refusing, strict=True) if refused[each[0]]]
        if len(objecting) == fewest and (suggestion := _suggestion(verdict, objecting, each)):
            suggestions.append(suggestion)
    return suggestions


def _refused(check: Check, alive: Mask) -> Mask:
    with contextlib.suppress(PluginFailure):
        if (refused := check.refused(alive)) is not None:
            return refused
    return np.zeros_like(alive)


def _suggestion(verdict: Verdict, objecting: list[Check], rows: Integers) -> str | None:
    row = objecting[-1].filter.nearest(rows)
    remedies = [remedy for check in objecting if (remedy := check.filter.remedy(row))]
    return f"on {verdict.snapshot.at(row).name}: {'; and '.join(remedies)}" if len(remedies) == len(objecting) else None
