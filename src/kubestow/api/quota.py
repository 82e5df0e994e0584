"""ResourceQuota."""

from typing import Literal

from kubestow.api.meta import Object, Struct
from kubestow.api.quantity import Quantity

Scope = Literal[
    "Terminating",
    "NotTerminating",
    "BestEffort",
    "NotBestEffort",
    "PriorityClass",
    "CrossNamespacePodAffinity",
    "VolumeAttributesClass",
]


class ScopeRequirement(Struct, frozen=True):
    scope_name: Scope
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"] = "Exists"
    values: tuple[str, ...] = ()


class ScopeSelector(Struct, frozen=True):
    match_expressions: tuple[ScopeRequirement, ...] = ()


class QuotaSpec(Struct, frozen=True):
    hard: dict[str, Quantity] = {}
    scopes: tuple[Scope, ...] = ()
    scope_selector: ScopeSelector = ScopeSelector()


class QuotaStatus(Struct, frozen=True):
    used: dict[str, Quantity] = {}


class ResourceQuota(Object, frozen=True):
    spec: QuotaSpec = QuotaSpec()
    status: QuotaStatus = QuotaStatus()
