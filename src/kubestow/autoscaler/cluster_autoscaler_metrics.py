"""Cluster Autoscaler's metrics under its names and labels, for the dashboards and alerts that people have.

They are those of its metrics/metrics.go that mean something here. A group goes by its provider's ID.
"""

from collections import Counter as Tally
from collections.abc import Collection, Iterable, Sequence

from prometheus_client import Counter, Gauge, Histogram

from kubestow.api.gpus import gpu_type, is_gpu
from kubestow.api.node import Node
from kubestow.api.node_group import NodeTemplate
from kubestow.api.resources import CPU, MEMORY
from kubestow.autoscaler.groups.group_state import GroupState
from kubestow.engine.scaling.down.scale_down import ScaleDownCandidate
from kubestow.engine.scaling.groups.node_groups import NodeGroups
from kubestow.engine.scaling.groups.node_readiness import is_leaving
from kubestow.engine.scaling.options import Range, ScalingOptions

_PREFIX = "cluster_autoscaler_"
_GPU, _GROUP = ["gpu_resource_name", "gpu_name", "dra_drivers"], ["node_group"]


def _gauge(name: str, meaning: str, labels: Sequence[str] = ()) -> Gauge:
    return Gauge(_PREFIX + name, meaning, labels)


SAFE = _gauge("cluster_safe_to_autoscale", "0 while the autoscaler is halted.")
LAST_ACTIVITY = _gauge("last_activity", "When a part of the loop last ran.", ["activity"])
UNSCHEDULABLE_PODS = _gauge("unschedulable_pods_count", "Pods that the scheduler has given up on.", ["type"])
DURATION = Histogram(f"{_PREFIX}function_duration_seconds", "The length of a pass.", ["function"])
ERRORS = Counter(f"{_PREFIX}errors", "Passes that failed.", ["type"])
EVICTED_PODS = Counter(f"{_PREFIX}evicted_pods", "Evictions.", ["eviction_result"])

_SCALED_UP = Counter(f"{_PREFIX}scaled_up_nodes", "Nodes that were asked for.", _GPU)
_SCALED_UP_GPU = Counter(f"{_PREFIX}scaled_up_gpu_nodes", "GPU nodes that were asked for.", _GPU[:2])
_FAILED_SCALE_UPS = Counter(f"{_PREFIX}failed_scale_ups", "Scale-ups that failed.", ["reason", *_GPU])
_SCALED_DOWN = Counter(f"{_PREFIX}scaled_down_nodes", "Nodes that were removed.", ["reason", *_GPU])
_SCALED_DOWN_GPU = Counter(f"{_PREFIX}scaled_down_gpu_nodes", "GPU nodes that were removed.", ["reason", *_GPU[:2]])
# A Counter would add _total to the name.
UNREGISTERED_REMOVED = _gauge("old_unregistered_nodes_removed_count", "Machines deleted that never registered.")

_NODES = _gauge("nodes_count", "Nodes, and machines without one.", ["state"])
_NODE_GROUPS = _gauge("node_groups_count", "Groups that have opted in.", ["node_group_type"])
_MAX_NODES = _gauge("max_nodes_count", "The most nodes that the limits allow.")
_CORES = _gauge("cluster_cpu_current_cores", "The cores of the nodes that are not being deleted.")
_MEMORY = _gauge("cluster_memory_current_bytes", "The memory of the nodes that are not being deleted.")
_CORE_LIMITS = _gauge("cpu_limits_cores", "The limits of --cores-total.", ["direction"])
_MEMORY_LIMITS = _gauge("memory_limits_bytes", "The limits of --memory-total.", ["direction"])
_UNNEEDED = _gauge("unneeded_nodes_count", "Nodes that could be removed.")
_UNREMOVABLE = _gauge("unremovable_nodes_count", "Nodes that must stay.", ["reason"])
_COOLDOWN = _gauge("scale_down_in_cooldown", "1 while scale-down is paused.")
_PENDING_DELETIONS = _gauge("pending_node_deletions", "Nodes whose machines are being deleted.")
_MIN = _gauge("node_group_min_count", "A group's minimum size.", _GROUP)
_MAX = _gauge("node_group_max_count", "A group's maximum size.", _GROUP)
_TARGET = _gauge("node_group_target_count", "A group's target size.", _GROUP)
_HEALTHY = _gauge("node_group_healthiness", "0 while a group is blocked.", _GROUP)
_BACK_OFF = _gauge("node_group_backoff_status", "1 while a group backs off.", [*_GROUP, "reason"])


