"""The replacement of a workload's pods after its template has changed."""

from typing import Annotated, Literal

from msgspec import Meta

from kubestow.api.meta import Struct
from kubestow.api.pod import Pod

PERCENTAGE = r"^[0-9]{1,9}%$"
IntOrPercent = Annotated[int, Meta(ge=0, lt=2**31)] | Annotated[str, Meta(pattern=PERCENTAGE)]
"""A number of pods, or a percentage of them."""


def pods_in(value: IntOrPercent, total: int, *, up: bool) -> int:
    return value if isinstance(value, int) else (int(value[:-1]) * total + 99 * up) // 100


class RollingUpdate(Struct, frozen=True):
    max_surge: IntOrPercent | None = None
    max_unavailable: IntOrPercent | None = None
    partition: Annotated[int, Meta(ge=0)] = 0


class UpdateStrategy(Struct, frozen=True):
    type: Literal["", "RollingUpdate", "Recreate", "OnDelete"] = ""
    rolling_update: RollingUpdate = RollingUpdate()


class Rollout(Struct, frozen=True, kw_only=True):
    """A StatefulSet's and a DaemonSet's `old` and `new` are in pairs; further old pods are only deleted."""

    kind: str
    key: str
    old: tuple[Pod, ...]
    """In the order in which they are deleted. Those without a node are nowhere else in the Cluster."""
    new: tuple[Pod, ...]
    """In the order in which they are created. They are nowhere else in the Cluster."""
    current: tuple[Pod, ...] = ()
    """Pods that have the new template already."""
    replicas: int
    max_surge: int
    max_unavailable: int
    recreate: bool = False
    ordered: bool = False
    """`max_unavailable` pods are deleted at once, and each successor is created only when the one before it runs."""
    keeps_old: bool = False
    """No old pod is deleted until all new ones run, as where traffic is switched between them."""

    @property
    def workload(self) -> str:
        return f"{self.kind} {self.key}"
