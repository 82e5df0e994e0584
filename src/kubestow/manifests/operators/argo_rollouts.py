"""Argo Rollouts, planned as the Deployment that would need as much room."""

from collections.abc import Iterator

from msgspec import field

from kubestow.api import kinds
from kubestow.api.meta import Object, Struct
from kubestow.api.pod import Pod, PodTemplate, Present
from kubestow.api.pod_set import MAIN, PodSet
from kubestow.api.rollout import IntOrPercent, RollingUpdate, UpdateStrategy
from kubestow.api.selectors import LabelSelector
from kubestow.api.workloads import Count, Replicated, ReplicatedSpec
from kubestow.manifests.controllers.context import ControllerContext, InvalidWorkload
from kubestow.manifests.controllers.deployments import deployment_pods
from kubestow.manifests.controllers.owners import Owners
from kubestow.manifests.controllers.revisions import same_template
from kubestow.manifests.operators.adapter import OperatorAdapter

_TEMPLATE_HASH = "rollouts-pod-template-hash"


class Canary(Struct, frozen=True):
    max_surge: IntOrPercent | None = None
    max_unavailable: IntOrPercent | None = None
    traffic_routing: Present | None = None
    dynamic_stable_scale: bool = False


class Strategy(Struct, frozen=True):
    canary: Canary = Canary()
    blue_green: Present | None = None

    @property
    def keeps_old(self) -> bool:
        return bool(self.blue_green or (self.canary.traffic_routing and not self.canary.dynamic_stable_scale))

    @property
    def as_rolling_update(self) -> UpdateStrategy:
        canary = self.canary
        if self.keeps_old:
            return UpdateStrategy(rolling_update=RollingUpdate("100%", 0))
        return UpdateStrategy(rolling_update=RollingUpdate(canary.max_surge, canary.max_unavailable))


class TemplateReference(Struct, frozen=True):
    kind: str = ""
    name: str = ""


class RolloutSpec(Struct, frozen=True):
    template: PodTemplate = PodTemplate()
    workload_ref: TemplateReference | None = None
    selector: LabelSelector | None = None
    written_replicas: Count | None = field(default=None, name="replicas")
    strategy: Strategy = Strategy()
    paused: bool = False

    @property
    def replicas(self) -> int:
        return 1 if self.written_replicas is None else self.written_replicas


class ArgoRollout(Object, frozen=True, kw_only=True):
    spec: RolloutSpec


class RolloutAdapter(OperatorAdapter[ArgoRollout]):
    struct = ArgoRollout
    has_scale = has_replicas = True

    def pod_sets(self, workload: ArgoRollout) -> list[PodSet]:
        spec = workload.spec
        return [] if spec.workload_ref else [PodSet(MAIN, spec.template, spec.replicas)]

    def resolved_pod_sets(self, context: ControllerContext, workload: ArgoRollout) -> list[PodSet]:
        source = _source(context, workload)
        return [PodSet(MAIN, source.template, workload.spec.replicas)] if source else []

    def claimed_pods(self, owners: Owners, workload: ArgoRollout) -> Iterator[Pod]:
        for pod in owners.all_pods.matching(workload.namespace, workload.spec.selector or LabelSelector()):
            owner = pod.metadata.controller
            if owner and owner.name == f"{workload.name}-{pod.labels.get(_TEMPLATE_HASH)}":
                yield pod

    def reconcile(self, context: ControllerContext, workload: ArgoRollout) -> Iterator[Pod]:
        spec, meta = workload.spec, workload.metadata
        if not (source := _source(context, workload)):
            assert spec.workload_ref
            missing = f"{spec.workload_ref.kind} {spec.workload_ref.name}"
            self.not_judged(context, workload, f"its pods are unknown, as {missing} is not in the input")
            return iter(())
        if not spec.workload_ref and spec.template == PodTemplate():
            raise InvalidWorkload("spec: needs template or workloadRef")
        # The ReplicaSets have further labels for their role, so they cannot show that the template is unchanged.
        before = context.store.replaced(self.kind, workload.key)
        if (
            isinstance(before, ArgoRollout)
            and not spec.workload_ref
            and same_template(before.spec.template, spec.template)
        ):
            meta = meta.replace(uid=before.metadata.uid)
        as_deployment = ReplicatedSpec(
            source.template,
            spec.selector or source.selector,
            spec.replicas,
            strategy=spec.strategy.as_rolling_update,
            paused=spec.paused,
        )
        rollouts, known = context.cluster.rollouts, len(context.cluster.rollouts)
        try:
            pods = deployment_pods(context, Replicated(metadata=meta, spec=as_deployment), self.kind, _TEMPLATE_HASH)
        except InvalidWorkload as error:
            raise InvalidWorkload(str(error).replace("rollingUpdate", "canary")) from None
        rollouts[known:] = [each.replace(keeps_old=spec.strategy.keeps_old) for each in rollouts[known:]]
        return pods


def _source(context: ControllerContext, rollout: ArgoRollout) -> RolloutSpec | ReplicatedSpec | None:
    """What has the pod template."""
    if not (named := rollout.spec.workload_ref):
        return rollout.spec
    kind = {each.name: each for each in (kinds.DEPLOYMENT, kinds.REPLICA_SET)}.get(named.kind)
    found = context.store.all(kind).get(f"{rollout.namespace}/{named.name}") if kind else None
    return found.spec if found else None
