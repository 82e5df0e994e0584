"""What a group may launch, where it names or selects instance types. NodeGroups, NodePools and eksctl all say this."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from kubestow.api.catalog import Cloud, InstanceType
from kubestow.api.node import Node
from kubestow.api.node_group import NodeGroup
from kubestow.api.quantity import Quantity
from kubestow.api.selectors import Requirements
from kubestow.api.taints import Taint
from kubestow.api.versions import Version
from kubestow.engine.scaling.catalog.allocatable import NodeSetup
from kubestow.engine.scaling.catalog.type_labels import capacity_type_of


@dataclass(frozen=True, kw_only=True)
class LaunchOptions:
    setup: NodeSetup
    cloud: Cloud = ""
    instance_types: tuple[str, ...] = ()
    """If empty, any of the cloud's that `selects` and the requirements accept."""
    selects: Callable[[InstanceType], bool] | None = None
    requirements: Requirements = ()
    min_values: Mapping[str, int] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)
    taints: tuple[Taint, ...] = ()
    startup_taints: tuple[Taint, ...] = ()
    region: str = ""
    zones: tuple[str, ...] = ()
    """If empty, they are not known."""
    capacity_types: tuple[str, ...] = ()
    """If empty, those of the members, or else on-demand."""
    reservations: frozenset[tuple[str, str]] = frozenset()
    """The instance types and zones that reserved capacity is in, if that is known."""
    limits: Mapping[str, Quantity] = field(default_factory=dict)
    desired_size: int = 0
    """The nodes that it starts with."""
    by_karpenter: bool = False
    closed: str = ""
    """Why it launches nothing."""
    assumptions: tuple[str, ...] = ()
    """To be said if it gets new nodes, each as a sentence that the group's name ends."""


def of_node_group(group: NodeGroup, version: Version | None) -> LaunchOptions:
    """The template's node gives only labels and taints, and whatever resources are to outrank the catalogue's."""
    spec, node = group.spec, group.spec.template.node or Node()
    labels = node.labels | spec.node_selector
    return LaunchOptions(
        setup=NodeSetup(kubelet=spec.kubelet, version=version),
        instance_types=spec.instance_types,
        labels=labels,
        taints=node.spec.taints,
        zones=spec.zones,
        capacity_types=spec.capacity_types or tuple(filter(None, [capacity_type_of(labels)])),
    )
