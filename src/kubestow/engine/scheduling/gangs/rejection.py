"""For people: why a gang cannot start, or why some of its pods are left over, in numbers."""

from dataclasses import dataclass, field

import numpy as np

from kubestow.api.text import counted
from kubestow.engine.arrays import Mask
from kubestow.engine.numa import Certainty
from kubestow.engine.plugins.kubelet_admission import rejection_certainty
from kubestow.engine.scheduling.diagnosis import Obstacle, advice, obstacles
from kubestow.engine.scheduling.gangs.groups import Group
from kubestow.engine.scheduling.gangs.search import GangSearch

_DOMAINS_SHOWN = 3
CUT_SHORT = "the search was cut short, so a placement may exist"


@dataclass
class GangRejection:
    message: str
    certainty: Certainty = Certainty.EXACT
    obstacles: list[Obstacle] = field(default_factory=list)
    advice: list[str] = field(default_factory=list)
    may_pass_later: bool = False


def rejection(search: GangSearch, *, diagnose: bool = True) -> GangRejection:
    """For the pods that the search has left. Ask before the snapshot changes."""
    root, name = search.root, search.gang.name
    if reason := search.waits_for or search.lacking_resources:
        return GangRejection(f"the gang {name} cannot start: {reason}")
    with search.snapshot.trial():
        search.clear_nominations()
        if root.is_started:
            found = _on_next_pod(search, root, root.within(search.nodes), diagnose)
            where = (
                f" in {root.required.noun} {root.required.name(root.domain)}" if root.required and root.domain else ""
            )
            found.message = f"the gang {name} has its minimum, and no room for more{where}. {found.message}".strip()
            return found
        found = _shortfall(search, _culprit(search, root), diagnose)
    if search.cut_short:
        found.message, found.certainty = f"{CUT_SHORT}; it {found.message}", Certainty.UNCERTAIN
    found.message = f"the gang {name} cannot start: {found.message}"
    return found


def _culprit(search: GangSearch, group: Group) -> Group:
    """A needed subgroup that would not fit even alone, else the group itself."""
    for each in group.subgroups if group.min_subgroups == len(group.subgroups) else ():
        count = each.pending.total() if group.lacking() == group.pending.total() else each.lacking()
        if count and not each.may_hold(count, each.within(search.nodes), each.required, search.snapshot).any():
            each.min_count = len(each.rows) + count
            return _culprit(search, each)
    return group


def _shortfall(search: GangSearch, group: Group, diagnose: bool) -> GangRejection:
    nodes, level, needed = group.within(search.nodes), group.required, group.lacking()
    shape = group.main_shape(nodes)
    room = group.room(shape, nodes, level)
    by_node = len(+group.pending) == 1 and shape.by_totals.max(initial=0) == 1
    wanted = counted(needed, "node") if by_node else f"room for {counted(needed, 'pod')}"
    text = f"{f'its subgroup {group.title} ' if group.title else ''}needs {wanted}"
    if level:
        text += f" in {level.noun} {level.name(group.domain)}" if group.domain else f" in one {level.noun}"
    if group.rows:
        text += f", beside {counted(len(group.rows), 'running member')}"
    text += "".join(f", in slices of {size:,} on one {inner.noun}" for inner, size in group.slices)
    if level and not nodes.any():
        return GangRejection(f"{text}, and no node is known to be in one ({level.key})")

    totals = level.sums(shape.by_totals * nodes) if level else np.array([shape.by_totals[nodes].sum()])
    codes = np.unique(level.codes[nodes]) if level else np.array([0])
    codes = codes[np.lexsort((-totals[codes], -room[codes]))]
    counts, found = {}, GangRejection("")
    for code in codes[:_DOMAINS_SHOWN].tolist():
        domain = nodes & (level.codes == code) if level else nodes
        with search.snapshot.trial():
            before = len(group.rows)
            search.greedy(whole=False, by_score=False).extend(group, domain, needed)
            counts[code] = len(group.rows) - before
            here = _on_next_pod(search, group, domain, diagnose and len(counts) == 1)
        if len(counts) == 1:
            found = here
        elif here.certainty is Certainty.UNCERTAIN and totals[code] >= needed:
            found.certainty = here.certainty
    has = "has" if by_node else "has room for"
    names = {code: level.name(code) if level else "the cluster" for code in counts}
    text += "; " + ", ".join(
        f"{names[code]} {has} {counts[code]:,}" for code in sorted(counts, key=lambda each: -counts[each])
    )
    if len(codes) > len(counts):
        text += f", and none of {len(codes) - len(counts):,} others has enough"
    admitted = level.sums(shape.room() * nodes) if level else np.array([shape.room_in(nodes)])
    if (misleading := ((totals >= group.pending[shape]) & (admitted < group.pending[shape])).nonzero()[0]).size:
        where = level.name(misleading.item(0)) if level else "the cluster"
        text += f". By node totals {where} would hold it, but the kubelets there admit only {admitted[misleading[0]]:,}"
    if level and not group.domain and group.may_hold(needed, search.nodes, None, search.snapshot)[0]:
        found.advice.insert(0, f"make the {level.noun} preferred instead of required")
    found.message = f"{text}." if level or not found.message else f"{text}. For the next pod, {found.message}"
    return found


def _on_next_pod(search: GangSearch, group: Group, nodes: Mask, diagnose: bool) -> GangRejection:
    """What the filters say of a pod that is left. The message is empty if only the topology stops it."""
    for batch in (batch for each in group.walk() for batch in each.batches if batch.left):
        filtered = search.attempt.cycle.filter(batch.pods[batch.placed], nodes)
        if not filtered.feasible.any():
            found = GangRejection(filtered.message, rejection_certainty(filtered))
            if diagnose:
                found.obstacles, found.advice = obstacles(filtered), [] if group.required else advice(filtered)
            return found
        if batch.groups[-1].follows:
            break
    return GangRejection("")
