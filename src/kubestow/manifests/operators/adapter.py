"""What the adapters of operators' workloads share."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, TypeVar

from kubestow.api.gang import Gang, GangName, TopologyRequest
from kubestow.api.gangs.annotations import InvalidAnnotation, topology_request
from kubestow.api.gangs.declarations import KAI_SCHEDULER, VOLCANO_SCHEDULER
from kubestow.api.gangs.membership import gang_name
from kubestow.api.kind import Kind
from kubestow.api.meta import Condition, Object, Struct
from kubestow.api.pod import Pod
from kubestow.api.pod_set import MAIN, PodSet
from kubestow.api.selectors import LabelSelector
from kubestow.manifests.controllers.adapter import WorkloadAdapter
from kubestow.manifests.controllers.context import ControllerContext, is_index, reference
from kubestow.manifests.controllers.owners import Owners, active, as_owner
from kubestow.manifests.controllers.revisions import same_template
from kubestow.manifests.operators.templates import with_labels, with_spec

W = TypeVar("W", bound=Object)

GANG_SCHEDULERS = (VOLCANO_SCHEDULER, KAI_SCHEDULER, "scheduler-plugins-scheduler")
"""Operators declare a gang to these. Whether one is set up to do so cannot be seen, but that is why pods name them."""


def annotated_topology(gang: Gang, workload: Object) -> Gang:
    """With the levels that KAI reads from the annotations of the top owner."""
    try:
        return replace(gang, topology=topology_request(workload.metadata.annotations) or gang.topology)
    except InvalidAnnotation as error:
        return replace(gang, invalid=str(error))


class ConditionStatus(Struct, frozen=True):
    conditions: tuple[Condition, ...] = ()

    def has(self, *types: str) -> bool:
        return any(each.type in types and each.status == "True" for each in self.conditions)


class OperatorAdapter(WorkloadAdapter[W]):
    """A subclass sets `struct`, and is named in `operator_kinds.py`."""

    struct: type[W]
    name_label = ""
    """The label that has the workload's name on all its pods."""

    def __init__(self, kind: Kind[Any]) -> None:
        self.kind = kind

    def is_finished(self, workload: W) -> bool:
        return False

    def own_labels(self, workload: W) -> dict[str, str]:
        """Those that all its pods have, and no others."""
        return {self.name_label: workload.name} if self.name_label else {}

    def claimed_pods(self, owners: Owners, workload: W) -> Iterable[Pod]:
        labels = self.own_labels(workload)
        return owners.all_pods.matching(workload.namespace, LabelSelector(labels)) if labels else ()

    def missing_pods(self, context: ControllerContext, workload: W) -> Iterator[Pod]:
        context.register(self.kind, workload.metadata, None)
        if workload.metadata.deletion_timestamp or self.is_finished(workload):
            return iter(())
        if self.is_suspended(workload) and context.stays_suspended(self.kind, workload):
            return iter(())
        return self.reconcile(context, workload)

    def reconcile(self, context: ControllerContext, workload: W) -> Iterator[Pod]:
        """The missing pods of a workload that should run."""
        return self.indexed_pods(context, workload, self.resolved_pod_sets(context, workload))

    def pod_labels(self, workload: W, pod_set: PodSet, index: int) -> dict[str, str]:
        """Beyond `own_labels` and `pod_set_label`."""
        return {}

    def indexed_pods(
        self, context: ControllerContext, workload: W, pod_sets: Sequence[PodSet], pods: Iterable[Pod] | None = None
    ) -> Iterator[Pod]:
        """What each set lacks beside `pods`, which are by default all that count. They are named `NAME-SET-INDEX`."""
        existing = defaultdict(list)
        for pod in self.counted_pods(context, workload) if pods is None else pods:
            existing[self._pod_set_among(pod_sets, workload, pod)].append(pod)
        owner = reference(self.kind, workload.metadata)
        for pod_set in pod_sets:
            own = existing.pop(pod_set.name, [])
            self.warn_of_change(context, workload, pod_set, active(own))
            if (missing := pod_set.count - len(own)) <= 0:
                continue
            context.count(missing)
            labels = self.own_labels(workload) | ({self.pod_set_label: pod_set.name} if self.pod_set_label else {})
            template = context.template(self.kind, workload, with_labels(pod_set.template, labels), owner, {})
            prefix = workload.name if pod_set.name == MAIN else f"{workload.name}-{pod_set.name}"
            taken = {int(suffix) for pod in own if is_index(suffix := pod.name.rpartition("-")[2])}
            for index in islice((each for each in range(pod_set.count) if each not in taken), missing):
                name = next(context.free_names(workload.namespace, f"{prefix}-{index}", bare=True))
                yield context.pod(self.kind, template, name, self.pod_labels(workload, pod_set, index))
        if any(existing.values()) and any(pod_set.count for pod_set in pod_sets):
            context.warn(self.kind, workload, "has pods that match none of its templates; they count for nothing")

    def _pod_set_among(self, pod_sets: Sequence[PodSet], workload: W, pod: Pod) -> str:
        """A pod without the label is known by its name."""
        if (name := self.pod_set_of(pod)) != MAIN or not pod_sets:
            return name
        named = (each.name for each in pod_sets if pod.name.startswith(f"{workload.name}-{each.name}-"))
        return max(named, key=len, default=pod_sets[0].name if len(pod_sets) == 1 else MAIN)

    def counted_pods(self, context: ControllerContext, workload: W) -> list[Pod]:
        """The pods that need not be made."""
        return context.pods_under(self.kind, workload)

    def succeeded_pods(self, context: ControllerContext, workload: W) -> list[Pod]:
        """None if it is a manifest over a workload that has ended, since that stands for a new run."""
        owners = context.owners
        pods = [pod for each in owners.with_dependents(as_owner(self.kind, workload)) for pod in owners.pods(each)]
        return [pod for pod in pods if pod.status.phase == "Succeeded"] if workload.metadata.uid or active(pods) else []

    def has_changed(self, context: ControllerContext, workload: W, pod_set: PodSet, running: list[Pod]) -> bool:
        """Whether a manifest asks for other resources than the running pods have."""
        if workload.metadata.uid or not running:
            return False
        before: Any = context.store.replaced(self.kind, workload.key)
        for each in self.resolved_pod_sets(context, before) if before else ():
            if each.name == pod_set.name and same_template(each.template, pod_set.template):
                return False
        # The operator's own containers, which have no image here, may be configured otherwise.
        spec = pod_set.template.spec
        written = with_spec(
            pod_set.template,
            containers=tuple(each for each in spec.containers if each.image) or spec.containers,
            init_containers=tuple(each for each in spec.init_containers if each.image),
        )
        return context.has_other_requests(self.kind, workload, written, running)

    def warn_of_change(self, context: ControllerContext, workload: W, pod_set: PodSet, running: list[Pod]) -> None:
        if self.has_changed(context, workload, pod_set, running):
            reason = "asks for other resources than its running pods, and their replacement is not simulated"
            self.not_judged(context, workload, reason)

    def not_judged(self, context: ControllerContext, workload: W, reason: str) -> None:
        context.warn(self.kind, workload, reason)
        context.ignore(self.kind, reason, makes_pods=True)

    def one_gang(
        self,
        context: ControllerContext,
        workload: W,
        pods: Sequence[Pod],
        min_count: int,
        topology: TopologyRequest | None = None,
        part: str = "",
    ) -> list[Gang]:
        """None if the pods name a PodGroup already, which then decides."""
        if all(gang_name(pod, context.cluster) for pod in pods):
            return []
        name = GangName(self.kind.qualified_name, f"{workload.key}/{part}" if part else workload.key)
        members = tuple(pod.key for pod in pods)
        return [Gang(name=name, members=members, min_count=max(0, min_count), topology=topology or TopologyRequest())]
