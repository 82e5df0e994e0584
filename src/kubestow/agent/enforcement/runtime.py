"""The container runtime, through the Container Runtime Interface (CRI)."""

from pathlib import Path
from typing import NamedTuple

from google.protobuf.message import Message

from kubestow.agent import rpc
from kubestow.agent.proto import runtime_pb2 as wire
from kubestow.api.cpuset import format_list

_TIMEOUT = 10.0
_POD, _NAME = "io.kubernetes.pod.uid", "io.kubernetes.container.name"


class RuntimeFailure(Exception):
    pass


class Cpuset(NamedTuple):
    cpus: frozenset[int]
    mems: frozenset[int] = frozenset()
    """The NUMA nodes that memory may come from. Empty leaves them as they are."""


class RuntimeContainer(NamedTuple):
    id: str
    pod: str
    """The UID."""
    name: str
    started: bool


class Runtime:
    """Its methods raise RuntimeFailure."""

    def __init__(self, socket: Path) -> None:
        self._socket = socket

    async def containers(self) -> list[RuntimeContainer]:
        """The containers of pods, except those that have exited."""
        response = await self._call("ListContainers", wire.Empty(), wire.ListContainersResponse)
        return [
            RuntimeContainer(
                each.id, each.labels[_POD], each.labels.get(_NAME, ""), each.state != wire.CONTAINER_CREATED
            )
            for each in response.containers
            if each.state != wire.CONTAINER_EXITED and _POD in each.labels
        ]

    async def set_cpuset(self, container: RuntimeContainer, cpuset: Cpuset) -> None:
        """Limits that the request leaves out stay as they are."""
        linux = wire.LinuxContainerResources(cpuset_cpus=format_list(cpuset.cpus), cpuset_mems=format_list(cpuset.mems))
        request = wire.UpdateContainerResourcesRequest(container_id=container.id, linux=linux)
        await self._call("UpdateContainerResources", request, wire.Empty)

    async def _call(self, method: str, request: Message, answer: type[rpc.Response]) -> rpc.Response:
        try:
            return await rpc.call(self._socket, f"/runtime.v1.RuntimeService/{method}", request, answer, _TIMEOUT)
        except rpc.CallFailed as error:
            raise RuntimeFailure(f"{self._socket}: {method}: {error}") from None
