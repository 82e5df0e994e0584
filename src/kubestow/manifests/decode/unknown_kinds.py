"""Kinds that kubestow does not read. Most are unrelated; these rules find the ones whose absence changes a plan."""

import re
from functools import lru_cache
from unicodedata import normalize

from kubestow.api.ignored import Ignored
from kubestow.api.kind import Kind
from kubestow.api.meta import Object
from kubestow.manifests.registry import Registry

_DESCRIBES_PODS = re.compile(
    rb'"containers"\s*:\s*\[|"resources"\s*:\s*\{\s*"(requests|limits)"\s*:\s*\{[^{}]*"(cpu|memory|[^"/]+/[^"]+)"'
)
_SUGGESTS_PODS = re.compile(
    rb'"(\w*(replicas?|replicaCount|instances|workers|gpus?|gpusPerNode|image|imageName|podSpec|podTemplate)'
    rb"|(num)?Nodes|members|parallelism|container|nodeSelector|tolerations|scaleTargetRef|runtimeRef|chart"
    rb'|[\w.]+/gpu)"\s*:',
    re.IGNORECASE,
)
_MAKES_PODS = re.compile(
    r".*(Job|JobSet|Deployment|Application|Workflow|Rollout|StatefulSet|DaemonSet)|(Ray|Flink).*|InferenceService"
    r"|LeaderWorkerSet|Notebook|PipelineRun|TaskRun|VirtualMachine(Instance)?|Prometheus|Alertmanager|Elasticsearch"
    r"|Kafka|HelmRelease|ScaledObject"
)
_ONLY_DESCRIBES_PODS = {"CustomResourceDefinition", "ClusterPolicy", "Policy", "PodTemplate"}
_SELECTS_PODS_OR_NODES = re.compile(r".*(Policy|Monitor|Rule|Class|Flavor|Filter)")
_KUBERNETES_GROUPS = ("", "apps", "batch", "policy", "autoscaling")
_OTHER_KINDS_OF_THESE_GROUPS = {
    *("Binding", "ComponentStatus", "ConfigMap", "ControllerRevision", "Endpoints", "Event", "Eviction", "List"),
    *("PodSecurityPolicy", "PodTemplate", "Scale", "Secret", "ServiceAccount"),
    *("APIGroup", "APIGroupList", "APIResourceList", "APIVersions", "Config"),
}


def judge(registry: Registry, api_version: str, name: str, spec: bytes, *, stored: bool) -> tuple[Ignored, str]:
    """How an object counts, and the warning about it, if any."""

    def blocking(reason: str, *, makes_pods: bool) -> Ignored:
        return Ignored(api_version, name, makes_pods=makes_pods, reason=reason, blocking=True)

    group = api_version.rpartition("/")[0]
    if meant := _meant(registry, api_version, name):
        known = f"{meant.api_version} {meant.name}"
        makes_pods = meant in registry.adapters or meant.name == "Pod"
        return (
            blocking(f"did you mean {known}?", makes_pods=makes_pods),
            f"{api_version} {name} is ignored; kubestow reads {known}",
        )
    if group == "kustomize.config.k8s.io":
        return blocking("not built", makes_pods=True), "not applied; pass the output of `kubectl kustomize` instead"
    if (api_version, name) in (("v1", "Status"), ("meta.k8s.io/v1", "Table")):
        warning = "this answer of the API server holds no objects; use `kubectl get` with `-o json`"
        return blocking("holds no objects", makes_pods=False), warning
    if _makes_pods(group, name, spec, stored):
        warning = f"{api_version} {name} probably makes pods, but is not understood; only pods in the input are counted"
        return blocking("", makes_pods=True), warning
    if group in _KUBERNETES_GROUPS and name not in _OTHER_KINDS_OF_THESE_GROUPS:
        return blocking("no such kind", makes_pods=False), f"{api_version} has no kind {name}, so it is ignored"
    return Ignored(api_version, name), ""


def _makes_pods(group: str, name: str, spec: bytes, stored: bool) -> bool:
    if name in _ONLY_DESCRIBES_PODS:
        return False
    if _MAKES_PODS.fullmatch(name) or _DESCRIBES_PODS.search(spec):
        return True
    # The pods of a stored object are in the dump already, so a weaker sign counts only in a manifest.
    custom = "." in group and not group.endswith(".k8s.io")
    return custom and not stored and not _SELECTS_PODS_OR_NODES.fullmatch(name) and bool(_SUGGESTS_PODS.search(spec))


@lru_cache(maxsize=1024)
def _meant(registry: Registry, api_version: str, name: str) -> Kind[Object] | None:
    """The known kind that this is another version or a misspelling of. Other projects' groups have a dot."""
    group = api_version.rpartition("/")[0]
    alike = [
        (likeness, kind)
        for kind in registry.kinds.values()
        if abs(len(name.strip()) - len(kind.name)) < 3  # LLMInferenceService is a kind of its own
        and (likeness := _likeness(name, kind.name)) > 0.85
        and ("." not in group or _likeness(group, kind.group) > 0.85)
    ]
    return max(alike, key=lambda each: each[0])[1] if alike else None


def _likeness(written: str, known: str) -> float:
    from difflib import SequenceMatcher

    return SequenceMatcher(None, normalize("NFKC", written[:100]).strip().lower(), known.lower()).ratio()
