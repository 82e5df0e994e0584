"""The agent's view of the cluster: its own Node and the pods bound to it."""

import asyncio
from collections.abc import Callable, Iterable

import msgspec

from kubestow.api.meta import Struct
from kubestow.api.node import Node, NodeStatus
from kubestow.api.pod import Pod
from kubestow.kube.client import Client, decoder
from kubestow.kube.informer import Informer
from kubestow.kube.resources import NODES, PODS


class _NodeAddress(Struct, frozen=True):
    type: str = ""
    address: str = ""


class _DaemonEndpoint(Struct, frozen=True, rename="pascal"):
    port: int = 0


class _NodeDaemonEndpoints(Struct, frozen=True):
    kubelet_endpoint: _DaemonEndpoint = _DaemonEndpoint()


class _ReachableNodeStatus(NodeStatus, frozen=True):
    addresses: tuple[_NodeAddress, ...] = ()
    daemon_endpoints: _NodeDaemonEndpoints = _NodeDaemonEndpoints()


class ReachableNode(Node, frozen=True):
    status: _ReachableNodeStatus = _ReachableNodeStatus()

    @property
    def kubelet_address(self) -> tuple[str, int] | None:
        host = next((each.address for each in self.status.addresses if each.type == "InternalIP"), None)
        port = self.status.daemon_endpoints.kubelet_endpoint.port
        return (host, port) if host and port else None


class OwnNode:
    """Each of `listeners` is called when the Node or one of its pods has changed."""

    def __init__(self, client: Client, name: str) -> None:
        self.name = name
        self.listeners: list[Callable[[], object]] = []
        self._nodes = Informer(
            client, NODES, _node, on_change=self._changed, fields=f"metadata.name={name}", resume=True
        )
        self._pods = Informer(client, PODS, _pod, on_change=self._changed, fields=f"spec.nodeName={name}", resume=True)

    def node(self) -> ReachableNode | None:
        return self._nodes.items.get(self.name)

    def pods(self) -> Iterable[Pod]:
        return self._pods.items.values()

    @property
    def problem(self) -> str | None:
        return self._nodes.problem or self._pods.problem or (None if self.node() else f"there is no Node {self.name}")

    async def synced(self) -> None:
        await self._nodes.synced()
        await self._pods.synced()

    async def run(self) -> None:
        await asyncio.gather(self._nodes.run(), self._pods.run())

    def _changed(self, *_: object) -> None:
        for listener in self.listeners:
            listener()


_decode_node, _decode_pod = decoder(ReachableNode), decoder(Pod)


# Without their versions, objects compare equal after an update of something that the agent does not read.
def _node(raw: msgspec.Raw) -> ReachableNode:
    node = _decode_node(raw)
    return node.replace(metadata=node.metadata.replace(resource_version=""), status=node.status.replace(images=()))


def _pod(raw: msgspec.Raw) -> Pod:
    pod = _decode_pod(raw)
    return pod.replace(metadata=pod.metadata.replace(resource_version=""), status=pod.status.replace(conditions=()))
