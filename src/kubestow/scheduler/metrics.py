"""What both roles measure."""

from prometheus_client import Counter, Gauge, Histogram

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5)

ATTEMPTS = Counter("kubestow_scheduler_attempts", "Scheduling attempts, by the result.", ["result"])
BINDS = Counter("kubestow_scheduler_binds", "Binds, by the result.", ["result"])
REJECTIONS = Counter("kubestow_scheduler_kubelet_refusals", "Pods that a kubelet rejected.", ["reason", "bound_by"])
VICTIMS = Counter("kubestow_scheduler_preempted_pods", "Victims of preemption.")
RELEASED_GANGS = Counter("kubestow_scheduler_released_gangs", "Incomplete gangs whose pods were deleted.")
RESERVED_NODES = Gauge("kubestow_scheduler_reserved_nodes", "Nodes that are reserved for waiting gangs.")
WAITING = Gauge("kubestow_scheduler_waiting_pods", "Pods in the queue, or that the extender will requeue.")
ASSUMED = Gauge("kubestow_scheduler_assumed_pods", "Pods with a node that the watch has yet to show bound.")
UNREPORTED = Gauge("kubestow_scheduler_unreported_pods", "Pods that their node's topology does not cover yet.")
ASSUMED_OBJECTS = Gauge("kubestow_scheduler_promised_objects", "Claims and volumes reserved ahead of the watch.")
BLOCKED_NODES = Gauge("kubestow_scheduler_barred_nodes", "Nodes that get no pinned pods, by the cause.", ["topology"])
DECIDING = Histogram("kubestow_scheduler_decision_seconds", "A cycle, or an extender verb.", ["step"], buckets=_SECONDS)
