"""Durations as Go programs write them."""

import re
from datetime import timedelta

_PART = re.compile(r"(\d{1,9}(?:\.\d+)?)(ms|s|m|h)")
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_LONGEST = 100 * 365 * 86400


def parse_duration(text: str) -> timedelta:
    """Raises ValueError."""
    if text != "0" and (not text or _PART.sub("", text)):
        raise ValueError("write a duration such as 90s, 15m or 1h30m")
    return timedelta(seconds=min(_LONGEST, sum(float(number) * _SECONDS[unit] for number, unit in _PART.findall(text))))
