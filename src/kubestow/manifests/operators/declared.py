"""The adapter of any kind that has a declaration."""

from collections.abc import Iterable
from functools import cache, partial
from pathlib import Path
from typing import Any

from kubestow.api.conversion import JsonObject
from kubestow.api.gang import Gang
from kubestow.api.kind import Kind
from kubestow.api.meta import Object, Struct, to_builtins
from kubestow.api.pod import Pod
from kubestow.api.pod_set import PodSet
from kubestow.manifests.controllers.context import ControllerContext
from kubestow.manifests.controllers.owners import Owners
from kubestow.manifests.operator_kinds import WorkloadKind
from kubestow.manifests.operators.adapter import ConditionStatus, OperatorAdapter
from kubestow.manifests.operators.declarations import DeclaredPodSet, KindDeclaration, labels_for, read_declarations
from kubestow.manifests.read.sources import Source


class DeclaredSpec(Struct, frozen=True):
    declared_pod_sets: tuple[DeclaredPodSet, ...]
    suspend: bool = False


class DeclaredWorkload(Object, frozen=True, kw_only=True):
    spec: DeclaredSpec
    status: ConditionStatus = ConditionStatus()


class DeclaredAdapter(OperatorAdapter[DeclaredWorkload]):
    struct = DeclaredWorkload
    has_scale = True

    def __init__(self, declaration: KindDeclaration, kind: Kind[Any]) -> None:
        super().__init__(kind)
        self._declaration = declaration
        has_several = len(declaration.pod_sets) > 1 or declaration.pod_sets[0].for_each
        self.pod_set_label = declaration.pod_set_label or ("kubestow.io/pod-set" if has_several else "")

    def convert(self, workload: JsonObject) -> None:
        """Keep only what the declaration names. A snapshot file has that form already."""
        if isinstance(spec := workload.get("spec"), dict) and "declaredPodSets" in spec:
            return
        pod_sets = tuple(found for each in self._declaration.pod_sets for found in each.read(workload))
        workload["spec"] = to_builtins(DeclaredSpec(pod_sets, self._declaration.is_suspended(workload)))
        if not self._declaration.finished_conditions:
            workload.pop("status", None)

    def is_suspended(self, workload: DeclaredWorkload) -> bool:
        return workload.spec.suspend

    def is_finished(self, workload: DeclaredWorkload) -> bool:
        return workload.status.has(*self._declaration.finished_conditions)

    def own_labels(self, workload: DeclaredWorkload) -> dict[str, str]:
        return labels_for(self._declaration.labels, workload.name)

    def claimed_pods(self, owners: Owners, workload: DeclaredWorkload) -> Iterable[Pod]:
        is_named = any("$" in value for value in self._declaration.labels.values())
        return super().claimed_pods(owners, workload) if is_named else ()

    def pod_set_of(self, pod: Pod) -> str:
        return super().pod_set_of(pod).lower()

    def pod_sets(self, workload: DeclaredWorkload) -> list[PodSet]:
        return [_pod_set(each, workload, at_maximum=False) for each in workload.spec.declared_pod_sets]

    def resolved_pod_sets(self, context: ControllerContext, workload: DeclaredWorkload) -> list[PodSet]:
        return [
            _pod_set(each, workload, at_maximum=context.at_max_replicas) for each in workload.spec.declared_pod_sets
        ]

    def counted_pods(self, context: ControllerContext, workload: DeclaredWorkload) -> list[Pod]:
        is_job = self._declaration.finished_conditions
        return context.pods_under(self.kind, workload) + (self.succeeded_pods(context, workload) if is_job else [])

    def gangs(self, context: ControllerContext, workload: DeclaredWorkload) -> list[Gang]:
        pods = context.pods_under(self.kind, workload) if self._declaration.gang else []
        return self.one_gang(context, workload, pods, len(pods))


def _pod_set(declared: DeclaredPodSet, workload: Object, *, at_maximum: bool) -> PodSet:
    """With a minimum, the count is only what a new workload starts with."""
    count = declared.count
    if declared.min_count is not None:
        count = max(declared.min_count, 0 if workload.metadata.uid else count)
    if declared.max_count is not None:
        count = declared.max_count if at_maximum else min(count, declared.max_count)
    return PodSet(declared.name, declared.template, count, declared.path)


def declared_kinds(paths: Iterable[Source]) -> list[WorkloadKind]:
    """The kinds that these files declare. Raises InputError."""
    return [_kind(declaration) for path in paths for declaration in read_declarations(path)]


def _kind(declaration: KindDeclaration) -> WorkloadKind:
    group, _, version = declaration.api_version.partition("/")
    make = partial(DeclaredAdapter, declaration)
    return WorkloadKind(group, declaration.kind, version, lambda: make, plural=declaration.plural, converted=True)


def shipped_adapter(kind: Kind[Any]) -> DeclaredAdapter:
    return DeclaredAdapter(_shipped()[kind.api_version, kind.name], kind)


@cache
def _shipped() -> dict[tuple[str, str], KindDeclaration]:
    found = read_declarations(Path(__file__).with_name("declarations.yaml"))
    return {(each.api_version, each.kind): each for each in found}
