"""Kinds that kubestow does not read. Most are unrelated; these rules find the ones whose absence changes a plan."""

import re
from functools import lru_cache
from unicodedata import normalize

from msgspec import Raw

from kubestow.api.kind import Kind
from kubestow.api.meta import Object
from kubestow.manifests.registry import Registry

_DESCRIBES_PODS = re.compile(
    rb'"containers"\s*:\s*\[|"resources"\s*:\s*\{\s*"(requests|limits)"\s*:\s*\{[^{}]*"(cpu|memory)"'
)
_MIN_REPLICAS = re.compile(rb'"minReplicas"\s*:\s*([2-9]|[1-9][0-9]+)\b')
_MAKES_PODS = re.compile(
    r".*(Job|JobSet|Deployment|Application|Workflow|Rollout)|(Ray|Flink).*|InferenceService|LeaderWorkerSet|Notebook"
    r"|PipelineRun|TaskRun|VirtualMachine(Instance)?|Prometheus|Alertmanager|Elasticsearch|Kafka|HelmRelease"
)
_ONLY_DESCRIBES_PODS = {"CustomResourceDefinition", "ClusterPolicy", "Policy", "Workload"}


def warning(registry: Registry, api_version: str, name: str, metadata: Raw, spec: Raw) -> str | None:
    if meant := _meant(registry, api_version, name):
        return f"{api_version} {name} is ignored; kubestow reads {meant.api_version} {meant.name}"
    if api_version.startswith("kustomize.config.k8s.io/"):
        return "not applied; pass the output of `kubectl kustomize` instead"
    if (api_version, name) in (("v1", "Status"), ("meta.k8s.io/v1", "Table")):
        return "this answer of the API server holds no objects; use `kubectl get` with `-o json`"
    if name == "HorizontalPodAutoscaler" and b'"uid"' not in bytes(metadata) and _MIN_REPLICAS.search(bytes(spec)):
        return "minReplicas is not followed; its workload is planned with its own number of replicas"
    if name not in _ONLY_DESCRIBES_PODS and (_MAKES_PODS.fullmatch(name) or _DESCRIBES_PODS.search(bytes(spec))):
        return f"{api_version} {name} probably makes pods, but is not understood; only pods in the input are counted"
    return None


@lru_cache(maxsize=1024)
def _meant(registry: Registry, api_version: str, name: str) -> Kind[Object] | None:
    """The known kind that this is another version or a misspelling of. Other projects' groups have a dot."""
    group = api_version.rpartition("/")[0]
    for kind in registry.kinds.values():
        if _alike(name, kind.name) and ("." not in group or _alike(group, kind.group)):
            return kind
    return None


def _alike(written: str, known: str) -> bool:
    from difflib import SequenceMatcher

    return SequenceMatcher(None, normalize("NFKC", written[:100]).strip().lower(), known.lower()).ratio() > 0.85
