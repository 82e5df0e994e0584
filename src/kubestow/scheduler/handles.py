"""The Handle of either role, from the command line's choices."""

from collections.abc import Sequence
from dataclasses import dataclass

from kubestow.api.errors import InputError
from kubestow.api.pod import DEFAULT_SCHEDULER
from kubestow.api.scheduler_config import PluginConfig, PluginEntry, PluginSet, Profile, SchedulerConfig, parse_gates
from kubestow.engine import plugins as built_in
from kubestow.engine.handle import Handle
from kubestow.engine.plugins.kubelet_admission import KubeletAdmission
from kubestow.engine.plugins.numa_scoring import NUMAScoring
from kubestow.manifests.scheduler_config import load_scheduler_config

_STRATEGIES = {
    "fewest": "LeastNUMANodes",
    "least-allocated": "LeastAllocated",
    "most-allocated": "MostAllocated",
    "balanced": "BalancedAllocation",
}
_NUMA_WEIGHT = 2
_STOCK = [kind.name for kind in built_in.DEFAULT if kind is not KubeletAdmission]


@dataclass(frozen=True)
class Choices:
    scheduler_config: str | None = None
    feature_gates: str = ""
    numa_scoring: str | None = None
    """None leaves it to the configuration, or if that is silent, means `fewest`."""
    strategy: str = "default"


def standalone_handle(choices: Choices, names: Sequence[str]) -> Handle:
    """One profile for each name: the configuration's of that name, or else its default scheduler's."""
    config = _load(choices)
    known = {profile.scheduler_name: profile for profile in config.profiles or (Profile(),)}
    profiles = []
    for name in dict.fromkeys(names):
        if not (profile := known.get(name) or known.get(DEFAULT_SCHEDULER)):
            raise InputError(f"{choices.scheduler_config}: there is no profile for {name}, nor for {DEFAULT_SCHEDULER}")
        profiles.append(profile.replace(scheduler_name=name))
    return _build(choices, config.replace(profiles=tuple(profiles)))


def extender_handle(choices: Choices) -> Handle:
    """Only the plugins that kube-scheduler lacks: it runs the others itself."""
    profiles = _load(choices).profiles or (Profile(),)
    return _build(
        choices, SchedulerConfig(tuple(_without(profile, _STOCK) for profile in profiles)), choose_devices=False
    )


def _load(choices: Choices) -> SchedulerConfig:
    return load_scheduler_config(choices.scheduler_config) if choices.scheduler_config else SchedulerConfig()


def _build(choices: Choices, config: SchedulerConfig, *, choose_devices: bool = True) -> Handle:
    profiles = tuple(_with_numa_scoring(profile, choices.numa_scoring) for profile in config.profiles)
    config, gates = config.replace(profiles=profiles), parse_gates(choices.feature_gates)
    return Handle(config, gates=gates, strategy=choices.strategy, choose_devices=choose_devices)


def _with_numa_scoring(profile: Profile, choice: str | None) -> Profile:
    name = NUMAScoring.name
    if choice == "none":
        return _without(profile, [name])
    entries = [entry for each in profile.plugins.values() for entry in each.enabled + (() if choice else each.disabled)]
    if all(entry.name != name for entry in entries):
        scorers = profile.plugins.get("score", PluginSet())
        scorers = scorers.replace(enabled=(*scorers.enabled, PluginEntry(name, _NUMA_WEIGHT)))
        profile = profile.replace(plugins=profile.plugins | {"score": scorers})
    if choice:
        others = [each for each in profile.plugin_config if each.name != name]
        profile = profile.replace(plugin_config=(*others, PluginConfig(name, {"strategy": _STRATEGIES[choice]})))
    return profile


def _without(profile: Profile, names: list[str]) -> Profile:
    plugins = {
        point: each.replace(enabled=tuple(entry for entry in each.enabled if entry.name not in names))
        for point, each in profile.plugins.items()
    }
    everywhere = plugins.get("multiPoint", PluginSet())
    plugins["multiPoint"] = everywhere.replace(disabled=(*everywhere.disabled, *map(PluginEntry, names)))
    return profile.replace(plugins=plugins)
