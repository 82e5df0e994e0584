"""KubeSchedulerConfiguration, `kubescheduler.config.k8s.io/v1`, and the feature gates that change its answers."""

from typing import Any

from kubestow.api.errors import InputError
from kubestow.api.meta import Struct
from kubestow.api.pod import DEFAULT_SCHEDULER


class PluginEntry(Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    weight: int = 0


class PluginSet(Struct, frozen=True, forbid_unknown_fields=True):
    enabled: tuple[PluginEntry, ...] = ()
    disabled: tuple[PluginEntry, ...] = ()


class PluginConfig(Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    args: dict[str, Any] = {}


class Profile(Struct, frozen=True, forbid_unknown_fields=True):
    scheduler_name: str = DEFAULT_SCHEDULER
    percentage_of_nodes_to_score: int | None = None
    plugins: dict[str, PluginSet] = {}
    """By extension point, or `multiPoint`."""
    plugin_config: tuple[PluginConfig, ...] = ()


class Extender(Struct, frozen=True):
    url_prefix: str = ""


class SchedulerConfig(Struct, frozen=True):
    profiles: tuple[Profile, ...] = ()
    extenders: tuple[Extender, ...] = ()


DEFAULT_GATES = {
    "DynamicResourceAllocation": True,
    "DRAAdminAccess": True,
    "DRAPrioritizedList": True,
    "DRAPartitionableDevices": False,
    "DRADeviceTaints": False,
    "DRAConsumableCapacity": False,
}
"""The gates that are modelled, as Kubernetes 1.34 sets them."""


def parse_gates(text: str) -> dict[str, bool]:
    """Read `Name=true,Other=false`, as `--feature-gates` takes it."""
    gates = {}
    for entry in filter(None, map(str.strip, text.split(","))):
        name, _, value = map(str.strip, entry.partition("="))
        if value.lower() not in ("true", "false"):
            raise InputError(f"feature gate {entry!r} must read NAME=true or NAME=false")
        gates[name] = value.lower() == "true"
    return gates
