"""What a group's scaling activities say of the instances that it lacks."""

import logging
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from kubestow.api.text import printable
from kubestow.autoscaler.clocks import Clock
from kubestow.autoscaler.provider import ProviderError
from kubestow.autoscaler.providers.aws.client import AwsClient
from kubestow.autoscaler.providers.aws.objects import AutoScalingGroup, ScalingActivity

log = logging.getLogger(__name__)

_FAILED = ("Failed", "Cancelled")
_INSTANCE = re.compile(r"\bi-[0-9a-f]+\b")
# Less than a back-off, so that a new process does not count the failure of the scale-up before the last.
_BEFORE_START = timedelta(minutes=2)


@dataclass
class _Shortfall:
    since: datetime
    """Launches that failed before this were for another request."""
    desired: int
    seen: datetime
    error: str = ""
    increase: tuple[int, datetime] | None = None
    """The size that we last asked for, and when."""


class LaunchFailures:
    def __init__(self, client: AwsClient, clock: Clock) -> None:
        self._client, self._clock = client, clock
        self._groups: dict[str, _Shortfall] = {}

    def keep(self, names: Collection[str]) -> None:
        self._groups = {name: each for name, each in self._groups.items() if name in names}

    def note_increase(self, name: str, desired: int, asked: datetime) -> None:
        self._groups[name].increase = desired, asked

    async def of(self, group: AutoScalingGroup, listed: datetime) -> str:
        """Why the instances that the group lacked when it was `listed` will not come. Empty while they may."""
        desired = group.desired_capacity
        known = self._groups.setdefault(group.name, _Shortfall(listed - _BEFORE_START, desired, listed))
        if desired > known.desired:
            size, asked = known.increase or (None, known.seen)
            known.since, known.error, known.increase = asked if size == desired else known.seen, "", None
        known.desired, known.seen = desired, listed
        if len(group.staying) >= desired:
            known.since, known.error = listed, ""
        elif group.has_suspended("Launch"):
            return "its process Launch is suspended"
        else:
            try:
                known.error = _failure(await recent_launches(self._client, group.name), group, known.since)
            except ProviderError as error:
                log.warning("Cannot read scaling activities", extra={"group": group.name, "error": str(error)})
        return known.error


async def recent_launches(client: AwsClient, group: str) -> list[ScalingActivity]:
    """AWS lists those in progress first, and then the newest."""
    activities = await client.read(
        "autoscaling",
        "describe_scaling_activities",
        "Activities",
        list[ScalingActivity],
        AutoScalingGroupName=group,
        PaginationConfig={"MaxItems": 100},
    )
    return [each for each in activities if not each.description.startswith(("Terminating", "Detaching", "Moving"))]


def is_launching(launches: Sequence[ScalingActivity], group: AutoScalingGroup) -> bool:
    """Whether a launch is in progress whose instance the group does not list yet."""
    listed = {each.instance_id for each in group.instances}
    return any(
        each.status_code not in ("Successful", *_FAILED) and listed.isdisjoint(_INSTANCE.findall(each.description))
        for each in launches
    )


def _failure(launches: Sequence[ScalingActivity], group: AutoScalingGroup, since: datetime) -> str:
    failed = [
        each for each in launches if each.status_code in _FAILED and each.start_time >= since.replace(microsecond=0)
    ]
    if not failed or is_launching(launches, group):
        return ""
    return printable((failed[0].status_message or failed[0].description or "a launch has failed")[:500])
