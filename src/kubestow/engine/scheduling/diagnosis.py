"""For people: why a pod has no place, in numbers, and the smallest changes that would give it one."""

import contextlib
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from kubestow.engine.arrays import Integers, Mask
from kubestow.engine.framework.cache import Check
from kubestow.engine.framework.filter_result import Rejection, Verdict
from kubestow.engine.framework.interface import PluginFailure

_SUGGESTIONS = 3


@dataclass(frozen=True)
class Obstacle:
    """A plugin's objection, with the node that it keeps out most narrowly."""

    reason: str
    nodes: int
    example: str
    detail: str | None


def obstacles(verdict: Verdict) -> list[Obstacle]:
    """The last plugin to refuse comes first, as its nodes passed all the others."""
    alike: defaultdict[tuple[Check, str], list[Rejection]] = defaultdict(list)
    for each in reversed(verdict.rejections):
        if each.check:
            alike[each.check, "" if each.check.filter.lists_all_reasons else each.reason].append(each)
    found = []
    for (check, _), rejections in alike.items():
        rows = np.unique(np.concatenate([each.rows for each in rejections]))
        reason, row = ", ".join(sorted({each.reason for each in rejections})), check.filter.nearest(rows)
        found.append(Obstacle(reason, len(rows), verdict.snapshot.at(row).name, check.filter.detail(row)))
    return found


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
            if objecting[0].filter.costly:  # such a node lacks only the right NUMA node or device
                break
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
