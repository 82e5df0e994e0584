"""The limits that a workload's update strategy sets for its rollouts."""

from kubestow.api.rollout import IntOrPercent, UpdateStrategy, pods_in
from kubestow.manifests.controllers.context import InvalidWorkload


def rolling_update_limits(
    strategy: UpdateStrategy, field: str, surge: IntOrPercent, unavailable: IntOrPercent
) -> tuple[IntOrPercent, IntOrPercent]:
    """maxSurge and maxUnavailable, with these defaults."""
    given = strategy.rolling_update
    surge = surge if given.max_surge is None else given.max_surge
    unavailable = unavailable if given.max_unavailable is None else given.max_unavailable
    if strategy.type in ("", "RollingUpdate") and not any(pods_in(each, 100, up=True) for each in (surge, unavailable)):
        raise InvalidWorkload(f"spec.{field}.rollingUpdate: maxSurge and maxUnavailable may not both be 0")
    return surge, unavailable


def on_delete(strategy: UpdateStrategy) -> str:
    """What blocks the rollout, in the words of a warning."""
    return "updated OnDelete" if strategy.type == "OnDelete" else ""
