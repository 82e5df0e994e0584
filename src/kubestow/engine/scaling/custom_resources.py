"""Resources that arrive after their node does: whether they are there yet, and how many there will be."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from kubestow.api.gpus import dra_gpu_count, gpu_count, gpu_type, gpus_come_by_dra
from kubestow.api.meta import Condition
from kubestow.api.node import Node
from kubestow.api.resources import is_extended
from kubestow.engine.dra import complete_pools
from kubestow.engine.snapshot import NodeInfo

RESOURCE_NOT_READY = "cluster-autoscaler.kubernetes.io/resource-not-ready"


class ResourceTarget(NamedTuple):
    type: str
    count: int  # type: ignore[assignment]


class UnknownTarget(LookupError):
    """The node does not show its GPUs yet, and has no template to tell how many it will have."""


class CustomResources(Protocol):
    """`template` is an empty, healthy node of the same group, if there is one."""

    def missing(self, node: NodeInfo, template: NodeInfo | None) -> list[str]:
        """What the node should have, and does not have yet."""
        return []

    def targets(self, node: NodeInfo, template: NodeInfo | None) -> list[ResourceTarget]:
        """What the node counts for against the cluster's limits, ready or not."""
        return []

    def clean_up(self) -> None:
        """Drop what has been remembered."""
        return


class Gpus(CustomResources):
    """A node with a GPU label has GPUs."""

    def missing(self, node: NodeInfo, template: NodeInfo | None) -> list[str]:
        expected = gpu_type(node.node) is not None and not _by_dra(node, template)
        return ["GPUs"] if expected and not gpu_count(node.node.allocatable) else []

    def targets(self, node: NodeInfo, template: NodeInfo | None) -> list[ResourceTarget]:
        if (kind := gpu_type(node.node)) is None or _by_dra(node, template):
            return []
        if count := gpu_count(node.node.allocatable):
            return [ResourceTarget(kind, count)]
        if not template:
            raise UnknownTarget(f"node {node.name} has a GPU label, but no GPUs and no group")
        return [ResourceTarget(kind, count)] if (count := gpu_count(template.node.capacity)) else []


def _by_dra(node: NodeInfo, template: NodeInfo | None) -> bool:
    sliced = any(dra_gpu_count(each.slices) for each in (node, template) if each)
    return gpus_come_by_dra(node.node) or (sliced and not gpu_count(node.node.allocatable))


class DraDevices(CustomResources):
    """A node has as many complete pools of each driver as its template."""

    def missing(self, node: NodeInfo, template: NodeInfo | None) -> list[str]:
        lacking = complete_pools(template.slices) - complete_pools(node.slices) if template else ()
        return [f"devices of {driver}" for driver in lacking]

    def targets(self, node: NodeInfo, template: NodeInfo | None) -> list[ResourceTarget]:
        if (kind := gpu_type(node.node)) is None or not _by_dra(node, template):
            return []
        count = dra_gpu_count(node.slices) or (dra_gpu_count(template.slices) if template else 0)
        return [ResourceTarget(kind, count)] if count else []


class Promised(CustomResources):
    """A node has each extended resource of its template, a confidential-computing device for one."""

    def missing(self, node: NodeInfo, template: NodeInfo | None) -> list[str]:
        promised = template.node.allocatable if template else {}
        have = node.node.allocatable
        return [name for name, amount in promised.items() if amount and is_extended(name) and not have.get(name)]


class Combined(CustomResources):
    def __init__(self, *parts: CustomResources) -> None:
        self._parts = parts

    def missing(self, node: NodeInfo, template: NodeInfo | None) -> list[str]:
        return [name for part in self._parts for name in part.missing(node, template)]

    def targets(self, node: NodeInfo, template: NodeInfo | None) -> list[ResourceTarget]:
        return [target for part in self._parts for target in part.targets(node, template)]

    def clean_up(self) -> None:
        for part in self._parts:
            part.clean_up()


def default_custom_resources() -> CustomResources:
    return Combined(Gpus(), DraDevices(), Promised())


def without_unready(
    resources: CustomResources,
    all_nodes: Sequence[NodeInfo],
    ready_nodes: Sequence[NodeInfo],
    template_of: Callable[[NodeInfo], NodeInfo | None],
) -> tuple[list[Node], list[Node]]:
    """All nodes, with copies marked not ready in place of those that lack resources; and the ones still ready."""
    unready = {node.name for node in ready_nodes if resources.missing(node, template_of(node))}
    return (
        [_marked_unready(node.node) if node.name in unready else node.node for node in all_nodes],
        [node.node for node in ready_nodes if node.name not in unready],
    )


def _marked_unready(node: Node) -> Node:
    mark = Condition("Ready", "False", RESOURCE_NOT_READY, node.metadata.creation_timestamp)
    others = (each for each in node.status.conditions if each.type != "Ready")
    return node.replace(status=node.status.replace(conditions=(mark, *others)))
