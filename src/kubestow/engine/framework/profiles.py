"""Which plugins a profile runs at each extension point, in which order and with which weights."""

from collections.abc import Callable, Mapping, Sequence

import msgspec

from kubestow.api.errors import InputError
from kubestow.api.scheduler_config import PluginEntry, PluginSet, Profile, repeated
from kubestow.engine.framework.interface import BuiltIn, Filter, Plugin, PluginSettings
from kubestow.engine.framework.runtime import POINTS, Framework, serves
from kubestow.engine.snapshot import PodInfo, Snapshot

# Known to kube-scheduler, but they do not affect where a pod goes.
_INERT_PLUGINS = {"PrioritySort", "DefaultBinder"}
_INERT_POINTS = {"queueSort", "permit", "bind", "postBind"}
_PREPARATIONS = {"preFilter": "filter", "preScore": "score"}
_DECIDING_EARLY = ("NodeAffinity", "VolumeRestrictions", "VolumeBinding", "VolumeZone")


def build_framework(
    profile: Profile,
    *,
    defaults: Sequence[type[BuiltIn]],
    optional: Sequence[type[BuiltIn]],
    own: Sequence[Plugin],
    gates: Mapping[str, bool],
    warn: Callable[[str], None],
    cached: bool,
) -> Framework:
    """The defaults and the user's own plugins are on unless the profile says otherwise."""
    where = f"profile {profile.scheduler_name}"
    if unknown := profile.plugins.keys() - {"multiPoint", *POINTS, *_PREPARATIONS, *_INERT_POINTS}:
        raise InputError(f"{where}: plugins.{min(unknown)} is not an extension point")
    lists = {f"plugins.{point}.enabled": [e.name for e in each.enabled] for point, each in profile.plugins.items()}
    for field, names in (lists | {"pluginConfig": [each.name for each in profile.plugin_config]}).items():
        if twice := repeated(names):
            raise InputError(f"{where}: {field} names {twice} twice")
    args = {each.name: each.args for each in profile.plugin_config}
    plugins: dict[str, Plugin] = {}
    for kind in (*defaults, *optional):
        try:
            plugins[kind.name] = kind(PluginSettings(args.get(kind.name, {}), gates))
        except (msgspec.ValidationError, InputError) as error:
            raise InputError(f"{where}: pluginConfig of {kind.name}: {str(error).replace('$.', '')}") from None
    plugins |= {plugin.name: plugin for plugin in own}

    mentioned = [*args, *(entry.name for each in profile.plugins.values() for entry in each.enabled + each.disabled)]
    for name in dict.fromkeys(mentioned):
        if name not in plugins and name not in _INERT_PLUGINS and name != "*":
            warn(f"{where}: plugin {name} is not modelled, and is ignored")

    standard = {kind.name: kind.weight for kind in defaults} | {plugin.name: plugin.weight for plugin in own}
    everywhere = _multi_point(standard, profile.plugins.get("multiPoint", PluginSet()))
    chosen = {}
    for point in POINTS:
        entries = _single_point(everywhere, profile.plugins.get(point, PluginSet()))
        chosen[point] = {n: w for n, w in entries.items() if n in plugins and serves(plugins[n], point)}
    for preparation, point in _PREPARATIONS.items():
        disabled = {entry.name for entry in profile.plugins.get(preparation, PluginSet()).disabled}
        if halves := [name for name in chosen[point] if name in disabled]:
            warn(f"{where}: {preparation} is off but {point} is on, which is modelled as on: {', '.join(halves)}")
    points = {point: [plugins[name] for name in weights] for point, weights in chosen.items()}
    for name in _single_point(everywhere, profile.plugins.get("preFilter", PluginSet())):
        if name in _DECIDING_EARLY and name not in chosen["filter"]:
            # The first PreFilter to reject a pod gives the message, so their order must stay.
            later = _DECIDING_EARLY[_DECIDING_EARLY.index(name) + 1 :]
            place = next((i for i, each in enumerate(points["filter"]) if each.name in later), len(points["filter"]))
            points["filter"].insert(place, _PreFilterOnly(plugins[name]))
    return Framework(points, chosen["score"], cached=cached)


class _PreFilterOnly(Plugin):
    """A plugin whose filter is off can still stop a pod, or narrow down its nodes, in its preFilter."""

    def __init__(self, plugin: Plugin) -> None:
        self.name = plugin.name
        self._plugin = plugin

    def pre_filter(self, pod: PodInfo, snapshot: Snapshot) -> Filter | None:
        whole = self._plugin.pre_filter(pod, snapshot)
        if whole is None or whole.only is None:
            return None
        narrowing = Filter()
        narrowing.only, narrowing.invalidates = whole.only, whole.invalidates
        return narrowing


def _weights(entries: Sequence[PluginEntry]) -> dict[str, int]:
    return {entry.name: entry.weight or 1 for entry in entries}


def _without(plugins: dict[str, int], disabled: Sequence[PluginEntry]) -> dict[str, int]:
    names = {entry.name for entry in disabled}
    return {} if "*" in names else {name: weight for name, weight in plugins.items() if name not in names}


def _multi_point(standard: dict[str, int], changes: PluginSet) -> dict[str, int]:
    """A default that is named again keeps its place, and takes the new weight even if that is left out."""
    return _without(standard, changes.disabled) | _weights(changes.enabled)


def _single_point(everywhere: dict[str, int], changes: PluginSet) -> dict[str, int]:
    """First the plugins named both here and for all points, then the rest of those, then the rest of these."""
    inherited, named = _without(everywhere, changes.disabled), _weights(changes.enabled)
    return dict.fromkeys((name for name in named if name in inherited), 0) | inherited | named
