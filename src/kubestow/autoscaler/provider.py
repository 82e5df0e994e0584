"""What the autoscaler needs of a cloud.

Another package adds a provider with an entry point in the group `kubestow.providers`. It names a function that takes
`ProviderSettings` and returns an async context manager of a `Provider`.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from datetime import timedelta
from importlib.metadata import EntryPoint, entry_points
from typing import Protocol

from kubestow.api.errors import InputError
from kubestow.api.node import Node
from kubestow.api.node_group import NodeTemplate
from kubestow.engine.scaling.options import ScalingOptions

__all__ = [
    "Busy",
    "GroupOptions",
    "Machine",
    "NoAnswer",
    "Provider",
    "ProviderError",
    "ProviderGroup",
    "ProviderSettings",
]

_ENTRY_POINTS = "kubestow.providers"
_BUILT_IN = {
    "clusterapi": "kubestow.autoscaler.providers.clusterapi:connect",
    "externalgrpc": "kubestow.autoscaler.providers.externalgrpc:connect",
}


class ProviderError(Exception):
    """The call failed. After a failure to grow, the group backs off."""


class Busy(ProviderError):
    """Nothing was changed, and the call may work in a moment."""


class NoAnswer(ProviderError):
    """The change may have been made, or may still be."""


@dataclass(frozen=True, kw_only=True)
class GroupOptions:
    """The settings that a group can have of its own."""

    utilization_threshold: float = ScalingOptions.utilization_threshold
    gpu_utilization_threshold: float = ScalingOptions.gpu_utilization_threshold
    unneeded_time: timedelta = timedelta(minutes=10)
    unready_time: timedelta = timedelta(minutes=20)
    provision_time: timedelta = ScalingOptions.provision_time


@dataclass(frozen=True, kw_only=True)
class ProviderSettings:
    cloud_config: str | None = None
    cloud_config_authoritative: bool = False
    """Without `cloud_config`, use the pod's own cluster and not that of `kubeconfig`."""
    discovery: tuple[str, ...] = ()
    """The values of --node-group-auto-discovery."""
    kubeconfig: str | None = None
    context: str | None = None
    defaults: GroupOptions = field(default_factory=GroupOptions)


@dataclass(frozen=True, kw_only=True)
class Machine:
    id: str
    """Stable from the moment that it is listed, and unique in its group."""
    node: str | None = None
    """The name of its Node, if it is known to have had one."""
    deleting: bool = False
    error: str = ""
    """Why it will never start."""
    marked: bool = False
    """It bears the traces of a `delete` that may not have been finished."""


@dataclass(frozen=True, kw_only=True)
class ProviderGroup:
    id: str
    min_size: int
    max_size: int
    target_size: int
    machines: tuple[Machine, ...] = ()
    template: NodeTemplate | None = None
    """What a new node will be like, as far as the provider knows. None keeps the last answer."""
    revision: str = ""
    """Changes when new machines may differ from old ones in ways that `template` does not show."""
    options: GroupOptions | None = None
    unusable: str = ""
    """Why nothing may be done to the group."""
    no_removal: str = ""
    """Why `delete` could hit another machine than the one that is named."""


class Provider(Protocol):
    """Calls come one at a time, and raise ProviderError. `group` is from the last answer of `groups`."""

    async def groups(self, nodes: Mapping[str, Node]) -> Sequence[ProviderGroup]:
        """All groups as they are now. `nodes` are the cluster's, by name. It must change nothing."""

    async def resize(self, group: ProviderGroup, change: int) -> None:
        """Change the target size. A negative change takes back requests that no machine has answered."""

    async def delete(self, group: ProviderGroup, machines: Sequence[Machine]) -> None:
        """Delete exactly these machines, and lower the target size by as many."""

    async def spare(self, group: ProviderGroup, machine: Machine) -> None:
        """Undo an unfinished `delete` of a `marked` machine. A provider that marks none need not have this."""
        return


def names_by_provider_id(nodes: Mapping[str, Node]) -> dict[str, str]:
    return {node.spec.provider_id: name for name, node in nodes.items() if node.spec.provider_id}


Connect = Callable[[ProviderSettings], AbstractAsyncContextManager[Provider]]


def find_provider(name: str) -> Connect:
    known = {each.name: each for each in entry_points(group=_ENTRY_POINTS)}
    known |= {key: EntryPoint(key, value, _ENTRY_POINTS) for key, value in _BUILT_IN.items()}
    if name not in known:
        raise InputError(f"there is no provider {name!r}; installed are {', '.join(sorted(known))}")
    connect: Connect = known[name].load()
    return connect
