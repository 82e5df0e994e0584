"""The admission plugins that bear on placement and are off by default. Managed clusters enable most of them.

They mirror those of `plugin/pkg/admission`, and OpenShift's `openshift-kube-apiserver/admission/scheduler/nodeenv`.
Each takes a pod's spec and its namespace's annotations, returns the new spec, and may raise InvalidObject.
"""

from collections.abc import Callable, Iterable, Mapping

import msgspec

from kubestow.api.node import HOSTNAME
from kubestow.api.pod import PodSpec
from kubestow.api.resources import CPU, MEMORY, is_extended
from kubestow.api.taints import Toleration
from kubestow.manifests.apiserver.validation import InvalidObject

EXTENDED_RESOURCE_TOLERATION = "ExtendedResourceToleration"
POD_NODE_SELECTOR = "PodNodeSelector"
POD_TOLERATION_RESTRICTION = "PodTolerationRestriction"
PROJECT_NODE_SELECTOR = "scheduling.openshift.io/OriginPodNodeEnvironment"

PROJECT_SELECTOR = "openshift.io/node-selector"
_NAMESPACE_SELECTOR = "scheduler.alpha.kubernetes.io/node-selector"
_DEFAULT_TOLERATIONS = "scheduler.alpha.kubernetes.io/defaultTolerations"
_ALLOWED_TOLERATIONS = "scheduler.alpha.kubernetes.io/tolerationsWhitelist"
ANNOTATIONS = {
    PROJECT_SELECTOR: PROJECT_NODE_SELECTOR,
    _NAMESPACE_SELECTOR: POD_NODE_SELECTOR,
    _DEFAULT_TOLERATIONS: POD_TOLERATION_RESTRICTION,
    _ALLOWED_TOLERATIONS: POD_TOLERATION_RESTRICTION,
}
"""The annotations of a namespace, each with the plugin that reads it."""

_MEMORY_PRESSURE = Toleration("node.kubernetes.io/memory-pressure", "Exists", effect="NoSchedule")


def _limit_anti_affinity(spec: PodSpec, annotations: Mapping[str, str]) -> PodSpec:
    if any(term.topology_key != HOSTNAME for term in spec.affinity.pod_anti_affinity.required):
        raise InvalidObject(f"affinity.podAntiAffinity: LimitPodHardAntiAffinityTopology allows only {HOSTNAME}")
    return spec


def _add_namespace_selector(spec: PodSpec, annotations: Mapping[str, str]) -> PodSpec:
    return _with_selector(spec, annotations, _NAMESPACE_SELECTOR)


def _add_project_selector(spec: PodSpec, annotations: Mapping[str, str]) -> PodSpec:
    return spec if _NAMESPACE_SELECTOR in annotations else _with_selector(spec, annotations, PROJECT_SELECTOR)


def _with_selector(spec: PodSpec, annotations: Mapping[str, str], key: str) -> PodSpec:
    if not (text := annotations.get(key)):
        return spec
    selector = {}
    for term in text.split(","):
        label, equals, value = map(str.strip, term.partition("="))
        if not (label and equals) or "=" in value or "!" in label:
            raise InvalidObject(f"nodeSelector: the namespace's {key} is not a list of label=value")
        if spec.node_selector.get(label, value) != value:
            raise InvalidObject(f"nodeSelector[{label}]: the namespace's {key} wants {value!r}")
        selector[label] = value
    return spec.replace(node_selector=spec.node_selector | selector)


def _add_namespace_tolerations(spec: PodSpec, annotations: Mapping[str, str]) -> PodSpec:
    resources = [each.resources for each in spec.containers + spec.init_containers]
    resources += [spec.resources] if spec.resources else []
    best_effort = not any(
        each.requests.get(name) or each.limits.get(name) for each in resources for name in (CPU, MEMORY)
    )
    added = _tolerations_in(annotations, _DEFAULT_TOLERATIONS) + (() if best_effort else (_MEMORY_PRESSURE,))
    return _with_tolerations(spec, [each for each in added if not _is_within(each, spec.tolerations)])


def check_allowed_tolerations(spec: PodSpec, annotations: Mapping[str, str]) -> None:
    """The second half of PodTolerationRestriction, which sees what all other plugins have added."""
    if allowed := _tolerations_in(annotations, _ALLOWED_TOLERATIONS):
        for each in spec.tolerations:
            if not _is_within(each, allowed):
                raise InvalidObject(
                    f"tolerations: the namespace's {_ALLOWED_TOLERATIONS} lacks {each.key or 'any key'}"
                )


def _tolerations_in(annotations: Mapping[str, str], key: str) -> tuple[Toleration, ...]:
    if not (text := annotations.get(key)):
        return ()
    try:
        # Go reads the keys in any case, and old examples have them capitalised.
        listed = msgspec.json.decode(text, type=list[dict[str, object]] | None) or ()
        lowered = [{name.lower(): value for name, value in each.items()} for each in listed]
        return msgspec.convert(lowered, tuple[Toleration, ...])
    except msgspec.DecodeError as error:
        raise InvalidObject(f"tolerations: the namespace's {key} cannot be read: {error}") from None


def _is_within(toleration: Toleration, others: Iterable[Toleration]) -> bool:
    return any(
        other.effect in ("", toleration.effect)
        and other.key in ("", toleration.key)
        and (other.operator == "Exists" or (toleration.operator != "Exists" and other.value == toleration.value))
        for other in others
    )


def _tolerate_extended_resources(spec: PodSpec, annotations: Mapping[str, str]) -> PodSpec:
    names = {
        name
        for container in spec.containers + spec.init_containers
        for name in (*container.resources.requests, *container.resources.limits)
        if is_extended(name)
    }
    return _with_tolerations(spec, [Toleration(name, "Exists", effect="NoSchedule") for name in sorted(names)])


def _with_tolerations(spec: PodSpec, tolerations: list[Toleration]) -> PodSpec:
    added = tuple(each for each in tolerations if each not in spec.tolerations)
    return spec.replace(tolerations=spec.tolerations + added) if added else spec


PLUGINS: dict[str, Callable[[PodSpec, Mapping[str, str]], PodSpec]] = {
    "LimitPodHardAntiAffinityTopology": _limit_anti_affinity,
    POD_NODE_SELECTOR: _add_namespace_selector,
    POD_TOLERATION_RESTRICTION: _add_namespace_tolerations,
    EXTENDED_RESOURCE_TOLERATION: _tolerate_extended_resources,
    PROJECT_NODE_SELECTOR: _add_project_selector,
}
"""In the API server's order."""
