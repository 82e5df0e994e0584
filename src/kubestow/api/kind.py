"""What kubestow must know of a kind of object to decode it, list it and store it."""

import dataclasses
from collections.abc import Callable, Mapping
from enum import Flag, auto
from functools import cached_property
from typing import Generic, TypeVar

from kubestow.api.conversion import JsonObject
from kubestow.api.meta import Object, qualified_kind

T_co = TypeVar("T_co", bound=Object, covariant=True)
Conversion = Callable[[JsonObject], None]
Versions = Mapping[str, Conversion | None]


class ReadBy(Flag):
    """The roles that read a kind from a live cluster. Files are read for every kind."""

    NOBODY = 0
    PLANNER = auto()
    AUTOSCALER = auto()
    SCHEDULER = auto()
    PLANNING = PLANNER | AUTOSCALER
    ALL = PLANNER | AUTOSCALER | SCHEDULER


@dataclasses.dataclass(frozen=True, eq=False)
class Kind(Generic[T_co]):
    """There is one instance for each API group and kind, so it compares by identity."""

    group: str
    name: str
    plural: str
    struct: type[T_co]
    _: dataclasses.KW_ONLY
    versions: Versions = dataclasses.field(default_factory=lambda: {"v1": None})
    """The preferred version first, each with what rewrites it for the struct."""
    to_wire: Conversion | None = None
    """Rewrites the encoded struct into the preferred version, if the two differ."""
    namespaced: bool = False
    field: str = ""
    """The field of Cluster that holds these objects as they are, if it has one."""
    read_by: ReadBy = ReadBy.ALL
    optional: bool = False
    """A server may not serve it, as with a custom resource. It then has no objects."""
    alpha: bool = False
    """Few servers serve it, so its absence gets no warning."""
    if_missing: str = ""
    """What an answer lacks if the kind cannot be listed."""
    per_node: bool = False
    """Each object is named after a node, and a new node gets a copy from a member of its group."""

    @cached_property
    def qualified_name(self) -> str:
        """As `OwnerReference.qualified_kind` names it."""
        return qualified_kind(self.group, self.name)

    @cached_property
    def api_version(self) -> str:
        """Of the preferred version."""
        return self.api_version_of(next(iter(self.versions)))

    def api_version_of(self, version: str) -> str:
        return f"{self.group}/{version}".removeprefix("/")

    def __repr__(self) -> str:
        return f"{self.name}.{self.group}".removesuffix(".")
