"""The autoscaler's own metrics."""

from prometheus_client import Counter, Gauge, Histogram

_PREFIX = "kubestow_autoscaler_"

HALTED = Gauge(f"{_PREFIX}halted", "1 while nothing is being done, for the reason that /status gives.")
PASS_SECONDS = Histogram(
    f"{_PREFIX}pass_duration_seconds", "The length of a pass of the loop.", buckets=(0.1, 0.3, 1, 3, 10, 30)
)
WAITING_PODS = Gauge(f"{_PREFIX}waiting_pods", "Unschedulable pods, by what they wait for.", ["state"])
GROUP_NODES = Gauge(f"{_PREFIX}group_nodes", "A group's sizes, and its nodes in each stage.", ["group", "count"])
GROUP_STATE = Gauge(f"{_PREFIX}group_state", "1 for the state that a group is in.", ["group", "state"])
SCALED_UP = Counter(f"{_PREFIX}scaled_up_nodes", "Nodes that were asked for.", ["group"])
SCALED_DOWN = Counter(f"{_PREFIX}scaled_down_nodes", "Machines that were deleted.", ["group", "reason"])
FAILED_SCALE_UPS = Counter(f"{_PREFIX}failed_scale_ups", "Failures that made a group back off.", ["group", "reason"])
FAILED_SCALE_DOWNS = Counter(f"{_PREFIX}failed_scale_downs", "Removals that were given up after the taint.")
EVICTIONS = Counter(f"{_PREFIX}evicted_pods", "Pods evicted by scale-down and repacking.")
