"""What the user may set. The defaults are Cluster Autoscaler's, where it has the setting."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Literal, NamedTuple

from kubestow.api.catalog import Catalog
from kubestow.api.node import Node

Objective = Literal["cost", "waste", "priority"]


class Range(NamedTuple):
    least: int = 0
    most: int | None = None


@dataclass(frozen=True, kw_only=True)
class ScalingOptions:
    now: datetime
    infer_groups: bool = False
    catalog: Catalog | None = None
    """Instance types and prices, over the built-in ones."""
    region: str = ""
    """For the groups whose zones and nodes do not tell it."""
    provision_time: timedelta = timedelta(minutes=15)
    startup_taints: tuple[str, ...] = ()
    """Keys of taints that a node has while it starts."""
    status_taints: tuple[str, ...] = ()
    """Keys of taints that a ready node may have, and a new one has not."""

    max_nodes: int | None = None
    cores: Range = field(default_factory=Range)
    memory_gib: Range = field(default_factory=Range)
    gpus: Mapping[str, Range] = field(default_factory=dict)
    """By the value of the nodes' GPU label."""

    objective: Objective | None = None
    """Unset: priority if the groups' priorities differ, else cost if all have prices, else waste."""
    expendable_below: int = -10
    """Pods of a lower priority than this are expendable, and trigger no scale-up."""
    solver_seconds: float = 2.0

    utilization_threshold: float = 0.5
    gpu_utilization_threshold: float = 0.5
    replace_full_nodes: bool = True
    """Consolidation disregards the two thresholds, as Karpenter has none."""
    delay_after_add: timedelta = timedelta(minutes=10)
    skip_system_pods: bool = True
    skip_local_storage: bool = True
    skip_custom_controllers: bool = True
    allow_inexact: bool = False
    """Move pods even to where the kubelet's verdict is uncertain or unverified."""

    def is_younger(self, node: Node, age: timedelta) -> bool:
        created = node.metadata.creation_timestamp
        return created is not None and self.now.timestamp() - created.timestamp() < age.total_seconds()
