"""A KubeSchedulerConfiguration from a file, rejected where kube-scheduler would refuse to start with it.

Mirrors `pkg/scheduler/apis/config/validation/validation.go`.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Literal

import msgspec

from kubestow.api.errors import InputError
from kubestow.api.meta import Struct, convert
from kubestow.api.resources import is_extended
from kubestow.api.scheduler_config import Extender, Percentage, PluginSet, Profile, SchedulerConfig, repeated
from kubestow.api.text import printable
from kubestow.engine.scheduling.handle import Handle
from kubestow.manifests.decode.decoder import without_nulls
from kubestow.manifests.decode.errors import described
from kubestow.manifests.read import sources
from kubestow.manifests.read.documents import Unreadable
from kubestow.manifests.reader import documents_of

_KIND = "KubeSchedulerConfiguration"
_NAMES_KIND = re.compile(rf"""kind["']?\s*:\s*["']?{_KIND}""")

_FILTERS = {"preFilter", "filter"}
_SCORES = {"preScore", "score"}
_POINTS_OF = {
    "PrioritySort": {"queueSort"},
    "DefaultBinder": {"bind"},
    "SchedulingGates": {"preEnqueue"},
    "DefaultPreemption": {"preEnqueue", "postFilter"},
    "NodeUnschedulable": {"filter"},
    "NodeName": {"filter"},
    "TaintToleration": {"filter", *_SCORES},
    "ImageLocality": {"score"},
    "NodeResourcesBalancedAllocation": _SCORES,
    "VolumeBinding": {*_FILTERS, *_SCORES, "reserve", "preBind"},
    "DynamicResources": {*_FILTERS, "score", "preEnqueue", "postFilter", "reserve", "preBind"},
    **dict.fromkeys(
        ("NodePorts", "VolumeRestrictions", "NodeVolumeLimits", "VolumeZone", "NodeDeclaredFeatures"), _FILTERS
    ),
    **dict.fromkeys(("NodeAffinity", "NodeResourcesFit", "PodTopologySpread", "InterPodAffinity"), _FILTERS | _SCORES),
}

_Positive = Annotated[int, msgspec.Meta(gt=0)]


class _LeaderElection(Struct, frozen=True, forbid_unknown_fields=True):
    leader_elect: bool = True
    lease_duration: str = ""
    renew_deadline: str = ""
    retry_period: str = ""
    resource_lock: str = ""
    resource_name: str = ""
    resource_namespace: str = ""


class _ClientConnection(Struct, frozen=True, forbid_unknown_fields=True):
    kubeconfig: str = ""
    accept_content_types: str = ""
    content_type: str = ""
    qps: float = 0
    burst: Annotated[int, msgspec.Meta(ge=0)] = 0


class _Document(Struct, frozen=True, forbid_unknown_fields=True):
    api_version: Literal["kubescheduler.config.k8s.io/v1"]
    kind: str
    profiles: tuple[Profile, ...] = ()
    extenders: tuple[Extender, ...] = ()
    parallelism: _Positive = 16
    leader_election: _LeaderElection = _LeaderElection()
    client_connection: _ClientConnection = _ClientConnection()
    enable_profiling: bool = True
    enable_contention_profiling: bool = True
    percentage_of_nodes_to_score: Percentage = 0
    pod_initial_backoff_seconds: _Positive = 1
    pod_max_backoff_seconds: int = 10
    delay_cache_until_active: bool = False


def load_scheduler_config(path: sources.Source) -> SchedulerConfig:
    """Read the one configuration in a file or on standard input (`-`), also from a ConfigMap, or raise InputError.

    What is in it but not modelled shows in the `warnings` of a Handle that is built from it.
    """
    file, name = sources.locate(path)
    try:
        found = list(_configurations(_values(sources.text_of(file, lambda size: None))))
        if len(found) != 1:
            raise Unreadable(f"expected one {_KIND}, found {len(found) or 'none'}")
        return _checked(without_nulls(found[0]))
    except OSError as error:
        cause = error.strerror or str(error)
    except RecursionError:
        cause = "nested too deeply"
    except (Unreadable, InputError, msgspec.DecodeError, UnicodeError) as error:
        cause = str(error)
    raise InputError(printable(f"{name}: {cause}"))


def _values(chunks: Iterator[bytes]) -> Iterator[object]:
    return (msgspec.json.decode(data) for data, _, _ in documents_of(chunks))


def _configurations(values: Iterable[object]) -> Iterator[dict[str, Any]]:
    for value in values:
        match value:
            case dict() if value.get("kind") == _KIND:
                yield value
            case {"items": list(items)} | list(items):
                yield from _configurations(items)
            case {"data": dict(files)}:
                for key, text in files.items():
                    if isinstance(text, str) and _NAMES_KIND.search(text):
                        try:
                            yield from _configurations(_values(iter([text.encode()])))
                        except Unreadable as error:
                            raise Unreadable(f"ConfigMap data[{key}]: {error}") from None


def _checked(value: dict[str, Any]) -> SchedulerConfig:
    try:
        document = convert(value, _Document)
    except msgspec.ValidationError as error:
        raise Unreadable(described(str(error), value)) from None
    if document.pod_max_backoff_seconds < document.pod_initial_backoff_seconds:
        raise Unreadable("podMaxBackoffSeconds: is less than podInitialBackoffSeconds")
    for index, profile in enumerate(document.profiles):
        if not profile.scheduler_name or (
            len(document.profiles) > 1 and "schedulerName" not in value["profiles"][index]
        ):
            raise Unreadable(f"profiles[{index}].schedulerName: is missing")
        if cause := next(_profile_errors(profile), None):
            raise Unreadable(f"profiles[{index}].{cause}")
    if cause := next(_extender_errors(document.extenders), None):
        raise Unreadable(cause)
    config = SchedulerConfig(document.profiles, document.extenders)
    Handle(config.replace(extenders=()))  # the plugins check their own arguments
    return config


def _profile_errors(profile: Profile) -> Iterator[str]:
    for point, plugins in profile.plugins.items():
        for index, entry in enumerate(plugins.enabled):
            if not 0 <= entry.weight < 2**31:
                yield f"plugins.{point}.enabled[{index}].weight: must be from 0 to {2**31 - 1}"
            if point != "multiPoint" and point not in _POINTS_OF.get(entry.name, [point]):
                yield f"plugins.{point}.enabled: {entry.name} does not serve this extension point"
    for point, plugin in (("queueSort", "PrioritySort"), ("bind", "DefaultBinder")):
        if not _may_be_served(profile, point, plugin):
            yield f"plugins.{point}: needs a plugin, such as {plugin}"
    for index, each in enumerate(profile.plugin_config):
        if each.name in _POINTS_OF and each.args.get("kind", f"{each.name}Args") != f"{each.name}Args":
            yield f"pluginConfig[{index}].args.kind: must be {each.name}Args"


def _may_be_served(profile: Profile, point: str, default: str) -> bool:
    """A plugin that is not kube-scheduler's own may serve any point."""
    served = True
    for plugins in (profile.plugins.get(each, PluginSet()) for each in ("multiPoint", point)):
        kept = served and not any(entry.name in ("*", default) for entry in plugins.disabled)
        served = kept or any(entry.name == default or entry.name not in _POINTS_OF for entry in plugins.enabled)
    return served


def _extender_errors(extenders: tuple[Extender, ...]) -> Iterator[str]:
    for index, extender in enumerate(extenders):
        if extender.prioritize_verb and extender.weight <= 0:
            yield f"extenders[{index}].weight: must be positive, as there is a prioritizeVerb"
        for each in extender.managed_resources:
            if not is_extended(each.name):
                yield f"extenders[{index}].managedResources: {each.name} is not an extended resource"
    if twice := repeated(each.name for extender in extenders for each in extender.managed_resources):
        yield f"extenders: managedResources names {twice} twice"
    if sum(bool(each.bind_verb) for each in extenders) > 1:
        yield "extenders: only one may have a bindVerb"
