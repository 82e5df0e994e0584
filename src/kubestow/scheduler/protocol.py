"""kube-scheduler's extender protocol, and the configuration that switches it on."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta, Raw, field

from kubestow.api.meta import Object

Name = Annotated[str, Meta(min_length=1, max_length=253)]

MAX_SCORE = 10


class Envelope(msgspec.Struct, rename="pascal", gc=False):
    pass


class NodeList(msgspec.Struct):
    items: list[Raw] | None = None


class NodesRequest(Envelope):
    """Of `filter` and `prioritize`. Whole nodes come unless the configuration says `nodeCacheCapable`."""

    pod: Raw
    nodes: NodeList | None = None
    node_names: list[str] | None = None

    def __post_init__(self) -> None:
        if self.node_names is None and self.nodes is None:
            raise ValueError("one of `NodeNames` and `Nodes` is needed")

    def names(self) -> list[str]:
        if self.node_names is not None:
            return self.node_names
        return [msgspec.json.decode(each, type=Object).name for each in (self.nodes and self.nodes.items) or ()]


class FilterReply(Envelope):
    nodes: NodeList | None = None
    node_names: list[str] | None = None
    failed_nodes: dict[str, str] = {}
    failed_and_unresolvable_nodes: dict[str, str] = {}
    error: str = ""


class Priority(Envelope):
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


def configuration(url: str, *, decisive: bool = False) -> dict[str, Any]:
    """If `decisive`, one point of the extender's outweighs all of the default profile's scores."""
    extender: dict[str, Any] = {
        "urlPrefix": url,
        **{f"{verb}Verb": verb for verb in ("filter", "prioritize", "preempt", "bind")},
        "weight": 200 if decisive else 2,
        "nodeCacheCapable": True,
        "httpTimeout": "30s",
        # Were it ignorable, kube-scheduler would bind the very pods that it has just refused to.
        "ignorable": False,
    }
    if url.startswith("https:"):
        files = {"caFile": "ca.crt", "certFile": "tls.crt", "keyFile": "tls.key"}
        extender |= {"enableHTTPS": True, "tlsConfig": {key: f"/etc/kubestow/{name}" for key, name in files.items()}}
    return {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        # It samples nodes before it asks, and gives up if the sample has none that fits.
        "percentageOfNodesToScore": 100,
        "extenders": [extender],
    }
