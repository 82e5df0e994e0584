"""What is admitted already: by Kueue's Workloads, else by the pods that run, and by the ClusterQueues' status."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace

from kubestow.api.kueue.objects import ClusterQueue, PodSetAssignment, ResourceFlavor, WorkloadAdmission
from kubestow.api.kueue.queued import QueuedPodSet, QueuedWorkload
from kubestow.api.node import Node
from kubestow.api.pod import Pod
from kubestow.api.resources import amount_of, amounts
from kubestow.engine.kueue.flavors import demand, mismatch
from kubestow.engine.kueue.queues import PodSetGrant, Queues, QuotaReservation
from kubestow.engine.kueue.quota import FlavorResource


def held_by(workload: QueuedWorkload, queues: Queues, nodes: Mapping[str, Node]) -> QuotaReservation | None:
    if workload.stored and (admission := workload.stored.status.admission):
        return QuotaReservation(admission.cluster_queue, list(_recorded(workload, admission, nodes)), workload)
    if workload.started and (queue := queues.cluster_queue_of(workload)):
        return QuotaReservation(
            queue.name, [_inferred(each, queue, queues, nodes) for each in workload.pod_sets], workload
        )
    return None


def excluded_resources(reservation: QuotaReservation, queues: Queues) -> set[str]:
    """Those that Kueue has admitted a Workload with, and given no flavor."""
    queue = queues.cluster_queues.get(reservation.queue)
    if not (queue and reservation.workload and reservation.workload.stored):
        return set()
    asked = {name for each in reservation.grants for name in demand([each.pod_set], queue) if name not in each.flavors}
    return asked.difference(*(each.covered_resources for each in queue.spec.resource_groups))


def held_by_others(queue: ClusterQueue, queues: Queues) -> QuotaReservation | None:
    """What its status counts beyond the workloads in the input."""
    counted = Counter[FlavorResource]()
    for flavor in queue.status.flavors_reservation or queue.status.flavors_usage:
        for each in flavor.resources:
            counted[FlavorResource(flavor.name, each.name)] = amount_of(each.name, each.total) if each.total else 0
    for reservation in queues.reservations[queue.name]:
        counted -= reservation.usage
    return QuotaReservation(queue.name, [PodSetGrant(QueuedPodSet("", Pod(), 0), {}, +counted)]) if +counted else None


def _recorded(
    workload: QueuedWorkload, admission: WorkloadAdmission, nodes: Mapping[str, Node]
) -> Iterator[PodSetGrant]:
    assert workload.stored
    reclaimable = {each.name: each.count for each in workload.stored.status.reclaimable_pods}
    written = {each.name: each for each in workload.stored.spec.pod_sets}
    own = {each.name: each for each in workload.pod_sets}
    if len(own) == len(admission.pod_set_assignments) == 1:
        own = {admission.pod_set_assignments[0].name: workload.pod_sets[0]}
    for each in admission.pod_set_assignments:
        spec = written.get(each.name)
        pod_set = own.get(each.name) or QueuedPodSet(each.name, Pod(spec=spec.template.spec) if spec else Pod(), 0)
        full = spec.count if spec else each.count or pod_set.count
        admitted = full if each.count is None else each.count
        count = max(0, min(admitted, full - reclaimable.get(each.name, 0)))
        totals = {name: total * count // max(1, admitted) for name, total in amounts(each.resource_usage).items()}
        usage = {
            FlavorResource(each.flavors[name], name): total for name, total in totals.items() if name in each.flavors
        }
        yield PodSetGrant(replace(pod_set, count=admitted), each.flavors, usage, _unfilled(each, pod_set, nodes))


def _unfilled(
    assignment: PodSetAssignment, pod_set: QueuedPodSet, nodes: Mapping[str, Node]
) -> list[tuple[dict[str, str], int]]:
    if not (topology := assignment.topology_assignment):
        return []
    hosts = [nodes[pod.spec.node_name] for pod in pod_set.pods if pod.spec.node_name in nodes]
    bound = Counter(tuple(node.labels.get(level) for level in topology.levels) for node in hosts)
    return [
        (dict(zip(topology.levels, each.values, strict=False)), each.count - bound[each.values])
        for each in topology
        if each.count > bound[each.values]
    ]


def _inferred(pod_set: QueuedPodSet, queue: ClusterQueue, queues: Queues, nodes: Mapping[str, Node]) -> PodSetGrant:
    """Of each resource group, the first flavor whose labels its node or its selector has."""
    node = next((nodes[pod.spec.node_name] for pod in pod_set.pods if pod.spec.node_name in nodes), None)
    labels, wanted = node.labels if node else pod_set.pod.spec.node_selector, demand([pod_set], queue)

    def doubt(name: str) -> tuple[bool, bool]:
        flavor = queues.flavors.get(name, ResourceFlavor())
        return not flavor.spec.node_labels.items() <= labels.items(), bool(mismatch(pod_set.pod.spec, flavor))

    flavors = {
        resource: min((each.name for each in group.flavors), key=doubt)
        for group in queue.spec.resource_groups
        for resource in group.covered_resources
        if resource in wanted and group.flavors
    }
    return PodSetGrant(
        pod_set, flavors, {FlavorResource(flavor, name): wanted[name] for name, flavor in flavors.items()}
    )
