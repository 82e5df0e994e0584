"""What all objects share, and how they are converted from and to JSON values."""

import hashlib
from collections.abc import Callable, Iterable
from datetime import datetime
from operator import attrgetter
from typing import Annotated, Any, Self, TypeVar

import msgspec

from kubestow.api.quantity import Quantity, quantity

T = TypeVar("T")
Time = Annotated[datetime, msgspec.Meta(tz=True)]
Int64 = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]


class Struct(msgspec.Struct, frozen=True, gc=False, omit_defaults=True, rename="camel"):
    """Base of every API type. Objects are shared between forks, so their maps must not be changed either."""

    def replace(self, **changes: Any) -> Self:
        return msgspec.structs.replace(self, **changes)


def qualified_kind(group: str, kind: str) -> str:
    """`Job.batch.volcano.sh`, but `Job` for Kubernetes' own. The group of a custom resource always has a dot."""
    return f"{kind}.{group}" if "." in group else kind


class OwnerReference(Struct, frozen=True):
    kind: str = ""
    name: str = ""
    api_version: str = ""
    uid: str = ""
    controller: bool = False

    @property
    def qualified_kind(self) -> str:
        """Without an apiVersion, the owner is taken to be of Kubernetes' own kind."""
        if "." not in self.api_version:
            return self.kind
        return qualified_kind(self.api_version.partition("/")[0], self.kind)


class ObjectMeta(Struct, frozen=True):
    name: str = ""
    generate_name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: tuple[OwnerReference, ...] = ()
    creation_timestamp: Time | None = None
    deletion_timestamp: Time | None = None

    @property
    def controller(self) -> OwnerReference | None:
        for owner in self.owner_references:
            if owner.controller:
                return owner
        return None


class Object(Struct, frozen=True):
    metadata: ObjectMeta = ObjectMeta()

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def namespace(self) -> str:
        return self.metadata.namespace

    @property
    def labels(self) -> dict[str, str]:
        return self.metadata.labels

    def annotation_values(self, keys: Iterable[str]) -> list[str | None]:
        return list(map(self.metadata.annotations.get, keys))

    @property
    def key(self) -> str:
        """`namespace/name`, or the name alone of a cluster-scoped object."""
        meta = self.metadata
        return f"{meta.namespace}/{meta.name}" if meta.namespace else meta.name


class Condition(Struct, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    last_transition_time: Time | None = None


def decode_hook(kind: type, value: Any) -> Any:
    if type(value) not in (str, int, float):
        raise TypeError("Expected a quantity")
    return quantity(value)


encode_hook: Callable[[Quantity], str] = attrgetter("text")


def convert(value: object, kind: type[T]) -> T:
    """Build an API type from JSON values, or raise msgspec.ValidationError."""
    return msgspec.convert(value, kind, dec_hook=decode_hook)


def to_builtins(value: object) -> Any:
    return msgspec.to_builtins(value, enc_hook=encode_hook)


def digest(value: object) -> str:
    """Short text that stands for API values in stored state. The order of a map does not count."""
    return hashlib.sha256(msgspec.json.encode(value, enc_hook=encode_hook, order="sorted")).hexdigest()[:16]


signature = msgspec.msgpack.Encoder(enc_hook=encode_hook).encode
"""Bytes that stand for API values in a cache key: maps make the values themselves unhashable."""
