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
    "aws": "kubestow.autoscaler.providers.aws:connect",
    "clusterapi": "kubestow.autoscaler.providers.clusterapi:connect",
    "externalgrpc": "kubestow.autoscaler.providers.externalgrpc:connect",
}


class ProviderError(Exception):
    """The call was refused. After a failure to grow, the group backs off."""


class Busy(ProviderError):
    """Nothing was changed, and the call may work in a moment, as when it was throttled."""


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
    startup_time: timedelta | None = None
    """How long a registered node may take to get ready. Unset: `provision_time`."""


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
    no_removal: str = ""
    """Why deleting this one could cost another machine or node. It is then never deleted."""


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
    revision_details: str = ""
    """The same, for facts that are not always known: a change from or to the empty text is none."""
    options: GroupOptions | None = None
    error: str = ""
    """Why the part of `target_size` that has no machine will get none. Only a failure since the last increase."""
    unusable: str = ""
    """Why nothing may be done to the group."""
    no_removal: str = ""
    """Why `delete` could hit another machine than the one that is named. The size is then never lowered."""


class Provider(Protocol):
    """Calls come one at a time, and raise ProviderError. `group` is from the last answer of `groups`.

    A provider never repeats a write whose outcome is unknown: it raises NoAnswer. `groups` must show a change within
    --provider-settle-time, and must not then go back to an older state.
    """

    async def groups(self, nodes: Mapping[str, Node]) -> Sequence[ProviderGroup]:
        """All groups as they are now. `nodes` are the cluster's, by name. It must change nothing."""

    async def resize(self, group: ProviderGroup, change: int) -> None:
        """Change the target size. A negative change takes back requests that no machine has answered.

        Raise Busy if that would now delete a machine. A cloud that takes the new size, and not the change, must be
        read again first: an increase from a stale `target_size` could lower it.
        """

    async def delete(self, group: ProviderGroup, machines: Sequence[Machine]) -> None:
        """Delete exactly these machines, and lower the target size by as many."""

    async def spare(self, group: ProviderGroup, machine: Machine) -> None:
        """Undo an unfinished `delete` of a `marked` machine. A provider that marks none need not have this."""
        return

    async def group_of(self, node: Node) -> str | None:
        """For a node that `groups` does not list: the ID of its group, be that listed or not. None if unknown.

        While such a node might be of a group, none of that group's requests is taken back.
        """
        return None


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
