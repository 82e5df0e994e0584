"""For people: why a pod is unschedulable, in numbers, and the smallest changes that would let it fit."""

import contextlib
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from kubestow.engine.arrays import Integers, Mask, patterns_of
from kubestow.engine.framework.filter_result import FilterResult, Rejection
from kubestow.engine.framework.interface import Filter, PluginFailure
from kubestow.engine.framework.prepared import PreparedFilter

_SUGGESTIONS = 3
_AND = "; and "
_MOST_DETAILS = 4
_MOST_VARIANTS = 50


@dataclass(frozen=True)
class Obstacle:
    """The reasons that some nodes all have, with the one of them that comes closest to passing."""

    reason: str
    nodes: int
    example: str
    detail: str | None
    shared: bool = False
    """Whether the detail is true of all these nodes, and not only of the example."""


def obstacles(filtered: FilterResult) -> list[Obstacle]:
    """The last plugin to reject comes first, as its nodes passed all the others."""
    alike: defaultdict[tuple[PreparedFilter, str], list[Rejection]] = defaultdict(list)
    for each in reversed(filtered.rejections):
        if each.prepared:
            alike[each.prepared, "" if each.prepared.filter.lists_all_reasons else each.reason].append(each)
    found = []
    for (prepared, _), rejections in alike.items():
        rows = np.unique(np.concatenate([each.rows for each in rejections]))
        has_reason = np.array([np.isin(rows, each.rows) for each in rejections])
        groups = _grouped(np.arange(len(rows)), patterns_of(has_reason))
        for group in sorted(
            groups, key=lambda each: (prepared.filter.unsuitable(rows[each]).all(), has_reason[:, each[0]].sum())
        ):
            reasons = {each.reason for each, has in zip(rejections, has_reason[:, group[0]], strict=True) if has}
            found += _obstacles_of(filtered, prepared.filter, ", ".join(sorted(reasons)), rows[group])
    return found


def _obstacles_of(filtered: FilterResult, filter: Filter, reason: str, rows: Integers) -> list[Obstacle]:
    """For nodes that have the same reasons: one for each detail that some of them share, and one for the rest."""

    def obstacle(rows: Integers, *, shared: bool) -> Obstacle:
        row = filter.nearest(rows)
        return Obstacle(reason, len(rows), filtered.snapshot.at(row).name, filter.detail(row), shared)

    if (codes := filter.detail_codes(rows)) is None:
        return [obstacle(rows, shared=False)]
    by_detail: defaultdict[str | None, list[Integers]] = defaultdict(list)
    rest: list[Integers] = []
    for index, group in enumerate(sorted(_grouped(rows, codes), key=len, reverse=True)):
        detail = filter.detail(int(group[0])) if index < _MOST_VARIANTS else None
        has_line = detail and (detail in by_detail or len(by_detail) < _MOST_DETAILS)
        (by_detail[detail] if has_line else rest).append(group)
    found = [obstacle(np.sort(np.concatenate(groups)), shared=True) for groups in by_detail.values()]
    return [*found, obstacle(np.concatenate(rest), shared=False)] if rest else found


def _grouped(rows: Integers, codes: Integers) -> list[Integers]:
    order = np.argsort(codes, kind="stable")
    return np.split(rows[order], np.flatnonzero(np.diff(codes[order])) + 1)


def advice(filtered: FilterResult) -> list[str]:
    """What would help, on the nodes where fewest plugins reject the pod."""
    snapshot = filtered.snapshot
    if filtered.general_reason or not filtered.filters or not snapshot.rows:
        return []
    rejecting = np.array([_rejected(prepared, snapshot.alive) for prepared in filtered.filters])
    rows = (snapshot.alive & rejecting.any(axis=0)).nonzero()[0]
    if not rows.size:
        return []
    # A pod that wants a GPU is not helped by advice about nodes that have none.
    unsuitable = np.any([prepared.filter.unsuitable(rows) for prepared in filtered.filters], axis=0)
    if not unsuitable.all():
        rows = rows[~unsuitable]
    alike = _grouped(rows, patterns_of(rejecting[:, rows]))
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
    if len(remedies) < len(rejecting_filters):
        return None
    steps = dict.fromkeys(step for remedy in remedies for step in remedy.split(_AND))
    return f"on {filtered.snapshot.at(row).name}: {_AND.join(steps)}"
