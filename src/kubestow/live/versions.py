"""Listing a kind in the newest of its versions that the API server serves."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from kubestow.api.kind import Kind
from kubestow.api.meta import Object
from kubestow.kube.errors import NotFound
from kubestow.kube.resources import Resource

T = TypeVar("T")


def resources_of(kind: Kind[Object]) -> list[Resource]:
    """The preferred version first."""
    return [Resource(kind.api_version_of(version), kind.name, kind.plural) for version in kind.versions]


async def in_served_version(kind: Kind[Object], list_in: Callable[[Resource], Awaitable[T]]) -> T:
    """Raises NotFound if no version is served."""
    *newer, oldest = resources_of(kind)
    for resource in newer:
        try:
            return await list_in(resource)
        except NotFound:
            continue
    return await list_in(oldest)
