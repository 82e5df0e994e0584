"""Why a pod does not fit where Kueue has sent it. Kueue looks only at node totals, taints and selectors."""

from collections import defaultdict

import numpy as np

from kubestow.api.text import some
from kubestow.engine.framework.filter_result import FilterResult
from kubestow.engine.plugins.kubelet_admission import KubeletAdmission


def assigned_domain_message(filtered: FilterResult) -> str | None:
    """None if the pod is assigned to no domain."""
    snapshot = filtered.snapshot
    if filtered.general_reason or not (domain := snapshot.cluster.assigned_domains.get(filtered.pod.key)):
        return None
    inside = [row for row, each in enumerate(snapshot.infos) if each and domain.items() <= each.node.labels.items()]
    nodes, reasons = defaultdict[bool, set[str]](set), set()
    for each in filtered.rejections:
        if rows := np.intersect1d(each.rows, inside).tolist():
            by_kubelet = bool(each.prepared and each.prepared.plugin == KubeletAdmission.name)
            nodes[by_kubelet].update(snapshot.at(row).name for row in rows)
            reasons.add(each.reason)
    if not nodes:
        return f"Kueue has assigned it to {', '.join(domain.values())}, where there is no node"
    if True in nodes:
        refusal = f"the kubelet of {some(sorted(nodes[True]))} will reject it"
    else:
        refusal = f"the scheduler will not bind it to {some(sorted(nodes[False]))}"
    return f"Kueue will admit this, and {refusal}: {', '.join(sorted(reasons))}"
