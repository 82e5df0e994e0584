"""Sets of CPUs or NUMA nodes, as Linux and the kubelet write them."""

import re
from collections.abc import Iterable
from itertools import groupby

_RANGE = re.compile(r"([0-9]{1,5})(?:-([0-9]{1,5}))?")


def parse_list(text: str) -> frozenset[int]:
    """Read `0-3,8`, or raise ValueError."""
    members: set[int] = set()
    for part in text.split(",") if text.strip() else ():
        match = _RANGE.fullmatch(part.strip())
        if not match or (first := int(match[1])) > (last := int(match[2] or match[1])):
            raise ValueError(f"{text[:40]!r} is not a list such as 0-3,8")
        members.update(range(first, last + 1))
    return frozenset(members)


def parse_mask(text: str) -> frozenset[int]:
    """Read `00000001,0000ff00`, or raise ValueError."""
    mask = int("".join(word.zfill(8) for word in text.split(",")), 16)
    return frozenset(bit for bit in range(mask.bit_length()) if mask >> bit & 1)


def format_list(members: Iterable[int]) -> str:
    runs = ([member for _, member in run] for _, run in groupby(enumerate(sorted(members)), lambda at: at[1] - at[0]))
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
