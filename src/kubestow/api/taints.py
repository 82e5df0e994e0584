"""Taints and tolerations, of nodes and of DRA devices."""

import re
from collections.abc import Iterable
from typing import Literal

from kubestow.api.meta import Struct


class Taint(Struct, frozen=True):
    key: str
    value: str = ""
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute", "None"] = "NoSchedule"

    def __str__(self) -> str:
        return f"{self.key}{'=' if self.value else ''}{self.value}:{self.effect}"


class Toleration(Struct, frozen=True):
    key: str = ""
    operator: Literal["", "Equal", "Exists", "Gt", "Lt"] = ""
    value: str = ""
    effect: Literal["", "NoSchedule", "PreferNoSchedule", "NoExecute"] = ""

    def tolerates(self, taint: Taint) -> bool:
        return (
            self.effect in ("", taint.effect)
            and self.key in ("", taint.key)
            and (self.operator == "Exists" or self._accepts(taint.value))
        )

    @property
    def compares(self) -> bool:
        return self.operator in ("Gt", "Lt")

    def _accepts(self, value: str) -> bool:
        """`Gt` tolerates a taint whose value is the greater one (KEP-5471)."""
        if not self.compares:
            return self.value == value
        own, other = _int64(self.value), _int64(value)
        return own is not None and other is not None and (other > own if self.operator == "Gt" else other < own)


def _int64(text: str) -> int | None:
    """Only the canonical form counts: no plus sign and no leading zero."""
    return int(text) if re.fullmatch(r"0|-?[1-9][0-9]{0,18}", text) and -(2**63) <= int(text) < 2**63 else None


UNSCHEDULABLE = Taint("node.kubernetes.io/unschedulable")
OUTAGE_TOLERATIONS = tuple(
    Toleration(f"node.kubernetes.io/{name}", "Exists", effect="NoExecute") for name in ("not-ready", "unreachable")
)
"""What the admission plugin DefaultTolerationSeconds adds to every pod."""


def tolerated(taint: Taint, tolerations: Iterable[Toleration]) -> bool:
    return any(toleration.tolerates(taint) for toleration in tolerations)


def blocking(taints: Iterable[Taint], tolerations: tuple[Toleration, ...]) -> list[Taint]:
    """The NoSchedule and NoExecute taints that are not tolerated."""
    return [t for t in taints if t.effect in ("NoSchedule", "NoExecute") and not tolerated(t, tolerations)]
