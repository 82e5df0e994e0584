"""Why no node group helps a pod."""

from collections.abc import Sequence

from kubestow.api.pod import Pod
from kubestow.api.pod_traits import likeness_of
from kubestow.engine.framework.filter_result import Verdict
from kubestow.engine.scaling.groups.limits import Draw, exceeded
from kubestow.engine.scaling.groups.node_groups import Fleet
from kubestow.engine.scaling.up.offerings import Offer, Order, deliver
from kubestow.engine.scheduling.handle import Handle

_MOST_GROUPS_IN_DETAIL = 20


def reasons_by_group(
    pods: Sequence[Pod], fleet: Fleet, offers: Sequence[Offer], headroom: Draw, handle: Handle
) -> dict[str, dict[str, list[str]]]:
    """By pod key and group, as one more node of that group would answer."""
    if not pods:
        return {}
    snapshot = handle.snapshot
    answers: dict[bytes, dict[str, list[str]]] = {}
    found = {}
    with snapshot.trial():
        samples = {snapshot.rows[name]: offer for name, offer in deliver(Order(offers), handle).items()}
        for pod in pods:
            if (likeness := likeness_of(pod)) not in answers:
                answers[likeness] = _reasons(handle.filter(snapshot.pod_info(pod)), samples, fleet, headroom)
            found[pod.key] = answers[likeness]
    return found


def _reasons(verdict: Verdict, samples: dict[int, Offer], fleet: Fleet, headroom: Draw) -> dict[str, list[str]]:
    reasons: dict[str, list[str]] = {name: [] for name in fleet.groups}
    detailed = len(reasons) <= _MOST_GROUPS_IN_DETAIL
    for reason, rows, _, check in verdict.rejections:
        for row in samples.keys() & rows.tolist():
            detail = check.filter.detail(row) if check and detailed else None
            remedy = check.filter.remedy(row) if check and detail else None
            reasons[samples[row].group.name].append(f"{detail}. To fit: {remedy}" if remedy else detail or reason)
    for row, offer in samples.items():
        if verdict.feasible[row]:
            limit = exceeded(offer.draw, headroom)
            why = (
                f"it would take the {limit} above the maximum"
                if limit
                else "the scheduler would not leave the pod room on a new node"
            )
            reasons[offer.group.name].insert(0, why)
    reasons |= {name: [why] for name, why in fleet.options.closed.items()}
    return {name: list(dict.fromkeys(each)) or ["the group has no template"] for name, each in reasons.items()}
