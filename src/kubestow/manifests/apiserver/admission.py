"""What the API server adds to a new pod, in its order: defaults, then admission plugins, then matchLabelKeys.

The plugins are those of `plugin/pkg/admission`: limitranger, defaulttolerationseconds, priority and runtimeclass.
"""

from collections.abc import Mapping
from typing import Any, TypeVar

from kubestow.api import kinds
from kubestow.api.cluster import Cluster
from kubestow.api.limit_range import LimitRange
from kubestow.api.meta import Object, ObjectMeta
from kubestow.api.pod import (
    Container,
    Pod,
    PodAffinity,
    PodAffinityTerm,
    PodSpec,
    PodTemplate,
    Resources,
    TopologySpreadConstraint,
)
from kubestow.api.priority_class import PriorityClass
from kubestow.api.quantity import Quantity
from kubestow.api.resources import MEMORY
from kubestow.api.selectors import LabelSelector, Requirement
from kubestow.api.taints import OUTAGE_TOLERATIONS, Toleration
from kubestow.api.version_messages import why_off
from kubestow.manifests.apiserver import optional_plugins
from kubestow.manifests.apiserver.enabled_plugins import (
    DEFAULT_TOLERATION_SECONDS,
    LIMIT_RANGER,
    PRIORITY,
    RUNTIME_CLASS,
    AdmissionFlags,
    enabled_plugins,
)
from kubestow.manifests.apiserver.pod_level import with_pod_level_defaults
from kubestow.manifests.apiserver.store import Store
from kubestow.manifests.apiserver.validation import InvalidObject, check_limit, check_pod
from kubestow.manifests.warnings import Warnings

Term = TypeVar("Term", PodAffinityTerm, TopologySpreadConstraint)

_SYSTEM_CLASSES = {
    name: PriorityClass(ObjectMeta(name), value)
    for name, value in (("system-cluster-critical", 2_000_000_000), ("system-node-critical", 2_000_001_000))
}
_NO_CLASS = PriorityClass()
_NO_DEFAULTS = Resources()


