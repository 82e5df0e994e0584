"""kube-scheduler's extender protocol, from k8s.io/kube-scheduler/extender/v1."""

from collections.abc import Mapping
from itertools import compress
from typing import Annotated, NamedTuple

import msgspec
from msgspec import Meta, Raw, field

from kubestow.api.meta import Object
from kubestow.engine.arrays import Mask
from kubestow.scheduler.extender.node_names import NodeNames

Name = Annotated[str, Meta(min_length=1, max_length=253)]

MAX_SCORE = 10
_NULL = Raw(b"null")


class Envelope(msgspec.Struct, rename="pascal", gc=False):
    pass


class NodeList(msgspec.Struct):
    items: list[Raw] | None = None


class Filtered(NamedTuple):
    """Each mask has a value for each name in the request. The rejected nodes are by reason."""

    passing: Mask
    rejected: Mapping[str, Mask] = {}
    unresolvable: Mapping[str, Mask] = {}


class FilterReply(Envelope):
    nodes: NodeList | None = None
    node_names: Raw = _NULL
    failed_nodes: Raw = _NULL
    failed_and_unresolvable_nodes: Raw = _NULL
    error: str = ""


class NodesRequest(Envelope):
    """Of `filter` and `prioritize`. Whole nodes come unless the configuration says `nodeCacheCapable`."""

    pod: Raw
    nodes: NodeList | None = None
    node_names: Raw = _NULL

    def names(self) -> NodeNames:
        if self.node_names != _NULL:
            return NodeNames.read(self.node_names)
        if self.nodes is None:
            raise ValueError("one of `NodeNames` and `Nodes` is needed")
        return NodeNames.of(msgspec.json.decode(each, type=Object).name for each in self.nodes.items or ())

    def reply(self, names: NodeNames, filtered: Filtered) -> FilterReply:
        reply = FilterReply(
            failed_nodes=names.mapping(filtered.rejected),
            failed_and_unresolvable_nodes=names.mapping(filtered.unresolvable),
        )
        if self.node_names == _NULL and self.nodes:
            reply.nodes = NodeList(list(compress(self.nodes.items or (), filtered.passing)))
        else:
            reply.node_names = names.array(filtered.passing)
        return reply


class HostPriority(Envelope):
    host: str
    score: int


class BindRequest(Envelope):
    pod_name: Name
    pod_namespace: Name
    node: Name
    pod_uid: Name = field(name="PodUID")


class BindReply(Envelope):
    error: str = ""


class MetaPod(Envelope):
    uid: str = field(name="UID")


class MetaVictims(Envelope):
    pods: list[MetaPod] | None = None
    violations: int = field(default=0, name="NumPDBViolations")


class Victims(Envelope):
    pods: list[Object] | None = None
    violations: int = field(default=0, name="NumPDBViolations")


class PreemptRequest(Envelope):
    pod: Raw
    node_name_to_victims: dict[str, Victims] | None = None
    node_name_to_meta_victims: dict[str, MetaVictims] | None = None

    def victims(self) -> dict[str, MetaVictims]:
        return self.node_name_to_meta_victims or {
            node: MetaVictims([MetaPod(pod.metadata.uid) for pod in each.pods or ()], each.violations)
            for node, each in (self.node_name_to_victims or {}).items()
        }


class PreemptReply(Envelope):
    node_name_to_meta_victims: dict[str, MetaVictims]
