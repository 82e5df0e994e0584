"""Where Karpenter would not do as planned: it knows nothing of NUMA nodes, and it holds each pod to `minValues`."""

import json
from collections.abc import Iterator, Sequence
from itertools import compress

from kubestow.api.catalog import SPOT
from kubestow.api.node import INSTANCE_TYPE
from kubestow.api.pod import Pod
from kubestow.api.pod_traits import without_pod_affinity
from kubestow.api.text import some
from kubestow.engine.scaling.catalog.type_labels import capacity_type_of
from kubestow.engine.scaling.groups.launchables import Launchable, Launchables
from kubestow.engine.scaling.groups.node_groups import NodeGroupInfo, NodeGroups
from kubestow.engine.scaling.up.offerings import NodeCounts, Offering, add_nodes
from kubestow.engine.scaling.up.shortlist import Demand
from kubestow.engine.scheduling.handle import Handle

_KUBELET = "KubeletAdmission"


def warn_of_karpenter(pods: Sequence[Pod], node_groups: NodeGroups, handle: Handle) -> None:
    """Karpenter takes the first NodePool, by weight and name, with a type whose totals fit the pod."""
    groups = sorted(node_groups.groups.values(), key=lambda each: (-each.spec.priority, each.name))
    pools = [(each, own) for each in groups if (own := each.launchables) and own.options.by_karpenter]
    if not any(pool.options.min_values or any(each.machine.topology for each in pool.all) for _, pool in pools):
        return
    snapshot, cluster = handle.snapshot, node_groups.cluster
    left = list({handle.equivalence_key(pod): pod for pod in reversed(pods)}.values())[::-1]
    for group, pool in pools:
        if pool.closed or not left:
            continue
        masks = Demand(left, cluster).fitting(pool.all, pool.options.taints)
        fitting = {pod.key: list(compress(pool.all, mask)) for pod, mask in zip(left, masks, strict=True)}
        for pod in left:
            if found := fitting[pod.key]:
                for message in (
                    *_too_few(group, pool, found),
                    *_rejected(pod, group, pool, found, node_groups, handle),
                ):
                    snapshot.warn(message, cluster.workload_of(pod)[1])
        left = [pod for pod in left if not fitting[pod.key]]


def _too_few(group: NodeGroupInfo, pool: Launchables, fitting: Sequence[Launchable]) -> Iterator[str]:
    for key, least in pool.options.min_values.items():
        if len({each.labels.get(key) for each in fitting}) < least:
            yield (
                f"Karpenter launches nothing in the NodePool {group.name} unless {least} values of {key} fit a pod "
                "(minValues), and the catalogue has fewer for"
            )


def _rejected(
    pod: Pod,
    group: NodeGroupInfo,
    pool: Launchables,
    fitting: Sequence[Launchable],
    node_groups: NodeGroups,
    handle: Handle,
) -> Iterator[str]:
    def preference(each: Launchable) -> tuple[bool, float, int]:
        price = node_groups.price_in(group, each.labels)
        return capacity_type_of(each.labels) != SPOT, price.guide or 1e9, each.machine.kind.cpus

    snapshot = handle.snapshot
    if not (aligned := {each.machine.kind.name: each for each in reversed(fitting) if each.machine.topology}):
        return
    kinds = {Offering(group, pool.template(each), {}): name for name, each in aligned.items()}
    with snapshot.trial():
        rows = {snapshot.rows[name]: kinds[each] for name, each in add_nodes(NodeCounts(kinds.keys()), handle).items()}
        filtered = handle.filter(snapshot.pod_info(without_pod_affinity(pod)))
        causes = {
            rows[row]: check.filter.detail(row) or reason
            for reason, rejected, _, check in filtered.rejections
            if check and check.plugin == _KUBELET
            for row in rows.keys() & rejected.tolist()
        }
    if not causes:
        return
    names, first = sorted(causes), min(fitting, key=preference).machine.kind.name
    verb, shown = ("would", first) if first in causes else ("may", names[0])
    requirement = json.dumps({"key": INSTANCE_TYPE, "operator": "NotIn", "values": names})
    others = sorted({each.machine.kind.name for each in fitting} - causes.keys())
    outcome = f"That leaves {some(others)}" if others else "No other type of the NodePool fits"
    if unknown := [each for each in others if each not in aligned]:
        outcome += f", but the NUMA layout of {some(unknown)} is not known, so it may reject the pod too"
    yield (
        f"Karpenter {verb} launch {shown} in the NodePool {group.name}, whose kubelet rejects the pod "
        f"({causes[shown]}). To prevent it, add the requirement {requirement} to the NodePool or to the pod's node "
        f"affinity. {outcome}. This concerns"
    )