class Admission:
    def __init__(
        self, store: Store, warnings: Warnings, cluster: Cluster | None = None, flags: AdmissionFlags | None = None
    ) -> None:
        self.enabled = enabled_plugins(store, flags or AdmissionFlags(), warnings)
        self._optional = [plugin for name, plugin in optional_plugins.PLUGINS.items() if name in self.enabled]
        self._namespaces = store.all(kinds.NAMESPACE)
        cluster = cluster or Cluster()
        self._features, self._version = cluster.features, cluster.version
        self._warnings = warnings
        self._runtimes = store.all(kinds.RUNTIME_CLASS)
        self._priorities = _classes_in_use(store) | _SYSTEM_CLASSES | store.all(kinds.PRIORITY_CLASS)
        defaults = [each for each in self._priorities.values() if each.global_default]
        self._priorities[""] = min(defaults, key=lambda each: each.value, default=_NO_CLASS)
        self._ranges: dict[str, list[LimitRange]] = {}
        for limit_range in store.all(kinds.LIMIT_RANGE).values():
            self._ranges.setdefault(limit_range.namespace, []).append(limit_range)
        # The written spec is held too, so that its id is not reused.
        self._admitted: dict[tuple[int, str], tuple[PodSpec, list[str], PodSpec]] = {}
        self._merged: dict[tuple[object, ...], PodSpec] = {}

    def stored(self, pod: Pod) -> PodSpec:
        """A pod with a uid has been through the server already."""
        return pod.spec if pod.metadata.uid else self.admit(pod.spec, pod.metadata, "Pod")

    def of_template(self, kind: str, workload: Object, template: PodTemplate) -> PodSpec:
        """The spec of the pods that a workload would make. Raises InvalidObject."""
        meta = template.metadata.replace(name=workload.name, namespace=workload.namespace)
        return self.admit(template.spec, meta, kind)

    def admit(self, written: PodSpec, meta: ObjectMeta, kind: str) -> PodSpec:
        """The spec that the server would store; equal arguments give the same object. Raises InvalidObject."""
        key = id(written), meta.namespace
        if not (known := self._admitted.get(key)):
            known = self._admitted[key] = self._with_defaults(written, meta, kind), _label_keys(written), written
        spec, label_keys, _ = known
        if not label_keys:
            return spec
        variant = (*key, *map(meta.labels.get, label_keys))
        if variant not in self._merged:
            self._merged[variant] = _with_label_keys(spec, meta.labels)
        return self._merged[variant]

    def _with_defaults(self, spec: PodSpec, meta: ObjectMeta, kind: str) -> PodSpec:
        ranges = self._ranges.get(meta.namespace, ()) if LIMIT_RANGER in self.enabled else ()
        spec = _with_container_defaults(spec, _NO_DEFAULTS)
        if spec.resources and not self._features["PodLevelResources"]:
            message = f"its pod-level resources are dropped: {why_off('PodLevelResources', self._version)}"
            self._warnings.add(message, f"{kind} {meta.namespace}/{meta.name}")
            spec = spec.replace(resources=None)
        after_plugins = self._features["PodLevelResourcesFixDefaulting"]
        if spec.resources and not after_plugins:
            spec = with_pod_level_defaults(spec, complete=False)
        for limit_range in ranges:
            spec = _with_container_defaults(spec, _defaults_of(limit_range))
        if spec.resources and after_plugins:
            spec = with_pod_level_defaults(spec, complete=True)
        spec = self._after_plugins(spec, meta, kind)
        check_pod(spec)
        for container in spec.containers + spec.init_containers:
            memory = container.resources.requests.get(MEMORY)
            if memory and memory.value < 1000 and memory.text.endswith("m"):
                message = f"a memory request of {memory} is in thousandths of a byte; did you mean {memory.milli}Mi?"
                self._warnings.add(message, f"{kind} {meta.namespace}/{meta.name}")
        for limit_range in ranges:
            for limit in limit_range.spec.limits:
                check_limit(spec, limit, limit_range.name)
        return spec

    def _after_plugins(self, spec: PodSpec, meta: ObjectMeta, kind: str) -> PodSpec:
        changes = self._priority(spec, meta, kind) if PRIORITY in self.enabled else {}
        if DEFAULT_TOLERATION_SECONDS in self.enabled:
            changes["tolerations"] = _with_default_tolerations(spec.tolerations)
        spec = spec.replace(**changes)
        namespace = self._namespaces.get(meta.namespace)
        annotations = namespace.metadata.annotations if namespace else {}
        for plugin in self._optional:
            spec = plugin(spec, annotations)
        if spec.runtime_class_name and RUNTIME_CLASS in self.enabled:
            spec = self._with_runtime(spec, meta, kind)
        if optional_plugins.POD_TOLERATION_RESTRICTION in self.enabled:
            optional_plugins.check_allowed_tolerations(spec, annotations)
        return spec

    def _priority(self, spec: PodSpec, meta: ObjectMeta, kind: str) -> dict[str, Any]:
        """A priority written into the pod stands, as in a dump that has been stripped of uids."""
        name = spec.priority_class_name
        found = self._priorities.get(name, _NO_CLASS) if spec.priority is None or name else _NO_CLASS
        if name not in self._priorities and spec.priority is None:
            message = f"PriorityClass {name} is not in the input, so priority 0 is assumed"
            self._warnings.add(message, f"{kind} {meta.namespace}/{meta.name}")
        return {
            "priority": found.value if spec.priority is None else spec.priority,
            "priority_class_name": name or found.name,
            "preemption_policy": spec.preemption_policy or found.preemption_policy,
        }

    def _with_runtime(self, spec: PodSpec, meta: ObjectMeta, kind: str) -> PodSpec:
        name = spec.runtime_class_name
        if not (runtime := self._runtimes.get(name)):
            message = f"RuntimeClass {name} is not in the input, so its overhead and node selector are not applied"
            self._warnings.add(message, f"{kind} {meta.namespace}/{meta.name}")
            return spec
        for label, value in runtime.scheduling.node_selector.items():
            if spec.node_selector.get(label, value) != value:
                raise InvalidObject(f"nodeSelector[{label}]: RuntimeClass {name} wants {value!r}")
        added = tuple(each for each in runtime.scheduling.tolerations if each not in spec.tolerations)
        return spec.replace(
            overhead=runtime.overhead.pod_fixed or spec.overhead,
            node_selector=spec.node_selector | runtime.scheduling.node_selector,
            tolerations=spec.tolerations + added,
        )


