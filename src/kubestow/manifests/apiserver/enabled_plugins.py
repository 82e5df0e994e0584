"""Which admission plugins the API server runs. It does not say, so the platform and the stored pods must tell."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from kubestow.api import kinds
from kubestow.api.errors import InputError
from kubestow.api.node import Node
from kubestow.api.pod import PodSpec
from kubestow.manifests.apiserver import optional_plugins as optional
from kubestow.manifests.apiserver.store import Store
from kubestow.manifests.apiserver.validation import InvalidObject
from kubestow.manifests.warnings import Warnings

LIMIT_RANGER = "LimitRanger"
DEFAULT_TOLERATION_SECONDS = "DefaultTolerationSeconds"
PRIORITY = "Priority"
RUNTIME_CLASS = "RuntimeClass"
RESOURCE_QUOTA = "ResourceQuota"

_DEFAULT = {LIMIT_RANGER, DEFAULT_TOLERATION_SECONDS, PRIORITY, RUNTIME_CLASS, RESOURCE_QUOTA}
_NOT_SWITCHED = {"DefaultStorageClass": False, "AlwaysDeny": True}
"""The setting of each that would change placement, and that is not modelled."""
_WITHOUT_BEARING = """AlwaysAdmit AlwaysPullImages CertificateApproval CertificateSigning CertificateSubjectRestriction
    ClusterTrustBundleAttest DefaultIngressClass DenyServiceExternalIPs EventRateLimit ImagePolicyWebhook
    MutatingAdmissionPolicy MutatingAdmissionWebhook NamespaceAutoProvision NamespaceExists NamespaceLifecycle
    NodeDeclaredFeatureValidator NodeRestriction OwnerReferencesPermissionEnforcement PersistentVolumeClaimResize
    PersistentVolumeLabel PodSecurity PodTopologyLabels ServiceAccount StorageObjectInUseProtection
    TaintNodesByCondition ValidatingAdmissionPolicy ValidatingAdmissionWebhook"""

_BY_NAMESPACE = (optional.POD_NODE_SELECTOR, optional.POD_TOLERATION_RESTRICTION)
_PLATFORMS = {
    ("eks.amazonaws.com/", "alpha.eksctl.io/", "karpenter.k8s.aws/", "-eks-"): {optional.EXTENDED_RESOURCE_TOLERATION},
    ("cloud.google.com/gke-", "topology.gke.io/", "-gke."): {optional.EXTENDED_RESOURCE_TOLERATION},
    ("kubernetes.azure.com/",): {optional.EXTENDED_RESOURCE_TOLERATION, *_BY_NAMESPACE},
    ("node.openshift.io/", "machine.openshift.io/"): {optional.PROJECT_NODE_SELECTOR, *_BY_NAMESPACE},
}
"""By what a node's label key or its kubelet's version contains."""
_SELF_MANAGED = "kops.k8s.io/"


@dataclass(frozen=True)
class AdmissionFlags:
    """The API server's `--enable-admission-plugins` and `--disable-admission-plugins`. Raises InputError."""

    enabled: frozenset[str] = frozenset()
    disabled: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        if both := self.enabled & self.disabled:
            raise InputError(f"the admission plugin {min(both)} is both enabled and disabled")
        known = {*_DEFAULT, *optional.PLUGINS, *_NOT_SWITCHED, *_WITHOUT_BEARING.split()}
        for name in sorted((self.enabled | self.disabled) - known):
            if ".openshift.io/" not in name:
                from difflib import get_close_matches

                hint = "".join(f"; did you mean {each}?" for each in get_close_matches(name, known, n=1))
                raise InputError(f"there is no admission plugin {name}{hint}")


def enabled_plugins(store: Store, flags: AdmissionFlags, warnings: Warnings) -> set[str]:
    enabled = _DEFAULT | _of_platform(_nodes(store)) | flags.enabled
    for namespace in store.all(kinds.NAMESPACE).values():
        if optional.PROJECT_SELECTOR in namespace.metadata.annotations:
            enabled |= {optional.PROJECT_NODE_SELECTOR, *_BY_NAMESPACE}  # only OpenShift has projects
    for plugin in (optional.EXTENDED_RESOURCE_TOLERATION, *_BY_NAMESPACE):
        if plugin not in enabled | flags.disabled and _shows_effect(plugin, store):
            enabled.add(plugin)
    for key, plugin in optional.ANNOTATIONS.items():
        for name, namespace in store.all(kinds.NAMESPACE).items() if plugin not in enabled | flags.disabled else ():
            if namespace.metadata.annotations.get(key):
                message = (
                    f"{key} is not applied; if the API server runs {plugin}, name it in --enable-admission-plugins"
                )
                warnings.add(message, f"Namespace {name}")
    for plugin, setting in _NOT_SWITCHED.items():
        if plugin in (flags.enabled if setting else flags.disabled):
            warnings.add("switching this admission plugin is not modelled", plugin)
    return enabled - flags.disabled


def _nodes(store: Store) -> Iterator[Node]:
    yield from store.all(kinds.NODE).values()
    yield from filter(None, (group.spec.template.node for group in store.all(kinds.NODE_GROUP).values()))


def _of_platform(nodes: Iterable[Node]) -> set[str]:
    signs: set[str] = set()
    for node in nodes:
        signs.update(node.labels, [node.status.node_info.kubelet_version])
    text = " ".join(signs)
    if _SELF_MANAGED in text:
        return set()
    return {
        plugin for marks, plugins in _PLATFORMS.items() if any(each in text for each in marks) for plugin in plugins
    }


def _shows_effect(plugin: str, store: Store) -> bool:
    """Whether some stored pod has what the plugin adds, though its controller's template lacks it."""
    namespaces = store.all(kinds.NAMESPACE)
    if plugin in _BY_NAMESPACE and not any(each.metadata.annotations for each in namespaces.values()):
        return False
    change = optional.PLUGINS[plugin]
    templates: dict[tuple[str, str], PodSpec] = {}
    for kind in (kinds.REPLICA_SET, kinds.STATEFUL_SET, kinds.JOB, kinds.DAEMON_SET):
        for key, workload in store.all(kind).items():
            if workload.metadata.uid:
                templates[kind.name, key] = workload.spec.template.spec  # type: ignore[attr-defined]
    for pod in store.all(kinds.POD).values() if templates else ():
        owner = pod.metadata.controller
        if (
            pod.metadata.uid
            and owner
            and (template := templates.pop((owner.kind, f"{pod.namespace}/{owner.name}"), None))
        ):
            annotations = namespaces[pod.namespace].metadata.annotations if pod.namespace in namespaces else {}
            if plugin in _BY_NAMESPACE and not annotations:
                continue
            with suppress(InvalidObject):
                if change(template, annotations) != template and change(pod.spec, annotations) == pod.spec:
                    return True
    return False