def scaled_up(group: GroupState, count: int) -> None:
    labels = _gpu_labels(group)
    _SCALED_UP.labels(*labels).inc(count)
    if labels[0]:
        _SCALED_UP_GPU.labels(*labels[:2]).inc(count)


def failed_scale_up(group: GroupState, *, timed_out: bool) -> None:
    _FAILED_SCALE_UPS.labels("timeout" if timed_out else "cloudProviderError", *_gpu_labels(group)).inc()


def scaled_down(group: GroupState, reason: str) -> None:
    labels = _gpu_labels(group)
    _SCALED_DOWN.labels(reason, *labels).inc()
    if labels[0]:
        _SCALED_DOWN_GPU.labels(reason, *labels[:2]).inc()


def _gpu_labels(group: GroupState) -> tuple[str, str, str]:
    declared = group.declared
    known = (declared.spec.template, declared.learned, declared.provider and declared.provider.template)
    templates = [each or NodeTemplate() for each in known]
    nodes = [each.node for each in templates if each.node] or [Node()]
    resources = (name for node in nodes for name, amount in node.allocatable.items() if amount and is_gpu(name))
    drivers = {each.spec.driver for template in templates for each in template.resource_slices}
    return next(resources, ""), next(filter(None, map(gpu_type, nodes)), ""), ",".join(sorted(drivers))


def show_cluster(groups: Sequence[GroupState], node_groups: NodeGroups, unready: Collection[str]) -> None:
    nodes, starting = node_groups.cluster.nodes.values(), node_groups.upcoming - node_groups.awaited
    states = {
        "ready": len(nodes) - len(unready) - len(starting),
        "unready": len(unready),
        "notStarted": len(starting),
        "unregistered": sum(each.awaited for each in groups),
        "longUnregistered": sum(len(each.stuck) for each in groups),
    }
    for state, count in states.items():
        _NODES.labels(state).set(count)
    sizes = [node.capacity for node in nodes if not is_leaving(node)]
    _CORES.set(sum(each[CPU].value for each in sizes if CPU in each))
    _MEMORY.set(sum(each[MEMORY].value for each in sizes if MEMORY in each))
    _PENDING_DELETIONS.set(sum(len(each.leaving) for each in groups))
    _show_groups([each for each in groups if each.declared.spec.scale_up], node_groups.options)


def _show_groups(groups: Sequence[GroupState], options: ScalingOptions) -> None:
    for gauge in (_MIN, _MAX, _TARGET, _HEALTHY, _BACK_OFF):
        gauge.clear()
    total = 0
    for group in groups:
        id, spec, state = group.provider_group.id, group.declared.bounded_spec, group.status.state
        total += spec.max_size or 0
        _MIN.labels(id).set(spec.min_size)
        _MAX.labels(id).set(spec.max_size or 0)
        _TARGET.labels(id).set(group.size)
        _HEALTHY.labels(id).set(state != "Blocked")
        _BACK_OFF.labels(id, "").set(state == "BackingOff")
    _NODE_GROUPS.labels("autoscaled").set(len(groups))
    _MAX_NODES.set(min(total, options.max_nodes or total))


def show_limits(options: ScalingOptions) -> None:
    """Without a maximum, Cluster Autoscaler's default stands in, as dashboards divide by it."""

    def show(gauge: Gauge, limit: Range, default: int, unit: int) -> None:
        gauge.labels("minimum").set(limit.least * unit)
        gauge.labels("maximum").set((default if limit.most is None else limit.most) * unit)

    show(_CORE_LIMITS, options.cores, 320_000, 1)
    show(_MEMORY_LIMITS, options.memory_gib, 6_400_000, 1 << 30)


def show_scale_down(verdicts: Iterable[ScaleDownCandidate], *, paused: bool) -> None:
    reasons = Tally(each.holds[0].reason if each.holds else "" for each in verdicts)
    _UNNEEDED.set(reasons.pop("", 0))
    _UNREMOVABLE.clear()
    for reason, count in reasons.items():
        _UNREMOVABLE.labels(reason).set(count)
    _COOLDOWN.set(paused)
