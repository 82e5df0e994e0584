"""What kubestow changes in a user's scheduler profile."""

from collections.abc import Sequence

from kubestow.api.scheduler_config import PluginConfig, PluginEntry, PluginSet, Profile
from kubestow.engine import plugins as built_in
from kubestow.engine.framework.interface import MAX_SCORE, Plugin
from kubestow.engine.plugins.kubelet_admission import KubeletAdmission
from kubestow.engine.plugins.numa_scoring import NUMAScoring, ScoringStrategy

_NUMA_WEIGHT = 2


def with_numa_scoring(profile: Profile, strategy: ScoringStrategy | None = None) -> Profile:
    """Without a strategy, what the profile says of the plugin stands, even that it is off."""
    name = NUMAScoring.name
    sets = profile.plugins.values()
    if all(entry.name != name for each in sets for entry in each.enabled + (() if strategy else each.disabled)):
        profile = _enabling(profile, "score", PluginEntry(name, _NUMA_WEIGHT))
    if strategy:
        others = [each for each in profile.plugin_config if each.name != name]
        profile = profile.replace(plugin_config=(*others, PluginConfig(name, {"strategy": strategy})))
    return profile


def with_first_say(profile: Profile, name: str, own: Sequence[Plugin]) -> Profile:
    """Weigh a plugin so that one point of its score counts for more than all other scores together."""
    weights = [each.weight for each in built_in.DEFAULT] + [each.weight for each in own]
    weights += [entry.weight or 1 for each in profile.plugins.values() for entry in each.enabled]
    return _enabling(profile, "score", PluginEntry(name, 10 ** len(str(MAX_SCORE * sum(weights)))))


def with_kubelet(profile: Profile) -> Profile:
    """Disabling `*` means kube-scheduler's plugins. KubeletAdmission stays unless it is disabled by name."""
    sets = [profile.plugins.get(point, PluginSet()) for point in ("multiPoint", "filter")]
    disabled = {entry.name for each in sets for entry in each.disabled}
    if "*" not in disabled or KubeletAdmission.name in disabled:
        return profile
    return _enabling(profile, "filter", PluginEntry(KubeletAdmission.name))


def without(profile: Profile, names: list[str]) -> Profile:
    plugins = {
        point: each.replace(enabled=tuple(entry for entry in each.enabled if entry.name not in names))
        for point, each in profile.plugins.items()
    }
    everywhere = plugins.get("multiPoint", PluginSet())
    plugins["multiPoint"] = everywhere.replace(disabled=(*everywhere.disabled, *map(PluginEntry, names)))
    return profile.replace(plugins=plugins)


def _enabling(profile: Profile, point: str, entry: PluginEntry) -> Profile:
    before = profile.plugins.get(point, PluginSet())
    return profile.replace(plugins=profile.plugins | {point: before.replace(enabled=(*before.enabled, entry))})
