"""NodeGroup, `kubestow.io/v1alpha1`: nodes that can be bought."""

from typing import Annotated

from msgspec import Meta

from kubestow.api.dra import ResourceSlice
from kubestow.api.meta import Object, Struct
from kubestow.api.node import Node
from kubestow.api.topology import NodeResourceTopology

Size = Annotated[int, Meta(ge=0, lt=2**31)]


class NodeTemplate(Struct, frozen=True):
    node: Node | None = None
    topology: NodeResourceTopology | None = None
    resource_slices: tuple[ResourceSlice, ...] = ()


class NodeGroupSpec(Struct, frozen=True):
    min_size: Size = 0
    max_size: Size | None = None
    hourly_cost: Annotated[float, Meta(ge=0, le=1e9)] | None = None
    priority: int = 0
    node_selector: dict[str, str] = {}
    template: NodeTemplate = NodeTemplate()

    def __post_init__(self) -> None:
        if self.max_size is not None and self.max_size < self.min_size:
            raise ValueError("maxSize is below minSize")


class NodeGroup(Object, frozen=True):
    spec: NodeGroupSpec = NodeGroupSpec()

    def owns(self, node: Node) -> bool:
        """A group without a selector has no members."""
        return bool(self.spec.node_selector) and self.spec.node_selector.items() <= node.labels.items()
