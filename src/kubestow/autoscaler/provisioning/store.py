"""The ProvisioningRequests: read afresh for each pass, and their conditions written back."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from kubestow.api import kinds
from kubestow.api import provisioning_request as api
from kubestow.api.cluster import Cluster
from kubestow.api.kubelet_rejection import is_rejected
from kubestow.api.meta import ObjectMeta, convert
from kubestow.api.pod import Pod, PodTemplate
from kubestow.autoscaler.context import AutoscalingContext
from kubestow.autoscaler.provisioning.placeholders import OpenRequest, pod_sets_of
from kubestow.autoscaler.provisioning.review import NOT_FOUND, Review, Verdict
from kubestow.autoscaler.status import Wait
from kubestow.kube.errors import KubeError, NotFound
from kubestow.kube.resources import Resource
from kubestow.live import LiveCache
from kubestow.manifests.apiserver import names
from kubestow.manifests.apiserver.admission import Admission
from kubestow.manifests.apiserver.validation import InvalidObject
from kubestow.manifests.decode.decoder import without_nulls
from kubestow.manifests.warnings import Warnings

log = logging.getLogger(__name__)

REQUESTS = Resource("autoscaling.x-k8s.io/v1", "ProvisioningRequest", "provisioningrequests")
_POD_TEMPLATES = Resource("v1", "PodTemplate", "podtemplates")
_MOST_PODS = 20_000
_MOST_CHARACTERS = 2000
_ACCEPTED = Verdict(api.ACCEPTED, "Accepted", "kubestow's autoscaler serves this request")


class RequestStore:
    def __init__(self, context: AutoscalingContext, cache: LiveCache) -> None:
        self._context, self._cache = context, cache
        self._bodies: dict[str, Any] = {}
        self._templates: dict[str, list[PodTemplate]] = {}
        """By the request's UID."""

    async def read(self, cluster: Cluster) -> list[OpenRequest]:
        """The oldest first. What cannot be read goes into the cluster's warnings."""
        if not self._context.settings.provisioning_requests:
            return []
        # Before any await, so that a pod is a consumer exactly if the cluster has it on its node.
        consumers, warnings = defaultdict[str | None, list[Pod]](list), Warnings()
        for pod in self._cache.objects(kinds.POD).values():
            if pod.spec.node_name and not is_rejected(pod) and (key := api.consumed_request(pod)):
                consumers[key].append(pod)
        requests = [OpenRequest(each, consumers=consumers[each.key]) for each in await self._list(warnings)]
        uids = {each.stored.metadata.uid for each in requests}
        self._templates = {uid: each for uid, each in self._templates.items() if uid in uids}
        if requests:
            admission = self._cache.admission(cluster, warnings)
            for each in requests:
                await self._make_pods(each, admission)
        cluster.warnings += warnings.lines()
        return requests

    async def _list(self, warnings: Warnings) -> list[api.ProvisioningRequest]:
        try:
            bodies = await self._context.client.list(REQUESTS, msgspec.json.decode)
        except NotFound:
            warnings.add("is not served in version v1, so no request is read", str(REQUESTS))
            bodies = []
        found, self._bodies = [], {}
        for body in sorted(bodies, key=lambda each: each["metadata"]["creationTimestamp"]):
            try:
                request = convert(without_nulls(body), api.ProvisioningRequest)
            except msgspec.ValidationError as error:
                meta = body["metadata"]
                warnings.add(f"cannot be read: {error}", f"{REQUESTS.kind} {meta.get('namespace')}/{meta['name']}")
                continue
            if _is_served(request) and not (request.has_ended or request.metadata.deletion_timestamp):
                found.append(request)
                self._bodies[request.key] = body
        return found

    async def _make_pods(self, request: OpenRequest, admission: Admission) -> None:
        stored = request.stored
        if not 0 < sum(each.count for each in stored.spec.pod_sets) <= _MOST_PODS:
            request.invalid = f"spec.podSets must ask for 1 to {_MOST_PODS} pods in all"
            return
        known, templates = self._templates.setdefault(stored.metadata.uid, []), []
        for number, each in enumerate(stored.spec.pod_sets):
            name = each.pod_template_ref.name
            where = f"spec.podSets[{number}].podTemplateRef: PodTemplate {name!r}"
            # The server answers some invalid names with an error, which would halt the pass.
            if fault := next(names.in_metadata(_POD_TEMPLATES.kind, ObjectMeta(name)), None):
                request.invalid = f"{where}: {fault}"
                return
            try:
                if number == len(known):
                    body = await self._context.client.get(_POD_TEMPLATES, name, namespace=stored.namespace)
                    known.append(convert(without_nulls(body.get("template", {})), PodTemplate))
                templates.append(
                    known[number].replace(spec=admission.of_template(REQUESTS.kind, stored, known[number]))
                )
            except NotFound:
                request.incomplete = f"{where} does not exist"
                return
            except (InvalidObject, ValueError) as error:
                request.invalid = f"{where}: {error}"
                return
        request.pod_sets = pod_sets_of(stored, templates)

    async def answer(self, requests: Sequence[OpenRequest], review: Review, waits: Mapping[str, Wait]) -> None:
        """`waits` are the plan's, for the placeholders too."""
        for each in () if self._context.settings.dry_run else requests:
            verdict = review.verdicts.get(each.stored.key)
            if not (verdict or each.stored.true(api.PROVISIONED)):
                verdict = _not_yet([waits[pod.key] for pod in each.pods if pod.key in waits])
            if verdict:
                await self._write(each.stored, verdict)

    async def _write(self, request: api.ProvisioningRequest, verdict: Verdict) -> None:
        body, now = self._bodies[request.key], f"{self._context.clock.now():%Y-%m-%dT%H:%M:%SZ}"
        before = body.get("status") or {}
        conditions = {each.get("type"): each for each in before.get("conditions") or ()}
        for each in (_ACCEPTED, verdict):
            old, holds = conditions.get(each.type, {}), str(each.status)
            conditions[each.type] = {
                "type": each.type,
                "status": holds,
                "reason": each.reason,
                "message": each.message[:_MOST_CHARACTERS],
                "observedGeneration": body["metadata"].get("generation", 0),
                "lastTransitionTime": old.get("lastTransitionTime", now) if old.get("status") == holds else now,
            }
        status = before | {"conditions": list(conditions.values())}
        if verdict.details:
            status["provisioningClassDetails"] = request.status.provisioning_class_details | verdict.details
        if status == before:
            return
        self._context.guard()
        fields = {"object": request.key, "condition": f"{verdict.type}={verdict.status}", "reason": verdict.reason}
        try:
            await self._context.client.replace(
                REQUESTS, request.name, body | {"status": status}, namespace=request.namespace, subresource="status"
            )
        except KubeError as error:  # the next pass decides again
            log.warning("Cannot answer a ProvisioningRequest yet", extra=fields | {"error": str(error)})
        else:
            log.info("Answered a ProvisioningRequest", extra=fields)


def _is_served(request: api.ProvisioningRequest) -> bool:
    """Other classes are other controllers', as is a check that names an instance of Cluster Autoscaler."""
    spec = request.spec
    if spec.provisioning_class_name == api.CHECK_CAPACITY:
        return not spec.parameters.get("processorInstance")
    return spec.provisioning_class_name == api.ATOMIC_SCALE_UP


def _not_yet(waits: Sequence[Wait]) -> Verdict:
    if stuck := next((each for each in waits if each.state == "NoPlace"), None):
        return Verdict(api.PROVISIONED, NOT_FOUND, f"No scale-up gives all pods room: {stuck.message}", status=False)
    why = next((f": {each.message}" for each in waits if each.state != "Fits"), "")
    return Verdict(api.PROVISIONED, "WaitingForNodes", f"A pod waits for a node{why}", status=False)
