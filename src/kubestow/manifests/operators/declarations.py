"""Declarations of workload kinds, which say where a kind's pod templates and counts are."""

import re
from collections.abc import Iterator
from string import Template
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta

from kubestow.api.errors import InputError
from kubestow.api.meta import ObjectMeta, Struct, convert
from kubestow.api.pod import Container, EphemeralSource, PodSpec, PodTemplate, Resources, Volume
from kubestow.api.pod_set import MAIN
from kubestow.api.storage import PersistentVolumeClaimTemplate
from kubestow.api.text import printable
from kubestow.api.workloads import Count
from kubestow.manifests.decode.decoder import without_nulls
from kubestow.manifests.decode.errors import at, described
from kubestow.manifests.operators.templates import patched, with_labels
from kubestow.manifests.read import sources
from kubestow.manifests.read.documents import Unreadable
from kubestow.manifests.reader import documents_of

T = TypeVar("T")

_STEP = re.compile(r"\[([^\]]+)\]|([^.\[\]]+)")
Paths = str | tuple[str, ...]
"""Of several, the first that is present counts."""


class DeclaredPodSet(Struct, frozen=True):
    """What is kept of an object."""

    name: str
    path: str
    template: PodTemplate
    count: Count
    min_count: Count | None = None
    max_count: Count | None = None


class PodSetDeclaration(Struct, frozen=True, forbid_unknown_fields=True):
    name: str = ""
    for_each: str = ""
    template: str = ""
    pod_spec: str = ""
    pod_metadata: str = ""
    labels: dict[str, str] = {}
    containers: tuple[Container, ...] = ()
    resources: dict[str, str] = {}
    """By container."""
    volume_claim_template: str = ""
    count: Paths | Count = 1
    times: Paths = ()
    min_count: Paths = ()
    max_count: Paths = ()
    optional: bool = False

    def __post_init__(self) -> None:
        if not (self.template or self.pod_spec or self.containers or self.resources):
            raise ValueError("needs template, podSpec, containers or resources")

    def read(self, workload: dict[str, Any]) -> Iterator[DeclaredPodSet]:
        """Raises msgspec.ValidationError."""
        root = _Place(workload, "")
        if self.for_each and not self.optional:
            root.require(self.for_each)
        for name, place in root.entries(self.for_each) if self.for_each else [("", root)]:
            source = self.template or self.pod_spec
            if self.optional and place.at(source).value is None:
                continue
            place.require(source)
            times = place.count(self.times, 1)
            count = self.count if isinstance(self.count, int) else place.count(self.count, 1)
            yield DeclaredPodSet(
                "-".join(filter(None, (self.name, name.lower()))) or MAIN,
                place.at(self.template).path if self.template else "pod",
                with_labels(self._template(place), labels_for(self.labels, str(root.at("metadata.name").value))),
                count * times,
                place.count(self.min_count, 0) * times if self.min_count else None,
                place.count(self.max_count, 0) * times or None,
            )

    def _template(self, place: "_Place") -> PodTemplate:
        template = place.get(self.template, PodTemplate) or PodTemplate()
        meta = place.get(self.pod_metadata, ObjectMeta) or template.metadata
        spec = place.get(self.pod_spec, PodSpec) or template.spec
        given = ((name, place.get(path, Resources)) for name, path in self.resources.items())
        sized = tuple(Container(name, resources=own) for name, own in given if own is not None)
        if f"{self.pod_spec}.resources" in self.resources.values():  # they are a container's, and not the pod's
            spec = spec.replace(resources=None)
        added = patched(PodSpec(self.containers), PodSpec(sized))
        spec = spec.replace(
            containers=patched(added, PodSpec(_named(spec.containers, "container"))).containers,
            init_containers=_named(spec.init_containers, "init-container"),
        )
        if claim := place.get(self.volume_claim_template, PersistentVolumeClaimTemplate):
            spec = spec.replace(volumes=(*spec.volumes, Volume("storage", ephemeral=EphemeralSource(claim))))
        return PodTemplate(meta, spec)


