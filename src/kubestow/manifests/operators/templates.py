"""The changes that operators make to a pod template."""

from collections.abc import Iterable
from hashlib import sha1
from typing import Any, TypeVar

from kubestow.api.meta import ObjectMeta, Struct
from kubestow.api.pod import (
    Affinity,
    Container,
    NodeAffinity,
    PodAffinity,
    PodAffinityTerm,
    PodSpec,
    PodTemplate,
    Resources,
)
from kubestow.api.quantity import quantity
from kubestow.api.selectors import LabelSelector, Requirement

S = TypeVar("S", bound=Struct)

_MERGED = (PodTemplate, ObjectMeta, PodSpec, Container, Resources, Affinity, NodeAffinity, PodAffinity)
_MERGED_BY_NAME = ("containers", "init_containers", "volumes", "resource_claims", "scheduling_gates")


def patched(base: S, patch: S) -> S:
    """As by a strategic merge patch. The patch may be of a subclass, whose own fields are left out."""
    blank, changes = type(base)(), dict[str, Any]()
    for name in base.__struct_fields__:
        old, new = getattr(base, name), getattr(patch, name)
        if new == getattr(blank, name):
            continue
        if isinstance(old, dict):
            changes[name] = old | new
        elif name in _MERGED_BY_NAME:
            changes[name] = _merged_by_name(old, new)
        else:
            changes[name] = patched(old, new) if isinstance(old, _MERGED) else new
    return base.replace(**changes)


def _merged_by_name(base: tuple[Any, ...], patch: tuple[Any, ...]) -> tuple[Any, ...]:
    patches, known = {each.name: each for each in patch}, {each.name for each in base}

    def merged(old: Any) -> Any:
        new = patches.get(old.name, old)
        return patched(old, new) if isinstance(old, Container) else new

    return (*map(merged, base), *(each for each in patch if each.name not in known))


def resources(requests: tuple[str, str], limits: tuple[str, str]) -> Resources:
    """From pairs of CPU and memory."""
    return Resources(*({"cpu": quantity(cpu), "memory": quantity(memory)} for cpu, memory in (requests, limits)))


def with_spec(template: PodTemplate, **changes: Any) -> PodTemplate:
    return template.replace(spec=template.spec.replace(**changes))


def with_labels(template: PodTemplate, labels: dict[str, str]) -> PodTemplate:
    return template.replace(metadata=template.metadata.replace(labels=template.metadata.labels | labels))


def with_container(template: PodTemplate, container: Container, field: str = "containers") -> PodTemplate:
    """Unless the template has one of that name."""
    present = getattr(template.spec, field)
    if any(each.name == container.name for each in present):
        return template
    return with_spec(template, **{field: (*present, container)})


def unique_key(scope: str, name: str) -> str:
    """The value of the label by which JobSet and LeaderWorkerSet tell their groups of pods apart."""
    return sha1(f"{scope}/{name}".encode(), usedforsecurity=False).hexdigest()


def with_exclusive_domain(
    template: PodTemplate,
    level: str,
    label: str,
    *,
    beside: Iterable[Requirement] = (),
    rivals: Iterable[Requirement] = (),
    namespaces: LabelSelector | None = None,
) -> PodTemplate:
    """The pods that agree on `label` share a domain, which has no pod with another value.

    `beside` narrows the pods that must be there, and `rivals` those that may not be.
    """
    own, affinity = (template.metadata.labels[label],), template.spec.affinity

    def with_term(terms: PodAffinity, *requirements: Requirement) -> PodAffinity:
        term = PodAffinityTerm(level, LabelSelector(match_expressions=requirements), namespace_selector=namespaces)
        return terms.replace(required=(*terms.required, term))

    others = Requirement(label, "Exists"), Requirement(label, "NotIn", own), *rivals
    affinity = affinity.replace(
        pod_affinity=with_term(affinity.pod_affinity, Requirement(label, "In", own), *beside),
        pod_anti_affinity=with_term(affinity.pod_anti_affinity, *others),
    )
    return with_spec(template, affinity=affinity)
