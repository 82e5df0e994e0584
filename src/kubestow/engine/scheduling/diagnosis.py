"""For people: why a pod is unschedulable, in numbers, and the smallest changes that would let it fit."""

import contextlib
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from kubestow.engine.arrays import Integers, Mask
from kubestow.engine.framework.filter_result import FilterResult, Rejection
from kubestow.engine.framework.interface import PluginFailure
from kubestow.engine.framework.prepared import PreparedFilter

_SUGGESTIONS = 3


@dataclass(frozen=True)
class Obstacle:
    """One plugin's reason, with the rejected node that comes closest to passing."""

    reason: str
    nodes: int
    example: str
    detail: str | None


def obstacles(filtered: FilterResult) -> list[Obstacle]:
    """The last plugin to reject comes first, as its nodes passed all the others."""
    alike: defaultdict[tuple[PreparedFilter, str], list[Rejection]] = defaultdict(list)
    for each in reversed(filtered.rejections):
        if each.prepared:
            alike[each.prepared, "" if each.prepared.filter.lists_all_reasons else each.reason].append(each)
    found = []
    for (prepared, _), rejections in alike.items():
        rows = np.unique(np.concatenate([each.rows for each in rejections]))
        reason, row = ", ".join(sorted({each.reason for each in rejections})), prepared.filter.nearest(rows)
        found.append(Obstacle(reason, len(rows), filtered.snapshot.at(row).name, prepared.filter.detail(row)))
    return found


def advice(filtered: FilterResult) -> list[str]:
    """What would help, on the nodes where fewest plugins reject the pod."""
    snapshot = filtered.snapshot
    if filtered.general_reason or not filtered.filters or not snapshot.rows:
        return []
    rejecting = np.array([_rejected(prepared, snapshot.alive) for prepared in filtered.filters])
    rows = (snapshot.alive & rejecting.any(axis=0)).nonzero()[0]
    if not rows.size:
        return []
    patterns, pattern_of_row = np.unique(np.packbits(rejecting[:, rows], axis=0), axis=1, return_inverse=True)
    alike = [rows[pattern_of_row.ravel() == index] for index in range(patterns.shape[1])]
    # Among equals, those that only later plugins reject are the nodes that the pod was meant for.
    alike.sort(key=lambda each: (rejecting[:, each[0]].sum(), rejecting[:, each[0]].tolist()))
    fewest = rejecting[:, alike[0][0]].sum()
    suggestions = []
    for each in alike[:_SUGGESTIONS]:
        rejecting_filters = [
            prepared for prepared, rejected in zip(filtered.filters, rejecting, strict=True) if rejected[each[0]]
        ]
        if len(rejecting_filters) == fewest and (suggestion := _suggestion(filtered, rejecting_filters, each)):
            suggestions.append(suggestion)
            if rejecting_filters[0].filter.costly:  # such a node lacks only the right NUMA node or device
                break
    return suggestions


def _rejected(prepared: PreparedFilter, alive: Mask) -> Mask:
    with contextlib.suppress(PluginFailure):
        if (rejected := prepared.rejected(alive)) is not None:
            return rejected
    return np.zeros_like(alive)


def _suggestion(filtered: FilterResult, rejecting_filters: list[PreparedFilter], rows: Integers) -> str | None:
    row = rejecting_filters[-1].filter.nearest(rows)
    remedies = [remedy for prepared in rejecting_filters if (remedy := prepared.filter.remedy(row))]
    return (
        f"on {filtered.snapshot.at(row).name}: {'; and '.join(remedies)}"
        if len(remedies) == len(rejecting_filters)
        else None
    )