class KindDeclaration(Struct, frozen=True, forbid_unknown_fields=True):
    api_version: Annotated[str, Meta(pattern=r"^[a-z0-9-]+(\.[a-z0-9-]+)+/[a-z0-9]+\Z")]
    kind: Annotated[str, Meta(pattern=r"^[A-Za-z][A-Za-z0-9]*\Z")]
    pod_sets: Annotated[tuple[PodSetDeclaration, ...], Meta(min_length=1)]
    plural: Annotated[str, Meta(pattern=r"^[a-z0-9-]*\Z")] = ""
    labels: dict[str, str] = {}
    pod_set_label: str = ""
    suspend: str = ""
    finished_conditions: tuple[str, ...] = ()
    gang: bool = False

    def is_suspended(self, workload: dict[str, Any]) -> bool:
        return bool(_Place(workload, "").get(self.suspend, bool))


def _named(containers: tuple[Container, ...], prefix: str) -> tuple[Container, ...]:
    return tuple(each.replace(name=each.name or f"{prefix}-{index}") for index, each in enumerate(containers))


def labels_for(labels: dict[str, str], name: str) -> dict[str, str]:
    return {key: Template(value).safe_substitute(name=name) for key, value in labels.items()}


def read_declarations(source: sources.Source) -> list[KindDeclaration]:
    """Raises InputError."""
    path, name = sources.locate(source)
    found = []
    try:
        for data, place, _ in documents_of(sources.text_of(path, lambda size: None)):
            value = without_nulls(msgspec.json.decode(data))
            try:
                found += [] if value is None else [convert(value, KindDeclaration)]
            except msgspec.ValidationError as error:
                raise Unreadable(at(place, described(str(error), value))) from None
    except OSError as error:
        raise InputError(printable(f"{name}: {error.strerror or error}")) from None
    except (Unreadable, msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InputError(printable(f"{name}: {error}")) from None
    if not found:
        raise InputError(printable(f"{name}: declares no kind"))
    return found


class _Place:
    """A value in an object, with the path that leads to it."""

    def __init__(self, value: Any, path: str) -> None:
        self.value, self.path = value, path

    def at(self, path: str) -> "_Place":
        """As in `spec.roles[0].template` or `metadata.labels[example.com/size]`. A single dot is the value itself."""
        value = self.value
        for step in map("".join, _STEP.findall(path)):
            if isinstance(value, list):
                value = dict(zip(map(str, range(len(value))), value, strict=True))
            value = value.get(step) if isinstance(value, dict) else None
        return _Place(value, f"{self.path}.{path}".strip("."))

    def require(self, path: str) -> None:
        if (place := self.at(path)).value is None:
            raise msgspec.ValidationError(f"{place.path}: is missing, though its declaration names it")

    def get(self, path: str, kind: type[T]) -> T | None:
        place = self.at(path)
        if not path or place.value is None:
            return None
        try:
            return convert(place.value, kind)
        except msgspec.ValidationError as error:
            joint = "." if " - at `$" in str(error) else ": "
            raise msgspec.ValidationError(f"{place.path}{joint}{described(str(error), place.value)}") from None

    def count(self, paths: Paths, default: int) -> int:
        """An annotation has its number as text."""
        for place in map(self.at, [paths] if isinstance(paths, str) else paths):
            if place.value is not None:
                if not re.fullmatch(r"[0-9]{1,9}", str(place.value)):
                    raise msgspec.ValidationError(f"{place.path}: expected a whole number, 0 or more")
                return int(place.value)
        return default

    def entries(self, path: str) -> list[tuple[str, "_Place"]]:
        """The values of a map by their keys, or the items of a list by their names or indexes."""
        place = self.at(path)
        if isinstance(place.value, dict):
            return [(key, _Place(value, f"{place.path}.{key}")) for key, value in place.value.items()]
        if not isinstance(place.value, list | None):
            raise msgspec.ValidationError(f"{place.path}: expected a list or a mapping")
        items = [_Place(value, f"{place.path}[{index}]") for index, value in enumerate(place.value or ())]
        return [(str(item.at("name").value or index), item) for index, item in enumerate(items)]
