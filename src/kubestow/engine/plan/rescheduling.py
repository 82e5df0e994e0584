"""Placing the running pods anew, and the difference that this makes."""

import contextlib
import dataclasses
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kubestow.api.cluster import Cluster
from kubestow.api.ignored import Ignored
from kubestow.api.pod import Pod, PodStatus
from kubestow.api.pod_traits import needs_rescheduling
from kubestow.api.resources import MEMORY, PODS
from kubestow.api.text import some
from kubestow.api.topology import NodeResourceTopology
from kubestow.engine.numa import Certainty, admit, explain_rejection, read_topology, replay_topology
from kubestow.engine.plan.kubelet_settings import parse_kubelet_settings, with_kubelet_settings, without_pods
from kubestow.engine.plan.node_usage import NodeUsage, ResourceUsage, total_usage
from kubestow.engine.plan.plan import Plan
from kubestow.engine.scaling.groups.node_groups import NodeGroups
from kubestow.engine.scheduling.placer import queue_order
from kubestow.engine.snapshot import claims
from kubestow.engine.snapshot.pod_resources import pod_resource


class Readmission(NamedTuple):
    """A running pod that its own node's kubelet would reject if the node's pods were made anew, oldest first."""

    pod: Pod
    reason: str
    detail: str
    certainty: Certainty


class Footprint(NamedTuple):
    """The cluster once a plan has been carried out."""

    resources: dict[str, ResourceUsage]
    nodes_in_use: int
    unschedulable: int


@dataclass(frozen=True)
class Difference:
    origins: dict[str, str]
    """By key, the node of each pod that is placed anew."""
    moved: int
    rejected: list[Readmission]
    before: Footprint
    after: Footprint


def changed_cluster(
    node_groups: NodeGroups, kubelet: Sequence[str], selector: str | None, *, reschedule: bool
) -> tuple[Cluster, list[Readmission]]:
    cluster, settings = node_groups.cluster, parse_kubelet_settings(kubelet)
    cluster = dataclasses.replace(cluster, warnings=list(cluster.warnings), ignored=list(cluster.ignored))
    assumed, names = node_groups.assumed_topologies(cluster), set[str]()
    if settings:
        cluster, names = with_kubelet_settings(cluster, node_groups, settings, selector)
    rejected = list(_readmissions(cluster, names, {name: each for name, each in assumed.items() if name not in names}))
    if reschedule:
        return _with_running_pods_pending(cluster), rejected
    if keys := [each.pod.key for each in rejected if each.pod.spec.node_name in names]:
        reason = "running, though their kubelets' new settings would not admit them; see --reschedule"
        cluster.ignored.append(Ignored("v1", "Pod", len(keys), True, reason, blocking=True))
        cluster.warnings.append(f"these pods are {reason}: {some(keys)}")
    return cluster, rejected


def _with_running_pods_pending(cluster: Cluster) -> Cluster:
    """They keep their age, their volumes and their share of quotas, and give up their nodes and devices.

    DaemonSet and static pods stay, and so do those that a rollout is about to replace.
    """
    superseded = {pod.key for rollout in cluster.rollouts for pod in rollout.old}
    pods = [
        pod
        for key, pod in cluster.bound.items()
        if needs_rescheduling(pod) and key not in superseded and key not in cluster.pending
    ]
    freed = dataclasses.replace(cluster, claims=dict(cluster.claims))
    for pod in pods:
        for reference in pod.spec.resource_claims:
            with contextlib.suppress(claims.MissingClaim):
                if (claim := claims.claim_for(pod, reference, freed)) and claim.key in freed.claims:
                    freed.claims[claim.key] = claims.released(claim, pod)
        if made := claims.extended_resource_claim_of(pod, freed):
            del freed.claims[made.key]
    pending = {pod.key: _unbound(pod) for pod in pods}
    return dataclasses.replace(
        freed,
        bound={key: pod for key, pod in cluster.bound.items() if key not in pending},
        pending=pending | cluster.pending,
        topologies={name: without_pods(each) for name, each in cluster.topologies.items()},
        applied=None,
    )


def _unbound(pod: Pod) -> Pod:
    """A UID shows that a quota has counted the pod."""
    metadata = pod.metadata if pod.metadata.uid else pod.metadata.replace(uid=pod.key)
    status = PodStatus(resource_claim_statuses=pod.status.resource_claim_statuses)
    return Pod(metadata, pod.spec.replace(node_name=""), status)


def _readmissions(
    cluster: Cluster, changed: Collection[str], assumed: Mapping[str, NodeResourceTopology]
) -> Iterator[Readmission]:
    """On the nodes whose kubelets have changed, and on those whose topology is only their group's."""
    by_node = defaultdict(list)
    for pod in cluster.bound.values():
        if (pod.spec.node_name in changed or pod.spec.node_name in assumed) and not pod.terminating:
            by_node[pod.spec.node_name].append(pod)
    for name, pods in sorted(by_node.items()):
        node, state = cluster.nodes[name], None
        if name in assumed:
            state = replay_topology(assumed[name], node, []).state
        elif name in cluster.topologies:
            state = read_topology(without_pods(cluster.topologies[name]), node, []).state
        places = most = node.allocatable[PODS].value if PODS in node.allocatable else len(pods)
        for pod in sorted(queue_order(pods), key=needs_rescheduling):
            if places < 1:
                yield Readmission(pod, "OutOfpods", f"maxPods is {most}", Certainty.EXACT)
                continue
            if state and (pod_request := pod_resource(pod).pod_request):
                if not (admission := admit(state, pod_request)).admitted:
                    detail = explain_rejection(state, pod_request).detail
                    yield Readmission(pod, str(admission.reason), detail, admission.certainty)
                    continue
                state = admission.state
            places -= 1


def difference(cluster: Cluster, today: Plan, changed: Plan, rejected: list[Readmission]) -> Difference:
    """Both plans need their `nodes`. `cluster` is today's."""
    running = [each for each in changed.placements if each.pod.key in cluster.bound and each.pod.metadata.uid]
    origins = {each.pod.key: cluster.bound[each.pod.key].spec.node_name for each in running}
    moved = sum(each.node not in (None, origins[each.pod.key]) for each in running)
    return Difference(origins, moved, rejected, _footprint(today), _footprint(changed))


def _footprint(plan: Plan) -> Footprint:
    nodes = [
        NodeUsage(
            node.info.name,
            None,
            {
                name: ResourceUsage(
                    sum(each), each.used + each.planned, sum(each) - each.used - each.planned, each.stranded
                )
                for name, each in node.totals.items()
            },
            {},
            idle=not any(needs_rescheduling(pod.pod) for pod in node.info.pods),
        )
        for node in plan.nodes or ()
    ]
    resources = {name: each for name, each in total_usage(nodes).items() if name != MEMORY}
    return Footprint(resources, sum(not node.idle for node in nodes), sum(not each.node for each in plan.placements))
