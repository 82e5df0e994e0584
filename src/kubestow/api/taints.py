"""Taints and tolerations, of nodes and of DRA devices."""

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
    operator: Literal["", "Equal", "Exists"] = ""
    value: str = ""
    effect: Literal["", "NoSchedule", "PreferNoSchedule", "NoExecute"] = ""

    def tolerates(self, taint: Taint) -> bool:
        return (
            self.effect in ("", taint.effect)
            and self.key in ("", taint.key)
            and (self.operator == "Exists" or self.value == taint.value)
        )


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
