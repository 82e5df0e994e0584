"""KubeSchedulerConfiguration, `kubescheduler.config.k8s.io/v1`, and the feature gates that change its answers."""

from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Any

from msgspec import Meta, field

from kubestow.api.errors import InputError
from kubestow.api.meta import Struct
from kubestow.api.pod import DEFAULT_SCHEDULER

Percentage = Annotated[int, Meta(ge=0, le=100)]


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
    percentage_of_nodes_to_score: Percentage | None = None
    plugins: dict[str, PluginSet] = {}
    """By extension point, or `multiPoint`."""
    plugin_config: tuple[PluginConfig, ...] = ()


class ManagedResource(Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    ignored_by_scheduler: bool = False


class Extender(Struct, frozen=True, forbid_unknown_fields=True):
    url_prefix: str = ""
    filter_verb: str = ""
    preempt_verb: str = ""
    prioritize_verb: str = ""
    bind_verb: str = ""
    weight: int = 0
    enable_https: bool = field(default=False, name="enableHTTPS")
    tls_config: dict[str, Any] = {}
    http_timeout: str = ""
    node_cache_capable: bool = False
    managed_resources: tuple[ManagedResource, ...] = ()
    ignorable: bool = False


class SchedulerConfig(Struct, frozen=True):
    profiles: tuple[Profile, ...] = ()
    extenders: tuple[Extender, ...] = ()

    def effective_profiles(self) -> list[Profile]:
        """Extenders' `ignoredByScheduler` resources replace each profile's own `ignoredResources`."""
        profiles = self.profiles or (Profile(),)
        ignored = [each.name for one in self.extenders for each in one.managed_resources if each.ignored_by_scheduler]
        return [_ignoring(profile, ignored) if ignored else profile for profile in profiles]


def _ignoring(profile: Profile, resources: list[str]) -> Profile:
    name, ignored = "NodeResourcesFit", {"ignoredResources": resources}
    entries = [each.replace(args=each.args | ignored) if each.name == name else each for each in profile.plugin_config]
    if not any(each.name == name for each in entries):
        entries.append(PluginConfig(name, ignored))
    return profile.replace(plugin_config=tuple(entries))


def repeated(names: Iterable[str]) -> str | None:
    """The first name that is given more than once."""
    return next((name for name, count in Counter(names).items() if count > 1), None)


STRATEGIES = ("default", "pack")


def parse_gates(text: str) -> dict[str, bool]:
    """Read `Name=true,Other=false`, as `--feature-gates` takes it."""
    gates = {}
    for entry in filter(None, map(str.strip, text.split(","))):
        name, _, value = map(str.strip, entry.partition("="))
        if value.lower() not in ("true", "false"):
            raise InputError(f"feature gate {entry!r} must read NAME=true or NAME=false")
        gates[name] = value.lower() == "true"
    return gates
