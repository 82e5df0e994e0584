"""Every kind that kubestow reads. Decoding, live listing, snapshot files and the planner's RBAC follow from it."""

from kubestow.api import kinds
from kubestow.api.kind import Kind, ReadBy
from kubestow.api.meta import Object
from kubestow.engine import plugins

KINDS = {(kind.group, kind.name): kind for kind in (*kinds.BUILT_IN, *plugins.KINDS)}
"""By API group and kind."""

BY_API_VERSION = {
    (kind.api_version_of(version), kind.name): (kind, conversion)
    for kind in KINDS.values()
    for version, conversion in kind.versions.items()
}


def read_by(role: ReadBy) -> list[Kind[Object]]:
    """The kinds that a role reads live, whichever plugins it runs."""
    return [kind for kind in KINDS.values() if role in kind.read_by]
