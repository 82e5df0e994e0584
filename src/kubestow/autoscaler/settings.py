"""What the user may set, beyond the engine's options. The defaults are Cluster Autoscaler's, where it has the flag."""

from dataclasses import dataclass, field
from datetime import timedelta

from kubestow.autoscaler.provider import GroupOptions


@dataclass(frozen=True, kw_only=True)
class AutoscalerSettings:
    dry_run: bool = False
    defaults: GroupOptions = field(default_factory=GroupOptions)
    scan_interval: timedelta = timedelta(seconds=10)
    settle_time: timedelta = timedelta(seconds=90)
    """How long a call without an answer may still take effect. An API server gives up on a request after 60 s."""
    learn_after: timedelta = timedelta(minutes=1)
    cluster_autoscaler_namespace: str = "kube-system"

    ok_unready: int = 3
    max_unready_percentage: float = 45

    pod_delay: timedelta = timedelta(0)
    max_nodes_per_scale_up: int = 1000
    enforce_min_size: bool = False
    balance_similar_groups: bool = False
    balancing_ignored_labels: tuple[str, ...] = ()
    balancing_labels: tuple[str, ...] = ()
    """If there are any, groups are similar when they agree on these alone."""
    provisioning_requests: bool = False
    booking_time: timedelta = timedelta(minutes=10)
    first_back_off: timedelta = timedelta(minutes=5)
    longest_back_off: timedelta = timedelta(minutes=30)
    back_off_reset: timedelta = timedelta(hours=3)

    scale_down: bool = True
    delay_after_delete: timedelta = timedelta(0)
    delay_after_failure: timedelta = timedelta(minutes=3)
    delay_after_taint: timedelta = timedelta(seconds=5)
    recheck_unremovable: timedelta = timedelta(minutes=5)
    max_removals: int = 10
    max_drains: int = 1
    max_eviction_time: timedelta = timedelta(minutes=2)
    max_grace_seconds: int = 600
    repack_interval: timedelta = timedelta(minutes=10)