def _classes_in_use(store: Store) -> dict[str, PriorityClass]:
    """A dump often lacks its PriorityClasses, but each stored pod shows the values of its own."""
    specs = (pod.spec for pod in store.all(kinds.POD).values() if pod.metadata.uid)
    return {
        name: PriorityClass(
            ObjectMeta(name), spec.priority or 0, False, spec.preemption_policy or "PreemptLowerPriority"
        )
        for name, spec in {each.priority_class_name: each for each in specs if each.priority is not None}.items()
    }


def _with_container_defaults(spec: PodSpec, defaults: Resources) -> PodSpec:
    def complete(container: Container) -> Container:
        given = container.resources
        if defaults is not _NO_DEFAULTS or not given.limits.keys() <= given.requests.keys():
            requests = defaults.requests | given.limits | given.requests
            container = container.replace(resources=Resources(requests, defaults.limits | given.limits))
        if spec.host_network:
            ports = (port.replace(host_port=port.host_port or port.container_port) for port in container.ports)
            container = container.replace(ports=tuple(ports))
        return container

    containers, first = tuple(map(complete, spec.containers)), tuple(map(complete, spec.init_containers))
    if containers == spec.containers and first == spec.init_containers:
        return spec
    return spec.replace(containers=containers, init_containers=first)


def _defaults_of(limit_range: LimitRange) -> Resources:
    requests: dict[str, Quantity] = {}
    limits: dict[str, Quantity] = {}
    for limit in limit_range.spec.limits:
        if limit.type == "Container":
            limits |= limit.max | limit.default
            requests |= limit.min | limit.max | limit.default | limit.default_request
    return Resources(requests, limits)


def _with_default_tolerations(given: tuple[Toleration, ...]) -> tuple[Toleration, ...]:
    if not given:
        return OUTAGE_TOLERATIONS
    covered = {toleration.key for toleration in given if toleration.effect in ("", "NoExecute")}
    return given if "" in covered else given + tuple(each for each in OUTAGE_TOLERATIONS if each.key not in covered)


def _label_keys(spec: PodSpec) -> list[str]:
    keys = [key for constraint in spec.topology_spread_constraints for key in constraint.match_label_keys]
    for affinity in (spec.affinity.pod_affinity, spec.affinity.pod_anti_affinity):
        if affinity.required or affinity.preferred:
            for term in (*affinity.required, *(each.pod_affinity_term for each in affinity.preferred)):
                keys += term.match_label_keys + term.mismatch_label_keys
    return keys


def _with_label_keys(spec: PodSpec, labels: Mapping[str, str]) -> PodSpec:
    def merged(affinity: PodAffinity) -> PodAffinity:
        return PodAffinity(
            tuple(_narrowed(term, labels) for term in affinity.required),
            tuple(t.replace(pod_affinity_term=_narrowed(t.pod_affinity_term, labels)) for t in affinity.preferred),
        )

    return spec.replace(
        affinity=spec.affinity.replace(
            pod_affinity=merged(spec.affinity.pod_affinity), pod_anti_affinity=merged(spec.affinity.pod_anti_affinity)
        ),
        topology_spread_constraints=tuple(_narrowed(each, labels) for each in spec.topology_spread_constraints),
    )


def _narrowed(term: Term, labels: Mapping[str, str]) -> Term:
    return term.replace(label_selector=_merged_selector(term, labels))


def _merged_selector(
    term: PodAffinityTerm | TopologySpreadConstraint, labels: Mapping[str, str]
) -> LabelSelector | None:
    added = [Requirement(key, "In", (labels[key],)) for key in term.match_label_keys if key in labels]
    if isinstance(term, PodAffinityTerm):
        added += [Requirement(key, "NotIn", (labels[key],)) for key in term.mismatch_label_keys if key in labels]
    selector = term.label_selector
    return selector and selector.replace(match_expressions=(*selector.match_expressions, *added))
