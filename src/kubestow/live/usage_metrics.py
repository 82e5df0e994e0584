"""The figures of `kubestow usage`, as the live roles export them."""

from collections.abc import Iterable

from prometheus_client import Gauge

from kubestow.api.resources import MEMORY
from kubestow.engine.plan.cluster_usage import ClusterUsage
from kubestow.engine.plan.node_usage import NodeUsage, by_group, in_base_units, total_usage

INTERVAL_SECONDS = 60

_MEANINGS = {
    "allocatable": "What the nodes offer",
    "requested": "What pods have taken",
    "free": "What no pod has taken",
    "stranded": "What is free, and no pod like the cluster's own can get",
}
AMOUNTS = {
    part: Gauge(f"kubestow_usage_{part}", f"{meaning}, in cores, bytes or devices.", ["group", "resource"])
    for part, meaning in _MEANINGS.items()
}
COST = Gauge("kubestow_usage_hourly_cost", "Of the nodes that have a price.", ["group", "part"])
LARGEST_POD = Gauge("kubestow_usage_largest_pod", "The most that one pod could get now.", ["resource"])
LARGEST_GANG = Gauge("kubestow_usage_largest_gang_pods", "How many of the largest pod fit.", ["resource", "level"])


def show_nodes(nodes: Iterable[NodeUsage]) -> None:
    for gauge in AMOUNTS.values():
        gauge.clear()
    for group, members in by_group(nodes).items():
        for name, usage in total_usage(members).items():
            for part, amount in usage._asdict().items():
                AMOUNTS[part].labels(group or "", name).set(in_base_units(name, amount))


def show_cluster(usage: ClusterUsage) -> None:
    show_nodes(usage.nodes)
    for gauge in (COST, LARGEST_POD, LARGEST_GANG):
        gauge.clear()
    for group, members in by_group(usage.nodes).items():
        for part, amount in cost._asdict().items() if (cost := usage.cost(members)) else ():
            COST.labels(group or "", part).set(amount)
    largest = {pod.resource: pod.requests[pod.resource] for pod in usage.largest_pods}
    for name in total_usage(usage.nodes).keys() - {MEMORY}:
        LARGEST_POD.labels(name).set(in_base_units(name, largest.get(name, 0)))
    for gang in usage.largest_gangs:
        LARGEST_GANG.labels(gang.resource, gang.level or "").set(gang.pods)
