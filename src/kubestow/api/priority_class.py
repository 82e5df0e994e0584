"""PriorityClass, `scheduling.k8s.io/v1`."""

from typing import Literal

from kubestow.api.meta import Object
from kubestow.api.pod import Priority


class PriorityClass(Object, frozen=True):
    value: Priority = 0
    global_default: bool = False
    preemption_policy: Literal["PreemptLowerPriority", "Never"] = "PreemptLowerPriority"
