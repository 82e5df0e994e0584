"""Helm's hooks. `helm template` prints them all, but an install or an upgrade creates only its own."""

from collections.abc import Mapping

_HOOK = "helm.sh/hook"
_LATER = {"pre-delete", "post-delete", "pre-rollback", "post-rollback", "test", "test-success", "test-failure"}

REASON = "Helm hook that is no part of an install"


def is_outside_install(annotations: Mapping[str, object]) -> bool:
    events = annotations.get(_HOOK)
    return isinstance(events, str) and {event.strip().lower() for event in events.split(",")} <= _LATER
