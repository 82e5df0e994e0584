"""The bounds that HorizontalPodAutoscalers and KEDA's ScaledObjects set to a workload's replicas."""

from collections.abc import Mapping
from typing import Any

from kubestow.api.ignored import Ignored
from kubestow.api.kind import Kind
from kubestow.api.meta import Object, Struct, qualified_kind
from kubestow.api.workload_annotations import KEDA_PAUSED, KEDA_PAUSED_REPLICAS
from kubestow.api.workloads import Count
from kubestow.manifests.apiserver.store import Store
from kubestow.manifests.controllers.adapter import WorkloadAdapter
from kubestow.manifests.controllers.context import is_index
from kubestow.manifests.operator_kinds import AUTOSCALER_KINDS, SCALED_OBJECT
from kubestow.manifests.warnings import Warnings

_NO_TARGET = "its target is not in the input, or is of a kind that kubestow cannot scale"


class ScaleTarget(Struct, frozen=True):
    name: str
    kind: str = "Deployment"
    api_version: str = ""


class HorizontalPodAutoscalerSpec(Struct, frozen=True):
    scale_target_ref: ScaleTarget
    max_replicas: Count | None = None
    min_replicas: Count = 1


class HorizontalPodAutoscaler(Object, frozen=True, kw_only=True):
    spec: HorizontalPodAutoscalerSpec

    def bounds(self, replicas: int) -> tuple[int, int]:
        """It leaves alone a workload that was scaled to zero by hand."""
        spec = self.spec
        if not replicas and spec.min_replicas:
            return 0, 0
        return spec.min_replicas, max(spec.min_replicas, replicas if spec.max_replicas is None else spec.max_replicas)


class ScaledObjectSpec(Struct, frozen=True):
    scale_target_ref: ScaleTarget
    min_replica_count: Count = 0
    max_replica_count: Count = 100
    idle_replica_count: Count | None = None


class ScaledObject(Object, frozen=True, kw_only=True):
    spec: ScaledObjectSpec

    def bounds(self, replicas: int) -> tuple[int, int]:
        spec, annotations = self.spec, self.metadata.annotations
        if is_index(paused_at := annotations.get(KEDA_PAUSED_REPLICAS, "")):
            return int(paused_at), int(paused_at)
        if annotations.get(KEDA_PAUSED, "").lower() == "true":
            return replicas, replicas
        is_idle = self.metadata.uid and replicas == spec.idle_replica_count
        return replicas if is_idle else spec.min_replica_count, max(spec.min_replica_count, spec.max_replica_count)


def scale_targets(
    store: Store, warnings: Warnings, adapters: Mapping[str, WorkloadAdapter[Any]], *, at_maximum: bool
) -> None:
    """Bring each target in the store within its autoscaler's bounds, or to the upper one."""
    for kind in AUTOSCALER_KINDS:
        for scaler in store.all(kind).values():
            owner = scaler.metadata.controller
            if (
                owner
                and owner.kind == SCALED_OBJECT.name
                and f"{scaler.namespace}/{owner.name}" in store.all(SCALED_OBJECT)
            ):
                continue
            if target := _target(store, adapters, scaler):
                target_kind, workload = target
                least, most = scaler.bounds(workload.spec.replicas)
                replicas = most if at_maximum else min(max(workload.spec.replicas, least), most)
                if replicas != workload.spec.replicas:
                    scaled = workload.replace(spec=workload.spec.replace(written_replicas=replicas))
                    # The further pods are those of the autoscaler's manifest, if it is one.
                    cause = (target_kind, workload.key) if scaler.metadata.uid else (kind, scaler.key)
                    store.put(target_kind, scaled, store.source(*cause))
            elif at_maximum or (not scaler.metadata.uid and scaler.bounds(1)[0] > 1):
                warnings.add(_NO_TARGET, f"{kind.name} {scaler.key}")
                warnings.ignore(Ignored(kind.api_version, kind.name, 1, True, _NO_TARGET, blocking=True))


def _target(
    store: Store, adapters: Mapping[str, WorkloadAdapter[Any]], scaler: HorizontalPodAutoscaler | ScaledObject
) -> tuple[Kind[Object], Any] | None:
    named = scaler.spec.scale_target_ref
    adapter = adapters.get(qualified_kind(named.api_version.rpartition("/")[0], named.kind))
    found = store.all(adapter.kind).get(f"{scaler.namespace}/{named.name}") if adapter else None
    return (adapter.kind, found) if adapter and found and adapter.has_replicas else None
