"""NodeGroup, `kubestow.io/v1alpha1`: a set of like nodes that can be scaled."""

from typing import Annotated, Literal

from msgspec import Meta

from kubestow.api.dra import ResourceSlice
from kubestow.api.kubelet_config import KubeletConfiguration
from kubestow.api.meta import Object, Struct, Time, digest
from kubestow.api.node import Node
from kubestow.api.pod import Pod
from kubestow.api.storage import CSINode
from kubestow.api.topology import NodeResourceTopology

Size = Annotated[int, Meta(ge=0, lt=2**31)]

OS, ARCH = "kubernetes.io/os", "kubernetes.io/arch"
DEFAULT_PLATFORM = {OS: "linux", ARCH: "amd64"}
"""The labels of a new node, where nothing tells otherwise."""


class NodeTemplate(Struct, frozen=True):
    node: Node | None = None
    topology: NodeResourceTopology | None = None
    resource_slices: tuple[ResourceSlice, ...] = ()
    csi_node: CSINode | None = None
    """The attach limits. Only a provider's count."""


class NodeGroupSpec(Struct, frozen=True):
    min_size: Size = 0
    max_size: Size | None = None
    hourly_cost: Annotated[float, Meta(ge=0, le=1e9)] | None = None
    priority: int = 0
    node_selector: dict[str, str] = {}
    template: NodeTemplate = NodeTemplate()
    provider_group: str = ""
    scale_up: bool = False
    scale_down: bool = False
    repack: bool = False
    consolidate: bool = False
    instance_types: tuple[str, ...] = ()
    zones: tuple[str, ...] = ()
    capacity_types: tuple[Literal["on-demand", "spot", "reserved"], ...] = ()
    kubelet: KubeletConfiguration = KubeletConfiguration()

    def __post_init__(self) -> None:
        if self.max_size is not None and self.max_size < self.min_size:
            raise ValueError("maxSize is below minSize")


class LearnedTemplate(NodeTemplate, frozen=True):
    pods: tuple[Pod, ...] = ()
    """Its static pods, and those of DaemonSets that are not known."""


class ProviderFacts(Struct, frozen=True):
    """What the provider says of its group."""

    min_size: Size = 0
    max_size: Size | None = None
    target_size: Size = 0
    template: NodeTemplate = NodeTemplate()
    revision: str = ""
    revision_details: str = ""
    nodes: tuple[str, ...] = ()
    unaccounted: tuple[str, ...] = ()
    """Nodes that are known to be of the group, and that the provider does not list in it."""
    awaited: Size = 0
    """Machines that have been asked for, have no node yet, and still have time to get one."""


class Declaration(Struct, frozen=True):
    digest: str
    changed: Time | None = None


class ScaleUpRecord(Struct, frozen=True):
    time: Time
    unconfirmed_size: Size | None = None
    """The size that was asked for, until the provider shows it."""


class GangScaleUpRecord(Struct, frozen=True):
    """Stored before machines are asked for on a gang's behalf, and kept while the gang waits."""

    gang: str
    time: Time


class ReplacementRecord(Struct, frozen=True):
    """Stored before the new machines are asked for. The nodes may be of other groups too."""

    time: Time
    nodes: tuple[str, ...] = ()
    given_up: bool = False


class Deletion(Struct, frozen=True):
    """Stored before the provider is asked, and kept until the machine and its node are gone."""

    machine: str
    time: Time
    node: str = ""
    outcome: Literal["Unknown", "Accepted", "Ignored"] = "Unknown"
    target_size: Size | None = None
    """What the deletion lowers it to."""


class BackOff(Struct, frozen=True):
    failed: Time
    until: Time
    reason: str


class TemplateMismatch(Struct, frozen=True):
    """A kind of pod that did not fit the nodes that were added for it."""

    pods: str
    time: Time


class NodeGroupStatus(Struct, frozen=True):
    """Written by the autoscaler. It is all that one needs to carry on after a crash."""

    state: str = ""
    message: str = ""
    provider: ProviderFacts | None = None
    declaration: Declaration | None = None
    learned: LearnedTemplate | None = None
    last_scale_up: ScaleUpRecord | None = None
    last_complete: Time | None = None
    """When the whole target size last had nodes. It is brought up to date only while some are missing."""
    last_withdrawal: Time | None = None
    """When requests were last taken back. Stored before the provider is asked."""
    last_repack: Time | None = None
    last_replacement: ReplacementRecord | None = None
    gang_scale_ups: tuple[GangScaleUpRecord, ...] = ()
    deletions: tuple[Deletion, ...] = ()
    back_off: BackOff | None = None
    misfits: tuple[TemplateMismatch, ...] = ()


class NodeGroup(Object, frozen=True):
    spec: NodeGroupSpec = NodeGroupSpec()
    status: NodeGroupStatus = NodeGroupStatus()

    @property
    def provider(self) -> ProviderFacts | None:
        return self.status.provider if self.spec.provider_group else None

    @property
    def bounded_spec(self) -> NodeGroupSpec:
        """With the narrower of its own size limits and the provider's."""
        spec, provider = self.spec, self.provider or ProviderFacts()
        most = min((size for size in (spec.max_size, provider.max_size) if size is not None), default=None)
        least = max(spec.min_size, provider.min_size)
        return spec.replace(min_size=least, max_size=None if most is None else max(least, most))

    @property
    def declared_digest(self) -> str:
        """Of all that says which machines the group makes."""
        provider = self.provider or ProviderFacts()
        template = provider.template.replace(csi_node=None)  # digests that are stored were made without it
        return digest((self.spec.provider_group, self.spec.template.node, template, provider.revision))

    @property
    def learned(self) -> LearnedTemplate | None:
        """What was learned under another declaration does not count."""
        declaration = self.status.declaration
        return self.status.learned if declaration and declaration.digest == self.declared_digest else None

    def is_current(self, node: Node) -> bool:
        """Whether the member was made under the present declaration."""
        changed = self.status.declaration.changed if self.status.declaration else None
        created = node.metadata.creation_timestamp
        return not changed or (created is not None and created > changed)

    def owns(self, node: Node) -> bool:
        """A group without a selector has no members."""
        return bool(self.spec.node_selector) and self.spec.node_selector.items() <= node.labels.items()
