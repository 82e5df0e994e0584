"""What a device plugin is, free of gRPC."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field
from typing import Annotated

from msgspec import Meta

from kubestow.api.meta import Struct

AbsolutePath = Annotated[str, Meta(pattern=r"^/[^\x00]*$")]


@dataclass(frozen=True, slots=True)
class Device:
    """One unit of a resource. Its id must survive restarts, or the kubelet fails the pods that hold it."""

    id: str
    healthy: bool = True
    numa_nodes: tuple[int, ...] = ()


@dataclass(frozen=True)
class DeviceNode:
    host_path: str
    container_path: str
    permissions: str = "mrw"


class Mount(Struct, frozen=True, forbid_unknown_fields=True):
    host_path: AbsolutePath
    container_path: AbsolutePath | None = None
    """By default the same as on the host."""
    read_only: bool = True


@dataclass(frozen=True)
class Allocation:
    """What one container gets."""

    nodes: Sequence[DeviceNode] = ()
    mounts: Sequence[Mount] = ()
    env: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)
    cdi: Sequence[str] = ()


class Refused(Exception):
    """The devices cannot be given. The kubelet fails the pod with this message."""


class DevicePlugin(ABC):
    """Override `prefer` or `pre_start`, and the kubelet is told to call them."""

    resource: str

    @abstractmethod
    def watch(self) -> AsyncIterator[Sequence[Device]]:
        """Yield all devices at once, and again whenever they may have changed. Repeats are not sent on."""

    @abstractmethod
    async def allocate(self, ids: Sequence[str]) -> Allocation:
        """Called once for each container, at admission. May raise Refused."""

    async def prefer(self, available: Sequence[str], required: Sequence[str], count: int) -> Sequence[str]:
        """Advise the kubelet which `count` devices to take."""
        return ()

    async def pre_start(self, ids: Sequence[str]) -> None:
        """Prepare the devices before each start of a container. May raise Refused."""
        return
